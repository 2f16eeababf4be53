/* Tests the functions of sharding.h, between every two placements along each axis. */
#include "tests/ops/sharding/harness.h"

#include <math.h>

#define SHAPE OLK_SHAPE(3, 10, 1, 2)
enum {
    PLACEMENTS = 9
};

/* Even and uneven shards of SHAPE, and empty ones on two ranks already. */
static olk_sharding placement(int index) {
    const olk_sharding all[PLACEMENTS] = {REPLICATED,        PARTIAL,          OLK_CUT(0),
                                          OLK_CUT(1),        OLK_CUT_IN(1, 2), OLK_CUT_IN(1, 5),
                                          OLK_CUT_IN(1, 10), OLK_CUT(2),       OLK_CUT(3)};
    return all[index];
}

/* Asserts that the tensor has the values `global` and the placement `sharding`. */
static void assert_holds(olk_tensor *tensor, array global, olk_axis axis, olk_sharding sharding) {
    assert_sharding(tensor, axis, sharding);
    assert_true(shapes_equal(olk_tensor_shape(tensor), global.shape));
    array own = array_download(job, olk_local_shard(tensor));
    if (sharding.placement == OLK_PARTIAL)
        olk_all_reduce_host(job, own.at, OLK_F64, own.count, axis, OLK_SUM);
    assert_arrays(own, shard_of(global, axis, sharding), 0);
}

/* The same values and placement, in memory whose first two dimensions are swapped. */
static olk_tensor *upload_swapped(array global, olk_dtype dtype, olk_axis axis, olk_sharding sharding) {
    array swapped = array_new(swapped_shape(global.shape, 0, 1));
    for (int64_t i = 0; i < global.count; i++)
        swapped.at[swapped_index(global.shape, 0, 1, i)] = global.at[i];
    if (sharding.placement == OLK_SHARDED && sharding.dim < 2)
        sharding.dim = 1 - sharding.dim;
    return olk_transpose(upload_placed(swapped, dtype, axis, sharding), 0, 1);
}

typedef olk_tensor *upload_function(array global, olk_dtype dtype, olk_axis axis, olk_sharding sharding);

static void check_redistribution(array global, olk_dtype dtype, olk_axis axis, olk_sharding from,
                                 olk_sharding to, upload_function *upload) {
    olk_scope_begin(job);
    olk_tensor *input = upload(global, dtype, axis, from);
    olk_tensor *moved = olk_redistribute(input, axis, to);
    assert_holds(moved, global, axis, to);
    assert_int_equal(olk_tensor_dtype(moved), dtype);
    assert_holds(input, global, axis, from);
    olk_scope_end(job);
}

static void every_placement_becomes_every_other(void **state) {
    (void)state;
    array global = random_integers(SHAPE, 100, 1);
    for (olk_axis axis = DATA; axis <= PIPELINE; axis++) {
        start_job(options_along(axis));
        for (int from = 0; from < PLACEMENTS; from++) {
            for (int to = 0; to < PLACEMENTS; to++) {
                olk_dtype dtype = (olk_dtype)((from + to + 3 * axis) % (OLK_I64 + 1));
                check_redistribution(global, dtype, axis, placement(from), placement(to), upload_placed);
                if (axis == TENSOR)
                    check_redistribution(global, to % 2 ? OLK_F32 : OLK_BF16, axis, placement(from),
                                         placement(to), upload_swapped);
            }
        }
        olk_memory_info memory = OLK_MEMORY_INFO_INIT;
        olk_job_memory(job, &memory);
        assert_int_equal(memory.in_use, 0);
    }
}

static void scalars_and_empty_tensors_are_redistributed(void **state) {
    (void)state;
    start_job(options_along(TENSOR));
    check_redistribution(random_integers((olk_shape){0}, 100, 1), OLK_F32, TENSOR, PARTIAL, REPLICATED,
                         upload_placed);
    check_redistribution(random_integers((olk_shape){0}, 100, 1), OLK_F32, TENSOR, REPLICATED, PARTIAL,
                         upload_placed);
    const olk_sharding some[] = {REPLICATED, PARTIAL, OLK_CUT(0), OLK_CUT(1)};
    for (int from = 0; from < COUNT_OF(some); from++)
        for (int to = 0; to < COUNT_OF(some); to++)
            check_redistribution(array_new(OLK_SHAPE(0, 5)), OLK_F32, TENSOR, some[from], some[to],
                                 upload_placed);
}

/* Redistribution is the identity on the global tensor. The gradient must therefore come back as it was
 * given. */
static void check_gradient(olk_axis axis, olk_dtype dtype, olk_sharding from, olk_sharding to,
                           olk_sharding given) {
    array gradient = random_integers(SHAPE, 100, 2);
    build_model(dtype, &(weight_spec){.values = random_integers(SHAPE, 100, 1)}, 1);
    olk_tensor *moved = olk_redistribute(olk_redistribute(weight(0), axis, from), axis, to);
    olk_backward_from(olk_redistribute(moved, DATA, axis == DATA ? PARTIAL : REPLICATED),
                      upload_placed(gradient, dtype, TENSOR, given));
    assert_arrays(gradient_of(0), gradient, 0);
}

static void gradients_come_back_through_every_redistribution(void **state) {
    (void)state;
    for (olk_axis axis = DATA; axis <= TENSOR; axis++) {
        start_job(options_along(axis));
        for (int from = 0; from < PLACEMENTS; from++)
            for (int to = 0; to < PLACEMENTS; to++)
                check_gradient(axis, (from + to) % 2 ? OLK_F32 : OLK_BF16, placement(from), placement(to),
                               placement((from + 2 * to) % PLACEMENTS));
    }
}

static void shards_cover_a_dimension_in_order(void **state) {
    (void)state;
    for (int count = 1; count <= 5; count++) {
        for (int own = 0; own < count; own++) {
            start_job(options_on_meta(own, 1, count));
            int64_t first, length;
            for (int64_t units = 0; units <= 11; units++) {
                assert_int_equal(olk_shard_range(job, TENSOR, 3 * units, 3, &first, &length), OLK_OK);
                assert_int_equal(first, 3 * shard_start(units, own, count));
                assert_int_equal(first + length, 3 * shard_start(units, own + 1, count));
            }
            assert_int_equal(olk_shard_range(job, TENSOR, 7, 0, &first, NULL), OLK_OK);
            assert_int_equal(first, shard_start(7, own, count));
            assert_int_equal(olk_shard_range(job, DATA, 7, 1, NULL, &length), OLK_OK);
            assert_int_equal(length, 7);
            assert_int_equal(olk_shard_range(job, TENSOR, INT64_MAX, 1, &first, &length), OLK_OK);
            assert_true(own < count - 1 ? length >= INT64_MAX / count : length == INT64_MAX - first);
        }
    }
}

static void a_negative_dim_and_no_unit_are_spelled_out(void **state) {
    (void)state;
    start_job(options_along(TENSOR));
    array global = random_integers(SHAPE, 100, 1);
    olk_tensor *sharded =
        olk_redistribute(array_upload(job, global, OLK_F32, OLK_REPLICATED), TENSOR, OLK_CUT_IN(-3, 0));
    assert_holds(sharded, global, TENSOR, OLK_CUT(1));
    assert_holds(olk_from_shard(olk_local_shard(sharded), TENSOR, OLK_CUT_IN(-3, 0), 10), global, TENSOR,
                 OLK_CUT(1));

    array own = shard_of(global, TENSOR, OLK_CUT(1)), read = array_new(own.shape);
    assert_int_equal(olk_tensor_read(sharded, read.at, OLK_F64, read.count), OLK_OK);
    assert_arrays(read, own, 0);
}

static void a_local_shard_shares_its_memory(void **state) {
    (void)state;
    start_job(options_along(TENSOR));
    olk_tensor *sharded = upload_placed(random_integers(SHAPE, 100, 1), OLK_F32, TENSOR, OLK_CUT(1));
    olk_memory_info before = OLK_MEMORY_INFO_INIT, after = OLK_MEMORY_INFO_INIT;
    olk_job_memory(job, &before);
    olk_tensor *own = olk_local_shard(sharded);
    assert_sharding(own, TENSOR, LOCAL);
    assert_sharding(own, DATA, REPLICATED);
    assert_sharding(olk_from_shard(own, TENSOR, OLK_CUT(1), 10), TENSOR, OLK_CUT(1));
    olk_job_memory(job, &after);
    assert_int_equal(after.in_use, before.in_use);
}

static array scaled(array values, double factor) {
    array result = array_copy(values);
    for (int64_t i = 0; i < result.count; i++)
        result.at[i] *= factor;
    return result;
}

/* A user's own op on shards: each rank doubles what it has. */
static void gradients_flow_through_local_shards(void **state) {
    (void)state;
    start_job(options_along(TENSOR));
    array global = random_integers(SHAPE, 100, 1), gradient = random_integers(SHAPE, 100, 2);
    for (int index = 1; index < PLACEMENTS; index++) {
        olk_sharding sharding = placement(index);
        build_model(OLK_F32, &(weight_spec){.values = global}, 1);
        olk_tensor *own = olk_local_shard(olk_redistribute(weight(0), TENSOR, sharding));
        olk_tensor *doubled =
            olk_from_shard(olk_add(own, own), TENSOR, sharding, global.shape.size[sharding.dim]);
        assert_holds(doubled, scaled(global, 2), TENSOR, sharding);
        olk_backward_from(doubled, upload_placed(gradient, OLK_F32, TENSOR, REPLICATED));
        assert_arrays(gradient_of(0), scaled(gradient, 2), 0);
    }
}

static void a_replicated_tensor_can_be_each_ranks_term(void **state) {
    (void)state;
    start_job(options_along(TENSOR));
    array global = random_integers(SHAPE, 100, 1), gradient = random_integers(SHAPE, 100, 2);
    build_model(OLK_F32, &(weight_spec){.values = global}, 1);
    olk_tensor *sum = olk_from_shard(weight(0), TENSOR, PARTIAL, 0);
    assert_holds(sum, scaled(global, ranks), TENSOR, PARTIAL);
    olk_backward_from(sum, upload_placed(gradient, OLK_F32, TENSOR, REPLICATED));
    assert_arrays(gradient_of(0), scaled(gradient, ranks), 0);
}

static bool shard_the_same_dimension(olk_sharding a, olk_sharding b) {
    return a.placement == OLK_SHARDED && b.placement == OLK_SHARDED && a.dim == b.dim;
}

static void redistributing_leaves_the_other_axis_as_it_is(void **state) {
    (void)state;
    start_job(options_on_two_axes());
    array global = random_integers(SHAPE, 100, 1);
    uint64_t random = 1;
    for (int draw = 0; draw < 100; draw++) {
        olk_axis axis = draw % 2 ? DATA : TENSOR, other_axis = draw % 2 ? TENSOR : DATA;
        olk_sharding other = placement((int)test_random_below(&random, PLACEMENTS));
        olk_sharding from = placement((int)test_random_below(&random, PLACEMENTS));
        olk_sharding to = placement((int)test_random_below(&random, PLACEMENTS));
        if (shard_the_same_dimension(other, from) || shard_the_same_dimension(other, to))
            continue;
        olk_tensor *input = olk_redistribute(upload_placed(global, OLK_F32, axis, from), other_axis, other);
        olk_tensor *moved = olk_redistribute(input, axis, to), *gathered = olk_replicate(moved);
        assert_sharding(moved, axis, to);
        assert_sharding(moved, other_axis, other);
        assert_holds(gathered, global, axis, REPLICATED);
        assert_sharding(gathered, other_axis, REPLICATED);
        if (to.placement != OLK_PARTIAL && other.placement != OLK_PARTIAL)
            assert_arrays(array_download(job, olk_local_shard(moved)),
                          shard_of(shard_of(global, axis, to), other_axis, other), 0);
    }
}

/* The data-parallel ranks have different numbers of samples, and the first has none, as can happen in a
 * step. */
static void local_samples_are_redistributed_along_the_tensor_axis(void **state) {
    (void)state;
    start_job(options_on_two_axes());
    array samples = random_integers(OLK_SHAPE(3 * olk_job_rank(job, DATA), 5), 100, 1);
    olk_tensor *sharded =
        olk_redistribute(array_upload(job, samples, OLK_F32, OLK_LOCAL), TENSOR, OLK_CUT(1));
    assert_holds(olk_redistribute(sharded, TENSOR, OLK_CUT(0)), samples, TENSOR, OLK_CUT(0));
    assert_holds(olk_replicate(sharded), samples, TENSOR, REPLICATED);
    assert_sharding(olk_replicate(sharded), DATA, LOCAL);
}

/* An all-gather must not be done as an all-reduce with zeros, which would lose the sign of -0. */
static void gathering_keeps_every_bit(void **state) {
    (void)state;
    start_job(options_along(TENSOR));
    const float odd[2][3] = {{-0.0F, INFINITY, NAN}, {-INFINITY, 1e-42F, -0.0F}};
    float read[2][3];
    olk_tensor *moved = olk_tensor_from(job, odd, OLK_F32, OLK_SHAPE(2, 3), OLK_REPLICATED);
    moved = olk_redistribute(olk_redistribute(moved, TENSOR, OLK_CUT(0)), TENSOR, OLK_CUT(1));
    assert_int_equal(olk_tensor_read(olk_replicate(moved), read, OLK_F32, 6), OLK_OK);
    assert_memory_equal(read, odd, sizeof odd);
}

int test_redistribute(void) {
    const struct CMUnitTest tests[] = {
        SHARDING_TEST(every_placement_becomes_every_other),
        SHARDING_TEST(scalars_and_empty_tensors_are_redistributed),
        SHARDING_TEST(gradients_come_back_through_every_redistribution),
        SHARDING_TEST(shards_cover_a_dimension_in_order),
        SHARDING_TEST(a_negative_dim_and_no_unit_are_spelled_out),
        SHARDING_TEST(a_local_shard_shares_its_memory),
        SHARDING_TEST(gradients_flow_through_local_shards),
        SHARDING_TEST(a_replicated_tensor_can_be_each_ranks_term),
        SHARDING_TEST(redistributing_leaves_the_other_axis_as_it_is),
        SHARDING_TEST(local_samples_are_redistributed_along_the_tensor_axis),
        SHARDING_TEST(gathering_keeps_every_bit),
    };
    return cmocka_run_group_tests_name("redistribute", tests, NULL, NULL);
}
