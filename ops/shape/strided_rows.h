/* Values that kernels can read without a copy: each row is contiguous, and the rows are a fixed gap apart, as
 * in a slice of a fused projection's output. */
#ifndef OLK_OPS_SHAPE_STRIDED_ROWS_H
#define OLK_OPS_SHAPE_STRIDED_ROWS_H

#include "ops/kernels/kernels.h"
#include "runtime/tensor/value.h"

/* Returns a value's longest contiguous runs. The gap is 0 if the value is dense, and negative if the runs are
 * not evenly spaced. */
olk_runs olk_runs_of(const olk_value *value);

/* Returns whether a value is dense, or its runs are exactly its rows. A row consists of the dimensions from
 * `dim` on. */
bool olk_lies_in_rows(const olk_value *value, int dim);

/* Returns the value itself if it lies in such rows or is absent, and otherwise a dense copy. */
olk_value olk_in_rows(olk_call *call, olk_value value, int dim);

/* Returns the value in another shape, with no gradient. The result is a view if the runs can be rows of that
 * shape, and otherwise a copy. */
olk_value olk_reshaped_or_copied(olk_call *call, olk_value value, olk_shape shape);

#endif
