/* When a run starts from the model in its own output folder, a finished run's result is also the model that
 * its command has to open. */
#ifndef OLK_TRAIN_LANGUAGE_MODEL_REPAIR_H
#define OLK_TRAIN_LANGUAGE_MODEL_REPAIR_H

#include "train/run.h"

/* Exports such a result again from the run's last checkpoint if its weights are missing or truncated, or
 * warns that it cannot. It comes before the run's model is opened, and ends in a vote. Collective. */
olk_status repair_source(const train_run *run, olk_job *preflight);

#endif
