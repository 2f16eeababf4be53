/* Setting a parameter's values, at random or from the caller's, freezing it, and giving it out
 * as a tensor. */
#include "scheduler/model/parameter.h"

#include <stdlib.h>
#include <string.h>

#include "comm/comm.h"
#include "ops/op.h"
#include "runtime/core/arithmetic.h"
#include "runtime/tensor/random.h"

const char *olk_parameter_name(const olk_parameter *parameter) {
    return parameter ? parameter->name : NULL;
}

olk_shape olk_parameter_shape(const olk_parameter *parameter) {
    return parameter ? parameter->shape : (olk_shape){0};
}

olk_tp_shard olk_tp_shard_of(const olk_parameter *parameter, int tp_rank) {
    const olk_shape *shape = &parameter->shape;
    if (parameter->placement.placement != OLK_SHARDED)
        return (olk_tp_shard){.runs = {.length = olk_shape_count(*shape)}};
    int sharded_dim = parameter->placement.dim;
    int64_t inner = 1;
    for (int dim = sharded_dim + 1; dim < shape->dims; dim++)
        inner *= shape->size[dim];
    olk_range own =
        olk_shard_of(parameter->placement, parameter->model->job->ranks[OLK_AXIS_TENSOR], tp_rank);
    return (olk_tp_shard){
        .first = own.first * inner,
        .runs = {.length = own.count * inner, .gap = (shape->size[sharded_dim] - own.count) * inner}};
}

/* How many of the shard's elements come before a global index. */
static int64_t elements_before(olk_tp_shard shard, int64_t index) {
    int64_t period = shard.runs.length + shard.runs.gap;
    return index / period * shard.runs.length + olk_clamp(index % period - shard.first, 0, shard.runs.length);
}

olk_range olk_range_in_tp_shard(olk_tp_shard shard, olk_range global) {
    int64_t first = elements_before(shard, global.first);
    return (olk_range){first, elements_before(shard, global.first + global.count) - first};
}

/* The global range of the shard's elements from `index`, up to `end` or to the next gap. */
static olk_range run_at(olk_tp_shard shard, int64_t index, int64_t end) {
    int64_t count = end - index;
    if (shard.runs.gap > 0)
        count = olk_min_i64(count, shard.runs.length - index % shard.runs.length);
    return (olk_range){shard.first + olk_offset_in_runs(shard.runs, index), count};
}

void olk_tp_shard_pack(olk_tp_shard shard, olk_range range, int64_t first, float *packed,
                       const float *global) {
    for (int64_t done = 0; done < range.count;) {
        olk_range run = run_at(shard, range.first + done, range.first + range.count);
        memcpy(packed + done, global + (run.first - first), (size_t)run.count * sizeof *packed);
        done += run.count;
    }
}

void olk_tp_shard_unpack(olk_tp_shard shard, olk_range range, int64_t first, const float *packed,
                         float *global) {
    for (int64_t done = 0; done < range.count;) {
        olk_range run = run_at(shard, range.first + done, range.first + range.count);
        memcpy(global + (run.first - first), packed + done, (size_t)run.count * sizeof *packed);
        done += run.count;
    }
}

olk_range olk_chunk_at(int64_t first, int64_t end) {
    return (olk_range){first, olk_min_i64(end - first, OLK_PARAMETER_CHUNK)};
}

static olk_tp_shard own_tp_shard(const olk_parameter *parameter) {
    return olk_tp_shard_of(parameter, parameter->model->job->rank[OLK_AXIS_TENSOR]);
}

/* The range of the bucket in which this rank keeps elements from a global range, as weights or as masters. */
static olk_range kept_range(const olk_parameter *parameter, olk_range global) {
    olk_range range = olk_range_in_tp_shard(own_tp_shard(parameter), global);
    range.first += parameter->offset;
    if (olk_bucket_keeps_weights(parameter->bucket))
        return range;
    return olk_overlap(range, parameter->bucket->shard);
}

/* Copies new f32 values for a kept range of the bucket into the master weights and the weights. */
static void store(const olk_call *call, const olk_bucket *bucket, olk_range range, const olk_value *values) {
    if (bucket->policy.masters != OLK_MASTERS_ARE_WEIGHTS) {
        olk_range own = olk_overlap(range, bucket->shard);
        olk_value masters = olk_bucket_slice(bucket, &bucket->masters, own);
        olk_value own_values = olk_value_sliced(*values, 0, own.first - range.first, own.count);
        olk_copy(call, &masters, &own_values);
    }
    olk_value weights = olk_bucket_keeps_weights(bucket)
                            ? olk_value_sliced(bucket->weights, 0, range.first, range.count)
                            : olk_bucket_slice(bucket, &bucket->weight_shard, range);
    olk_copy(call, &weights, values);
}

/* Each weight depends only on the seed, the parameter's name and its global index, never on the layout. */
void olk_parameter_init_random(const olk_call *call, const olk_parameter *parameter) {
    const olk_parameter_options *options = &parameter->options;
    int64_t count = olk_shape_count(parameter->shape);
    if (!olk_ok(call) || count == 0 || (options->mean == 0 && options->deviation == 0))
        return;
    uint64_t key = olk_key_with_text(olk_key_with_text(call->job->options.seed, "weights"), parameter->name);
    olk_tp_shard shard = own_tp_shard(parameter);
    olk_range kept = kept_range(parameter, (olk_range){0, count});
    int64_t end = kept.first + kept.count;
    for (int64_t first = kept.first; first < end && olk_ok(call); first += OLK_PARAMETER_CHUNK) {
        olk_range chunk = olk_chunk_at(first, end);
        olk_value values = olk_owned_value(call, OLK_F32, OLK_SHAPE(chunk.count));
        OLK_LAUNCH(call, fill_normal, .out = olk_value_data(&values), .count = chunk.count,
                   .first = shard.first, .key = key, .mean = (float)options->mean,
                   .deviation = (float)options->deviation, .skipped = first - parameter->offset,
                   .runs = shard.runs);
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
           kept_range(parameter, (olk_range){first, count}).count > 0;
}

static void write_chunk(const olk_call *outer, const olk_parameter *parameter, olk_range chunk,
                        const float *values) {
    olk_range kept = kept_range(parameter, chunk);
    float *packed = kept.count > 0 ? olk_host_allocate(outer, (size_t)kept.count, sizeof *packed) : NULL;
    if (!packed)
        return;
    olk_tp_shard_pack(own_tp_shard(parameter), (olk_range){kept.first - parameter->offset, kept.count},
                      chunk.first, packed, values);
    olk_call call = olk_call_nested(outer);
    olk_value uploaded = olk_value_from_host(&call, packed, OLK_F32, OLK_SHAPE(kept.count));
    store(&call, parameter->bucket, kept, &uploaded);
    olk_call_end(&call);
    free(packed);
}

olk_status olk_parameter_write_at(OLK_SITE, olk_parameter *parameter, int64_t first, int64_t count,
                                  const float *values) {
    olk_call call = OLK_PARAMETER_CALL(parameter, "olk_parameter_write");
    if (!olk_check_parameter_range(&call, parameter, first, count) ||
        !olk_check_present(&call, values, "values"))
        return olk_call_status(&call);
    /* The tape is dropped, because backward would find other weights than forward used. */
    olk_tape_drop(call.job, 0);
    olk_await(&call, parameter->bucket->gather.ticket);
    for (int64_t done = 0; done < count && olk_ok(&call); done += OLK_PARAMETER_CHUNK)
        write_chunk(&call, parameter, olk_chunk_at(first + done, first + count), values + done);
    return olk_call_status(&call);
}

/* This works even if the job has an error, because ranks that have yet to hear of it are doing the same. */
void olk_parameter_set_frozen_at(OLK_SITE, olk_parameter *parameter, bool frozen) {
    olk_call call = OLK_PARAMETER_CALL(parameter, "olk_parameter_set_frozen");
    check_usable(&call, parameter);
    if (!parameter)
        return;
    if (olk_in_block(call.job))
        olk_fail(&call, OLK_ERROR_ARGUMENT, "a block cannot freeze or unfreeze %.200s; it can use olk_detach",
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
    /* No block will wait for the weights' all-gather, so this does, and each later update will too. */
    if (!model->has_own_loop)
        model->has_own_loop = olk_await(&call, model->last_ticket);
    return olk_call_return(&call, parameter->weight);
}
