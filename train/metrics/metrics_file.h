/* Recognising metrics.jsonl, and taking it back to a checkpoint. */
#ifndef OLK_TRAIN_METRICS_METRICS_FILE_H
#define OLK_TRAIN_METRICS_METRICS_FILE_H

#include "train/checkpoints/trainer_state.h"
#include "train/metrics/tensorboard.h"

/* Whether it is a regular file that is empty, or has one of a run's lines near its start. */
bool metrics_are_ours(const char *name);

/* Adds the file's lines up to that state to `board`. */
void metrics_replay(const char *name, const trainer_state *state, tensorboard *board);

/* Takes out of the file the run's lines beyond that state, and any that was truncated. Other people's stay.
 */
void metrics_rewind(const char *name, const trainer_state *state);

#endif
