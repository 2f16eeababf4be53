/* Checks every collective, along every axis of the mesh, against values that each rank can compute alone. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/support.h"

typedef struct group {
    olk_job *job;
    olk_axis axis;
    int rank, ranks;
    int first, stride; /* of its members' ranks in the world */
    olk_dtype dtype;
    int64_t count;
} group;

/* The values are small integers, so that sums over eight ranks are exact in every dtype. */
static double value_on(const group *g, int member, int64_t i) {
    uint64_t seed = (uint64_t)(g->first + member * g->stride) << 40 | (uint64_t)i;
    return (double)test_random_below(&seed, 16);
}

static olk_tensor *my_tensor(const group *g, int64_t count) {
    double *values = malloc((size_t)(count + 1) * sizeof *values);
    assert_non_null(values);
    for (int64_t i = 0; i < count; i++)
        values[i] = value_on(g, g->rank, i);
    olk_tensor *tensor =
        olk_cast(olk_tensor_from(g->job, values, OLK_F64, OLK_SHAPE(count), OLK_LOCAL), g->dtype);
    free(values);
    return tensor;
}

typedef double expectation(const group *g, int64_t i);

static void check(const group *g, const char *what, olk_tensor *result, int64_t count,
                  expectation *expected) {
    double *values = malloc((size_t)(count + 1) * sizeof *values);
    assert_non_null(values);
    olk_tensor_read(result, values, OLK_F64, count);
    assert_job_ok(g->job);
    assert_int_equal(olk_tensor_dtype(result), g->dtype);
    for (int64_t i = 0; i < count; i++)
        if (values[i] != expected(g, i))
            fail_msg("%s of %ld %s on axis %d: element %ld is %g, not %g", what, (long)g->count,
                     olk_dtype_name(g->dtype), g->axis, (long)i, values[i], expected(g, i));
    free(values);
}

static double mine(const group *g, int64_t i) {
    return value_on(g, g->rank, i);
}

static double summed(const group *g, int64_t i) {
    double sum = 0;
    for (int member = 0; member < g->ranks; member++)
        sum += value_on(g, member, i);
    return sum;
}

static double largest(const group *g, int64_t i) {
    double most = 0;
    for (int member = 0; member < g->ranks; member++)
        most = fmax(most, value_on(g, member, i));
    return most;
}

static double my_part_of_smallest(const group *g, int64_t i) {
    double least = INFINITY;
    for (int member = 0; member < g->ranks; member++)
        least = fmin(least, value_on(g, member, g->rank * g->count + i));
    return least;
}

static double gathered(const group *g, int64_t i) {
    return value_on(g, (int)(i / g->count), i % g->count);
}

static double shuffled(const group *g, int64_t i) {
    return value_on(g, (int)(i / g->count), g->rank * g->count + i % g->count);
}

static double from_last(const group *g, int64_t i) {
    return value_on(g, g->ranks - 1, i);
}

static double from_before(const group *g, int64_t i) {
    return value_on(g, (g->rank + g->ranks - 1) % g->ranks, i);
}

static void check_every_collective(const group *g) {
    olk_scope_begin(g->job);
    int64_t count = g->count, whole = count * g->ranks;
    olk_tensor *part = my_tensor(g, count), *parts = my_tensor(g, whole);
    int next = (g->rank + 1) % g->ranks, before = (g->rank + g->ranks - 1) % g->ranks;
    check(g, "sum", olk_all_reduce(part, g->axis, OLK_SUM), count, summed);
    check(g, "max", olk_all_reduce(part, g->axis, OLK_MAX), count, largest);
    check(g, "reduce-scatter", olk_reduce_scatter(parts, g->axis, OLK_MIN), count, my_part_of_smallest);
    check(g, "all-gather", olk_all_gather(part, g->axis), whole, gathered);
    check(g, "all-to-all", olk_all_to_all(parts, g->axis), whole, shuffled);
    check(g, "broadcast", olk_broadcast(part, g->axis, g->ranks - 1), count, from_last);
    check(g, "ring", olk_send_receive(part, g->axis, next, before), count, from_before);
    if (g->rank > 0)
        check(g, "receive", olk_receive(g->job, g->dtype, OLK_SHAPE(count), g->axis, before), count,
              from_before);
    if (g->rank < g->ranks - 1)
        assert_int_equal(olk_send(part, g->axis, next), OLK_OK);
    check(g, "the input", part, count, mine);
    assert_int_equal(olk_barrier(g->job, g->axis), OLK_OK);
    olk_scope_end(g->job);
}

static group group_of(olk_job *job, olk_axis axis) {
    int tensor = olk_job_ranks(job, OLK_AXIS_TENSOR), data = olk_job_ranks(job, OLK_AXIS_DATA);
    group g = {job, axis, olk_job_rank(job, axis), olk_job_ranks(job, axis), .dtype = OLK_F32};
    g.stride = 1;
    if (axis == OLK_AXIS_DATA)
        g.stride = tensor;
    else if (axis == OLK_AXIS_PIPELINE)
        g.stride = tensor * data;
    g.first = olk_job_rank(job, OLK_AXIS_WORLD) - g.rank * g.stride;
    return g;
}

static void every_dtype_and_size(void **state) {
    (void)state;
    olk_job *job = test_job_create(NULL);
    group g = group_of(job, OLK_AXIS_DATA);
    for (g.dtype = OLK_F32, g.count = 37; g.dtype <= OLK_I64; g.dtype++)
        check_every_collective(&g);
    g.dtype = OLK_F32;
    for (g.count = 0; g.count < 3; g.count++)
        check_every_collective(&g);
    test_job_destroy(job);
}

/* These transfers have more chunks than the host's channels can have in flight or buffer. */
static void large_transfers(void **state) {
    (void)state;
    olk_job *job = test_job_create(NULL);
    group g = group_of(job, OLK_AXIS_WORLD);
    g.dtype = OLK_F64;
    g.count = test_job_options().device == OLK_DEVICE_CPU ? 2400001 / g.ranks / g.ranks : 20001;
    check_every_collective(&g);
    test_job_destroy(job);
}

static void every_axis_of_a_mesh(void **state) {
    (void)state;
    int ranks;
    assert_int_equal(olk_world_start(NULL, &ranks, NULL), OLK_OK);
    olk_job_options options = test_job_options();
    options.tensor_ranks = ranks % 2 == 0 ? 2 : 1;
    options.pipeline_ranks = 1;
    if (ranks % 8 == 0)
        options.pipeline_ranks = 2;
    else if (ranks % 3 == 0)
        options.pipeline_ranks = 3;
    olk_job *job = test_job_create(&options);
    assert_int_equal(olk_job_ranks(job, OLK_AXIS_DATA) * options.tensor_ranks * options.pipeline_ranks,
                     ranks);
    for (olk_axis axis = OLK_AXIS_DATA; axis <= OLK_AXIS_WORLD; axis++) {
        group g = group_of(job, axis);
        g.count = 11;
        check_every_collective(&g);

        int64_t value = olk_job_rank(job, OLK_AXIS_WORLD);
        assert_int_equal(olk_all_reduce_host(job, &value, OLK_I64, 1, axis, OLK_MIN), OLK_OK);
        assert_int_equal(value, g.first);
        value = olk_job_rank(job, OLK_AXIS_WORLD);
        assert_int_equal(olk_broadcast_host(job, &value, sizeof value, axis, g.ranks - 1), OLK_OK);
        assert_int_equal(value, g.first + (g.ranks - 1) * g.stride);
    }
    test_job_destroy(job);
}

/* Rank 0 gives 2^24 and the others 1, each of which is then lost to f32's rounding. Any other order would
 * keep some. */
static void cpu_sums_are_in_rank_order_wherever_an_element_lies(void **state) {
    (void)state;
    if (test_job_options().device != OLK_DEVICE_CPU)
        skip();
    olk_job *job = test_job_create(NULL);
    float values[50];
    for (int i = 0; i < COUNT_OF(values); i++)
        values[i] = olk_job_rank(job, OLK_AXIS_WORLD) == 0 ? 0x1p24f : 1;
    olk_tensor *terms = olk_tensor_from(job, values, OLK_F32, OLK_SHAPE(COUNT_OF(values)), OLK_LOCAL);
    olk_tensor_read(olk_all_reduce(terms, OLK_AXIS_WORLD, OLK_SUM), values, OLK_F32, COUNT_OF(values));
    for (int i = 0; i < COUNT_OF(values); i++)
        assert_near(values[i], 0x1p24, 0);
    test_job_destroy(job);
}

/* The terms differ greatly in size, so that their sum depends on its order. */
static float term_of(int rank, int series) {
    uint64_t seed = (uint64_t)rank << 32 | (uint64_t)series;
    double fraction = test_random_real(&seed);
    return (float)ldexp(fraction, (int)test_random_below(&seed, 12));
}

static float sum_in_pairs(int first, int width, int ranks, int series) {
    if (width == 1)
        return first < ranks ? term_of(first, series) : 0;
    return sum_in_pairs(first, width / 2, ranks, series) +
           sum_in_pairs(first + width / 2, width / 2, ranks, series);
}

/* The longest is several messages long. */
static void host_sums_are_in_pairs_whatever_the_place_and_size(void **state) {
    (void)state;
    enum {
        SERIES = 31,
        LONGEST = 200001
    };
    olk_job *job = test_job_create(NULL);
    int rank = olk_job_rank(job, OLK_AXIS_WORLD), ranks = olk_job_ranks(job, OLK_AXIS_WORLD);
    static float values[LONGEST];
    float expected[SERIES];
    for (int series = 0; series < SERIES; series++)
        expected[series] = sum_in_pairs(0, 1024, ranks, series);
    const int counts[] = {1, 2, 3, 100, LONGEST};
    for (const int *count = counts; count < counts + COUNT_OF(counts); count++) {
        for (int i = 0; i < *count; i++)
            values[i] = term_of(rank, i % SERIES);
        assert_int_equal(olk_all_reduce_host(job, values, OLK_F32, *count, OLK_AXIS_WORLD, OLK_SUM), OLK_OK);
        for (int i = 0; i < *count; i++)
            assert_near(values[i], expected[i % SERIES], 0);
    }
    test_job_destroy(job);
}

/* In bf16, 256 + 1 is 256 again. */
static void host_sums_of_bf16_are_rounded_once(void **state) {
    (void)state;
    const uint16_t one = 0x3f80, two_to_the_eighth = 0x4380;
    olk_job *job = test_job_create(NULL);
    int rank = olk_job_rank(job, OLK_AXIS_WORLD), ranks = olk_job_ranks(job, OLK_AXIS_WORLD);
    uint16_t value = 0;
    if (rank == 0)
        value = two_to_the_eighth;
    else if (rank <= 2)
        value = one;
    assert_int_equal(olk_all_reduce_host(job, &value, OLK_BF16, 1, OLK_AXIS_WORLD, OLK_SUM), OLK_OK);
    assert_int_equal(value, ranks > 2 ? two_to_the_eighth + 1 : two_to_the_eighth);
    test_job_destroy(job);
}

static uint8_t byte_of(int rank, int64_t index) {
    return (uint8_t)(index % 251 + rank);
}

static void host_data_reaches_every_rank_from_every_rank(void **state) {
    (void)state;
    olk_job *job = test_job_create(NULL);
    int rank = olk_job_rank(job, OLK_AXIS_WORLD), ranks = olk_job_ranks(job, OLK_AXIS_WORLD);
    const int64_t sizes[] = {0, 1, 13, 300001};
    for (const int64_t *bytes = sizes; bytes < sizes + COUNT_OF(sizes); bytes++) {
        uint8_t *all = calloc((size_t)(ranks * *bytes + 1), 1), *told = calloc((size_t)*bytes + 1, 1);
        assert_true(all && told);
        uint8_t *own = all + rank * *bytes;
        for (int64_t i = 0; i < *bytes; i++)
            own[i] = byte_of(rank, i);
        assert_int_equal(olk_all_gather_host(job, own, all, *bytes, OLK_AXIS_WORLD), OLK_OK);
        for (int root = 0; root < ranks; root++) {
            memcpy(told, own, (size_t)*bytes);
            assert_int_equal(olk_broadcast_host(job, told, *bytes, OLK_AXIS_WORLD, root), OLK_OK);
            for (int64_t i = 0; i < *bytes; i++)
                if (told[i] != byte_of(root, i) || all[root * *bytes + i] != told[i])
                    fail_msg("byte %ld of rank %d's %ld is wrong", (long)i, root, (long)*bytes);
        }
        free(all);
        free(told);
    }
    test_job_destroy(job);
}

static void results_have_the_placement_that_they_earn(void **state) {
    (void)state;
    olk_job *job = test_job_create(NULL);
    const float zeros[168] = {0}; /* which each count of ranks divides */
    olk_tensor *partial = olk_tensor_from(job, zeros, OLK_F32, OLK_SHAPE(COUNT_OF(zeros)), OLK_PARTIAL);
    assert_int_equal(olk_tensor_placement(olk_all_reduce(partial, OLK_AXIS_DATA, OLK_SUM), OLK_AXIS_DATA),
                     OLK_REPLICATED);
    assert_int_equal(olk_tensor_placement(olk_reduce_scatter(partial, OLK_AXIS_DATA, OLK_SUM), OLK_AXIS_DATA),
                     OLK_LOCAL);
    assert_int_equal(olk_tensor_placement(olk_all_reduce(partial, OLK_AXIS_TENSOR, OLK_SUM), OLK_AXIS_DATA),
                     OLK_PARTIAL);
    test_job_destroy(job);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_dtype_and_size),
        cmocka_unit_test(large_transfers),
        cmocka_unit_test(every_axis_of_a_mesh),
        cmocka_unit_test(cpu_sums_are_in_rank_order_wherever_an_element_lies),
        cmocka_unit_test(host_sums_are_in_pairs_whatever_the_place_and_size),
        cmocka_unit_test(host_sums_of_bf16_are_rounded_once),
        cmocka_unit_test(host_data_reaches_every_rank_from_every_rank),
        cmocka_unit_test(results_have_the_placement_that_they_earn),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
