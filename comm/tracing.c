/* Starts and stops a trace on all ranks together. Each rank writes its own region of one shared file. */
#include "comm/tracing.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "comm/comm.h"
#include "comm/step_times.h"
#include "runtime/core/arithmetic.h"
#include "runtime/trace/timeline.h"
#include "runtime/trace/trace.h"

/* By default each rank's region has RANK_BYTES, or less if the whole file would then exceed JOB_BYTES. */
#define MIB ((int64_t)1 << 20)
#define RANK_BYTES (16 * MIB)
#define JOB_BYTES (256 * MIB)
#define MOST_RANK_BYTES (1024 * MIB)

static int64_t bytes_of_region(const olk_call *call, const olk_trace_options *given) {
    olk_trace_options options = OLK_TRACE_OPTIONS_INIT;
    if (!olk_read_options(call, &options, given))
        return 0;
    int64_t share = JOB_BYTES / call->job->ranks[OLK_AXIS_WORLD], bytes = options.rank_bytes;
    if (bytes == 0)
        bytes = olk_clamp(share, MIB, RANK_BYTES);
    if (bytes < OLK_TRACE_REGION_UNIT || bytes > MOST_RANK_BYTES)
        olk_fail(call, OLK_ERROR_ARGUMENT,
                 "rank_bytes is %" PRId64 ", but must be 0, or from 64 KiB to 1 GiB", bytes);
    return bytes / OLK_TRACE_REGION_UNIT * OLK_TRACE_REGION_UNIT;
}

/* Spans that are already open begin where the trace does, a nanosecond apart so that they nest. */
static void restart_open_spans(olk_track *track) {
    for (int i = 0; i < track->depth; i++)
        track->open[i].begun = i;
    track->latest = track->depth;
}

/* All ranks use rank 0's region size. */
static bool open_file(const olk_call *call, const char *path, int64_t region_bytes) {
    olk_job *job = call->job;
    olk_timeline *timeline = job->timeline;
    int rank = job->rank[OLK_AXIS_WORLD];
    struct {
        int64_t stamp, region_bytes;
    } shared = {.region_bytes = region_bytes};
    olk_error error;
    struct stat about;
    bool is_new = rank == 0 && (lstat(path, &about) != 0 || about.st_size == 0);
    bool created = rank == 0 && olk_trace_file_create(path, &shared.stamp, &error) == OLK_OK;
    if (rank == 0 && !created)
        olk_fail_with(call, &error);
    olk_trace_file file = {.descriptor = -1};
    olk_trace_cell names = {0};
    olk_timeline_name(job, &names);
    if (olk_host_broadcast(call, OLK_AXIS_WORLD, &shared, sizeof shared, 0) &&
        olk_trace_file_open(&file, path, shared.stamp, rank, job->ranks[OLK_AXIS_WORLD], shared.region_bytes,
                            &names, olk_job_progress(job)) != OLK_OK)
        olk_fail_with(call, &file.error);
    if (!olk_align_clocks(call)) {
        olk_trace_file_close(&file);
        olk_trace_file_forget(&file);
        /* An earlier trace is emptied and not removed, which keeps its permissions and any link to it. */
        if (created && (is_new || truncate(path, 0) != 0))
            remove(path);
        return false;
    }
    olk_timestamps_collect(job);
    for (int kind = 0; kind < OLK_TRACKS; kind++)
        restart_open_spans(&timeline->tracks[kind]);
    timeline->file = file;
    job->tracing = true;
    return true;
}

olk_status olk_trace_start_at(OLK_SITE, olk_job *job, const char *path, const olk_trace_options *options) {
    olk_call call = OLK_CALL(job, "olk_trace_start");
    int64_t region_bytes = olk_ok(&call) ? bytes_of_region(&call, options) : 0;
    if (!path)
        olk_fail(&call, OLK_ERROR_ARGUMENT, "the path is NULL");
    if (olk_ok(&call) && job->timeline && job->timeline->file.path)
        olk_fail(&call, OLK_ERROR_ARGUMENT, "the job has a trace already, in %.900s: stop that one first",
                 job->timeline->file.path);
    return olk_vote_status(&call, path && olk_timing_begin(&call) && open_file(&call, path, region_bytes));
}

void olk_trace_collective(const olk_call *call, olk_axis axis, const olk_transfer *transfer) {
    static const char *const kinds[] = {"all-reduce", "reduce-scatter", "all-gather",
                                        "broadcast",  "all-to-all",     "exchange"};
    olk_transfer_kind kind = transfer->kind;
    int64_t count = transfer->count;
    if (kind == OLK_EXCHANGE)
        count += transfer->receive_count;
    else if (kind == OLK_REDUCE_SCATTER || kind == OLK_ALL_GATHER || kind == OLK_ALL_TO_ALL)
        count *= call->job->ranks[axis];
    olk_trace_transfer(call, kinds[kind], axis < OLK_AXIS_WORLD ? olk_axis_name(axis) : "world",
                       count * (int64_t)olk_dtype_size(transfer->dtype));
}

void olk_trace_leave(olk_job *job) {
    if (job->timeline)
        olk_timeline_close_file(job);
}

void olk_trace_finish(olk_job *job) {
    if (!job->timeline || !job->timeline->file.path)
        return;
    if (job->rank[OLK_AXIS_WORLD] == 0)
        olk_trace_file_compact(&job->timeline->file, olk_job_progress(job));
    olk_trace_file_forget(&job->timeline->file);
}

olk_status olk_trace_stop_at(OLK_SITE, olk_job *job) {
    olk_call call = OLK_CALL(job, "olk_trace_stop");
    bool paused = olk_timing_pause(&call);
    if (!paused || !job->timeline || !job->timeline->file.path)
        return olk_vote_status(&call, paused);
    olk_trace_leave(job);
    if (!olk_host_barrier(&call, OLK_AXIS_WORLD))
        return olk_call_status(&call);
    olk_trace_finish(job);
    if (job->timeline->file.error.kind != OLK_OK)
        olk_fail_with(&call, &job->timeline->file.error);
    return olk_vote_status(&call, olk_host_barrier(&call, OLK_AXIS_WORLD));
}
