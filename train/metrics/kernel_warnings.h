/* The kernels' warnings, which any rank may have, on their way to rank 0's metrics.jsonl. */
#ifndef OLK_TRAIN_METRICS_KERNEL_WARNINGS_H
#define OLK_TRAIN_METRICS_KERNEL_WARNINGS_H

#include "train/output/output.h"

/* This rank's first warning that has not been recorded, which the job owns; or NULL. Local. */
const char *kernel_warnings_next(const train_output *output, const olk_job *job);

/* Records all ranks' new warnings, with one line for the ranks that share one. It ends in a vote, and may be
 * called again after a recovery. Collective. */
olk_status kernel_warnings_record(train_output *output, olk_job *job, int64_t step);

#endif
