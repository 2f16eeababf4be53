#include "tools/train/output.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/console.h"

#define RUN_FILE "run.json"
#define METRICS_FILE "metrics.jsonl"
#define ERROR_FILE "error.json"
#define MODEL_FOLDER "model"
#define STAGED_MODEL_FOLDER "model.new"

typedef struct path {
    char text[PATH_MAX];
} path;

static path inside(const train_output *output, const char *name) {
    path result;
    snprintf(result.text, sizeof result.text, "%s/%s", output->plan->options.out, name);
    return result;
}

static olk_status file_error(olk_error *error, const char *action, const char *name) {
    int code = errno;
    olk_error_set(error, OLK_ERROR_IO, "cannot %s %.900s: %s", action, name, strerror(code));
    error->code = code;
    return OLK_ERROR_IO;
}

static bool exists(const train_output *output, const char *name) {
    struct stat file;
    return lstat(inside(output, name).text, &file) == 0;
}

/* Whether --model is the model folder of --out, or lies in it, under any spelling. */
static bool starts_from_own_model(const train_output *output) {
    const char *model = output->plan->options.model;
    char source[PATH_MAX], result[PATH_MAX];
    if (!model || !realpath(model, source) || !realpath(inside(output, MODEL_FOLDER).text, result))
        return false;
    size_t length = strlen(result);
    return strncmp(source, result, length) == 0 && (source[length] == '\0' || source[length] == '/');
}

train_output output_for(const train_plan *plan, world place) {
    return (train_output){.plan = plan, .writes = place.rank == 0};
}

static olk_status make_folders(const char *folder, olk_error *error) {
    char prefix[PATH_MAX];
    for (size_t end = 1; end <= strlen(folder); end++) {
        if (folder[end] != '/' && folder[end] != '\0')
            continue;
        snprintf(prefix, sizeof prefix, "%.*s", (int)end, folder);
        if (mkdir(prefix, 0777) != 0 && errno != EEXIST)
            return file_error(error, "create", prefix);
    }
    return OLK_OK;
}

static olk_status make_previous_folder(train_output *output, olk_error *error) {
    int number = 1;
    do
        snprintf(output->previous, sizeof output->previous, "previous-%d", number++);
    while (exists(output, output->previous));
    return make_folders(inside(output, output->previous).text, error);
}

static olk_status move(const train_output *output, const char *from, const char *to, olk_error *error) {
    path source = inside(output, from);
    return rename(source.text, inside(output, to).text) == 0 ? OLK_OK
                                                             : file_error(error, "move", source.text);
}

static olk_status move_aside(const train_output *output, const char *name, olk_error *error) {
    char destination[64];
    snprintf(destination, sizeof destination, "%s/%s", output->previous, name);
    return move(output, name, destination, error);
}

static olk_status prepare(train_output *output, olk_error *error) {
    static const char *const results[] = {MODEL_FOLDER, STAGED_MODEL_FOLDER, METRICS_FILE, ERROR_FILE,
                                          RUN_FILE};
    if (make_folders(output->plan->options.out, error) != OLK_OK)
        return error->kind;
    output->replaces_source = starts_from_own_model(output);
    for (int i = 0; i < COUNT_OF(results); i++) {
        if (!exists(output, results[i]))
            continue;
        if (!output->previous[0] && make_previous_folder(output, error) != OLK_OK)
            return error->kind;
        /* Should this run fail, the same command must find its model again. */
        bool stays = output->replaces_source && strcmp(results[i], MODEL_FOLDER) == 0;
        if (!stays && move_aside(output, results[i], error) != OLK_OK)
            return error->kind;
    }
    if (output->previous[0])
        console_note("note: what an earlier run left in --out is kept in %s%s",
                     inside(output, output->previous).text,
                     output->replaces_source ? "; its model moves there once the new one is saved" : "");
    output->prepared = true;
    return OLK_OK;
}

/* Takes over the reference to `value`, which is NULL if memory ran out. */
static bool write_json(FILE *file, json_t *value, size_t style) {
    if (!value)
        errno = ENOMEM;
    bool written =
        value && json_dumpf(value, file, style) == 0 && fputc('\n', file) != EOF && fflush(file) == 0;
    json_decref(value);
    return written;
}

static olk_status write_document(const train_output *output, const char *name, json_t *value,
                                 olk_error *error) {
    path place = inside(output, name);
    FILE *file = fopen(place.text, "we");
    if (!file) {
        json_decref(value);
        return file_error(error, "create", place.text);
    }
    bool written = write_json(file, value, JSON_STYLE | JSON_INDENT(2));
    if (fclose(file) == 0 && written)
        return OLK_OK;
    file_error(error, "write", place.text);
    remove(place.text);
    return OLK_ERROR_IO;
}

static json_t *describe_run(const train_plan *plan, const olk_job *job) {
    json_t *run = plan_to_json(plan);
    json_t *machine = json_pack("{si sI sI ss}", "ranks", olk_job_ranks(job, OLK_AXIS_WORLD), "threads",
                                (json_int_t)plan->options.threads, "memory_limit",
                                (json_int_t)plan->options.memory_limit, "version", olk_version());
    if (json_object_update_new(run, machine) == 0)
        return run;
    json_decref(run);
    return NULL;
}

olk_status output_start(train_output *output, olk_job *job) {
    if (!output->writes)
        return olk_job_status(job);
    olk_error error;
    if (prepare(output, &error) != OLK_OK ||
        write_document(output, RUN_FILE, describe_run(output->plan, job), &error) != OLK_OK)
        return olk_raise(job, &error);
    output->metrics = fopen(inside(output, METRICS_FILE).text, "we");
    if (output->metrics)
        return olk_job_status(job);
    file_error(&error, "create", inside(output, METRICS_FILE).text);
    return olk_raise(job, &error);
}

static bool close_metrics(train_output *output) {
    FILE *file = output->metrics;
    output->metrics = NULL;
    return !file || fclose(file) == 0;
}

static olk_status raise_metrics_error(const train_output *output, olk_job *job, int64_t step) {
    olk_error error;
    file_error(&error, "write", inside(output, METRICS_FILE).text);
    error.step = step;
    return olk_raise(job, &error);
}

olk_status output_add_metrics(train_output *output, olk_job *job, json_t *line) {
    if (!output->writes) {
        json_decref(line);
        return olk_job_status(job);
    }
    int64_t step = json_integer_value(json_object_get(line, "step"));
    off_t whole_lines = ftello(output->metrics);
    if (write_json(output->metrics, line, JSON_STYLE))
        return olk_job_status(job);
    olk_status status = raise_metrics_error(output, job, step);
    /* A full disk may have taken half of the line, which no reader could parse. */
    close_metrics(output);
    if (truncate(inside(output, METRICS_FILE).text, whole_lines) != 0)
        console_note("warning: the last line of %s may be cut", inside(output, METRICS_FILE).text);
    return status;
}

olk_status output_finish(train_output *output, olk_job *job, olk_lm *lm) {
    if (!close_metrics(output))
        raise_metrics_error(output, job, output->plan->options.steps);

    bool staged = output->replaces_source;
    olk_broadcast_host(job, &staged, sizeof staged, OLK_AXIS_WORLD, 0);
    path folder = inside(output, staged ? STAGED_MODEL_FOLDER : MODEL_FOLDER);
    olk_error error;
    if (olk_lm_save(lm, folder.text, output->plan->options.export_dtype) == OLK_OK &&
        output->replaces_source &&
        (move_aside(output, MODEL_FOLDER, &error) != OLK_OK ||
         move(output, STAGED_MODEL_FOLDER, MODEL_FOLDER, &error) != OLK_OK))
        olk_raise(job, &error);
    return olk_barrier(job, OLK_AXIS_WORLD);
}

void output_fail(train_output *output, const olk_error *failure) {
    if (!output->writes)
        return;
    close_metrics(output);
    olk_error error;
    olk_status status = output->prepared ? OLK_OK : prepare(output, &error);
    if (status == OLK_OK) {
        json_t *record = json_pack("{ss si so so so si sI so}", "kind", olk_status_name(failure->kind),
                                   "rank", failure->rank, "host", json_from_bytes(failure->host), "op",
                                   json_from_bytes(failure->op), "file", json_from_bytes(failure->file),
                                   "line", failure->line, "step", (json_int_t)failure->step, "message",
                                   json_from_bytes(failure->message));
        status = write_document(output, ERROR_FILE, record, &error);
    }
    if (status != OLK_OK)
        console_note("warning: there is no " ERROR_FILE ": %s", error.message);
}
