/* Compares two models' weights, which need not exist at the same time: the reference's wait in host memory.
 */
#ifndef OLK_TRAIN_ACTIONS_VERIFY_WEIGHTS_H
#define OLK_TRAIN_ACTIONS_VERIFY_WEIGHTS_H

#include "train/model/session.h"
#include "util/values.h"

/* Zeroed at first. */
typedef struct kept_weights {
    float *values;         /* all parameters, end to end */
    double squared_change; /* from those kept before */
} kept_weights;

typedef struct weight_difference {
    double relative;    /* the distance from the kept weights, over the length of their change */
    long_text furthest; /* the parameter that adds most to it, or "" */
} weight_difference;

/* These two succeed on every rank, or return the job's error on every rank. Collective. */

/* Copies the weights, in place of any that were kept. */
olk_status weights_keep(kept_weights *kept, const train_session *session);
/* Only a rank that has kept weights gets a difference. */
olk_status weights_compare(const kept_weights *kept, const train_session *session,
                           weight_difference *difference);

void weights_free(kept_weights *kept);

#endif
