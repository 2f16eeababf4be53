/* Ranks that make different calls, or wait for each other, on a mesh of 2 x 2. Rank 1 is the odd one out. */
#include "tests/job/errors/suites.h"

#include <stdio.h>
#include <string.h>

#define WORLD OLK_AXIS_WORLD
#define MOST_VALUES 512

static olk_job *job;

/* This rank's call, as a message must show it. */
static char own_call[160];

static void note_call(const char *function, int line) {
    snprintf(own_call, sizeof own_call, "%s at %s:%d", function, __FILE__, line);
}
#define NOTED(function, ...) (note_call(#function, __LINE__), function(__VA_ARGS__))

static bool shows_own_call(const olk_error *error, const char *doing) {
    char text[256];
    snprintf(text, sizeof text, "rank %d %s %s", rank, doing, own_call);
    return strstr(error->message, text);
}

static olk_tensor *floats(int64_t count) {
    return olk_zeros(job, OLK_F32, OLK_SHAPE(count));
}

static olk_tensor *other_count(bool odd) {
    return NOTED(olk_all_reduce, floats(odd ? 101 : 100), WORLD, OLK_SUM);
}

static olk_tensor *no_values(bool odd) {
    return NOTED(olk_all_reduce, floats(odd ? 0 : 100), WORLD, OLK_SUM);
}

static olk_tensor *other_shape(bool odd) {
    olk_tensor *values = olk_zeros(job, OLK_F32, odd ? OLK_SHAPE(4, 25) : OLK_SHAPE(25, 4));
    return NOTED(olk_all_reduce, values, WORLD, OLK_SUM);
}

static olk_tensor *other_dtype(bool odd) {
    return NOTED(olk_all_reduce, olk_zeros(job, odd ? OLK_I32 : OLK_F32, OLK_SHAPE(100)), WORLD, OLK_SUM);
}

static olk_tensor *other_op(bool odd) {
    if (odd)
        return NOTED(olk_all_gather, floats(100), WORLD);
    return NOTED(olk_all_reduce, floats(100), WORLD, OLK_SUM);
}

static olk_tensor *other_reduction(bool odd) {
    return NOTED(olk_reduce_scatter, floats(100), WORLD, odd ? OLK_MAX : OLK_SUM);
}

static olk_tensor *other_root(bool odd) {
    return NOTED(olk_broadcast, floats(100), WORLD, odd ? 1 : 0);
}

static olk_tensor *other_group(bool odd) {
    return NOTED(olk_all_reduce, floats(100), odd ? OLK_AXIS_TENSOR : WORLD, OLK_SUM);
}

static olk_tensor *barrier_for_reduce(bool odd) {
    if (!odd)
        return NOTED(olk_all_reduce, floats(100), WORLD, OLK_SUM);
    assert_int_equal(NOTED(olk_barrier, job, WORLD), OLK_ERROR_MISMATCH);
    return NULL;
}

static olk_tensor *other_host_dtype(bool odd) {
    int64_t value = 5;
    olk_dtype dtype = odd ? OLK_F64 : OLK_I64;
    olk_status status = NOTED(olk_all_reduce_host, job, &value, dtype, 1, WORLD, OLK_SUM);
    assert_int_equal(status, OLK_ERROR_MISMATCH);
    assert_int_equal(value, 5);
    return NULL;
}

static olk_tensor *other_message_shape(bool odd) {
    own_call[0] = '\0';
    if (rank == 0)
        NOTED(olk_send, olk_zeros(job, OLK_F32, OLK_SHAPE(2, 3)), WORLD, 1);
    return odd ? NOTED(olk_receive, job, OLK_F32, OLK_SHAPE(3, 2), WORLD, 0) : NULL;
}

/* The read must fail and write nothing, unless there is nothing to read. */
static void assert_unreadable(olk_tensor *result) {
    olk_shape shape = olk_tensor_shape(result);
    int64_t count = 1;
    for (int i = 0; i < shape.dims; i++)
        count *= shape.size[i];
    float values[MOST_VALUES] = {7}, untouched[MOST_VALUES] = {7};
    if (result && count > 0)
        assert_int_equal(olk_tensor_read(result, values, OLK_F32, count), OLK_ERROR_MISMATCH);
    assert_memory_equal(values, untouched, sizeof values);
}

static void assert_shows_two_calls(const olk_error *error, const char *odd_text, const char *usual_text) {
    assert_shared(error, OLK_ERROR_MISMATCH, odd_text);
    assert_error(error, OLK_ERROR_MISMATCH, usual_text);
    bool shown = shows_own_call(error, "in");
    assert_true(shown || rank != 1);
    assert_int_equal(sum_over_ranks(shown), 2);
}

static void different_calls_are_shown_side_by_side(void **state) {
    (void)state;
    static const struct {
        olk_tensor *(*call)(bool odd);
        const char *odd_text, *usual_text;
    } cases[] = {
        {other_count, "f32 [101]", "f32 [100]"},
        {no_values, "f32 [0]", "f32 [100]"},
        {other_shape, "[4, 25]", "[25, 4]"},
        {other_dtype, "i32 [100]", "f32 [100]"},
        {other_op, "all-gather", "all-reduce"},
        {other_reduction, "(max)", "(sum)"},
        {other_root, "(root 1)", "(root 0)"},
        {other_group, "over the tensor axis", "over all ranks"},
        {barrier_for_reduce, "olk_barrier", "olk_all_reduce"},
        {other_host_dtype, "f64 [1]", "i64 [1]"},
        {other_message_shape, "[3, 2]", "[2, 3]"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        olk_tensor *result = cases[i].call(rank == 1);
        assert_unreadable(result);
        assert_int_equal(olk_barrier(job, WORLD), OLK_ERROR_MISMATCH);
        assert_shows_two_calls(olk_job_error(job), cases[i].odd_text, cases[i].usual_text);
        recover_and_check(job);
        assert_true(olk_tensor_failed(result));
    }
}

/* Rank 0's calls all match, but what it is sent came of a mismatch between ranks 2 and 3. */
static void a_wrong_value_is_not_passed_on(void **state) {
    (void)state;
    if (rank == 3)
        olk_send(olk_zeros(job, OLK_I32, OLK_SHAPE(4)), WORLD, 2);
    if (rank == 2)
        olk_send(olk_receive(job, OLK_F32, OLK_SHAPE(4), WORLD, 3), WORLD, 0);
    if (rank == 0)
        assert_unreadable(olk_receive(job, OLK_F32, OLK_SHAPE(4), WORLD, 2));
    assert_int_equal(olk_barrier(job, WORLD), OLK_ERROR_MISMATCH);
    assert_shared(olk_job_error(job), OLK_ERROR_MISMATCH, "i32 [4]");
    recover_and_check(job);
}

/* An empty message to a late rank holds up rank 1's checks, but not its GPU, which sees no harm in the
 * shapes. */
static void a_value_that_arrives_before_its_check_is_held_back(void **state) {
    (void)state;
    if (rank == 2) {
        sleep_for(0.2);
        olk_receive(job, OLK_F32, OLK_SHAPE(0), WORLD, 1);
    }
    if (rank == 1)
        olk_send(floats(0), WORLD, 2);
    assert_unreadable(other_message_shape(rank == 1));
    assert_int_equal(olk_barrier(job, WORLD), OLK_ERROR_MISMATCH);
    assert_shows_two_calls(olk_job_error(job), "[3, 2]", "[2, 3]");
    recover_and_check(job);
}

/* `peer` is the rank that this one waits for, or -1 if it is outside the cycle. */
static void assert_deadlock(olk_tensor *result, int peer) {
    assert_unreadable(result);
    assert_int_equal(olk_barrier(job, WORLD), OLK_ERROR_MISMATCH);
    assert_shared(olk_job_error(job), OLK_ERROR_MISMATCH, "wait for each other");
    char doing[64];
    snprintf(doing, sizeof doing, "waits for rank %d in", peer);
    assert_true(peer < 0 || shows_own_call(olk_job_error(job), doing));
    recover_and_check(job);
}

static void both_send_first(void **state) {
    (void)state;
    int peer = rank == 1 ? 3 : rank == 3 ? 1 : -1;
    if (peer >= 0)
        NOTED(olk_send, floats(4), WORLD, peer);
    assert_deadlock(peer >= 0 ? olk_receive(job, OLK_F32, OLK_SHAPE(4), WORLD, peer) : NULL, peer);
}

static void a_ring_receives_first(void **state) {
    (void)state;
    int before = (rank + ranks - 1) % ranks;
    olk_tensor *received = NOTED(olk_receive, job, OLK_F32, OLK_SHAPE(4), WORLD, before);
    olk_send(floats(4), WORLD, (rank + 1) % ranks);
    assert_deadlock(received, before);
}

static void two_axes_are_taken_in_crossed_order(void **state) {
    (void)state;
    bool data_first = rank == 0 || rank == 3;
    olk_axis first = data_first ? OLK_AXIS_DATA : OLK_AXIS_TENSOR;
    olk_axis second = data_first ? OLK_AXIS_TENSOR : OLK_AXIS_DATA;
    olk_tensor *half = NOTED(olk_all_reduce, floats(4), first, OLK_SUM);
    assert_deadlock(olk_all_reduce(half, second, OLK_SUM), rank ^ (data_first ? 2 : 1));
}

static void a_rank_goes_straight_to_the_end(void **state) {
    (void)state;
    snprintf(own_call, sizeof own_call, "olk_job_destroy");
    if (rank != 1)
        assert_unreadable(NOTED(olk_all_reduce, floats(100), WORLD, OLK_SUM));
    olk_error error;
    assert_int_equal(olk_job_destroy(job, &error), OLK_ERROR_MISMATCH);
    job = NULL;
    assert_shows_two_calls(&error, "olk_job_destroy", "f32 [100]");
}

static int create_job(void **state) {
    (void)state;
    olk_job_options options = test_job_options();
    options.tensor_ranks = 2;
    job = test_job_create(&options);
    return 0;
}

static int destroy_job(void **state) {
    (void)state;
    test_job_destroy(job);
    return 0;
}

#define WITH_JOB(test) cmocka_unit_test_setup_teardown(test, create_job, destroy_job)

int test_mismatches(void) {
    const struct CMUnitTest tests[] = {
        WITH_JOB(different_calls_are_shown_side_by_side),
        WITH_JOB(a_wrong_value_is_not_passed_on),
        WITH_JOB(a_value_that_arrives_before_its_check_is_held_back),
        WITH_JOB(both_send_first),
        WITH_JOB(a_ring_receives_first),
        WITH_JOB(two_axes_are_taken_in_crossed_order),
        WITH_JOB(a_rank_goes_straight_to_the_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
