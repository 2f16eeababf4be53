/* Compares the tiled, online-softmax attention with the plain formula in double, over sequences of several
 * tiles. */
#include "tests/ops/kernels/variants.h"

enum {
    OUT,
    D_QUERY,
    D_KEY,
    D_VALUE,
    LSE,
    RESULTS
};

static const char *const result_names[] = {"out", "d_query", "d_key", "d_value", "lse"};

typedef struct shape {
    int64_t batch_size, queries, keys, heads, kv_heads, head_dim, window;
    int64_t document_length, document_ids; /* ids repeat after `document_ids` documents */
} shape;

static int64_t count_of(const olk_attention_args *args, int result) {
    if (result == D_KEY || result == D_VALUE)
        return args->batch_size * args->keys * args->kv_heads * args->head_dim;
    return args->batch_size * args->queries * args->heads * (result == LSE ? 1 : args->head_dim);
}

static double value_at(const olk_attention_args *args, olk_heads heads, int64_t sequence, int64_t token,
                       int64_t head, int64_t i) {
    return olk_load_real(heads.data, args->dtype,
                         sequence * heads.batch_stride + token * heads.token_stride + head * args->head_dim +
                             i);
}

static bool sees(const olk_attention_args *args, int64_t sequence, int64_t query, int64_t key) {
    int64_t position = args->keys - args->queries + query;
    const int32_t *documents = args->documents;
    return key <= position && (!args->window || position - key < args->window) &&
           (!documents ||
            documents[sequence * args->keys + key] == documents[sequence * args->keys + position]);
}

/* Sets a query's attention probabilities, and returns its log-sum-exp. */
static double weigh_keys(const olk_attention_args *args, int64_t sequence, int64_t head, int64_t query,
                         double *weights) {
    int64_t kv_head = head / (args->heads / args->kv_heads);
    double sum = 0;
    for (int64_t key = 0; key < args->keys; key++) {
        double score = sees(args, sequence, query, key) ? 0 : -INFINITY;
        for (int64_t i = 0; i < args->head_dim && isfinite(score); i++)
            score += value_at(args, args->query, sequence, query, head, i) *
                     value_at(args, args->key, sequence, key, kv_head, i);
        sum += weights[key] = exp(args->scale * score);
    }
    for (int64_t key = 0; key < args->keys; key++)
        weights[key] /= sum;
    return log(sum);
}

/* Adds one query's part of every result. As in the kernel, the gradients start from the rounded `out`, which
 * this stores in `pass`. */
static void expect_query(const olk_attention_backward_args *pass, int64_t sequence, int64_t head,
                         int64_t query, double *const expected[RESULTS]) {
    const olk_attention_args *args = &pass->forward;
    int64_t head_dim = args->head_dim, kv_head = head / (args->heads / args->kv_heads);
    int64_t at = ((sequence * args->queries + query) * args->heads + head) * head_dim;
    double *weights = garbage(args->keys * sizeof(double)), mean_d_weight = 0;
    expected[LSE][(sequence * args->heads + head) * args->queries + query] =
        weigh_keys(args, sequence, head, query, weights);
    for (int64_t i = 0; i < head_dim; i++) {
        for (int64_t key = 0; key < args->keys; key++)
            expected[OUT][at + i] += weights[key] * value_at(args, args->value, sequence, key, kv_head, i);
        olk_store_real(args->out, args->dtype, at + i, expected[OUT][at + i]);
        mean_d_weight +=
            olk_load_real(args->out, args->dtype, at + i) * olk_load_real(pass->d_out, args->dtype, at + i);
    }
    for (int64_t key = 0; key < args->keys; key++) {
        if (weights[key] == 0)
            continue;
        int64_t key_at = ((sequence * args->keys + key) * args->kv_heads + kv_head) * head_dim;
        double d_weight = 0;
        for (int64_t i = 0; i < head_dim; i++)
            d_weight += olk_load_real(pass->d_out, args->dtype, at + i) *
                        value_at(args, args->value, sequence, key, kv_head, i);
        double d_score = weights[key] * (d_weight - mean_d_weight) * args->scale;
        for (int64_t i = 0; i < head_dim; i++) {
            expected[D_QUERY][at + i] += d_score * value_at(args, args->key, sequence, key, kv_head, i);
            expected[D_KEY][key_at + i] += d_score * value_at(args, args->query, sequence, query, head, i);
            expected[D_VALUE][key_at + i] += weights[key] * olk_load_real(pass->d_out, args->dtype, at + i);
        }
    }
    free(weights);
}

static olk_heads random_heads(uint64_t *seed, olk_dtype dtype, int64_t batch_size, int64_t tokens,
                              int64_t token_elements) {
    int64_t token_stride = token_elements + 5, batch_stride = tokens * token_stride + 3;
    return (olk_heads){random_array(seed, dtype, batch_size * batch_stride - 8, 2), batch_stride,
                       token_stride};
}

static olk_attention_backward_args pose(shape size, olk_dtype dtype) {
    uint64_t seed = size.keys;
    olk_attention_args args = {.dtype = dtype,
                               .batch_size = size.batch_size,
                               .queries = size.queries,
                               .keys = size.keys,
                               .heads = size.heads,
                               .kv_heads = size.kv_heads,
                               .head_dim = size.head_dim,
                               .window = size.window,
                               .scale = 1.5f / sqrtf((float)size.head_dim)};
    args.query = random_heads(&seed, dtype, size.batch_size, size.queries, size.heads * size.head_dim);
    args.key = random_heads(&seed, dtype, size.batch_size, size.keys, size.kv_heads * size.head_dim);
    args.value = random_heads(&seed, dtype, size.batch_size, size.keys, size.kv_heads * size.head_dim);
    args.out = garbage(count_of(&args, OUT) * olk_dtype_size(dtype));
    if (size.document_length) {
        int32_t *documents = garbage(size.batch_size * size.keys * sizeof(int32_t));
        for (int64_t i = 0; i < size.batch_size * size.keys; i++)
            documents[i] = (int32_t)(i / size.document_length % size.document_ids) - 1;
        args.documents = documents;
    }
    return (olk_attention_backward_args){.forward = args,
                                         .d_out = random_array(&seed, dtype, count_of(&args, OUT), 1)};
}

static void discard(olk_attention_backward_args *pass) {
    const olk_attention_args *args = &pass->forward;
    const void *arrays[] = {args->query.data, args->key.data, args->value.data,
                            args->documents,  args->out,      pass->d_out};
    for (int i = 0; i < COUNT_OF(arrays); i++)
        free((void *)arrays[i]);
}

/* The gradients are slices of one array, with room for the keys' tokens and a gap after each. */
static void check_variant(variant *form, olk_attention_backward_args pass, double *const expected[RESULTS]) {
    olk_attention_args args = pass.forward;
    size_t element_bytes = olk_dtype_size(args.dtype);
    int64_t of_query = args.heads * args.head_dim, of_key = args.kv_heads * args.head_dim;
    int64_t token_stride = of_query + 2 * of_key + 3, batch_stride = args.keys * token_stride + 1;
    char *gradients = garbage(args.batch_size * batch_stride * element_bytes);
    args.out = garbage(count_of(&args, OUT) * element_bytes);
    args.lse = pass.forward.lse = garbage(count_of(&args, LSE) * sizeof(float));
    pass.d_query = (olk_heads){gradients, batch_stride, token_stride};
    pass.d_key = (olk_heads){gradients + of_query * element_bytes, batch_stride, token_stride};
    pass.d_value = (olk_heads){gradients + (of_query + of_key) * element_bytes, batch_stride, token_stride};
    RUN_KERNEL(form, attention, &args);
    RUN_KERNEL(form, attention_backward, &pass);
    const olk_heads results[RESULTS] = {{args.out, args.queries * of_query, of_query},
                                        pass.d_query,
                                        pass.d_key,
                                        pass.d_value,
                                        {args.lse, args.queries * args.heads, args.heads}};
    for (int i = 0; i < RESULTS; i++) {
        int64_t tokens = i == D_KEY || i == D_VALUE ? args.keys : args.queries;
        int64_t of_token = count_of(&args, i) / args.batch_size / tokens;
        for (int64_t n = 0; n < count_of(&args, i); n++) {
            int64_t token = n / of_token;
            int64_t at = token / tokens * results[i].batch_stride + token % tokens * results[i].token_stride +
                         n % of_token;
            check_element(form, result_names[i], i == LSE ? OLK_F32 : args.dtype, results[i].data, at,
                          expected[i][n], 1e-5 * (1 + fabs(expected[i][n])));
        }
    }
    free(gradients);
    free(args.out);
    free(args.lse);
}

static void check_shape(shape size, olk_dtype dtype) {
    olk_attention_backward_args pass = pose(size, dtype);
    double *expected[RESULTS];
    for (int i = 0; i < RESULTS; i++)
        expected[i] = calloc(count_of(&pass.forward, i), sizeof(double));
    for (int64_t sequence = 0; sequence < size.batch_size; sequence++)
        for (int64_t head = 0; head < size.heads; head++)
            for (int64_t query = 0; query < size.queries; query++)
                expect_query(&pass, sequence, head, query, expected);
    for (int i = 0; i < variant_count; i++)
        check_variant(&variants[i], pass, expected);
    for (int i = 0; i < RESULTS; i++)
        free(expected[i]);
    discard(&pass);
}

static void long_sequences_match_the_formula(void **state) {
    (void)state;
    static const shape shapes[] = {{2, 200, 200, 4, 2, 32, 0, 0, 0},   {1, 333, 333, 3, 1, 24, 0, 0, 0},
                                   {1, 70, 300, 2, 2, 64, 0, 0, 0},    {1, 66, 66, 1, 1, 256, 0, 0, 0},
                                   {2, 1, 257, 4, 1, 80, 0, 0, 0},     {1, 300, 300, 2, 1, 17, 130, 0, 0},
                                   {1, 150, 290, 2, 2, 8, 1, 0, 0},    {2, 260, 260, 2, 1, 16, 0, 70, 99},
                                   {1, 270, 400, 1, 1, 7, 200, 45, 3}, {1, 65, 65, 1, 1, 1, INT64_MAX, 0, 0}};
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        check_shape(shapes[i], OLK_F32);
        check_shape(shapes[i], OLK_BF16);
    }
}

static void every_alignment_of_the_masks(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int round = 0; round < 60; round++) {
        shape size = {.batch_size = 1, .heads = 1, .kv_heads = 1, .document_ids = 4};
        size.queries = 1 + test_random_below(&seed, 140);
        size.keys = size.queries + test_random_below(&seed, 110);
        size.head_dim = 1 + test_random_below(&seed, 20);
        size.window = round % 2 ? test_random_below(&seed, size.keys + 2) : 0;
        size.document_length = round % 3 ? 0 : 1 + test_random_below(&seed, 100);
        check_shape(size, OLK_F32);
    }
}

static void a_nan_in_a_key_reaches_just_the_queries_that_see_it(void **state) {
    (void)state;
    const int64_t tokens = 200, head_dim = 8, spoilt = 77;
    olk_attention_backward_args pass = pose((shape){1, tokens, tokens, 1, 1, head_dim, 0, 0, 0}, OLK_F32);
    olk_attention_args *args = &pass.forward;
    args->lse = garbage(tokens * sizeof(float));
    ((float *)args->key.data)[spoilt * args->key.token_stride] = NAN;
    for (int i = 0; i < variant_count; i++) {
        RUN_KERNEL(&variants[i], attention, args);
        for (int64_t at = 0; at < tokens * head_dim; at++)
            assert_int_equal(isnan(((float *)args->out)[at]) != 0, at / head_dim >= spoilt);
    }
    free(args->lse);
    discard(&pass);
}

static void scratch_is_linear_in_the_sequence(void **state) {
    (void)state;
    olk_attention_backward_args brief = {
        .forward = {
            .batch_size = 1, .queries = 4096, .keys = 4096, .heads = 8, .kv_heads = 4, .head_dim = 64}};
    olk_attention_backward_args tenfold = brief;
    tenfold.forward.queries = tenfold.forward.keys = 40960;
    for (const variant *form = variants; form < variants + variant_count; form++) {
        assert_in_range(form->kernels->attention_scratch(&form->device, &tenfold.forward), 1,
                        10 * form->kernels->attention_scratch(&form->device, &brief.forward));
        assert_in_range(form->kernels->attention_backward_scratch(&form->device, &tenfold), 1,
                        10 * form->kernels->attention_backward_scratch(&form->device, &brief));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(long_sequences_match_the_formula),
        cmocka_unit_test(every_alignment_of_the_masks),
        cmocka_unit_test(a_nan_in_a_key_reaches_just_the_queries_that_see_it),
        cmocka_unit_test(scratch_is_linear_in_the_sequence),
    };
    return cmocka_run_group_tests(tests, open_variants, close_variants);
}
