/* Where each op's result lies, and which ops send nothing. tests/ops checks the values. */
#include "tests/ops/sharding/harness.h"

#define PLACED(sharding, ...)                                                                                \
    olk_redistribute(olk_zeros(job, OLK_F32, OLK_SHAPE(__VA_ARGS__)), TENSOR, sharding)
#define IDS(sharding, ...) olk_redistribute(olk_zeros(job, OLK_I32, OLK_SHAPE(__VA_ARGS__)), TENSOR, sharding)
#define GIVES(expected, call) assert_sharding(call, TENSOR, expected)

static void products_without_traffic(void) {
    GIVES(OLK_CUT_IN(2, 4),
          olk_linear(PLACED(WHOLE, 2, 5, 6), PLACED(OLK_CUT_IN(0, 4), 8, 6), PLACED(WHOLE, 8)));
    GIVES(OLK_CUT(1), olk_linear(PLACED(OLK_CUT(1), 2, 5, 6), PLACED(WHOLE, 8, 6), PLACED(WHOLE, 8)));
    GIVES(PARTIAL, olk_linear(PLACED(OLK_CUT(1), 5, 6), PLACED(OLK_CUT(1), 8, 6), PLACED(WHOLE, 8)));
    GIVES(PARTIAL, olk_linear(PLACED(WHOLE, 5, 6), PLACED(OLK_CUT(1), 8, 6), NULL));
    GIVES(PARTIAL, olk_linear(PLACED(OLK_CUT(1), 5, 6), PLACED(WHOLE, 8, 6), NULL));
    GIVES(OLK_CUT(1), olk_matmul(PLACED(WHOLE, 5, 6), PLACED(OLK_CUT(1), 6, 8)));
    GIVES(PARTIAL, olk_matmul(PLACED(OLK_CUT(1), 5, 6), PLACED(OLK_CUT(0), 6, 8)));
    GIVES(PARTIAL, olk_embedding(PLACED(OLK_CUT(0), 7, 6), IDS(WHOLE, 2, 5)));
    GIVES(OLK_CUT(2), olk_embedding(PLACED(OLK_CUT(1), 7, 6), IDS(WHOLE, 2, 5)));
    GIVES(OLK_CUT(1), olk_embedding(PLACED(WHOLE, 7, 6), IDS(OLK_CUT(1), 2, 5)));
}

static void picks_without_traffic(void) {
    GIVES(OLK_CUT(1), olk_matmul(PLACED(OLK_CUT(1), 2, 3, 5, 6), PLACED(OLK_CUT(0), 3, 6, 4)));
    GIVES(OLK_CUT(0), olk_matmul(PLACED(OLK_CUT(0), 3, 5, 6), PLACED(WHOLE, 1, 6, 4)));
    GIVES(PARTIAL, olk_matmul(PLACED(WHOLE, 3, 5, 6), PLACED(OLK_CUT(1), 3, 6, 4)));
    GIVES(PARTIAL, olk_gather(PLACED(OLK_CUT(1), 5, 7), 1, IDS(WHOLE, 5, 1)));
    GIVES(OLK_CUT(0), olk_gather(PLACED(OLK_CUT(0), 5, 7), 1, IDS(WHOLE, 5, 1)));
    GIVES(OLK_CUT(3), olk_index_select(PLACED(OLK_CUT(2), 2, 5, 7), 1, IDS(WHOLE, 3, 4)));
    GIVES(OLK_CUT(2), olk_index_select(PLACED(WHOLE, 2, 5, 7), 1, IDS(OLK_CUT(1), 3, 4)));
    /* Slicing each of these makes a temporary, and they are more than a call may hold. */
    olk_tensor *pieces[40];
    for (int i = 0; i < COUNT_OF(pieces); i++)
        pieces[i] = PLACED(i == 35 ? OLK_CUT(0) : WHOLE, 5, 2);
    GIVES(OLK_CUT(0), olk_concatenate(COUNT_OF(pieces), pieces, 1));
}

/* A pair of convolutions is cut as an MLP is, and one in groups needs no sum at all. */
static void images_without_traffic(void) {
    olk_tensor *wide =
        olk_conv2d(PLACED(WHOLE, 2, 3, 6, 6), PLACED(OLK_CUT_IN(0, 2), 8, 3, 1, 1), NULL, NULL);
    GIVES(OLK_CUT_IN(1, 2), olk_average_pool2d(olk_max_pool2d(wide, 2, 2, NULL), 3, 3, NULL));
    GIVES(PARTIAL, olk_conv2d(wide, PLACED(OLK_CUT_IN(1, 2), 5, 8, 3, 3), PLACED(WHOLE, 5), NULL));
    GIVES(OLK_CUT(0), olk_conv2d(PLACED(OLK_CUT(0), 2, 3, 6, 6), PLACED(WHOLE, 5, 3, 3, 3), NULL, NULL));
    olk_conv2d_options in_groups = OLK_CONV2D_OPTIONS_INIT;
    in_groups.groups = 4;
    GIVES(OLK_CUT_IN(1, 3), olk_conv2d(wide, PLACED(WHOLE, 12, 2, 3, 3), PLACED(WHOLE, 12), &in_groups));
}

static void rows_without_traffic(void) {
    olk_tensor *by_token = PLACED(OLK_CUT(1), 2, 5, 6);
    GIVES(OLK_CUT(1), olk_rms_norm(by_token, PLACED(WHOLE, 6), 1e-5));
    GIVES(OLK_CUT(1), olk_layer_norm(by_token, PLACED(WHOLE, 6), PLACED(WHOLE, 6), 1e-5));
    GIVES(OLK_CUT(1), olk_add(by_token, PLACED(WHOLE, 5, 6)));
    GIVES(OLK_CUT(1), olk_add(PLACED(WHOLE, 2, 5, 6), PLACED(OLK_CUT(0), 5, 6)));
    GIVES(PARTIAL, olk_add(PLACED(PARTIAL, 5, 6), PLACED(PARTIAL, 5, 6)));
    GIVES(OLK_CUT(1), olk_dropout(olk_gelu_tanh(by_token), 0.5, "label"));
    GIVES(OLK_CUT(1), olk_swiglu(PLACED(WHOLE, 2, 5, 6), by_token));
    GIVES(PARTIAL, olk_cross_entropy(by_token, IDS(WHOLE, 2, 5)));
    GIVES(PARTIAL, olk_linear_cross_entropy(by_token, PLACED(WHOLE, 7, 6), IDS(WHOLE, 2, 5)));
}

static void views_without_traffic(void) {
    olk_tensor *cut = PLACED(OLK_CUT_IN(1, 4), 5, 12);
    GIVES(OLK_CUT_IN(0, 4), olk_transpose(cut, 0, -1));
    GIVES(OLK_CUT_IN(1, 4), olk_cast(cut, OLK_BF16));
    GIVES(OLK_CUT_IN(1, 4), olk_slice(cut, 0, 1, 3));
    GIVES(OLK_CUT(1), olk_reshape(cut, OLK_SHAPE(5, 3, 4)));
    GIVES(OLK_CUT_IN(1, 2), olk_reshape(cut, OLK_SHAPE(5, -1, 2)));
    GIVES(OLK_CUT_IN(3, 4), olk_reshape(cut, OLK_SHAPE(1, 5, 1, 12)));
    GIVES(OLK_CUT_IN(0, 12), olk_reshape(PLACED(OLK_CUT(0), 5, 12), OLK_SHAPE(60)));
    olk_tensor *partial = PLACED(PARTIAL, 5, 12);
    GIVES(PARTIAL, olk_slice(olk_reshape(olk_transpose(partial, 0, 1), OLK_SHAPE(60)), 0, 7, 9));
}

/* The pair of an MLP: the one sum is the caller's to place. */
static void mlp_without_traffic(void) {
    olk_tensor *wide = olk_linear(PLACED(WHOLE, 2, 5, 6), PLACED(OLK_CUT(0), 11, 6), PLACED(OLK_CUT(0), 11));
    GIVES(PARTIAL, olk_linear(olk_gelu(wide), PLACED(OLK_CUT(1), 6, 11), PLACED(WHOLE, 6)));
}

/* Q is cut in units of a KV head's group. With one KV head, all ranks but the first have empty shards. */
static void attention_without_traffic(int64_t kv_heads) {
    const int64_t group = 2, width = 4, features = kv_heads * group * width;
    olk_tensor *weights[] = {PLACED(OLK_CUT_IN(0, group * width), features, 6),
                             PLACED(OLK_CUT_IN(0, width), kv_heads * width, 6),
                             PLACED(OLK_CUT_IN(0, width), kv_heads * width, 6)};
    olk_tensor *heads[3];
    olk_linear_many(PLACED(WHOLE, 2, 5, 6), 3, weights, NULL, heads);
    for (int i = 0; i < 3; i++)
        heads[i] = olk_reshape(heads[i], OLK_SHAPE(2, 5, -1, width));
    olk_tensor *query = olk_rope(heads[0], PLACED(WHOLE, width / 2), NULL);
    olk_tensor *key = olk_rope(heads[1], PLACED(WHOLE, width / 2), IDS(WHOLE, 2, 5));
    GIVES(OLK_CUT_IN(2, group), query);
    GIVES(OLK_CUT(2), key);
    olk_tensor *mixed = olk_reshape(olk_attention(query, key, heads[2], NULL), OLK_SHAPE(2, 5, features));
    GIVES(OLK_CUT_IN(2, group * width), mixed);
    GIVES(PARTIAL, olk_linear(mixed, PLACED(OLK_CUT_IN(1, group * width), 6, features), NULL));
}

/* One rank at a time makes the calls, so a collective among them would meet the others' barrier. */
static void most_rules_send_nothing(void **state) {
    (void)state;
    start_job(options_along(TENSOR));
    for (int turn = 0; turn < ranks; turn++) {
        if (turn == rank) {
            products_without_traffic();
            picks_without_traffic();
            images_without_traffic();
            rows_without_traffic();
            views_without_traffic();
            mlp_without_traffic();
            attention_without_traffic(3);
            attention_without_traffic(1);
        }
        assert_int_equal(olk_barrier(job, OLK_AXIS_WORLD), OLK_OK);
    }
}

static void what_must_be_whole_is_gathered(void **state) {
    (void)state;
    start_job(options_along(TENSOR));
    olk_tensor *by_feature = PLACED(OLK_CUT(1), 5, 12), *by_token = PLACED(OLK_CUT(1), 2, 5, 2, 4);
    GIVES(WHOLE, olk_rms_norm(by_feature, PLACED(OLK_CUT(0), 12), 1e-5));
    GIVES(WHOLE, olk_slice(by_feature, 1, 2, 3));
    GIVES(WHOLE, olk_reshape(by_feature, OLK_SHAPE(60)));
    GIVES(WHOLE, olk_reshape(by_feature, OLK_SHAPE(5, 3, 4)));
    GIVES(WHOLE, olk_attention(by_token, by_token, by_token, NULL));
    GIVES(WHOLE, olk_rope(by_token, PLACED(OLK_CUT(0), 2), NULL));
    GIVES(OLK_CUT(1), olk_rope(by_token, PLACED(WHOLE, 2), IDS(WHOLE, 2, 5)));
}

static void partial_operands_are_completed(void **state) {
    (void)state;
    start_job(options_along(TENSOR));
    olk_tensor *partial = PLACED(PARTIAL, 5, 6);
    GIVES(WHOLE, olk_gelu(partial));
    GIVES(OLK_CUT(0), olk_add(PLACED(OLK_CUT(0), 5, 6), partial));
    GIVES(OLK_CUT(1), olk_linear(partial, PLACED(OLK_CUT(0), 8, 6), NULL));
}

static void the_weights_cut_wins(void **state) {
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
    GIVES(OLK_CUT(0), olk_linear(PLACED(OLK_CUT(0), 5, 6), PLACED(WHOLE, 8, 6), PLACED(OLK_CUT(0), 8)));
    GIVES(OLK_CUT(1), olk_linear(PLACED(WHOLE, 5, 6), PLACED(WHOLE, 8, 6), PLACED(OLK_CUT(0), 8)));
}

static void the_data_axis_has_a_dimension_that_two_axes_want(void **state) {
    (void)state;
    start_job(options_on_two_axes());
    array whole = whole_numbers(OLK_SHAPE(5, 6), 100, 1);
    build_model(OLK_F32, &(weight_spec){.values = whole}, 1);
    olk_tensor *sum = olk_add(PLACED(OLK_CUT(0), 5, 6), olk_redistribute(weight(0), DATA, OLK_CUT(0)));
    assert_sharding(sum, DATA, OLK_CUT(0));
    GIVES(WHOLE, sum);
    olk_backward_from(sum, upload_placed(whole, OLK_F32, TENSOR, OLK_CUT(0)));
    assert_arrays(gradient_of(0), whole, 0);
}

/* Truncating or saturating the terms of a sum is not doing so to the sum. */
static void casts_convert_the_whole(void **state) {
    (void)state;
    start_job(options_along(TENSOR));
    olk_tensor *term = olk_tensor_from(job, (float[]){0.75F}, OLK_F32, OLK_SHAPE(1), OLK_REPLICATED);
    olk_tensor *sum = olk_from_shard(term, TENSOR, PARTIAL, 0);
    assert_near(array_gather(job, olk_cast(sum, OLK_I32)).at[0], (int)(0.75 * ranks), 0);
    assert_near(array_gather(job, olk_cast(sum, OLK_BF16)).at[0], 0.75 * ranks, 0);
    term = olk_tensor_from(job, (int32_t[]){200}, OLK_I32, OLK_SHAPE(1), OLK_REPLICATED);
    sum = olk_from_shard(term, TENSOR, PARTIAL, 0);
    assert_near(array_gather(job, olk_cast(sum, OLK_U8)).at[0], ranks > 1 ? UINT8_MAX : 200, 0);

    array whole = whole_numbers(OLK_SHAPE(3, 4), 100, 1);
    const olk_sharding some[] = {PARTIAL, OLK_CUT(0), OLK_CUT_IN(1, 2)};
    for (int i = 0; i < COUNT_OF(some); i++) {
        build_model(OLK_F32, &(weight_spec){.values = whole}, 1);
        olk_tensor *cast = olk_cast(olk_redistribute(weight(0), TENSOR, some[i]), OLK_BF16);
        GIVES(some[i], cast);
        assert_arrays(array_gather(job, cast), whole, 0);
        olk_backward_from(cast, upload_placed(whole, OLK_BF16, TENSOR, WHOLE));
        assert_arrays(gradient_of(0), whole, 0);
    }
}

int test_rules(void) {
    const struct CMUnitTest tests[] = {
        SHARDING_TEST(most_rules_send_nothing),
        SHARDING_TEST(what_must_be_whole_is_gathered),
        SHARDING_TEST(partial_operands_are_completed),
        SHARDING_TEST(the_weights_cut_wins),
        SHARDING_TEST(a_bias_follows_the_other_operands),
        SHARDING_TEST(the_data_axis_has_a_dimension_that_two_axes_want),
        SHARDING_TEST(casts_convert_the_whole),
    };
    return cmocka_run_group_tests_name("rules", tests, NULL, NULL);
}
