#include "tools/cli/train/output.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/cli/common/console.h"
#include "tools/cli/common/progress.h"
#include "tools/cli/train/handover.h"
#include "tools/cli/train/metrics.h"
#include "tools/cli/train/observer.h"
#include "tools/cli/train/shelf.h"
#include "util/values.h"

static olk_path inside(const train_output *output, const char *name) {
    return olk_path_in(output->plan->options.out, "%s", name);
}

static bool exists(const train_output *output, const char *name) {
    return olk_path_exists(inside(output, name).text);
}

static ino_t error_file_number(const train_output *output) {
    struct stat file;
    return lstat(inside(output, ERROR_FILE).text, &file) == 0 ? file.st_ino : 0;
}

/* An earlier version could be killed between moving --model OUT/model aside and putting the result there.
 * Every rank tries, since each is about to open it. */
static void finish_old_swap(const train_output *output) {
    olk_path staged = inside(output, OLD_STAGED_MODEL_FOLDER);
    if (output->plan->options.model && !olk_path_exists(output->plan->options.model) &&
        !exists(output, MODEL_FOLDER) && olk_lm_has_export(staged.text))
        rename(staged.text, inside(output, MODEL_FOLDER).text);
}

train_output output_for(const train_plan *plan, world place) {
    train_output output = {.plan = plan, .writes = place.rank == 0, .lock = -1, .model = MODEL_FOLDER};
    if (plan) {
        output.earlier_error = error_file_number(&output);
        finish_old_swap(&output);
    }
    return output;
}

olk_path output_model(const train_output *output) {
    return inside(output, output->model);
}

static olk_status take_lock(train_output *output, bool create, olk_job *job, olk_error *error) {
    olk_status status =
        output->locked ? OLK_OK : lock_folder(output->plan->options.out, create, job, &output->lock, error);
    output->locked |= output->lock >= 0;
    return status;
}

/* Tells all ranks what rank 0 found. */
static olk_status share_flag(olk_job *job, bool *flag) {
    uint8_t pooled = *flag;
    olk_status status = olk_all_reduce_host(job, &pooled, OLK_U8, 1, OLK_AXIS_WORLD, OLK_MAX);
    *flag |= status == OLK_OK && pooled;
    return status;
}

olk_status output_claim(train_output *output, olk_job *job) {
    olk_error error;
    if (output->writes &&
        (take_lock(output, false, job, &error) != OLK_OK ||
         (!output->plan->options.dry_run && previous_finish(output->plan, &error) != OLK_OK)))
        olk_raise(job, &error);
    return share_flag(job, &output->locked);
}

olk_status output_check(const train_output *output, olk_job *job, const run_position *position) {
    olk_error error;
    if (output->writes && results_check(output->plan, position->step, &error) != OLK_OK)
        olk_raise(job, &error);
    return olk_barrier(job, OLK_AXIS_WORLD);
}

static olk_status move_run_aside(train_output *output, olk_error *error) {
    if (previous_keep_run(output->plan, &output->previous, error) != OLK_OK)
        return error->kind;
    if (output->previous.text[0])
        console_note(
            "note: what an earlier run left in --out is kept in %s%s",
            inside(output, output->previous.text).text,
            results_are_the_source(output->plan) ? "; its model moves there once the new one is saved" : "");
    return OLK_OK;
}

static olk_status retire_error_file(const train_output *output, olk_error *error) {
    const char *out = output->plan->options.out;
    olk_path file = inside(output, ERROR_FILE);
    if (!results_include_file(out, ERROR_FILE) ||
        (exists(output, EARLIER_ERROR_FILE) && !results_include_file(out, EARLIER_ERROR_FILE)))
        return OLK_OK;
    return rename(file.text, inside(output, EARLIER_ERROR_FILE).text) == 0
               ? OLK_OK
               : file_error(error, "move", file.text);
}

/* `job` is NULL for a run that has failed before it started, which leaves a run with checkpoints where it is.
 */
static olk_status prepare(train_output *output, olk_job *job, olk_error *error) {
    const train_options *options = &output->plan->options;
    int64_t latest;
    if (make_folders(options->out, error) != OLK_OK || take_lock(output, true, job, error) != OLK_OK ||
        previous_finish(output->plan, error) != OLK_OK ||
        shelf_latest(options->out, INT64_MAX, &latest, error) != OLK_OK)
        return error->kind;
    bool is_new = latest == NO_STEP || (job && !output->plan->resumes);
    olk_status status = is_new ? move_run_aside(output, error) : retire_error_file(output, error);
    output->prepared = status == OLK_OK;
    return status;
}

static olk_status write_document(FILE *file, void *value, olk_error *error) {
    if (!value)
        return olk_error_set(error, OLK_ERROR_OUT_OF_MEMORY, "the host has no memory left for a JSON file");
    json_dumpf(value, file, JSON_STYLE | JSON_INDENT(2));
    fputc('\n', file);
    return OLK_OK;
}

static json_t *describe_run(const train_output *output, const olk_job *job) {
    const train_plan *plan = output->plan;
    olk_job_info info = OLK_JOB_INFO_INIT;
    olk_job_describe(job, &info);
    json_t *run = plan_to_json(plan);
    json_t *machine =
        json_pack("{si si sI sI ss so sO* sf}", "ranks", olk_job_ranks(job, OLK_AXIS_WORLD), "data_ranks",
                  olk_job_ranks(job, OLK_AXIS_DATA), "threads", (json_int_t)plan->options.threads,
                  "memory_limit", (json_int_t)plan->options.memory_limit, "version", olk_version(),
                  "device_name", json_from_bytes(info.device_name), "hosts", output->hosts, "flops_per_token",
                  observer_flops_per_token(plan));
    if (json_object_update_new(run, machine) == 0)
        return run;
    json_decref(run);
    return NULL;
}

static json_t *describe_export(const train_output *output, bool exported) {
    bool is_elsewhere = strcmp(output->model, MODEL_FOLDER) != 0;
    return json_pack("{sb so* ss*}", "exported", exported, "exported_steps",
                     !exported && output->finished_steps ? json_integer(output->finished_steps) : NULL,
                     "model_folder", is_elsewhere ? output->model : NULL);
}

/* `exported` is for once the model is that of the last step. */
static olk_status write_run(const train_output *output, olk_job *job, bool exported, olk_error *error) {
    json_t *run = describe_run(output, job);
    if (json_object_update_new(run, describe_export(output, exported)) != 0) {
        json_decref(run);
        run = NULL;
    }
    double deadline = clock_seconds() + DISK_PATIENCE_SECONDS;
    olk_status status;
    do
        status = olk_file_replace(inside(output, RUN_FILE).text, NULL, write_document, run, error);
    while (status == OLK_ERROR_IO && pause_until(deadline, job));
    json_decref(run);
    return status;
}

static bool is_complete(train_output *output) {
    const train_options *options = &output->plan->options;
    exported_model found = results_read_export(options->out);
    if (!found.is_current || found.steps != options->steps ||
        strcmp(found.dtype, export_dtype_names[options->export_dtype]) != 0)
        return false;
    olk_error damage;
    if (olk_lm_check_export(output->plan->source, inside(output, found.name).text, &damage) != OLK_OK) {
        console_note("note: %s, so the model has to be exported again", damage.message);
        return false;
    }
    memcpy(output->model, found.name, sizeof output->model);
    return true;
}

olk_status output_is_complete(train_output *output, olk_job *job, bool *complete) {
    *complete = output->writes && is_complete(output);
    return share_flag(job, complete);
}

/* Where the model that is in --out goes once there is a new one, from --out. */
static olk_path kept_name(const train_output *output) {
    olk_path name;
    snprintf(name.text, sizeof name.text, FINISHED_MODEL_PREFIX "%" PRId64, output->finished_steps);
    bool is_extended = output->finished_steps > 0 && output->finished_steps < output->plan->options.steps;
    return is_extended && !exists(output, name.text) ? name
                                                     : olk_path_in(output->previous.text, MODEL_FOLDER);
}

static void note_finished_model(train_output *output) {
    const train_options *options = &output->plan->options;
    output->finished_steps = results_read_export(options->out).steps;
    if (!output->previous.text[0])
        output->previous = previous_next(options->out);
    if (output->finished_steps && output->finished_steps != options->steps &&
        olk_lm_has_export(output_model(output).text))
        console_note(
            "note: the finished model of %s stays in %s until the new one is saved, and is then kept in %s",
            format_counted(output->finished_steps, "step").text, output_model(output).text,
            inside(output, kept_name(output).text).text);
}

static void open_logs(train_output *output, const run_position *position) {
    olk_path metrics = inside(output, METRICS_FILE);
    if (output->plan->resumes)
        metrics_rewind(metrics.text, position);
    output->metrics = log_file_open(metrics.text, true);
    tensorboard_open(&output->board, output->plan->options.out, metrics.text);
    metrics_replay(metrics.text, position, &output->board);
    log_file_flush(output->board.file);
}

static olk_status start_files(train_output *output, olk_job *job, const run_position *position,
                              olk_error *error) {
    if (prepare(output, job, error) != OLK_OK)
        return error->kind;
    handover_forget(output->plan);
    note_finished_model(output);
    if (write_run(output, job, false, error) != OLK_OK ||
        shelf_tidy(output->plan->options.out, output->plan->resumes ? position->step : NO_STEP,
                   olk_job_progress(job), error) != OLK_OK)
        return error->kind;
    open_logs(output, position);
    return OLK_OK;
}

olk_status output_start(train_output *output, olk_job *job, const run_position *position) {
    olk_error error;
    output->hosts = observer_list_hosts(job);
    if (output->writes && output->hosts && start_files(output, job, position, &error) != OLK_OK)
        olk_raise(job, &error);
    olk_status status = olk_barrier(job, OLK_AXIS_WORLD);
    output->prepared |= status == OLK_OK;
    return status;
}

static void close_logs(train_output *output, bool patient) {
    log_file_close(output->metrics, patient);
    log_file_close(output->board.file, patient);
    output->metrics = output->board.file = NULL;
}

void output_close(train_output *output) {
    close_logs(output, true);
    json_decref(output->hosts);
    if (output->lock >= 0)
        close(output->lock);
}

void output_add_metrics(train_output *output, json_t *line) {
    if (output->metrics) {
        char *text = json_dumps(line, JSON_STYLE);
        size_t length = text ? strlen(text) : 0;
        if (text)
            text[length++] = '\n';
        log_file_add(output->metrics, text, length);
        log_file_flush(output->metrics);
        tensorboard_add(&output->board, line);
        log_file_flush(output->board.file);
        free(text);
    }
    json_decref(line);
}

void output_sync_metrics(train_output *output) {
    log_file_sync(output->metrics);
}

/* Someone else's files may have appeared in the model's folder during the run. */
static void choose_model_folder(train_output *output) {
    olk_error obstacle;
    if (olk_lm_check_destination(output->plan->source, output_model(output).text, true, &obstacle) == OLK_OK)
        return;
    int number = 1;
    do
        snprintf(output->model, sizeof output->model, MODEL_FOLDER "-%d", number++);
    while (exists(output, output->model));
    console_note("warning: the model goes to %s, since %.*s", output_model(output).text,
                 (int)strcspn(obstacle.message, ","), obstacle.message);
}

/* So that weights which were private are so again after --restart. */
static void take_after_last_model(const train_output *output) {
    const char *out = output->plan->options.out;
    previous_name last = previous_last(out);
    if (last.text[0] && !olk_lm_has_export(output_model(output).text))
        olk_lm_source_limit_readers(output->plan->source,
                                    olk_path_in(out, "%s/" MODEL_FOLDER "/model.safetensors", last.text).text,
                                    NULL);
}

olk_status output_save(train_output *output, olk_lm *lm, const run_position *end) {
    if (output->writes) {
        handover_begin(output->plan, end);
        choose_model_folder(output);
        take_after_last_model(output);
    }
    olk_path kept = kept_name(output);
    bool had_kept = exists(output, kept.text);
    olk_status status =
        olk_lm_save_keeping(lm, output_model(output).text, output->plan->options.export_dtype, kept.text);
    if (output->writes && !had_kept && exists(output, kept.text)) {
        previous_protect(output->plan->options.out, output->previous);
        console_note("note: the model that was there is kept in %s", inside(output, kept.text).text);
    }
    return status;
}

static olk_status record_completion(const train_output *output, olk_job *job, olk_error *error) {
    if (write_run(output, job, true, error) != OLK_OK)
        return error->kind;
    handover_forget(output->plan);
    return OLK_OK;
}

olk_status output_finish(train_output *output, olk_job *job) {
    olk_error error;
    output_sync_metrics(output);
    if (output->writes && record_completion(output, job, &error) != OLK_OK)
        olk_raise(job, &error);
    return olk_barrier(job, OLK_AXIS_WORLD);
}

olk_status output_finish_handover(train_output *output, olk_job *job, bool *done, double *loss) {
    olk_error ruin = {.kind = OLK_OK};
    *done = output->writes && handover_is_done(output->plan, loss, &ruin);
    if (share_flag(job, done) != OLK_OK || !*done)
        return olk_job_status(job);
    output->prepared = true;
    output->hosts = observer_list_hosts(job);
    if (!output->plan->options.dry_run && output_finish(output, job) != OLK_OK)
        return olk_job_status(job);
    if (ruin.kind != OLK_OK)
        olk_raise(job, &ruin);
    return olk_barrier(job, OLK_AXIS_WORLD);
}

static json_t *describe_failure(const olk_error *failure) {
    return json_pack("{ss si so so so si sI so}", "kind", olk_status_name(failure->kind), "rank",
                     failure->rank, "host", json_from_bytes(failure->host), "op",
                     json_from_bytes(failure->op), "file", json_from_bytes(failure->file), "line",
                     failure->line, "step", (json_int_t)failure->step, "message",
                     json_from_bytes(failure->message));
}

/* Fails with EEXIST rather than replace another rank's. */
static olk_status write_failure(const train_output *output, const olk_error *failure, olk_error *error) {
    olk_path place = inside(output, ERROR_FILE);
    FILE *file = fopen(place.text, "wxe");
    if (!file)
        return file_error(error, "create", place.text);
    json_t *value = describe_failure(failure);
    olk_status status = write_document(file, value, error);
    json_decref(value);
    bool failed = ferror(file);
    if ((fclose(file) != 0 || failed) && status == OLK_OK)
        status = file_error(error, "write", place.text);
    if (status != OLK_OK)
        remove(place.text);
    return status;
}

bool output_fail(train_output *output, const olk_error *failure) {
    if (!output->plan)
        return true;
    close_logs(output, !failure->fatal);
    /* Preparing the folder must not move aside what another rank has just written. */
    ino_t found = error_file_number(output);
    if (!output->prepared && found != 0 && found != output->earlier_error)
        return false;
    olk_error error;
    if ((output->prepared || prepare(output, NULL, &error) == OLK_OK) &&
        write_failure(output, failure, &error) == OLK_OK)
        return true;
    if (error.code == EEXIST)
        return false;
    console_note("warning: there is no " ERROR_FILE ": %s", error.message);
    return true;
}
