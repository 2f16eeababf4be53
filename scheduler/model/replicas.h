/* Finding a replica that has drifted: a rank whose copy of a weight, of its master or of its optimizer state
 * no longer has the bits of the others. */
#ifndef OLK_SCHEDULER_MODEL_REPLICAS_H
#define OLK_SCHEDULER_MODEL_REPLICAS_H

#include "scheduler/optim/optimizer.h"

/* These three are votes: they succeed on every rank or on none. A difference is OLK_ERROR_MISMATCH. On one
 * rank they do nothing. */

/* Compares everything. A NULL `optimizer` means the model's newest, if it has one. */
bool olk_replicas_check(const olk_call *call, olk_model *model, const olk_optimizer *optimizer);

/* Compares the weights that ops read, if they have been updated since they were last compared. */
bool olk_replicas_check_new_weights(const olk_call *call, olk_model *model);

/* Before an update: compares as much as the steps since the last check have paid for. */
bool olk_replicas_check_if_due(const olk_call *call, const olk_optimizer *optimizer);

/* After an update: counts it for the above, and injects any drift that OARLOCK_FAULT asks for. */
void olk_replicas_note_update(const olk_call *call, const olk_optimizer *optimizer);

#endif
