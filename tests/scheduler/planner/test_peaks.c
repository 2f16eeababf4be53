/* Every layout that a plan lists is trained, and must take the memory that the plan says. */
#include "tests/scheduler/planner/subject.h"

/* More micro-batches than the planner's dry run has, and a short last one. */
#define SAMPLES 19
#define TOKENS 4
#define MICRO_ROWS 2

static const char *gpt2_folder;

static void train_and_compare(subject *planned, const olk_planned_layout *layout) {
    olk_job_options options = test_job_options();
    options.threads = 1;
    options.tensor_ranks = layout->tensor_ranks;
    options.pipeline_ranks = layout->pipeline_ranks;
    options.memory_limit = layout->peak_bytes;
    olk_job *job = test_job_create(&options);
    olk_model_options model_options = {sizeof model_options, layout->zero, .recompute = layout->recompute};
    olk_model *model = planned->options.make(job, &model_options, planned);
    olk_optimizer *optimizer = olk_optimizer_create(model, NULL);
    static const int32_t ids[SAMPLES * TOKENS] = {0};
    olk_batch batch = planned->batch;
    batch.micro_rows = layout->micro_rows;
    batch.fields[OLK_FIELD_TOKENS].data = batch.fields[OLK_FIELD_LABELS].data = ids;
    for (int step = 0; step < 2; step++) {
        olk_forward_backward(model, &batch);
        olk_optimizer_step(optimizer);
        assert_job_ok(job);
    }
    olk_step_info step = OLK_STEP_INFO_INIT;
    olk_optimizer_last_step(optimizer, &step);
    if (step.peak_bytes != layout->peak_bytes)
        fail_msg("tp %d, pp %d, zero %d, recompute %d: planned %ld, but took %ld", layout->tensor_ranks,
                 layout->pipeline_ranks, layout->zero, layout->recompute, (long)layout->peak_bytes,
                 (long)step.peak_bytes);
    const olk_memory_split *split = &layout->split;
    assert_int_equal(split->weights + split->gradients + split->optimizer + split->activations,
                     step.peak_bytes);
    olk_optimizer_destroy(optimizer);
    planned->options.unmake(model, planned);
    test_job_destroy(job);
}

static void compare_all_layouts(const char *folder, olk_dtype dtype, double dropout) {
    olk_job_options options = test_job_options();
    options.threads = 1;
    olk_job *job = test_job_create(&options);
    int ranks = olk_job_ranks(job, OLK_AXIS_WORLD);
    subject planned;
    subject_open(&planned, folder, ranks, SAMPLES, TOKENS);
    assert_int_equal(olk_job_hardware(job, &planned.hardware), OLK_OK);
    test_job_destroy(job);
    planned.model.dtype = dtype;
    planned.model.dropout = dropout;
    planned.options.micro_rows = MICRO_ROWS;
    planned.hardware.memory = 1 << 30; /* the same on all ranks, and so is the order */
    olk_plan *plan = subject_plan(&planned);
    assert_int_equal(olk_plan_count(plan), ranks == 4 ? 30 : 12);
    for (int i = 0; i < olk_plan_count(plan); i++) {
        olk_planned_layout layout = layout_at(plan, i);
        train_and_compare(&planned, &layout);
    }
    olk_plan_destroy(plan);
    subject_close(&planned);
}

static void llama_in_f32(void **state) {
    (void)state;
    if (test_job_options().device != OLK_DEVICE_CPU)
        skip(); /* the simulator is slow at this hidden size */
    compare_all_layouts(NULL, OLK_F32, 0);
}

static void gpt2_in_bf16_with_dropout(void **state) {
    (void)state;
    compare_all_layouts(gpt2_folder, OLK_BF16, 0.1);
}

int main(int count, char **words) {
    gpt2_folder = words[count - 1];
    const struct CMUnitTest tests[] = {cmocka_unit_test(llama_in_f32),
                                       cmocka_unit_test(gpt2_in_bf16_with_dropout)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
