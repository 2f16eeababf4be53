/* Running the tape backward, and counting losses. */
#ifndef OLK_OPS_AUTOGRAD_BACKWARD_H
#define OLK_OPS_AUTOGRAD_BACKWARD_H

#include "runtime/tensor/value.h"

/* Fails unless the value is a loss: f32 [2], the sum of its terms and their count. */
bool olk_check_loss(const olk_call *call, const olk_value *loss, const char *name);

/* Makes a new loss partial wherever its terms are not replicated, and NaN if OARLOCK_FAULT injects that. */
void olk_mark_as_loss(const olk_call *call, olk_value *loss, const olk_placements *of_terms);

/* The gradient with which a loss's backward begins, which the caller releases. */
olk_value olk_loss_gradient(const olk_call *call, const olk_value *loss);

/* Runs the tape's nodes, from the last to the first, and releases each. */
void olk_run_tape(const olk_call *call);

/* Adds a loss that has been computed to `totals`: see olk_ensure_totals. */
void olk_add_to_totals(const olk_call *call, olk_value *totals, const olk_value *loss);

#endif
