/* Which errors a run recovers from, and what it changes before it tries again. */
#ifndef OLK_TOOLS_CLI_TRAIN_RECOVERY_H
#define OLK_TOOLS_CLI_TRAIN_RECOVERY_H

#include "tools/cli/common/batches.h"
#include "tools/cli/train/output.h"

/* For all the attempts at one step, validation or save. */
typedef struct recovery {
    olk_job *job;
    train_output *output;
    int64_t step;
    batch_reader *reader;      /* NULL if a smaller micro-batch would not help */
    const char *memory_advice; /* for when even the smallest does not */
    int retries;               /* after back-end errors */
} recovery;

/* Call when a vote has failed. Returns true if the job is sound again, or false with the `error` that ends
 * the run. All ranks decide alike, from the record that they share. Collective. */
bool recovery_try(recovery *state, olk_error *error);

/* The job's error, naming no later step than `step`: to the library, a validation or a save that follows one
 * step is part of the next. */
olk_error error_by_step(olk_job *job, int64_t step);

/* Adds a line to the message. */
void error_add_advice(olk_error *error, const char *advice);

#endif
