/* Keeping a second job out of a run's output folder. */
#ifndef OLK_TRAIN_OUTPUT_LOCK_H
#define OLK_TRAIN_OUTPUT_LOCK_H

#include "oarlock.h"

typedef enum lock_mode {
    LOCK_IF_PRESENT, /* a folder with no lock file is left as it is */
    LOCK_OR_CREATE
} lock_mode;

/* Takes the lock and gives its descriptor, or -1 if there is no lock file. The system frees it when the
 * process ends, however that happens. A lock that is taken is an OLK_ERROR_ARGUMENT. `job`, which is told
 * that this rank is busy, may be NULL. */
olk_status lock_folder(const char *folder, lock_mode mode, olk_job *job, int *descriptor, olk_error *error);

#endif
