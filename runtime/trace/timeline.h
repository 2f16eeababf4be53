/* A rank's timeline: tracks of nested spans for the trace, and the total time in each phase of a step. Times
 * are in nanoseconds on this rank's clock, unless a comment says otherwise. */
#ifndef OLK_RUNTIME_TRACE_TIMELINE_H
#define OLK_RUNTIME_TRACE_TIMELINE_H

#include "oarlock/trace.h"
#include "runtime/core/call.h"
#include "runtime/trace/trace_file.h"

#define OLK_PHASES (OLK_PHASE_SAVING + 1)
#define OLK_SPAN_DEPTH 16

typedef struct olk_span {
    char name[64];
    const char *category; /* a static string, as are `file` and `argument_name`, which may be NULL */
    const char *file;
    int line;
    const char *argument_name; /* the key of an optional number in the event's "args" */
    int64_t argument;
    olk_phase phase;
    bool is_callers; /* begun by olk_span_begin, and not by the library */
    bool on_stream;  /* also shown on the compute stream's track */
    bool has_range;  /* also a range in the vendor's profiler */
    uint64_t range;
    int64_t begun; /* on the trace's clock */
} olk_span;

typedef enum olk_track_kind {
    OLK_TRACK_STEPS,
    OLK_TRACK_HOST,
    OLK_TRACK_COMPUTE, /* unused where the host computes */
    OLK_TRACK_COMM,
    OLK_TRACKS
} olk_track_kind;

typedef struct olk_track {
    olk_span open[OLK_SPAN_DEPTH];
    int depth;
    int64_t latest; /* on the trace's clock */
} olk_track;

typedef enum olk_timestamp_kind {
    OLK_TIMESTAMP_BEGIN,
    OLK_TIMESTAMP_END,
    OLK_TIMESTAMP_IDLE /* the stream has nothing to do, so its clock can be set from the host's */
} olk_timestamp_kind;

/* The timestamps on a stream that the device is not yet known to have reached. */
typedef struct olk_timestamp_queue {
    struct olk_timestamp *ring;
    int64_t first, end;
    olk_device_event *reached; /* the timer of the last one that it has reached, or NULL */
    int64_t reached_at;
} olk_timestamp_queue;

/* When this rank entered a vote, and when it left. */
typedef struct olk_vote_times {
    int64_t entered, left;
} olk_vote_times;

typedef struct olk_launch_log {
    struct olk_logged_launch *entries;
    int count, made, capacity; /* the first `made` entries may have timers */
    bool recording;
    double began; /* when the last launch began, on the host's clock */
} olk_launch_log;

typedef struct olk_timeline {
    olk_track tracks[OLK_TRACKS];
    int hidden;        /* how many open spans on the host were nested too deeply to record */
    olk_span transfer; /* has a category only while a transfer is under way */
    olk_timestamp_queue timestamps[2];
    bool profiled; /* the vendor's profiler has been attached from the start */
    bool error_noted;
    olk_launch_log launches;

    bool timed;
    int64_t spent[OLK_PHASES], spent_until;
    olk_vote_times vote;              /* the latest vote */
    int64_t spent_by_all[OLK_PHASES]; /* summed over the ranks by that vote */
    int64_t *waited;                  /* each rank's waiting time, gathered by that vote */
    bool has_step;

    olk_trace_file file;
    int64_t origin; /* rank 0's time at the trace's start */
    int64_t offset; /* rank 0's clock minus this rank's */
    int64_t flushed_at;
} olk_timeline;

int64_t olk_nanoseconds(void);

/* Applies a timestamp to a track. Only OLK_TIMESTAMP_BEGIN needs a span. */
void olk_track_timestamp(olk_job *job, olk_track_kind kind, olk_timestamp_kind timestamp,
                         const olk_span *span, int64_t time);

/* Does the same at the time when the device reaches this point of a stream. Observing must not change a run,
 * so if the device refuses the timer, only the time is lost. */
void olk_stream_timestamp(olk_job *job, olk_stream stream, olk_timestamp_kind kind, const olk_span *span);

/* Applies the timestamps that the device has reached. */
void olk_timestamps_collect(olk_job *job);
bool olk_timestamps_open(const olk_call *call);
void olk_timestamps_close(olk_job *job);

/* Writes the metadata events that name this rank and its tracks. */
void olk_timeline_name(const olk_job *job, olk_trace_cell *names);

/* These do nothing without a trace file. A flush also writes the open spans, as far as they have got. */
void olk_timeline_add_memory(olk_job *job);
void olk_timeline_add_error(olk_job *job);
void olk_timeline_flush(olk_job *job);

#endif
