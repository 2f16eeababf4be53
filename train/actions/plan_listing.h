/* A plan as a table for people, and as JSON. */
#ifndef OLK_TRAIN_ACTIONS_PLAN_LISTING_H
#define OLK_TRAIN_ACTIONS_PLAN_LISTING_H

#include "train/layout/workload.h"
#include "util/values.h"

typedef struct plan_listing {
    const workload *step;
    const olk_plan *plan;
    int ranks_needed;     /* if no layout fits; 0 if no number would do */
    long_text remedy;     /* the same in words */
    long_text batch_hint; /* empty unless the batch size is what limits the layouts */
} plan_listing;

/* Gives the table as messages, and keeps the JSON as the action's details. */
olk_status listing_report(const plan_listing *list, olk_error *error);

#endif
