/* Getting a run's results from memory to the disk once its loop has ended, well or badly. Collective. */
#ifndef OLK_TRAIN_LOOP_RESULTS_H
#define OLK_TRAIN_LOOP_RESULTS_H

#include "train/loop/loop.h"

/* After a loop that finished or stopped: writes the best weights, the model and the last checkpoint, and
 * waits for room on a full disk. If that fails it rescues what it can, and returns false. */
bool results_save(train_loop *loop);

/* After a loop that failed: saves the weights if they are still good. loop->error stays as it is. */
void results_save_after_failure(train_loop *loop);

#endif
