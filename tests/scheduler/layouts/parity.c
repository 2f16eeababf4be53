#include "tests/scheduler/layouts/parity.h"

#include <math.h>
#include <stdio.h>

#define PROBE_SAMPLES 4
#define EXPORT "export"

static void save(training_run *self, const char *folder) {
    olk_lm_save(self->lm, folder, OLK_F32);
    assert_job_ok(self->job);
}

const char *baseline_export(const baseline *self) {
    static char folder[128];
    snprintf(folder, sizeof folder, "%s.after", self->name);
    return folder;
}

static const char *untrained_export(const baseline *self) {
    static char folder[128];
    snprintf(folder, sizeof folder, "%s.before", self->name);
    return folder;
}

recipe baseline_prepare(baseline *self) {
    self->settings.folder = self->name;
    self->settings.vocabulary = self->model.vocabulary;
    if (self->steps[0].step > 0)
        return self->settings;
    assert_in_range(self->settings.steps, 2, MAX_STEPS);
    transformer_write_config(&self->model, self->name, self->settings.tokens + 1);
    training_run reference = run_open_reference(self->settings);
    save(&reference, untrained_export(self));
    for (int step = 0; step < self->settings.steps; step++) {
        self->steps[step] = run_step(&reference, step);
        assert_int_equal(self->steps[step].outcome, OLK_STEP_UPDATED);
    }
    self->evaluated = run_evaluate(&reference);
    save(&reference, baseline_export(self));
    run_close(&reference);
    return self->settings;
}

static double distance(const float *a, const float *b, int64_t count) {
    double squares = 0;
    for (int64_t i = 0; i < count; i++)
        squares += pow((double)a[i] - b[i], 2);
    return sqrt(squares);
}

static double error_of_logits(const baseline *expected, const char *folder) {
    const recipe *settings = &expected->settings;
    int64_t tokens = PROBE_SAMPLES * settings->tokens, count = tokens * settings->vocabulary;
    int32_t *ids = test_malloc(tokens * sizeof *ids);
    uint64_t random = 1;
    for (int64_t i = 0; i < tokens; i++)
        ids[i] = settings->ids ? settings->ids[i % settings->id_count]
                               : (int32_t)test_random_below(&random, settings->vocabulary);
    const char *folders[] = {folder, baseline_export(expected), untrained_export(expected)};
    float *logits[COUNT_OF(folders)];
    for (int i = 0; i < COUNT_OF(folders); i++)
        logits[i] = transformer_logits(&expected->model, folders[i], ids, PROBE_SAMPLES, settings->tokens);
    double error = distance(logits[0], logits[1], count) / distance(logits[1], logits[2], count);
    for (int i = 0; i < COUNT_OF(folders); i++)
        test_free(logits[i]);
    test_free(ids);
    return error;
}

static void note_error(double *worst, double actual, double expected) {
    assert_true(isfinite(actual) && expected > 0);
    *worst = fmax(*worst, fabs(actual / expected - 1));
}

static measures train(training_run *tested, const baseline *expected) {
    measures errors = {0};
    double digest = 0;
    int64_t allocations = 0;
    for (int step = 0; step < tested->settings.steps; step++) {
        olk_step_info info = run_step(tested, step);
        assert_int_equal(info.outcome, OLK_STEP_UPDATED);
        assert_near(info.count, expected->steps[step].count, 0);
        note_error(&errors.loss, info.loss, expected->steps[step].loss);
        note_error(&errors.grad_norm, info.grad_norm, expected->steps[step].grad_norm);
        digest += info.loss + info.grad_norm + (double)info.peak_bytes;
        if (step < 2)
            allocations = run_memory(tested).device_allocations;
        assert_int_equal(run_memory(tested).device_allocations, allocations);
    }
    assert_same_everywhere(tested, digest);
    return errors;
}

static void measure_result(training_run *tested, const baseline *expected, measures *errors) {
    assert_replicas_agree(tested);
    double evaluated = run_evaluate(tested);
    note_error(&errors->loss, evaluated, expected->evaluated);
    assert_same_everywhere(tested, evaluated);
    save(tested, EXPORT);
    if (olk_job_rank(tested->job, OLK_AXIS_WORLD) == 0)
        errors->logits = error_of_logits(expected, EXPORT);
}

measures train_and_measure(training_run *tested, const baseline *expected) {
    measures errors = train(tested, expected);
    measure_result(tested, expected, &errors);
    return errors;
}

void assert_within(measures errors, measures tolerance) {
    assert_near(errors.loss, 0, tolerance.loss);
    assert_near(errors.grad_norm, 0, tolerance.grad_norm);
    assert_near(errors.logits, 0, tolerance.logits);
}

static void assert_meta_predicts(const training_run *real) {
    int rank = olk_job_rank(real->job, OLK_AXIS_WORLD);
    training_run meta = run_open(real->settings, real->chosen, layout_meta_options(real->chosen, rank));
    for (int step = 0; step < real->settings.steps; step++)
        run_step(&meta, step);
    assert_int_equal(run_memory(&meta).peak, run_memory(real).peak);
    run_close(&meta);
}

void assert_parity(baseline *expected) {
    training_run tested = run_open_tested(baseline_prepare(expected));
    measures errors = train(&tested, expected);
    if (test_job_options().device == OLK_DEVICE_CPU)
        assert_meta_predicts(&tested);
    measure_result(&tested, expected, &errors);
    run_close(&tested);
    assert_within(errors, F32_TOLERANCE);
}
