#include "tools/trial_job.h"

#include <stdlib.h>

#include "tools/progress.h"
#include "tools/train/session.h"

exit_status trial_refused(world place, const olk_error *error) {
    train_output nowhere = output_for(NULL, place);
    return session_report_start(&(failure_reporter){.output = &nowhere, .place = place}, error, false);
}

exit_status trial_failed(world place, const olk_error *error) {
    train_output nowhere = output_for(NULL, place);
    return failure_report(&(failure_reporter){.output = &nowhere, .place = place}, error);
}

exit_status trial_end(world place, olk_job *job) {
    olk_error error;
    return olk_job_destroy(job, &error) == OLK_OK ? STATUS_DONE : trial_failed(place, &error);
}

void trial_raise_no_memory(olk_job *job) {
    olk_error error;
    olk_error_set(&error, OLK_ERROR_OUT_OF_MEMORY, "the host has no memory left");
    olk_raise(job, &error);
}

void *trial_allocate(olk_job *job, size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        trial_raise_no_memory(job);
    return memory;
}

double trial_clock(olk_job *job) {
    /* This rank is alone along that axis, so the barrier waits only for its device. */
    olk_barrier(job, OLK_AXIS_PIPELINE);
    return clock_seconds();
}
