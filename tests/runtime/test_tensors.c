/* Checks tensors, scopes, the pool and the error record, on one rank. */
#include <stdlib.h>
#include <string.h>

#include "tests/support/support.h"

static olk_job *job_with_limit(int64_t limit) {
    olk_job_options options = test_job_options();
    options.alone = true;
    options.memory_limit = limit;
    return test_job_create(&options);
}

static olk_memory_info memory_of(const olk_job *job) {
    olk_memory_info memory = OLK_MEMORY_INFO_INIT;
    assert_int_equal(olk_job_memory(job, &memory), OLK_OK);
    return memory;
}

static void scopes_release_all_but_kept_tensors(void **state) {
    (void)state;
    olk_job *job = job_with_limit(0);
    olk_scope_begin(job);
    olk_tensor *outer = olk_zeros(job, OLK_F32, OLK_SHAPE(256));
    olk_scope_begin(job);
    olk_tensor *inner = olk_zeros(job, OLK_F32, OLK_SHAPE(512));
    olk_tensor *view = olk_keep(olk_slice(olk_zeros(job, OLK_F32, OLK_SHAPE(1024)), 0, 3, 5));
    assert_int_equal(memory_of(job).in_use, 4 * (256 + 512 + 1024));
    olk_scope_end(job);
    assert_true(olk_tensor_failed(inner));
    assert_false(olk_tensor_failed(outer));
    olk_scope_end(job);
    assert_int_equal(olk_tensor_shape(view).size[0], 5);
    assert_int_equal(memory_of(job).in_use, 4 * 1024);
    olk_release(view);
    assert_int_equal(memory_of(job).in_use, 0);
    assert_int_equal(memory_of(job).peak, 4 * (256 + 512 + 1024));
    test_job_destroy(job);
}

static void a_released_handle_is_caught_after_its_slot_is_reused(void **state) {
    (void)state;
    olk_job *job = job_with_limit(0);
    olk_tensor *stale = olk_zeros(job, OLK_F32, OLK_SHAPE(4));
    olk_release(stale);
    olk_tensor *fresh = olk_zeros(job, OLK_F32, OLK_SHAPE(4));
    int line = __LINE__ + 1;
    olk_tensor *sum = olk_add(fresh, stale);
    assert_true(olk_tensor_failed(olk_gelu(sum)));

    const olk_error *error = olk_job_error(job);
    assert_error(error, OLK_ERROR_ARGUMENT, "b was released");
    assert_string_equal(error->op, "olk_add");
    assert_string_equal(error->file, __FILE__);
    assert_int_equal(error->line, line);
    assert_int_equal(olk_job_destroy(job, NULL), OLK_ERROR_ARGUMENT);
    assert_true(olk_tensor_failed(fresh));
}

static void an_op_with_no_valid_input_reports_to_the_open_scope(void **state) {
    (void)state;
    assert_true(olk_tensor_failed(olk_gelu(NULL)));
    olk_job *job = job_with_limit(0);
    assert_non_null(olk_gelu(NULL));
    assert_job_ok(job);
    olk_scope_begin(job);
    olk_gelu(NULL);
    assert_error(olk_job_error(job), OLK_ERROR_ARGUMENT, "input is NULL");
    olk_job_destroy(job, NULL);
}

static void the_pool_reuses_memory_and_refuses_it_at_the_limit(void **state) {
    (void)state;
    olk_job *job = job_with_limit(1 << 20);
    olk_release(olk_zeros(job, OLK_U8, OLK_SHAPE(700000)));
    int64_t allocations = memory_of(job).device_allocations;
    olk_release(olk_zeros(job, OLK_F32, OLK_SHAPE(175000)));
    assert_int_equal(memory_of(job).device_allocations, allocations);

    olk_zeros(job, OLK_U8, OLK_SHAPE(1 << 19));
    assert_job_ok(job);
    assert_int_equal(memory_of(job).in_use, 1 << 19);
    olk_zeros(job, OLK_U8, OLK_SHAPE(1 << 20));
    assert_error(olk_job_error(job), OLK_ERROR_OUT_OF_MEMORY,
                 "asked for 1048576 bytes with 524288 in use, under a limit of 1048576");
    olk_job_destroy(job, NULL);
}

static void rounding_wastes_under_a_sixty_fourth_and_the_cache_stays_bounded(void **state) {
    (void)state;
    olk_job_options options = OLK_JOB_OPTIONS_INIT;
    options.device = OLK_DEVICE_META;
    olk_job *job = test_job_create(&options);
    uint64_t seed = 1;
    for (int64_t bytes = 1; bytes < (int64_t)1 << 50; bytes += 1 + test_random_below(&seed, 1 + bytes / 16)) {
        olk_tensor *tensor = olk_zeros(job, OLK_U8, OLK_SHAPE(bytes));
        olk_memory_info memory = memory_of(job);
        assert_in_range(memory.in_use, bytes, bytes + bytes / 64 + 255);
        assert_true(memory.reserved <= 3 * memory.peak + (256 << 20));
        olk_release(tensor);
    }
    test_job_destroy(job);
}

/* These are larger than the pinned buffers, which must not be refilled while their copies are still
 * queued. */
static void large_tensors_are_copied_intact(void **state) {
    (void)state;
    const int64_t count = 2700001;
    olk_job *job = job_with_limit(0);
    int32_t *values = malloc((size_t)count * sizeof *values);
    assert_non_null(values);
    olk_tensor *tensors[3];
    for (int t = 0; t < COUNT_OF(tensors); t++) {
        for (int64_t i = 0; i < count; i++)
            values[i] = (int32_t)(3 * i + t);
        tensors[t] = olk_tensor_from(job, values, OLK_I32, OLK_SHAPE(count), OLK_LOCAL);
    }
    for (int t = 0; t < COUNT_OF(tensors); t++) {
        assert_int_equal(olk_tensor_read(tensors[t], values, OLK_I32, count), OLK_OK);
        int64_t wrong = 0;
        for (int64_t i = 0; i < count; i++)
            wrong += values[i] != 3 * i + t;
        assert_int_equal(wrong, 0);
    }
    free(values);
    test_job_destroy(job);
}

static void options_from_an_older_header_keep_their_defaults(void **state) {
    (void)state;
    olk_job_options options;
    memset(&options, 0xff, sizeof options);
    options.size = offsetof(olk_job_options, threads);
    options.device = OLK_DEVICE_META;
    test_job_destroy(test_job_create(&options));

    olk_error error;
    options.size = 0;
    assert_null(olk_job_create(&options, &error));
    assert_error(&error, OLK_ERROR_ARGUMENT, "_INIT");
}

static void an_error_reads_as_one_message(void **state) {
    (void)state;
    olk_error error = {.kind = OLK_ERROR_SHAPE, .rank = 2, .line = 88, .step = 41};
    strcpy(error.op, "olk_linear");
    strcpy(error.host, "node07");
    strcpy(error.file, "train.c");
    strcpy(error.message, "100% wrong");
    char text[OLK_ERROR_TEXT_SIZE];
    olk_error_format(&error, text, sizeof text);
    assert_string_equal(text,
                        "rank 2 (node07), step 41: olk_linear at train.c:88: shape mismatch:\n  100% wrong");
}

static void text_is_escaped_for_a_terminal(void **state) {
    (void)state;
    char text[OLK_ERROR_TEXT_SIZE];
    const char *raw = "a\033[2J\r\n\t\xc2\x9b\x7f\xff\u00e9\xe2\x82";
    const char *escaped = "a\\x1b[2J\\x0d\n\t\\u009b\\u007f\\xff\u00e9\\xe2\\x82";
    assert_int_equal(olk_escape_text(raw, text, sizeof text), strlen(escaped));
    assert_string_equal(text, escaped);
    assert_int_equal(olk_escape_text("a\033b", text, 5), 6);
    assert_string_equal(text, "a");

    olk_error error;
    olk_error_set(&error, OLK_ERROR_IO, "%s", "\033]0;title\a");
    olk_error_format(&error, text, sizeof text);
    assert_string_equal(text, "file error: \\x1b]0;title\\x07");
    memset(error.message, '\033', sizeof error.message - 1);
    assert_in_range(olk_error_format(&error, NULL, 0), 1, OLK_ERROR_TEXT_SIZE - 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(scopes_release_all_but_kept_tensors),
        cmocka_unit_test(a_released_handle_is_caught_after_its_slot_is_reused),
        cmocka_unit_test(an_op_with_no_valid_input_reports_to_the_open_scope),
        cmocka_unit_test(the_pool_reuses_memory_and_refuses_it_at_the_limit),
        cmocka_unit_test(rounding_wastes_under_a_sixty_fourth_and_the_cache_stays_bounded),
        cmocka_unit_test(large_tensors_are_copied_intact),
        cmocka_unit_test(options_from_an_older_header_keep_their_defaults),
        cmocka_unit_test(an_error_reads_as_one_message),
        cmocka_unit_test(text_is_escaped_for_a_terminal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
