/* The hooks through which the library tells a job's timeline what it is doing. Each is called through one of
 * the two macros, so that it costs only one branch in a job without a timeline. */
#ifndef OLK_RUNTIME_TRACE_TRACE_H
#define OLK_RUNTIME_TRACE_TRACE_H

#include "oarlock/trace.h"
#include "runtime/core/job.h"

/* OLK_TIMED is for spans that count towards a phase, and OLK_TRACED for finer detail. End a span with the
 * same macro that began it. */
#define OLK_TIMED(job, hook) (__builtin_expect((job)->timeline != NULL, 0) ? olk_trace_##hook : (void)0)
#define OLK_TRACED(job, hook) (__builtin_expect((job)->tracing, 0) ? olk_trace_##hook : (void)0)

/* These begin spans, which olk_trace_end ends. A `micro_batch` of -1 means none. */
void olk_trace_phase(const olk_call *call, olk_phase phase, int64_t micro_batch);
void olk_trace_block(const olk_call *call, int index);
void olk_trace_kernel(const olk_call *call, const char *kernel);
void olk_trace_wait(const olk_call *call, bool for_device);
void olk_trace_end(olk_job *job);

/* These go around the call that makes the compute stream wait for a transfer, to measure the exposed
 * communication. */
void olk_trace_stall_begin(const olk_call *call);
void olk_trace_stall_end(olk_job *job);

/* These begin and end the span of a transfer. Only one is under way at a time. */
void olk_trace_transfer(const olk_call *call, const char *kind, const char *group, int64_t bytes);
void olk_trace_transfer_end(olk_job *job);

void olk_trace_step_end(olk_job *job);

/* Keeps the file up to date during a long wait, and once the job's error is agreed. */
void olk_trace_tick(olk_job *job);

/* Gives the job a timeline, unless it has one. */
bool olk_timeline_open(const olk_call *call);
/* Does the same, but only if the vendor's profiler is attached to the process. */
void olk_timeline_open_for_profiler(const olk_call *call);
/* Ends the open step, and writes and closes the file, if there is one. */
void olk_timeline_close_file(olk_job *job);
void olk_timeline_close(olk_job *job);

#endif
