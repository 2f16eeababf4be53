/* Writing a model's folder beside its place, and moving it there when it is whole. */
#ifndef OLK_MODELS_STAGING_H
#define OLK_MODELS_STAGING_H

#include <limits.h>

#include "oarlock/error.h"

typedef struct olk_staging {
    char target[PATH_MAX];
    char fresh[PATH_MAX]; /* where to write */
    char old[PATH_MAX];   /* where the target waits to be cleared away */
} olk_staging;

/* Makes the folder to write in, in place of one that an interrupted export left. */
olk_status olk_staging_begin(olk_staging *staging, const char *target, olk_error *error);

/* Moves it to the target. Files there that were no part of the old model, as a README, are carried over.
 * After a failure the target is as it was, and what was written stays where the message says. */
olk_status olk_staging_commit(const olk_staging *staging, olk_error *error);

/* Removes what was written, in place of a commit. */
void olk_staging_discard(const olk_staging *staging);

#endif
