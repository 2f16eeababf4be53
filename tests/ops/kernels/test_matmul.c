/* Tests Oarlock's own blocked GEMM and oneDNN's, at shapes that cross their tiles and blocks. */
#include <omp.h>

#include "ops/cpu/onednn.h"
#include "tests/ops/kernels/variants.h"

/* A matmul with random operands, whose `args.c` holds c as it was before. */
typedef struct problem {
    olk_matmul_args args;
    size_t c_bytes;
    double *expected;
} problem;

static double expected_element(const olk_matmul_args *args, int64_t i, int64_t j) {
    double sum = args->bias ? olk_load_real(args->bias, args->dtype, j) : 0;
    if (args->accumulate)
        sum += olk_load_real(args->c, args->c_dtype, i * args->c_stride + j);
    for (int64_t k = 0; k < args->k; k++)
        sum += olk_load_real(args->a, args->dtype,
                             args->transpose_a ? k * args->a_stride + i : i * args->a_stride + k) *
               olk_load_real(args->b, args->dtype,
                             args->transpose_b ? j * args->b_stride + k : k * args->b_stride + j);
    return sum;
}

/* Stored rows are `gap` elements apart, and nothing follows the last. */
static void *random_matrix(uint64_t *seed, olk_dtype dtype, int64_t rows, int64_t columns, bool transposed,
                           int64_t gap, int64_t *stride) {
    *stride = (transposed ? rows : columns) + gap;
    return random_array(seed, dtype, (transposed ? columns : rows) * *stride - gap, 1);
}

static problem pose(uint64_t *seed, olk_matmul_args args, bool bias, int64_t gap) {
    args.a = random_matrix(seed, args.dtype, args.m, args.k, args.transpose_a, gap, &args.a_stride);
    args.b = random_matrix(seed, args.dtype, args.k, args.n, args.transpose_b, gap, &args.b_stride);
    args.c = random_matrix(seed, args.c_dtype, args.m, args.n, false, gap, &args.c_stride);
    args.bias = bias ? random_array(seed, args.dtype, args.n, 1) : NULL;
    problem posed = {args, (args.m * args.c_stride - gap) * olk_dtype_size(args.c_dtype),
                     garbage(args.m * args.n * sizeof(double))};
    for (int64_t i = 0; i < args.m; i++) {
        for (int64_t j = 0; j < args.n; j++) {
            posed.expected[i * args.n + j] = expected_element(&args, i, j);
            if (!args.accumulate)
                olk_store_real(args.c, args.c_dtype, i * args.c_stride + j, NAN);
        }
    }
    return posed;
}

static void discard(problem *posed) {
    free((void *)posed->args.a);
    free((void *)posed->args.b);
    free((void *)posed->args.bias);
    free(posed->args.c);
    free(posed->expected);
}

static void check_result(const variant *form, const problem *posed, const void *c) {
    const olk_matmul_args *args = &posed->args;
    /* Each of k additions rounds a sum of about sqrt(k) / 3, and the errors add up at random. */
    double slack = (double)(args->k + 4) * 0x1p-23;
    for (int64_t at = 0; at < (args->m - 1) * args->c_stride + args->n; at++) {
        int64_t i = at / args->c_stride, j = at % args->c_stride;
        if (j < args->n)
            check_element(form, "c", args->c_dtype, c, at, posed->expected[i * args->n + j], slack);
        else
            assert_true(olk_load_real(c, args->c_dtype, at) == olk_load_real(args->c, args->c_dtype, at));
    }
}

static void check_every_variant(problem posed) {
    for (int i = 0; i < variant_count; i++) {
        olk_matmul_args args = posed.args;
        args.c = duplicate(args.c, posed.c_bytes);
        RUN_KERNEL(&variants[i], matmul, &args);
        check_result(&variants[i], &posed, args.c);
        free(args.c);
    }
    discard(&posed);
}

/* Forms 0 to FORMS - 1 are the combinations of transposes, dtypes, and bias or accumulation. */
#define FORMS 36
static olk_matmul_args args_of_form(int form, int64_t m, int64_t n, int64_t k) {
    int dtypes = form / 12;
    return (olk_matmul_args){.dtype = dtypes == 0 ? OLK_F32 : OLK_BF16,
                             .c_dtype = dtypes == 2 ? OLK_BF16 : OLK_F32,
                             .m = m,
                             .n = n,
                             .k = k,
                             .transpose_a = form & 1,
                             .transpose_b = form & 2,
                             .accumulate = form / 4 % 3 == 1};
}

/* Mixed dtypes never have one. */
static bool has_bias(int form) {
    return form / 4 % 3 == 2 && form / 12 != 1;
}

static problem pose_form(uint64_t *seed, int form, int64_t m, int64_t n, int64_t k) {
    return pose(seed, args_of_form(form, m, n, k), has_bias(form), test_random_below(seed, 2) * 3);
}

static void every_form_at_ragged_sizes(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int round = 0; round < 6 * FORMS; round++) {
        int64_t m = 1 + test_random_below(&seed, 30), n = 1 + test_random_below(&seed, 140);
        check_every_variant(pose_form(&seed, round % FORMS, m, n, 1 + test_random_below(&seed, 40)));
    }
}

static void shapes_of_several_blocks(void **state) {
    (void)state;
    static const int64_t shapes[][3] = {
        {17, 19, 1100}, {3100, 17, 18}, {19, 2100, 17}, {7, 300, 530}, {1, 1, 1}};
    uint64_t seed = 2;
    for (int i = 0; i < COUNT_OF(shapes); i++)
        for (int form = 0; form < FORMS; form++)
            check_every_variant(pose_form(&seed, form, shapes[i][0], shapes[i][1], shapes[i][2]));
}

/* Calls oneDNN directly, since the kernel uses it only on some processors. Returns whether it took the
 * problem. */
static bool check_onednn(problem posed) {
    variant *threaded = &variants[1];
    olk_matmul_args args = posed.args;
    args.c = duplicate(args.c, posed.c_bytes);
    bool taken;
    assert_int_equal(olk_onednn_matmul(&threaded->device, &args, &taken), OLK_DONE);
    if (taken)
        check_result(threaded, &posed, args.c);
    else
        assert_memory_equal(args.c, posed.args.c, posed.c_bytes);
    free(args.c);
    discard(&posed);
    return taken;
}

static void check_onednn_takes_what_it_can(problem posed) {
    assert_true(check_onednn(posed) || (posed.args.dtype == OLK_BF16 && !olk_onednn_fast_bf16()));
}

/* Runs more shapes than the cache of primitives holds, twice, under the caller's own OpenMP settings. */
static void onednn_is_right_or_declines(void **state) {
    (void)state;
    int callers_threads = omp_get_max_threads() + 5;
    omp_set_num_threads(callers_threads);
    omp_set_dynamic(true);
    uint64_t seed = 3;
    for (int round = 0; round < 600; round++) {
        check_onednn_takes_what_it_can(
            pose_form(&seed, round % 300 % FORMS, 16 + round % 300 / FORMS, 33, 20));
        assert_int_equal(omp_get_max_threads(), callers_threads);
        assert_true(omp_get_dynamic());
    }
    omp_set_dynamic(false);
}

/* With AVX-512, its threads share out a long k if c is narrow and a is transposed, as in a weight's gradient.
 */
static void onednn_sums_across_threads(void **state) {
    (void)state;
    uint64_t seed = 4;
    for (int form = 1; form < FORMS; form += 2)
        check_onednn_takes_what_it_can(pose(&seed, args_of_form(form, 16, 17, 2048), has_bias(form), 0));
}

static void onednn_makes_wide_logits_in_panels(void **state) {
    (void)state;
    uint64_t seed = 5;
    olk_matmul_args args = {.dtype = OLK_BF16, .c_dtype = OLK_BF16, .m = 4096, .n = 257, .k = 3};
    for (int transposed = 0; transposed < 2; transposed++) {
        args.transpose_b = transposed;
        check_onednn_takes_what_it_can(pose(&seed, args, !transposed, 15));
    }
}

static void onednn_is_not_given_part_of_an_openmp_team(void **state) {
    (void)state;
    uint64_t seed = 6;
    int levels = omp_get_max_active_levels();
    omp_set_max_active_levels(0);
    bool taken = check_onednn(pose(&seed, args_of_form(0, 64, 200, 16), false, 0));
    omp_set_max_active_levels(levels);
    assert_false(taken);
}

/* With an argument, it tests oneDNN. */
int main(int argc, char **argv) {
    (void)argv;
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_form_at_ragged_sizes),
                                       cmocka_unit_test(shapes_of_several_blocks)};
    const struct CMUnitTest of_onednn[] = {
        cmocka_unit_test(onednn_is_right_or_declines),
        cmocka_unit_test(onednn_sums_across_threads),
        cmocka_unit_test(onednn_makes_wide_logits_in_panels),
        cmocka_unit_test(onednn_is_not_given_part_of_an_openmp_team),
    };
    if (argc > 1)
        return cmocka_run_group_tests(of_onednn, open_variants, close_variants);
    return cmocka_run_group_tests(tests, open_variants, close_variants);
}
