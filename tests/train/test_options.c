/* Every row of the table of options takes part in the ranks' agreement and in the resume check, as it says.
 */
#include <string.h>

#include "tests/support/support.h"
#include "train/checkpoints/resume_check.h"
#include "util/meeting.h"

/* What the table must say, so that a slip in one of its rules is noticed. */
static const char must_stay[] =
    " from_scratch seq_len batch shuffle seed optimizer momentum weight_decay clip lr "
    "schedule warmup min_lr dropout dtype deterministic ";
static const char may_differ[] =
    " model data val_data memory_limit threads reference_device reference_memory ";

static bool is_in(const char *list, const option_row *row) {
    long_text word = {""};
    text_append(&word, " %s ", row->name);
    return strstr(list, word.text) != NULL;
}

/* Valid text that is not the row's default. */
static const char *another_value(const option_row *row) {
    const char *usual = row->default_value ? row->default_value : "";
    switch (row->type) {
    case OLK_OPTION_BOOLEAN:
        return strcmp(usual, "true") == 0 ? "false" : "true";
    case OLK_OPTION_CHOICE:
        return option_choices(row)[strcmp(usual, option_choices(row)[0]) == 0 ? 1 : 0];
    case OLK_OPTION_REAL:
        return "0.5";
    case OLK_OPTION_DURATION:
        return "3s";
    default:
        return "3";
    }
}

static given_options with_another_value(const option_row *row) {
    given_options given = {.values = options_defaults()};
    olk_error error;
    assert_int_equal(options_set(&given, row, another_value(row), &error), OLK_OK);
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
        olk_status status = meeting_compare(job, settings, NULL);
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
        assert_int_equal(differences.text[0] != '\0', is_in(must_stay, row));
        assert_true(!differences.text[0] || strstr(differences.text, row->name));
        /* A checkpoint from before the row existed counts as having had its default. */
        assert_string_equal(differences_from_defaults(&defaults, row->name).text, "");
        assert_string_equal(differences_from_defaults(&changed.values, row->name).text, differences.text);
        options_free(&changed);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(defaults_are_valid),
        cmocka_unit_test(ranks_compare_each_row),
        cmocka_unit_test(resuming_checks_each_row),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
