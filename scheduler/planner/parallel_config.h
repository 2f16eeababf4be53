/* A parallel configuration, which the public API calls a layout, as one struct.
 *
 * Several public structs spell out some of its fields, and the functions here are the only conversions to and
 * from them. A new kind of parallelism is therefore one field, and one line in each conversion that has it.
 * This header needs only the public API, so that the trainer can share it with the planner. */
#ifndef OLK_SCHEDULER_PLANNER_PARALLEL_CONFIG_H
#define OLK_SCHEDULER_PLANNER_PARALLEL_CONFIG_H

#include "oarlock/plan.h"

/* In a request to the planner, any field may be OLK_PLAN_ANY. Data parallelism takes the remaining ranks. */
typedef struct olk_parallel_config {
    int tp;              /* tensor-parallel size */
    int pp;              /* pipeline-parallel size: the number of stages */
    int zero;            /* ZeRO stage, from 0 to 3 */
    int recompute;       /* 1 for activation checkpointing, else 0 */
    int64_t micro_batch; /* the most samples that a rank computes at once */
} olk_parallel_config;

/* A request that leaves every choice to the planner. */
#define OLK_PARALLEL_ANY                                                                                     \
    ((olk_parallel_config){.tp = OLK_PLAN_ANY,                                                               \
                           .pp = OLK_PLAN_ANY,                                                               \
                           .zero = OLK_PLAN_ANY,                                                             \
                           .recompute = OLK_PLAN_ANY,                                                        \
                           .micro_batch = OLK_PLAN_ANY})

/* What one rank runs in, with the micro-batch left open. */
#define OLK_PARALLEL_NONE                                                                                    \
    ((olk_parallel_config){.tp = 1, .pp = 1, .zero = 0, .recompute = 0, .micro_batch = OLK_PLAN_ANY})

/* Returns `request` with each OLK_PLAN_ANY replaced by the same field of `defaults`. */
static inline olk_parallel_config olk_parallel_with_defaults(olk_parallel_config request,
                                                             olk_parallel_config defaults) {
    return (olk_parallel_config){
        .tp = request.tp == OLK_PLAN_ANY ? defaults.tp : request.tp,
        .pp = request.pp == OLK_PLAN_ANY ? defaults.pp : request.pp,
        .zero = request.zero == OLK_PLAN_ANY ? defaults.zero : request.zero,
        .recompute = request.recompute == OLK_PLAN_ANY ? defaults.recompute : request.recompute,
        .micro_batch = request.micro_batch == OLK_PLAN_ANY ? defaults.micro_batch : request.micro_batch,
    };
}

/* Whether a request leaves every choice to the planner, except perhaps the micro-batch. */
static inline bool olk_parallel_is_open(olk_parallel_config request) {
    return request.tp == OLK_PLAN_ANY && request.pp == OLK_PLAN_ANY && request.zero == OLK_PLAN_ANY &&
           request.recompute == OLK_PLAN_ANY;
}

/* The data-parallel size on `ranks` ranks. */
static inline int olk_parallel_dp(olk_parallel_config config, int ranks) {
    return ranks / config.tp / config.pp;
}

/* What the planner is asked for. */

static inline olk_parallel_config olk_parallel_from_plan_options(const olk_plan_options *options) {
    return (olk_parallel_config){.tp = options->tensor_ranks,
                                 .pp = options->pipeline_ranks,
                                 .zero = options->zero,
                                 .recompute = options->recompute,
                                 .micro_batch = options->micro_rows};
}

static inline void olk_parallel_to_plan_options(olk_parallel_config config, olk_plan_options *options) {
    options->tensor_ranks = config.tp;
    options->pipeline_ranks = config.pp;
    options->zero = config.zero;
    options->recompute = config.recompute;
    options->micro_rows = config.micro_batch;
}

/* What the planner answers. */

static inline olk_parallel_config olk_parallel_from_layout(const olk_planned_layout *layout) {
    return (olk_parallel_config){.tp = layout->tensor_ranks,
                                 .pp = layout->pipeline_ranks,
                                 .zero = layout->zero,
                                 .recompute = layout->recompute,
                                 .micro_batch = layout->micro_rows};
}

static inline void olk_parallel_to_layout(olk_parallel_config config, olk_planned_layout *layout) {
    layout->tensor_ranks = config.tp;
    layout->pipeline_ranks = config.pp;
    layout->zero = config.zero;
    layout->recompute = config.recompute == 1;
    layout->micro_rows = config.micro_batch;
}

/* Running in a configuration: the job, the model and each batch take their own part of it. */

static inline void olk_parallel_to_job_options(olk_parallel_config config, olk_job_options *options) {
    options->tensor_ranks = config.tp;
    options->pipeline_ranks = config.pp;
}

static inline void olk_parallel_to_model_options(olk_parallel_config config, olk_model_options *options) {
    options->zero = config.zero;
    options->recompute = config.recompute == 1;
}

static inline void olk_parallel_to_batch(olk_parallel_config config, olk_batch *batch) {
    batch->micro_rows = config.micro_batch;
}

#endif
