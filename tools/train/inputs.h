/* A plan's --data and --val-data. */
#ifndef OLK_TOOLS_TRAIN_INPUTS_H
#define OLK_TOOLS_TRAIN_INPUTS_H

#include "tools/train/plan.h"

/* Opens them, once the model is open. Collective, as plan_open is. */
olk_status inputs_open(train_plan *plan, olk_job *meeting, olk_error *error);

/* The chat format, if any of the data is in it; or else all zero. Local. */
olk_chat_info inputs_chat(const train_plan *plan);

#endif
