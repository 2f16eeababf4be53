/* The kernels that work along rows or elements, on arrays large enough for threads: every variant must agree
 * with the first, which the op tests check against the formulas. */
#include "tests/ops/kernels/variants.h"

#define ROWS 96
#define COLUMNS 1114 /* two whole spans and a ragged one */
#define COUNT ((int64_t)ROWS * COLUMNS)
#define ARRAYS 3

/* Inputs and `outputs` hold COUNT random values of `dtype`, and `floats` as many in f32. Kernels write to the
 * last two. */
typedef struct operands {
    olk_dtype dtype;
    void *inputs[ARRAYS], *outputs[ARRAYS];
    float *floats[ARRAYS];
    int32_t ids[ROWS];
} operands;

typedef struct kernel_case {
    const char *name;
    void (*run)(variant *form, const operands *on);
    double slack; /* 0 asks for the same bits */
} kernel_case;

static void run_copy(variant *form, const operands *on) {
    olk_copy_args args = {on->floats[0],       on->inputs[0],    OLK_F32,      on->dtype, 2,
                          {ROWS, COLUMNS - 1}, {COLUMNS - 1, 1}, {COLUMNS, 1}, true};
    RUN_KERNEL(form, copy, &args);
    args = (olk_copy_args){on->outputs[0],  on->inputs[0], on->dtype,    on->dtype, 2,
                           {COLUMNS, ROWS}, {ROWS, 1},     {1, COLUMNS}, false};
    RUN_KERNEL(form, copy, &args);
}

static void run_add(variant *form, const operands *on) {
    RUN_KERNEL(form, add,
               (&(olk_add_args){on->dtype, on->outputs[0], on->outputs[0], on->inputs[0], COUNT, COUNT / 4}));
    RUN_KERNEL(form, column_sum,
               (&(olk_column_sum_args){on->dtype, on->floats[0], on->inputs[0], ROWS, COLUMNS}));
}

static void run_embedding(variant *form, const operands *on) {
    RUN_KERNEL(form, embedding,
               (&(olk_embedding_args){on->dtype, on->outputs[0], on->inputs[0], on->ids, ROWS, COLUMNS,
                                      .entries = ROWS}));
    olk_embedding_backward_args args = {on->dtype, on->floats[0], on->inputs[0], on->ids,
                                        ROWS,      COLUMNS,       ROWS,          .padding_id = 5};
    RUN_KERNEL(form, embedding_backward, &args);
}

static void run_norm(variant *form, const operands *on) {
    float *means = on->floats[0], *rstds = means + ROWS;
    olk_norm_args args = {on->dtype,     on->outputs[0], means, rstds,   on->inputs[0],
                          on->inputs[1], on->inputs[2],  ROWS,  COLUMNS, .epsilon = 1e-5f};
    RUN_KERNEL(form, norm, &args);
    olk_norm_backward_args backward = {on->dtype,     on->outputs[1], on->floats[1], on->floats[2],
                                       on->inputs[2], args.input,     args.weight,   means,
                                       rstds,         ROWS,           COLUMNS,       .accumulate = true};
    RUN_KERNEL(form, norm_backward, &backward);
}

static void run_rope(variant *form, const operands *on) {
    olk_rope_args args = {on->dtype, on->outputs[0], on->inputs[0],   on->floats[0], NULL, 2, ROWS / 2,
                          1,         COLUMNS,        .inverse = false};
    RUN_KERNEL(form, rope, &args);
}

static void run_activations(variant *form, const operands *on) {
    RUN_KERNEL(form, gelu,
               (&(olk_gelu_args){on->dtype, on->outputs[0], on->inputs[0], NULL, COUNT, .tanh_form = false}));
    RUN_KERNEL(form, gelu,
               (&(olk_gelu_args){on->dtype, on->outputs[1], on->inputs[0], on->outputs[1], COUNT,
                                 .tanh_form = true}));
    RUN_KERNEL(form, swiglu,
               (&(olk_swiglu_args){on->dtype, on->outputs[2], on->inputs[0], on->inputs[1], .count = COUNT}));
}

static void run_swiglu_backward(variant *form, const operands *on) {
    olk_swiglu_backward_args args = {
        on->dtype,     on->outputs[0], on->outputs[1], on->inputs[0],
        on->inputs[1], on->inputs[2],  COUNT,          .rematerialized = on->outputs[2]};
    RUN_KERNEL(form, swiglu_backward, &args);
}

static void run_dropout(variant *form, const operands *on) {
    RUN_KERNEL(form, dropout,
               (&(olk_dropout_args){on->dtype, on->outputs[0], on->inputs[0], ROWS, COLUMNS, 7, 42, 1u << 30,
                                    .scale = 1.25f}));
}

static void run_cross_entropy(variant *form, const operands *on) {
    const float d_loss = 100;
    olk_cross_entropy_args args = {on->dtype, on->floats[0], on->outputs[0], on->outputs[0],   on->ids,
                                   &d_loss,   ROWS,          COLUMNS - 3,    .stride = COLUMNS};
    RUN_KERNEL(form, cross_entropy, &args);
}

static void run_fill_normal(variant *form, const operands *on) {
    RUN_KERNEL(
        form, fill_normal,
        (&(olk_fill_normal_args){on->floats[0], COUNT, (1LL << 32) - 99, 42, 0.1f, .deviation = 0.02f}));
}

static void run_update(variant *form, const operands *on) {
    double total = 0;
    RUN_KERNEL(form, sum_squares, (&(olk_sum_squares_args){&total, on->floats[1], COUNT}));
    float *gradients = duplicate(on->floats[1], COUNT * sizeof(float));
    for (int64_t i = 0; i < COUNT; i++)
        on->floats[2][i] = fabsf(on->floats[2][i]);
    olk_update_rule rule = {(float)(100 / sqrt(total)), 1e-3f, 1e-2f, 0.1f, 0.05f, 1e-8f,
                            .variance_scale = 1.3f};
    olk_update_args args = {on->floats[0], NULL, NULL, NULL, gradients, COUNT, .rule = rule};
    RUN_KERNEL(form, update, &args);
    args.exp_avg = on->floats[1];
    args.exp_avg_sq = on->floats[2];
    args.bf16_weights = on->dtype == OLK_BF16 ? on->outputs[0] : NULL;
    RUN_KERNEL(form, update, &args);
    args.momentum_buffer = duplicate(gradients, COUNT * sizeof(float));
    args.rule.coupled_decay = 0.01f;
    args.rule.momentum = 0.9f;
    args.rule.one_minus_dampening = 0.7f;
    args.rule.epsilon = 0.1f;
    args.rule.rmsprop = true;
    RUN_KERNEL(form, update, &args);
    args.exp_avg = args.exp_avg_sq = NULL;
    args.rule.rmsprop = false;
    args.rule.nesterov = true;
    RUN_KERNEL(form, update, &args);
    free(args.momentum_buffer);
    free(gradients);
}

static operands run_case(const kernel_case *kernel, variant *form, olk_dtype dtype) {
    uint64_t seed = 1;
    operands on = {.dtype = dtype};
    for (int i = 0; i < ARRAYS; i++) {
        on.inputs[i] = random_array(&seed, dtype, COUNT, 2);
        on.outputs[i] = random_array(&seed, dtype, COUNT, 2);
        on.floats[i] = random_array(&seed, OLK_F32, COUNT, 2);
    }
    for (int i = 0; i < ROWS; i++)
        on.ids[i] = (int32_t)test_random_below(&seed, ROWS);
    kernel->run(form, &on);
    return on;
}

static void discard(operands *on) {
    for (int i = 0; i < ARRAYS; i++) {
        free(on->inputs[i]);
        free(on->outputs[i]);
        free(on->floats[i]);
    }
}

static void check_array(const kernel_case *kernel, const variant *form, olk_dtype dtype, const void *actual,
                        const void *first) {
    if (memcmp(actual, first, COUNT * olk_dtype_size(dtype)) == 0)
        return;
    if (kernel->slack == 0)
        fail_msg("%s: the bits of %s differ from those of %s", form->name, kernel->name, variants[0].name);
    for (int64_t at = 0; at < COUNT; at++) {
        double expected = olk_load_real(first, dtype, at);
        check_element(form, kernel->name, dtype, actual, at, expected,
                      kernel->slack * (1 + fabs(expected)) + rounding_error(dtype, expected));
    }
}

static void variants_agree(void **state) {
    (void)state;
    static const kernel_case cases[] = {{"copy", run_copy, 0},
                                        {"add", run_add, 0},
                                        {"embedding", run_embedding, 0},
                                        {"norm", run_norm, 2e-5},
                                        {"rope", run_rope, 1e-6},
                                        {"activations", run_activations, 2e-6},
                                        {"swiglu_backward", run_swiglu_backward, 2e-6},
                                        {"dropout", run_dropout, 0},
                                        {"cross_entropy", run_cross_entropy, 1e-6},
                                        {"fill_normal", run_fill_normal, 0},
                                        {"update", run_update, 0}};
    for (int round = 0; round < 2 * COUNT_OF(cases); round++) {
        const kernel_case *kernel = &cases[round / 2];
        olk_dtype dtype = round % 2 ? OLK_BF16 : OLK_F32;
        operands first = run_case(kernel, &variants[0], dtype);
        for (variant *form = variants + 1; form < variants + variant_count; form++) {
            operands other = run_case(kernel, form, dtype);
            for (int i = 0; i < ARRAYS; i++) {
                check_array(kernel, form, dtype, other.outputs[i], first.outputs[i]);
                check_array(kernel, form, OLK_F32, other.floats[i], first.floats[i]);
            }
            discard(&other);
        }
        discard(&first);
    }
}

static void a_misspelt_instruction_set_is_refused(void **state) {
    (void)state;
    const char *isa;
    bool fast_bf16;
    olk_device device = {.threads = 1};
    setenv("OARLOCK_CPU_ISA", "avx-2", 1);
    const olk_kernel_table *kernels = olk_cpu_kernels(&isa, &fast_bf16);
    assert_int_equal(kernels->open(&device), OLK_FAILED);
    assert_non_null(strstr(device.error.text, "\"avx-2\": use baseline, avx2 or avx512"));
    kernels->close(&device);
    unsetenv("OARLOCK_CPU_ISA");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(variants_agree),
        cmocka_unit_test(a_misspelt_instruction_set_is_refused),
    };
    return cmocka_run_group_tests(tests, open_variants, close_variants);
}
