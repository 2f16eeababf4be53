/* Each bad call gives a failed tensor, and an error of the right kind that shows the values and the caller's
 * line. The job is on meta, as the last rank of a mesh of 2 data-parallel x 3 tensor-parallel ranks. */
#include "tests/ops/sharding/harness.h"

#define ZEROS(dtype, ...) olk_zeros(job, dtype, OLK_SHAPE(__VA_ARGS__))
#define F32(...) ZEROS(OLK_F32, __VA_ARGS__)
#define I32(...) ZEROS(OLK_I32, __VA_ARGS__)
#define SHARDED(dim, tensor) olk_redistribute(tensor, TENSOR, OLK_CUT(dim))

/* The texts are parts of the message. The call starts on the line of the macro. */
#define REFUSED(kind, call, ...)                                                                             \
    (start_job(options_on_meta(5, 2, 3)), check_refused(olk_tensor_failed(call), OLK_ERROR_##kind,           \
                                                        (const char *[]){__VA_ARGS__, NULL}, __LINE__))

static void check_refused(bool failed, olk_status kind, const char *const *texts, int line) {
    for (; *texts; texts++)
        test_check_error(olk_job_error(job), kind, *texts, __FILE__, line);
    _assert_true(failed, "the tensor is failed", __FILE__, line);
    assert_string_equal(olk_job_error(job)->file, __FILE__);
    assert_in_range(olk_job_error(job)->line, line - 1, line + 1);
    end_job();
}

static olk_tensor *samples(int64_t count, int64_t features) {
    return array_upload(job, array_new(OLK_SHAPE(count, features)), OLK_F32, OLK_LOCAL);
}

static olk_tensor *partial(olk_axis axis, olk_tensor *tensor) {
    return olk_redistribute(tensor, axis, PARTIAL);
}

static olk_tensor *released(void) {
    olk_tensor *tensor = SHARDED(0, F32(4));
    olk_release(tensor);
    return tensor;
}

static void bad_redistributions(void **state) {
    (void)state;
    REFUSED(AXIS, olk_redistribute(F32(4), OLK_AXIS_WORLD, REPLICATED), "is 3", "data, tensor and pipeline");
    REFUSED(AXIS, olk_redistribute(F32(4), (olk_axis)-1, REPLICATED), "is -1");
    REFUSED(AXIS, SHARDED(2, F32(4, 6)), "[4, 6]", "dimension 2");
    REFUSED(AXIS, SHARDED(-3, F32(4, 6)), "[4, 6]", "dimension -3");
    REFUSED(AXIS, SHARDED(INT32_MIN, F32(4, 6)), "dimension -2147483648");
    REFUSED(AXIS, SHARDED(0, olk_zeros(job, OLK_F32, (olk_shape){0})), "[]", "dimension 0");
    REFUSED(SHAPE, olk_redistribute(F32(4, 6), TENSOR, OLK_CUT_IN(1, 4)), "of 4", "dimension 1 of [4, 6]");
    REFUSED(SHAPE, olk_redistribute(SHARDED(0, F32(9)), TENSOR, OLK_CUT_IN(0, 2)), "of 2", "[9]");
    REFUSED(SHAPE, olk_redistribute(F32(4), TENSOR, OLK_CUT_IN(0, -2)), "of -2");
    REFUSED(PLACEMENT, olk_redistribute(F32(4), TENSOR, LOCAL), "is local", "sharded or partial");
    REFUSED(PLACEMENT, olk_redistribute(F32(4), TENSOR, OLK_PLACED((olk_placement)9)), "sharded or partial");
    REFUSED(PLACEMENT, olk_redistribute(samples(2, 3), DATA, REPLICATED), "local on the data axis",
            "olk_from_shard");
    REFUSED(PLACEMENT, SHARDED(0, olk_local_shard(SHARDED(0, F32(9)))), "local on the tensor axis");
    REFUSED(PLACEMENT, olk_redistribute(SHARDED(1, F32(4, 6)), DATA, OLK_CUT(-1)), "1 on the tensor",
            "1 on the data");
    REFUSED(ARGUMENT, SHARDED(0, released()), "released");
    REFUSED(ARGUMENT, olk_replicate(released()), "released");
    REFUSED(ARGUMENT, olk_local_shard(released()), "released");
}

static void bad_shards(void **state) {
    (void)state;
    REFUSED(SHAPE, olk_from_shard(F32(4, 3), TENSOR, OLK_CUT(1), 7), "[4, 3]", "rank 2", "2 of the 7");
    REFUSED(SHAPE, olk_from_shard(F32(1), TENSOR, OLK_CUT(0), 2), "[1]", "0 of the 2");
    REFUSED(SHAPE, olk_from_shard(F32(2), TENSOR, OLK_CUT_IN(0, 2), 7), "of 2", "[7]");
    REFUSED(SHAPE, olk_from_shard(F32(2), TENSOR, OLK_CUT(0), -6), "-6");
    REFUSED(OVERFLOW, olk_from_shard(F32(2, 2), TENSOR, OLK_CUT(0), INT64_MAX), "9223372036854775807");
    REFUSED(AXIS, olk_from_shard(F32(2), TENSOR, OLK_CUT(1), 6), "[2]", "dimension 1");
    REFUSED(AXIS, olk_from_shard(F32(2), OLK_AXIS_WORLD, OLK_CUT(0), 12), "is 3");
    REFUSED(PLACEMENT, olk_from_shard(F32(2), TENSOR, LOCAL, 6), "is local");
    REFUSED(PLACEMENT, olk_from_shard(SHARDED(0, F32(6)), TENSOR, PARTIAL, 0), "already sharded", "partial");
    REFUSED(PLACEMENT, olk_from_shard(partial(TENSOR, F32(2)), TENSOR, OLK_CUT(0), 6), "already partial");
    REFUSED(PLACEMENT, olk_from_shard(SHARDED(0, F32(6)), DATA, OLK_CUT(0), 12), "0 on the tensor",
            "0 on the data");
    REFUSED(ARGUMENT, olk_from_shard(released(), TENSOR, PARTIAL, 0), "released");
}

static olk_tensor *heads(int64_t count, int64_t unit) {
    return olk_redistribute(F32(1, 2, count, 4), TENSOR, unit ? OLK_CUT_IN(2, unit) : REPLICATED);
}

static void operands_that_do_not_go_together(void **state) {
    (void)state;
    REFUSED(PLACEMENT, olk_add(SHARDED(0, F32(4, 6)), SHARDED(1, F32(4, 6))), "tensor axis",
            "a [4, 6] is sharded along dimension 0", "b [4, 6] is sharded along dimension 1");
    REFUSED(PLACEMENT, olk_attention(heads(4, 1), heads(2, 1), heads(2, 1), NULL), "query [1, 2, 4, 4]",
            "key");
    REFUSED(PLACEMENT, olk_attention(heads(6, 3), heads(3, 0), heads(3, 0), NULL), "units of 3",
            "replicated");
    REFUSED(PLACEMENT, olk_add(olk_local_shard(SHARDED(0, F32(9))), SHARDED(0, F32(3))), "is local",
            "is sharded");
    REFUSED(PLACEMENT, olk_add(samples(2, 4), olk_redistribute(F32(4), DATA, OLK_CUT(0))), "data axis",
            "is local");
    REFUSED(PLACEMENT, olk_gelu(partial(DATA, F32(4))), "partial on the data axis", "olk_redistribute");
    REFUSED(PLACEMENT, olk_cast(partial(DATA, F32(4)), OLK_I32), "partial on the data axis");
    REFUSED(PLACEMENT, olk_embedding(F32(4, 2), partial(TENSOR, I32(3))),
            "ids is partial on the tensor axis");
}

/* This rank's shards would pass, or fail with other numbers. */
static void checks_and_messages_use_global_shapes(void **state) {
    (void)state;
    REFUSED(SHAPE, olk_add(SHARDED(0, F32(7)), SHARDED(0, F32(8))), "[7]", "[8]");
    REFUSED(SHAPE, olk_linear(SHARDED(1, F32(2, 9)), F32(5, 3), NULL), "[2, 9] has 9 features");
    REFUSED(SHAPE, olk_reshape(SHARDED(0, F32(9)), OLK_SHAPE(3)), "[9] has 9 elements");
    REFUSED(INDEX, olk_slice(SHARDED(0, F32(9)), 0, 8, 2), "[9]");
    REFUSED(INDEX, olk_embedding_padded(SHARDED(0, F32(7, 2)), I32(1), 7), "7");
}

static void reading_a_shard_takes_its_count(void **state) {
    (void)state;
    start_job(options_on_meta(5, 2, 3));
    float values[7];
    assert_int_equal(olk_tensor_read(SHARDED(0, F32(7)), values, OLK_F32, 7), OLK_ERROR_SHAPE);
    assert_error(olk_job_error(job), OLK_ERROR_SHAPE, "shard [2] has 2 elements, but the count is 7");
    end_job();
}

static void assert_no_range(const olk_job *of, olk_axis axis, int64_t size, int64_t unit, olk_status kind) {
    int64_t first = -1, count = -1;
    assert_int_equal(olk_shard_range(of, axis, size, unit, &first, &count), kind);
    assert_true(first == 0 && count == 0);
}

static void bad_questions_leave_the_job_sound(void **state) {
    (void)state;
    start_job(options_on_meta(5, 2, 3));
    assert_no_range(NULL, TENSOR, 6, 1, OLK_ERROR_ARGUMENT);
    assert_no_range(job, OLK_AXIS_WORLD, 6, 1, OLK_ERROR_AXIS);
    assert_no_range(job, (olk_axis)-1, 6, 1, OLK_ERROR_AXIS);
    assert_no_range(job, TENSOR, 6, 4, OLK_ERROR_SHAPE);
    assert_no_range(job, TENSOR, -6, 1, OLK_ERROR_SHAPE);
    assert_no_range(job, TENSOR, INT64_MIN, -1, OLK_ERROR_SHAPE);
    assert_sharding(SHARDED(0, F32(6)), OLK_AXIS_WORLD, REPLICATED);
    assert_sharding(SHARDED(0, F32(6)), (olk_axis)-1, REPLICATED);
    assert_sharding(released(), TENSOR, REPLICATED);
    assert_sharding(NULL, TENSOR, REPLICATED);
}

/* Because NULL names no job, the error goes to that of the open scope. */
static void null_is_no_tensor(void **state) {
    (void)state;
    REFUSED(ARGUMENT, olk_redistribute(NULL, TENSOR, REPLICATED), "NULL");
    REFUSED(ARGUMENT, olk_replicate(NULL), "NULL");
    REFUSED(ARGUMENT, olk_local_shard(NULL), "NULL");
    REFUSED(ARGUMENT, olk_from_shard(NULL, TENSOR, OLK_CUT(0), 3), "NULL");
}

int test_bad_calls(void) {
    const struct CMUnitTest tests[] = {
        SHARDING_TEST(bad_redistributions),
        SHARDING_TEST(bad_shards),
        SHARDING_TEST(operands_that_do_not_go_together),
        SHARDING_TEST(checks_and_messages_use_global_shapes),
        SHARDING_TEST(reading_a_shard_takes_its_count),
        SHARDING_TEST(bad_questions_leave_the_job_sound),
        SHARDING_TEST(null_is_no_tensor),
    };
    return cmocka_run_group_tests_name("bad calls", tests, NULL, NULL);
}
