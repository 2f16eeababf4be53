/* Starting and ending an action's jobs. Functions that return an outcome have reported any failure, return
 * the same on every rank, and are collective. */
#ifndef OLK_TRAIN_STARTUP_H
#define OLK_TRAIN_STARTUP_H

#include "train/run.h"

/* Opens what an action needs, on every rank of the preflight job (util/preflight.h). A rank may fail alone.
 */
typedef olk_status input_opener(train_run *run, olk_job *preflight, olk_error *error);

/* Runs the preflight job: calls `open_inputs` unless this rank has bad options, and shares any rank's
 * failure. */
olk_run_outcome startup_preflight(train_run *run, input_opener *open_inputs);

/* Refuses options that conflict or lack training data, by setting run->bad_options. Local. */
void startup_check_options(train_run *run);

/* The first and the last part of an opener. The first compares the ranks' options and opens the model and the
 * data. The last compares what they were resolved to, and checks that all ranks see the output folder. */
olk_status startup_open_inputs(train_run *run, olk_job *preflight, olk_error *error);
olk_status startup_compare_config(train_run *run, olk_job *preflight, olk_error *error);

/* Creates a job of all ranks in the way that the caller has chosen. Collective. */
olk_job *startup_create_job(train_run *run, const olk_job_options *options, olk_error *error);

/* Destroys a job whose work ended with `outcome`. */
olk_run_outcome startup_end_job(train_run *run, olk_job *job, olk_run_outcome outcome);

#endif
