/* Where weights and gradients live, and the summing of gradients over the data axis. */
#include <stdlib.h>

#include "comm/comm.h"
#include "ops/op.h"
#include "scheduler/model.h"

static olk_value part_of_bucket(const olk_value *flat, const olk_parameter *parameter) {
    olk_value part = olk_value_sliced(*flat, 0, parameter->offset, olk_shape_count(parameter->shape));
    return olk_value_retain(olk_value_reshaped(part, parameter->shape));
}

static olk_bucket *bucket_of(const olk_model *model, const olk_parameter *parameter) {
    return &model->buckets[parameter->bucket < 0 ? model->block_count : parameter->bucket];
}

static void assign_to_buckets(const olk_call *call, olk_model *model) {
    for (int i = 0; i < model->parameter_count; i++) {
        olk_parameter *parameter = model->parameters[i];
        bucket_of(model, parameter)->parameter_count++;
    }
    for (int i = 0; i < model->bucket_count; i++) {
        olk_bucket *bucket = &model->buckets[i];
        bucket->parameters =
            olk_host_allocate(call, (size_t)bucket->parameter_count, sizeof(olk_parameter *));
        bucket->parameter_count = 0;
    }
    for (int i = 0; i < model->parameter_count && olk_ok(call); i++) {
        olk_parameter *parameter = model->parameters[i];
        if (parameter->options.frozen)
            continue;
        olk_bucket *bucket = bucket_of(model, parameter);
        bucket->parameters[bucket->parameter_count++] = parameter;
        parameter->offset = bucket->count;
        int64_t units =
            (olk_shape_count(parameter->shape) + OLK_PARAMETER_ALIGNMENT - 1) / OLK_PARAMETER_ALIGNMENT;
        bucket->count += units * OLK_PARAMETER_ALIGNMENT;
        olk_check_shape(call, OLK_F32, OLK_SHAPE(bucket->count));
    }
}

static void allocate_bucket(const olk_call *call, olk_bucket *bucket, olk_dtype dtype) {
    bucket->masters = olk_lasting_zeros(call, OLK_F32, OLK_SHAPE(bucket->count));
    bucket->gradients = olk_lasting_zeros(call, OLK_F32, OLK_SHAPE(bucket->count));
    if (dtype != OLK_F32)
        bucket->rounded = olk_lasting_zeros(call, dtype, OLK_SHAPE(bucket->count));
    for (int i = 0; i < bucket->parameter_count; i++) {
        olk_parameter *parameter = bucket->parameters[i];
        olk_gradient *gradient = olk_host_allocate(call, 1, sizeof *gradient);
        if (!gradient)
            return;
        *gradient = (olk_gradient){
            .references = 1, .sum = part_of_bucket(&bucket->gradients, parameter), .of_parameter = true};
        parameter->master = part_of_bucket(&bucket->masters, parameter);
        parameter->weight = part_of_bucket(dtype == OLK_F32 ? &bucket->masters : &bucket->rounded, parameter);
        parameter->weight.gradient = gradient;
    }
}

void olk_buckets_create(const olk_call *call, olk_model *model) {
    model->buckets = olk_host_allocate(call, (size_t)model->block_count + 1, sizeof(olk_bucket));
    if (!model->buckets)
        return;
    model->bucket_count = model->block_count + 1;
    assign_to_buckets(call, model);
    for (int i = 0; i < model->bucket_count; i++)
        allocate_bucket(call, &model->buckets[i], model->dtype);
    for (int i = 0; i < model->parameter_count; i++) {
        olk_parameter *parameter = model->parameters[i];
        if (parameter->options.frozen) {
            parameter->weight = olk_lasting_zeros(call, model->dtype, parameter->shape);
            parameter->master = olk_value_retain(parameter->weight);
        }
    }
}

void olk_buckets_destroy(olk_model *model) {
    for (int i = 0; i < model->parameter_count; i++) {
        olk_value_release(model->job, &model->parameters[i]->weight);
        olk_value_release(model->job, &model->parameters[i]->master);
    }
    for (int i = 0; i < model->bucket_count; i++) {
        olk_bucket *bucket = &model->buckets[i];
        olk_value_release(model->job, &bucket->masters);
        olk_value_release(model->job, &bucket->gradients);
        olk_value_release(model->job, &bucket->rounded);
        free(bucket->parameters);
    }
    free(model->buckets);
    model->buckets = NULL;
    model->bucket_count = 0;
}

/* A gradient's first term overwrites it, so only one that got no term needs clearing. */
static void send_bucket(const olk_call *call, olk_model *model, const olk_bucket *bucket) {
    for (int i = 0; i < bucket->parameter_count; i++) {
        olk_gradient *gradient = bucket->parameters[i]->weight.gradient;
        if (!gradient->written)
            olk_value_clear(call, &gradient->sum);
        gradient->closed = true;
    }
    void *data = olk_value_data(&bucket->gradients);
    olk_transfer transfer = {OLK_ALL_REDUCE, OLK_F32, OLK_SUM, data, data, .count = bucket->count};
    if (data)
        model->last_ticket =
            olk_post(call, OLK_AXIS_DATA, transfer, bucket->gradients.shape, bucket->gradients.storage, NULL);
}

void olk_buckets_send(const olk_call *call, olk_model *model, int first) {
    while (olk_ok(call) && model->bucket_count - model->buckets_sent > first)
        send_bucket(call, model, &model->buckets[model->bucket_count - ++model->buckets_sent]);
}

bool olk_buckets_finish(const olk_call *call, olk_model *model) {
    olk_buckets_send(call, model, 0);
    return olk_await(call, model->last_ticket);
}

void olk_buckets_reset(olk_model *model) {
    model->buckets_sent = 0;
    for (int i = 0; i < model->parameter_count; i++) {
        olk_gradient *gradient = model->parameters[i]->weight.gradient;
        if (gradient)
            gradient->written = gradient->closed = gradient->open = false;
    }
}

void olk_buckets_recover(const olk_call *call, olk_member *model) {
    olk_model *whole = (olk_model *)model;
    olk_buckets_reset(whole);
    for (int i = 0; i < whole->bucket_count; i++)
        olk_value_clear(call, &whole->buckets[i].gradients);
}
