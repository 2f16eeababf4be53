/* An optimizer's parameter groups: their settings, and the optimizer state that those need. */
#include <math.h>
#include <stdlib.h>

#include "comm/comm.h"
#include "ops/op.h"
#include "runtime/core/sized.h"
#include "scheduler/optim/optimizer.h"

static const char *const kind_names[] = {
    [OLK_ADAMW] = "adamw", [OLK_SGD] = "sgd", [OLK_ADAM] = "adam", [OLK_RMSPROP] = "rmsprop"};

const char *olk_optimizer_name(const olk_optimizer *optimizer) {
    return optimizer ? kind_names[optimizer->groups[0].options.kind] : "";
}

static bool check_setting(const olk_call *call, const char *name, double value, double end) {
    if (value >= 0 && value < end)
        return true;
    return olk_fail(call, OLK_ERROR_ARGUMENT, "%s is %g, but must be at least 0 and below %g", name, value,
                    end);
}

/* A setting that would do nothing is a mistake. */
static void check_kind_takes(const olk_call *call, const olk_optimizer_options *options) {
    const char *name = kind_names[options->kind];
    bool has_momentum = options->momentum > 0, is_sgd = options->kind == OLK_SGD;
    if (has_momentum && !is_sgd && options->kind != OLK_RMSPROP)
        olk_fail(call, OLK_ERROR_ARGUMENT, "momentum is %g, but is for sgd and rmsprop; %s has beta1",
                 options->momentum, name);
    if ((options->nesterov || options->dampening > 0) && !(is_sgd && has_momentum))
        olk_fail(call, OLK_ERROR_ARGUMENT, "%s is for sgd with momentum, and this is %s with momentum %g",
                 options->nesterov ? "nesterov" : "dampening", name, options->momentum);
    if (options->nesterov && options->dampening > 0)
        olk_fail(call, OLK_ERROR_ARGUMENT, "dampening is %g, but must be 0 with nesterov",
                 options->dampening);
    if (options->centred && options->kind != OLK_RMSPROP)
        olk_fail(call, OLK_ERROR_ARGUMENT, "centred is for rmsprop, and this is %s", name);
}

static bool read_options(const olk_call *call, const olk_optimizer_options *given, olk_group *group) {
    olk_optimizer_options options = OLK_OPTIMIZER_OPTIONS_INIT;
    if (!olk_read_options(call, &options, given))
        return false;
    if ((unsigned)options.kind > OLK_RMSPROP)
        return olk_fail(call, OLK_ERROR_ARGUMENT, "%d is not a kind of optimizer", (int)options.kind);
    check_setting(call, "the learning rate", options.learning_rate, INFINITY);
    check_setting(call, "weight_decay", options.weight_decay, INFINITY);
    check_setting(call, "clip", options.clip, INFINITY);
    check_setting(call, "beta1", options.beta1, 1);
    check_setting(call, "beta2", options.beta2, 1);
    check_setting(call, "momentum", options.momentum, 1);
    check_setting(call, "dampening", options.dampening, 1);
    check_setting(call, "alpha", options.alpha, 1);
    if (options.kind != OLK_SGD && !((float)options.epsilon > 0))
        olk_fail(call, OLK_ERROR_ARGUMENT, "epsilon is %g, but must be above 0 in f32", options.epsilon);
    check_kind_takes(call, &options);
    *group = (olk_group){options, .rate = options.learning_rate};
    return olk_ok(call);
}

static olk_array_set arrays_for(const olk_optimizer_options *options) {
    bool is_adam = options->kind == OLK_ADAM || options->kind == OLK_ADAMW;
    olk_array_set arrays = OLK_ONLY_VALUES;
    if (is_adam || options->centred)
        arrays |= 1u << OLK_ARRAY_EXP_AVG;
    if (options->kind != OLK_SGD)
        arrays |= 1u << OLK_ARRAY_EXP_AVG_SQ;
    if (options->momentum > 0)
        arrays |= 1u << OLK_ARRAY_MOMENTUM;
    return arrays;
}

int olk_optimizer_state_arrays(const olk_optimizer_options *options) {
    olk_optimizer_options own = OLK_OPTIMIZER_OPTIONS_INIT;
    if (olk_sized_read(&own, options, NULL) != OLK_OK)
        return -1;
    return __builtin_popcount(arrays_for(&own) & ~OLK_ONLY_VALUES);
}

olk_array_set olk_arrays_of(const olk_optimizer *optimizer, const olk_parameter *parameter) {
    if (!optimizer || parameter->options.frozen)
        return OLK_ONLY_VALUES;
    return arrays_for(&optimizer->groups[optimizer->group_of[parameter->index]].options);
}

static olk_array_set state_needed(const olk_optimizer *optimizer, const olk_bucket *bucket) {
    olk_array_set needed = 0;
    for (int i = 0; i < bucket->parameter_count; i++)
        needed |= olk_arrays_of(optimizer, bucket->parameters[i]);
    return needed & ~OLK_ONLY_VALUES;
}

static void allocate_state(const olk_call *call, olk_optimizer *optimizer) {
    for (int i = 0; i < optimizer->model->bucket_count && olk_ok(call); i++) {
        const olk_bucket *bucket = &optimizer->model->buckets[i];
        OLK_FOR_EACH_ARRAY (array, state_needed(optimizer, bucket)) {
            olk_value *state = &optimizer->of_bucket[i].arrays[array];
            if (!state->storage)
                *state = olk_durable_zeros(call, OLK_F32, bucket->masters.shape);
            olk_storage_count_as(call->job, state->storage, OLK_FOR_OPTIMIZER);
        }
    }
}

static void release_arrays(olk_optimizer *optimizer, int bucket, olk_array_set arrays) {
    OLK_FOR_EACH_ARRAY (array, arrays)
        olk_value_release(optimizer->model->job, &optimizer->of_bucket[bucket].arrays[array]);
}

static void release_unneeded_state(olk_optimizer *optimizer) {
    for (int i = 0; i < optimizer->model->bucket_count; i++)
        release_arrays(optimizer, i, ~state_needed(optimizer, &optimizer->model->buckets[i]));
}

/* Fills in the group after the last, which counts once the caller has raised `group_count`. */
static bool prepare_group(const olk_call *call, olk_optimizer *optimizer,
                          const olk_optimizer_options *options) {
    if (!olk_host_grow(call, &optimizer->groups, &optimizer->group_capacity, optimizer->group_count,
                       sizeof *optimizer->groups))
        return false;
    return read_options(call, options, &optimizer->groups[optimizer->group_count]);
}

bool olk_groups_open(const olk_call *call, olk_optimizer *optimizer, const olk_optimizer_options *options) {
    const olk_model *model = optimizer->model;
    if (prepare_group(call, optimizer, options))
        optimizer->group_count++;
    optimizer->group_of = olk_host_allocate(call, (size_t)model->parameter_count, sizeof(int));
    optimizer->of_bucket = olk_host_allocate(call, (size_t)model->bucket_count, sizeof(olk_optimizer_state));
    allocate_state(call, optimizer);
    return olk_ok(call);
}

void olk_groups_close(olk_optimizer *optimizer) {
    for (int i = 0; optimizer->of_bucket && i < optimizer->model->bucket_count; i++)
        release_arrays(optimizer, i, ~0u);
    free(optimizer->of_bucket);
    free(optimizer->group_of);
    free(optimizer->groups);
}

static void check_shared_settings(const olk_call *call, const olk_optimizer_options *own,
                                  const olk_optimizer_options *given) {
    if (given->kind != own->kind || given->clip != own->clip)
        olk_fail(
            call, OLK_ERROR_ARGUMENT,
            "the group is %s with clip %g, but the optimizer is %s with clip %g; start from a copy of the "
            "optimizer's options",
            kind_names[given->kind], given->clip, kind_names[own->kind], own->clip);
}

static void join_group(const olk_call *call, olk_optimizer *optimizer, const olk_parameter *parameter,
                       int group) {
    if (parameter->model != optimizer->model) {
        olk_fail(call, OLK_ERROR_ARGUMENT, "%.200s is another model's parameter", parameter->name);
        return;
    }
    int *own = &optimizer->group_of[parameter->index];
    olk_array_set before = olk_arrays_of(optimizer, parameter);
    if (*own != 0 && *own != group)
        olk_fail(call, OLK_ERROR_ARGUMENT, "%.200s is already in group %d", parameter->name, *own);
    else
        *own = group;
    if (optimizer->updates[parameter->index] > 0 && olk_arrays_of(optimizer, parameter) != before)
        olk_fail(
            call, OLK_ERROR_ARGUMENT,
            "%.200s has been updated, so it cannot gain or lose momentum or centring; add the group before "
            "the first step and before loading a checkpoint",
            parameter->name);
}

int olk_optimizer_add_group_at(OLK_SITE, olk_optimizer *optimizer, olk_parameter *const *parameters,
                               int count, const olk_optimizer_options *options) {
    olk_call call = OLK_OPTIMIZER_CALL(optimizer, "olk_optimizer_add_group");
    if (!olk_check_present(&call, optimizer, "the optimizer") ||
        !olk_check_present(&call, options, "the group's options")) {
        olk_call_status(&call);
        return -1;
    }
    if (olk_in_block(call.job))
        olk_fail(&call, OLK_ERROR_ARGUMENT, "a block cannot add a group");
    if (count < 0 || (count > 0 && !parameters))
        olk_fail(&call, OLK_ERROR_ARGUMENT, "the count is %d, and the parameters are%s NULL", count,
                 parameters ? " not" : "");
    int group = optimizer->group_count;
    if (prepare_group(&call, optimizer, options))
        check_shared_settings(&call, &optimizer->groups[0].options, &optimizer->groups[group].options);
    for (int i = 0; parameters && i < count && olk_ok(&call); i++)
        if (parameters[i])
            join_group(&call, optimizer, parameters[i], group);
    allocate_state(&call, optimizer);

    bool added = olk_commit(&call);
    if (added)
        optimizer->group_count++;
    for (int i = 0; !added && i < optimizer->model->parameter_count; i++)
        if (optimizer->group_of[i] == group)
            optimizer->group_of[i] = 0;
    release_unneeded_state(optimizer);
    return olk_vote_status(&call, added) == OLK_OK ? group : -1;
}

/* Rates are set even if the job has an error: ranks that have yet to hear of it are setting them too. */
static bool check_rate(olk_call *call, const olk_optimizer *optimizer, double learning_rate) {
    bool valid = check_setting(call, "the learning rate", learning_rate, INFINITY);
    olk_check_present(call, optimizer, "the optimizer");
    return optimizer && valid;
}

void olk_optimizer_set_rate_at(OLK_SITE, olk_optimizer *optimizer, double learning_rate) {
    olk_call call = OLK_OPTIMIZER_CALL(optimizer, "olk_optimizer_set_rate");
    if (!check_rate(&call, optimizer, learning_rate))
        return;
    double base = optimizer->groups[0].options.learning_rate;
    for (olk_group *group = optimizer->groups; group < optimizer->groups + optimizer->group_count; group++)
        group->rate = base > 0 ? learning_rate * (group->options.learning_rate / base) : learning_rate;
}

void olk_optimizer_set_group_rate_at(OLK_SITE, olk_optimizer *optimizer, int group, double learning_rate) {
    olk_call call = OLK_OPTIMIZER_CALL(optimizer, "olk_optimizer_set_group_rate");
    if (!check_rate(&call, optimizer, learning_rate))
        return;
    if (group >= 0 && group < optimizer->group_count)
        optimizer->groups[group].rate = learning_rate;
    else
        olk_fail(&call, OLK_ERROR_INDEX, "there is no group %d: the optimizer has 0 to %d", group,
                 optimizer->group_count - 1);
}
