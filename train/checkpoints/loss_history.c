#include "train/checkpoints/loss_history.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "train/events.h"
#include "util/json.h"

#define STEPS_IN_AVERAGE 20

static const step_loss no_loss = {NO_STEP, NAN};

static validation_set empty_set(const char *fingerprint, int64_t samples) {
    validation_set set = {.samples = samples,
                          .start_loss = NAN,
                          .best = no_loss,
                          .last = no_loss,
                          .partial = {.step = NO_STEP}};
    snprintf(set.fingerprint.text, sizeof set.fingerprint.text, "%s", fingerprint ? fingerprint : "");
    return set;
}

loss_history history_start(const train_run *run) {
    loss_history history = {.first = {0, NAN},
                            .last = {NO_SAMPLE, NAN},
                            .recent_loss = NAN,
                            .lowest_loss = NAN,
                            .train_loss = no_loss,
                            .train_loss_start = NAN,
                            .validates = run_validates(run)};
    if (history.validates)
        history.sets[history.count++] =
            empty_set(format_fingerprint(run->val_data.fingerprint).text, run->val_samples);
    return history;
}

static json_t *step_loss_to_json(step_loss one) {
    return json_pack("{sI so}", "step", (json_int_t)one.step, "loss", json_from_real(one.loss));
}

static json_t *set_to_json(const validation_set *set) {
    return json_pack("{ss sI so so so s{sI sI so so}}", "val_data", set->fingerprint.text, "val_rows",
                     (json_int_t)set->samples, "start_loss", json_from_real(set->start_loss), "best",
                     step_loss_to_json(set->best), "last", step_loss_to_json(set->last), "partial", "step",
                     (json_int_t)set->partial.step, "rows", (json_int_t)set->partial.samples, "sum",
                     json_from_real(set->partial.sum), "count", json_from_real(set->partial.count));
}

json_t *history_to_json(const loss_history *history) {
    json_t *sets = json_array();
    for (int i = 0; i < history->count; i++) {
        if (json_array_append_new(sets, set_to_json(&history->sets[i])) != 0) {
            json_decref(sets);
            return NULL;
        }
    }
    return json_pack(
        "{so so so sI so sI so so so}", "recent_loss", json_from_real(history->recent_loss), "lowest_loss",
        json_from_real(history->lowest_loss), "first_loss", json_from_real(history->first.loss), "first_row",
        (json_int_t)history->first.first_sample, "last_loss", json_from_real(history->last.loss), "last_row",
        (json_int_t)history->last.first_sample, "fit", step_loss_to_json(history->train_loss), "fit_start",
        json_from_real(history->train_loss_start), "sets", sets);
}

static step_loss step_loss_from(const json_t *object) {
    return object ? (step_loss){integer_in(object, "step"), number_in(object, "loss")} : no_loss;
}

static validation_set set_named_in(const json_t *object) {
    return empty_set(json_string_value(json_object_get(object, "val_data")), integer_in(object, "val_rows"));
}

static validation_set set_from(const json_t *object) {
    validation_set set = set_named_in(object);
    const json_t *partial = json_object_get(object, "partial");
    set.start_loss = number_in(object, "start_loss");
    set.best = step_loss_from(json_object_get(object, "best"));
    set.last = step_loss_from(json_object_get(object, "last"));
    set.partial.step = integer_in(partial, "step");
    set.partial.samples = integer_in(partial, "rows");
    set.partial.sum = number_in(partial, "sum");
    set.partial.count = number_in(partial, "count");
    return set;
}

/* A state with no "scores" has one set among its own keys, where step 0 means none. A best with no loss was
 * that of other samples. */
static validation_set set_from_first_format(const json_t *saved_state) {
    validation_set set = set_named_in(saved_state);
    if (integer_in(saved_state, "best_step") > 0)
        set.best = (step_loss){integer_in(saved_state, "best_step"), number_in(saved_state, "best_val_loss")};
    if (set.best.step != NO_STEP && isnan(set.best.loss))
        set.samples = 0;
    else if (integer_in(saved_state, "validated_step") > 0)
        set.last = (step_loss){integer_in(saved_state, "validated_step"), number_in(saved_state, "val_loss")};
    return set;
}

/* Returns false if there is no room. */
static bool add_set(loss_history *history, validation_set set) {
    validation_set *current = history->sets;
    if (history->validates && current->samples == set.samples &&
        strcmp(current->fingerprint.text, set.fingerprint.text) == 0) {
        *current = set;
    } else if (set.best.step != NO_STEP || set.last.step != NO_STEP) {
        if (history->count == MAX_VALIDATION_SETS)
            return false;
        history->sets[history->count++] = set;
    }
    return true;
}

olk_status history_from_state(loss_history *history, const json_t *saved_state, const train_run *run,
                              olk_error *error) {
    const json_t *saved = json_object_get(saved_state, "scores"), *sets = json_object_get(saved, "sets");
    *history = history_start(run);
    history->first = (baseline){integer_in(saved, "first_row"), number_in(saved, "first_loss")};
    history->last = (baseline){integer_in(saved, "last_row"), number_in(saved, "last_loss")};
    history->recent_loss = number_in(saved, "recent_loss");
    history->lowest_loss = number_in(saved, "lowest_loss");
    history->train_loss_start = number_in(saved, "fit_start");
    history->train_loss = step_loss_from(json_object_get(saved, "fit"));
    if (!saved)
        add_set(history, set_from_first_format(saved_state));
    for (size_t i = 0; i < json_array_size(sets); i++)
        if (!add_set(history, set_from(json_array_get(sets, i))))
            return option_error(error, OLK_ERROR_ARGUMENT,
                                "this run keeps a best checkpoint for each of %d choices of {val_data} and "
                                "{eval_tokens}, which is the most: give one of those again, or none",
                                MAX_VALIDATION_SETS);
    return OLK_OK;
}

void history_add_update(loss_history *history, int64_t updates, int64_t first_sample, double loss) {
    if (updates == 0)
        history->first = (baseline){first_sample, loss};
    double weight = 1 / fmin((double)updates + 1, STEPS_IN_AVERAGE);
    history->recent_loss =
        isnan(history->recent_loss) ? loss : history->recent_loss + weight * (loss - history->recent_loss);
    if (updates + 1 >= STEPS_IN_AVERAGE)
        history->lowest_loss = fmin(history->lowest_loss, history->recent_loss);
}

const validation_set *history_set_at(const loss_history *history, int64_t step) {
    for (int i = 0; i < history->count; i++)
        if (history->sets[i].last.step == step)
            return &history->sets[i];
    return NULL;
}

/* Of equal losses the later wins, which is the more likely to be on disk anyway. */
bool history_has_new_best(const loss_history *history, int64_t step) {
    const validation_set *set = history->sets;
    return history->validates && set->last.step == step && set->best.step != step &&
           isfinite(set->last.loss) && !(set->last.loss > set->best.loss);
}

void history_adopt_best(loss_history *history, int64_t step) {
    if (history_has_new_best(history, step))
        history->sets[0].best = history->sets[0].last;
}

bool history_is_best(const loss_history *history, int64_t step) {
    for (int i = 0; i < history->count; i++)
        if (history->sets[i].best.step == step)
            return true;
    return false;
}
