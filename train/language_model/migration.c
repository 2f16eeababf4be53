#include "train/language_model/migration.h"

#include <glob.h>
#include <math.h>

#include "runtime/fs/path.h"
#include "train/checkpoints/checkpoint_store.h"
#include "train/checkpoints/trainer_state.h"
#include "train/events.h"
#include "train/language_model/files/file_search.h"
#include "train/language_model/files/own_files.h"
#include "train/language_model/files/patterns.h"
#include "train/language_model/language_model.h"
#include "train/language_model/text_format.h"
#include "train/language_model/token_data.h"
#include "util/json.h"
#include "util/run_files.h"

/* A record lost a doubled token at each end at most, and the white space between the last two. */
#define MAX_TOKENS_ADJUSTED 4

/* The run's settings, of which a checkpoint that was copied here without run.json has its own copy. */
static json_t *load_settings(const char *out) {
    json_t *settings = json_load_file(olk_path_in(out, RUN_FILE).text, 0, NULL);
    olk_error ignored;
    int64_t step;
    if (settings || store_latest(out, INT64_MAX, &step, &ignored) != OLK_OK)
        return settings;
    olk_checkpoint *checkpoint = olk_checkpoint_open(store_path(out, step).text, &ignored);
    json_t *state = checkpoint ? checkpoint_state(checkpoint, NULL) : NULL;
    settings = json_incref(json_object_get(state, "run"));
    json_decref(state);
    olk_checkpoint_close(checkpoint);
    return settings;
}

void migration_recall(train_run *run) {
    if (!store_has_run_to_resume(run))
        return;
    json_t *settings = load_settings(run->config.out);
    run->lm->is_migrated = settings && integer_in(settings, "data_version") <= FIRST_DATA_VERSION;
    if (run->lm->is_migrated && run->config.batch == UNSET && integer_in(settings, "batch") > 0)
        run->config.batch = integer_in(settings, "batch");
    json_decref(settings);
}

/* A pattern with no match stands for itself, and then fails to open. */
static olk_status add_old_matches(const file_search *search, const char *pattern, path_list *files,
                                  olk_error *error) {
    glob_t matches = {0};
    glob(pattern, GLOB_TILDE | GLOB_NOCHECK, NULL, &matches);
    int before = files->count;
    olk_status status = OLK_OK;
    for (size_t i = 0; i < matches.gl_pathc && status == OLK_OK; i++)
        if (!own_files_include(&search->own, matches.gl_pathv[i]))
            status = path_list_add(files, matches.gl_pathv[i], error);
    globfree(&matches);
    /* glob sorts by the locale, and that version always had the C locale. */
    pattern_sort(files, before);
    return status;
}

static olk_status find_old_files(const file_search *search, path_list *files, olk_error *error) {
    path_list_free(files);
    olk_status status = OLK_OK;
    for (int i = 0; i < search->words.count && status == OLK_OK; i++) {
        const char *word = search->words.paths[i];
        if (is_pattern(word))
            status = add_old_matches(search, word, files, error);
        else
            status = path_list_add(files, word, error);
    }
    return status;
}

static olk_status open_old_data(olk_dataset **data, const train_run *run, const path_list *files,
                                uint64_t seed, olk_job *job, olk_error *error) {
    olk_path cache;
    olk_dataset_options options = token_data_options(run, job, &cache);
    options.seed = seed;
    options.lenient = options.keep_line_ends = true;
    olk_dataset_close(*data);
    return token_data_open_files(run, data, files, &options, error);
}

olk_status migration_keep_files(train_run *run, olk_error *error) {
    run->lm->keeps_old_data = true;
    olk_status status = find_old_files(&run->lm->data_search, &run->lm->data_search.files, error);
    return status == OLK_OK ? find_old_files(&run->lm->val_search, &run->lm->val_search.files, error)
                            : status;
}

olk_status migration_keep_data(train_run *run, olk_job *preflight, olk_error *error) {
    language_inputs *lm = run->lm;
    if (migration_keep_files(run, error) != OLK_OK)
        return error->kind;
    if (lm->val_search.files.count > 0 &&
        open_old_data(&lm->val_data, run, &lm->val_search.files, 0, preflight, error) != OLK_OK)
        return error->kind;
    return open_old_data(&lm->data, run, &lm->data_search.files, run->config.seed, preflight, error);
}

static bool has_fingerprint(const json_t *state, const char *key, const olk_dataset *data) {
    return json_has_text(state, key, format_fingerprint(data ? olk_dataset_fingerprint(data) : 0).text);
}

/* The sequences in an epoch of the run, or 0 if its data was not `data`. Where tokens are no longer doubled,
 * only the count of tokens can tell. */
static int64_t old_epoch_of(const json_t *state, const olk_dataset *data) {
    olk_dataset_info info = dataset_info(data);
    int64_t lost = integer_in(json_object_get(state, "run"), "data_tokens") - info.tokens;
    bool is_same = has_fingerprint(state, "data", data) ||
                   (lost != 0 && llabs(lost) <= MAX_TOKENS_ADJUSTED * info.adjusted_records);
    return is_same ? olk_dataset_rows(data) - info.remainder_rows : 0;
}

/* Reads the given files as that version did, unless they have been read so already. */
static olk_status find_old_epoch(const json_t *state, const train_run *run, olk_job *job, int64_t *samples,
                                 olk_error *error) {
    if (run->lm->keeps_old_data || has_fingerprint(state, "data", run->lm->data)) {
        *samples = old_epoch_of(state, run->lm->data);
        return OLK_OK;
    }
    path_list files = {0};
    olk_dataset *data = NULL;
    olk_status status = find_old_files(&run->lm->data_search, &files, error);
    if (status == OLK_OK)
        status = open_old_data(&data, run, &files, 0, job, error);
    *samples = status == OLK_OK ? old_epoch_of(state, data) : 0;
    olk_dataset_close(data);
    path_list_free(&files);
    /* Files that it would have refused were not the run's. */
    return status == OLK_ERROR_IO || status == OLK_ERROR_OUT_OF_MEMORY ? status : OLK_OK;
}

/* Of the same data, the other sequences have the order that they had, with the remainders' spread evenly
 * among them or, unshuffled, after them. The run therefore goes on with the sequence that was next. */
static int64_t new_place(int64_t samples, int64_t old_epoch, const train_run *run) {
    int64_t epoch = olk_dataset_rows(run->lm->data), done = samples % old_epoch;
    if (run->config.shuffle || epoch - dataset_info(run->lm->data).remainder_rows != old_epoch)
        done = (int64_t)((__int128_t)done * epoch / old_epoch);
    return samples / old_epoch * epoch + done;
}

static void set_integer(json_t *state, const char *key, int64_t value) {
    json_object_set_new(state, key, json_integer(value));
}

/* A run of `steps` has as many sequences left as it had, and one of `epochs` goes to the same epoch's end. */
static void move_position(json_t *state, int64_t old_epoch, const train_run *run) {
    double epochs = number_in(json_object_get(state, "run"), "epochs");
    int64_t samples = integer_in(state, "rows"), left = integer_in(state, "total_rows") - samples;
    samples = new_place(samples, old_epoch, run);
    int64_t total =
        isnan(epochs) ? samples + left : llround(fmax(1, epochs * (double)olk_dataset_rows(run->lm->data)));
    if (left == 0)
        samples = total;
    else if (samples >= total)
        samples = total - 1;
    set_integer(state, "rows", samples);
    set_integer(state, "total_rows", total);
}

/* Losses without the remainders cannot be compared with those to come, but a finished run's are its result.
 */
static void update_validation(json_t *state, const train_run *run, bool is_finished) {
    if (dataset_info(run->lm->val_data).remainder_rows == 0 ||
        !has_fingerprint(state, "val_data", run->lm->val_data))
        return;
    bool stands =
        is_finished && integer_in(json_object_get(state, "run"), "eval_tokens") == run->config.eval_tokens;
    set_integer(state, "val_rows", stands ? run->val_samples : 0);
}

olk_status migration_update_state(json_t *state, train_run *run, olk_job *job, olk_error *error) {
    if (json_object_get(state, "scores"))
        return OLK_OK;
    run->lm->is_migrated = true;
    int64_t old_epoch;
    olk_status status = find_old_epoch(state, run, job, &old_epoch, error);
    if (status != OLK_OK || old_epoch == 0)
        return status;
    bool keeps_order = has_fingerprint(state, "data", run->lm->data);
    const json_t *settings = json_object_get(state, "run");
    bool is_finished = integer_in(state, "rows") == integer_in(state, "total_rows") &&
                       (run->config.epochs == UNSET ? run->config.steps == integer_in(settings, "steps")
                                                    : run->config.epochs == number_in(settings, "epochs"));
    move_position(state, old_epoch, run);
    update_validation(state, run, is_finished);
    json_object_set_new(state, "data", json_string(format_fingerprint(run->data.fingerprint).text));
    if (is_finished)
        return OLK_OK;
    if (!keeps_order)
        log_note("the version that began this run read its data otherwise, so the epoch in progress "
                 "goes on in another order, and may repeat or miss sequences");
    else if (olk_dataset_rows(run->lm->data) > old_epoch)
        log_note("the version that began this run left out the ends of files, which it trains on from here");
    return OLK_OK;
}
