#include "scheduler/zero/param_gather.h"

#include "comm/comm.h"
#include "ops/op.h"

static void start_all_gather(const olk_call *call, olk_model *model, olk_bucket *bucket,
                             const olk_value *to) {
    bool from_copy = bucket->policy.masters == OLK_MASTERS_SAFE_COPY;
    const olk_value *shard = from_copy ? &bucket->masters : &bucket->weight_shard;
    bucket->gather.ticket = olk_model_post(call, model, OLK_AXIS_DATA, OLK_ALL_GATHER, shard, to);
}

void olk_weights_prefetch(const olk_call *call, olk_model *model, int block) {
    for (int i = 0; i < model->blocks[block].bucket_count; i++) {
        olk_bucket *bucket = model->blocks[block].buckets[i];
        if (bucket->policy.gather != OLK_GATHER_FOR_EACH_USE)
            continue;
        bucket->gather.users++;
        if (bucket->gather.users > 1)
            continue;
        bucket->gather.buffer = olk_owned_value(call, model->dtype, bucket->weights.shape);
        olk_storage_count_as(call->job, bucket->gather.buffer.storage, OLK_FOR_WEIGHTS);
        start_all_gather(call, model, bucket, &bucket->gather.buffer);
    }
}

void olk_weights_acquire(const olk_call *call, const olk_model *model, int block) {
    for (int i = 0; i < model->blocks[block].bucket_count; i++) {
        const olk_bucket *bucket = model->blocks[block].buckets[i];
        if (bucket->gather.ticket)
            olk_await(call, bucket->gather.ticket);
        if (bucket->policy.gather == OLK_GATHER_FOR_EACH_USE)
            olk_placeholder_bind(&bucket->weights, &bucket->gather.buffer);
    }
}

void olk_weights_release(const olk_model *model, int block) {
    for (int i = 0; i < model->blocks[block].bucket_count; i++) {
        olk_bucket *bucket = model->blocks[block].buckets[i];
        if (bucket->policy.gather != OLK_GATHER_FOR_EACH_USE)
            continue;
        olk_placeholder_unbind(&bucket->weights);
        bucket->gather.users--;
        if (bucket->gather.users == 0)
            olk_value_release(model->job, &bucket->gather.buffer);
    }
}

void olk_weights_release_all(const olk_model *model) {
    for (int i = 0; i < model->bucket_count; i++) {
        model->buckets[i].gather.users = 0;
        olk_value_release(model->job, &model->buckets[i].gather.buffer);
    }
}

void olk_weights_gather_updated(const olk_call *call, olk_model *model, olk_bucket *bucket) {
    if (bucket->on_this_stage && bucket->policy.gather == OLK_GATHER_AFTER_UPDATE)
        start_all_gather(call, model, bucket, &bucket->weights);
}

void olk_weights_restore(const olk_call *call, olk_model *model) {
    for (olk_bucket *bucket = model->buckets; bucket < model->buckets + model->bucket_count; bucket++) {
        if (bucket->policy.masters == OLK_MASTERS_MIXED_PRECISION)
            olk_copy(call, &bucket->weight_shard, &bucket->masters);
        olk_weights_gather_updated(call, model, bucket);
    }
    olk_await(call, model->last_ticket);
}
