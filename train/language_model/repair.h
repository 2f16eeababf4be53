/* With --model OUT/model, a finished run's result is also the model that its command has to open. */
#ifndef OLK_TOOLS_CLI_TRAIN_REPAIR_H
#define OLK_TOOLS_CLI_TRAIN_REPAIR_H

#include "tools/cli/train/plan.h"

/* Exports such a result again from the run's last checkpoint if its weights are missing or cut short, or
 * warns that it cannot. It comes before the plan's model is opened, and ends in a vote. Collective. */
olk_status repair_source(const train_plan *plan, olk_job *meeting);

#endif
