/* A kernel that is given one rank's shard must compute the matching shard of its result for the global
 * tensor. The shards here are uneven, longer than a span, and large enough for threads. */
#include "tests/ops/kernels/variants.h"

#define ROWS 64
#define RUNS 2
#define COLUMNS 1301
#define COUNT ((int64_t)ROWS * RUNS * COLUMNS)
#define SHARDS 4

/* The shards' first columns, which lie at each offset from Philox's groups of four. */
static const int64_t starts[SHARDS + 1] = {0, 1, 1031, 1034, COLUMNS};

static int64_t length_of(int shard) {
    return starts[shard + 1] - starts[shard];
}

static char *element(const void *array, olk_dtype dtype, int64_t index) {
    return (char *)array + index * (int64_t)olk_dtype_size(dtype);
}

/* Returns a shard's columns of [rows, COLUMNS], which the caller frees. */
static void *columns_of(const void *global, olk_dtype dtype, int64_t rows, int shard) {
    size_t bytes = (size_t)length_of(shard) * olk_dtype_size(dtype);
    char *columns = garbage((size_t)rows * bytes);
    for (int64_t row = 0; row < rows; row++)
        memcpy(columns + (size_t)row * bytes, element(global, dtype, row * COLUMNS + starts[shard]), bytes);
    return columns;
}

static void assert_same_bits(const variant *form, const void *actual, const void *expected, olk_dtype dtype,
                             int64_t count) {
    if (memcmp(actual, expected, (size_t)count * olk_dtype_size(dtype)) != 0)
        fail_msg("%s: a shard in %s differs from the global result", form->name, olk_dtype_name(dtype));
}

static void check_dropout(variant *form, olk_dtype dtype) {
    void *input = random_array(&(uint64_t){1}, dtype, COUNT, 2),
         *global = garbage(COUNT * olk_dtype_size(dtype));
    olk_dropout_args args = {dtype, global, input, ROWS, RUNS * COLUMNS, 7, 42, 1u << 30, .scale = 1.25f};
    RUN_KERNEL(form, dropout, &args);
    for (int shard = 0; shard < SHARDS; shard++) {
        void *own = columns_of(input, dtype, ROWS * RUNS, shard),
             *expected = columns_of(global, dtype, ROWS * RUNS, shard);
        args.input = args.out = own;
        args.sample_size = RUNS * length_of(shard);
        args.first_element = starts[shard];
        args.runs = (olk_runs){length_of(shard), COLUMNS - length_of(shard)};
        RUN_KERNEL(form, dropout, &args);
        assert_same_bits(form, own, expected, dtype, ROWS * args.sample_size);
        free(own);
        free(expected);
    }
    free(input);
    free(global);
}

/* ZeRO's share of a shard may start inside a run. */
static void check_fill_normal(variant *form, olk_dtype dtype) {
    if (dtype != OLK_F32)
        return;
    const int64_t first = (1LL << 32) - 99, skipped = 77;
    float *global = garbage(COUNT * sizeof(float));
    olk_fill_normal_args args = {global, COUNT, first, 42, 0.1f, .deviation = 0.02f};
    RUN_KERNEL(form, fill_normal, &args);
    for (int shard = 0; shard < SHARDS; shard++) {
        float *expected = columns_of(global, OLK_F32, ROWS * RUNS, shard);
        args.count = ROWS * RUNS * length_of(shard) - skipped;
        args.out = garbage((size_t)args.count * sizeof(float));
        args.first = first + starts[shard];
        args.skipped = skipped;
        args.runs = (olk_runs){length_of(shard), COLUMNS - length_of(shard)};
        RUN_KERNEL(form, fill_normal, &args);
        assert_same_bits(form, args.out, expected + skipped, OLK_F32, args.count);
        free(args.out);
        free(expected);
    }
    free(global);
}

/* The ids are both ends of each shard, and then random ones. */
static void draw_ids(int32_t ids[ROWS]) {
    uint64_t seed = 2;
    for (int i = 0; i < ROWS; i++)
        ids[i] = (int32_t)(i < 2 * SHARDS ? starts[(i + 1) / 2] - i % 2 : test_random_below(&seed, COLUMNS));
}

static void check_embedding(variant *form, olk_dtype dtype) {
    const int64_t hidden_size = COUNT / COLUMNS;
    int32_t ids[ROWS];
    draw_ids(ids);
    void *entries = random_array(&(uint64_t){1}, dtype, COUNT, 2);
    float *global = random_array(&(uint64_t){3}, OLK_F32, COUNT, 2),
          *joined = duplicate(global, COUNT * sizeof(float));
    olk_embedding_backward_args backward = {dtype, global,      entries, ids,
                                            ROWS,  hidden_size, COLUMNS, .padding_id = starts[2]};
    RUN_KERNEL(form, embedding_backward, &backward);
    for (int shard = 0; shard < SHARDS; shard++) {
        void *out = garbage(ROWS * hidden_size * olk_dtype_size(dtype));
        olk_embedding_args args = {dtype,
                                   out,
                                   element(entries, dtype, starts[shard] * hidden_size),
                                   ids,
                                   ROWS,
                                   hidden_size,
                                   length_of(shard),
                                   starts[shard]};
        RUN_KERNEL(form, embedding, &args);
        for (int64_t i = 0; i < ROWS * hidden_size; i++) {
            int64_t id = ids[i / hidden_size];
            bool held = id >= starts[shard] && id < starts[shard + 1];
            check_element(form, "embedding", dtype, out, i,
                          held ? olk_load_real(entries, dtype, id * hidden_size + i % hidden_size) : 0, 0);
        }
        free(out);
        backward.d_table = joined + starts[shard] * hidden_size;
        backward.entries = length_of(shard);
        backward.first_id = starts[shard];
        RUN_KERNEL(form, embedding_backward, &backward);
    }
    assert_same_bits(form, joined, global, OLK_F32, COUNT);
    free(entries);
    free(global);
    free(joined);
}

/* Replaces the logits with their gradient, a shard at a time. One more shard has no classes, and its summary
 * stays zero. */
static void score_in_shards(variant *form, olk_cross_entropy_args global) {
    olk_softmax_summary summaries[SHARDS + 1][ROWS] = {0};
    for (int launch = 0; launch < 2 * SHARDS; launch++) {
        int shard = launch % SHARDS;
        olk_cross_entropy_args args = global;
        args.logits = args.d_logits = element(global.logits, global.dtype, starts[shard]);
        args.classes = length_of(shard);
        if (launch < SHARDS) {
            args.d_logits = args.loss = NULL;
            args.summary = summaries[shard];
        } else {
            args.first_class = starts[shard];
            args.summaries = (const olk_softmax_summary *)summaries;
            args.parts = SHARDS + 1;
        }
        RUN_KERNEL(form, cross_entropy, &args);
    }
}

static void check_cross_entropy(variant *form, olk_dtype dtype) {
    const float d_loss = 100;
    float expected[2] = {0}, loss[2] = {0};
    int32_t targets[ROWS];
    draw_ids(targets);
    targets[ROWS - 1] = OLK_IGNORE;
    void *logits = random_array(&(uint64_t){1}, dtype, ROWS * COLUMNS, 8);
    void *global = garbage(ROWS * COLUMNS * olk_dtype_size(dtype));
    olk_cross_entropy_args args = {dtype,   expected, global,  logits,           targets,
                                   &d_loss, ROWS,     COLUMNS, .stride = COLUMNS};
    RUN_KERNEL(form, cross_entropy, &args);
    args.loss = loss;
    score_in_shards(form, args);
    assert_near(loss[0], expected[0], 1e-6 * expected[0]);
    assert_near(loss[1], ROWS - 1, 0);
    for (int64_t i = 0; i < ROWS * COLUMNS; i++) {
        double value = olk_load_real(global, dtype, i);
        check_element(form, "d_logits", dtype, logits, i, value,
                      2e-6 * fabs(value) + 2 * rounding_error(dtype, value));
    }

    /* Row 0 has its target in another shard. */
    memset(element(logits, dtype, COLUMNS - 1), 0xff, olk_dtype_size(dtype));
    score_in_shards(form, args);
    assert_true(isnan(loss[0]));
    free(logits);
    free(global);
}

typedef struct part_check {
    void (*run)(variant *form, olk_dtype dtype);
} part_check;

static void in_every_variant(void **state) {
    const part_check *check = *state;
    for (variant *form = variants; form < variants + variant_count; form++)
        for (olk_dtype dtype = OLK_F32; dtype <= OLK_BF16; dtype++)
            check->run(form, dtype);
}

#define PART_TEST(check)                                                                                     \
    {                                                                                                        \
#check, in_every_variant, NULL, NULL, &(part_check) {                                                \
            check                                                                                            \
        }                                                                                                    \
    }

int main(void) {
    const struct CMUnitTest tests[] = {PART_TEST(check_dropout), PART_TEST(check_fill_normal),
                                       PART_TEST(check_embedding), PART_TEST(check_cross_entropy)};
    return cmocka_run_group_tests(tests, open_variants, close_variants);
}
