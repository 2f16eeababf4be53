/* Where weights and gradients live. */
#include <stdlib.h>

#include "comm/comm.h"
#include "ops/op.h"
#include "ops/sharding/move.h"
#include "scheduler/model/model.h"

static int64_t round_up(int64_t count, int64_t multiple) {
    return (count + multiple - 1) / multiple * multiple;
}

static bool is_tensor_sharded(const olk_parameter *parameter) {
    return parameter->cut.placement == OLK_SHARDED && parameter->model->job->ranks[OLK_AXIS_TENSOR] > 1;
}

/* A parameter of several blocks has a bucket to itself. The others join one of those from `first` on. */
static olk_bucket *choose_bucket(olk_model *model, const olk_parameter *parameter, int first) {
    for (olk_bucket *bucket = model->buckets + first; bucket < model->buckets + model->bucket_count; bucket++)
        if (parameter->block_count <= 1 && bucket->parameters[0]->block_count <= 1 &&
            bucket->frozen == parameter->options.frozen &&
            bucket->tensor_sharded == is_tensor_sharded(parameter))
            return bucket;
    olk_bucket *bucket = &model->buckets[model->bucket_count++];
    *bucket = (olk_bucket){.frozen = parameter->options.frozen,
                           .tensor_sharded = is_tensor_sharded(parameter),
                           .first_block = -1};
    return bucket;
}

/* Kernels want their arrays at multiples of 16 bytes, which is this many elements of bf16. */
#define LEAST_ALIGNMENT 8

static bool can_be_stacked(olk_shape a, olk_shape b) {
    a.size[0] = b.size[0];
    return olk_shape_equal(a, b);
}

/* A parameter that could be more rows of the one before follows it with no padding, so that one matmul can
 * take both: see ops/nn/joined.h. */
static int64_t next_offset(const olk_bucket *bucket, const olk_parameter *parameter) {
    if (bucket->parameter_count == 0)
        return 0;
    const olk_parameter *last = bucket->parameters[bucket->parameter_count - 1];
    return round_up(last->offset + olk_shape_count(last->box),
                    can_be_stacked(last->box, parameter->box) ? LEAST_ALIGNMENT : OLK_PARAMETER_ALIGNMENT);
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
    bucket->count = round_up(parameter->offset + olk_shape_count(parameter->box), OLK_PARAMETER_ALIGNMENT);
    olk_check_shape(call, OLK_F32, OLK_SHAPE(bucket->count));
}

static void add_stage(const olk_call *call, olk_bucket *bucket, int stage) {
    bucket->resident |= stage == call->job->rank[OLK_AXIS_PIPELINE];
    if ((bucket->stage_count == 0 || bucket->stages[bucket->stage_count - 1] != stage) &&
        olk_host_grow(call, &bucket->stages, &bucket->stage_capacity, bucket->stage_count, sizeof stage))
        bucket->stages[bucket->stage_count++] = stage;
}

static void bucket_block(const olk_call *call, olk_model *model, int index) {
    olk_block_definition *block = &model->blocks[index];
    int first = model->bucket_count;
    for (int i = 0; i < block->parameter_count; i++) {
        olk_parameter *parameter = block->parameters[i];
        add_to_bucket(call, parameter, first);
        olk_bucket *bucket = parameter->bucket;
        if (!olk_host_grow(call, &block->buckets, &block->bucket_capacity, block->bucket_count,
                           sizeof(olk_bucket *)) ||
            bucket->parameters[0] != parameter)
            continue;
        block->buckets[block->bucket_count++] = bucket;
        add_stage(call, bucket, block->stage);
        if (bucket->first_block < 0 && block->stage == call->job->rank[OLK_AXIS_PIPELINE])
            bucket->first_block = index;
    }
}

/* Parameters that are in no block go to the last stage. */
static void assign_to_buckets(const olk_call *call, olk_model *model) {
    for (int i = 0; i < model->block_count; i++)
        bucket_block(call, model, i);
    int first = model->bucket_count;
    for (int i = 0; i < model->parameter_count; i++)
        add_to_bucket(call, model->parameters[i], first);
    for (int i = first; i < model->bucket_count; i++)
        add_stage(call, &model->buckets[i], call->job->ranks[OLK_AXIS_PIPELINE] - 1);
}

static void choose_piece(const olk_model *model, olk_bucket *bucket) {
    const olk_job *job = model->job;
    bucket->split = model->zero >= (bucket->frozen ? 3 : 1);
    int pieces = bucket->split ? job->ranks[OLK_AXIS_DATA] : 1,
        own = bucket->split ? job->rank[OLK_AXIS_DATA] : 0;
    bucket->count = round_up(bucket->count, (int64_t)pieces * OLK_PARAMETER_ALIGNMENT);
    if (bucket->resident)
        bucket->piece = (olk_range){bucket->count / pieces * own, bucket->count / pieces};
}

static olk_value whole_of(const olk_call *call, const olk_bucket *bucket, olk_dtype dtype, bool kept) {
    return (kept && bucket->resident ? olk_durable_zeros : olk_placeholder_create)(call, dtype,
                                                                                   OLK_SHAPE(bucket->count));
}

static olk_value piece_of(const olk_call *call, const olk_bucket *bucket, const olk_value *whole,
                          olk_dtype dtype, bool in_whole) {
    if (in_whole && olk_ok(call) && whole->storage->kind != OLK_STORAGE_PLACEHOLDER)
        return olk_value_retain(olk_value_sliced(*whole, 0, bucket->piece.first, bucket->piece.count));
    return olk_durable_zeros(call, dtype, OLK_SHAPE(bucket->piece.count));
}

/* Split masters are a part of the weights only where an all-gather that is aborted cannot ruin them. */
static void allocate_bucket(const olk_call *call, const olk_model *model, olk_bucket *bucket) {
    bool rounds = model->dtype != OLK_F32 && !bucket->frozen;
    bucket->weights = whole_of(call, bucket, model->dtype, model->zero < 3);
    olk_storage_count_as(call->job, bucket->weights.storage, OLK_FOR_WEIGHTS);
    bucket->masters = piece_of(call, bucket, &bucket->weights, rounds ? OLK_F32 : model->dtype,
                               !rounds && (!bucket->split || call->job->device_info.gathers_spare_own));
    olk_storage_count_as(call->job, bucket->masters.storage,
                         model->zero == 3 && !rounds ? OLK_FOR_WEIGHTS : OLK_FOR_OPTIMIZER);
    if (rounds)
        bucket->rounded = piece_of(call, bucket, &bucket->weights, model->dtype, true);
    olk_storage_count_as(call->job, bucket->rounded.storage, OLK_FOR_WEIGHTS);
    if (bucket->frozen)
        return;
    bucket->gradients = whole_of(call, bucket, OLK_F32, model->zero < 2);
    bucket->sums = piece_of(call, bucket, &bucket->gradients, OLK_F32, true);
    olk_storage_count_as(call->job, bucket->sums.storage, OLK_FOR_GRADIENTS);
}

static olk_value box_in(const olk_value *flat, const olk_parameter *parameter) {
    olk_value part = olk_value_sliced(*flat, 0, parameter->offset, olk_shape_count(parameter->box));
    return olk_value_retain(olk_value_reshaped(part, parameter->box));
}

static void make_weight(const olk_call *call, olk_parameter *parameter) {
    const olk_bucket *bucket = parameter->bucket;
    parameter->weight = box_in(&bucket->weights, parameter);
    parameter->weight.placements.along[OLK_AXIS_TENSOR] = parameter->cut;
    olk_gradient *gradient = bucket->frozen ? NULL : olk_gradient_create(call, &parameter->weight);
    if (!gradient)
        return;
    gradient->sum = box_in(&bucket->gradients, parameter);
    gradient->role = OLK_GRADIENT_OF_PARAMETER;
    parameter->weight.gradient = gradient;
}

void olk_buckets_create(const olk_call *call, olk_model *model) {
    model->buckets = olk_host_allocate(call, (size_t)model->parameter_count, sizeof(olk_bucket));
    assign_to_buckets(call, model);
    for (int i = 0; i < model->bucket_count; i++) {
        choose_piece(model, &model->buckets[i]);
        allocate_bucket(call, model, &model->buckets[i]);
    }
    for (int i = 0; i < model->parameter_count && olk_ok(call); i++)
        make_weight(call, model->parameters[i]);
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
        olk_value *values[] = {&bucket->weights, &bucket->gradients, &bucket->masters,
                               &bucket->rounded, &bucket->sums,      &bucket->terms};
        for (size_t j = 0; j < sizeof values / sizeof *values; j++)
            olk_value_release(model->job, values[j]);
        free(bucket->parameters);
        free(bucket->stages);
    }
    free(model->buckets);
    model->buckets = NULL;
    model->bucket_count = 0;
}

bool olk_bucket_counts_here(const olk_job *job, const olk_bucket *bucket) {
    return bucket->stages[0] == job->rank[OLK_AXIS_PIPELINE] &&
           (bucket->tensor_sharded || job->rank[OLK_AXIS_TENSOR] == 0);
}

olk_range olk_bucket_share(const olk_job *job, const olk_bucket *bucket) {
    olk_axis_placement units = {OLK_SHARDED, 0, OLK_PARAMETER_ALIGNMENT,
                                bucket->count / OLK_PARAMETER_ALIGNMENT};
    return olk_bucket_counts_here(job, bucket) ? olk_own_shard(job, OLK_AXIS_DATA, units) : (olk_range){0, 0};
}

olk_value olk_piece_part(const olk_bucket *bucket, const olk_value *of_piece, olk_range range) {
    return olk_value_sliced(*of_piece, 0, range.first - bucket->piece.first, range.count);
}

int64_t olk_model_post(const olk_call *call, olk_model *model, olk_axis axis, olk_transfer_kind kind,
                       const olk_value *from, const olk_value *to) {
    olk_transfer transfer = olk_transfer_between(kind, from, to);
    int64_t ticket =
        transfer.count ? olk_post(call, axis, transfer, OLK_SHAPE(transfer.count), from->storage, to->storage)
                       : 0;
    if (ticket)
        model->last_ticket = ticket;
    return ticket;
}
