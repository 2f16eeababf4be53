/* Taking metrics.jsonl back to a checkpoint. */
#ifndef OLK_TOOLS_TRAIN_METRICS_H
#define OLK_TOOLS_TRAIN_METRICS_H

#include "tools/train/position.h"
#include "tools/train/tensorboard.h"

/* Replaces the file, if it is there, by its whole lines up to that position, and adds those to `board`. `job`
 * hears that this rank is busy. */
olk_status metrics_rewind(const char *name, const run_position *position, tensorboard *board, olk_job *job,
                          olk_error *error);

#endif
