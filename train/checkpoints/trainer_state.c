#include "train/checkpoints/trainer_state.h"

#include <math.h>
#include <stdlib.h>

#include "runtime/fs/atomic_write.h"
#include "runtime/fs/path.h"
#include "train/options/config.h"
#include "util/json.h"

#define LOSSES_FILE OLK_OWN_PREFIX "validation.json"

trainer_state state_start(const train_run *run) {
    return (trainer_state){.validated_step = NO_STEP, .val_loss = NAN, .history = history_start(run)};
}

static json_t *real_path(const char *folder) {
    olk_path resolved;
    return json_from_bytes(folder && realpath(folder, resolved.text) ? resolved.text : NULL);
}

/* The format calls samples "rows", and the loss history "scores". */
char *state_to_text(const trainer_state *state, const train_run *run) {
    json_t *saved = json_pack(
        "{so so ss sI sI sI so so sI sf sb}", "run", config_to_json(run, option_is_in_checkpoints),
        "model_path", real_path(run->config.model), "data", format_fingerprint(run->data.fingerprint).text,
        "total_rows", (json_int_t)run->total_samples, "rows", (json_int_t)state->samples, "updates",
        (json_int_t)state->updates, "loss", json_from_real(state->loss), "scores",
        history_to_json(&state->history), "extended_after", (json_int_t)run->schedule.extended_after,
        "extended_from", run->schedule.extended_from, "dtype_was_given", run->given.dtype != UNSET);
    if (run->model_provider->identity)
        saved = json_merge(saved, run->model_provider->identity(run));
    if (run->data_provider->identity)
        saved = json_merge(saved, run->data_provider->identity(run));
    char *text = json_dumps(saved, JSON_COMPACT);
    json_decref(saved);
    return text;
}

json_t *checkpoint_state(const olk_checkpoint *checkpoint, int64_t *step) {
    olk_checkpoint_info info = OLK_CHECKPOINT_INFO_INIT;
    olk_checkpoint_describe(checkpoint, &info);
    if (step)
        *step = info.step;
    return json_loads(info.state, 0, NULL);
}

/* A run that no longer has validation data keeps the validations that it had. */
static olk_status read_losses(trainer_state *state, const json_t *saved, const train_run *run,
                              olk_error *error) {
    const loss_history *history = &state->history;
    olk_status status = history_from_state(&state->history, saved, run, error);
    const validation_set *set = history->validates ? history->sets : history_set_at(history, state->step);
    state->validated_step = set ? set->last.step : NO_STEP;
    state->val_loss = set ? set->last.loss : NAN;
    return status;
}

olk_status state_from_json(trainer_state *state, const json_t *saved, int64_t step, const train_run *run,
                           olk_error *error) {
    *state = (trainer_state){.step = step,
                             .samples = integer_in(saved, "rows"),
                             .updates = integer_in(saved, "updates"),
                             .loss = number_in(saved, "loss")};
    return read_losses(state, saved, run, error);
}

/* Every digit is written, since a validation goes on from its sum. */
olk_status state_write_losses(const trainer_state *state, const char *folder, olk_error *error) {
    json_t *note = json_pack("{so}", "scores", history_to_json(&state->history));
    olk_status status =
        olk_atomic_write_json(olk_path_in(folder, LOSSES_FILE).text, NULL, note, JSON_COMPACT, error);
    json_decref(note);
    return status;
}

olk_status state_read_losses(trainer_state *state, const char *folder, const train_run *run,
                             olk_error *error) {
    json_t *note = json_load_file(olk_path_in(folder, LOSSES_FILE).text, 0, NULL);
    olk_status status = json_object_get(note, "scores") ? read_losses(state, note, run, error) : OLK_OK;
    json_decref(note);
    return status;
}

bool started_from(const olk_checkpoint *checkpoint, const char *folder) {
    json_t *saved = checkpoint_state(checkpoint, NULL), *resolved = real_path(folder);
    bool same = json_is_string(resolved) && json_equal(json_object_get(saved, "model_path"), resolved);
    json_decref(resolved);
    json_decref(saved);
    return same;
}
