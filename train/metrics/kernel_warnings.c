#include "train/metrics/kernel_warnings.h"

#include <string.h>

const char *kernel_warnings_next(const train_output *output, const olk_job *job) {
    return olk_job_warning(job, output->warnings_recorded);
}

static olk_status record_next_of(train_output *output, olk_job *job, int rank, int64_t step) {
    const char *own = kernel_warnings_next(output, job);
    long_text message = {""};
    text_append(&message, "%s", own ? own : "");
    olk_broadcast_host(job, &message, sizeof message, OLK_AXIS_WORLD, rank);
    bool shares_it = own && strcmp(own, message.text) == 0;
    int32_t ranks = shares_it ? 1 : 0;
    olk_status status = olk_all_reduce_host(job, &ranks, OLK_I32, 1, OLK_AXIS_WORLD, OLK_SUM);
    if (status != OLK_OK)
        return status;
    if (shares_it)
        output->warnings_recorded++;
    output_add_warning(output, step, rank, ranks, message.text);
    return OLK_OK;
}

olk_status kernel_warnings_record(train_output *output, olk_job *job, int64_t step) {
    for (;;) {
        int32_t first = kernel_warnings_next(output, job) ? olk_job_rank(job, OLK_AXIS_WORLD) : INT32_MAX;
        olk_status status = olk_all_reduce_host(job, &first, OLK_I32, 1, OLK_AXIS_WORLD, OLK_MIN);
        if (status != OLK_OK || first == INT32_MAX)
            return status;
        status = record_next_of(output, job, first, step);
        if (status != OLK_OK)
            return status;
    }
}
