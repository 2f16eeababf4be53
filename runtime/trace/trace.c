/* Names spans, and sends each to the right tracks, streams and profiler. */
#include "runtime/trace/trace.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/device/profiling.h"
#include "runtime/fs/io_watch.h"
#include "runtime/trace/launch_log.h"
#include "runtime/trace/timeline.h"

/* A rank that is killed loses no more of its trace than this. */
#define NANOSECONDS_BETWEEN_FLUSHES 50000000

static const char block_category[] = "block";

const char *olk_phase_name(olk_phase phase) {
    static const char *const names[OLK_PHASES] = {"other",     "data",    "forward",    "backward",
                                                  "optimizer", "waiting", "evaluating", "saving"};
    return (unsigned)phase < OLK_PHASES ? names[phase] : NULL;
}

static olk_span *innermost(const olk_job *job, olk_track_kind kind) {
    olk_track *track = &job->timeline->tracks[kind];
    return track->depth > 0 ? &track->open[track->depth - 1] : NULL;
}

static bool is_outside_step(olk_phase phase) {
    return phase == OLK_PHASE_EVALUATING || phase == OLK_PHASE_SAVING;
}

static bool times_streams(const olk_job *job) {
    return job->devices->profiling && job->timeline->timed;
}

static void start_range(const olk_job *job, olk_span *span) {
    span->has_range = job->devices->profiling != NULL;
    if (span->has_range)
        span->range = job->devices->profiling->range_start(span->name);
}

static void end_range(const olk_job *job, olk_span *span) {
    if (span->has_range)
        job->devices->profiling->range_end(span->range);
    span->has_range = false;
}

static void end_step(olk_job *job) {
    olk_span *step = innermost(job, OLK_TRACK_STEPS);
    if (!step)
        return;
    end_range(job, step);
    olk_track_timestamp(job, OLK_TRACK_STEPS, OLK_TIMESTAMP_END, NULL, olk_nanoseconds());
}

/* A step begins with its first work, since no call announces it. Loading a checkpoint may change its
 * number. */
static void be_in_step(olk_job *job) {
    olk_span *open = innermost(job, OLK_TRACK_STEPS);
    if (open && open->argument == job->step.index + 1)
        return;
    end_step(job);
    olk_span step = {.category = "step", .argument_name = "step", .argument = job->step.index + 1};
    snprintf(step.name, sizeof step.name, "step %" PRId64, step.argument);
    start_range(job, &step);
    olk_track_timestamp(job, OLK_TRACK_STEPS, OLK_TIMESTAMP_BEGIN, &step, olk_nanoseconds());
}

static void begin_span(olk_job *job, olk_span *span) {
    olk_timeline *timeline = job->timeline;
    if (timeline->tracks[OLK_TRACK_HOST].depth == OLK_SPAN_DEPTH) {
        timeline->hidden++;
        return;
    }
    const olk_span *outer = innermost(job, OLK_TRACK_HOST);
    if (outer && (span->phase == OLK_PHASE_OTHER || is_outside_step(outer->phase)))
        span->phase = outer->phase;
    if (job->tracing && span->phase != OLK_PHASE_WAITING && !is_outside_step(span->phase) && span->on_stream)
        be_in_step(job);
    span->on_stream &= times_streams(job);
    span->has_range = job->tracing && job->devices->profiling;
    if (span->has_range)
        job->devices->profiling->range_push(span->name);
    olk_track_timestamp(job, OLK_TRACK_HOST, OLK_TIMESTAMP_BEGIN, span, olk_nanoseconds());
    if (span->on_stream)
        olk_stream_timestamp(job, OLK_STREAM_COMPUTE, OLK_TIMESTAMP_BEGIN, span);
}

static void end_span(olk_job *job) {
    const olk_span *span = innermost(job, OLK_TRACK_HOST);
    bool is_block = span->category == block_category;
    if (span->on_stream)
        olk_stream_timestamp(job, OLK_STREAM_COMPUTE, OLK_TIMESTAMP_END, NULL);
    if (span->has_range)
        job->devices->profiling->range_pop();
    olk_track_timestamp(job, OLK_TRACK_HOST, OLK_TIMESTAMP_END, NULL, olk_nanoseconds());
    if (is_block)
        olk_timeline_add_memory(job);
    OLK_TRACED(job, tick(job));
}

static olk_span span_of(const olk_call *call, const char *category, olk_phase phase) {
    return (olk_span){.category = category,
                      .file = call->origin.file,
                      .line = call->origin.line,
                      .phase = phase,
                      .on_stream = true};
}

static const char *op_of(const olk_call *call) {
    return call->origin.op ? call->origin.op : "the library";
}

void olk_trace_phase(const olk_call *call, olk_phase phase, int64_t micro_batch) {
    olk_span span = span_of(call, "phase", phase);
    snprintf(span.name, sizeof span.name, "%s", olk_phase_name(phase));
    span.argument_name = micro_batch < 0 ? NULL : "micro_batch";
    span.argument = micro_batch;
    begin_span(call->job, &span);
}

void olk_trace_block(const olk_call *call, int index) {
    olk_span span = {.category = block_category, .on_stream = true};
    snprintf(span.name, sizeof span.name, "block %d", index);
    begin_span(call->job, &span);
}

void olk_trace_kernel(const olk_call *call, const char *kernel) {
    olk_span span = span_of(call, "op", OLK_PHASE_OTHER);
    const char *op = op_of(call);
    if (strncmp(op, "olk_", 4) == 0 && strcmp(op + 4, kernel) == 0)
        snprintf(span.name, sizeof span.name, "%s", op);
    else
        snprintf(span.name, sizeof span.name, "%s (%s)", op, kernel);
    begin_span(call->job, &span);
}

/* While the host waits for other ranks, timestamps on the stream measure how long that leaves the device
 * idle. */
void olk_trace_wait(const olk_call *call, bool for_device) {
    olk_span span = span_of(call, "wait", for_device ? OLK_PHASE_OTHER : OLK_PHASE_WAITING);
    span.on_stream = !for_device;
    snprintf(span.name, sizeof span.name, "wait%s in %s", for_device ? " for the device" : "", op_of(call));
    begin_span(call->job, &span);
}

/* Ends the library's innermost span, along with any that the caller left open inside it. */
void olk_trace_end(olk_job *job) {
    if (job->timeline->hidden > 0) {
        job->timeline->hidden--;
        return;
    }
    while (innermost(job, OLK_TRACK_HOST)) {
        bool is_callers = innermost(job, OLK_TRACK_HOST)->is_callers;
        end_span(job);
        if (!is_callers)
            return;
    }
}

void olk_trace_stall_begin(const olk_call *call) {
    const bool for_device = false;
    if (call->job->devices->profiling)
        olk_trace_wait(call, for_device);
}

void olk_trace_stall_end(olk_job *job) {
    if (job->devices->profiling)
        olk_trace_end(job);
}

void olk_span_begin_at(OLK_SITE, olk_job *job, const char *name, olk_phase phase) {
    olk_call call = OLK_CALL(job, "olk_span_begin");
    if (!name)
        olk_fail(&call, OLK_ERROR_ARGUMENT, "the span's name is NULL");
    if (!olk_phase_name(phase))
        olk_fail(&call, OLK_ERROR_ARGUMENT, "%d is not a phase", (int)phase);
    if (!job || !job->timeline)
        return;
    olk_span span = span_of(&call, "span", olk_phase_name(phase) ? phase : OLK_PHASE_OTHER);
    span.is_callers = true;
    snprintf(span.name, sizeof span.name, "%s", name ? name : "");
    begin_span(job, &span);
}

void olk_span_end(olk_job *job) {
    const olk_span *span = job && job->timeline ? innermost(job, OLK_TRACK_HOST) : NULL;
    if (span && job->timeline->hidden > 0)
        job->timeline->hidden--;
    else if (span && span->is_callers)
        end_span(job);
}

static void stamp_transfer(olk_job *job, olk_timestamp_kind kind) {
    const olk_span *span = &job->timeline->transfer;
    if (span->on_stream)
        olk_stream_timestamp(job, OLK_STREAM_COMM, kind, span);
    else
        olk_track_timestamp(job, OLK_TRACK_COMM, kind, span, olk_nanoseconds());
}

void olk_trace_transfer(const olk_call *call, const char *kind, const char *group, int64_t bytes) {
    olk_job *job = call->job;
    olk_trace_transfer_end(job);
    olk_span *span = &job->timeline->transfer;
    *span = span_of(call, "collective", OLK_PHASE_OTHER);
    snprintf(span->name, sizeof span->name, "%s (%s)", kind, group);
    span->argument_name = "bytes";
    span->argument = bytes;
    span->on_stream = times_streams(job);
    start_range(job, span);
    stamp_transfer(job, OLK_TIMESTAMP_BEGIN);
}

void olk_trace_transfer_end(olk_job *job) {
    olk_span *span = &job->timeline->transfer;
    if (!span->category)
        return;
    stamp_transfer(job, OLK_TIMESTAMP_END);
    end_range(job, span);
    span->category = NULL;
}

void olk_trace_step_end(olk_job *job) {
    end_step(job);
    olk_timeline_flush(job);
}

void olk_trace_tick(olk_job *job) {
    olk_timeline *timeline = job->timeline;
    bool is_news = job->error_agreed && !timeline->error_noted;
    timeline->error_noted = job->error_agreed;
    if (is_news) {
        olk_timeline_add_error(job);
        olk_trace_transfer_end(job);
    }
    if (!is_news && olk_nanoseconds() - timeline->flushed_at < NANOSECONDS_BETWEEN_FLUSHES)
        return;
    olk_timestamps_collect(job);
    olk_io_set_routine(true);
    olk_timeline_flush(job);
    olk_io_set_routine(false);
}

bool olk_timeline_open(const olk_call *call) {
    if (olk_ok(call) && !call->job->timeline)
        call->job->timeline = olk_host_allocate(call, 1, sizeof(olk_timeline));
    return olk_ok(call);
}

void olk_timeline_open_for_profiler(const olk_call *call) {
    olk_job *job = call->job;
    if (!olk_ok(call) || !job->devices->profiling || !job->devices->profiling->profiler_is_attached())
        return;
    if (olk_timeline_open(call))
        job->tracing = job->timeline->profiled = true;
}

void olk_timeline_close_file(olk_job *job) {
    olk_timeline *timeline = job->timeline;
    if (!timeline->file.path || timeline->file.descriptor < 0)
        return;
    olk_trace_transfer_end(job);
    olk_timestamps_collect(job);
    if (!job->failed)
        end_step(job);
    olk_timeline_flush(job);
    olk_trace_file_close(&timeline->file);
    job->tracing = timeline->profiled;
}

void olk_timeline_close(olk_job *job) {
    olk_timeline *timeline = job->timeline;
    if (!timeline)
        return;
    olk_trace_file_forget(&timeline->file);
    job->tracing = false;
    timeline->hidden = 0;
    while (innermost(job, OLK_TRACK_HOST))
        end_span(job);
    end_step(job);
    end_range(job, &timeline->transfer);
    olk_timestamps_close(job);
    olk_launch_log_close(job);
    free(timeline->waited);
    free(timeline);
    job->timeline = NULL;
}
