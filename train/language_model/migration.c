#include "tools/cli/train/migration.h"

#include <glob.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tools/cli/common/console.h"
#include "tools/cli/train/identity.h"
#include "tools/cli/train/inputs.h"
#include "tools/cli/train/scores.h"
#include "tools/cli/train/shelf.h"
#include "util/json.h"

/* A record lost a doubled token at each end at most, and the white space between the last two. */
#define MOST_TOKENS_ADJUSTED 4

/* The run's settings, of which a checkpoint that was copied here without run.json has its own copy. */
static json_t *load_settings(const char *out) {
    json_t *run = json_load_file(olk_path_in(out, "run.json").text, 0, NULL);
    olk_error ignored;
    int64_t step;
    if (run || shelf_latest(out, INT64_MAX, &step, &ignored) != OLK_OK)
        return run;
    olk_checkpoint *checkpoint = olk_checkpoint_open(shelf_path(out, step).text, &ignored);
    olk_checkpoint_info info = OLK_CHECKPOINT_INFO_INIT;
    json_t *state =
        olk_checkpoint_describe(checkpoint, &info) == OLK_OK ? json_loads(info.state, 0, NULL) : NULL;
    run = json_incref(json_object_get(state, "run"));
    json_decref(state);
    olk_checkpoint_close(checkpoint);
    return run;
}

void migration_recall(train_plan *plan) {
    if (!identity_has_checkpoint(plan))
        return;
    json_t *run = load_settings(plan->options.out);
    plan->is_migrated = run && integer_in(run, "data_version") <= FIRST_DATA_VERSION;
    if (plan->is_migrated && plan->options.batch == UNSET && integer_in(run, "batch") > 0)
        plan->options.batch = integer_in(run, "batch");
    json_decref(run);
}

/* The command never leaves the C locale, so glob sorts by bytes on every host. */
static olk_status find_old_files(const file_search *search, path_list *files, olk_error *error) {
    path_list_free(files);
    olk_status status = OLK_OK;
    for (int i = 0; i < search->words.count && status == OLK_OK; i++) {
        const char *word = search->words.paths[i];
        glob_t matches = {0};
        if (!is_pattern(word))
            status = path_list_add(files, word, error);
        else if (glob(word, GLOB_TILDE | GLOB_NOCHECK, NULL, &matches) ==
                 0) /* with no match, opening fails */
            for (size_t j = 0; j < matches.gl_pathc && status == OLK_OK; j++)
                if (!own_files_include(&search->own, matches.gl_pathv[j]))
                    status = path_list_add(files, matches.gl_pathv[j], error);
        globfree(&matches);
    }
    return status;
}

static olk_status open_old_data(olk_dataset **data, const train_plan *plan, const path_list *files,
                                uint64_t seed, olk_job *job, olk_error *error) {
    olk_path cache;
    olk_dataset_options options = inputs_dataset_options(plan, job, &cache);
    options.seed = seed;
    options.lenient = options.keep_line_ends = true;
    olk_dataset_close(*data);
    return inputs_open_files(data, files, &options, error);
}

olk_status migration_keep_files(train_plan *plan, olk_error *error) {
    plan->keeps_old_data = true;
    olk_status status = find_old_files(&plan->data_search, &plan->options.data, error);
    return status == OLK_OK ? find_old_files(&plan->val_search, &plan->options.val_data, error) : status;
}

olk_status migration_keep_data(train_plan *plan, olk_job *meeting, olk_error *error) {
    const train_options *options = &plan->options;
    if (migration_keep_files(plan, error) != OLK_OK ||
        (options->val_data.count > 0 &&
         open_old_data(&plan->val_data, plan, &options->val_data, 0, meeting, error) != OLK_OK))
        return error->kind;
    return open_old_data(&plan->data, plan, &options->data, options->seed, meeting, error);
}

static bool has_fingerprint(const json_t *state, const char *key, const olk_dataset *data) {
    const char *saved = json_string_value(json_object_get(state, key));
    return saved && strcmp(saved, data_fingerprint(data).text) == 0;
}

/* The sequences in an epoch of the run, or 0 if its data was not `data`. Where tokens are no longer doubled,
 * only the count of tokens can tell. */
static int64_t old_epoch_of(const json_t *state, const olk_dataset *data) {
    olk_dataset_info info = reading_describe(data);
    int64_t lost = integer_in(json_object_get(state, "run"), "data_tokens") - info.tokens;
    bool is_same = has_fingerprint(state, "data", data) ||
                   (lost != 0 && llabs(lost) <= MOST_TOKENS_ADJUSTED * info.adjusted_records);
    return is_same ? olk_dataset_rows(data) - info.remainder_rows : 0;
}

/* Reads the command's files as that version did, unless the plan has. */
static olk_status find_old_epoch(const json_t *state, const train_plan *plan, olk_job *job, int64_t *rows,
                                 olk_error *error) {
    if (plan->keeps_old_data || has_fingerprint(state, "data", plan->data)) {
        *rows = old_epoch_of(state, plan->data);
        return OLK_OK;
    }
    path_list files = {0};
    olk_dataset *data = NULL;
    olk_status status = find_old_files(&plan->data_search, &files, error);
    if (status == OLK_OK)
        status = open_old_data(&data, plan, &files, 0, job, error);
    *rows = status == OLK_OK ? old_epoch_of(state, data) : 0;
    olk_dataset_close(data);
    path_list_free(&files);
    /* Files that it would have refused were not the run's. */
    return status == OLK_ERROR_IO || status == OLK_ERROR_OUT_OF_MEMORY ? status : OLK_OK;
}

/* Of the same data, the other sequences have the order that they had, with the remainders' spread evenly
 * among them or, unshuffled, after them. So the run goes on with the sequence that was next. */
static int64_t new_place(int64_t rows, int64_t old_epoch, const train_plan *plan) {
    int64_t epoch = olk_dataset_rows(plan->data), done = rows % old_epoch;
    if (!plan->options.no_shuffle || epoch - reading_describe(plan->data).remainder_rows != old_epoch)
        done = (int64_t)((__int128_t)done * epoch / old_epoch);
    return rows / old_epoch * epoch + done;
}

static void set_integer(json_t *state, const char *key, int64_t value) {
    json_object_set_new(state, key, json_integer(value));
}

/* A run of --steps has as many sequences left as it had, and one of --epochs goes to the same epoch's end. */
static void move_position(json_t *state, int64_t old_epoch, const train_plan *plan) {
    double epochs = number_in(json_object_get(state, "run"), "epochs");
    int64_t rows = integer_in(state, "rows"), left = integer_in(state, "total_rows") - rows;
    rows = new_place(rows, old_epoch, plan);
    int64_t total =
        isnan(epochs) ? rows + left : llround(fmax(1, epochs * (double)olk_dataset_rows(plan->data)));
    if (left == 0)
        rows = total;
    else if (rows >= total)
        rows = total - 1;
    set_integer(state, "rows", rows);
    set_integer(state, "total_rows", total);
}

/* Losses without the remainders cannot be compared with those to come, but a finished run's are its result.
 */
static void update_validation(json_t *state, const train_plan *plan, bool is_finished) {
    if (reading_describe(plan->val_data).remainder_rows == 0 ||
        !has_fingerprint(state, "val_data", plan->val_data))
        return;
    bool stands =
        is_finished && integer_in(json_object_get(state, "run"), "eval_tokens") == plan->options.eval_tokens;
    set_integer(state, "val_rows", stands ? plan->val_rows : 0);
}

olk_status migration_update_state(json_t *state, train_plan *plan, olk_job *job, olk_error *error) {
    if (json_object_get(state, "scores"))
        return OLK_OK;
    plan->is_migrated = true;
    int64_t old_epoch;
    olk_status status = find_old_epoch(state, plan, job, &old_epoch, error);
    if (status != OLK_OK || old_epoch == 0)
        return status;
    bool keeps_order = has_fingerprint(state, "data", plan->data);
    const json_t *run = json_object_get(state, "run");
    bool is_finished = integer_in(state, "rows") == integer_in(state, "total_rows") &&
                       (plan->options.epochs == UNSET ? plan->options.steps == integer_in(run, "steps")
                                                      : plan->options.epochs == number_in(run, "epochs"));
    move_position(state, old_epoch, plan);
    update_validation(state, plan, is_finished);
    json_object_set_new(state, "data", json_string(data_fingerprint(plan->data).text));
    if (is_finished)
        return OLK_OK;
    if (!keeps_order)
        console_note(
            "note: the version that began this run read its data otherwise, so the epoch in progress "
            "goes on in another order, and may repeat or miss sequences");
    else if (olk_dataset_rows(plan->data) > old_epoch)
        console_note(
            "note: the version that began this run left out the ends of files, which it trains on from here");
    return OLK_OK;
}
