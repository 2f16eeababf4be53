/* Keeps the host from running too far ahead of a GPU.
 *
 * A CUDA stream queues about a thousand launches, and the next launch blocks until the oldest has run. Behind
 * a collective on a failed link that never happens, and the blocked thread is the one that should have
 * noticed the error and aborted NCCL. The core therefore counts what it puts on each stream, and waits in its
 * own polling loop well before the queue is full. */
#ifndef OLK_RUNTIME_DEVICE_RUN_AHEAD_H
#define OLK_RUNTIME_DEVICE_RUN_AHEAD_H

#include "runtime/core/call.h"

/* With these, a stream holds at most 256 to 288 calls, which leaves room for three launches in each call. */
#define OLK_CALLS_BETWEEN_MARKERS 32
#define OLK_MARKERS 8

/* The state of one stream. A marker is an event, which shows that the calls before it have left the queue. */
typedef struct olk_run_ahead {
    olk_device_event *markers[OLK_MARKERS]; /* a ring */
    int64_t recorded, passed;
    int calls; /* since the latest marker */
} olk_run_ahead;

bool olk_run_ahead_open(const olk_call *call);
void olk_run_ahead_close(olk_job *job);

/* Waits until the compute stream has room, and counts a call that is about to go on it. Returns olk_ok. */
bool olk_run_ahead_wait(const olk_call *call);

/* Works like OLK_DEVICE, for an entry that puts work on the compute stream. */
#define OLK_ENQUEUE(call, entry, ...) (olk_run_ahead_wait(call), OLK_DEVICE(call, entry, __VA_ARGS__))

/* For callers that cannot wait: counts `calls` and returns true, or returns false if there is no room yet. */
bool olk_run_ahead_try(const olk_call *call, olk_stream stream, int calls);

/* Counts an extra call, such as a timer's, whether there is room or not. */
void olk_run_ahead_count(olk_job *job, olk_stream stream);

/* Notes that the stream is empty. */
void olk_run_ahead_reset(olk_job *job, olk_stream stream);

#endif
