/* Tests the placement of each op's result, and that most ops do not communicate. placements.c checks the
 * values. */
#include "tests/ops/sharding/harness.h"

#define PLACED(sharding, ...)                                                                                \
    olk_redistribute(olk_zeros(job, OLK_F32, OLK_SHAPE(__VA_ARGS__)), TENSOR, sharding)
#define IDS(sharding, ...) olk_redistribute(olk_zeros(job, OLK_I32, OLK_SHAPE(__VA_ARGS__)), TENSOR, sharding)
#define GIVES(expected, call) assert_sharding(call, TENSOR, expected)

static void matmuls_without_communication(void) {
    GIVES(OLK_CUT_IN(2, 4),
          olk_linear(PLACED(REPLICATED, 2, 5, 6), PLACED(OLK_CUT_IN(0, 4), 8, 6), PLACED(REPLICATED, 8)));
    GIVES(OLK_CUT(1),
          olk_linear(PLACED(OLK_CUT(1), 2, 5, 6), PLACED(REPLICATED, 8, 6), PLACED(REPLICATED, 8)));
    GIVES(PARTIAL, olk_linear(PLACED(OLK_CUT(1), 5, 6), PLACED(OLK_CUT(1), 8, 6), PLACED(REPLICATED, 8)));
    GIVES(PARTIAL, olk_linear(PLACED(REPLICATED, 5, 6), PLACED(OLK_CUT(1), 8, 6), NULL));
    GIVES(PARTIAL, olk_linear(PLACED(OLK_CUT(1), 5, 6), PLACED(REPLICATED, 8, 6), NULL));
    GIVES(OLK_CUT(1), olk_matmul(PLACED(REPLICATED, 5, 6), PLACED(OLK_CUT(1), 6, 8)));
    GIVES(PARTIAL, olk_matmul(PLACED(OLK_CUT(1), 5, 6), PLACED(OLK_CUT(0), 6, 8)));
    GIVES(PARTIAL, olk_embedding(PLACED(OLK_CUT(0), 7, 6), IDS(REPLICATED, 2, 5)));
    GIVES(OLK_CUT(2), olk_embedding(PLACED(OLK_CUT(1), 7, 6), IDS(REPLICATED, 2, 5)));
    GIVES(OLK_CUT(1), olk_embedding(PLACED(REPLICATED, 7, 6), IDS(OLK_CUT(1), 2, 5)));
}

static void gathers_without_communication(void) {
    GIVES(OLK_CUT(1), olk_matmul(PLACED(OLK_CUT(1), 2, 3, 5, 6), PLACED(OLK_CUT(0), 3, 6, 4)));
    GIVES(OLK_CUT(0), olk_matmul(PLACED(OLK_CUT(0), 3, 5, 6), PLACED(REPLICATED, 1, 6, 4)));
    GIVES(PARTIAL, olk_matmul(PLACED(REPLICATED, 3, 5, 6), PLACED(OLK_CUT(1), 3, 6, 4)));
    GIVES(PARTIAL, olk_gather(PLACED(OLK_CUT(1), 5, 7), 1, IDS(REPLICATED, 5, 1)));
    GIVES(OLK_CUT(0), olk_gather(PLACED(OLK_CUT(0), 5, 7), 1, IDS(REPLICATED, 5, 1)));
    GIVES(OLK_CUT(3), olk_index_select(PLACED(OLK_CUT(2), 2, 5, 7), 1, IDS(REPLICATED, 3, 4)));
    GIVES(OLK_CUT(2), olk_index_select(PLACED(REPLICATED, 2, 5, 7), 1, IDS(OLK_CUT(1), 3, 4)));
    /* Slicing each of these makes a temporary, and they are more than a call may hold. */
    olk_tensor *inputs[40];
    for (int i = 0; i < COUNT_OF(inputs); i++)
        inputs[i] = PLACED(i == 35 ? OLK_CUT(0) : REPLICATED, 5, 2);
    GIVES(OLK_CUT(0), olk_concatenate(COUNT_OF(inputs), inputs, 1));
}

/* Two convolutions are sharded like Megatron's MLP. A grouped convolution needs no all-reduce at all. */
static void images_without_communication(void) {
    olk_tensor *wide =
        olk_conv2d(PLACED(REPLICATED, 2, 3, 6, 6), PLACED(OLK_CUT_IN(0, 2), 8, 3, 1, 1), NULL, NULL);
    GIVES(OLK_CUT_IN(1, 2), olk_average_pool2d(olk_max_pool2d(wide, 2, 2, NULL), 3, 3, NULL));
    GIVES(PARTIAL, olk_conv2d(wide, PLACED(OLK_CUT_IN(1, 2), 5, 8, 3, 3), PLACED(REPLICATED, 5), NULL));
    GIVES(OLK_CUT(0), olk_conv2d(PLACED(OLK_CUT(0), 2, 3, 6, 6), PLACED(REPLICATED, 5, 3, 3, 3), NULL, NULL));
    olk_conv2d_options in_groups = OLK_CONV2D_OPTIONS_INIT;
    in_groups.groups = 4;
    GIVES(OLK_CUT_IN(1, 3),
          olk_conv2d(wide, PLACED(REPLICATED, 12, 2, 3, 3), PLACED(REPLICATED, 12), &in_groups));
}

static void rows_without_communication(void) {
    olk_tensor *by_token = PLACED(OLK_CUT(1), 2, 5, 6);
    GIVES(OLK_CUT(1), olk_rms_norm(by_token, PLACED(REPLICATED, 6), 1e-5));
    GIVES(OLK_CUT(1), olk_layer_norm(by_token, PLACED(REPLICATED, 6), PLACED(REPLICATED, 6), 1e-5));
    GIVES(OLK_CUT(1), olk_add(by_token, PLACED(REPLICATED, 5, 6)));
    GIVES(OLK_CUT(1), olk_add(PLACED(REPLICATED, 2, 5, 6), PLACED(OLK_CUT(0), 5, 6)));
    GIVES(PARTIAL, olk_add(PLACED(PARTIAL, 5, 6), PLACED(PARTIAL, 5, 6)));
    GIVES(OLK_CUT(1), olk_dropout(olk_gelu_tanh(by_token), 0.5, "label"));
    GIVES(OLK_CUT(1), olk_swiglu(PLACED(REPLICATED, 2, 5, 6), by_token));
    GIVES(PARTIAL, olk_cross_entropy(by_token, IDS(REPLICATED, 2, 5)));
    GIVES(PARTIAL, olk_linear_cross_entropy(by_token, PLACED(REPLICATED, 7, 6), IDS(REPLICATED, 2, 5)));
}

static void views_without_communication(void) {
    olk_tensor *sharded = PLACED(OLK_CUT_IN(1, 4), 5, 12);
    GIVES(OLK_CUT_IN(0, 4), olk_transpose(sharded, 0, -1));
    GIVES(OLK_CUT_IN(1, 4), olk_cast(sharded, OLK_BF16));
    GIVES(OLK_CUT_IN(1, 4), olk_slice(sharded, 0, 1, 3));
    GIVES(OLK_CUT(1), olk_reshape(sharded, OLK_SHAPE(5, 3, 4)));
    GIVES(OLK_CUT_IN(1, 2), olk_reshape(sharded, OLK_SHAPE(5, -1, 2)));
    GIVES(OLK_CUT_IN(3, 4), olk_reshape(sharded, OLK_SHAPE(1, 5, 1, 12)));
    GIVES(OLK_CUT_IN(0, 12), olk_reshape(PLACED(OLK_CUT(0), 5, 12), OLK_SHAPE(60)));
    olk_tensor *partial = PLACED(PARTIAL, 5, 12);
    GIVES(PARTIAL, olk_slice(olk_reshape(olk_transpose(partial, 0, 1), OLK_SHAPE(60)), 0, 7, 9));
}

/* Megatron's MLP is a column-parallel layer and then a row-parallel one. The caller places the one
 * all-reduce. */
static void mlp_without_communication(void) {
    olk_tensor *wide =
        olk_linear(PLACED(REPLICATED, 2, 5, 6), PLACED(OLK_CUT(0), 11, 6), PLACED(OLK_CUT(0), 11));
    GIVES(PARTIAL, olk_linear(olk_gelu(wide), PLACED(OLK_CUT(1), 6, 11), PLACED(REPLICATED, 6)));
}

/* Q is sharded in units of a KV head's group. With one KV head, all ranks but the first have empty shards. */
static void attention_without_communication(int64_t kv_heads) {
    const int64_t group = 2, head_dim = 4, features = kv_heads * group * head_dim;
    olk_tensor *weights[] = {PLACED(OLK_CUT_IN(0, group * head_dim), features, 6),
                             PLACED(OLK_CUT_IN(0, head_dim), kv_heads * head_dim, 6),
                             PLACED(OLK_CUT_IN(0, head_dim), kv_heads * head_dim, 6)};
    olk_tensor *heads[3];
    olk_linear_many(PLACED(REPLICATED, 2, 5, 6), 3, weights, NULL, heads);
    for (int i = 0; i < 3; i++)
        heads[i] = olk_reshape(heads[i], OLK_SHAPE(2, 5, -1, head_dim));
    olk_tensor *query = olk_rope(heads[0], PLACED(REPLICATED, head_dim / 2), NULL);
    olk_tensor *key = olk_rope(heads[1], PLACED(REPLICATED, head_dim / 2), IDS(REPLICATED, 2, 5));
    GIVES(OLK_CUT_IN(2, group), query);
    GIVES(OLK_CUT(2), key);
    olk_tensor *mixed = olk_reshape(olk_attention(query, key, heads[2], NULL), OLK_SHAPE(2, 5, features));
    GIVES(OLK_CUT_IN(2, group * head_dim), mixed);
    GIVES(PARTIAL, olk_linear(mixed, PLACED(OLK_CUT_IN(1, group * head_dim), 6, features), NULL));
}

/* One rank at a time makes the calls. A collective among them would meet the other ranks' barrier and
 * fail. */
static void most_rules_do_not_communicate(void **state) {
    (void)state;
    start_job(options_along(TENSOR));
    for (int caller = 0; caller < ranks; caller++) {
        if (caller == rank) {
            matmuls_without_communication();
            gathers_without_communication();
            images_without_communication();
            rows_without_communication();
            views_without_communication();
            mlp_without_communication();
            attention_without_communication(3);
            attention_without_communication(1);
        }
        assert_int_equal(olk_barrier(job, OLK_AXIS_WORLD), OLK_OK);
    }
}

static void dimensions_needed_in_full_are_all_gathered(void **state) {
    (void)state;
    start_job(options_along(TENSOR));
    olk_tensor *by_feature = PLACED(OLK_CUT(1), 5, 12), *by_token = PLACED(OLK_CUT(1), 2, 5, 2, 4);
    GIVES(REPLICATED, olk_rms_norm(by_feature, PLACED(OLK_CUT(0), 12), 1e-5));
    GIVES(REPLICATED, olk_slice(by_feature, 1, 2, 3));
    GIVES(REPLICATED, olk_reshape(by_feature, OLK_SHAPE(60)));
    GIVES(REPLICATED, olk_reshape(by_feature, OLK_SHAPE(5, 3, 4)));
    GIVES(REPLICATED, olk_attention(by_token, by_token, by_token, NULL));
    GIVES(REPLICATED, olk_rope(by_token, PLACED(OLK_CUT(0), 2), NULL));
    GIVES(OLK_CUT(1), olk_rope(by_token, PLACED(REPLICATED, 2), IDS(REPLICATED, 2, 5)));
}

static void partial_operands_are_all_reduced(void **state) {
    (void)state;
    start_job(options_along(TENSOR));
    olk_tensor *partial = PLACED(PARTIAL, 5, 6);
    GIVES(REPLICATED, olk_gelu(partial));
    GIVES(OLK_CUT(0), olk_add(PLACED(OLK_CUT(0), 5, 6), partial));
    GIVES(OLK_CUT(1), olk_linear(partial, PLACED(OLK_CUT(0), 8, 6), NULL));
}

static void the_weight_decides_the_sharding(void **state) {
    (void)state;
    start_job(options_along(TENSOR));
    olk_tensor *by_token = PLACED(OLK_CUT(1), 2, 5, 6);
    GIVES(OLK_CUT(2), olk_linear(by_token, PLACED(OLK_CUT(0), 8, 6), NULL));
    GIVES(PARTIAL, olk_linear(by_token, PLACED(OLK_CUT(1), 8, 6), NULL));
    GIVES(OLK_CUT(2), olk_matmul(by_token, PLACED(OLK_CUT(1), 6, 8)));
    GIVES(PARTIAL, olk_embedding(PLACED(OLK_CUT(0), 7, 6), IDS(OLK_CUT(1), 2, 5)));
    GIVES(PARTIAL, olk_linear_cross_entropy(by_token, PLACED(OLK_CUT(0), 7, 6), IDS(OLK_CUT(1), 2, 5)));
}

static void a_bias_follows_the_other_operands(void **state) {
    (void)state;
    start_job(options_along(TENSOR));
    GIVES(OLK_CUT(0), olk_linear(PLACED(OLK_CUT(0), 5, 6), PLACED(REPLICATED, 8, 6), PLACED(OLK_CUT(0), 8)));
    GIVES(OLK_CUT(1), olk_linear(PLACED(REPLICATED, 5, 6), PLACED(REPLICATED, 8, 6), PLACED(OLK_CUT(0), 8)));
}

static void the_data_axis_has_a_dimension_that_two_axes_want(void **state) {
    (void)state;
    start_job(options_on_two_axes());
    array global = random_integers(OLK_SHAPE(5, 6), 100, 1);
    build_model(OLK_F32, &(weight_spec){.values = global}, 1);
    olk_tensor *sum = olk_add(PLACED(OLK_CUT(0), 5, 6), olk_redistribute(weight(0), DATA, OLK_CUT(0)));
    assert_sharding(sum, DATA, OLK_CUT(0));
    GIVES(REPLICATED, sum);
    olk_backward_from(sum, upload_placed(global, OLK_F32, TENSOR, OLK_CUT(0)));
    assert_arrays(gradient_of(0), global, 0);
}

/* Truncating or saturating the terms of a sum is not doing so to the sum. */
static void casts_convert_the_global_tensor(void **state) {
    (void)state;
    start_job(options_along(TENSOR));
    olk_tensor *term = olk_tensor_from(job, (float[]){0.75F}, OLK_F32, OLK_SHAPE(1), OLK_REPLICATED);
    olk_tensor *sum = olk_from_shard(term, TENSOR, PARTIAL, 0);
    assert_near(array_gather(job, olk_cast(sum, OLK_I32)).at[0], (int)(0.75 * ranks), 0);
    assert_near(array_gather(job, olk_cast(sum, OLK_BF16)).at[0], 0.75 * ranks, 0);
    term = olk_tensor_from(job, (int32_t[]){200}, OLK_I32, OLK_SHAPE(1), OLK_REPLICATED);
    sum = olk_from_shard(term, TENSOR, PARTIAL, 0);
    assert_near(array_gather(job, olk_cast(sum, OLK_U8)).at[0], ranks > 1 ? UINT8_MAX : 200, 0);

    array global = random_integers(OLK_SHAPE(3, 4), 100, 1);
    const olk_sharding some[] = {PARTIAL, OLK_CUT(0), OLK_CUT_IN(1, 2)};
    for (int i = 0; i < COUNT_OF(some); i++) {
        build_model(OLK_F32, &(weight_spec){.values = global}, 1);
        olk_tensor *cast = olk_cast(olk_redistribute(weight(0), TENSOR, some[i]), OLK_BF16);
        GIVES(some[i], cast);
        assert_arrays(array_gather(job, cast), global, 0);
        olk_backward_from(cast, upload_placed(global, OLK_BF16, TENSOR, REPLICATED));
        assert_arrays(gradient_of(0), global, 0);
    }
}

int test_rules(void) {
    const struct CMUnitTest tests[] = {
        SHARDING_TEST(most_rules_do_not_communicate),
        SHARDING_TEST(dimensions_needed_in_full_are_all_gathered),
        SHARDING_TEST(partial_operands_are_all_reduced),
        SHARDING_TEST(the_weight_decides_the_sharding),
        SHARDING_TEST(a_bias_follows_the_other_operands),
        SHARDING_TEST(the_data_axis_has_a_dimension_that_two_axes_want),
        SHARDING_TEST(casts_convert_the_global_tensor),
    };
    return cmocka_run_group_tests_name("rules", tests, NULL, NULL);
}
