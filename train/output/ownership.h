/* Telling what a run has written in the output folder from other files of the same names, by their contents.
 * All of this is local, and changes nothing. */
#ifndef OLK_TRAIN_OUTPUT_OWNERSHIP_H
#define OLK_TRAIN_OUTPUT_OWNERSHIP_H

#include "train/run.h"

/* Whether a run wrote the file of this name in `out`, which is one of those in util/run_files.h or an event
 * file's. An empty one counts. */
bool run_wrote_file(const char *out, const char *name);

/* The same for an entry of the checkpoints' folder. */
bool run_wrote_checkpoint(const char *store, const char *name);

/* Whether the run starts from the model folder inside its own output folder, under any spelling. */
bool trains_own_output(const train_run *run);

/* Refuses, with OLK_ERROR_ARGUMENT, a run that would have to move or replace someone else's file or one of
 * its own inputs. `step` is that of the checkpoint that it resumes from, if it does. */
olk_status ownership_check(const train_run *run, int64_t step, olk_error *error);

#endif
