/* Sums the ranks' step times, aligns their clocks, and starts and stops a trace.
 *
 * No rank leaves a reduction before every other rank has entered it. Each vote therefore bounds the offset
 * between a rank's clock and rank 0's on both sides, with no extra message. */
#include "comm/step_times.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "comm/comm.h"
#include "comm/mpi/host_transfer.h"
#include "runtime/core/arithmetic.h"
#include "runtime/trace/timeline.h"
#include "runtime/trace/trace.h"

#define ALIGNING_ROUNDS 24
#define MIB ((int64_t)1 << 20)
#define RANK_BYTES (16 * MIB)
#define JOB_BYTES (256 * MIB)
#define MOST_RANK_BYTES (1024 * MIB)

/* Rank 0's times. They reach the other ranks through a sum to which those add zero. */
typedef struct root_times {
    int64_t entered; /* when it entered this vote */
    int64_t left;    /* when it left the previous one */
} root_times;

typedef struct offset_bounds {
    int64_t least, most;
} offset_bounds;

static olk_host_array array_of_times(root_times *times) {
    return (olk_host_array){times, OLK_I64, sizeof *times / sizeof(int64_t), OLK_SUM};
}

/* Runs the second half of a vote whose payload has `times` among its arrays, and narrows the bounds on the
 * clock's offset. */
static bool combine_and_compare_clocks(const olk_call *call, const olk_host_payload *payload,
                                       root_times *times, offset_bounds *bounds) {
    olk_timeline *timeline = call->job->timeline;
    int64_t entered = olk_nanoseconds();
    const olk_vote_times before = timeline->vote;
    *times = call->job->rank[OLK_AXIS_WORLD] == 0 ? (root_times){entered, before.left} : (root_times){0};
    if (!olk_host_combine(call, OLK_AXIS_WORLD, payload))
        return false;
    timeline->vote = (olk_vote_times){entered, olk_nanoseconds()};
    if (times->entered - timeline->vote.left > bounds->least)
        bounds->least = times->entered - timeline->vote.left;
    if (before.left && times->left - before.entered < bounds->most)
        bounds->most = times->left - before.entered;
    return true;
}

static void note_idle_streams(olk_job *job) {
    if (!job->devices->profiling) {
        olk_track_timestamp(job, OLK_TRACK_HOST, OLK_TIMESTAMP_IDLE, NULL, olk_nanoseconds());
        return;
    }
    olk_timestamps_collect(job);
    if (job->timeline->timestamps[OLK_STREAM_COMM].end == 0 && !job->timeline->transfer.category &&
        job->tracing)
        olk_stream_timestamp(job, OLK_STREAM_COMM, OLK_TIMESTAMP_IDLE, NULL);
    olk_stream_timestamp(job, OLK_STREAM_COMPUTE, OLK_TIMESTAMP_IDLE, NULL);
}

/* The times are read after the rendezvous, so that the wait for a straggler counts in this step. */
static bool vote_with_times(const olk_call *call, olk_host_array tally, olk_host_array peak) {
    olk_timeline *timeline = call->job->timeline;
    int64_t spent[OLK_PHASES], sums[OLK_PHASES];
    root_times times;
    const olk_host_array arrays[] = {
        tally, peak, {sums, OLK_I64, OLK_PHASES, OLK_SUM}, array_of_times(&times)};
    const olk_host_payload payload = {.arrays = arrays,
                                      .array_count = COUNT_OF(arrays),
                                      .mine = &spent[OLK_PHASE_WAITING],
                                      .all = timeline->waited,
                                      .entry_bytes = sizeof *spent};
    if (!olk_host_rendezvous(call, OLK_AXIS_WORLD, &payload))
        return false;
    note_idle_streams(call->job);
    memcpy(spent, timeline->spent, sizeof spent);
    memcpy(sums, spent, sizeof spent);
    offset_bounds bounds = {INT64_MIN, INT64_MAX};
    if (!combine_and_compare_clocks(call, &payload, &times, &bounds))
        return false;

    for (int phase = 0; phase < OLK_PHASES; phase++)
        timeline->spent[phase] -= spent[phase];
    memcpy(timeline->spent_by_all, sums, sizeof sums);
    timeline->has_step = true;
    /* Clocks drift. The offset is corrected as soon as it would put an effect before its cause. */
    timeline->offset = olk_clamp(timeline->offset, bounds.least, bounds.most);
    return true;
}

bool olk_vote_on_step(const olk_call *call, double *tally, int64_t count, int64_t *peak_bytes) {
    const olk_job *job = call->job;
    *peak_bytes = job->pool.usage.peak;
    const olk_host_array arrays[] = {{tally, OLK_F64, count, OLK_SUM}, {peak_bytes, OLK_I64, 1, OLK_MAX}};
    if (job->timeline && job->timeline->timed)
        return vote_with_times(call, arrays[0], arrays[1]);
    const olk_host_payload payload = {.arrays = arrays, .array_count = COUNT_OF(arrays)};
    return olk_host_rendezvous(call, OLK_AXIS_WORLD, &payload) &&
           olk_host_combine(call, OLK_AXIS_WORLD, &payload);
}

double olk_timing_mean(const olk_job *job, olk_phase phase) {
    if (!job || !job->timeline || !job->timeline->has_step || !olk_phase_name(phase))
        return NAN;
    return 1e-9 * (double)job->timeline->spent_by_all[phase] / job->ranks[OLK_AXIS_WORLD];
}

double olk_timing_waited(const olk_job *job, int rank) {
    if (!job || !job->timeline || !job->timeline->has_step || rank < 0 || rank >= job->ranks[OLK_AXIS_WORLD])
        return NAN;
    return 1e-9 * (double)job->timeline->waited[rank];
}

static bool check_between_calls(const olk_call *call) {
    if (olk_ok(call) && olk_in_block(call->job))
        olk_fail(call, OLK_ERROR_ARGUMENT, "a block cannot start or stop timing or tracing");
    return olk_ok(call);
}

/* Waits until both streams are idle, and then votes. */
static bool pause_together(const olk_call *call) {
    if (!olk_ok(call) || !olk_await(call, call->job->comm->queue.posted))
        return false;
    return olk_synchronise(call) && olk_host_barrier(call, OLK_AXIS_WORLD);
}

static bool start_timing(const olk_call *call) {
    if (!check_between_calls(call) || !olk_timeline_open(call))
        return false;
    olk_job *job = call->job;
    olk_timeline *timeline = job->timeline;
    if (!timeline->waited)
        timeline->waited = olk_host_allocate(call, (size_t)job->ranks[OLK_AXIS_WORLD], sizeof(int64_t));
    if (!olk_timestamps_open(call) || !pause_together(call))
        return false;
    memset(timeline->spent, 0, sizeof timeline->spent);
    timeline->spent_until = olk_nanoseconds();
    timeline->timed = true;
    note_idle_streams(job);
    return true;
}

olk_status olk_timing_start_at(OLK_SITE, olk_job *job) {
    olk_call call = OLK_CALL(job, "olk_timing_start");
    return olk_vote_status(&call, start_timing(&call));
}

/* An offset of 0 is taken whenever the bounds allow it, because ranks on one host share a clock. */
static bool align_clocks(const olk_call *call) {
    olk_timeline *timeline = call->job->timeline;
    offset_bounds bounds = {INT64_MIN, INT64_MAX};
    timeline->vote = (olk_vote_times){0};
    root_times times;
    const olk_host_array array = array_of_times(&times);
    const olk_host_payload payload = {.arrays = &array, .array_count = 1};
    for (int round = 0; round < ALIGNING_ROUNDS; round++) {
        if (!olk_host_rendezvous(call, OLK_AXIS_WORLD, &payload))
            return false;
        if (!combine_and_compare_clocks(call, &payload, &times, &bounds))
            return false;
    }
    timeline->offset = bounds.least <= 0 && bounds.most >= 0 ? 0 : bounds.least / 2 + bounds.most / 2;
    timeline->origin = times.entered;
    return true;
}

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

/* All ranks use rank 0's region size. Spans that are already open begin where the trace does. */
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
    if (!align_clocks(call)) {
        olk_trace_file_close(&file);
        olk_trace_file_forget(&file);
        /* An earlier trace is emptied and not removed, which keeps its permissions and any link to it. */
        if (created && (is_new || truncate(path, 0) != 0))
            remove(path);
        return false;
    }
    olk_timestamps_collect(job);
    for (olk_track *track = timeline->tracks; track < timeline->tracks + OLK_TRACKS; track++)
        for (track->latest = 0; track->latest < track->depth; track->latest++)
            track->open[track->latest].begun = track->latest;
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
    return olk_vote_status(&call, path && start_timing(&call) && open_file(&call, path, region_bytes));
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
    if (!check_between_calls(&call) || !pause_together(&call))
        return olk_call_status(&call);
    if (!job->timeline || !job->timeline->file.path)
        return olk_vote_status(&call, true);
    olk_trace_leave(job);
    if (!olk_host_barrier(&call, OLK_AXIS_WORLD))
        return olk_call_status(&call);
    olk_trace_finish(job);
    if (job->timeline->file.error.kind != OLK_OK)
        olk_fail_with(&call, &job->timeline->file.error);
    return olk_vote_status(&call, olk_host_barrier(&call, OLK_AXIS_WORLD));
}
