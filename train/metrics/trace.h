/* The timeline that the option `trace` asks for. Without that option these do nothing. */
#ifndef OLK_TRAIN_METRICS_TRACE_H
#define OLK_TRAIN_METRICS_TRACE_H

#include "train/run.h"

/* Refuses a path that olk_trace_start would refuse, and writes nothing, so that a dry run finds it too.
 * Local. */
olk_status trace_check_path(const train_options *config, olk_error *error);

/* Both are collective, and a failure is the job's. A trace that could not be written to its end is only worth
 * a warning. */
olk_status trace_start(olk_job *job, const train_run *run);
void trace_stop(olk_job *job, const train_run *run);

#endif
