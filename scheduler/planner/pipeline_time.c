#include "scheduler/planner/pipeline_time.h"

#include <math.h>
#include <stdlib.h>

#include "scheduler/pipeline/schedules.h"

/* After this many micro-batches for each stage, every one more takes as long as the slowest stage does. */
#define SIMULATED_FOR_A_STAGE 2

typedef struct stage_clock {
    olk_pipeline_schedule schedule;
    const olk_stage_times *times;
    int next; /* action */
    double now;
} stage_clock;

static bool is_at(const stage_clock *stage, olk_pipeline_action_kind kind) {
    return stage->next < stage->schedule.count && stage->schedule.actions[stage->next].kind == kind;
}

static void run_passes(stage_clock *stage) {
    for (; is_at(stage, OLK_FORWARD) || is_at(stage, OLK_BACKWARD); stage->next++)
        stage->now += is_at(stage, OLK_FORWARD) ? stage->times->forward : stage->times->backward;
}

/* If both neighbours have come to their send and receive, does that and the passes that follow it. */
static bool exchange(stage_clock *earlier, stage_clock *later) {
    if (!is_at(earlier, OLK_P2P_WITH_NEXT) || !is_at(later, OLK_P2P_WITH_PREVIOUS))
        return false;
    earlier->now = fmax(earlier->now, later->now) + fmax(earlier->times->p2p, later->times->p2p);
    later->now = earlier->now;
    earlier->next++;
    later->next++;
    run_passes(earlier);
    run_passes(later);
    return true;
}

static double simulate(stage_clock *clocks, int stages) {
    run_passes(&clocks[0]);
    for (bool moved = true; moved;) {
        moved = false;
        for (int i = 0; i + 1 < stages; i++)
            if (exchange(&clocks[i], &clocks[i + 1]))
                moved = true;
    }
    double end = 0;
    for (int i = 0; i < stages; i++)
        end = fmax(end, clocks[i].now + clocks[i].times->once);
    return end;
}

static int neighbors_of(int stage, int stages) {
    if (stages == 1)
        return 0;
    return stage == 0 || stage == stages - 1 ? 1 : 2;
}

static double slowest_pace(const olk_stage_times *times, int stages) {
    double pace = 0;
    for (int i = 0; i < stages; i++)
        pace = fmax(pace, times[i].forward + times[i].backward + neighbors_of(i, stages) * times[i].p2p);
    return pace;
}

olk_status olk_pipeline_seconds(const olk_stage_times *times, int stages, double micro_batches,
                                double *seconds, olk_error *error) {
    olk_job_options options = OLK_JOB_OPTIONS_INIT;
    options.device = OLK_DEVICE_META;
    const olk_call call = {.job = olk_job_create(&options, error), .origin = {.op = "olk_plan_create"}};
    if (!call.job)
        return error->kind;
    double simulated = fmin(ceil(micro_batches), SIMULATED_FOR_A_STAGE * stages);
    stage_clock *clocks = olk_host_allocate(&call, (size_t)stages, sizeof *clocks);
    for (int i = 0; clocks && i < stages; i++) {
        clocks[i] =
            (stage_clock){.schedule = {.stage = i, .stages = stages, .micro_batches = (int64_t)simulated},
                          .times = &times[i]};
        olk_schedule_1f1b(&call, &clocks[i].schedule);
    }
    if (clocks && olk_ok(&call))
        *seconds = simulate(clocks, stages) + (micro_batches - simulated) * slowest_pace(times, stages);
    for (int i = 0; clocks && i < stages; i++)
        free(clocks[i].schedule.actions);
    free(clocks);
    return olk_job_destroy(call.job, error);
}
