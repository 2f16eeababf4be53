/* A parameter's values: drawn, written, and lent as a tensor. */
#include "scheduler/model/parameter.h"

#include <stdlib.h>
#include <string.h>

#include "comm/comm.h"
#include "ops/op.h"
#include "runtime/tensor/random.h"

const char *olk_parameter_name(const olk_parameter *parameter) {
    return parameter ? parameter->name : NULL;
}

olk_shape olk_parameter_shape(const olk_parameter *parameter) {
    return parameter ? parameter->shape : (olk_shape){0};
}

olk_box_place olk_box_place_of(const olk_parameter *parameter, int tensor_rank) {
    if (parameter->cut.placement != OLK_SHARDED)
        return (olk_box_place){.runs = {.length = olk_shape_count(parameter->shape)}};
    int64_t inner = 1;
    for (int dim = parameter->cut.dim + 1; dim < parameter->shape.dims; dim++)
        inner *= parameter->shape.size[dim];
    olk_range shard =
        olk_shard_of(parameter->cut, parameter->model->job->ranks[OLK_AXIS_TENSOR], tensor_rank);
    return (olk_box_place){
        shard.first * inner,
        {shard.count * inner, (parameter->shape.size[parameter->cut.dim] - shard.count) * inner}};
}

/* How many of the box's elements come before an index of a whole that is not empty. */
static int64_t elements_before(olk_box_place box, int64_t index) {
    int64_t period = box.runs.length + box.runs.gap;
    return index / period * box.runs.length + olk_clamp(index % period - box.first, 0, box.runs.length);
}

olk_range olk_in_box(olk_box_place box, olk_range of_whole) {
    int64_t first = elements_before(box, of_whole.first);
    return (olk_range){first, elements_before(box, of_whole.first + of_whole.count) - first};
}

static olk_box_place own_box(const olk_parameter *parameter) {
    return olk_box_place_of(parameter, parameter->model->job->rank[OLK_AXIS_TENSOR]);
}

/* The range of the bucket in which this rank keeps, in some form, elements from a range of the whole. */
static olk_range held_part(const olk_parameter *parameter, olk_range of_whole) {
    olk_range range = olk_in_box(own_box(parameter), of_whole);
    range.first += parameter->offset;
    return olk_is_placeholder(&parameter->bucket->weights) ? olk_overlap(range, parameter->bucket->piece)
                                                           : range;
}

void olk_copy_runs(olk_box_place box, olk_range range, int64_t first, float *to, const float *from,
                   bool to_whole) {
    for (int64_t done = 0, count; done < range.count; done += count) {
        int64_t index = range.first + done, at = box.first + olk_offset_in_runs(box.runs, index) - first;
        count = box.runs.gap ? olk_clamp(box.runs.length - index % box.runs.length, 1, range.count - done)
                             : range.count;
        memcpy(to + (to_whole ? at : done), from + (to_whole ? done : at), (size_t)count * sizeof *to);
    }
}

olk_range olk_chunk_at(int64_t first, int64_t end) {
    return (olk_range){first, end - first < OLK_PARAMETER_CHUNK ? end - first : OLK_PARAMETER_CHUNK};
}

/* Puts new f32 values for a range of the bucket wherever this rank keeps them. */
static void store(const olk_call *call, const olk_bucket *bucket, olk_range range, const olk_value *values) {
    olk_range own = olk_overlap(range, bucket->piece);
    olk_value of_own = olk_value_sliced(*values, 0, own.first - range.first, own.count);
    olk_value masters = olk_piece_part(bucket, &bucket->masters, own);
    olk_value weights = olk_is_placeholder(&bucket->weights)
                            ? olk_piece_part(bucket, &bucket->rounded, own)
                            : olk_value_sliced(bucket->weights, 0, range.first, range.count);
    if (weights.storage != masters.storage)
        olk_copy(call, &masters, &of_own);
    if (weights.storage)
        olk_copy(call, &weights, values);
}

void olk_parameter_draw(const olk_call *call, const olk_parameter *parameter) {
    const olk_parameter_options *options = &parameter->options;
    int64_t count = olk_shape_count(parameter->shape);
    if (!olk_ok(call) || count == 0 || (options->mean == 0 && options->deviation == 0))
        return;
    uint64_t key = olk_key_with_text(olk_key_with_text(call->job->options.seed, "weights"), parameter->name);
    olk_box_place box = own_box(parameter);
    olk_range held = held_part(parameter, (olk_range){0, count});
    for (int64_t first = held.first; first < held.first + held.count && olk_ok(call);
         first += OLK_PARAMETER_CHUNK) {
        olk_range chunk = olk_chunk_at(first, held.first + held.count);
        olk_value values = olk_owned_value(call, OLK_F32, OLK_SHAPE(chunk.count));
        OLK_LAUNCH(call, fill_normal, .out = olk_value_data(&values), .count = chunk.count,
                   .first = box.first, .key = key, .mean = (float)options->mean,
                   .deviation = (float)options->deviation, .skipped = first - parameter->offset,
                   .runs = box.runs);
        store(call, parameter->bucket, chunk, &values);
        olk_value_release(call->job, &values);
    }
}

static bool check_usable(olk_call *call, const olk_parameter *parameter) {
    return olk_check_present(call, parameter, "the parameter") && parameter &&
           olk_check_built(call, parameter->model);
}

static bool is_within(const olk_parameter *parameter, int64_t first, int64_t count) {
    return first >= 0 && count >= 0 && count <= olk_shape_count(parameter->shape) - first;
}

bool olk_check_parameter_range(olk_call *call, const olk_parameter *parameter, int64_t first, int64_t count) {
    if (!check_usable(call, parameter))
        return false;
    if (!is_within(parameter, first, count))
        return olk_fail(call, OLK_ERROR_INDEX, "%" PRId64 " values from %" PRId64 " are not within %.200s %s",
                        count, first, parameter->name, OLK_SHAPE_TEXT(parameter->shape));
    return count > 0;
}

bool olk_parameter_holds(const olk_parameter *parameter, int64_t first, int64_t count) {
    return parameter && parameter->bucket && count > 0 && is_within(parameter, first, count) &&
           held_part(parameter, (olk_range){first, count}).count > 0;
}

static void write_chunk(const olk_call *whole, const olk_parameter *parameter, olk_range chunk,
                        const float *values) {
    olk_range held = held_part(parameter, chunk);
    float *packed = held.count > 0 ? olk_host_allocate(whole, (size_t)held.count, sizeof *packed) : NULL;
    if (!packed)
        return;
    olk_copy_runs(own_box(parameter), (olk_range){held.first - parameter->offset, held.count}, chunk.first,
                  packed, values, false);
    olk_call call = olk_call_nested(whole);
    olk_value uploaded = olk_value_from_host(&call, packed, OLK_F32, OLK_SHAPE(held.count));
    store(&call, parameter->bucket, held, &uploaded);
    olk_call_end(&call);
    free(packed);
}

olk_status olk_parameter_write_at(OLK_SITE, olk_parameter *parameter, int64_t first, int64_t count,
                                  const float *values) {
    olk_call call = OLK_PARAMETER_CALL(parameter, "olk_parameter_write");
    if (!olk_check_parameter_range(&call, parameter, first, count) ||
        !olk_check_present(&call, values, "values"))
        return olk_call_status(&call);
    /* Backward would find other weights than forward used. */
    olk_tape_drop(call.job, 0);
    olk_await(&call, parameter->bucket->weights_ticket);
    for (int64_t done = 0; done < count && olk_ok(&call); done += OLK_PARAMETER_CHUNK)
        write_chunk(&call, parameter, olk_chunk_at(first + done, first + count), values + done);
    return olk_call_status(&call);
}

/* Even if the job has an error: ranks that have yet to hear of it are doing the same. */
void olk_parameter_set_frozen_at(OLK_SITE, olk_parameter *parameter, bool frozen) {
    olk_call call = OLK_PARAMETER_CALL(parameter, "olk_parameter_set_frozen");
    check_usable(&call, parameter);
    if (!parameter)
        return;
    if (olk_in_block(call.job))
        olk_fail(&call, OLK_ERROR_ARGUMENT, "a block cannot freeze or thaw %.200s; it can use olk_detach",
                 parameter->name);
    else if (parameter->weight.gradient)
        parameter->weight.gradient->role =
            frozen ? OLK_GRADIENT_OF_FROZEN_PARAMETER : OLK_GRADIENT_OF_PARAMETER;
    else if (!frozen)
        olk_fail(
            &call, OLK_ERROR_AUTOGRAD,
            "%.200s was added as frozen, and has no room for a gradient: add it trainable, and freeze it "
            "once the model is built",
            parameter->name);
}

olk_tensor *olk_parameter_tensor_at(OLK_SITE, olk_parameter *parameter) {
    olk_call call = OLK_PARAMETER_CALL(parameter, "olk_parameter_tensor");
    if (!check_usable(&call, parameter))
        return olk_call_return(&call, OLK_NO_VALUE);
    olk_model *model = parameter->model;
    if (olk_in_block(call.job))
        olk_fail(&call, OLK_ERROR_ARGUMENT, "inside a block, ask olk_block_parameter for %.200s",
                 parameter->name);
    if (model->options.zero >= 2 || call.job->ranks[OLK_AXIS_PIPELINE] > 1)
        olk_fail(&call, OLK_ERROR_UNSUPPORTED,
                 "with ZeRO %d and %d pipeline stages, only blocks can use %.200s; a plain loop needs ZeRO 0 "
                 "or 1 and one stage",
                 model->options.zero, call.job->ranks[OLK_AXIS_PIPELINE], parameter->name);
    if (!model->lent)
        model->lent = olk_await(&call, model->last_ticket);
    return olk_call_return(&call, parameter->weight);
}
