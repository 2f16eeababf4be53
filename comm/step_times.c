/* Sums the time that the ranks spend in each phase of a step, and aligns their clocks.
 *
 * No rank leaves a reduction before every other rank has entered it. Each vote therefore bounds the offset
 * between a rank's clock and rank 0's on both sides, with no extra message. */
#include "comm/step_times.h"

#include <math.h>
#include <string.h>

#include "comm/comm.h"
#include "comm/mpi/host_transfer.h"
#include "runtime/core/arithmetic.h"
#include "runtime/trace/timeline.h"
#include "runtime/trace/trace.h"

#define ALIGNING_ROUNDS 24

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

static bool check_outside_block(const olk_call *call) {
    if (olk_ok(call) && olk_in_block(call->job))
        olk_fail(call, OLK_ERROR_ARGUMENT, "a block cannot start or stop timing or tracing");
    return olk_ok(call);
}

bool olk_timing_pause(const olk_call *call) {
    if (!check_outside_block(call) || !olk_await(call, call->job->comm->queue.posted))
        return false;
    return olk_synchronise(call) && olk_host_barrier(call, OLK_AXIS_WORLD);
}

bool olk_timing_begin(const olk_call *call) {
    if (!check_outside_block(call) || !olk_timeline_open(call))
        return false;
    olk_job *job = call->job;
    olk_timeline *timeline = job->timeline;
    if (!timeline->waited)
        timeline->waited = olk_host_allocate(call, (size_t)job->ranks[OLK_AXIS_WORLD], sizeof(int64_t));
    if (!olk_timestamps_open(call) || !olk_timing_pause(call))
        return false;
    memset(timeline->spent, 0, sizeof timeline->spent);
    timeline->spent_until = olk_nanoseconds();
    timeline->timed = true;
    note_idle_streams(job);
    return true;
}

olk_status olk_timing_start_at(OLK_SITE, olk_job *job) {
    olk_call call = OLK_CALL(job, "olk_timing_start");
    return olk_vote_status(&call, olk_timing_begin(&call));
}

/* An offset of 0 is taken whenever the bounds allow it, because ranks on one host share a clock. */
bool olk_align_clocks(const olk_call *call) {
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
