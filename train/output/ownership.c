#include "train/output/ownership.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "runtime/core/arithmetic.h"
#include "runtime/core/error.h"
#include "runtime/fs/path.h"
#include "train/checkpoints/checkpoint_store.h"
#include "train/events.h"
#include "train/metrics/metrics_file.h"
#include "train/metrics/tensorboard.h"
#include "train/metrics/trace.h"
#include "util/files.h"
#include "util/run_files.h"

#define CHECKPOINT_NAME "@(step|best)-+([0-9])?(.partial)"

static const char *const run_files[] = {RUN_FILE, METRICS_FILE, ERROR_FILE, EARLIER_ERROR_FILE};

static bool matches(const char *pattern, const char *name) {
    return fnmatch(pattern, name, FNM_EXTMATCH) == 0;
}

/* A file that was truncated is known by how it begins. */
static bool is_document(const char *name, const char *signature, const char *key, const char *other_key) {
    if (!is_regular_file(name))
        return false;
    json_t *document = json_load_file(name, 0, NULL);
    bool ours = document ? json_object_get(document, key) && json_object_get(document, other_key)
                         : file_begins_with(name, signature);
    json_decref(document);
    return ours;
}

bool run_wrote_file(const char *out, const char *name) {
    olk_path file = olk_path_in(out, "%s", name);
    if (strcmp(name, RUN_FILE) == 0)
        return is_document(file.text, "{\n  \"family\": ", "data_tokens", "random_weights");
    if (strcmp(name, ERROR_FILE) == 0 || strcmp(name, EARLIER_ERROR_FILE) == 0)
        return is_document(file.text, "{\n  \"kind\": ", "op", "rank");
    if (strcmp(name, METRICS_FILE) == 0)
        return metrics_are_ours(file.text);
    if (strcmp(name, REPORT_FILE) == 0)
        return file_begins_with(file.text, REPORT_SIGNATURE);
    return tensorboard_is_ours(out, name);
}

bool run_wrote_checkpoint(const char *store, const char *name) {
    return matches("?(@(damaged|earlier)-+([0-9])-)" CHECKPOINT_NAME, name) &&
           (olk_is_checkpoint(olk_path_in(store, "%s", name).text) ||
            olk_path_exists(olk_path_in(store, "%s/" PRUNED_MARK, name).text));
}

bool trains_own_output(const train_run *run) {
    return olk_paths_are_same_file(run->config.model, olk_path_in(run->config.out, MODEL_FOLDER).text);
}

static olk_status refuse_foreign(const char *name, olk_error *error) {
    return option_error(
        error, OLK_ERROR_ARGUMENT,
        "%.900s was not written by Oarlock, and is in the way: move it, or give another {out}", name);
}

static olk_status check_files(const char *out, olk_error *error) {
    for (int i = 0; i < COUNT_OF(run_files); i++) {
        olk_path file = olk_path_in(out, "%s", run_files[i]);
        struct stat about;
        if (stat(file.text, &about) != 0 || run_wrote_file(out, run_files[i]))
            continue;
        /* The metrics may be a link to a device, such as /dev/null. */
        if (!S_ISCHR(about.st_mode) || strcmp(run_files[i], METRICS_FILE) != 0)
            return refuse_foreign(file.text, error);
    }
    return OLK_OK;
}

static bool is_empty_folder(const char *name) {
    DIR *listing = opendir(name);
    int entries = 0;
    while (listing && entries <= 2 && readdir(listing))
        entries++;
    return listing && closedir(listing) == 0 && entries <= 2;
}

/* A signal can ask for a checkpoint at any step that is still to come. */
static bool blocks_a_save(const char *store, const char *name, int64_t first, int64_t last) {
    if (!matches(CHECKPOINT_NAME, name) || run_wrote_checkpoint(store, name))
        return false;
    const char *digits = strchr(name, '-') + 1;
    int64_t step = strtoll(digits, NULL, 10);
    return step >= first && step <= last && (digits[0] != '0' || step == 0) &&
           !(strchr(name, '.') && is_empty_folder(olk_path_in(store, "%s", name).text));
}

static olk_status check_checkpoints(const train_run *run, int64_t step, olk_error *error) {
    olk_path store = olk_path_in(run->config.out, CHECKPOINTS_FOLDER);
    DIR *listing = opendir(store.text);
    if (!listing)
        return olk_path_exists(store.text) ? olk_error_from_errno(error, "keep checkpoints in", store.text)
                                           : OLK_OK;
    olk_status status = OLK_OK;
    for (const struct dirent *entry; status == OLK_OK && (entry = readdir(listing));)
        if (blocks_a_save(store.text, entry->d_name, run->resumes ? step + 1 : 0, run->config.steps))
            status = refuse_foreign(olk_path_in(store.text, "%s", entry->d_name).text, error);
    closedir(listing);
    return status;
}

/* What a run will write, move or delete. It is looked up once, as there may be thousands of inputs. */
typedef struct existing_results {
    struct stat files[COUNT_OF(run_files)];
    int file_count;
    olk_path store; /* resolved, or "" */
} existing_results;

static existing_results find_results(const char *out) {
    existing_results found = {0};
    for (int i = 0; i < COUNT_OF(run_files); i++)
        if (stat(olk_path_in(out, "%s", run_files[i]).text, &found.files[found.file_count]) == 0)
            found.file_count++;
    if (!realpath(olk_path_in(out, CHECKPOINTS_FOLDER).text, found.store.text))
        found.store.text[0] = '\0';
    return found;
}

/* Whether a path is one of them, or lies in one. */
static bool is_result(const existing_results *results, const char *name) {
    struct stat about;
    if (results->file_count > 0 && stat(name, &about) == 0)
        for (int i = 0; i < results->file_count; i++)
            if (olk_is_same_file(&about, &results->files[i]))
                return true;
    const char *store = results->store.text;
    size_t length = strlen(store);
    olk_path inside;
    if (length == 0 || !realpath(name, inside.text) || strncmp(inside.text, store, length) != 0 ||
        inside.text[length] != '/')
        return false;
    char *entry = inside.text + length + 1;
    entry[strcspn(entry, "/")] = '\0';
    return run_wrote_checkpoint(store, entry);
}

static olk_status check_input(const existing_results *results, const char *option, const char *name,
                              olk_error *error) {
    if (!name || !is_result(results, name))
        return OLK_OK;
    return option_error(error, OLK_ERROR_ARGUMENT,
                        "%s %.800s is among the results in {out}, which this run would move or replace: copy "
                        "it elsewhere, or give another {out}",
                        spell_options(option).text, name);
}

static olk_status check_inputs(const train_run *run, olk_error *error) {
    const train_options *options = &run->config;
    olk_status status = trace_check_path(options, error);
    if (status != OLK_OK || !olk_path_exists(options->out))
        return status;
    existing_results results = find_results(options->out);
    status = check_input(&results, "{model}", options->model, error);
    for (int i = 0; i < options->data.count && status == OLK_OK; i++)
        status = check_input(&results, "{data}", options->data.paths[i], error);
    for (int i = 0; i < options->val_data.count && status == OLK_OK; i++)
        status = check_input(&results, "{val_data}", options->val_data.paths[i], error);
    return status;
}

/* A run that began from someone else's model there cannot go on without it, and exports beside it. */
static olk_status check_model(const train_run *run, olk_error *error) {
    if (run->resumes && trains_own_output(run))
        return OLK_OK;
    return run->model_provider->check_destination(run, olk_path_in(run->config.out, MODEL_FOLDER).text,
                                                  error);
}

olk_status ownership_check(const train_run *run, int64_t step, olk_error *error) {
    olk_status status = check_files(run->config.out, error);
    if (status == OLK_OK)
        status = check_checkpoints(run, step, error);
    if (status == OLK_OK)
        status = check_inputs(run, error);
    if (status == OLK_OK)
        status = check_model(run, error);
    if (status == OLK_OK)
        return OLK_OK;
    error->kind = OLK_ERROR_ARGUMENT;
    return error->kind;
}
