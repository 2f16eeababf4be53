/* The metrics of metrics.jsonl again, in an event file for TensorBoard. It is only a copy, so
 * each job makes it afresh from the lines that it keeps. */
#ifndef OLK_TRAIN_METRICS_TENSORBOARD_H
#define OLK_TRAIN_METRICS_TENSORBOARD_H

#include <jansson.h>
#include <stdbool.h>

#include "train/metrics/log_file.h"

typedef struct tensorboard {
    log_file *file; /* NULL unless it is being written */
    double time;    /* of the last line that had one */
} tensorboard;

/* Whether an entry of `folder` is an event file that a run has written. */
bool tensorboard_is_ours(const char *folder, const char *name);

/* Starts a file in place of any that a run has written there, with the permissions of the file `metrics`. The
 * caller flushes and closes it. */
void tensorboard_open(tensorboard *board, const char *folder, const char *metrics);
void tensorboard_add(tensorboard *board, const json_t *line);

#endif
