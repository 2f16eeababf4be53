/* Running a task of the loop until it succeeds: which errors a run recovers from, and what it changes before
 * it tries again. All ranks decide alike, from the error that they share. */
#ifndef OLK_TRAIN_LOOP_RETRY_H
#define OLK_TRAIN_LOOP_RETRY_H

#include "train/loop/loop.h"

/* Returns the status of its vote. It may be called again after a recovery. Collective. */
typedef olk_status task_attempt(train_loop *loop);

typedef struct task {
    task_attempt *attempt;
    bool runs_batches; /* a smaller micro-batch may help if memory runs out */
    const char *span;  /* its name in the trace, or NULL if it has no span of its own */
    olk_phase phase;   /* of that span */
} task;

/* Attempts a task, again after each recovery. Returns false once the run has its last error. Collective. */
bool task_run(train_loop *loop, task work);

/* For a vote that has no recovery of its own. Returns whether it passed, and keeps the error if not. */
bool task_passed(train_loop *loop, olk_status vote);

#endif
