/* The end of a step: the ranks pool what they know, and each then makes the same update or none. */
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

static void finish_owed_update(const olk_call *call, olk_member *optimizer);

olk_optimizer *olk_optimizer_create_at(OLK_SITE, olk_model *model, const olk_optimizer_options *options) {
    olk_call call = OLK_MODEL_CALL(model, "olk_optimizer_create");
    if (!olk_check_built(&call, model))
        return NULL;
    olk_optimizer *optimizer = olk_host_allocate(&call, 1, sizeof *optimizer);
    if (!optimizer)
        return NULL;
    *optimizer = (olk_optimizer){.member = {.recover = finish_owed_update},
                                 .model = model,
                                 .last = OLK_STEP_INFO_INIT,
                                 .updated = {.bucket = model->bucket_count}};
    /* As a newer member than its model, it finishes its update before the model clears its gradients and
     * publishes its weights. */
    olk_member_join(call.job, &optimizer->member);
    model->optimizer = optimizer;
    optimizer->updates = olk_host_allocate(&call, (size_t)model->parameter_count, sizeof(int64_t));
    optimizer->tally = olk_host_allocate(&call, OLK_TOTALS + (size_t)model->parameter_count, sizeof(double));
    if (olk_groups_open(&call, optimizer, options))
        return optimizer;
    olk_optimizer_destroy(optimizer);
    return NULL;
}

void olk_optimizer_destroy(olk_optimizer *optimizer) {
    if (!optimizer)
        return;
    olk_member_leave(optimizer->model->job, &optimizer->member);
    optimizer->model->partly_updated |= optimizer->updated.bucket < optimizer->model->bucket_count;
    if (optimizer->model->optimizer == optimizer)
        optimizer->model->optimizer = NULL;
    olk_groups_close(optimizer);
    free(optimizer->updates);
    free(optimizer->tally);
    free(optimizer);
}

olk_status olk_optimizer_last_step(const olk_optimizer *optimizer, olk_step_info *info) {
    return optimizer ? olk_sized_write(info, &optimizer->last) : OLK_ERROR_ARGUMENT;
}

static void *data_in(const olk_bucket *bucket, const olk_value *of_piece, olk_range range) {
    olk_value part = olk_piece_part(bucket, of_piece, range);
    return olk_value_data(&part);
}

/* Each gradient counts on one rank, so the norm is one sum that all share, to the last bit. */
static void add_squares(const olk_call *call, const olk_model *model) {
    const olk_job *job = call->job;
    olk_value total = olk_value_sliced(job->training->totals, 0, OLK_TOTAL_SQUARES, 1);
    for (const olk_bucket *bucket = model->buckets; bucket < model->buckets + model->bucket_count; bucket++) {
        olk_range own = olk_bucket_share(job, bucket);
        if (!bucket->frozen && own.count > 0)
            OLK_LAUNCH(call, sum_squares, .total = olk_value_data(&total),
                       .values = data_in(bucket, &bucket->sums, own), .count = own.count);
    }
}

/* The step's one wait for the device, and its vote. */
static bool tally_step(const olk_call *call, olk_optimizer *optimizer) {
    olk_job *job = call->job;
    const olk_model *model = optimizer->model;
    if (!olk_ensure_totals(call, &job->training->totals))
        return false;
    add_squares(call, model);
    olk_value_to_host(call, job->training->totals, optimizer->tally, OLK_F64);
    olk_value_clear(call, &job->training->totals);
    for (int i = 0; i < model->parameter_count; i++)
        optimizer->tally[OLK_TOTALS + i] = model->parameters[i]->used;
    int64_t peak_bytes;
    if (!olk_vote_on_step(call, optimizer->tally, OLK_TOTALS + model->parameter_count, &peak_bytes))
        return false;
    optimizer->last.peak_bytes = peak_bytes;
    return true;
}

static void judge_step(const double *totals, olk_step_info *step) {
    step->count = totals[OLK_TOTAL_COUNT];
    double terms = step->count == 0 ? INFINITY : step->count;
    step->loss = totals[OLK_TOTAL_LOSS] / terms;
    step->grad_norm = sqrt(totals[OLK_TOTAL_SQUARES]) / terms;
    step->outcome = !isfinite(step->loss) || !isfinite(step->grad_norm) ? OLK_STEP_NON_FINITE
                    : step->count == 0                                  ? OLK_STEP_NO_TARGETS
                                                                        : OLK_STEP_UPDATED;
}

static olk_update_rule rule_for(const olk_optimizer *optimizer, const olk_parameter *parameter) {
    const olk_group *group = &optimizer->groups[optimizer->group_of[parameter->index]];
    const olk_optimizer_options *options = &group->options;
    bool rmsprop = options->kind == OLK_RMSPROP,
         adam = options->kind == OLK_ADAM || options->kind == OLK_ADAMW;
    double clipping = options->clip > 0 ? fmin(1, options->clip / (optimizer->last.grad_norm + 1e-6)) : 1;
    double rate = group->rate_in_update, updates = (double)optimizer->updates[parameter->index];
    double decay = parameter->shape.dims >= 2 || options->decay_all ? options->weight_decay : 0;
    /* For plain SGD the two ways to decay are one. */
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
    return optimizer->tally[OLK_TOTALS + parameter->index] > 0;
}

static bool update_alike(const olk_optimizer *optimizer, const olk_parameter *a, const olk_parameter *b) {
    return was_used(optimizer, b) && optimizer->group_of[a->index] == optimizer->group_of[b->index] &&
           (a->shape.dims >= 2) == (b->shape.dims >= 2) &&
           optimizer->updates[a->index] == optimizer->updates[b->index];
}

/* Updates the bucket's parameters from the `next`-th, as many as share its rule, in one launch. Returns how
 * far that got: no further, if the launch failed. */
static int update_run(const olk_call *call, const olk_optimizer *optimizer, int index, int next) {
    const olk_bucket *bucket = &optimizer->model->buckets[index];
    const olk_parameter *first = bucket->parameters[next];
    int after = next + 1;
    if (!was_used(optimizer, first))
        return after;
    while (after < bucket->parameter_count && update_alike(optimizer, first, bucket->parameters[after]))
        after++;
    int64_t end = after < bucket->parameter_count ? bucket->parameters[after]->offset : bucket->count;
    olk_range own = olk_overlap(bucket->piece, (olk_range){first->offset, end - first->offset});
    float *state[OLK_ARRAYS] = {NULL};
    OLK_FOR_EACH_ARRAY (array, olk_arrays_of(optimizer, first))
        state[array] = data_in(bucket, &optimizer->of_bucket[index].arrays[array], own);
    if (own.count == 0)
        return after;
    olk_fault_device(call, olk_fault_due(call, OLK_AT_OPTIMIZER, OLK_FAULT_LAUNCH | OLK_FAULT_STICKY));
    bool launched = OLK_LAUNCH(call, update, .weights = data_in(bucket, &bucket->masters, own),
                               .exp_avg = state[OLK_ARRAY_MEANS], .exp_avg_sq = state[OLK_ARRAY_VARIANCES],
                               .momentum_buffer = state[OLK_ARRAY_VELOCITIES],
                               .bf16_weights = data_in(bucket, &bucket->rounded, own),
                               .gradients = data_in(bucket, &bucket->sums, own), .count = own.count,
                               .rule = rule_for(optimizer, first));
    return launched ? after : next;
}

/* It allocates nothing, and stops at an error with all that it needs left as it is, for recovery to call it
 * again. */
static void continue_update(const olk_call *call, olk_optimizer *optimizer, bool publishes) {
    olk_model *model = optimizer->model;
    while (olk_ok(call) && optimizer->updated.bucket < model->bucket_count) {
        olk_bucket *bucket = &model->buckets[optimizer->updated.bucket];
        if (optimizer->updated.parameter < bucket->parameter_count) {
            optimizer->updated.parameter =
                update_run(call, optimizer, optimizer->updated.bucket, optimizer->updated.parameter);
            continue;
        }
        optimizer->updated.bucket++;
        optimizer->updated.parameter = 0;
        if (publishes)
            olk_weights_publish(call, model, bucket);
    }
}

/* The ranks stopped at different buckets, so the model then publishes all. */
static void finish_owed_update(const olk_call *call, olk_member *optimizer) {
    continue_update(call, (olk_optimizer *)optimizer, false);
}

static void begin_update(const olk_call *call, olk_optimizer *optimizer) {
    const olk_model *model = optimizer->model;
    for (int i = 0; i < model->parameter_count; i++)
        optimizer->updates[i] += was_used(optimizer, model->parameters[i]);
    optimizer->updated.bucket = 0;
    for (int i = 0; i < optimizer->group_count; i++)
        optimizer->groups[i].rate_in_update = optimizer->groups[i].rate;
    continue_update(call, optimizer, true);
    /* Transfers advance only inside the library, so they must be on the device before the caller has control.
     * Each block then waits for its own weights, and the rest travel behind the next forward. */
    olk_wait(call, olk_queue_done, NULL);
    /* So do signatures, and a peer's next read would wait for this rank's. */
    olk_wait(call, olk_signatures_checked, NULL);
    if (model->lent || call->job->device_info.host_memory)
        olk_await(call, model->last_ticket);
    olk_replicas_note_update(call, optimizer);
}

olk_status olk_optimizer_step_at(OLK_SITE, olk_optimizer *optimizer) {
    olk_call call = OLK_OPTIMIZER_CALL(optimizer, "olk_optimizer_step");
    if (!olk_check_present(&call, optimizer, "the optimizer") ||
        (olk_in_block(call.job) && !olk_fail(&call, OLK_ERROR_ARGUMENT, "a block cannot end the step")))
        return olk_call_status(&call);
    olk_job *job = call.job;
    job->step.has_begun = true;
    olk_phase outer = olk_phase_begin(&call, OLK_PHASE_OPTIMIZER, -1);
    olk_tape_drop(job, 0);
    bool passed = olk_gradients_finish(&call, optimizer->model) &&
                  olk_replicas_check_if_due(&call, optimizer) && tally_step(&call, optimizer);
    if (passed) {
        judge_step(optimizer->tally, &optimizer->last);
        /* Meta counts no targets, but its launches are timed and profiled. */
        if (optimizer->last.outcome == OLK_STEP_UPDATED || job->device_info.shapes_only)
            begin_update(&call, optimizer);
        olk_gradients_reset(optimizer->model);
        optimizer->last.step = olk_steps_done(job) + 1;
        olk_set_steps_done(job, optimizer->last.step);
        job->commits++;
    }
    olk_phase_end(&call, outer);
    OLK_TRACED(job, step_end(job));
    return olk_vote_status(&call, passed);
}
