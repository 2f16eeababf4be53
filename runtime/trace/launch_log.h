/* Records each kernel launch between olk_profile_start and olk_profile_stop. The log is part of the job's
 * timeline. */
#ifndef OLK_RUNTIME_TRACE_LAUNCH_LOG_H
#define OLK_RUNTIME_TRACE_LAUNCH_LOG_H

#include "runtime/core/job.h"
#include "runtime/trace/cost_model.h"
#include "runtime/trace/timeline.h"

/* This works like OLK_TRACED. The two hooks go just before and just after a kernel. */
#define OLK_LOGGED(job, hook)                                                                                \
    ((job)->timeline && (job)->timeline->launches.recording ? olk_launch_log_##hook : (void)0)

void olk_launch_log_begin(const olk_call *call, const char *kernel, olk_kernel_cost work);
void olk_launch_log_end(const olk_call *call);

void olk_launch_log_close(olk_job *job);

#endif
