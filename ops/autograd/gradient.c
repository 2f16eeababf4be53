#include "ops/autograd/gradient.h"

#include "ops/kernels/launch.h"
#include "ops/shape/copy.h"
#include "runtime/tensor/shape.h"

/* Whether there is anything to add to. */
static bool accepts_more(const olk_call *call, const olk_gradient *gradient) {
    if (!gradient)
        return false;
    if (gradient->access != OLK_GRADIENT_CLOSED)
        return olk_ok(call) && olk_shape_count(gradient->sum.shape) > 0;
    if (olk_is_parameter_gradient(gradient))
        return olk_fail(call, OLK_ERROR_AUTOGRAD,
                        "a parameter's gradient has already been summed over the ranks; "
                        "olk_optimizer_step comes next");
    return olk_fail(
        call, OLK_ERROR_AUTOGRAD,
        "an input's part of the tape is gone: backward has been through it, or its scope has ended");
}

static void replace_sum(const olk_call *call, olk_gradient *gradient, olk_value sum) {
    if (!olk_ok(call))
        return;
    sum.gradient = NULL;
    olk_storage_retain(sum.storage);
    olk_storage_release(call->job, gradient->sum.storage);
    gradient->sum = sum;
}

/* The sum may still be its first contribution, shared with other gradients that must not see it change. */
static void make_writable(const olk_call *call, olk_gradient *gradient) {
    const olk_value *sum = &gradient->sum;
    if (olk_is_parameter_gradient(gradient) ||
        (olk_storage_is_private(sum->storage) && olk_value_is_dense(sum)))
        return;
    olk_call copying = olk_call_nested(call);
    if (gradient->written)
        replace_sum(call, gradient, olk_duplicate(&copying, *sum, sum->dtype));
    else
        replace_sum(call, gradient, olk_value_create(&copying, sum->dtype, sum->shape));
    olk_call_end(&copying);
}

void olk_gradient_add(olk_call *call, olk_gradient *gradient, olk_value contribution) {
    if (gradient)
        gradient->reached = true;
    if (!accepts_more(call, gradient))
        return;
    if (!gradient->written && !olk_is_parameter_gradient(gradient) &&
        contribution.dtype == gradient->sum.dtype) {
        replace_sum(call, gradient, contribution);
    } else {
        make_writable(call, gradient);
        if (gradient->written)
            olk_accumulate(call, &gradient->sum, &contribution);
        else
            olk_copy(call, &gradient->sum, &contribution);
    }
    gradient->written = true;
}

olk_gradient_target olk_gradient_open(olk_call *call, olk_gradient *gradient, olk_dtype dtype) {
    if (!accepts_more(call, gradient))
        return (olk_gradient_target){0};
    if (gradient->access == OLK_GRADIENT_BEING_WRITTEN || gradient->sum.dtype != dtype)
        return (olk_gradient_target){.value = olk_value_create(call, dtype, gradient->sum.shape),
                                     .gradient = gradient,
                                     .temporary = true};
    make_writable(call, gradient);
    olk_gradient_target target = {
        .value = gradient->sum, .accumulate = gradient->written, .gradient = gradient};
    gradient->access = OLK_GRADIENT_BEING_WRITTEN;
    gradient->written = true;
    return target;
}

olk_gradient_target olk_gradient_open_sum(olk_call *call, olk_gradient *gradient, olk_dtype dtype) {
    olk_gradient_target target = olk_gradient_open(call, gradient, dtype);
    if (target.gradient && !target.accumulate)
        olk_value_clear(call, &target.value);
    target.accumulate = true;
    return target;
}

void olk_gradient_close(olk_call *call, const olk_gradient_target *target) {
    if (target->temporary)
        olk_gradient_add(call, target->gradient, target->value);
    else if (target->gradient)
        olk_gradient_end_write(target->gradient);
}

olk_value olk_gradient_value(olk_call *call, const olk_gradient *gradient) {
    const olk_value *sum = &gradient->sum;
    if (!gradient->written)
        return olk_value_zeros(call, sum->dtype, sum->shape);
    return olk_dense(call, *sum);
}

olk_dtype olk_gradient_dtype(const olk_gradient *gradient) {
    return gradient ? gradient->sum.dtype : OLK_F32;
}

void olk_gradient_add_rows(olk_call *call, olk_gradient *gradient, const olk_value *rows) {
    olk_gradient_target sums = olk_gradient_open_sum(call, gradient, OLK_F32);
    if (!sums.value.storage)
        return;
    int64_t columns = olk_shape_count(sums.value.shape);
    OLK_LAUNCH(call, column_sum, .dtype = rows->dtype, .sums = olk_value_data(&sums.value),
               .input = olk_value_data(rows), .rows = olk_shape_count(rows->shape) / columns,
               .columns = columns);
    olk_gradient_close(call, &sums);
}
