/* Ranks with nothing to compute still take part in each collective, and ranks that disagree are told so. */
#include "tests/ops/sharding/harness.h"

enum {
    UP,
    UP_BIAS,
    DOWN,
    DOWN_BIAS,
    HEAD,
    WEIGHTS
};

typedef struct trained {
    olk_step_info step;
    array weights[WEIGHTS];
} trained;

typedef struct network {
    int64_t samples, hidden, classes;
    unsigned trainable; /* a bit for each weight */
} network;

/* Trains an MLP and an output layer for two steps, with tensor parallelism within them and sequence
 * parallelism between them. */
static trained train(network sizes, bool sharded) {
    weight_spec specs[WEIGHTS] = {
        [UP] = {.values = random_values(OLK_SHAPE(sizes.hidden, 4), 1), .sharding = OLK_CUT(0)},
        [UP_BIAS] = {.values = random_values(OLK_SHAPE(sizes.hidden), 2), .sharding = OLK_CUT(0)},
        [DOWN] = {.values = random_values(OLK_SHAPE(4, sizes.hidden), 3), .sharding = OLK_CUT(1)},
        [DOWN_BIAS] = {.values = random_values(OLK_SHAPE(4), 4)},
        [HEAD] = {.values = random_values(OLK_SHAPE(sizes.classes, 4), 5), .sharding = OLK_CUT(0)}};
    for (int i = 0; i < WEIGHTS; i++) {
        specs[i].frozen = !(sizes.trainable >> i & 1);
        specs[i].sharding = sharded ? specs[i].sharding : REPLICATED;
    }
    build_model(OLK_F32, specs, WEIGHTS);
    olk_optimizer_options options = OLK_OPTIMIZER_OPTIONS_INIT;
    options.kind = OLK_SGD;
    options.learning_rate = 0.5;
    olk_optimizer *sgd = olk_optimizer_create(model, &options);
    array input = random_values(OLK_SHAPE(sizes.samples, 4), 6);
    array targets = random_integers(OLK_SHAPE(sizes.samples), (int)sizes.classes, 7);
    for (int step = 0; step < 2; step++) {
        olk_tensor *wide =
            olk_linear(array_upload(job, input, OLK_F32, OLK_LOCAL), weight(UP), weight(UP_BIAS));
        olk_tensor *narrow = olk_linear(olk_gelu(wide), weight(DOWN), weight(DOWN_BIAS));
        narrow = olk_gelu(olk_redistribute(narrow, TENSOR, sharded ? OLK_CUT(0) : REPLICATED));
        olk_backward(
            olk_linear_cross_entropy(narrow, weight(HEAD), array_upload(job, targets, OLK_I32, OLK_LOCAL)));
        olk_optimizer_step(sgd);
    }
    trained result = {.step = OLK_STEP_INFO_INIT};
    olk_optimizer_last_step(sgd, &result.step);
    olk_optimizer_destroy(sgd);
    for (int i = 0; i < WEIGHTS; i++)
        result.weights[i] = array_gather(job, weight(i));
    return result;
}

/* With nothing sharded, every rank computes the full loss, which must count only once. */
static void check_training(network sizes) {
    trained replicated = train(sizes, /*sharded=*/false), sharded = train(sizes, /*sharded=*/true);
    assert_near(replicated.step.count, sizes.samples, 0);
    assert_near(sharded.step.count, sizes.samples, 0);
    assert_true(sizes.samples == 0 || replicated.step.grad_norm > 1e-3);
    if (sizes.samples > 0) {
        assert_near(sharded.step.loss, replicated.step.loss, 1e-5);
        assert_near(sharded.step.grad_norm, replicated.step.grad_norm, 1e-5);
    }
    for (int i = 0; i < WEIGHTS; i++)
        assert_arrays(sharded.weights[i], replicated.weights[i], 1e-5);
}

static void empty_shards_train(void **state) {
    (void)state;
    start_job(options_along(TENSOR));
    check_training((network){.samples = 5, .hidden = 3, .classes = 7, .trainable = ~0U});
    check_training((network){.samples = 1, .hidden = 1, .classes = 2, .trainable = ~0U});
    check_training((network){.samples = 0, .hidden = 3, .classes = 2, .trainable = ~0U});
}

/* The bias of a row-parallel layer is added on one rank, and only that rank needs its backward. */
static void one_trainable_weight_trains(void **state) {
    (void)state;
    start_job(options_along(TENSOR));
    for (int i = 0; i < WEIGHTS; i++)
        check_training((network){.samples = 2, .hidden = 1, .classes = 3, .trainable = 1U << i});
}

static olk_tensor *sharded_zeros(olk_shape shape, olk_sharding sharding) {
    return olk_redistribute(olk_zeros(job, OLK_F32, shape), TENSOR, sharding);
}

static olk_tensor *other_size(bool odd) {
    return olk_replicate(sharded_zeros(OLK_SHAPE(odd ? 24 : 23), OLK_CUT(0)));
}

/* The shards of these have the same numbers of elements. */
static olk_tensor *other_dim(bool odd) {
    return olk_replicate(sharded_zeros(OLK_SHAPE(12, 12), OLK_CUT(odd)));
}

static olk_tensor *other_unit(bool odd) {
    return olk_replicate(sharded_zeros(OLK_SHAPE(10), OLK_CUT_IN(0, odd ? 2 : 1)));
}

static olk_tensor *other_source(bool odd) {
    return olk_replicate(sharded_zeros(OLK_SHAPE(12), odd ? PARTIAL : OLK_CUT(0)));
}

static olk_tensor *other_target(bool odd) {
    return olk_redistribute(sharded_zeros(OLK_SHAPE(12, 12), PARTIAL), TENSOR, OLK_CUT(odd));
}

static olk_tensor *other_new_dimension(bool odd) {
    return olk_replicate(
        olk_redistribute(sharded_zeros(OLK_SHAPE(12, 12, 12), OLK_CUT(2)), TENSOR, OLK_CUT(odd)));
}

static olk_tensor *one_needs_no_gather(bool odd) {
    return olk_replicate(sharded_zeros(OLK_SHAPE(12), odd ? REPLICATED : OLK_CUT(0)));
}

static olk_tensor *other_rows_of_logits(bool odd) {
    return olk_cross_entropy(sharded_zeros(OLK_SHAPE(odd ? 3 : 2, 12), OLK_CUT(1)),
                             olk_zeros(job, OLK_I32, OLK_SHAPE(odd ? 3 : 2)));
}

static void ranks_that_disagree_get_a_mismatch(void **state) {
    (void)state;
    if (ranks == 1)
        skip();
    olk_tensor *(*const calls[])(bool odd) = {other_size,          other_dim,           other_unit,
                                              other_source,        other_target,        other_new_dimension,
                                              one_needs_no_gather, other_rows_of_logits};
    start_job(options_along(TENSOR));
    for (int i = 0; i < COUNT_OF(calls); i++) {
        olk_tensor *result = calls[i](rank == 1);
        olk_tensor_read(olk_slice(olk_reshape(olk_local_shard(result), OLK_SHAPE(-1)), 0, 0, 1), &(float){0},
                        OLK_F32, 1);
        if (olk_barrier(job, OLK_AXIS_WORLD) != OLK_ERROR_MISMATCH)
            fail_msg("call %d ended with %s", i, olk_status_name(olk_job_status(job)));
        assert_error(olk_job_error(job), OLK_ERROR_MISMATCH, __FILE__);
        assert_int_equal(olk_recover(job, NULL), OLK_OK);
    }
    array replicated = random_integers(OLK_SHAPE(7), 100, 1);
    assert_arrays(array_gather(job, upload_placed(replicated, OLK_F32, TENSOR, OLK_CUT(0))), replicated, 0);
}

static void one_ranks_bad_shard_stops_the_others_gather(void **state) {
    (void)state;
    start_job(options_along(TENSOR));
    olk_tensor *shard = olk_zeros(job, OLK_F32, OLK_SHAPE(rank == ranks - 1 ? 3 : 2));
    olk_replicate(olk_from_shard(shard, TENSOR, OLK_CUT(0), 2 * ranks));
    assert_int_equal(olk_barrier(job, OLK_AXIS_WORLD), OLK_ERROR_SHAPE);
    assert_int_equal(olk_job_error(job)->rank, ranks - 1);
    assert_int_equal(olk_recover(job, NULL), OLK_OK);
}

int test_collectives(void) {
    const struct CMUnitTest tests[] = {
        SHARDING_TEST(empty_shards_train),
        SHARDING_TEST(one_trainable_weight_trains),
        SHARDING_TEST(ranks_that_disagree_get_a_mismatch),
        SHARDING_TEST(one_ranks_bad_shard_stops_the_others_gather),
    };
    return cmocka_run_group_tests_name("in step", tests, NULL, NULL);
}
