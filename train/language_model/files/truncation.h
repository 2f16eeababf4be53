/* Opening data reads mapped files, where one that another program truncates meanwhile would raise SIGBUS. A
 * trainer that owns the process turns that into an error; any other leaves signals alone. */
#ifndef OLK_TRAIN_LANGUAGE_MODEL_FILES_TRUNCATION_H
#define OLK_TRAIN_LANGUAGE_MODEL_FILES_TRUNCATION_H

#include "train/run.h"

/* Between these two, what a file has lost reads as zeros. */
void truncation_watch(const train_run *run);
/* Returns `status`, that of the opening; or an error if that succeeded, and yet read any such zeros. */
olk_status truncation_check(const train_run *run, olk_status status, olk_error *error);

#endif
