/* Whether a run continues the one that saved a checkpoint. `saved` is that checkpoint's state, as JSON. */
#ifndef OLK_TRAIN_CHECKPOINTS_RESUME_CHECK_H
#define OLK_TRAIN_CHECKPOINTS_RESUME_CHECK_H

#include "train/run.h"

/* Adds a line for each setting that has changed and may not. `now` has the run's, as config_to_json gives
 * them for a checkpoint. Each line starts with a newline and an indent. */
void resume_compare_settings(long_text *differences, const json_t *saved, const json_t *now,
                             const train_options *given);

/* Fails unless the settings, the length and the data continue those of the checkpoint in `folder`. */
olk_status resume_check(const train_run *run, const json_t *saved, const char *folder, olk_error *error);

/* An OLK_ERROR_ARGUMENT that lists such lines, and the ways on. */
olk_status resume_refuse(const train_run *run, const char *differences, olk_error *error);

/* A new object of what tells the checkpoint's run from others, wherever it lies; or NULL. */
json_t *resume_identify_run(const json_t *saved);

#endif
