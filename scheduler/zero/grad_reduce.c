#include "scheduler/zero/grad_reduce.h"

#include <stdlib.h>

#include "comm/comm.h"
#include "ops/op.h"

static bool trains_here(const olk_bucket *bucket) {
    return bucket->resident && !bucket->frozen;
}

/* A gradient's first term overwrites it, so only one that got no term needs clearing. */
static void seal(const olk_call *call, const olk_bucket *bucket) {
    for (int i = 0; i < bucket->parameter_count; i++) {
        olk_parameter *parameter = bucket->parameters[i];
        olk_gradient *gradient = parameter->weight.gradient;
        if (!gradient->written)
            olk_value_clear(call, &gradient->sum);
        parameter->used |= gradient->written;
        gradient->access = OLK_GRADIENT_CLOSED;
    }
}

static void unseal(const olk_bucket *bucket, bool closed) {
    for (int i = 0; i < bucket->parameter_count; i++) {
        olk_gradient *gradient = bucket->parameters[i]->weight.gradient;
        gradient->written = false;
        gradient->access = closed ? OLK_GRADIENT_CLOSED : OLK_GRADIENT_ACCEPTING;
    }
}

/* ZeRO 0 and 1. */
static void send_whole(const olk_call *call, olk_model *model, olk_bucket *bucket) {
    seal(call, bucket);
    bucket->sent = true;
    olk_model_post(call, model, OLK_AXIS_DATA, bucket->split ? OLK_REDUCE_SCATTER : OLK_ALL_REDUCE,
                   &bucket->gradients, &bucket->sums);
}

static void clear_padding(const olk_call *call, const olk_bucket *bucket) {
    int64_t end = bucket->count;
    for (int i = bucket->parameter_count - 1; i >= 0; end = bucket->parameters[i--]->offset) {
        int64_t first = bucket->parameters[i]->offset + olk_shape_count(bucket->parameters[i]->box);
        olk_value padding = olk_value_sliced(bucket->terms, 0, first, end - first);
        olk_value_clear(call, &padding);
    }
}

static olk_value own_terms(const olk_bucket *bucket) {
    return olk_value_sliced(bucket->terms, 0, bucket->piece.first, bucket->piece.count);
}

/* ZeRO 2 and 3. The step's first terms are reduced straight into the sums. */
static void send_terms(const olk_call *call, olk_model *model, olk_bucket *bucket) {
    seal(call, bucket);
    olk_placeholder_unbind(&bucket->gradients);
    bucket->adds_terms = bucket->sent;
    bucket->sent = true;
    olk_value reduced = bucket->adds_terms ? own_terms(bucket) : bucket->sums;
    bucket->gradients_ticket =
        olk_model_post(call, model, OLK_AXIS_DATA, OLK_REDUCE_SCATTER, &bucket->terms, &reduced);
}

static void settle_terms(const olk_call *call, olk_bucket *bucket) {
    if (!bucket->terms.storage)
        return;
    olk_value reduced = own_terms(bucket);
    if (olk_await(call, bucket->gradients_ticket) && bucket->adds_terms)
        olk_accumulate(call, &bucket->sums, &reduced);
    olk_value_release(call->job, &bucket->terms);
}

void olk_gradients_settle(const olk_call *call, olk_model *model) {
    for (int i = 0; model->reducing && i < model->reducing->bucket_count; i++)
        if (!olk_placeholder_is_bound(&model->reducing->buckets[i]->gradients))
            settle_terms(call, model->reducing->buckets[i]);
    model->reducing = NULL;
}

void olk_gradients_enter(const olk_call *call, olk_model *model, int block) {
    for (int i = 0; model->zero >= 2 && i < model->blocks[block].bucket_count; i++) {
        olk_bucket *bucket = model->blocks[block].buckets[i];
        if (bucket->frozen)
            continue;
        settle_terms(call, bucket);
        bucket->terms = olk_owned_value(call, OLK_F32, bucket->gradients.shape);
        olk_storage_count_as(call->job, bucket->terms.storage, OLK_FOR_GRADIENTS);
        clear_padding(call, bucket);
        olk_placeholder_bind(&bucket->gradients, &bucket->terms);
        unseal(bucket, false);
    }
}

/* The block before has had this one's backward to get across, so two blocks' terms exist at most. */
void olk_gradients_leave(const olk_call *call, olk_model *model, int block, bool last_micro_batch) {
    olk_gradients_settle(call, model);
    model->reducing = &model->blocks[block];
    for (int i = 0; i < model->blocks[block].bucket_count; i++) {
        olk_bucket *bucket = model->blocks[block].buckets[i];
        if (bucket->frozen)
            continue;
        if (model->zero >= 2)
            send_terms(call, model, bucket);
        else if (last_micro_batch && bucket->first_block == block)
            send_whole(call, model, bucket);
    }
}

static void swap_sums(const olk_call *call, const olk_bucket *bucket, int to, int from,
                      const olk_value *received) {
    olk_transfer transfer = {OLK_EXCHANGE,
                             OLK_F32,
                             .send = olk_value_data(&bucket->sums),
                             .receive = olk_value_data(received),
                             .count = bucket->piece.count,
                             .receive_count = bucket->piece.count,
                             .to = bucket->stages[to],
                             .from = bucket->stages[from]};
    olk_await(call, olk_post(call, OLK_AXIS_PIPELINE, transfer, bucket->sums.shape, bucket->sums.storage,
                             received->storage));
}

/* Each stage that shares the bucket gets the others' sums, and adds all in one order, for the same bits. */
static void sum_over_stages(const olk_call *call, const olk_bucket *bucket) {
    int count = bucket->stage_count, own = 0;
    while (bucket->stages[own] != call->job->rank[OLK_AXIS_PIPELINE])
        own++;
    olk_value *parts = olk_host_allocate(call, (size_t)count, sizeof *parts);
    if (!parts)
        return;
    parts[own] = olk_value_retain(bucket->sums);
    for (int shift = 1; shift < count; shift++) {
        int from = (own + count - shift) % count;
        parts[from] = olk_owned_value(call, OLK_F32, bucket->sums.shape);
        olk_storage_count_as(call->job, parts[from].storage, OLK_FOR_GRADIENTS);
        swap_sums(call, bucket, (own + shift) % count, from, &parts[from]);
    }
    for (int i = 1; i < count; i++)
        olk_accumulate(call, &parts[0], &parts[i]);
    if (own > 0)
        olk_copy(call, &bucket->sums, &parts[0]);
    for (int i = 0; i < count; i++)
        olk_value_release(call->job, &parts[i]);
    free(parts);
}

/* Without ZeRO each data rank's group makes this same sum, and NCCL may add three terms or more in another
 * order in each. The replicas would then drift apart, so all take the first group's bits. */
static void sum_over_tensor_ranks(const olk_call *call, olk_model *model, const olk_bucket *bucket) {
    const olk_job *job = call->job;
    olk_model_post(call, model, OLK_AXIS_TENSOR, OLK_ALL_REDUCE, &bucket->sums, &bucket->sums);
    if (!bucket->split && job->ranks[OLK_AXIS_DATA] > 1 && job->ranks[OLK_AXIS_TENSOR] > 2)
        olk_model_post(call, model, OLK_AXIS_DATA, OLK_BROADCAST, &bucket->sums, &bucket->sums);
}

bool olk_gradients_finish(const olk_call *call, olk_model *model) {
    if (model->summed)
        return olk_ok(call);
    olk_gradients_settle(call, model);
    for (int i = model->bucket_count - 1; i >= 0; i--) {
        olk_bucket *bucket = &model->buckets[i];
        if (!trains_here(bucket))
            continue;
        if (!bucket->sent && model->zero < 2)
            send_whole(call, model, bucket);
        else if (!bucket->sent)
            olk_value_clear(call, &bucket->sums);
        if (!bucket->tensor_sharded)
            sum_over_tensor_ranks(call, model, bucket);
    }
    olk_await(call, model->last_ticket);
    for (const olk_bucket *bucket = model->buckets; bucket < model->buckets + model->bucket_count; bucket++)
        if (trains_here(bucket) && bucket->stage_count > 1 && bucket->piece.count > 0)
            sum_over_stages(call, bucket);
    model->summed = true;
    return olk_ok(call);
}

void olk_gradients_reset(olk_model *model) {
    model->summed = false;
    model->reducing = NULL;
    for (int i = 0; i < model->parameter_count; i++)
        model->parameters[i]->used = false;
    for (olk_bucket *bucket = model->buckets; bucket < model->buckets + model->bucket_count; bucket++) {
        bucket->sent = false;
        olk_value_release(model->job, &bucket->terms);
        if (!bucket->frozen)
            unseal(bucket, olk_is_placeholder(&bucket->gradients));
    }
}

void olk_gradients_recover(const olk_call *call, olk_model *model) {
    olk_gradients_reset(model);
    for (int i = 0; model->zero < 2 && i < model->bucket_count; i++)
        if (trains_here(&model->buckets[i]))
            olk_value_clear(call, &model->buckets[i].gradients);
}
