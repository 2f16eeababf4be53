/* Partitioning the blocks into pipeline stages. The costliest stage sets the pipeline's pace, so a binary
 * search first finds the lowest possible limit on a stage's cost. Within that limit, each stage then takes
 * its fair share of the blocks that are left. */
#include <math.h>
#include <stdio.h>

#include "comm/comm.h"
#include "scheduler/model/model.h"

#define BISECTIONS 64
#define FNV_PRIME 0x100000001b3

/* The first block from which `stages` stages, each within the limit, could take all the rest. */
static int earliest_start(const olk_model *model, int stages, double limit) {
    int start = model->block_count;
    for (int stage = 0; stage < stages; stage++) {
        double load = 0;
        while (start > 0 && load + model->blocks[start - 1].cost <= limit) {
            start--;
            load += model->blocks[start].cost;
        }
    }
    return start;
}

static double cost_from(const olk_model *model, int first) {
    double total = 0;
    for (int block = model->block_count - 1; block >= first; block--)
        total += model->blocks[block].cost;
    return total;
}

static double lowest_limit(const olk_model *model, int stages) {
    double low = 0, high = cost_from(model, 0);
    for (int i = 0; i < BISECTIONS; i++) {
        double middle = low + (high - low) / 2;
        bool all_blocks_fit = earliest_start(model, stages, middle) == 0;
        if (all_blocks_fit)
            high = middle;
        else
            low = middle;
    }
    return high;
}

/* Where a block could go either way it goes to the later stage, which has fewer micro-batches in flight. */
static int end_of_stage(const olk_model *model, int start, int later_stages, double limit) {
    int earliest_end = earliest_start(model, later_stages, limit); /* the later stages can take no more */
    int latest_end = model->block_count - later_stages;            /* and each of them needs a block */
    double fair_share = cost_from(model, start) / (later_stages + 1);
    double load = model->blocks[start].cost;
    int end = start + 1;
    for (; end < latest_end; end++) {
        double with_next = load + model->blocks[end].cost;
        bool is_fairer = fabs(with_next - fair_share) < fabs(load - fair_share);
        if (end >= earliest_end && (with_next > limit || !is_fairer))
            break;
        load = with_next;
    }
    return end;
}

static bool refuse_stages(const olk_call *call, int blocks) {
    const olk_job *job = call->job;
    char sizes[256] = "1";
    size_t used = 1;
    for (int stages = 2; stages <= blocks && used < sizeof sizes - 16; stages++)
        if (job->ranks[OLK_AXIS_WORLD] / job->ranks[OLK_AXIS_TENSOR] % stages == 0)
            used += (size_t)snprintf(sizes + used, sizeof sizes - used, ", %d", stages);
    return olk_fail(call, OLK_ERROR_ARGUMENT,
                    "each of %d pipeline stages needs a block, and the model has %d; on these ranks the "
                    "stages can number %s",
                    job->ranks[OLK_AXIS_PIPELINE], blocks, sizes);
}

/* Ranks that measured their own costs could partition differently, and then a block would run
 * twice or never. */
static bool check_ranks_agree(const olk_call *call, const olk_model *model) {
    uint64_t key = 0;
    for (int block = 0; block < model->block_count; block++)
        key = key * FNV_PRIME + (uint64_t)model->blocks[block].stage;
    /* One reduction finds the largest key and, through the complement, the smallest. */
    int64_t largest[] = {(int64_t)key, (int64_t)~key};
    if (olk_host_reduce(call, OLK_AXIS_WORLD, largest, OLK_I64, 2, OLK_MAX) && largest[0] != ~largest[1])
        olk_fail(call, OLK_ERROR_MISMATCH,
                 "the ranks put the blocks on different stages: all must add the same blocks, and give "
                 "olk_model_set_block_cost the same costs");
    return olk_ok(call);
}

bool olk_partition_stages(const olk_call *call, olk_model *model) {
    int stages = call->job->ranks[OLK_AXIS_PIPELINE];
    if (stages > 1 && stages > model->block_count)
        return refuse_stages(call, model->block_count);
    double limit = lowest_limit(model, stages);
    int start = 0;
    for (int stage = 0; start < model->block_count; stage++) {
        int end = end_of_stage(model, start, stages - 1 - stage, limit);
        for (int block = start; block < end; block++)
            model->blocks[block].stage = stage;
        if (stage == call->job->rank[OLK_AXIS_PIPELINE]) {
            model->first_block = start;
            model->last_block = end - 1;
        }
        start = end;
    }
    if (stages == 1)
        return true;
    return check_ranks_agree(call, model);
}

int olk_model_block_stage(const olk_model *model, int block) {
    if (!model || !model->buckets || block < 0 || block >= model->block_count)
        return -1;
    return model->blocks[block].stage;
}
