#include "train/checkpoints/resume_check.h"

#include <stdlib.h>
#include <string.h>

#include "train/events.h"
#include "train/options/config.h"
#include "util/files.h"
#include "util/json.h"

/* A setting is an option, or a fact about the model or the data. Facts about the data may change, since its
 * fingerprint is compared. */
static bool must_stay(const char *key) {
    static const char *const data_facts[] = {"data_*", "val_data_*", NULL};
    const option_row *row = option_find(key, strlen(key));
    return row ? row->resume == RESUME_REFUSES_CHANGE : !matches_any(data_facts, key, 0);
}

static void add_difference(long_text *to, const char *key, const json_t *before, const json_t *now) {
    char *old_text = json_dumps(before, JSON_STYLE | JSON_ENCODE_ANY);
    char *new_text = json_dumps(now, JSON_STYLE | JSON_ENCODE_ANY);
    text_append(to, "\n  %s was %.200s, and is now %.200s", key, old_text ? old_text : "unset",
                new_text ? new_text : "unset");
    free(old_text);
    free(new_text);
}

/* The default dtype follows the hardware, which may be another now. */
static bool dtype_follows_hardware(const json_t *saved, const train_options *given) {
    return given->dtype == UNSET && !json_is_true(json_object_get(saved, "dtype_was_given"));
}

/* A checkpoint from before an option existed counts as having had its default. */
static void compare_new_options(long_text *differences, const json_t *before, const train_options *given) {
    train_options defaults = options_defaults();
    json_t *usual = options_to_json(&defaults, option_is_in_checkpoints);
    json_t *asked = options_to_json(given, option_is_in_checkpoints), *value;
    const char *key;
    json_object_foreach(asked, key, value) {
        if (!json_object_get(before, key) && must_stay(key) &&
            !json_equal(json_object_get(usual, key), value))
            add_difference(differences, key, json_object_get(usual, key), value);
    }
    json_decref(asked);
    json_decref(usual);
}

void resume_compare_settings(long_text *differences, const json_t *saved, const json_t *now,
                             const train_options *given) {
    json_t *before = json_object_get(saved, "run"), *value;
    const char *key;
    json_object_foreach(before, key, value) {
        if (!must_stay(key) || (strcmp(key, "dtype") == 0 && dtype_follows_hardware(saved, given)))
            continue;
        if (!json_equal(value, json_object_get(now, key)))
            add_difference(differences, key, value, json_object_get(now, key));
    }
    compare_new_options(differences, before, given);
}

olk_status resume_check(const train_run *run, const json_t *saved, const char *folder, olk_error *error) {
    long_text differences = {""};
    json_t *now = config_to_json(run, option_is_in_checkpoints);
    resume_compare_settings(&differences, saved, now, &run->given);
    if (run->total_samples < integer_in(saved, "total_rows")) {
        const char *key = run->given.epochs == UNSET ? "steps" : "epochs";
        add_difference(&differences, key, json_object_get(json_object_get(saved, "run"), key),
                       json_object_get(now, key));
        text_append(&differences, "; a run can only grow");
    }
    json_decref(now);
    if (!json_has_text(saved, "data", format_fingerprint(run->data.fingerprint).text))
        run->data_provider->describe_changes(&differences, saved, folder, run);
    return differences.text[0] ? resume_refuse(run, differences.text, error) : OLK_OK;
}

olk_status resume_refuse(const train_run *run, const char *differences, olk_error *error) {
    return option_error(error, OLK_ERROR_ARGUMENT,
                        "this command does not continue the run in %.200s:%.800s\n"
                        "Give another {out}, or {restart} to move that run aside",
                        run->config.out, differences);
}

/* The first loss stands for the weights that the run began with. Earlier versions recorded only their path.
 */
json_t *resume_identify_run(const json_t *saved) {
    json_t *start = json_object_get(json_object_get(saved, "scores"), "first_loss"), *value;
    json_t *identity = json_pack("{sO sO sO?}", "data", json_object_get(saved, "data"), "total_rows",
                                 json_object_get(saved, "total_rows"), "start",
                                 json_is_number(start) ? start : json_object_get(saved, "model_path"));
    const char *key;
    json_object_foreach(json_object_get(saved, "run"), key, value) {
        if (must_stay(key))
            json_object_set(identity, key, value);
    }
    return identity;
}
