/* An optimizer's state, which checkpoints also read and write. */
#ifndef OLK_SCHEDULER_OPTIM_OPTIMIZER_H
#define OLK_SCHEDULER_OPTIM_OPTIMIZER_H

#include "io/checkpoint/format.h"
#include "oarlock/optimizer.h"
#include "scheduler/model/model.h"

/* The state for a bucket's shard, by olk_array: exp_avg, exp_avg_sq and the momentum buffer. Those that none
 * of its parameters needs are absent. */
typedef struct olk_optimizer_state {
    olk_value arrays[OLK_ARRAYS];
} olk_optimizer_state;

/* A parameter group, as in PyTorch. */
typedef struct olk_group {
    olk_optimizer_options options; /* as they were given */
    double rate;
    double rate_in_update; /* which an interrupted update must keep */
} olk_group;

struct olk_optimizer {
    olk_member member;
    olk_model *model;
    olk_group *groups; /* the first has the optimizer's own options */
    int group_count, group_capacity;
    int *group_of; /* by parameter */
    olk_optimizer_state *of_bucket;
    int64_t *updates; /* by parameter: how many it has had, for Adam's bias correction and SGD's first step */
    double *totals; /* the step's OLK_TOTALS over all ranks, then for each parameter the number of ranks that
                       used it */
    olk_step_info last;
    /* How far the update has come. It is unfinished, and recovery must continue it, until `bucket` is past
     * the last. */
    struct {
        int bucket, parameter;
    } progress;
};

#define OLK_OPTIMIZER_CALL(optimizer, name) OLK_CALL((optimizer) ? (optimizer)->model->job : NULL, name)

/* As in a checkpoint's manifest: "" for NULL. */
const char *olk_optimizer_name(const olk_optimizer *optimizer);

/* The arrays that are kept for a parameter, its values among them. `optimizer` may be NULL. */
olk_array_set olk_arrays_of(const olk_optimizer *optimizer, const olk_parameter *parameter);

/* Gives a new optimizer its first group, and the state that this needs. */
bool olk_groups_open(const olk_call *call, olk_optimizer *optimizer, const olk_optimizer_options *options);
void olk_groups_close(olk_optimizer *optimizer);

#endif
