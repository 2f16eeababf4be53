#include "tests/support/learner.h"

learner learner_describe(const learner_task *task, olk_job *job, olk_dtype dtype,
                         const olk_model_options *options) {
    learner self = {.task = task, .job = job, .model = olk_model_create(job, dtype)};
    olk_model_configure(self.model, options);
    task->describe(self.model);
    return self;
}

olk_status learner_build(learner *self) {
    olk_model_build(self->model, OLK_WEIGHTS_RANDOM);
    self->optimizer = olk_optimizer_create(self->model, NULL);
    return olk_barrier(self->job, OLK_AXIS_WORLD);
}

void learner_close(learner *self) {
    olk_optimizer_destroy(self->optimizer);
    olk_model_destroy(self->model);
    *self = (learner){.job = self->job};
}

olk_status learner_run_batch(const learner *self, int64_t step) {
    return self->task->run_batch(self, step);
}

olk_status learner_step(const learner *self, int64_t step) {
    learner_run_batch(self, step);
    return olk_optimizer_step(self->optimizer);
}

olk_status learner_read(const learner *self, learner_weights *weights) {
    *weights = (learner_weights){0};
    read_all_weights(self->model, weights->at, COUNT_OF(weights->at));
    return olk_barrier(self->job, OLK_AXIS_WORLD);
}

int64_t weight_count(const olk_parameter *parameter) {
    olk_shape shape = olk_parameter_shape(parameter);
    int64_t count = 1;
    for (int i = 0; i < shape.dims; i++)
        count *= shape.size[i];
    return count;
}

int64_t read_all_weights(const olk_model *model, float *weights, int64_t room) {
    int64_t done = 0;
    for (int i = 0; i < olk_model_parameter_count(model); i++) {
        olk_parameter *parameter = olk_model_parameter(model, i);
        int64_t count = weight_count(parameter);
        assert_in_range(done + count, 0, room);
        olk_parameter_read(parameter, 0, count, weights + done);
        done += count;
    }
    return done;
}

olk_tensor *block_weight(olk_block *block, const olk_model *model, const char *name) {
    return olk_block_parameter(block, olk_model_find_parameter(model, name));
}

olk_step_info last_step_of(const olk_optimizer *optimizer) {
    olk_step_info info = OLK_STEP_INFO_INIT;
    assert_int_equal(olk_optimizer_last_step(optimizer, &info), OLK_OK);
    return info;
}
