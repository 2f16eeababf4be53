/* Keeps the open spans of each track, and writes them as events in Chrome's trace format. */
#include "runtime/trace/timeline.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "runtime/core/arithmetic.h"
#include "runtime/core/job.h"
#include "runtime/core/wait.h"

/* Events on a track are at least this far apart. Viewers parse times as decimals, and rounding must never
 * make a span outlast the one around it. */
#define LEAST_NANOSECONDS 10

#define TIME "%" PRId64 ".%03d"
#define MICROSECONDS(nanoseconds) (nanoseconds) / 1000, (int)((nanoseconds) % 1000)

int64_t olk_nanoseconds(void) {
    return (int64_t)(1e9 * olk_now());
}

static int rank_of(const olk_job *job) {
    return job->rank[OLK_AXIS_WORLD];
}

/* A trace viewer shows a rank as a process and a track as a thread, and no two of those may share a
 * number. */
static int thread_of(const olk_job *job, olk_track_kind kind) {
    return job->ranks[OLK_AXIS_WORLD] + rank_of(job) * OLK_TRACKS + (int)kind;
}

static int64_t next_time(const olk_timeline *timeline, const olk_track *track, int64_t time) {
    return olk_max_i64(time + timeline->offset - timeline->origin, track->latest + LEAST_NANOSECONDS);
}

typedef enum span_state {
    FINISHED,
    STILL_OPEN
} span_state;

static void describe_span(const olk_job *job, olk_track_kind kind, const olk_span *span, int64_t ended,
                          span_state state, olk_trace_cell *cell) {
    char name[3 * sizeof span->name], details[400] = "";
    olk_trace_escape(name, sizeof name, span->name);
    int used = 0;
    if (span->file) {
        const char *slash = strrchr(span->file, '/');
        char file[200];
        olk_trace_escape(file, sizeof file, slash ? slash + 1 : span->file);
        used += sprintf(details + used, ",\"at\":\"%s:%d\"", file, span->line);
    }
    if (span->argument_name)
        used += sprintf(details + used, ",\"%s\":%" PRId64, span->argument_name, span->argument);
    if (state == STILL_OPEN)
        used += sprintf(details + used, ",\"unfinished\":true");
    const char *without_first_comma = used > 0 ? details + 1 : details;
    olk_trace_cell_add(cell,
                       "{\"name\":\"%s\",\"cat\":\"%s\",\"ph\":\"X\",\"pid\":%d,\"tid\":%d,\"ts\":" TIME
                       ",\"dur\":" TIME ",\"args\":{%s}}",
                       name, span->category, rank_of(job), thread_of(job, kind), MICROSECONDS(span->begun),
                       MICROSECONDS(ended - span->begun), without_first_comma);
}

/* A cell is written as soon as it is full. It may hold the end of a span that the file still shows as open,
 * so the open spans are then written again too. */
static void add_event(olk_job *job, olk_trace_cell *event) {
    olk_trace_file *file = &job->timeline->file;
    int64_t cells_filled = file->cells_filled;
    olk_trace_file_add(file, event);
    if (file->cells_filled != cells_filled)
        olk_timeline_flush(job);
}

static void spend_until(olk_timeline *timeline, const olk_track *track, int64_t time) {
    if (time <= timeline->spent_until)
        return;
    olk_phase phase = track->depth > 0 ? track->open[track->depth - 1].phase : OLK_PHASE_OTHER;
    timeline->spent[phase] += time - timeline->spent_until;
    timeline->spent_until = time;
}

void olk_track_timestamp(olk_job *job, olk_track_kind kind, olk_timestamp_kind timestamp,
                         const olk_span *span, int64_t time) {
    olk_timeline *timeline = job->timeline;
    olk_track *track = &timeline->tracks[kind];
    if (kind == (job->devices->profiling ? OLK_TRACK_COMPUTE : OLK_TRACK_HOST))
        spend_until(timeline, track, time);
    track->latest = next_time(timeline, track, time);
    if (timestamp == OLK_TIMESTAMP_BEGIN && track->depth < OLK_SPAN_DEPTH) {
        track->open[track->depth] = *span;
        track->open[track->depth++].begun = track->latest;
    } else if (timestamp == OLK_TIMESTAMP_END && track->depth > 0) {
        track->depth--;
        if (!timeline->file.path)
            return;
        olk_trace_cell event;
        event.used = 0;
        describe_span(job, kind, &track->open[track->depth], track->latest, FINISHED, &event);
        add_event(job, &event);
    }
}

void olk_timeline_name(const olk_job *job, olk_trace_cell *names) {
    static const char *const on_host[OLK_TRACKS] = {"steps", "compute", NULL, "communication"};
    static const char *const on_gpu[OLK_TRACKS] = {"steps", "host", "compute stream", "communication stream"};
    const char *const *tracks = job->devices->profiling ? on_gpu : on_host;
    char host[3 * sizeof job->host];
    olk_trace_escape(host, sizeof host, job->host);
#define METADATA(name, value)                                                                                \
    "{\"name\":\"" name "\",\"ph\":\"M\",\"pid\":%d,\"tid\":%d,\"args\":{" value "}}"
    int rank = rank_of(job), first = thread_of(job, 0);
    olk_trace_cell_add(names, METADATA("process_name", "\"name\":\"rank %d (%s)\""), rank, first, rank, host);
    olk_trace_cell_add(names, METADATA("process_sort_index", "\"sort_index\":%d"), rank, first, rank);
    for (int i = 0; i < OLK_TRACKS; i++) {
        if (!tracks[i])
            continue;
        olk_trace_cell_add(names, METADATA("thread_name", "\"name\":\"%s\""), rank, first + i, tracks[i]);
        olk_trace_cell_add(names, METADATA("thread_sort_index", "\"sort_index\":%d"), rank, first + i, i);
    }
#undef METADATA
}

static int64_t host_time(olk_timeline *timeline) {
    olk_track *host = &timeline->tracks[OLK_TRACK_HOST];
    host->latest = next_time(timeline, host, olk_nanoseconds());
    return host->latest;
}

void olk_timeline_add_memory(olk_job *job) {
    if (!job->timeline->file.path)
        return;
    int64_t now = host_time(job->timeline);
    olk_trace_cell event;
    event.used = 0;
    olk_trace_cell_add(&event,
                       "{\"name\":\"tensor memory\",\"ph\":\"C\",\"pid\":%d,\"tid\":%d,\"ts\":" TIME
                       ",\"args\":{\"bytes\":%" PRId64 "}}",
                       rank_of(job), thread_of(job, OLK_TRACK_HOST), MICROSECONDS(now),
                       job->pool.usage.in_use);
    add_event(job, &event);
}

void olk_timeline_add_error(olk_job *job) {
    if (!job->timeline->file.path)
        return;
    int64_t now = host_time(job->timeline);
    char text[OLK_ERROR_TEXT_SIZE], escaped[OLK_ERROR_TEXT_SIZE];
    olk_error_format(&job->error, text, sizeof text);
    olk_trace_escape(escaped, sizeof escaped, text);
    olk_trace_cell event = {0};
    olk_trace_cell_add(&event,
                       "{\"name\":\"error: %s\",\"cat\":\"error\",\"ph\":\"i\",\"s\":\"t\",\"pid\":%d,"
                       "\"tid\":%d,\"ts\":" TIME ",\"args\":{\"rank\":%d,\"message\":\"%s\"}}",
                       olk_status_name(job->error.kind), rank_of(job), thread_of(job, OLK_TRACK_HOST),
                       MICROSECONDS(now), job->error.rank, escaped);
    add_event(job, &event);
}

void olk_timeline_flush(olk_job *job) {
    olk_timeline *timeline = job->timeline;
    timeline->flushed_at = olk_nanoseconds();
    if (!timeline->file.path)
        return;
    olk_trace_cell open_spans = {0};
    for (olk_track_kind kind = 0; kind < OLK_TRACKS; kind++) {
        const olk_track *track = &timeline->tracks[kind];
        int64_t ended = next_time(timeline, track, timeline->flushed_at);
        for (int i = track->depth - 1; i >= 0; i--, ended += LEAST_NANOSECONDS)
            describe_span(job, kind, &track->open[i], ended, STILL_OPEN, &open_spans);
    }
    olk_trace_file_flush(&timeline->file, &open_spans);
}
