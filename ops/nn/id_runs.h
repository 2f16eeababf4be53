/* The host counts the runs of equal integers in each matrix that it uploads. Attention can then tell how many
 * packed documents its ids describe without waiting for the device, which cuDNN's ragged attention needs. */
#ifndef OLK_OPS_NN_ID_RUNS_H
#define OLK_OPS_NN_ID_RUNS_H

#include "runtime/tensor/value.h"

/* Counts the runs of a new integer value, whose elements are `data` on the host. */
void olk_note_id_runs(const olk_value *value, const void *data);

/* Passes the count on to an integer copy, if the copy's dtype keeps all ids distinct. */
void olk_take_id_runs(const olk_value *copy, const olk_value *source);

/* Returns the number of runs in all rows, if it is known that no id has two runs in one row. Otherwise
 * returns 0. */
int64_t olk_count_id_runs(const olk_value *ids);

#endif
