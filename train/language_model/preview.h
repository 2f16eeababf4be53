/* The first training sequence as text, which a dry run shows. */
#ifndef OLK_TRAIN_LANGUAGE_MODEL_PREVIEW_H
#define OLK_TRAIN_LANGUAGE_MODEL_PREVIEW_H

#include "train/run.h"

/* Gives it as a message, with its targets marked. Local. */
olk_status preview_first_sequence(const train_run *run, olk_error *error);

#endif
