/* The vote that ends a step, and the collective parts of timing and tracing. */
#ifndef OLK_COMM_STEP_TIMES_H
#define OLK_COMM_STEP_TIMES_H

#include "comm/channel.h"
#include "runtime/core/call.h"

/* Runs a step's vote, which sums `tally` over all ranks and finds the highest peak memory of any rank. In a
 * timed job it also carries the ranks' times, and keeps their clocks aligned. The device must have finished
 * its work. */
bool olk_vote_on_step(const olk_call *call, double *tally, int64_t count, int64_t *peak_bytes);

/* The trace's hook for the start of a transfer. */
void olk_trace_collective(const olk_call *call, olk_axis axis, const olk_transfer *transfer);

/* These end any trace of a job that is closing. Each rank first leaves, which closes its part of the file,
 * and finishes once all ranks have left. */
void olk_trace_leave(olk_job *job);
void olk_trace_finish(olk_job *job);

#endif
