#include "ops/autograd/training.h"

#include <stdlib.h>

bool olk_training_open(const olk_call *call) {
    call->job->training = olk_host_allocate(call, 1, sizeof(olk_training));
    return olk_ok(call);
}

void olk_training_close(olk_job *job) {
    if (job->training)
        olk_value_release(job, &job->training->totals);
    free(job->training);
    job->training = NULL;
}

void olk_job_set_first_row(olk_job *job, int64_t row) {
    if (job)
        job->training->first_sample = row;
}

/* The runtime has the step's index, because errors and traces name it. Only this file changes it. */
int64_t olk_steps_done(const olk_job *job) {
    return job->step.index;
}

void olk_set_steps_done(olk_job *job, int64_t steps) {
    job->step.index = steps;
}

void olk_evaluating_begin(olk_job *job) {
    job->training->evaluating = true;
    job->tape.paused = true;
}

void olk_evaluating_end(olk_job *job) {
    job->training->evaluating = false;
    job->tape.paused = false;
}

bool olk_ensure_totals(const olk_call *call, olk_value *totals) {
    if (!totals->storage)
        *totals = olk_durable_zeros(call, OLK_F64, OLK_SHAPE(OLK_TOTALS));
    return olk_ok(call);
}

void olk_discard_totals(const olk_call *call) {
    const olk_value *totals = &call->job->training->totals;
    if (totals->storage)
        olk_value_clear(call, totals);
}
