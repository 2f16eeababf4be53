/* The model source from which a run's checkpoints and exports get their configs. It is given the tokenizer
 * and the stop tokens that the run's data has taught, which an inference server needs. */
#ifndef OLK_TRAIN_LANGUAGE_MODEL_EXPORT_SOURCE_H
#define OLK_TRAIN_LANGUAGE_MODEL_EXPORT_SOURCE_H

#include "train/run.h"

/* Whether the run goes on from a checkpoint that was taught to spell out the end of a turn. Local. */
bool checkpoint_spells_end_of_turn(const train_run *run);

/* For a run whose data is open. It refuses a run whose export could not work, and sets the model's
 * `prompt_kind`. Local. */
olk_status export_source_prepare(train_run *run, olk_error *error);

/* The source to export the checkpoint in `folder` with, prepared in the same way if it was saved without
 * that. The caller closes it. Local. */
olk_lm_source *export_source_open(const char *folder, const olk_checkpoint *checkpoint, olk_error *error);

#endif
