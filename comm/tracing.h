/* The parts of tracing that involve other ranks. runtime/trace/ has those that are local to one. */
#ifndef OLK_COMM_TRACING_H
#define OLK_COMM_TRACING_H

#include "comm/channel.h"
#include "runtime/core/call.h"

/* The trace's hook for the start of a transfer. */
void olk_trace_collective(const olk_call *call, olk_axis axis, const olk_transfer *transfer);

/* These end any trace of a job that is closing. Each rank first leaves, which closes its part of the file,
 * and finishes once all ranks have left. */
void olk_trace_leave(olk_job *job);
void olk_trace_finish(olk_job *job);

#endif
