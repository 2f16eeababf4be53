/* Every row of the table of options takes part in the ranks' agreement and in the resume check, as it says.
 */
#include <string.h>

#include "tests/support/support.h"
#include "train/checkpoints/resume_check.h"
#include "train/options/config.h"
#include "util/preflight.h"

/* The options that are exempt from each check, so that none becomes exempt by a slip. */
static const char may_change[] =
    " model data val_data truncate keep_line_ends chat_format chat_date cache micro_batch epochs steps zero "
    "tp pp "
    "recompute layout device gpu memory_limit threads timeout out eval_every eval_tokens export_dtype trace "
    "progress dry_run save_every keep max_time restart ";
static const char may_differ[] =
    " model data val_data memory_limit threads reference_device reference_memory ";

static bool is_in(const char *list, const option_row *row) {
    long_text word = {""};
    text_append(&word, " %s ", row->name);
    return strstr(list, word.text) != NULL;
}

static bool is_any(const option_row *row) {
    (void)row;
    return true;
}

static bool has_default_values(const train_options *options) {
    const train_options defaults = options_defaults();
    json_t *usual = options_to_json(&defaults, is_any), *now = options_to_json(options, is_any);
    bool equal = json_equal(usual, now);
    json_decref(now);
    json_decref(usual);
    return equal;
}

/* Sets the row's option to the first of some texts that is valid for it and is not its default. */
static given_options with_another_value(const option_row *row) {
    static const char *const usual_texts[] = {"0.5", "3", "2", "1", "0", "3s", "1e-9", "1000000", NULL};
    given_options given = {.values = options_defaults()};
    olk_error error;
    const char *const *text = row->type == OLK_OPTION_CHOICE ? option_choices(row) : usual_texts;
    for (; *text && has_default_values(&given.values); text++)
        options_set(&given, row, *text, &error);
    assert_false(has_default_values(&given.values));
    return given;
}

static void defaults_are_valid(void **state) {
    (void)state;
    for (const option_row *row = option_table; row < option_table + OPTION_COUNT; row++) {
        given_options given = {.values = options_defaults()};
        olk_error error;
        assert_int_equal(options_set(&given, row, row->default_value, &error), OLK_OK);
        options_free(&given);
    }
}

static void ranks_compare_each_row(void **state) {
    (void)state;
    olk_job *job = test_job_create(NULL);
    const train_options defaults = options_defaults();
    for (const option_row *row = option_table; row < option_table + OPTION_COUNT; row++) {
        given_options odd = with_another_value(row);
        bool is_odd_rank = olk_job_rank(job, OLK_AXIS_WORLD) == 1;
        json_t *settings = options_to_json(is_odd_rank ? &odd.values : &defaults, option_must_agree);
        olk_status status = preflight_compare(job, settings, NULL);
        assert_int_equal(status == OLK_OK, is_in(may_differ, row));
        if (status != OLK_OK)
            assert_error(olk_job_error(job), OLK_ERROR_ARGUMENT, row->name);
        assert_int_equal(olk_recover(job, NULL), OLK_OK);
        json_decref(settings);
        options_free(&odd);
    }
    test_job_destroy(job);
}

/* The differences between `now` and a checkpoint that had the defaults, and lacked the key `absent`. */
static long_text differences_from_defaults(const train_options *now, const char *absent) {
    const train_options defaults = options_defaults();
    json_t *before = options_to_json(&defaults, option_is_in_checkpoints);
    json_object_del(before, absent);
    json_t *saved = json_pack("{so}", "run", before),
           *settings = options_to_json(now, option_is_in_checkpoints);
    long_text differences = {""};
    resume_compare_settings(&differences, saved, settings, now);
    json_decref(settings);
    json_decref(saved);
    return differences;
}

static void resuming_checks_each_row(void **state) {
    (void)state;
    const train_options defaults = options_defaults();
    for (const option_row *row = option_table; row < option_table + OPTION_COUNT; row++) {
        given_options changed = with_another_value(row);
        long_text differences = differences_from_defaults(&changed.values, "");
        bool must_stay = option_actions(row) & OLK_ACTION_TRAIN && !is_in(may_change, row);
        assert_int_equal(differences.text[0] != '\0', must_stay);
        assert_true(!differences.text[0] || strstr(differences.text, row->name));
        /* A checkpoint from before the row existed counts as having had its default. */
        assert_string_equal(differences_from_defaults(&defaults, row->name).text, "");
        assert_string_equal(differences_from_defaults(&changed.values, row->name).text, differences.text);
        options_free(&changed);
    }
}

/* A member of olk_parallel_config that a conversion forgets would silently become 0. */
static void each_row_survives_the_planner(void **state) {
    (void)state;
    for (const option_row *row = option_table; row < option_table + OPTION_COUNT; row++) {
        given_options given = with_another_value(row);
        train_options config = config_from(&given.values);
        olk_plan_options request = OLK_PLAN_OPTIONS_INIT;
        olk_planned_layout answer = OLK_PLANNED_LAYOUT_INIT;
        olk_parallel_to_plan_options(config.parallel, &request);
        olk_parallel_to_layout(olk_parallel_from_plan_options(&request), &answer);
        config.parallel = olk_parallel_from_layout(&answer);

        json_t *before = options_to_json(&given.values, is_any), *after = options_to_json(&config, is_any);
        if (!json_equal(json_object_get(before, row->name), json_object_get(after, row->name)))
            fail_msg("%s was lost", row->name);
        json_decref(after);
        json_decref(before);
        options_free(&given);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(defaults_are_valid),
        cmocka_unit_test(ranks_compare_each_row),
        cmocka_unit_test(resuming_checks_each_row),
        cmocka_unit_test(each_row_survives_the_planner),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
