/* Keeping an earlier run's results in the output folder, as previous-N. All of this is local, and for the
 * rank that holds the folder's lock. */
#ifndef OLK_TRAIN_OUTPUT_PREVIOUS_H
#define OLK_TRAIN_OUTPUT_PREVIOUS_H

#include "train/run.h"

typedef struct previous_name {
    char text[32]; /* "previous-N", or "" for none */
} previous_name;

/* The next name that is free, and the last that is taken. */
previous_name previous_next(const char *out);
previous_name previous_last(const char *out);

/* Moves the results in the output folder, and nothing else, to a new folder whose name it gives; or gives
 * none if there are no results. A model that this run starts from stays. What is a link, a mount point or has
 * permissions of its own stays too, emptied. */
olk_status previous_keep_run(const train_run *run, previous_name *name, olk_error *error);

/* Finishes such a move if it was interrupted. */
olk_status previous_finish(const train_run *run, olk_error *error);

/* Takes from a new previous-N the access that the output folder does not give. */
void previous_protect(const char *out, previous_name name);

#endif
