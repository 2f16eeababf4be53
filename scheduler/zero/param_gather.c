#include "scheduler/zero/param_gather.h"

#include "comm/comm.h"
#include "ops/op.h"

static void start_gather(const olk_call *call, olk_model *model, olk_bucket *bucket, const olk_value *whole) {
    const olk_value *piece = bucket->rounded.storage ? &bucket->rounded : &bucket->masters;
    bucket->weights_ticket = olk_model_post(call, model, OLK_AXIS_DATA, OLK_ALL_GATHER, piece, whole);
}

void olk_weights_hold(const olk_call *call, olk_model *model, int block) {
    for (int i = 0; model->zero == 3 && i < model->blocks[block].bucket_count; i++) {
        olk_bucket *bucket = model->blocks[block].buckets[i];
        if (bucket->holds++ > 0)
            continue;
        bucket->gathered = olk_owned_value(call, model->dtype, bucket->weights.shape);
        olk_storage_count_as(call->job, bucket->gathered.storage, OLK_FOR_WEIGHTS);
        start_gather(call, model, bucket, &bucket->gathered);
    }
}

void olk_weights_open(const olk_call *call, const olk_model *model, int block) {
    for (int i = 0; i < model->blocks[block].bucket_count; i++) {
        const olk_bucket *bucket = model->blocks[block].buckets[i];
        if (bucket->weights_ticket)
            olk_await(call, bucket->weights_ticket);
        if (model->zero == 3)
            olk_placeholder_bind(&bucket->weights, &bucket->gathered);
    }
}

void olk_weights_close(const olk_model *model, int block) {
    for (int i = 0; model->zero == 3 && i < model->blocks[block].bucket_count; i++) {
        olk_bucket *bucket = model->blocks[block].buckets[i];
        olk_placeholder_unbind(&bucket->weights);
        if (--bucket->holds == 0)
            olk_value_release(model->job, &bucket->gathered);
    }
}

void olk_weights_drop(const olk_model *model) {
    for (int i = 0; i < model->bucket_count; i++) {
        model->buckets[i].holds = 0;
        olk_value_release(model->job, &model->buckets[i].gathered);
    }
}

static bool is_published(const olk_model *model, const olk_bucket *bucket) {
    return bucket->resident && bucket->split && model->zero < 3;
}

void olk_weights_publish(const olk_call *call, olk_model *model, olk_bucket *bucket) {
    if (is_published(model, bucket))
        start_gather(call, model, bucket, &bucket->weights);
}

void olk_weights_restore(const olk_call *call, olk_model *model) {
    for (olk_bucket *bucket = model->buckets; bucket < model->buckets + model->bucket_count; bucket++) {
        if (bucket->rounded.storage)
            olk_copy(call, &bucket->rounded, &bucket->masters);
        olk_weights_publish(call, model, bucket);
    }
    olk_await(call, model->last_ticket);
}
