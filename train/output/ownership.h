/* Telling what a run has written in --out from other files of the same names, by their contents. All of this
 * is local, and changes nothing. */
#ifndef OLK_TOOLS_CLI_TRAIN_RESULTS_H
#define OLK_TOOLS_CLI_TRAIN_RESULTS_H

#include "tools/cli/train/lock.h"
#include "tools/cli/train/plan.h"

/* Whether a run wrote the file of this name in `out`, which is one of those above or an event file's. An
 * empty one counts. */
bool results_include_file(const char *out, const char *name);

/* The same for an entry of the checkpoints' folder. */
bool results_include_checkpoint(const char *shelf, const char *name);

/* Whether --model is the model folder of --out, under any spelling. */
bool results_are_the_source(const train_plan *plan);

/* Refuses, with OLK_ERROR_ARGUMENT, a run that would have to move or replace someone else's file or one of
 * its own inputs. `step` is that of the checkpoint that it resumes from, if it does. */
olk_status results_check(const train_plan *plan, int64_t step, olk_error *error);

/* What run.json says of the model. */
typedef struct exported_model {
    int64_t steps;           /* of the finished model in the folder, or 0 if there is none */
    bool is_current;         /* the run has not grown since */
    char dtype[8];           /* as --export-dtype spells it */
    char name[NAME_MAX + 1]; /* of its folder */
} exported_model;

exported_model results_read_export(const char *out);

#endif
