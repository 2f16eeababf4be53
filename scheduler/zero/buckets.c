#include "scheduler/zero/buckets.h"

#include <stdlib.h>

#include "comm/comm.h"
#include "ops/op.h"
#include "ops/sharding/move.h"
#include "runtime/core/arithmetic.h"
#include "scheduler/model/model.h"

static bool is_tp_sharded(const olk_parameter *parameter) {
    return parameter->placement.placement == OLK_SHARDED && parameter->model->job->ranks[OLK_AXIS_TENSOR] > 1;
}

/* A parameter that several blocks use has a bucket to itself, because it is gathered and reduced at other
 * times. */
static bool can_join(const olk_bucket *bucket, const olk_parameter *parameter) {
    if (parameter->block_count > 1 || bucket->parameters[0]->block_count > 1)
        return false;
    return bucket->frozen == parameter->options.frozen && bucket->tp_sharded == is_tp_sharded(parameter);
}

/* Returns a bucket from index `first` on that suits the parameter, or else a new one. */
static olk_bucket *choose_bucket(olk_model *model, const olk_parameter *parameter, int first) {
    for (int i = first; i < model->bucket_count; i++)
        if (can_join(&model->buckets[i], parameter))
            return &model->buckets[i];
    olk_bucket *bucket = &model->buckets[model->bucket_count++];
    *bucket = (olk_bucket){
        .frozen = parameter->options.frozen, .tp_sharded = is_tp_sharded(parameter), .first_block = -1};
    return bucket;
}

/* Kernels want their arrays at multiples of 16 bytes, which is this many elements of bf16. */
#define LEAST_ALIGNMENT 8

static bool can_be_stacked(olk_shape a, olk_shape b) {
    a.size[0] = b.size[0];
    return olk_shape_equal(a, b);
}

/* A matrix that could be more rows of the one before, as K is of Q, follows it with no padding. One matmul
 * can then take both: see ops/nn/joined.h. */
static int64_t next_offset(const olk_bucket *bucket, const olk_parameter *parameter) {
    if (bucket->parameter_count == 0)
        return 0;
    const olk_parameter *last = bucket->parameters[bucket->parameter_count - 1];
    return olk_round_up(last->offset + olk_shape_count(last->local_shape),
                        can_be_stacked(last->local_shape, parameter->local_shape) ? LEAST_ALIGNMENT
                                                                                  : OLK_PARAMETER_ALIGNMENT);
}

static void add_to_bucket(const olk_call *call, olk_parameter *parameter, int first) {
    if (parameter->bucket || !olk_ok(call))
        return;
    olk_bucket *bucket = choose_bucket(parameter->model, parameter, first);
    if (!olk_host_grow(call, &bucket->parameters, &bucket->parameter_capacity, bucket->parameter_count,
                       sizeof(olk_parameter *)))
        return;
    parameter->bucket = bucket;
    parameter->offset = next_offset(bucket, parameter);
    bucket->parameters[bucket->parameter_count++] = parameter;
    bucket->count =
        olk_round_up(parameter->offset + olk_shape_count(parameter->local_shape), OLK_PARAMETER_ALIGNMENT);
    olk_check_shape(call, OLK_F32, OLK_SHAPE(bucket->count));
}

/* Stages are added in order. */
static void add_stage(const olk_call *call, olk_bucket *bucket, int stage) {
    if (stage == call->job->rank[OLK_AXIS_PIPELINE])
        bucket->on_this_stage = true;
    if (bucket->stage_count > 0 && bucket->stages[bucket->stage_count - 1] == stage)
        return;
    if (olk_host_grow(call, &bucket->stages, &bucket->stage_capacity, bucket->stage_count, sizeof stage))
        bucket->stages[bucket->stage_count++] = stage;
}

static void add_bucket_to_block(const olk_call *call, olk_model *model, int index, olk_bucket *bucket) {
    olk_block_definition *block = &model->blocks[index];
    if (!olk_host_grow(call, &block->buckets, &block->bucket_capacity, block->bucket_count,
                       sizeof(olk_bucket *)))
        return;
    block->buckets[block->bucket_count++] = bucket;
    add_stage(call, bucket, block->stage);
    if (bucket->first_block < 0 && block->stage == call->job->rank[OLK_AXIS_PIPELINE])
        bucket->first_block = index;
}

static void assign_block(const olk_call *call, olk_model *model, int index) {
    const olk_block_definition *block = &model->blocks[index];
    int first = model->bucket_count;
    for (int i = 0; i < block->parameter_count; i++) {
        olk_parameter *parameter = block->parameters[i];
        add_to_bucket(call, parameter, first);
        if (olk_ok(call) && parameter->bucket->parameters[0] == parameter)
            add_bucket_to_block(call, model, index, parameter->bucket);
    }
}

/* Parameters that are in no block go to the last stage. */
static void assign_to_buckets(const olk_call *call, olk_model *model) {
    for (int i = 0; i < model->block_count; i++)
        assign_block(call, model, i);
    int first = model->bucket_count;
    for (int i = 0; i < model->parameter_count; i++)
        add_to_bucket(call, model->parameters[i], first);
    for (int i = first; i < model->bucket_count; i++)
        add_stage(call, &model->buckets[i], call->job->ranks[OLK_AXIS_PIPELINE] - 1);
}

static olk_gather_policy gather_policy(const olk_bucket *bucket, int zero) {
    if (zero == 3)
        return OLK_GATHER_FOR_EACH_USE;
    return zero == 0 || bucket->frozen ? OLK_GATHER_NEVER : OLK_GATHER_AFTER_UPDATE;
}

static olk_reduce_policy reduce_policy(const olk_bucket *bucket, int zero) {
    if (bucket->frozen || !bucket->on_this_stage)
        return OLK_REDUCE_NEVER;
    return zero >= 2 ? OLK_REDUCE_EACH_MICRO_BATCH : OLK_REDUCE_EACH_STEP;
}

static olk_master_policy master_policy(const olk_model *model, const olk_bucket *bucket,
                                       olk_gather_policy gather) {
    if (model->dtype != OLK_F32 && !bucket->frozen)
        return OLK_MASTERS_MIXED_PRECISION;
    if (gather == OLK_GATHER_AFTER_UPDATE && !model->job->device_info.gathers_spare_own)
        return OLK_MASTERS_SAFE_COPY;
    return OLK_MASTERS_ARE_WEIGHTS;
}

/* With one data-parallel rank there is nothing to shard, and every ZeRO stage is stage 0. */
static olk_bucket_policy choose_policy(const olk_model *model, const olk_bucket *bucket) {
    int zero = model->job->ranks[OLK_AXIS_DATA] > 1 ? model->options.zero : 0;
    olk_gather_policy gather = gather_policy(bucket, zero);
    return (olk_bucket_policy){.dp_sharded = gather != OLK_GATHER_NEVER,
                               .gather = gather,
                               .reduce = reduce_policy(bucket, zero),
                               .masters = master_policy(model, bucket, gather)};
}

/* Pads the bucket, so that its shards are equal and aligned. */
static void choose_shard(const olk_job *job, olk_bucket *bucket) {
    int shards = bucket->policy.dp_sharded ? job->ranks[OLK_AXIS_DATA] : 1;
    int own = bucket->policy.dp_sharded ? job->rank[OLK_AXIS_DATA] : 0;
    bucket->count = olk_round_up(bucket->count, (int64_t)shards * OLK_PARAMETER_ALIGNMENT);
    int64_t each = bucket->count / shards;
    if (bucket->on_this_stage)
        bucket->shard = (olk_range){.first = own * each, .count = each};
}

bool olk_bucket_keeps_weights(const olk_bucket *bucket) {
    return bucket->on_this_stage && bucket->policy.gather != OLK_GATHER_FOR_EACH_USE;
}

static olk_value allocate(const olk_call *call, olk_dtype dtype, int64_t count, olk_use use) {
    olk_value value = olk_durable_zeros(call, dtype, OLK_SHAPE(count));
    olk_storage_count_as(call->job, value.storage, use);
    return value;
}

/* This rank's shard of a full value: a slice of it, or new memory if the full value is only a placeholder. */
static olk_value shard_of(const olk_call *call, const olk_bucket *bucket, const olk_value *full,
                          olk_use use) {
    if (olk_is_placeholder(full))
        return allocate(call, full->dtype, bucket->shard.count, use);
    return olk_value_retain(olk_value_sliced(*full, 0, bucket->shard.first, bucket->shard.count));
}

static void allocate_weights(const olk_call *call, olk_bucket *bucket, olk_dtype dtype) {
    if (olk_bucket_keeps_weights(bucket))
        bucket->weights = allocate(call, dtype, bucket->count, OLK_FOR_WEIGHTS);
    else
        bucket->weights = olk_placeholder_create(call, dtype, OLK_SHAPE(bucket->count));
    if (bucket->policy.masters == OLK_MASTERS_ARE_WEIGHTS) {
        bucket->weight_shard = shard_of(call, bucket, &bucket->weights, OLK_FOR_WEIGHTS);
        bucket->masters = olk_value_retain(bucket->weight_shard);
    } else {
        bucket->masters = allocate(call, OLK_F32, bucket->shard.count, OLK_FOR_OPTIMIZER);
        bucket->weight_shard = shard_of(call, bucket, &bucket->weights, OLK_FOR_WEIGHTS);
    }
}

static void allocate_gradients(const olk_call *call, olk_bucket *bucket) {
    if (bucket->policy.reduce == OLK_REDUCE_EACH_STEP)
        bucket->gradients = allocate(call, OLK_F32, bucket->count, OLK_FOR_GRADIENTS);
    else
        bucket->gradients = olk_placeholder_create(call, OLK_F32, OLK_SHAPE(bucket->count));
    bucket->grad_shard = shard_of(call, bucket, &bucket->gradients, OLK_FOR_GRADIENTS);
}

static olk_value view_of(const olk_parameter *parameter, const olk_value *full) {
    olk_value flat = olk_value_sliced(*full, 0, parameter->offset, olk_shape_count(parameter->local_shape));
    return olk_value_retain(olk_value_reshaped(flat, parameter->local_shape));
}

static void create_views(const olk_call *call, olk_parameter *parameter) {
    const olk_bucket *bucket = parameter->bucket;
    parameter->weight = view_of(parameter, &bucket->weights);
    parameter->weight.placements.along[OLK_AXIS_TENSOR] = parameter->placement;
    if (bucket->frozen)
        return;
    olk_gradient *gradient = olk_gradient_create(call, &parameter->weight);
    if (!gradient)
        return;
    gradient->sum = view_of(parameter, &bucket->gradients);
    gradient->role = OLK_GRADIENT_OF_PARAMETER;
    parameter->weight.gradient = gradient;
}

void olk_buckets_create(const olk_call *call, olk_model *model) {
    model->buckets = olk_host_allocate(call, (size_t)model->parameter_count, sizeof(olk_bucket));
    assign_to_buckets(call, model);
    for (int i = 0; i < model->bucket_count; i++) {
        olk_bucket *bucket = &model->buckets[i];
        bucket->policy = choose_policy(model, bucket);
        choose_shard(call->job, bucket);
        allocate_weights(call, bucket, model->dtype);
        if (!bucket->frozen)
            allocate_gradients(call, bucket);
    }
    for (int i = 0; i < model->parameter_count && olk_ok(call); i++)
        create_views(call, model->parameters[i]);
}

void olk_buckets_destroy(olk_model *model) {
    for (int i = 0; i < model->parameter_count; i++) {
        olk_value_release(model->job, &model->parameters[i]->weight);
        model->parameters[i]->bucket = NULL;
    }
    for (int i = 0; i < model->block_count; i++)
        model->blocks[i].bucket_count = 0;
    for (int i = 0; i < model->bucket_count; i++) {
        olk_bucket *bucket = &model->buckets[i];
        olk_value *values[] = {&bucket->weights,      &bucket->gradients,  &bucket->masters,
                               &bucket->weight_shard, &bucket->grad_shard, &bucket->reduce.buffer};
        for (int j = 0; j < COUNT_OF(values); j++)
            olk_value_release(model->job, values[j]);
        free(bucket->parameters);
        free(bucket->stages);
    }
    free(model->buckets);
    model->buckets = NULL;
    model->bucket_count = 0;
}

olk_range olk_bucket_owned_range(const olk_job *job, const olk_bucket *bucket) {
    bool is_first_stage = bucket->stages[0] == job->rank[OLK_AXIS_PIPELINE];
    bool is_tp_replica = !bucket->tp_sharded && job->rank[OLK_AXIS_TENSOR] > 0;
    if (!is_first_stage || is_tp_replica)
        return (olk_range){0};
    olk_axis_placement over_dp_ranks = {.placement = OLK_SHARDED,
                                        .unit = OLK_PARAMETER_ALIGNMENT,
                                        .units = bucket->count / OLK_PARAMETER_ALIGNMENT};
    return olk_own_shard(job, OLK_AXIS_DATA, over_dp_ranks);
}

olk_value olk_bucket_slice(const olk_bucket *bucket, const olk_value *of_shard, olk_range range) {
    return olk_value_sliced(*of_shard, 0, range.first - bucket->shard.first, range.count);
}

int64_t olk_model_post(const olk_call *call, olk_model *model, olk_axis axis, olk_transfer_kind kind,
                       const olk_value *from, const olk_value *to) {
    olk_transfer transfer = olk_transfer_between(kind, from, to);
    if (transfer.count == 0)
        return 0;
    int64_t ticket = olk_post(call, axis, transfer, OLK_SHAPE(transfer.count), from->storage, to->storage);
    if (ticket)
        model->last_ticket = ticket;
    return ticket;
}
