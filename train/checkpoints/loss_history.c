#include "tools/cli/train/scores.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "util/json.h"

#define STEPS_IN_AVERAGE 20

static const score no_score = {NO_STEP, NAN};

short_text data_fingerprint(const olk_dataset *data) {
    short_text hex;
    snprintf(hex.text, sizeof hex.text, "%016" PRIx64, data ? olk_dataset_fingerprint(data) : 0);
    return hex;
}

static validation_set empty_set(const char *fingerprint, int64_t rows) {
    validation_set set = {
        .rows = rows, .start_loss = NAN, .best = no_score, .last = no_score, .partial = {.step = NO_STEP}};
    snprintf(set.fingerprint.text, sizeof set.fingerprint.text, "%s", fingerprint ? fingerprint : "");
    return set;
}

run_scores scores_start(const train_plan *plan) {
    run_scores scores = {.first = {0, NAN},
                         .last = {NO_ROW, NAN},
                         .recent_loss = NAN,
                         .lowest_loss = NAN,
                         .fit = no_score,
                         .fit_start = NAN,
                         .validates = plan->val_data};
    if (scores.validates)
        scores.sets[scores.count++] = empty_set(data_fingerprint(plan->val_data).text, plan->val_rows);
    return scores;
}

static json_t *score_to_json(score one) {
    return json_pack("{sI so}", "step", (json_int_t)one.step, "loss", json_from_real(one.loss));
}

static json_t *set_to_json(const validation_set *set) {
    return json_pack("{ss sI so so so s{sI sI so so}}", "val_data", set->fingerprint.text, "val_rows",
                     (json_int_t)set->rows, "start_loss", json_from_real(set->start_loss), "best",
                     score_to_json(set->best), "last", score_to_json(set->last), "partial", "step",
                     (json_int_t)set->partial.step, "rows", (json_int_t)set->partial.rows, "sum",
                     json_from_real(set->partial.sum), "count", json_from_real(set->partial.count));
}

json_t *scores_to_json(const run_scores *scores) {
    json_t *sets = json_array();
    for (int i = 0; i < scores->count; i++) {
        if (json_array_append_new(sets, set_to_json(&scores->sets[i])) != 0) {
            json_decref(sets);
            return NULL;
        }
    }
    return json_pack("{so so so sI so sI so so so}", "recent_loss", json_from_real(scores->recent_loss),
                     "lowest_loss", json_from_real(scores->lowest_loss), "first_loss",
                     json_from_real(scores->first.loss), "first_row", (json_int_t)scores->first.row,
                     "last_loss", json_from_real(scores->last.loss), "last_row", (json_int_t)scores->last.row,
                     "fit", score_to_json(scores->fit), "fit_start", json_from_real(scores->fit_start),
                     "sets", sets);
}

static score score_from(const json_t *object) {
    return object ? (score){integer_in(object, "step"), number_in(object, "loss")} : no_score;
}

static validation_set set_named_in(const json_t *object) {
    return empty_set(json_string_value(json_object_get(object, "val_data")), integer_in(object, "val_rows"));
}

static validation_set set_from(const json_t *object) {
    validation_set set = set_named_in(object);
    const json_t *partial = json_object_get(object, "partial");
    set.start_loss = number_in(object, "start_loss");
    set.best = score_from(json_object_get(object, "best"));
    set.last = score_from(json_object_get(object, "last"));
    set.partial.step = integer_in(partial, "step");
    set.partial.rows = integer_in(partial, "rows");
    set.partial.sum = number_in(partial, "sum");
    set.partial.count = number_in(partial, "count");
    return set;
}

/* A state with no "scores" has one set among its own keys, where step 0 means none. A best with no loss was
 * that of other sequences. */
static validation_set set_from_first_format(const json_t *state) {
    validation_set set = set_named_in(state);
    if (integer_in(state, "best_step") > 0)
        set.best = (score){integer_in(state, "best_step"), number_in(state, "best_val_loss")};
    if (set.best.step != NO_STEP && isnan(set.best.loss))
        set.rows = 0;
    else if (integer_in(state, "validated_step") > 0)
        set.last = (score){integer_in(state, "validated_step"), number_in(state, "val_loss")};
    return set;
}

/* Returns false if there is no room. */
static bool add_set(run_scores *scores, validation_set set) {
    validation_set *current = scores->sets;
    if (scores->validates && current->rows == set.rows &&
        strcmp(current->fingerprint.text, set.fingerprint.text) == 0) {
        *current = set;
    } else if (set.best.step != NO_STEP || set.last.step != NO_STEP) {
        if (scores->count == MOST_VALIDATION_SETS)
            return false;
        scores->sets[scores->count++] = set;
    }
    return true;
}

olk_status scores_from_state(run_scores *scores, const json_t *state, const train_plan *plan,
                             olk_error *error) {
    const json_t *saved = json_object_get(state, "scores"), *sets = json_object_get(saved, "sets");
    *scores = scores_start(plan);
    scores->first = (baseline){integer_in(saved, "first_row"), number_in(saved, "first_loss")};
    scores->last = (baseline){integer_in(saved, "last_row"), number_in(saved, "last_loss")};
    scores->recent_loss = number_in(saved, "recent_loss");
    scores->lowest_loss = number_in(saved, "lowest_loss");
    scores->fit_start = number_in(saved, "fit_start");
    scores->fit = score_from(json_object_get(saved, "fit"));
    if (!saved)
        add_set(scores, set_from_first_format(state));
    for (size_t i = 0; i < json_array_size(sets); i++)
        if (!add_set(scores, set_from(json_array_get(sets, i))))
            return olk_error_set(error, OLK_ERROR_ARGUMENT,
                                 "this run keeps a best checkpoint for each of %d choices of --val-data and "
                                 "--eval-tokens, which is the most: give one of those again, or none",
                                 MOST_VALIDATION_SETS);
    return OLK_OK;
}

void scores_add_update(run_scores *scores, int64_t updates, int64_t row, double loss) {
    if (updates == 0)
        scores->first = (baseline){row, loss};
    double weight = 1 / fmin((double)updates + 1, STEPS_IN_AVERAGE);
    scores->recent_loss =
        isnan(scores->recent_loss) ? loss : scores->recent_loss + weight * (loss - scores->recent_loss);
    if (updates + 1 >= STEPS_IN_AVERAGE)
        scores->lowest_loss = fmin(scores->lowest_loss, scores->recent_loss);
}

const validation_set *scores_set_at(const run_scores *scores, int64_t step) {
    for (int i = 0; i < scores->count; i++)
        if (scores->sets[i].last.step == step)
            return &scores->sets[i];
    return NULL;
}

/* Of equal losses the later wins, which is the more likely to be on disk anyway. */
bool scores_has_new_best(const run_scores *scores, int64_t step) {
    const validation_set *set = scores->sets;
    return scores->validates && set->last.step == step && set->best.step != step &&
           isfinite(set->last.loss) && !(set->last.loss > set->best.loss);
}

void scores_adopt_best(run_scores *scores, int64_t step) {
    if (scores_has_new_best(scores, step))
        scores->sets[0].best = scores->sets[0].last;
}

bool scores_is_best(const run_scores *scores, int64_t step) {
    for (int i = 0; i < scores->count; i++)
        if (scores->sets[i].best.step == step)
            return true;
    return false;
}
