/* The figures of metrics.jsonl again, in an event file for TensorBoard. It is only a copy, so a failure to
 * write it is a warning, and each job makes it afresh from the lines that it keeps. */
#ifndef OLK_TOOLS_TRAIN_TENSORBOARD_H
#define OLK_TOOLS_TRAIN_TENSORBOARD_H

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>

#include "tools/json_output.h"

typedef struct tensorboard {
    FILE *file;  /* NULL unless it is being written */
    double time; /* of the last line that had one */
} tensorboard;

/* Gives the name, within `folder`, of an event file that a run has written there; or returns false. */
bool tensorboard_find(const char *folder, char name[NAME_MAX + 1]);

/* Starts a file in place of any that a run has written there. */
void tensorboard_open(tensorboard *board, const char *folder);
void tensorboard_add(tensorboard *board, const json_t *line);
void tensorboard_flush(tensorboard *board);
void tensorboard_close(tensorboard *board);

#endif
