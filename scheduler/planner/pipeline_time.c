#include "scheduler/planner/pipeline_time.h"

#include <math.h>
#include <stdlib.h>

#include "scheduler/pipeline/schedules.h"

/* After this many micro-batches for each stage, every one more takes as long as the slowest stage does. */
#define FOLLOWED_FOR_A_STAGE 2

typedef struct stage_clock {
    olk_pipeline_schedule table;
    const olk_stage_times *times;
    int next; /* action */
    double now;
} stage_clock;

static bool is_at(const stage_clock *stage, olk_action_kind kind) {
    return stage->next < stage->table.count && stage->table.actions[stage->next].kind == kind;
}

static void run_passes(stage_clock *stage) {
    for (; is_at(stage, OLK_FORWARD) || is_at(stage, OLK_BACKWARD); stage->next++)
        stage->now += is_at(stage, OLK_FORWARD) ? stage->times->forward : stage->times->backward;
}

static bool p2p(stage_clock *earlier, stage_clock *later) {
    if (!is_at(earlier, OLK_P2P_WITH_NEXT) || !is_at(later, OLK_P2P_WITH_PREVIOUS))
        return false;
    earlier->now = later->now = fmax(earlier->now, later->now) + fmax(earlier->times->p2p, later->times->p2p);
    earlier->next++;
    later->next++;
    run_passes(earlier);
    run_passes(later);
    return true;
}

static double follow(stage_clock *clocks, int stages) {
    run_passes(&clocks[0]);
    for (bool moved = true; moved;) {
        moved = false;
        for (int i = 0; i + 1 < stages; i++)
            moved |= p2p(&clocks[i], &clocks[i + 1]);
    }
    double end = 0;
    for (int i = 0; i < stages; i++)
        end = fmax(end, clocks[i].now + clocks[i].times->once);
    return end;
}

static double slowest_pace(const olk_stage_times *times, int stages) {
    double pace = 0;
    for (int i = 0; i < stages; i++)
        pace = fmax(pace, times[i].forward + times[i].backward + ((i > 0) + (i < stages - 1)) * times[i].p2p);
    return pace;
}

olk_status olk_pipeline_seconds(const olk_stage_times *times, int stages, double micro_batches,
                                double *seconds, olk_error *error) {
    olk_job_options options = OLK_JOB_OPTIONS_INIT;
    options.device = OLK_DEVICE_META;
    const olk_call call = {.job = olk_job_create(&options, error), .origin = {.op = "olk_plan_create"}};
    if (!call.job)
        return error->kind;
    double followed = fmin(ceil(micro_batches), FOLLOWED_FOR_A_STAGE * stages);
    stage_clock *clocks = olk_host_allocate(&call, (size_t)stages, sizeof *clocks);
    for (int i = 0; clocks && i < stages; i++) {
        clocks[i] = (stage_clock){{i, stages, .micro_batches = (int64_t)followed}, .times = &times[i]};
        olk_schedule_1f1b(&call, &clocks[i].table);
    }
    if (clocks && olk_ok(&call))
        *seconds = follow(clocks, stages) + (micro_batches - followed) * slowest_pace(times, stages);
    for (int i = 0; clocks && i < stages; i++)
        free(clocks[i].table.actions);
    free(clocks);
    return olk_job_destroy(call.job, error);
}
