/* The optimizer's step. The ranks all-reduce the loss and the gradient norm, which is also their vote on
 * whether the step succeeded. Then every rank updates its shard of the master weights, or none does. */
#include "scheduler/optim/optimizer.h"

#include <math.h>
#include <stdlib.h>

#include "comm/comm.h"
#include "comm/step_times.h"
#include "ops/autograd/backward.h"
#include "ops/autograd/training.h"
#include "ops/op.h"
#include "runtime/core/sized.h"
#include "runtime/core/wait.h"
#include "runtime/trace/trace.h"
#include "scheduler/model/replicas.h"
#include "scheduler/zero/grad_reduce.h"
#include "scheduler/zero/param_gather.h"

static void finish_interrupted_update(const olk_call *call, olk_member *member);

olk_optimizer *olk_optimizer_create_at(OLK_SITE, olk_model *model, const olk_optimizer_options *options) {
    olk_call call = OLK_MODEL_CALL(model, "olk_optimizer_create");
    if (!olk_check_built(&call, model))
        return NULL;
    olk_optimizer *optimizer = olk_host_allocate(&call, 1, sizeof *optimizer);
    if (!optimizer)
        return NULL;
    *optimizer = (olk_optimizer){.member = {.recover = finish_interrupted_update},
                                 .model = model,
                                 .last = OLK_STEP_INFO_INIT,
                                 .progress = {.bucket = model->bucket_count}};
    /* Recovery takes the newest member first, so the optimizer finishes its update before the model clears
     * its gradients and gathers its weights. */
    olk_member_join(call.job, &optimizer->member);
    model->optimizer = optimizer;
    optimizer->updates = olk_host_allocate(&call, (size_t)model->parameter_count, sizeof(int64_t));
    optimizer->totals = olk_host_allocate(&call, OLK_TOTALS + (size_t)model->parameter_count, sizeof(double));
    if (olk_groups_open(&call, optimizer, options))
        return optimizer;
    olk_optimizer_destroy(optimizer);
    return NULL;
}

static bool is_updating(const olk_optimizer *optimizer) {
    return optimizer->progress.bucket < optimizer->model->bucket_count;
}

void olk_optimizer_destroy(olk_optimizer *optimizer) {
    if (!optimizer)
        return;
    olk_member_leave(optimizer->model->job, &optimizer->member);
    if (is_updating(optimizer))
        optimizer->model->partly_updated = true;
    if (optimizer->model->optimizer == optimizer)
        optimizer->model->optimizer = NULL;
    olk_groups_close(optimizer);
    free(optimizer->updates);
    free(optimizer->totals);
    free(optimizer);
}

olk_status olk_optimizer_last_step(const olk_optimizer *optimizer, olk_step_info *info) {
    return optimizer ? olk_sized_write(info, &optimizer->last) : OLK_ERROR_ARGUMENT;
}

static void *data_in(const olk_bucket *bucket, const olk_value *of_shard, olk_range range) {
    olk_value part = olk_bucket_slice(bucket, of_shard, range);
    return olk_value_data(&part);
}

/* Each gradient counts on exactly one rank, so the norm is one sum, which all ranks get to the last bit. */
static void add_squares(const olk_call *call, const olk_model *model) {
    const olk_job *job = call->job;
    olk_value total = olk_value_sliced(job->training->totals, 0, OLK_TOTAL_SQUARES, 1);
    for (const olk_bucket *bucket = model->buckets; bucket < model->buckets + model->bucket_count; bucket++) {
        olk_range own = olk_bucket_owned_range(job, bucket);
        if (!bucket->frozen && own.count > 0)
            OLK_LAUNCH(call, sum_squares, .total = olk_value_data(&total),
                       .values = data_in(bucket, &bucket->grad_shard, own), .count = own.count);
    }
}

/* This is the step's only wait for the device, and its vote. */
static bool reduce_totals(const olk_call *call, olk_optimizer *optimizer) {
    olk_job *job = call->job;
    const olk_model *model = optimizer->model;
    if (!olk_ensure_totals(call, &job->training->totals))
        return false;
    add_squares(call, model);
    olk_value_to_host(call, job->training->totals, optimizer->totals, OLK_F64);
    olk_value_clear(call, &job->training->totals);
    for (int i = 0; i < model->parameter_count; i++)
        optimizer->totals[OLK_TOTALS + i] = model->parameters[i]->used ? 1 : 0;
    int64_t peak_bytes;
    if (!olk_vote_on_step(call, optimizer->totals, OLK_TOTALS + model->parameter_count, &peak_bytes))
        return false;
    optimizer->last.peak_bytes = peak_bytes;
    return true;
}

static void decide_outcome(const double *totals, olk_step_info *step) {
    step->count = totals[OLK_TOTAL_COUNT];
    double divisor = step->count == 0 ? INFINITY : step->count;
    step->loss = totals[OLK_TOTAL_LOSS] / divisor;
    step->grad_norm = sqrt(totals[OLK_TOTAL_SQUARES]) / divisor;
    if (!isfinite(step->loss) || !isfinite(step->grad_norm))
        step->outcome = OLK_STEP_NON_FINITE;
    else if (step->count == 0)
        step->outcome = OLK_STEP_NO_TARGETS;
    else
        step->outcome = OLK_STEP_UPDATED;
}

/* The gradients are sums over the batch, so one scale both divides them by the count and clips them. */
static olk_update_rule rule_for(const olk_optimizer *optimizer, const olk_parameter *parameter) {
    const olk_group *group = &optimizer->groups[optimizer->group_of[parameter->index]];
    const olk_optimizer_options *options = &group->options;
    bool rmsprop = options->kind == OLK_RMSPROP;
    bool adam = options->kind == OLK_ADAM || options->kind == OLK_ADAMW;
    double clipping = options->clip > 0 ? fmin(1, options->clip / (optimizer->last.grad_norm + 1e-6)) : 1;
    double rate = group->rate_in_update, updates = (double)optimizer->updates[parameter->index];
    double decay = parameter->shape.dims >= 2 || options->decay_all ? options->weight_decay : 0;
    /* For SGD without momentum, decoupled weight decay and an L2 penalty are the same. */
    bool decoupled = options->kind == OLK_ADAMW || (options->kind == OLK_SGD && options->momentum == 0);
    return (olk_update_rule){
        .gradient_scale = (float)(clipping / optimizer->last.count),
        .decay = decoupled ? (float)(rate * decay) : 0,
        .coupled_decay = decoupled ? 0 : (float)decay,
        .rate = (float)(rate / (adam ? 1 - pow(options->beta1, updates) : 1)),
        .one_minus_beta1 = (float)(1 - (rmsprop ? options->alpha : options->beta1)),
        .one_minus_beta2 = (float)(1 - (rmsprop ? options->alpha : options->beta2)),
        .epsilon = (float)options->epsilon,
        .variance_scale = (float)(1 / sqrt(1 - pow(options->beta2, updates))),
        .momentum = (float)options->momentum,
        .one_minus_dampening = updates > 1 ? (float)(1 - options->dampening) : 1,
        .nesterov = options->nesterov,
        .rmsprop = rmsprop,
    };
}

static bool was_used(const olk_optimizer *optimizer, const olk_parameter *parameter) {
    return optimizer->totals[OLK_TOTALS + parameter->index] > 0;
}

static bool update_alike(const olk_optimizer *optimizer, const olk_parameter *a, const olk_parameter *b) {
    return was_used(optimizer, b) && optimizer->group_of[a->index] == optimizer->group_of[b->index] &&
           (a->shape.dims >= 2) == (b->shape.dims >= 2) &&
           optimizer->updates[a->index] == optimizer->updates[b->index];
}

/* Updates the bucket's parameters from the `next`-th, as many as share its rule, in one launch. Returns how
 * far that got: no further, if the launch failed. */
static int update_parameters(const olk_call *call, const olk_optimizer *optimizer, int index, int next) {
    const olk_bucket *bucket = &optimizer->model->buckets[index];
    const olk_parameter *first = bucket->parameters[next];
    int after = next + 1;
    if (!was_used(optimizer, first))
        return after;
    while (after < bucket->parameter_count && update_alike(optimizer, first, bucket->parameters[after]))
        after++;
    int64_t end = after < bucket->parameter_count ? bucket->parameters[after]->offset : bucket->count;
    olk_range own = olk_overlap(bucket->shard, (olk_range){first->offset, end - first->offset});
    float *state[OLK_ARRAYS] = {NULL};
    OLK_FOR_EACH_ARRAY (array, olk_arrays_of(optimizer, first))
        state[array] = data_in(bucket, &optimizer->of_bucket[index].arrays[array], own);
    if (own.count == 0)
        return after;
    bool mixed = bucket->policy.masters == OLK_MASTERS_MIXED_PRECISION;
    olk_fault_device(call, olk_fault_due(call, OLK_AT_OPTIMIZER, OLK_FAULT_LAUNCH | OLK_FAULT_STICKY));
    bool launched = OLK_LAUNCH(call, update, .weights = data_in(bucket, &bucket->masters, own),
                               .exp_avg = state[OLK_ARRAY_EXP_AVG], .exp_avg_sq = state[OLK_ARRAY_EXP_AVG_SQ],
                               .momentum_buffer = state[OLK_ARRAY_MOMENTUM],
                               .bf16_weights = mixed ? data_in(bucket, &bucket->weight_shard, own) : NULL,
                               .gradients = data_in(bucket, &bucket->grad_shard, own), .count = own.count,
                               .rule = rule_for(optimizer, first));
    return launched ? after : next;
}

/* Continues the update of the bucket that it has reached, and returns whether that is now finished.
 *
 * The ranks have voted for this update, so it must not be lost. It allocates nothing, and at an error it
 * stops with everything that it needs left as it is, for recovery to continue. */
static bool update_bucket(const olk_call *call, olk_optimizer *optimizer) {
    int index = optimizer->progress.bucket;
    while (olk_ok(call) && optimizer->progress.parameter < optimizer->model->buckets[index].parameter_count)
        optimizer->progress.parameter =
            update_parameters(call, optimizer, index, optimizer->progress.parameter);
    if (!olk_ok(call))
        return false;
    optimizer->progress.bucket++;
    optimizer->progress.parameter = 0;
    return true;
}

/* The ranks stopped at different buckets, so this gathers no weights. The model's recovery
 * then gathers all. */
static void finish_interrupted_update(const olk_call *call, olk_member *member) {
    olk_optimizer *optimizer = (olk_optimizer *)member;
    while (olk_ok(call) && is_updating(optimizer))
        update_bucket(call, optimizer);
}

static void update_weights(const olk_call *call, olk_optimizer *optimizer) {
    olk_model *model = optimizer->model;
    for (int i = 0; i < model->parameter_count; i++)
        if (was_used(optimizer, model->parameters[i]))
            optimizer->updates[i]++;
    for (int i = 0; i < optimizer->group_count; i++)
        optimizer->groups[i].rate_in_update = optimizer->groups[i].rate;
    optimizer->progress.bucket = 0;
    for (int i = 0; i < model->bucket_count && update_bucket(call, optimizer); i++)
        olk_weights_gather_updated(call, model, &model->buckets[i]);
    /* Transfers advance only inside the library, so they must be on the device before the caller has control.
     * Each block then waits for its own weights, and the other all-gathers overlap the next forward pass. */
    olk_wait(call, olk_queue_done, NULL);
    /* The checks that collectives match advance only here too, and a peer's next read would wait for them. */
    olk_wait(call, olk_signatures_checked, NULL);
    if (model->has_own_loop || call->job->device_info.host_memory)
        olk_await(call, model->last_ticket);
    olk_replicas_note_update(call, optimizer);
}

/* Everything that may fail and leave the step to be tried again. Returns the same on every rank. */
static bool prepare_update(const olk_call *call, olk_optimizer *optimizer) {
    olk_tape_drop(call->job, 0);
    if (!olk_gradients_finish(call, optimizer->model))
        return false;
    if (!olk_replicas_check_if_due(call, optimizer))
        return false;
    return reduce_totals(call, optimizer);
}

olk_status olk_optimizer_step_at(OLK_SITE, olk_optimizer *optimizer) {
    olk_call call = OLK_OPTIMIZER_CALL(optimizer, "olk_optimizer_step");
    if (!olk_check_present(&call, optimizer, "the optimizer"))
        return olk_call_status(&call);
    if (olk_in_block(call.job)) {
        olk_fail(&call, OLK_ERROR_ARGUMENT, "a block cannot end the step");
        return olk_call_status(&call);
    }
    olk_job *job = call.job;
    job->step.has_begun = true;
    olk_phase outer = olk_phase_begin(&call, OLK_PHASE_OPTIMIZER, -1);
    bool passed = prepare_update(&call, optimizer);
    if (passed) {
        decide_outcome(optimizer->totals, &optimizer->last);
        /* Meta counts no targets, but its launches are timed and profiled. */
        if (optimizer->last.outcome == OLK_STEP_UPDATED || job->device_info.shapes_only)
            update_weights(&call, optimizer);
        olk_gradients_reset(optimizer->model);
        optimizer->last.step = olk_steps_done(job) + 1;
        olk_set_steps_done(job, optimizer->last.step);
        job->commits++;
    }
    olk_phase_end(&call, outer);
    OLK_TRACED(job, step_end(job));
    return olk_vote_status(&call, passed);
}
