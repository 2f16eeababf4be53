/* Where a job's training stands: what ops and autograd need to know of the step that they are a part of.
 *
 * The scheduler, or a caller's own loop, sets this state. Dropout masks depend on it and never on the order
 * of calls, which is why they are the same in every layout and when a block is recomputed. */
#ifndef OLK_OPS_AUTOGRAD_TRAINING_H
#define OLK_OPS_AUTOGRAD_TRAINING_H

#include "runtime/core/job.h"

/* What a step adds up, on each rank's device and then over the ranks. */
enum {
    OLK_TOTAL_LOSS,    /* the sum of the loss's terms */
    OLK_TOTAL_COUNT,   /* their number, such as the count of target tokens */
    OLK_TOTAL_SQUARES, /* the squared norm of the gradients */
    OLK_TOTALS
};

typedef struct olk_training {
    int block;            /* the one that is running, from 1; 0 outside any block */
    int64_t first_sample; /* the index in the global batch of the first sample that this rank is computing */
    bool evaluating;      /* in a forward-only run, like PyTorch's eval() and no_grad() together */
    olk_value totals;     /* f64 [OLK_TOTALS], this rank's part of the step's; absent until it is needed */
} olk_training;

/* Gives a new job its `training`, and frees that. */
bool olk_training_open(const olk_call *call);
void olk_training_close(olk_job *job);

/* The number of steps that have ended. A checkpoint stores and restores it. */
int64_t olk_steps_done(const olk_job *job);
void olk_set_steps_done(olk_job *job, int64_t steps);

/* Between these, ops record nothing on the tape and dropout does nothing. */
void olk_evaluating_begin(olk_job *job);
void olk_evaluating_end(olk_job *job);

/* Makes `totals` an array of zeros if it is absent. The caller releases it. */
bool olk_ensure_totals(const olk_call *call, olk_value *totals);

/* Forgets what a step that has been abandoned has added up. */
void olk_discard_totals(const olk_call *call);

#endif
