/* What the public actions of oarlock/trainer.h do. Each has reported any failure (output/failure.h) by the
 * time it returns. The two that only language models have are in language_model/. */
#ifndef OLK_TRAIN_ACTIONS_ACTIONS_H
#define OLK_TRAIN_ACTIONS_ACTIONS_H

#include "train/run.h"

olk_run_outcome action_train(train_run *run);
olk_run_outcome action_evaluate(train_run *run);
olk_run_outcome action_verify(train_run *run);
olk_run_outcome action_plan(train_run *run);

#endif
