/* A parameter's values: drawn, written, read, and lent as a tensor. */
#include <string.h>

#include "ops/op.h"
#include "runtime/random.h"
#include "scheduler/model.h"

#define PARAMETER_CALL(parameter, name) OLK_CALL((parameter) ? (parameter)->model->job : NULL, name)

const char *olk_parameter_name(const olk_parameter *parameter) {
    return parameter ? parameter->name : NULL;
}

olk_shape olk_parameter_shape(const olk_parameter *parameter) {
    return parameter ? parameter->shape : (olk_shape){0};
}

static olk_value range_of(olk_value dense, int64_t first, int64_t count) {
    return olk_value_sliced(olk_value_reshaped(dense, OLK_SHAPE(olk_shape_count(dense.shape))), 0, first,
                            count);
}

/* Where new f32 values for a range go. A frozen bf16 parameter has no such place of its own. */
static olk_value open_range(olk_call *call, const olk_parameter *parameter, int64_t first, int64_t count) {
    if (parameter->master.dtype == OLK_F32)
        return range_of(parameter->master, first, count);
    return olk_value_create(call, OLK_F32, OLK_SHAPE(count));
}

static void close_range(olk_call *call, const olk_parameter *parameter, int64_t first,
                        const olk_value *values) {
    olk_value rounded = range_of(parameter->weight, first, values->shape.size[0]);
    if (rounded.dtype != OLK_F32)
        olk_copy(call, &rounded, values);
    olk_call_end(call);
}

void olk_parameter_draw(const olk_call *call, const olk_parameter *parameter) {
    const olk_parameter_options *options = &parameter->options;
    int64_t count = olk_shape_count(parameter->shape);
    if (!olk_ok(call) || count == 0 || (options->mean == 0 && options->deviation == 0))
        return;
    olk_call drawing = olk_call_nested(call);
    olk_value values = open_range(&drawing, parameter, 0, count);
    uint64_t key = olk_key_with_text(olk_key_with_text(call->job->options.seed, "weights"), parameter->name);
    OLK_LAUNCH(&drawing, fill_normal, .out = olk_value_data(&values), .count = count, .key = key,
               .mean = (float)options->mean, .deviation = (float)options->deviation);
    close_range(&drawing, parameter, 0, &values);
}

static bool check_usable(olk_call *call, const olk_parameter *parameter) {
    return olk_check_present(call, parameter, "the parameter") && parameter &&
           olk_check_built(call, parameter->model);
}

static bool check_range(olk_call *call, const olk_parameter *parameter, int64_t first, int64_t count,
                        const float *values) {
    if (!check_usable(call, parameter))
        return false;
    if (first < 0 || count < 0 || count > olk_shape_count(parameter->shape) - first)
        return olk_fail(call, OLK_ERROR_INDEX, "%" PRId64 " values from %" PRId64 " are not within %.200s %s",
                        count, first, parameter->name, OLK_SHAPE_TEXT(parameter->shape));
    return count > 0 && olk_check_present(call, values, "values");
}

olk_status olk_parameter_write_at(OLK_SITE, olk_parameter *parameter, int64_t first, int64_t count,
                                  const float *values) {
    olk_call call = PARAMETER_CALL(parameter, "olk_parameter_write");
    if (check_range(&call, parameter, first, count, values)) {
        /* Backward would find other weights than forward used. */
        olk_tape_drop(call.job, 0);
        olk_value range = open_range(&call, parameter, first, count);
        olk_upload(&call, olk_value_data(&range), values, (size_t)count * sizeof *values);
        close_range(&call, parameter, first, &range);
    }
    return olk_call_status(&call);
}

olk_status olk_parameter_read_at(OLK_SITE, olk_parameter *parameter, int64_t first, int64_t count,
                                 float *values) {
    olk_call call = PARAMETER_CALL(parameter, "olk_parameter_read");
    if (check_range(&call, parameter, first, count, values))
        olk_value_to_host(&call, range_of(parameter->master, first, count), values, OLK_F32);
    return olk_call_status(&call);
}

olk_status olk_parameter_read_gradient_at(OLK_SITE, olk_parameter *parameter, int64_t first, int64_t count,
                                          float *values) {
    olk_call call = PARAMETER_CALL(parameter, "olk_parameter_read_gradient");
    if (!check_range(&call, parameter, first, count, values))
        return olk_call_status(&call);
    const olk_gradient *gradient = parameter->weight.gradient;
    if (!gradient)
        olk_fail(&call, OLK_ERROR_AUTOGRAD, "%.200s is frozen", parameter->name);
    else if (gradient->written || gradient->closed)
        olk_value_to_host(&call, range_of(gradient->sum, first, count), values, OLK_F32);
    else
        memset(values, 0, (size_t)count * sizeof *values);
    return olk_call_status(&call);
}

olk_tensor *olk_parameter_tensor_at(OLK_SITE, olk_parameter *parameter) {
    olk_call call = PARAMETER_CALL(parameter, "olk_parameter_tensor");
    if (check_usable(&call, parameter) && call.job->block)
        olk_fail(&call, OLK_ERROR_ARGUMENT, "inside a block, ask olk_block_parameter for %.200s",
                 parameter->name);
    return olk_call_return(&call, olk_ok(&call) ? parameter->weight : OLK_NO_VALUE);
}
