#include "train/output/output.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/core/error.h"
#include "runtime/fs/folder.h"
#include "train/checkpoints/checkpoint_store.h"
#include "train/events.h"
#include "train/metrics/metrics_file.h"
#include "train/output/error_file.h"
#include "train/output/in_place_export.h"
#include "train/output/lock.h"
#include "train/output/ownership.h"
#include "train/output/run_file.h"
#include "util/json.h"
#include "util/run_files.h"

static olk_path inside(const train_output *output, const char *name) {
    return olk_path_in(output->run->config.out, "%s", name);
}

static bool exists(const train_output *output, const char *name) {
    return olk_path_exists(inside(output, name).text);
}

static ino_t error_file_number(const train_output *output) {
    struct stat file;
    return lstat(inside(output, ERROR_FILE).text, &file) == 0 ? file.st_ino : 0;
}

/* An earlier version could be killed between moving the model that it started from aside and putting the
 * result there. Every rank tries, since each is about to open it. */
static void finish_old_swap(const train_output *output) {
    olk_path staged = inside(output, OLD_STAGED_MODEL_FOLDER);
    if (output->run->config.model && !olk_path_exists(output->run->config.model) &&
        !exists(output, MODEL_FOLDER) && output->run->model_provider->has_export(staged.text))
        rename(staged.text, inside(output, MODEL_FOLDER).text);
}

train_output output_open(const train_run *run) {
    train_output output = {.run = run, .lock = -1, .model = MODEL_FOLDER};
    output.earlier_error = error_file_number(&output);
    finish_old_swap(&output);
    return output;
}

olk_path output_model(const train_output *output) {
    return inside(output, output->model);
}

static olk_status take_lock(train_output *output, lock_mode mode, olk_job *job, olk_error *error) {
    if (output->locked)
        return OLK_OK;
    olk_status status = lock_folder(output->run->config.out, mode, job, &output->lock, error);
    output->locked = output->lock >= 0;
    return status;
}

void output_unlock(train_output *output) {
    if (output->lock >= 0)
        close(output->lock);
    output->lock = -1;
    output->locked = false;
}

/* Tells all ranks what rank 0 found. */
static olk_status share_flag(olk_job *job, bool *flag) {
    uint8_t pooled = *flag;
    olk_status status = olk_all_reduce_host(job, &pooled, OLK_U8, 1, OLK_AXIS_WORLD, OLK_MAX);
    if (status == OLK_OK && pooled)
        *flag = true;
    return status;
}

static olk_status claim(train_output *output, olk_job *job, olk_error *error) {
    olk_status status = take_lock(output, LOCK_IF_PRESENT, job, error);
    if (status != OLK_OK || output->run->config.dry_run)
        return status;
    return previous_finish(output->run, error);
}

olk_status output_claim(train_output *output, olk_job *job) {
    olk_error error;
    if (output->writes && claim(output, job, &error) != OLK_OK)
        olk_raise(job, &error);
    return share_flag(job, &output->locked);
}

static olk_status move_run_aside(train_output *output, olk_error *error) {
    if (previous_keep_run(output->run, &output->previous, error) != OLK_OK)
        return error->kind;
    if (output->previous.text[0])
        log_note("what an earlier run left in {out} is kept in %s%s",
                 inside(output, output->previous.text).text,
                 trains_own_output(output->run) ? "; its model moves there once the new one is saved" : "");
    return OLK_OK;
}

static olk_status retire_error_file(const train_output *output, olk_error *error) {
    const char *out = output->run->config.out;
    olk_path file = inside(output, ERROR_FILE);
    if (!run_wrote_file(out, ERROR_FILE) ||
        (exists(output, EARLIER_ERROR_FILE) && !run_wrote_file(out, EARLIER_ERROR_FILE)))
        return OLK_OK;
    return rename(file.text, inside(output, EARLIER_ERROR_FILE).text) == 0
               ? OLK_OK
               : olk_error_from_errno(error, "move", file.text);
}

/* `job` is NULL for a run that has failed before it started, which leaves a run with checkpoints where it is.
 */
static olk_status prepare(train_output *output, olk_job *job, olk_error *error) {
    const train_options *options = &output->run->config;
    int64_t latest;
    if (olk_folder_create(options->out, error) != OLK_OK)
        return error->kind;
    if (take_lock(output, LOCK_OR_CREATE, job, error) != OLK_OK)
        return error->kind;
    if (previous_finish(output->run, error) != OLK_OK)
        return error->kind;
    if (store_latest(options->out, INT64_MAX, &latest, error) != OLK_OK)
        return error->kind;
    bool is_new = latest == NO_STEP || (job && !output->run->resumes);
    olk_status status = is_new ? move_run_aside(output, error) : retire_error_file(output, error);
    output->prepared = status == OLK_OK;
    return status;
}

static bool has_finished_model(train_output *output) {
    const train_options *options = &output->run->config;
    exported_model found = read_exported_model(options->out);
    if (!found.is_current || found.steps != options->steps ||
        strcmp(found.dtype, export_dtype_names[options->export_dtype]) != 0)
        return false;
    olk_error damage;
    if (output->run->model_provider->check_export(output->run, inside(output, found.name).text, &damage) !=
        OLK_OK) {
        log_note("%s, so the model has to be exported again", damage.message);
        return false;
    }
    memcpy(output->model, found.name, sizeof output->model);
    return true;
}

olk_status output_check_complete(train_output *output, olk_job *job) {
    output->is_complete = output->writes && has_finished_model(output);
    return share_flag(job, &output->is_complete);
}

/* Where the present model goes once there is a new one, relative to the output folder. */
static olk_path kept_name(const train_output *output) {
    olk_path name;
    snprintf(name.text, sizeof name.text, FINISHED_MODEL_PREFIX "%" PRId64, output->finished_steps);
    bool is_extended = output->finished_steps > 0 && output->finished_steps < output->run->config.steps;
    return is_extended && !exists(output, name.text) ? name
                                                     : olk_path_in(output->previous.text, MODEL_FOLDER);
}

static void note_finished_model(train_output *output) {
    const train_options *options = &output->run->config;
    output->finished_steps = read_exported_model(options->out).steps;
    if (!output->previous.text[0])
        output->previous = previous_next(options->out);
    if (output->finished_steps && output->finished_steps != options->steps &&
        output->run->model_provider->has_export(output_model(output).text))
        log_note("the finished model of %s stays in %s until the new one is saved, and is then kept in %s",
                 format_counted(output->finished_steps, "step").text, output_model(output).text,
                 inside(output, kept_name(output).text).text);
}

static void open_logs(train_output *output, const trainer_state *state) {
    olk_path metrics = inside(output, METRICS_FILE);
    if (output->run->resumes)
        metrics_rewind(metrics.text, state);
    output->metrics = log_file_open(metrics.text, LOG_OF_LINES);
    tensorboard_open(&output->board, output->run->config.out, metrics.text);
    metrics_replay(metrics.text, state, &output->board);
    log_file_flush(output->board.file);
}

static olk_status start_files(train_output *output, olk_job *job, const trainer_state *state,
                              olk_error *error) {
    if (prepare(output, job, error) != OLK_OK)
        return error->kind;
    in_place_export_forget(output->run);
    note_finished_model(output);
    if (run_file_write(output, job, error) != OLK_OK)
        return error->kind;
    if (store_tidy(output->run->config.out, output->run->resumes ? state->step : NO_STEP,
                   olk_job_progress(job), error) != OLK_OK)
        return error->kind;
    open_logs(output, state);
    return OLK_OK;
}

olk_status output_start(train_output *output, olk_job *job, const trainer_state *state) {
    olk_error error;
    output->hosts = run_file_list_hosts(job);
    if (output->writes && output->hosts && start_files(output, job, state, &error) != OLK_OK)
        olk_raise(job, &error);
    olk_status status = olk_barrier(job, OLK_AXIS_WORLD);
    if (status == OLK_OK)
        output->prepared = true;
    return status;
}

static void close_logs(train_output *output, double seconds_to_wait) {
    log_file_close(output->metrics, seconds_to_wait);
    log_file_close(output->board.file, seconds_to_wait);
    output->metrics = output->board.file = NULL;
}

void output_close(train_output *output) {
    close_logs(output, DISK_PATIENCE_SECONDS);
    json_decref(output->hosts);
    output_unlock(output);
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

void output_add_warning(train_output *output, int64_t step, int rank, int ranks, const char *message) {
    output_add_metrics(output, json_pack("{ss sI si si so}", "event", "warning", "step", (json_int_t)step,
                                         "rank", rank, "ranks", ranks, "message", json_from_bytes(message)));
}

void output_sync_metrics(train_output *output) {
    log_file_sync(output->metrics);
}

/* Someone else's files may have appeared in the model's folder during the run. */
static void choose_model_folder(train_output *output) {
    olk_error obstacle;
    if (output->run->model_provider->check_destination(output->run, output_model(output).text, &obstacle) ==
        OLK_OK)
        return;
    olk_path other = olk_path_first_free(inside(output, MODEL_FOLDER "-").text, "");
    snprintf(output->model, sizeof output->model, "%.*s", NAME_MAX, olk_path_name(other.text));
    log_warning("the model goes to %s, since %.*s", output_model(output).text,
                (int)strcspn(obstacle.message, ","), obstacle.message);
}

/* Weights that were private are private again after a restart. */
static void limit_readers_to_last_model(const train_output *output) {
    const model_provider *provider = output->run->model_provider;
    const char *out = output->run->config.out;
    previous_name last = previous_last(out);
    if (provider->limit_readers && last.text[0] && !provider->has_export(output_model(output).text))
        provider->limit_readers(output->run,
                                olk_path_in(out, "%s/" MODEL_FOLDER "/model.safetensors", last.text).text);
}

olk_status output_save(train_output *output, const train_session *session, const trainer_state *end) {
    if (output->writes) {
        in_place_export_begin(output->run, end);
        choose_model_folder(output);
        limit_readers_to_last_model(output);
    }
    olk_path kept = kept_name(output);
    bool had_kept = exists(output, kept.text);
    olk_status status = output->run->model_provider->save(output->run, session->job, session->model,
                                                          output_model(output).text, kept.text);
    if (output->writes && !had_kept && exists(output, kept.text)) {
        previous_protect(output->run->config.out, output->previous);
        log_note("the model that was there is kept in %s", inside(output, kept.text).text);
    }
    return status;
}

static olk_status record_completion(const train_output *output, olk_job *job, olk_error *error) {
    if (run_file_write(output, job, error) != OLK_OK)
        return error->kind;
    in_place_export_forget(output->run);
    return OLK_OK;
}

olk_status output_finish(train_output *output, olk_job *job) {
    olk_error error;
    output_sync_metrics(output);
    output->is_complete = true;
    if (output->writes && record_completion(output, job, &error) != OLK_OK)
        olk_raise(job, &error);
    olk_status vote = olk_barrier(job, OLK_AXIS_WORLD);
    output->is_complete = vote == OLK_OK;
    return vote;
}

olk_status output_finish_in_place_export(train_output *output, olk_job *job, bool *done, double *loss) {
    olk_error verdict = {.kind = OLK_OK};
    *done = output->writes && in_place_export_is_done(output->run, loss, &verdict);
    if (share_flag(job, done) != OLK_OK || !*done)
        return olk_job_status(job);
    output->prepared = true;
    output->hosts = run_file_list_hosts(job);
    if (!output->run->config.dry_run && output_finish(output, job) != OLK_OK)
        return olk_job_status(job);
    if (verdict.kind != OLK_OK)
        olk_raise(job, &verdict);
    return olk_barrier(job, OLK_AXIS_WORLD);
}

bool output_fail(train_output *output, const olk_error *failure) {
    close_logs(output, failure->fatal ? 0 : DISK_PATIENCE_SECONDS);
    /* Preparing the folder must not move aside what another rank has just written. */
    ino_t found = error_file_number(output);
    if (!output->prepared && found != 0 && found != output->earlier_error)
        return false;
    olk_error error;
    olk_status status = output->prepared ? OLK_OK : prepare(output, NULL, &error);
    if (status == OLK_OK)
        status = error_file_write(inside(output, ERROR_FILE).text, failure, &error);
    if (status == OLK_OK)
        return true;
    if (error.code == EEXIST)
        return false;
    log_warning("there is no " ERROR_FILE ": %s", error.message);
    return true;
}
