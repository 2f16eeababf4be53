#include "scheduler/zero/grad_reduce.h"

#include <stdlib.h>

#include "comm/comm.h"
#include "ops/op.h"

/* Backward's first contribution to a gradient overwrites it, so only one that got none needs clearing. */
static void close_gradients(const olk_call *call, const olk_bucket *bucket) {
    for (int i = 0; i < bucket->parameter_count; i++) {
        olk_parameter *parameter = bucket->parameters[i];
        olk_gradient *gradient = parameter->weight.gradient;
        if (gradient->written)
            parameter->used = true;
        else
            olk_value_clear(call, &gradient->sum);
        gradient->access = OLK_GRADIENT_CLOSED;
    }
}

static void reset_gradients(const olk_bucket *bucket, olk_gradient_access access) {
    for (int i = 0; i < bucket->parameter_count; i++) {
        olk_gradient *gradient = bucket->parameters[i]->weight.gradient;
        gradient->written = false;
        gradient->access = access;
    }
}

/* OLK_REDUCE_EACH_STEP: ZeRO 0 and 1. */

static void start_step_reduction(const olk_call *call, olk_model *model, olk_bucket *bucket) {
    close_gradients(call, bucket);
    olk_transfer_kind kind = bucket->policy.dp_sharded ? OLK_REDUCE_SCATTER : OLK_ALL_REDUCE;
    olk_model_post(call, model, OLK_AXIS_DATA, kind, &bucket->gradients, &bucket->grad_shard);
    bucket->reduce.state = OLK_REDUCED;
}

/* OLK_REDUCE_EACH_MICRO_BATCH: ZeRO 2 and 3. */

static olk_value shard_of_buffer(const olk_bucket *bucket) {
    return olk_value_sliced(bucket->reduce.buffer, 0, bucket->shard.first, bucket->shard.count);
}

static void clear_padding(const olk_call *call, const olk_bucket *bucket) {
    int64_t end = bucket->count;
    for (int i = bucket->parameter_count - 1; i >= 0; i--) {
        const olk_parameter *parameter = bucket->parameters[i];
        int64_t first = parameter->offset + olk_shape_count(parameter->local_shape);
        olk_value padding = olk_value_sliced(bucket->reduce.buffer, 0, first, end - first);
        olk_value_clear(call, &padding);
        end = parameter->offset;
    }
}

static void open_buffer(const olk_call *call, olk_bucket *bucket) {
    bucket->reduce.buffer = olk_owned_value(call, OLK_F32, bucket->gradients.shape);
    olk_storage_count_as(call->job, bucket->reduce.buffer.storage, OLK_FOR_GRADIENTS);
    clear_padding(call, bucket);
    olk_placeholder_bind(&bucket->gradients, &bucket->reduce.buffer);
    reset_gradients(bucket, OLK_GRADIENT_ACCEPTING);
}

static void start_buffer_reduction(const olk_call *call, olk_model *model, olk_bucket *bucket) {
    close_gradients(call, bucket);
    olk_placeholder_unbind(&bucket->gradients);
    bool is_first = bucket->reduce.state == OLK_UNREDUCED;
    olk_value result = is_first ? bucket->grad_shard : shard_of_buffer(bucket);
    bucket->reduce.ticket =
        olk_model_post(call, model, OLK_AXIS_DATA, OLK_REDUCE_SCATTER, &bucket->reduce.buffer, &result);
    bucket->reduce.state = is_first ? OLK_REDUCING_FIRST : OLK_REDUCING_MORE;
}

/* Does nothing unless the buffer is being reduced. */
static void finish_buffer_reduction(const olk_call *call, olk_bucket *bucket) {
    if (bucket->reduce.state != OLK_REDUCING_FIRST && bucket->reduce.state != OLK_REDUCING_MORE)
        return;
    olk_await(call, bucket->reduce.ticket);
    if (olk_ok(call) && bucket->reduce.state == OLK_REDUCING_MORE) {
        olk_value result = shard_of_buffer(bucket);
        olk_accumulate(call, &bucket->grad_shard, &result);
    }
    olk_value_release(call->job, &bucket->reduce.buffer);
    bucket->reduce.state = OLK_REDUCED;
}

/* Around each block's backward pass. */

void olk_gradients_await_block(const olk_call *call, olk_model *model) {
    for (int i = 0; model->reducing_block && i < model->reducing_block->bucket_count; i++)
        finish_buffer_reduction(call, model->reducing_block->buckets[i]);
    model->reducing_block = NULL;
}

void olk_gradients_before_block(const olk_call *call, olk_model *model, int block) {
    for (int i = 0; i < model->blocks[block].bucket_count; i++) {
        olk_bucket *bucket = model->blocks[block].buckets[i];
        if (bucket->policy.reduce != OLK_REDUCE_EACH_MICRO_BATCH)
            continue;
        finish_buffer_reduction(call, bucket); /* the previous block may share the bucket */
        open_buffer(call, bucket);
    }
}

/* The previous block's reductions have overlapped this block's backward pass. Waiting for them here means
 * that at most two blocks have unsharded gradients at a time. */
void olk_gradients_after_block(const olk_call *call, olk_model *model, int block, bool is_last_micro_batch) {
    olk_gradients_await_block(call, model);
    model->reducing_block = &model->blocks[block];
    for (int i = 0; i < model->blocks[block].bucket_count; i++) {
        olk_bucket *bucket = model->blocks[block].buckets[i];
        bool is_complete = is_last_micro_batch && bucket->first_block == block;
        if (bucket->policy.reduce == OLK_REDUCE_EACH_MICRO_BATCH)
            start_buffer_reduction(call, model, bucket);
        else if (bucket->policy.reduce == OLK_REDUCE_EACH_STEP && is_complete)
            start_step_reduction(call, model, bucket);
    }
}

/* At the end of the step. */

/* For a bucket that no block's backward pass has reduced: the caller has a loop of its own, or no block uses
 * it. */
static void reduce_leftover(const olk_call *call, olk_model *model, olk_bucket *bucket) {
    if (bucket->policy.reduce == OLK_REDUCE_EACH_STEP)
        start_step_reduction(call, model, bucket);
    else
        olk_value_clear(call, &bucket->grad_shard);
}

/* Without ZeRO, every data-parallel replica makes this same all-reduce, and with three ranks or more NCCL may
 * add in a different order in each. The replicas would then drift apart, so all take the first one's bits. */
static void all_reduce_over_tp_ranks(const olk_call *call, olk_model *model, const olk_bucket *bucket) {
    const olk_job *job = call->job;
    olk_model_post(call, model, OLK_AXIS_TENSOR, OLK_ALL_REDUCE, &bucket->grad_shard, &bucket->grad_shard);
    if (!bucket->policy.dp_sharded && job->ranks[OLK_AXIS_DATA] > 1 && job->ranks[OLK_AXIS_TENSOR] > 2)
        olk_model_post(call, model, OLK_AXIS_DATA, OLK_BROADCAST, &bucket->grad_shard, &bucket->grad_shard);
}

/* `to` and `from` are indices into the bucket's stages. */
static void exchange_gradients(const olk_call *call, const olk_bucket *bucket, int to, int from,
                               const olk_value *received) {
    const olk_value *own = &bucket->grad_shard;
    olk_transfer transfer = {.kind = OLK_EXCHANGE,
                             .dtype = OLK_F32,
                             .send = olk_value_data(own),
                             .receive = olk_value_data(received),
                             .count = bucket->shard.count,
                             .receive_count = bucket->shard.count,
                             .to = bucket->stages[to],
                             .from = bucket->stages[from]};
    olk_await(call, olk_post(call, OLK_AXIS_PIPELINE, transfer, own->shape, own->storage, received->storage));
}

/* For tied weights, such as an embedding and the output head. Each stage that has the bucket gets the others'
 * gradients and adds them all in one order, so that every stage has the same bits. */
static void all_reduce_over_stages(const olk_call *call, const olk_bucket *bucket) {
    int count = bucket->stage_count, own = 0;
    while (bucket->stages[own] != call->job->rank[OLK_AXIS_PIPELINE])
        own++;
    olk_value *of_stage = olk_host_allocate(call, (size_t)count, sizeof *of_stage);
    if (!of_stage)
        return;
    of_stage[own] = olk_value_retain(bucket->grad_shard);
    for (int shift = 1; shift < count; shift++) {
        int from = (own + count - shift) % count;
        of_stage[from] = olk_owned_value(call, OLK_F32, bucket->grad_shard.shape);
        olk_storage_count_as(call->job, of_stage[from].storage, OLK_FOR_GRADIENTS);
        exchange_gradients(call, bucket, (own + shift) % count, from, &of_stage[from]);
    }
    for (int i = 1; i < count; i++)
        olk_accumulate(call, &of_stage[0], &of_stage[i]);
    if (own > 0)
        olk_copy(call, &bucket->grad_shard, &of_stage[0]);
    for (int i = 0; i < count; i++)
        olk_value_release(call->job, &of_stage[i]);
    free(of_stage);
}

bool olk_gradients_finish(const olk_call *call, olk_model *model) {
    if (model->gradients_reduced)
        return olk_ok(call);
    olk_gradients_await_block(call, model);
    for (int i = model->bucket_count - 1; i >= 0; i--) {
        olk_bucket *bucket = &model->buckets[i];
        if (bucket->policy.reduce == OLK_REDUCE_NEVER)
            continue;
        if (bucket->reduce.state == OLK_UNREDUCED)
            reduce_leftover(call, model, bucket);
        if (!bucket->tp_sharded)
            all_reduce_over_tp_ranks(call, model, bucket);
    }
    olk_await(call, model->last_ticket);
    for (const olk_bucket *bucket = model->buckets; bucket < model->buckets + model->bucket_count; bucket++)
        if (bucket->policy.reduce != OLK_REDUCE_NEVER && bucket->stage_count > 1 && bucket->shard.count > 0)
            all_reduce_over_stages(call, bucket);
    model->gradients_reduced = true;
    return olk_ok(call);
}

void olk_gradients_reset(olk_model *model) {
    model->gradients_reduced = false;
    model->reducing_block = NULL;
    for (int i = 0; i < model->parameter_count; i++)
        model->parameters[i]->used = false;
    for (olk_bucket *bucket = model->buckets; bucket < model->buckets + model->bucket_count; bucket++) {
        bucket->reduce.state = OLK_UNREDUCED;
        olk_value_release(model->job, &bucket->reduce.buffer);
        bool has_memory = bucket->policy.reduce == OLK_REDUCE_EACH_STEP;
        if (!bucket->frozen)
            reset_gradients(bucket, has_memory ? OLK_GRADIENT_ACCEPTING : OLK_GRADIENT_CLOSED);
    }
}

void olk_gradients_recover(const olk_call *call, olk_model *model) {
    olk_gradients_reset(model);
    for (int i = 0; i < model->bucket_count; i++)
        if (model->buckets[i].policy.reduce == OLK_REDUCE_EACH_STEP)
            olk_value_clear(call, &model->buckets[i].gradients);
}
