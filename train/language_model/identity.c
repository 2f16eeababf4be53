#include "tools/cli/train/identity.h"

#include <inttypes.h>
#include <stdlib.h>

#include "tools/cli/train/position.h"
#include "tools/cli/train/shelf.h"
#include "util/json.h"
#include "util/values.h"

#define WEIGHTS_KEY "model_fingerprint"
#define TOKENIZER_KEY "tokenizer_fingerprint"

static json_t *hex(uint64_t fingerprint) {
    return json_sprintf("%016" PRIx64, fingerprint);
}

static uint64_t fingerprint_of(const olk_tokenizer *tokenizer) {
    olk_tokenizer_info info = OLK_TOKENIZER_INFO_INIT;
    olk_tokenizer_describe(tokenizer, &info);
    return info.fingerprint;
}

bool identity_record(json_t *state, const train_plan *plan) {
    return json_object_set_new(state, WEIGHTS_KEY, hex(plan->model.fingerprint)) == 0 &&
           json_object_set_new(state, TOKENIZER_KEY, hex(fingerprint_of(plan->text.tokenizer))) == 0;
}

bool identity_is_recorded(const json_t *state) {
    return json_object_get(state, WEIGHTS_KEY) != NULL;
}

bool identity_has_checkpoint(const train_plan *plan) {
    olk_error ignored;
    int64_t step;
    return plan_has_out(plan) && !plan->options.restart &&
           shelf_latest(plan->options.out, INT64_MAX, &step, &ignored) == OLK_OK && step != NO_STEP;
}

typedef struct saved_run {
    olk_checkpoint *checkpoint;
    const char *folder;
    json_t *state;
} saved_run;

static bool recorded(const saved_run *saved, const char *key, uint64_t fingerprint) {
    const char *text = json_string_value(json_object_get(saved->state, key));
    return text && strtoull(text, NULL, 16) == fingerprint;
}

static const char *model_name(const train_plan *plan) {
    return plan->options.model ? plan->options.model : "the built-in model";
}

static bool has_same_path(const saved_run *saved, const train_plan *plan) {
    json_t *given = json_from_bytes(plan->options.model);
    bool same = json_equal(json_object_get(json_object_get(saved->state, "run"), "model"), given) ||
                position_started_from(saved->checkpoint, plan->options.model);
    json_decref(given);
    return same;
}

static olk_status compare_configs(const saved_run *saved, const train_plan *plan, olk_error *error) {
    olk_lm_source_options opening = OLK_LM_SOURCE_OPTIONS_INIT;
    opening.from_scratch = opening.resumes = true;
    olk_lm_source *before = olk_lm_source_open(saved->folder, &opening, error);
    olk_status status = before ? olk_lm_source_compare(before, plan->source, error) : error->kind;
    olk_lm_source_close(before);
    return status;
}

/* With --model OUT/model, a finished run has put its result in place of its source. */
static olk_status compare_weights(const saved_run *saved, const train_plan *plan, olk_progress progress,
                                  olk_error *error) {
    if (recorded(saved, WEIGHTS_KEY, plan->model.fingerprint) ||
        (has_same_path(saved, plan) &&
         olk_lm_source_compare_weights(plan->source, saved->checkpoint, progress, error) == OLK_OK))
        return OLK_OK;
    return olk_error_set(error, OLK_ERROR_ARGUMENT,
                         "model %.400s has other weights than the run started from", model_name(plan));
}

/* Such a result has the checkpoint's tokenizer, whose end token may be the one that the run taught. */
static olk_status compare_tokenizers(const saved_run *saved, const train_plan *plan, olk_error *error) {
    uint64_t now = fingerprint_of(plan->text.tokenizer);
    if (recorded(saved, TOKENIZER_KEY, now))
        return OLK_OK;
    olk_tokenizer *exported = olk_tokenizer_open(saved->folder, NULL);
    bool same = exported && fingerprint_of(exported) == now;
    olk_tokenizer_close(exported);
    if (same)
        return OLK_OK;
    return olk_error_set(error, OLK_ERROR_ARGUMENT,
                         "model %.400s has another tokenizer than the run started with", model_name(plan));
}

static olk_status compare(const saved_run *saved, const train_plan *plan, olk_progress progress,
                          olk_error *error) {
    if (compare_configs(saved, plan, error) != OLK_OK)
        return error->kind;
    if (identity_is_recorded(saved->state))
        return compare_weights(saved, plan, progress, error) == OLK_OK
                   ? compare_tokenizers(saved, plan, error)
                   : error->kind;
    /* A checkpoint with no fingerprints knows its model only by path. */
    if (has_same_path(saved, plan))
        return OLK_OK;
    const char *before = json_string_value(json_object_get(json_object_get(saved->state, "run"), "model"));
    return olk_error_set(error, OLK_ERROR_ARGUMENT, "model was %.300s, and is now %.300s",
                         before ? before : "the built-in model", model_name(plan));
}

olk_status identity_check(olk_job *job, const train_plan *plan, olk_checkpoint *checkpoint,
                          const char *folder) {
    /* The ranks have agreed on the model, so one can speak for all. */
    if (olk_job_rank(job, OLK_AXIS_WORLD) == 0) {
        olk_checkpoint_info info = OLK_CHECKPOINT_INFO_INIT;
        olk_checkpoint_describe(checkpoint, &info);
        saved_run saved = {checkpoint, folder, json_loads(info.state, 0, NULL)};
        olk_error difference, error;
        if (compare(&saved, plan, olk_job_progress(job), &difference) != OLK_OK) {
            long_text line = {""};
            text_append(&line, "\n  %s", difference.message);
            position_refuse(plan, line.text, &error);
            olk_raise(job, &error);
        }
        json_decref(saved.state);
    }
    return olk_barrier(job, OLK_AXIS_WORLD);
}
