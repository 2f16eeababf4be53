/* The files in --out. Every rank may call these, and rank 0 writes, except where it says otherwise. */
#ifndef OLK_TOOLS_TRAIN_OUTPUT_H
#define OLK_TOOLS_TRAIN_OUTPUT_H

#include <stdio.h>
#include <sys/types.h>

#include "tools/train/plan.h"

typedef struct train_output {
    const train_plan *plan; /* NULL if there is no folder, or this rank could not read its options */
    bool writes;
    bool prepared;        /* the folder exists, and holds nothing of an earlier run... */
    bool replaces_source; /* ...except perhaps its model, if that is what this run starts from */
    char previous[32];    /* the folder in --out where an earlier run's files went, or "" */
    ino_t earlier_error;  /* the error.json that was there at the start, or 0 */
    FILE *metrics;
    olk_error metrics_error; /* why there are no more metrics */
} train_output;

/* Changes nothing yet. */
train_output output_for(const train_plan *plan, world place);

/* These three succeed on every rank, or return the job's error on every rank. Collective. */

/* Creates the folder, moves an earlier run aside, writes run.json and starts metrics.jsonl. */
olk_status output_start(train_output *output, olk_job *job);
/* Writes the model. It may be called again after a recovery. */
olk_status output_save(const train_output *output, olk_lm *lm);
/* Ends metrics.jsonl, and puts the saved model in its source's place if that is where it goes. */
olk_status output_finish(train_output *output, olk_job *job);

/* Adds a line to metrics.jsonl, and takes over the reference to `line`. A failure becomes the job's, and so
 * fails its next vote. Local. */
void output_add_metrics(train_output *output, olk_job *job, json_t *line);

/* Writes error.json from this rank, whichever it is, even if the output was never started; or warns that it
 * cannot. Returns false if this run has one already. Local. */
bool output_fail(train_output *output, const olk_error *failure);

#endif
