/* Recognising metrics.jsonl, and taking it back to a checkpoint. */
#ifndef OLK_TOOLS_CLI_TRAIN_METRICS_H
#define OLK_TOOLS_CLI_TRAIN_METRICS_H

#include "tools/cli/train/position.h"
#include "tools/cli/train/tensorboard.h"

/* Whether it is a regular file that is empty, or has one of a run's lines near its start. */
bool metrics_are_ours(const char *name);

/* Adds the file's lines up to that position to `board`. */
void metrics_replay(const char *name, const run_position *position, tensorboard *board);

/* Takes out of the file the run's lines beyond that position, and any that was cut. Other people's stay. */
void metrics_rewind(const char *name, const run_position *position);

#endif
