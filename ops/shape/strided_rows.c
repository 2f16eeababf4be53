/* Recognises values whose rows are contiguous and evenly spaced. See strided_rows.h. */
#include "ops/shape/strided_rows.h"

#include "ops/shape/copy.h"
#include "runtime/tensor/shape.h"

olk_runs olk_runs_of(const olk_value *value) {
    if (olk_value_is_dense(value))
        return (olk_runs){olk_shape_count(value->shape), 0};
    const int64_t *size = value->shape.size;
    int dim = value->shape.dims - 1;
    int64_t length = 1;
    for (; size[dim] == 1 || value->stride[dim] == length; dim--)
        length *= size[dim];
    olk_runs runs = {length, value->stride[dim] - length};
    for (int64_t step = value->stride[dim]; dim >= 0; step *= size[dim--])
        if (size[dim] != 1 && value->stride[dim] != step)
            runs.gap = -1;
    return runs;
}

bool olk_lies_in_rows(const olk_value *value, int dim) {
    olk_runs runs = olk_runs_of(value);
    int64_t row = 1;
    for (; runs.gap > 0 && dim < value->shape.dims; dim++)
        row *= value->shape.size[dim];
    return runs.gap == 0 || (runs.gap > 0 && runs.length == row);
}

olk_value olk_in_rows(olk_call *call, olk_value value, int dim) {
    return olk_lies_in_rows(&value, dim) ? value : olk_dense(call, value);
}

olk_value olk_reshaped_or_copied(olk_call *call, olk_value value, olk_shape shape) {
    olk_runs runs = olk_runs_of(&value);
    olk_value view = olk_value_reshaped(value, shape);
    for (int dim = shape.dims - 1; runs.gap > 0 && dim >= 0; dim--) {
        if (view.stride[dim] != runs.length)
            continue;
        for (; dim >= 0; dim--)
            view.stride[dim] += view.stride[dim] / runs.length * runs.gap;
        return view;
    }
    return olk_value_reshaped(olk_dense(call, value), shape);
}
