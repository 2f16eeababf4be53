#include "tools/cli/train/position.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tools/cli/train/data_changes.h"
#include "tools/cli/train/identity.h"
#include "tools/cli/train/lock.h"
#include "tools/cli/train/migration.h"
#include "util/json.h"
#include "util/values.h"

#define SCORES_FILE ".oarlock-validation.json"
#define WAYS_ON "Give another --out, or --restart to move that run aside"

/* Settings that a rerun may change, or that are compared in their own way. Any other must be as it was. */
static const char *const free_settings[] = {
    "zero",           "tp",         "pp",       "recompute",    "layout", "device",
    "micro_batch",    "save_every", "keep",     "export_dtype", "val_*",  "eval_*",
    "max_time",       "timeout",    "progress", "restart",      "out",    "steps",
    "epochs",         "model",      "data",     "data_*",       "cache",  "truncate",
    "keep_line_ends", "chat_*",     "trace",    "gpu",          NULL};

static json_t *real_path(const char *folder) {
    olk_path resolved;
    return json_from_bytes(folder && realpath(folder, resolved.text) ? resolved.text : NULL);
}

json_t *position_state_of(const olk_checkpoint *checkpoint, int64_t *step) {
    olk_checkpoint_info info = OLK_CHECKPOINT_INFO_INIT;
    olk_checkpoint_describe(checkpoint, &info);
    *step = info.step;
    return json_loads(info.state, 0, NULL);
}

bool position_started_from(const olk_checkpoint *checkpoint, const char *folder) {
    int64_t step;
    json_t *state = position_state_of(checkpoint, &step), *resolved = real_path(folder);
    bool same = json_is_string(resolved) && json_equal(json_object_get(state, "model_path"), resolved);
    json_decref(resolved);
    json_decref(state);
    return same;
}

run_position position_start(const train_plan *plan, bool dtype_was_given) {
    return (run_position){.validated_step = NO_STEP,
                          .val_loss = NAN,
                          .scores = scores_start(plan),
                          .dtype_was_given = dtype_was_given};
}

char *position_to_state(const run_position *position, const train_plan *plan) {
    json_t *state = json_pack("{so so ss sI sI sI so so sI sf sb}", "run", plan_to_json(plan), "model_path",
                              real_path(plan->options.model), "data", data_fingerprint(plan->data).text,
                              "total_rows", (json_int_t)plan->total_rows, "rows", (json_int_t)position->rows,
                              "updates", (json_int_t)position->updates, "loss",
                              json_from_real(position->loss), "scores", scores_to_json(&position->scores),
                              "extended_after", (json_int_t)plan->schedule.extended_after, "extended_from",
                              plan->schedule.extended_from, "dtype_was_given", position->dtype_was_given);
    char *text = identity_record(state, plan) && data_changes_record(state, plan)
                     ? json_dumps(state, JSON_COMPACT)
                     : NULL;
    json_decref(state);
    return text;
}

/* Every digit counts, since a validation goes on from its sum. */
static olk_status write_note(FILE *stream, void *note, olk_error *error) {
    if (json_dumpf(note, stream, JSON_COMPACT) == 0 || ferror(stream))
        return OLK_OK;
    return olk_error_set(error, OLK_ERROR_OUT_OF_MEMORY, "the host has no memory left for the losses");
}

olk_status position_write_scores(const run_position *position, const char *folder, olk_error *error) {
    json_t *note = json_pack("{so}", "scores", scores_to_json(&position->scores));
    olk_status status =
        olk_file_replace(olk_path_in(folder, SCORES_FILE).text, NULL, write_note, note, error);
    json_decref(note);
    return status;
}

/* Without --val-data the run keeps the validations that it had. */
static olk_status read_scores(run_position *position, const json_t *state, const train_plan *plan,
                              olk_error *error) {
    const run_scores *scores = &position->scores;
    olk_status status = scores_from_state(&position->scores, state, plan, error);
    const validation_set *set = scores->validates ? scores->sets : scores_set_at(scores, position->step);
    position->validated_step = set ? set->last.step : NO_STEP;
    position->val_loss = set ? set->last.loss : NAN;
    return status;
}

olk_status position_read_scores(run_position *position, const char *folder, const train_plan *plan,
                                olk_error *error) {
    json_t *note = json_load_file(olk_path_in(folder, SCORES_FILE).text, 0, NULL);
    olk_status status = json_object_get(note, "scores") ? read_scores(position, note, plan, error) : OLK_OK;
    json_decref(note);
    return status;
}

typedef struct comparison {
    json_t *state;
    json_t *before, *now; /* the settings */
    const char *folder;
    long_text differences;
} comparison;

static bool has_text(const json_t *object, const char *key, const char *text) {
    const char *found = json_string_value(json_object_get(object, key));
    return found && strcmp(found, text) == 0;
}

static void note_difference(comparison *both, const char *key, const char *remark) {
    char *before = json_dumps(json_object_get(both->before, key), JSON_STYLE | JSON_ENCODE_ANY);
    char *now = json_dumps(json_object_get(both->now, key), JSON_STYLE | JSON_ENCODE_ANY);
    text_append(&both->differences, "\n  %s was %.200s, and is now %.200s%s", key, before ? before : "unset",
                now ? now : "unset", remark);
    free(before);
    free(now);
}

static bool is_always_free(const char *key) {
    if (matches_any(free_settings, key, 0))
        return true;
    return false;
}

/* The first loss stands for the weights that the run began with. Earlier versions recorded only their path.
 */
json_t *position_identify_run(const json_t *state) {
    json_t *start = json_object_get(json_object_get(state, "scores"), "first_loss"), *value;
    json_t *identity = json_pack("{sO sO sO?}", "data", json_object_get(state, "data"), "total_rows",
                                 json_object_get(state, "total_rows"), "start",
                                 json_is_number(start) ? start : json_object_get(state, "model_path"));
    const char *key;
    json_object_foreach(json_object_get(state, "run"), key, value) {
        if (!is_always_free(key))
            json_object_set(identity, key, value);
    }
    return identity;
}

static bool is_free(const char *key, const json_t *state, const train_options *given) {
    if (is_always_free(key))
        return true;
    /* Its default follows the hardware, which may be other now. */
    return strcmp(key, "dtype") == 0 && given->dtype == UNSET &&
           !json_is_true(json_object_get(state, "dtype_was_given"));
}

/* Settings that are newer than the checkpoint have nothing to differ from, but it had no momentum. */
static void compare(comparison *both, const train_plan *plan, const train_options *given) {
    const char *key;
    json_t *before;
    if (!json_object_get(both->before, "momentum"))
        json_object_set_new(both->before, "momentum", json_real(0));
    json_object_foreach(both->before, key, before) {
        if (!is_free(key, both->state, given) && !json_equal(before, json_object_get(both->now, key)))
            note_difference(both, key, "");
    }
    if (plan->total_rows < integer_in(both->state, "total_rows"))
        note_difference(both, given->epochs == UNSET ? "steps" : "epochs", "; a run can only grow");
    if (!has_text(both->state, "data", data_fingerprint(plan->data).text))
        data_changes_describe(&both->differences, both->state, both->folder, plan);
}

/* A run that grows goes on from the row at which it ended, after a short last batch too, and keeps its
 * warm-up. */
static void fit_length(train_plan *plan, const train_options *given, const run_position *position,
                       const json_t *before) {
    train_options *options = &plan->options;
    if (options->epochs == UNSET)
        plan->total_rows = position->rows + (options->steps - position->step) * options->batch;
    else
        options->steps =
            position->step + (plan->total_rows - position->rows + options->batch - 1) / options->batch;
    if (given->warmup == UNSET)
        options->warmup = integer_in(before, "warmup");
}

/* A run that grows warms up again from the rate that its old length gave it. */
static void fit_schedule(train_plan *plan, const run_position *position, const json_t *state) {
    olk_schedule *schedule = &plan->schedule;
    schedule->warmup_steps = plan->options.warmup;
    schedule->extended_after = integer_in(state, "extended_after");
    schedule->extended_from = json_number_value(json_object_get(state, "extended_from"));
    if (plan->total_rows > integer_in(state, "total_rows")) {
        schedule->steps = integer_in(json_object_get(state, "run"), "steps");
        olk_schedule_extend(schedule, position->step, plan->options.steps);
    }
    schedule->steps = plan->options.steps;
}

olk_status position_from_checkpoint(run_position *position, const olk_checkpoint *checkpoint,
                                    const char *folder, train_plan *plan, const train_options *given,
                                    olk_job *job, olk_error *error) {
    int64_t step;
    json_t *state = position_state_of(checkpoint, &step);
    comparison both = {state, .before = json_object_get(state, "run"), .folder = folder};
    if (!json_is_object(both.before) || integer_in(state, "rows") < 0 ||
        integer_in(state, "rows") > INT64_C(1) << 53) {
        json_decref(state);
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "%s was not written by oarlock train. " WAYS_ON,
                             folder);
    }
    olk_status status = migration_update_state(state, plan, job, error);
    *position = (run_position){step, integer_in(state, "rows"), integer_in(state, "updates"),
                               .loss = number_in(state, "loss"), .dtype_was_given = given->dtype != UNSET};
    if (status != OLK_OK || read_scores(position, state, plan, error) != OLK_OK) {
        json_decref(state);
        return error->kind;
    }
    if (plan->options.batch == integer_in(both.before, "batch"))
        fit_length(plan, given, position, both.before);
    fit_schedule(plan, position, state);
    both.now = plan_to_json(plan);
    compare(&both, plan, given);
    json_decref(both.now);
    json_decref(state);
    return both.differences.text[0] ? position_refuse(plan, both.differences.text, error) : OLK_OK;
}

olk_status position_refuse(const train_plan *plan, const char *differences, olk_error *error) {
    return olk_error_set(error, OLK_ERROR_ARGUMENT,
                         "this command does not continue the run in %.200s:%.800s\n" WAYS_ON,
                         plan->options.out, differences);
}
