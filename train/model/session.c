#include "train/model/session.h"

#include "runtime/core/arithmetic.h"
#include "runtime/tensor/shape.h"
#include "train/events.h"
#include "train/options/config.h"
#include "train/output/failure.h"

static train_session make_model(const train_run *run, olk_job *job, model_weights weights) {
    olk_model_options options = OLK_MODEL_OPTIONS_INIT;
    olk_parallel_to_model_options(run->config.parallel, &options);
    return (train_session){
        .run = run, .job = job, .model = run->model_provider->make(run, job, &options, weights)};
}

static bool finish_opening(train_session *session, olk_error *error) {
    olk_job *job = session->job;
    olk_memory_info memory = OLK_MEMORY_INFO_INIT;
    olk_job_memory(job, &memory);
    session->resting_bytes = memory.in_use;
    if (olk_barrier(job, OLK_AXIS_WORLD) == OLK_OK &&
        olk_all_reduce_host(job, &session->resting_bytes, OLK_I64, 1, OLK_AXIS_WORLD, OLK_MAX) == OLK_OK)
        return true;
    *error = *olk_job_error(job);
    if (error->kind == OLK_ERROR_OUT_OF_MEMORY)
        error_add_advice(error, session->run->advice.for_model.text);
    return false;
}

bool session_open_to_train(train_session *session, const train_run *run, olk_job *job, olk_error *error) {
    *session = make_model(run, job, run->resumes ? WEIGHTS_UNUSED : WEIGHTS_TO_TRAIN);
    olk_optimizer_options options = config_optimizer_options(&run->config);
    if (session->model)
        session->optimizer = olk_optimizer_create(session->model, &options);
    return finish_opening(session, error);
}

bool session_open_to_evaluate(train_session *session, const train_run *run, olk_job *job, olk_error *error) {
    *session = make_model(run, job, WEIGHTS_TO_EVALUATE);
    return finish_opening(session, error);
}

void session_close(train_session *session) {
    olk_optimizer_destroy(session->optimizer);
    if (session->model)
        session->run->model_provider->destroy(session->run, session->model);
}

void session_send(const train_session *session, olk_event event) {
    const model_provider *provider = session->run->model_provider;
    event.job = session->job;
    event.model = session->model;
    if (provider->owning_lm)
        event.lm = provider->owning_lm(session->run);
    event.optimizer = session->optimizer;
    event.steps = olk_max_i64(0, session->run->config.steps);
    events_send(event);
}

int64_t parameter_values(const olk_parameter *parameter) {
    return olk_shape_count(olk_parameter_shape(parameter));
}
