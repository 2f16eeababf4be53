/* Measures times on a device's streams. A timestamp is a timer event in the stream, which is read once the
 * device has passed it. Each is measured from the previous one. So that the two clocks cannot drift apart,
 * the result is clamped between the host's times of recording the timer and of reading it. */
#include <stdlib.h>

#include "runtime/core/arithmetic.h"
#include "runtime/core/job.h"
#include "runtime/device/profiling.h"
#include "runtime/trace/timeline.h"

/* This is many times the number of calls by which the host may run ahead of a stream. */
#define MOST_TIMESTAMPS 8192
#define TIMESTAMPS_BETWEEN_COLLECTIONS 256

typedef struct olk_timestamp {
    olk_timestamp_kind kind;
    olk_span span;
    olk_device_event *timer; /* stays in its slot of the ring, to be reused */
    bool recorded;
    int64_t recorded_at;
} olk_timestamp;

bool olk_timestamps_open(const olk_call *call) {
    olk_timestamp_queue *timestamps = call->job->timeline->timestamps;
    for (int i = 0; i < 2 && call->job->devices->profiling; i++)
        if (!timestamps[i].ring)
            timestamps[i].ring = olk_host_allocate(call, MOST_TIMESTAMPS, sizeof(olk_timestamp));
    return olk_ok(call);
}

void olk_timestamps_close(olk_job *job) {
    for (olk_timestamp_queue *timestamps = job->timeline->timestamps;
         timestamps < job->timeline->timestamps + 2; timestamps++) {
        for (int i = 0; timestamps->ring && i < MOST_TIMESTAMPS; i++)
            if (timestamps->ring[i].timer)
                job->devices->event_destroy(&job->device, timestamps->ring[i].timer);
        if (timestamps->reached)
            job->devices->event_destroy(&job->device, timestamps->reached);
        free(timestamps->ring);
    }
}

/* Returns false if the device has not reached the timer yet. */
static bool read_timer(olk_job *job, olk_timestamp_queue *timestamps, olk_timestamp *timestamp) {
    double seconds = 0;
    olk_result result = job->devices->profiling->timer_elapsed(
        &job->device, timestamps->reached ? timestamps->reached : timestamp->timer, timestamp->timer,
        &seconds);
    if (result != OLK_DONE)
        return result == OLK_FAILED;
    if (timestamp->kind == OLK_TIMESTAMP_IDLE)
        timestamps->reached_at = timestamp->recorded_at;
    else
        timestamps->reached_at = olk_clamp(timestamps->reached_at + (int64_t)(1e9 * seconds),
                                           timestamp->recorded_at, olk_nanoseconds());
    olk_device_event *spare = timestamps->reached;
    timestamps->reached = timestamp->timer;
    timestamp->timer = spare;
    return true;
}

static void apply_first(olk_job *job, olk_stream stream) {
    olk_timestamp_queue *timestamps = &job->timeline->timestamps[stream];
    const olk_timestamp *timestamp = &timestamps->ring[timestamps->first++ % MOST_TIMESTAMPS];
    olk_track_timestamp(job, stream == OLK_STREAM_COMPUTE ? OLK_TRACK_COMPUTE : OLK_TRACK_COMM,
                        timestamp->kind, &timestamp->span, timestamps->reached_at);
    /* Going back to the start of the ring means that a stream which keeps up needs only a few timers. */
    if (timestamps->first == timestamps->end)
        timestamps->first = timestamps->end = 0;
}

void olk_timestamps_collect(olk_job *job) {
    for (olk_stream stream = 0; stream < 2 && !job->failed; stream++) {
        olk_timestamp_queue *timestamps = &job->timeline->timestamps[stream];
        while (timestamps->first < timestamps->end) {
            olk_timestamp *timestamp = &timestamps->ring[timestamps->first % MOST_TIMESTAMPS];
            if (timestamp->recorded && !read_timer(job, timestamps, timestamp))
                break;
            apply_first(job, stream);
        }
    }
}

static bool record_timer(olk_job *job, olk_stream stream, olk_timestamp *timestamp) {
    if (job->failed) /* after an error the driver may never return */
        return false;
    if (!timestamp->timer &&
        job->devices->profiling->timer_create(&job->device, &timestamp->timer) != OLK_DONE)
        return false;
    return job->devices->event_record(&job->device, timestamp->timer, stream) == OLK_DONE;
}

void olk_stream_timestamp(olk_job *job, olk_stream stream, olk_timestamp_kind kind, const olk_span *span) {
    olk_timestamp_queue *timestamps = &job->timeline->timestamps[stream];
    if ((timestamps->end + 1) % TIMESTAMPS_BETWEEN_COLLECTIONS == 0)
        olk_timestamps_collect(job);
    if (timestamps->end - timestamps->first == MOST_TIMESTAMPS)
        apply_first(job, stream);
    olk_timestamp *timestamp = &timestamps->ring[timestamps->end++ % MOST_TIMESTAMPS];
    timestamp->kind = kind;
    if (span)
        timestamp->span = *span;
    timestamp->recorded_at = olk_nanoseconds();
    olk_run_ahead_count(job, stream);
    timestamp->recorded = record_timer(job, stream, timestamp);
}
