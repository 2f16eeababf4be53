#include "train/language_model/identity.h"

#include "train/checkpoints/trainer_state.h"
#include "train/language_model/language_model.h"
#include "util/json.h"

#define WEIGHTS_KEY "model_fingerprint"
#define TOKENIZER_KEY "tokenizer_fingerprint"
#define HEAD_KEY "custom_head" /* only if the run has one */

static uint64_t fingerprint_of(const olk_tokenizer *tokenizer) {
    olk_tokenizer_info info = OLK_TOKENIZER_INFO_INIT;
    olk_tokenizer_describe(tokenizer, &info);
    return info.fingerprint;
}

json_t *identity_to_json(const train_run *run) {
    return json_pack("{ss ss so*}", WEIGHTS_KEY, format_fingerprint(run->lm->info.fingerprint).text,
                     TOKENIZER_KEY, format_fingerprint(fingerprint_of(run->lm->text.tokenizer)).text,
                     HEAD_KEY, run->trainer->lm_options.head ? json_true() : NULL);
}

bool identity_is_recorded(const json_t *state) {
    return json_object_get(state, WEIGHTS_KEY) != NULL;
}

typedef struct saved_run {
    olk_checkpoint *checkpoint;
    const char *folder;
    json_t *state;
} saved_run;

static bool recorded(const saved_run *saved, const char *key, uint64_t fingerprint) {
    return json_has_text(saved->state, key, format_fingerprint(fingerprint).text);
}

static const char *model_name(const train_run *run) {
    return run->config.model ? run->config.model : "the built-in model";
}

static bool has_same_path(const saved_run *saved, const train_run *run) {
    json_t *given = json_from_bytes(run->config.model);
    bool same = json_equal(json_object_get(json_object_get(saved->state, "run"), "model"), given) ||
                started_from(saved->checkpoint, run->config.model);
    json_decref(given);
    return same;
}

static olk_status compare_configs(const saved_run *saved, const train_run *run, olk_error *error) {
    olk_lm_source_options opening = OLK_LM_SOURCE_OPTIONS_INIT;
    opening.from_scratch = opening.resumes = true;
    olk_lm_source *before = olk_lm_source_open(saved->folder, &opening, error);
    olk_status status = before ? olk_lm_source_compare(before, run->lm->source, error) : error->kind;
    olk_lm_source_close(before);
    return status;
}

/* A finished run that started from the model in its own output folder has put its result in place of its
 * source. */
static olk_status compare_weights(const saved_run *saved, const train_run *run, olk_progress progress,
                                  olk_error *error) {
    if (recorded(saved, WEIGHTS_KEY, run->lm->info.fingerprint) ||
        (has_same_path(saved, run) &&
         olk_lm_source_compare_weights(run->lm->source, saved->checkpoint, progress, error) == OLK_OK))
        return OLK_OK;
    return olk_error_set(error, OLK_ERROR_ARGUMENT,
                         "model %.400s has other weights than the run started from", model_name(run));
}

/* Such a result has the checkpoint's tokenizer, whose end token may be the one that the run taught. */
static olk_status compare_tokenizers(const saved_run *saved, const train_run *run, olk_error *error) {
    uint64_t now = fingerprint_of(run->lm->text.tokenizer);
    if (recorded(saved, TOKENIZER_KEY, now))
        return OLK_OK;
    olk_tokenizer *exported = olk_tokenizer_open(saved->folder, NULL);
    bool same = exported && fingerprint_of(exported) == now;
    olk_tokenizer_close(exported);
    if (same)
        return OLK_OK;
    return olk_error_set(error, OLK_ERROR_ARGUMENT,
                         "model %.400s has another tokenizer than the run started with", model_name(run));
}

/* A head is only a function, so one cannot be told from another. */
static olk_status compare_heads(const saved_run *saved, const train_run *run, olk_error *error) {
    bool had_head = json_is_true(json_object_get(saved->state, HEAD_KEY));
    if (had_head && !run->trainer->lm_options.head)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "the loss was that of a custom head, and is now the default cross-entropy");
    if (!had_head && run->trainer->lm_options.head)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "the loss was the default cross-entropy, and is now that of a custom head");
    return OLK_OK;
}

static olk_status compare(const saved_run *saved, const train_run *run, olk_progress progress,
                          olk_error *error) {
    if (compare_heads(saved, run, error) != OLK_OK)
        return error->kind;
    if (compare_configs(saved, run, error) != OLK_OK)
        return error->kind;
    if (identity_is_recorded(saved->state))
        return compare_weights(saved, run, progress, error) == OLK_OK ? compare_tokenizers(saved, run, error)
                                                                      : error->kind;
    /* A checkpoint with no fingerprints knows its model only by path. */
    if (has_same_path(saved, run))
        return OLK_OK;
    const char *before = json_string_value(json_object_get(json_object_get(saved->state, "run"), "model"));
    return olk_error_set(error, OLK_ERROR_ARGUMENT, "model was %.300s, and is now %.300s",
                         before ? before : "the built-in model", model_name(run));
}

olk_status identity_check(const train_run *run, olk_checkpoint *checkpoint, const char *folder,
                          olk_progress progress, olk_error *error) {
    saved_run saved = {
        .checkpoint = checkpoint, .folder = folder, .state = checkpoint_state(checkpoint, NULL)};
    olk_status status = compare(&saved, run, progress, error);
    json_decref(saved.state);
    return status;
}
