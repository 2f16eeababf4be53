/* What a plan lists, and the model of time behind its order. Nothing here depends on how
 * long anything takes. */
#include <math.h>

#include "runtime/trace/cost_model.h"
#include "scheduler/planner/pipeline_time.h"
#include "tests/scheduler/planner/subject.h"

/* Of the built-in model. */
enum {
    HIDDEN_SIZE = 128,
    PARAMETERS = 885888,
    NORM_WEIGHTS = 9 * HIDDEN_SIZE
};

static void fix_layout(subject *planned, int tensor, int pipeline, int zero, int recompute) {
    planned->options.tensor_ranks = tensor;
    planned->options.pipeline_ranks = pipeline;
    planned->options.zero = zero;
    planned->options.recompute = recompute;
}

/* With no bytes if none fits. */
static olk_planned_layout first_of(const subject *planned) {
    olk_plan *plan = subject_plan(planned);
    olk_planned_layout first = olk_plan_count(plan) ? layout_at(plan, 0) : (olk_planned_layout){0};
    olk_plan_destroy(plan);
    return first;
}

static double timeline(const olk_stage_times *times, int stages, double micro_batches) {
    double seconds = 0;
    assert_int_equal(olk_pipeline_seconds(times, stages, micro_batches, &seconds, &(olk_error){0}), OLK_OK);
    return seconds;
}

static void a_pipeline_has_its_bubble(void **state) {
    (void)state;
    const olk_stage_times even[] = {{1, 2, 0, 0}, {1, 2, 0, 0}, {1, 2, 0, 0}, {1, 2, 0, 0}};
    for (int stages = 1; stages <= 4; stages++)
        for (int micro_batches = 1; micro_batches <= 1000; micro_batches *= 3)
            assert_near(timeline(even, stages, micro_batches), 3 * (micro_batches + stages - 1), 1e-9);
    /* The slow stage is never idle once it has begun, and the first stage ends the step. */
    const olk_stage_times uneven[] = {{1, 2, 0, 7}, {2, 4, 0, 1}};
    assert_near(timeline(uneven, 2, 50), 1 + 50 * 6 + 2 + 7, 1e-9);
}

static void time_is_the_arithmetic_over_the_rate(void **state) {
    (void)state;
    subject planned;
    subject_open(&planned, NULL, 1, 1000, 1);
    planned.hardware.device = OLK_DEVICE_CPU;
    planned.hardware.f32_rate = 1;
    fix_layout(&planned, 1, 1, 0, 0);
    /* Matmuls take 6 FLOPs for a weight and a token, and all else adds a few percent. */
    double matmuls = 6.0 * (PARAMETERS - NORM_WEIGHTS) * 1000, plain = first_of(&planned).step_seconds;
    assert_in_range(llround(100 * plain / matmuls), 100, 108);
    planned.options.recompute = 1;
    assert_in_range(llround(100 * first_of(&planned).step_seconds / plain), 130, 134);
    subject_close(&planned);
}

/* A matmul that needs as long for its bytes as for its arithmetic takes no longer than with no bytes. */
static void a_gpu_loads_while_it_multiplies(void **state) {
    (void)state;
    olk_hardware gpu = OLK_HARDWARE_INIT;
    assert_int_equal(olk_hardware_named("h100", &gpu, NULL), OLK_OK);
    olk_kernel_cost arithmetic = {OLK_COST_MATMUL, OLK_BF16, .flops = gpu.bf16_rate}, both = arithmetic;
    both.bytes = gpu.memory_rate;
    assert_near(olk_kernel_cost_seconds(&gpu, &both), olk_kernel_cost_seconds(&gpu, &arithmetic), 1e-9);
    both.bytes *= 10;
    assert_true(olk_kernel_cost_seconds(&gpu, &both) > 10);
}

static void gpus_are_known_by_the_names_that_cuda_gives(void **state) {
    (void)state;
    static const char *const names[][2] = {{"NVIDIA H100 80GB HBM3", "h100"},
                                           {"NVIDIA H100 PCIe", "h100-pcie"},
                                           {"NVIDIA H100 NVL", "h100-nvl"},
                                           {"NVIDIA H200", "h200"},
                                           {"NVIDIA B200", "b200"},
                                           {"NVIDIA GB200", "gb200"},
                                           {"NVIDIA A100-SXM4-80GB", "a100-80gb"},
                                           {"A100-SXM4-40GB", "a100-40gb"},
                                           {"NVIDIA A100 80GB PCIe", "a100-pcie-80gb"},
                                           {"NVIDIA A100-PCIE-40GB", "a100-pcie-40gb"},
                                           {"NVIDIA L40S", "l40s"},
                                           {"NVIDIA GeForce RTX 4090", "rtx4090"},
                                           {"NVIDIA GeForce RTX 5090", "rtx5090"}};
    olk_hardware gpu = OLK_HARDWARE_INIT;
    for (int i = 0; i < COUNT_OF(names); i++) {
        assert_int_equal(olk_hardware_named(names[i][0], &gpu, NULL), OLK_OK);
        assert_string_equal(gpu.name, names[i][1]);
    }
    static const char *const lookalikes[] = {"NVIDIA H100 80GB HBM3 MIG 1g.10gb",
                                             "NVIDIA GeForce RTX 4090 Laptop GPU",
                                             "NVIDIA GH200 480GB",
                                             "NVIDIA H200 NVL",
                                             "NVIDIA L40",
                                             "NVIDIA A10"};
    for (int i = 0; i < COUNT_OF(lookalikes); i++)
        assert_int_equal(olk_hardware_named(lookalikes[i], &gpu, NULL), OLK_ERROR_ARGUMENT);
}

static void memory_is_split_by_its_use(void **state) {
    (void)state;
    subject planned;
    subject_open(&planned, NULL, 4, 4, 64);
    planned.model.dtype = OLK_BF16;
    fix_layout(&planned, 1, 1, 1, 0);
    olk_memory_split split = first_of(&planned).split;
    /* The pool rounds sizes up by under 1/64. */
    assert_near((double)split.weights / PARAMETERS, 2, 2.0 / 64);
    assert_near((double)split.gradients / PARAMETERS, 4, 4.0 / 64);
    assert_near((double)split.optimizer / PARAMETERS, 12.0 / 4, 3.0 / 64);
    assert_true(split.activations > 0);
    subject_close(&planned);
}

static void layouts_fit_and_the_fastest_is_first(void **state) {
    (void)state;
    subject planned;
    subject_open(&planned, NULL, 8, 64, 128);
    planned.hardware.ranks_per_host = 2;
    planned.hardware.memory = 6 << 20;
    olk_plan *plan = subject_plan(&planned);
    assert_in_range(olk_plan_count(plan), 5, 40);
    for (int i = 0; i < olk_plan_count(plan); i++) {
        olk_planned_layout layout = layout_at(plan, i);
        assert_in_range(layout.peak_bytes, 1, planned.hardware.memory);
        assert_in_range(layout.tensor_ranks, 1, 2);
        assert_true(i == 0 || layout.step_seconds >= layout_at(plan, i - 1).step_seconds);
    }
    olk_plan_destroy(plan);
    planned.options.tensor_ranks = 4;
    assert_int_equal(first_of(&planned).tensor_ranks, 4);
    subject_close(&planned);
}

static void huge_tensor_groups_are_tried_only_if_given(void **state) {
    (void)state;
    subject planned;
    subject_open(&planned, NULL, 131, 1, 8);
    planned.hardware.ranks_per_host = 131;
    fix_layout(&planned, OLK_PLAN_ANY, 1, 1, 0);
    olk_plan *plan = subject_plan(&planned);
    assert_int_equal(olk_plan_count(plan), 1);
    olk_plan_destroy(plan);
    planned.options.tensor_ranks = 131;
    assert_int_equal(first_of(&planned).tensor_ranks, 131);
    subject_close(&planned);
}

static void the_micro_batch_is_the_fastest_that_fits(void **state) {
    (void)state;
    subject planned;
    subject_open(&planned, NULL, 1, 12, 128);
    fix_layout(&planned, 1, 1, 1, 0);
    /* So small a model keeps a GPU waiting for launches, and the fewer of those the better. */
    assert_int_equal(first_of(&planned).micro_rows, 12);
    const int cases[] = {12, 6, 4, 3, 2, 1, 0};
    for (int i = 1; i < COUNT_OF(cases); i++) {
        planned.options.micro_rows = cases[i - 1];
        planned.hardware.memory = first_of(&planned).peak_bytes - 1;
        planned.options.micro_rows = OLK_PLAN_ANY;
        assert_int_equal(first_of(&planned).micro_rows, cases[i]);
    }
    subject_close(&planned);
}

static void a_slow_network_is_crossed_by_the_pipeline(void **state) {
    (void)state;
    subject planned;
    subject_open(&planned, NULL, 4, 16, 16);
    planned.hardware.f32_rate = 1e9;
    planned.hardware.ranks_per_host = 2;
    assert_int_equal(first_of(&planned).pipeline_ranks, 1);
    planned.hardware.network_rate = 1e6;
    assert_true(first_of(&planned).pipeline_ranks > 1);
    subject_close(&planned);
}

static void if_none_fits_more_ranks_would(void **state) {
    (void)state;
    subject planned;
    subject_open(&planned, NULL, 1, 64, 8);
    planned.hardware.ranks_per_host = 4;
    planned.hardware.memory = 2 << 20;
    olk_plan *plan = subject_plan(&planned);
    int ranks = -1;
    assert_int_equal(olk_plan_count(plan), 0);
    assert_int_equal(olk_plan_ranks_needed(plan, &ranks, NULL), OLK_OK);
    olk_plan_destroy(plan);
    assert_true(ranks > 4 && ranks % 4 == 0);
    planned.options.ranks = ranks;
    assert_true(first_of(&planned).peak_bytes > 0);
    planned.options.ranks = ranks - 4;
    assert_int_equal(first_of(&planned).peak_bytes, 0);

    planned.hardware.memory = 1024;
    plan = subject_plan(&planned);
    assert_int_equal(olk_plan_ranks_needed(plan, &ranks, NULL), OLK_OK);
    assert_int_equal(ranks, 0);
    olk_plan_destroy(plan);
    subject_close(&planned);
}

static void a_step_far_too_large_is_dismissed(void **state) {
    (void)state;
    subject planned;
    /* No host could hold even the tokens. */
    subject_open(&planned, NULL, 1, 100000000, 100000);
    planned.options.micro_rows = planned.batch.rows;
    assert_int_equal(first_of(&planned).peak_bytes, 0);
    subject_close(&planned);
}

static void measuring_scales_all_times_alike(void **state) {
    (void)state;
    subject planned;
    subject_open(&planned, NULL, 2, 8, 32);
    planned.hardware.device = OLK_DEVICE_CPU;
    planned.hardware.cores = 2;
    /* Rates that any machine passes by far. */
    planned.hardware.f32_rate = planned.hardware.memory_rate = 1e6;
    olk_plan *plan = subject_plan(&planned);
    double first = layout_at(plan, 0).step_seconds, last = layout_at(plan, 11).step_seconds;
    assert_int_equal(olk_plan_measure(plan, NULL), OLK_OK);
    double scale = layout_at(plan, 0).step_seconds / first;
    assert_true(scale > 0 && scale != 1);
    assert_near(layout_at(plan, 11).step_seconds / last / scale, 1, 1e-12);
    olk_plan_destroy(plan);
    subject_close(&planned);
}

#define assert_refused(change, kind, text)                                                                   \
    do {                                                                                                     \
        subject planned;                                                                                     \
        subject_open(&planned, NULL, 8, 8, 8);                                                               \
        planned.change;                                                                                      \
        olk_error error;                                                                                     \
        assert_null(olk_plan_create(&planned.options, &error));                                              \
        assert_error(&error, kind, text);                                                                    \
        subject_close(&planned);                                                                             \
    } while (0)

static void bad_options_are_refused(void **state) {
    (void)state;
    assert_refused(options.ranks = OLK_PLAN_MAX_RANKS + 1, OLK_ERROR_ARGUMENT, "from 1 to 1048576");
    assert_refused(options.tensor_ranks = 3, OLK_ERROR_ARGUMENT, "do not divide 8 ranks");
    assert_refused(options.pipeline_ranks = 8, OLK_ERROR_ARGUMENT, "the model has 6");
    assert_refused(options.micro_rows = 0, OLK_ERROR_ARGUMENT, "micro_rows is 0");
    assert_refused(options.make = NULL, OLK_ERROR_ARGUMENT, "need make");
    assert_refused(hardware.link_rate = NAN, OLK_ERROR_ARGUMENT, "rates above 0");
    assert_refused(batch.rows = 0, OLK_ERROR_ARGUMENT, "has 0 samples");
    assert_refused(batch.fields[0].row_shape.dims = 9, OLK_ERROR_SHAPE, "9 dimensions");
    assert_refused(model.dropout = 2, OLK_ERROR_ARGUMENT, "dropout is 2");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pipeline_has_its_bubble),
        cmocka_unit_test(time_is_the_arithmetic_over_the_rate),
        cmocka_unit_test(a_gpu_loads_while_it_multiplies),
        cmocka_unit_test(gpus_are_known_by_the_names_that_cuda_gives),
        cmocka_unit_test(memory_is_split_by_its_use),
        cmocka_unit_test(layouts_fit_and_the_fastest_is_first),
        cmocka_unit_test(huge_tensor_groups_are_tried_only_if_given),
        cmocka_unit_test(the_micro_batch_is_the_fastest_that_fits),
        cmocka_unit_test(a_slow_network_is_crossed_by_the_pipeline),
        cmocka_unit_test(if_none_fits_more_ranks_would),
        cmocka_unit_test(a_step_far_too_large_is_dismissed),
        cmocka_unit_test(measuring_scales_all_times_alike),
        cmocka_unit_test(bad_options_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
