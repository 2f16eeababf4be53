/* What a run prints before its first step. */
#ifndef OLK_TOOLS_TRAIN_SUMMARY_H
#define OLK_TOOLS_TRAIN_SUMMARY_H

#include "tools/train/plan.h"

/* Call once the model and the optimizer exist, so that their memory is counted. Local. */
void summary_print(const train_plan *plan, const olk_job *job);

#endif
