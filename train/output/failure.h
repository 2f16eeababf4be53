/* The ways in which an action ends badly. Each keeps the error for the caller, gives one message on one rank
 * and an OLK_EVENT_FAILURE on all, and returns the outcome. Every rank that can calls the same one with the
 * same error. None is collective, since ranks may be missing. */
#ifndef OLK_TRAIN_OUTPUT_FAILURE_H
#define OLK_TRAIN_OUTPUT_FAILURE_H

#include "train/run.h"

/* For a job that has failed. A rank that is still there gives the message and writes error.json. */
olk_run_outcome fail_run(train_run *run, const olk_error *error);

/* For bad options or input, and for a failure outside any job. The error's message says it all, and no file
 * is written. */
olk_run_outcome refuse_run(train_run *run, const olk_error *error);
olk_run_outcome fail_without_job(train_run *run, const olk_error *error);

/* For an error from creating a job, or from making its model. It is a refusal if the user can mend it. */
olk_run_outcome fail_to_start(train_run *run, const olk_error *error);
olk_run_outcome fail_to_load(train_run *run, const olk_error *error);

/* For a bad result that the action has reported already. */
olk_run_outcome fail_silently(train_run *run, const olk_error *error);

/* The job's error, naming no later step than `step`. To the job, a validation or a save that follows one step
 * is part of the next. */
olk_error job_error_by_step(olk_job *job, int64_t step);

/* Adds a line to the message. */
void error_add_advice(olk_error *error, const char *advice);

#endif
