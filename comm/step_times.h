/* The vote that ends a step, and the collective parts of timing. */
#ifndef OLK_COMM_STEP_TIMES_H
#define OLK_COMM_STEP_TIMES_H

#include "runtime/core/call.h"

/* Runs a step's vote, which sums `tally` over all ranks and finds the highest peak memory of any rank. In a
 * timed job it also carries the ranks' times, and keeps their clocks aligned. The device must have finished
 * its work. */
bool olk_vote_on_step(const olk_call *call, double *tally, int64_t count, int64_t *peak_bytes);

/* Starts timing the phases of each step, as olk_timing_start does. It is a vote. */
bool olk_timing_begin(const olk_call *call);

/* Waits until both streams are idle, and then votes. It fails inside a block. */
bool olk_timing_pause(const olk_call *call);

/* Measures the offset of this rank's clock from rank 0's, and sets the origin of a trace. Collective. */
bool olk_align_clocks(const olk_call *call);

#endif
