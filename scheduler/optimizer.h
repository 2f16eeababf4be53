/* An optimizer's state, which checkpoints also read and write. */
#ifndef OLK_SCHEDULER_OPTIMIZER_H
#define OLK_SCHEDULER_OPTIMIZER_H

#include "oarlock/optimizer.h"
#include "scheduler/model.h"

typedef struct olk_moments {
    olk_value means, variances;
} olk_moments;

struct olk_optimizer {
    olk_member member;
    olk_model *model;
    olk_optimizer_options options;
    olk_moments *of_bucket; /* of each one's piece; absent for SGD, and if it is frozen */
    int64_t *updates;       /* by parameter: how many it has had, for Adam's bias correction */
    double *tally;          /* the job's totals, then for each parameter the number of ranks that used it */
    olk_step_info last;
    /* How far the update has come. It is owed to the other ranks until `bucket` is past the last. */
    struct {
        int bucket, parameter;
        double learning_rate;
    } updated;
};

#endif
