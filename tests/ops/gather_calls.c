/* Tests concatenation, gathers and batched matmul with bad calls, other dtypes and many inputs. */
#include "tests/ops/refusals.h"

#define LIST(...) ((olk_tensor *[]){__VA_ARGS__})

static void bad_concatenations(void **state) {
    (void)state;
    REFUSED(ARGUMENT, "inputs", olk_concatenate(2, NULL, 0));
    REFUSED(ARGUMENT, "count is 0", olk_concatenate(0, LIST(F32(2)), 0));
    REFUSED(ARGUMENT, "count is -1", olk_concatenate(-1, LIST(F32(2)), 0));
    REFUSED(ARGUMENT, "inputs[1]", olk_concatenate(2, LIST(F32(2), NULL), 0));
    REFUSED(AXIS, "axis -3", olk_concatenate(1, LIST(F32(2, 3)), -3));
    REFUSED(DTYPE, "inputs[2] is i32", olk_concatenate(3, LIST(F32(2), F32(2), I32(2)), 0));
    REFUSED(SHAPE, "inputs[1] is [2, 4]", olk_concatenate(2, LIST(F32(2, 3), F32(2, 4)), 0));
    REFUSED(SHAPE, "inputs[1] is [2]", olk_concatenate(2, LIST(F32(2, 3), F32(2)), 1));
    REFUSED(OVERFLOW, "", olk_concatenate(2, LIST(F32(0, 1LL << 54), F32(0, 1LL << 54)), 1));
    assert_all_were_refused();
}

static void bad_gathers_and_batches(void **state) {
    (void)state;
    REFUSED(AXIS, "axis 2", olk_gather(F32(2, 3), 2, I32(2, 3)));
    REFUSED(DTYPE, "f32", olk_gather(F32(2, 3), 1, F32(2, 3)));
    REFUSED(SHAPE, "indexes is [2]", olk_gather(F32(2, 3), 1, I32(2)));
    REFUSED(SHAPE, "indexes is [3, 1]", olk_gather(F32(2, 3), 1, I32(3, 1)));
    REFUSED(AXIS, "axis 0", olk_index_select(olk_zeros(job, OLK_F32, (olk_shape){0}), 0, I32(1)));
    REFUSED(SHAPE, "7 dimensions", olk_index_select(F32(1, 1, 1, 1), 0, I32(1, 1, 1, 1)));
    REFUSED(OVERFLOW, "", olk_index_select(F32(BIG, 0), 1, I32(0, BIG)));
    REFUSED(SHAPE, "has 5 rows", olk_matmul(F32(2, 3, 4), F32(2, 5, 4)));
    REFUSED(SHAPE, "2 and 3 must be equal", olk_matmul(F32(2, 1, 1, 4), F32(3, 5, 4, 1)));
    REFUSED(SHAPE, "b is []", olk_matmul(F32(1), olk_zeros(job, OLK_F32, (olk_shape){0})));
    REFUSED(OVERFLOW, "", olk_matmul(F32(BIG, 1, 1, 0), F32(BIG, 0, 1)));
    assert_all_were_refused();
}

static void bad_gather_indexes(void **state) {
    (void)state;
    on_device = true;
    REFUSED(INDEX, "is 3, but must be below 3", olk_gather(F32(3), 0, index_pair(3)));
    REFUSED(INDEX, "is -1", olk_index_select(F32(2, 3), 1, index_pair(-1)));
    REFUSED(INDEX, "below 0", olk_index_select(F32(2, 0), 1, I32(1)));
    /* Bounds pass through the ops that only move elements, and are unknown after arithmetic. */
    REFUSED(INDEX, "is 7", olk_gather(F32(3), 0, olk_concatenate(2, LIST(index_pair(1), index_pair(7)), 0)));
    REFUSED(INDEX, "is 7", olk_gather(F32(3), 0, olk_gather(index_pair(7), 0, index_pair(1))));
    REFUSED(INDEX, "is 9", olk_gather(F32(3), 0, olk_cast(olk_cast(index_pair(9), OLK_F32), OLK_I32)));
    assert_all_were_refused();
}

static array array_from(olk_shape shape, const double *values) {
    array made = array_new(shape);
    for (int64_t i = 0; i < made.count; i++)
        made.at[i] = values[i];
    return made;
}

static void assert_holds(olk_tensor *tensor, olk_dtype dtype, int64_t count, const double *expected) {
    array values = array_download(job, tensor);
    assert_int_equal(olk_tensor_dtype(tensor), dtype);
    assert_int_equal(values.count, count);
    assert_memory_equal(values.at, expected, (size_t)count * sizeof *expected);
}

static void gathers_and_concatenation_take_any_dtype(void **state) {
    (void)state;
    job = job_for_test(NULL);
    const olk_dtype dtypes[] = {OLK_U8, OLK_F16, OLK_I32, OLK_I64, OLK_F64};
    array values = array_from(OLK_SHAPE(2, 3), (double[]){1, 2, 3, 4, 5, 6});
    olk_tensor *indexes = olk_tensor_from(job, (uint8_t[]){2, 0}, OLK_U8, OLK_SHAPE(2, 1), OLK_LOCAL);
    for (int i = 0; i < COUNT_OF(dtypes); i++) {
        olk_tensor *input = olk_cast(array_upload(job, values, OLK_F32, OLK_REPLICATED), dtypes[i]);
        olk_tensor *gathered = olk_gather(input, 1, indexes);
        assert_holds(gathered, dtypes[i], 2, (double[]){3, 4});
        assert_holds(olk_index_select(input, 1, indexes), dtypes[i], 4, (double[]){3, 1, 6, 4});
        assert_holds(olk_index_select(input, 0, index_pair(0)), dtypes[i], 6, (double[]){1, 2, 3, 1, 2, 3});
        olk_tensor *joined = olk_concatenate(2, LIST(input, gathered), 1);
        assert_holds(joined, dtypes[i], 8, (double[]){1, 2, 3, 3, 4, 5, 6, 4});
        assert_int_equal(olk_tensor_placement(joined, OLK_AXIS_DATA), OLK_LOCAL);
    }
}

/* Many more than a node has inputs or a call has temporaries. Every third is a constant. */
static void concatenation_takes_any_number_of_inputs(void **state) {
    (void)state;
    enum {
        COUNT = 100
    };
    job = job_for_test(NULL);
    array values = array_new(OLK_SHAPE(COUNT));
    olk_tensor *inputs[COUNT];
    for (int i = 0; i < COUNT; i++) {
        values.at[i] = i;
        inputs[i] = array_upload(job, array_from(OLK_SHAPE(1), &values.at[i]), OLK_F32, OLK_REPLICATED);
        inputs[i] = i % 3 ? olk_track(inputs[i]) : inputs[i];
    }
    olk_tensor *joined = olk_concatenate(COUNT, inputs, 0);
    assert_holds(joined, OLK_F32, COUNT, values.at);
    olk_backward_from(joined, array_upload(job, values, OLK_F32, OLK_REPLICATED));
    for (int i = 1; i < COUNT; i += i % 3)
        assert_holds(olk_tensor_gradient(inputs[i]), OLK_F32, 1, &values.at[i]);
}

int test_gather_calls(void) {
    const struct CMUnitTest tests[] = {
        OP_TEST(bad_concatenations),
        OP_TEST(bad_gathers_and_batches),
        OP_TEST(bad_gather_indexes),
        OP_TEST(gathers_and_concatenation_take_any_dtype),
        OP_TEST(concatenation_takes_any_number_of_inputs),
    };
    return cmocka_run_group_tests_name("gathers", tests, NULL, NULL);
}
