/* Pipeline schedules. A schedule is the list of actions that one stage takes for a batch: forward passes,
 * backward passes, and point-to-point (P2P) transfers with its neighbours.
 *
 * One P2P action can both send to a neighbour and receive from it. A send waits for the matching receive, so
 * two neighbours' P2P actions must pair off in order. A stage sends what its last pass produced, and receives
 * what its next pass needs. */
#ifndef OLK_SCHEDULER_PIPELINE_SCHEDULES_H
#define OLK_SCHEDULER_PIPELINE_SCHEDULES_H

#include "runtime/core/call.h"

typedef enum olk_pipeline_action_kind {
    OLK_FORWARD,
    OLK_BACKWARD,
    OLK_P2P_WITH_NEXT,    /* sends activations, receives gradients */
    OLK_P2P_WITH_PREVIOUS /* sends gradients, receives activations */
} olk_pipeline_action_kind;

#define OLK_ACTION_KINDS (OLK_P2P_WITH_PREVIOUS + 1)

typedef struct olk_pipeline_action {
    olk_pipeline_action_kind kind;
    bool sends, receives; /* of a P2P action */
    int64_t micro_batch;  /* of a pass; forward and backward passes each take the micro-batches in order */
} olk_pipeline_action;

typedef struct olk_pipeline_schedule {
    int stage, stages;
    int64_t micro_batches;
    /* A schedule function fills in the rest. The caller frees `actions`. */
    olk_pipeline_action *actions;
    int count, capacity;
    int max_in_flight; /* the most micro-batches between their forward and backward passes at once */
} olk_pipeline_schedule;

typedef void olk_schedule_function(const olk_call *call, olk_pipeline_schedule *schedule);

/* 1F1B, "one forward, one backward", as in Megatron-LM. A stage warms up with one forward pass for each later
 * stage, then alternates forward and backward passes, and cools down with the backward passes that are left.
 * It keeps the activations of at most one micro-batch for each stage, however many the batch has. On three
 * stages, with four micro-batches:
 *
 *     stage 0:  F0 F1 F2       B0 F3 B1    B2    B3
 *     stage 1:     F0 F1    B0 F2 B1 F3 B2    B3
 *     stage 2:        F0 B0 F1 B1 F2 B2 F3 B3
 */
olk_schedule_function olk_schedule_1f1b;

/* Every micro-batch's forward pass, in order. */
olk_schedule_function olk_schedule_forward_only;

#endif
