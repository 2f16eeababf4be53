/* A kernel that is given one rank's part of a tensor must compute that part of what it does for the whole, in
 * every variant. The parts are uneven, longer than a span, and large enough for threads. */
#include "tests/ops/kernels/variants.h"

#define ROWS 64
#define RUNS 2
#define WIDTH 1301
#define COUNT ((int64_t)ROWS * RUNS * WIDTH)
#define PARTS 4

/* Where parts of WIDTH start, at each offset from the generator's groups of four. */
static const int64_t starts[PARTS + 1] = {0, 1, 1031, 1034, WIDTH};

static int64_t length_of(int part) {
    return starts[part + 1] - starts[part];
}

static char *element(const void *array, olk_dtype dtype, int64_t index) {
    return (char *)array + index * (int64_t)olk_dtype_size(dtype);
}

/* A part's columns of [rows, WIDTH], which the caller frees. */
static void *columns_of(const void *whole, olk_dtype dtype, int64_t rows, int part) {
    size_t bytes = (size_t)length_of(part) * olk_dtype_size(dtype);
    char *columns = garbage((size_t)rows * bytes);
    for (int64_t row = 0; row < rows; row++)
        memcpy(columns + (size_t)row * bytes, element(whole, dtype, row * WIDTH + starts[part]), bytes);
    return columns;
}

static void assert_same_bits(const variant *form, const void *actual, const void *expected, olk_dtype dtype,
                             int64_t count) {
    if (memcmp(actual, expected, (size_t)count * olk_dtype_size(dtype)) != 0)
        fail_msg("%s: a part in %s differs from the whole", form->name, olk_dtype_name(dtype));
}

static void check_dropout(variant *form, olk_dtype dtype) {
    void *input = random_array(&(uint64_t){1}, dtype, COUNT, 2),
         *whole = garbage(COUNT * olk_dtype_size(dtype));
    olk_dropout_args args = {dtype, whole, input, ROWS, RUNS * WIDTH, 7, 42, 1u << 30, .scale = 1.25f};
    RUN_KERNEL(form, dropout, &args);
    for (int part = 0; part < PARTS; part++) {
        void *own = columns_of(input, dtype, ROWS * RUNS, part),
             *expected = columns_of(whole, dtype, ROWS * RUNS, part);
        args.input = args.out = own;
        args.sample_size = RUNS * length_of(part);
        args.first_element = starts[part];
        args.runs = (olk_runs){length_of(part), WIDTH - length_of(part)};
        RUN_KERNEL(form, dropout, &args);
        assert_same_bits(form, own, expected, dtype, ROWS * args.sample_size);
        free(own);
        free(expected);
    }
    free(input);
    free(whole);
}

/* ZeRO's share of a shard may start inside a run. */
static void check_fill_normal(variant *form, olk_dtype dtype) {
    if (dtype != OLK_F32)
        return;
    const int64_t first = (1LL << 32) - 99, skipped = 77;
    float *whole = garbage(COUNT * sizeof(float));
    olk_fill_normal_args args = {whole, COUNT, first, 42, 0.1f, .deviation = 0.02f};
    RUN_KERNEL(form, fill_normal, &args);
    for (int part = 0; part < PARTS; part++) {
        float *expected = columns_of(whole, OLK_F32, ROWS * RUNS, part);
        args.count = ROWS * RUNS * length_of(part) - skipped;
        args.out = garbage((size_t)args.count * sizeof(float));
        args.first = first + starts[part];
        args.skipped = skipped;
        args.runs = (olk_runs){length_of(part), WIDTH - length_of(part)};
        RUN_KERNEL(form, fill_normal, &args);
        assert_same_bits(form, args.out, expected + skipped, OLK_F32, args.count);
        free(args.out);
        free(expected);
    }
    free(whole);
}

/* Both ends of each part, and then any. */
static void draw_ids(int32_t ids[ROWS]) {
    uint64_t seed = 2;
    for (int i = 0; i < ROWS; i++)
        ids[i] = (int32_t)(i < 2 * PARTS ? starts[(i + 1) / 2] - i % 2 : test_random_below(&seed, WIDTH));
}

static void check_embedding(variant *form, olk_dtype dtype) {
    const int64_t width = COUNT / WIDTH;
    int32_t ids[ROWS];
    draw_ids(ids);
    void *entries = random_array(&(uint64_t){1}, dtype, COUNT, 2);
    float *whole = random_array(&(uint64_t){3}, OLK_F32, COUNT, 2),
          *joined = duplicate(whole, COUNT * sizeof(float));
    olk_embedding_backward_args backward = {dtype, whole, entries, ids,
                                            ROWS,  width, WIDTH,   .padding_id = starts[2]};
    RUN_KERNEL(form, embedding_backward, &backward);
    for (int part = 0; part < PARTS; part++) {
        void *out = garbage(ROWS * width * olk_dtype_size(dtype));
        olk_embedding_args args = {
            dtype,           out,         element(entries, dtype, starts[part] * width), ids, ROWS, width,
            length_of(part), starts[part]};
        RUN_KERNEL(form, embedding, &args);
        for (int64_t i = 0; i < ROWS * width; i++) {
            int64_t id = ids[i / width];
            bool held = id >= starts[part] && id < starts[part + 1];
            check_element(form, "embedding", dtype, out, i,
                          held ? olk_load_real(entries, dtype, id * width + i % width) : 0, 0);
        }
        free(out);
        backward.d_table = joined + starts[part] * width;
        backward.entries = length_of(part);
        backward.first_id = starts[part];
        RUN_KERNEL(form, embedding_backward, &backward);
    }
    assert_same_bits(form, joined, whole, OLK_F32, COUNT);
    free(entries);
    free(whole);
    free(joined);
}

/* Turns the logits into their gradient a part at a time. One more part has no classes, and so a zeroed
 * summary. */
static void score_in_parts(variant *form, olk_cross_entropy_args whole) {
    olk_softmax_summary summaries[PARTS + 1][ROWS] = {0};
    for (int launch = 0; launch < 2 * PARTS; launch++) {
        int part = launch % PARTS;
        olk_cross_entropy_args args = whole;
        args.logits = args.d_logits = element(whole.logits, whole.dtype, starts[part]);
        args.classes = length_of(part);
        if (launch < PARTS) {
            args.d_logits = args.loss = NULL;
            args.summary = summaries[part];
        } else {
            args.first_class = starts[part];
            args.summaries = (const olk_softmax_summary *)summaries;
            args.parts = PARTS + 1;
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
    void *logits = random_array(&(uint64_t){1}, dtype, ROWS * WIDTH, 8);
    void *whole = garbage(ROWS * WIDTH * olk_dtype_size(dtype));
    olk_cross_entropy_args args = {dtype,   expected, whole, logits,         targets,
                                   &d_loss, ROWS,     WIDTH, .stride = WIDTH};
    RUN_KERNEL(form, cross_entropy, &args);
    args.loss = loss;
    score_in_parts(form, args);
    assert_near(loss[0], expected[0], 1e-6 * expected[0]);
    assert_near(loss[1], ROWS - 1, 0);
    for (int64_t i = 0; i < ROWS * WIDTH; i++) {
        double value = olk_load_real(whole, dtype, i);
        check_element(form, "d_logits", dtype, logits, i, value,
                      2e-6 * fabs(value) + 2 * rounding_error(dtype, value));
    }

    /* Row 0 has its target in another part. */
    memset(element(logits, dtype, WIDTH - 1), 0xff, olk_dtype_size(dtype));
    score_in_parts(form, args);
    assert_true(isnan(loss[0]));
    free(logits);
    free(whole);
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
