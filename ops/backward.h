/* Running the tape backward, in steps between which a scheduler can send gradients off. */
#ifndef OLK_OPS_BACKWARD_H
#define OLK_OPS_BACKWARD_H

#include "runtime/value.h"

bool olk_check_loss(const olk_call *call, const olk_value *loss, const char *name);

/* Gives a loss's sum the gradient one, if it depends on any parameter. */
void olk_seed_loss(const olk_call *call, const olk_value *loss);

/* Runs and drops the tape's nodes, until `length` remain. */
void olk_backward_to(const olk_call *call, int64_t length);

/* Adds a loss that has been computed to `totals`, which is made on first use and which the caller releases.
 */
void olk_add_to_totals(const olk_call *call, olk_value *totals, const olk_value *loss);
bool olk_ensure_totals(const olk_call *call, olk_value *totals);

#endif
