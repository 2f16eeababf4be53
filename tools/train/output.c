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

static ino_t error_file_number(const train_output *output) {
    struct stat file;
    return lstat(inside(output, ERROR_FILE).text, &file) == 0 ? file.st_ino : 0;
}

train_output output_for(const train_plan *plan, world place) {
    train_output output = {.plan = plan, .writes = place.rank == 0};
    if (plan)
        output.earlier_error = error_file_number(&output);
    return output;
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

/* Fails with EEXIST rather than replace a file. */
static olk_status write_document(const train_output *output, const char *name, json_t *value,
                                 olk_error *error) {
    path place = inside(output, name);
    FILE *file = fopen(place.text, "wxe");
    if (!file) {
        file_error(error, "create", place.text);
        json_decref(value);
        return OLK_ERROR_IO;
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
    json_t *machine =
        json_pack("{si si sI sI ss}", "ranks", olk_job_ranks(job, OLK_AXIS_WORLD), "data_ranks",
                  olk_job_ranks(job, OLK_AXIS_DATA), "threads", (json_int_t)plan->options.threads,
                  "memory_limit", (json_int_t)plan->options.memory_limit, "version", olk_version());
    if (json_object_update_new(run, machine) == 0)
        return run;
    json_decref(run);
    return NULL;
}

static olk_status start_files(train_output *output, const olk_job *job, olk_error *error) {
    if (prepare(output, error) != OLK_OK ||
        write_document(output, RUN_FILE, describe_run(output->plan, job), error) != OLK_OK)
        return error->kind;
    output->metrics = fopen(inside(output, METRICS_FILE).text, "we");
    return output->metrics ? OLK_OK : file_error(error, "create", inside(output, METRICS_FILE).text);
}

olk_status output_start(train_output *output, olk_job *job) {
    olk_error error;
    if (output->writes && start_files(output, job, &error) != OLK_OK)
        olk_raise(job, &error);
    uint8_t replaces_source = output->replaces_source;
    olk_status status = olk_all_reduce_host(job, &replaces_source, OLK_U8, 1, OLK_AXIS_WORLD, OLK_MAX);
    if (status == OLK_OK) {
        output->prepared = true;
        output->replaces_source = replaces_source;
    }
    return status;
}

static bool close_metrics(train_output *output) {
    FILE *file = output->metrics;
    output->metrics = NULL;
    return !file || fclose(file) == 0;
}

static void write_metrics(train_output *output, json_t *line) {
    int64_t step = json_integer_value(json_object_get(line, "step"));
    off_t whole_lines = ftello(output->metrics);
    if (write_json(output->metrics, line, JSON_STYLE))
        return;
    file_error(&output->metrics_error, "write", inside(output, METRICS_FILE).text);
    output->metrics_error.step = step;
    /* A full disk may have taken half of the line, which no reader could parse. */
    close_metrics(output);
    if (truncate(inside(output, METRICS_FILE).text, whole_lines) != 0)
        console_note("warning: the last line of %s may be cut", inside(output, METRICS_FILE).text);
}

void output_add_metrics(train_output *output, olk_job *job, json_t *line) {
    if (output->metrics)
        write_metrics(output, line);
    else
        json_decref(line);
    /* If another error came first, the line about recovering from it raises this one again. */
    if (output->metrics_error.kind != OLK_OK)
        olk_raise(job, &output->metrics_error);
}

olk_status output_save(const train_output *output, olk_lm *lm) {
    path folder = inside(output, output->replaces_source ? STAGED_MODEL_FOLDER : MODEL_FOLDER);
    return olk_lm_save(lm, folder.text, output->plan->options.export_dtype);
}

static olk_status finish_files(train_output *output, olk_error *error) {
    if (output->replaces_source && (move_aside(output, MODEL_FOLDER, error) != OLK_OK ||
                                    move(output, STAGED_MODEL_FOLDER, MODEL_FOLDER, error) != OLK_OK))
        return error->kind;
    return close_metrics(output) ? OLK_OK : file_error(error, "write", inside(output, METRICS_FILE).text);
}

olk_status output_finish(train_output *output, olk_job *job) {
    olk_error error;
    if (output->writes && finish_files(output, &error) != OLK_OK)
        olk_raise(job, &error);
    return olk_barrier(job, OLK_AXIS_WORLD);
}

static json_t *describe_failure(const olk_error *failure) {
    return json_pack("{ss si so so so si sI so}", "kind", olk_status_name(failure->kind), "rank",
                     failure->rank, "host", json_from_bytes(failure->host), "op",
                     json_from_bytes(failure->op), "file", json_from_bytes(failure->file), "line",
                     failure->line, "step", (json_int_t)failure->step, "message",
                     json_from_bytes(failure->message));
}

bool output_fail(train_output *output, const olk_error *failure) {
    if (!output->plan)
        return true;
    close_metrics(output);
    /* Preparing the folder must not move aside what another rank has just written. */
    ino_t found = error_file_number(output);
    if (!output->prepared && found != 0 && found != output->earlier_error)
        return false;
    olk_error error;
    if ((output->prepared || prepare(output, &error) == OLK_OK) &&
        write_document(output, ERROR_FILE, describe_failure(failure), &error) == OLK_OK)
        return true;
    if (error.code == EEXIST)
        return false;
    console_note("warning: there is no " ERROR_FILE ": %s", error.message);
    return true;
}
