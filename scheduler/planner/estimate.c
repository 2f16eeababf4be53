#include "scheduler/planner/estimate.h"

#include <math.h>
#include <stdlib.h>

#include "scheduler/planner/pipeline_time.h"

/* The small all-reduces that end a step, which go up and down a tree of the ranks. */
#define VOTE_SECONDS 100e-6
#define VOTE_SECONDS_A_LEVEL 30e-6

olk_cost_model olk_plan_cost_model(const olk_plan *plan) {
    olk_cost_model cost_model = {.hardware = &plan->hardware};
    for (int kind = 0; kind < OLK_COST_KINDS; kind++)
        cost_model.slowness[kind] = 1;
    return cost_model;
}

bool olk_layout_fits(const olk_plan *plan, const olk_candidate_layout *layout) {
    return layout->peak_bytes <= plan->hardware.memory;
}

/* The first stage with the same number and cost of blocks, whose dry run can stand for this one's. The first
 * and last stages always need dry runs of their own. */
static int first_alike(const olk_stage_summary *summaries, int stages, int stage) {
    for (int other = 1; other < stage && stage < stages - 1; other++)
        if (summaries[other].blocks == summaries[stage].blocks &&
            summaries[other].cost == summaries[stage].cost)
            return other;
    return stage;
}

static olk_status dry_run_stages(const olk_plan *plan, const olk_cost_model *cost_model,
                                 olk_candidate_layout *layout, olk_stage_summary *summaries,
                                 olk_stage_times *times, olk_error *error) {
    for (int stage = 0; stage < layout->config.pp && olk_layout_fits(plan, layout); stage++) {
        int alike = first_alike(summaries, layout->config.pp, stage);
        if (alike != stage) {
            times[stage] = times[alike];
            continue;
        }
        olk_dry_run_result result;
        if (olk_dry_run(plan, layout->config, stage, *cost_model, &result, stage == 0 ? summaries : NULL,
                        error) != OLK_OK)
            return error->kind;
        times[stage] = result.times;
        if (result.memory.peak > layout->peak_bytes) {
            layout->peak_bytes = result.memory.peak;
            layout->split = result.memory.peak_split;
        }
    }
    return OLK_OK;
}

/* With more threads than cores, the step takes at least as long as the cores need for all the ranks' work. */
static double seconds_on_shared_cores(const olk_plan *plan, const olk_stage_times *times, int stages,
                                      double micro_batches) {
    const olk_hardware *hardware = &plan->hardware;
    if (hardware->device != OLK_DEVICE_CPU)
        return 0;
    double busy = 0;
    for (int i = 0; i < stages; i++)
        busy += micro_batches * (times[i].forward + times[i].backward + 2 * times[i].p2p) + times[i].once;
    return busy / stages * fmin(plan->options.ranks, hardware->ranks_per_host) * hardware->threads /
           hardware->cores;
}

static olk_status time_step(const olk_plan *plan, const olk_stage_times *times, olk_candidate_layout *layout,
                            olk_error *error) {
    int stages = layout->config.pp, ranks = plan->options.ranks;
    double micro_batches =
        (double)olk_largest_share(plan, layout->config) / (double)layout->config.micro_batch;
    double seconds = 0;
    olk_status status = olk_pipeline_seconds(times, stages, micro_batches, &seconds, error);
    layout->step_seconds = fmax(seconds, seconds_on_shared_cores(plan, times, stages, micro_batches));
    if (ranks > 1)
        layout->step_seconds += VOTE_SECONDS + VOTE_SECONDS_A_LEVEL * ceil(log2(ranks));
    return status;
}

olk_status olk_estimate(const olk_plan *plan, olk_cost_model cost_model, olk_candidate_layout *layout,
                        olk_error *error) {
    layout->peak_bytes = 0;
    olk_stage_summary *summaries = calloc((size_t)layout->config.pp, sizeof *summaries);
    olk_stage_times *times = calloc((size_t)layout->config.pp, sizeof *times);
    if (!summaries || !times) {
        free(times);
        free(summaries);
        return olk_error_no_host_memory(error);
    }
    olk_status status = dry_run_stages(plan, &cost_model, layout, summaries, times, error);
    if (status == OLK_OK && olk_layout_fits(plan, layout))
        status = time_step(plan, times, layout, error);
    free(times);
    free(summaries);
    return status;
}
