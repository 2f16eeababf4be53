/* The files in --out. Every rank may call these, and rank 0 writes. */
#ifndef OLK_TOOLS_TRAIN_OUTPUT_H
#define OLK_TOOLS_TRAIN_OUTPUT_H

#include <stdio.h>

#include "tools/train/plan.h"

typedef struct train_output {
    const train_plan *plan;
    bool writes;
    bool prepared;        /* the folder exists, and holds nothing of an earlier run... */
    bool replaces_source; /* ...except perhaps its model, if that is what this run starts from */
    char previous[32];    /* the folder in --out where an earlier run's files went, or "" */
    FILE *metrics;
} train_output;

/* Touches nothing yet. */
train_output output_for(const train_plan *plan, world place);

/* These return the job's status, and make their failure the job's. Only saving is collective. */

/* Creates the folder, moves an earlier run aside, writes run.json and starts metrics.jsonl. */
olk_status output_start(train_output *output, olk_job *job);
/* Adds a line to metrics.jsonl, and takes over the reference to `line`. */
olk_status output_add_metrics(train_output *output, olk_job *job, json_t *line);
/* Ends metrics.jsonl and writes model/. */
olk_status output_finish(train_output *output, olk_job *job, olk_lm *lm);

/* Writes error.json if it can, even if the output was never started, and closes what is open. */
void output_fail(train_output *output, const olk_error *failure);

#endif
