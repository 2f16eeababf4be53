/* Loading a checkpoint. Each rank reads the chunks that overlap its own shard, in whatever layout they were
 * saved. */
#include <stdlib.h>
#include <string.h>

#include "comm/comm.h"
#include "io/checkpoint/reader.h"
#include "ops/autograd/training.h"
#include "ops/op.h"
#include "runtime/core/arithmetic.h"
#include "scheduler/checkpoint/local_shard.h"
#include "scheduler/zero/grad_reduce.h"
#include "scheduler/zero/param_gather.h"

static void load_array(const olk_call *outer, olk_checkpoint *checkpoint, const olk_saved_tensor *saved,
                       const olk_tensor_shard *shard, olk_array array, float *buffer) {
    for (olk_chunk_cursor chunk = {0}; olk_ok(outer) && olk_next_chunk(shard, &chunk);) {
        olk_call call = olk_call_nested(outer);
        olk_error error;
        if (olk_checkpoint_read_slice(checkpoint, saved, array, &chunk.slice, buffer, &error) != OLK_OK)
            olk_fail_with(&call, &error);
        olk_value to = olk_chunk_values(shard, &chunk, array);
        olk_value from = olk_value_from_host(&call, buffer, OLK_F32, to.shape);
        olk_copy(&call, &to, &from);
        olk_call_end(&call);
    }
}

/* A parameter that was saved frozen starts with zeros for its optimizer state. */
static void load_shard(const olk_call *call, olk_checkpoint *checkpoint, const olk_saved_tensor *saved,
                       const olk_tensor_shard *shard) {
    int64_t count = olk_min_i64(shard->range.count, OLK_MAX_CHUNK_ELEMENTS);
    float *buffer = olk_host_allocate(call, (size_t)count, sizeof *buffer);
    OLK_FOR_EACH_ARRAY (array, shard->present) {
        if (saved->arrays & 1u << array)
            load_array(call, checkpoint, saved, shard, array, buffer);
        else
            olk_value_clear(call, &shard->arrays[array]);
    }
    free(buffer);
}

static const olk_saved_tensor *find(const olk_call *call, const olk_checkpoint *checkpoint, const char *name,
                                    olk_shape shape) {
    olk_error error;
    const olk_saved_tensor *saved = olk_checkpoint_find(checkpoint, name, shape, &error);
    if (!saved)
        olk_fail_with(call, &error);
    return saved;
}

/* The settings that decide which arrays there are, as an ending for the optimizer's name. */
static const char *variant_of(const olk_optimizer *optimizer, olk_array_set arrays) {
    bool centred = optimizer->groups[0].options.kind == OLK_RMSPROP && arrays & 1u << OLK_ARRAY_EXP_AVG;
    if (arrays & 1u << OLK_ARRAY_MOMENTUM)
        return centred ? "centred with momentum" : "with momentum";
    return centred ? "centred without momentum" : "without momentum";
}

/* A parameter that is frozen on either side has no state to disagree about. Only SGD trains with none. */
static void check_state(const olk_call *call, const olk_checkpoint *checkpoint,
                        const olk_optimizer *optimizer, const olk_parameter *parameter,
                        const olk_saved_tensor *saved) {
    olk_array_set arrays = olk_arrays_of(optimizer, parameter);
    bool was_frozen = saved->updates == 0 ||
                      (saved->arrays == OLK_ONLY_VALUES && optimizer->groups[0].options.kind != OLK_SGD);
    if (saved->arrays != arrays && !was_frozen && !parameter->options.frozen)
        olk_fail(call, OLK_ERROR_ARGUMENT,
                 "the optimizer is %s %s for %.200s, but the checkpoint %s has %s %s; give the settings and "
                 "groups that were saved, or NULL to load the weights alone",
                 olk_optimizer_name(optimizer), variant_of(optimizer, arrays), parameter->name,
                 checkpoint->folder.text, checkpoint->optimizer, variant_of(optimizer, saved->arrays));
}

static bool check_fit(const olk_call *call, const olk_checkpoint *checkpoint, const olk_model *model,
                      const olk_optimizer *optimizer) {
    if (optimizer && strcmp(checkpoint->optimizer, olk_optimizer_name(optimizer)) != 0)
        olk_fail(call, OLK_ERROR_ARGUMENT,
                 "the optimizer is %s, but the checkpoint %s has %.40s; give NULL to load the weights alone",
                 olk_optimizer_name(optimizer), checkpoint->folder.text,
                 checkpoint->optimizer[0] ? checkpoint->optimizer : "none");
    for (int i = 0; i < model->parameter_count; i++) {
        const olk_parameter *parameter = model->parameters[i];
        const olk_saved_tensor *saved = find(call, checkpoint, parameter->name, parameter->shape);
        if (saved && optimizer)
            check_state(call, checkpoint, optimizer, parameter, saved);
    }
    for (const olk_saved_tensor *saved = checkpoint->tensors;
         saved < checkpoint->tensors + checkpoint->tensor_count; saved++)
        if (saved->is_parameter && !olk_model_find_parameter(model, saved->name))
            olk_fail(call, OLK_ERROR_ARGUMENT,
                     "the checkpoint %s has a parameter %.200s, which the model lacks",
                     checkpoint->folder.text, saved->name);
    return olk_ok(call);
}

static void load_parameters(const olk_call *call, olk_checkpoint *checkpoint, olk_model *model,
                            const olk_optimizer *optimizer) {
    olk_tape_drop(call->job, 0);
    olk_await(call, model->last_ticket);
    for (int i = 0; i < model->parameter_count; i++) {
        const olk_parameter *parameter = model->parameters[i];
        olk_tensor_shard shard = olk_parameter_shard(parameter, optimizer, parameter->bucket->shard);
        load_shard(call, checkpoint, find(call, checkpoint, parameter->name, parameter->shape), &shard);
    }
    olk_weights_restore(call, model);
}

/* Any step that was under way is dropped, because its gradients and loss belong to other weights. */
static void adopt_training_state(const olk_call *call, const olk_checkpoint *checkpoint, olk_model *model,
                                 olk_optimizer *optimizer) {
    olk_job *job = call->job;
    olk_set_steps_done(job, checkpoint->step);
    job->options.seed = checkpoint->seed;
    for (int i = 0; optimizer && i < model->parameter_count; i++) {
        const olk_parameter *parameter = model->parameters[i];
        const olk_saved_tensor *saved = find(call, checkpoint, parameter->name, parameter->shape);
        bool continues = saved->arrays == olk_arrays_of(optimizer, parameter) && !parameter->options.frozen;
        optimizer->updates[i] = continues ? saved->updates : 0;
    }
    olk_gradients_reset(model);
    olk_discard_totals(call);
}

olk_status olk_checkpoint_load_at(OLK_SITE, olk_checkpoint *checkpoint, olk_model *model,
                                  olk_optimizer *optimizer) {
    olk_call call = OLK_MODEL_CALL(model, "olk_checkpoint_load");
    if (!olk_check_present(&call, model, "the model") ||
        !olk_check_present(&call, checkpoint, "the checkpoint"))
        return olk_call_status(&call);
    if (!olk_check_model_and_optimizer(&call, model, optimizer) ||
        !check_fit(&call, checkpoint, model, optimizer))
        return olk_call_status(&call);
    /* Ranks that opened different checkpoints must not mix them. */
    int64_t steps[] = {checkpoint->step, -checkpoint->step};
    if (olk_host_reduce(&call, OLK_AXIS_WORLD, steps, OLK_I64, 2, OLK_MAX) && steps[0] != -steps[1])
        olk_fail(&call, OLK_ERROR_MISMATCH,
                 "the ranks are loading different checkpoints, of steps %" PRId64 " and %" PRId64, -steps[1],
                 steps[0]);
    load_parameters(&call, checkpoint, model, optimizer);
    bool loaded = olk_commit(&call);
    if (loaded)
        adopt_training_state(&call, checkpoint, model, optimizer);
    return olk_vote_status(&call, loaded);
}

olk_tensor *olk_checkpoint_tensor_at(OLK_SITE, olk_checkpoint *checkpoint, const char *name,
                                     olk_tensor *like) {
    olk_call call = OLK_CALL(OLK_JOB_OF(like), "olk_checkpoint_tensor");
    olk_value pattern = olk_input_lazy(&call, like, "like");
    if (!olk_check_present(&call, checkpoint, "the checkpoint") ||
        !olk_check_present(&call, name, "the name") || !olk_check_savable(&call, &pattern, "like"))
        return olk_call_return(&call, OLK_NO_VALUE);
    const olk_saved_tensor *saved = find(&call, checkpoint, name, olk_global_shape(&pattern));
    olk_value value = olk_result_value(&call, pattern.dtype, pattern.shape, pattern.placements);
    if (saved && value.storage) {
        olk_tensor_shard shard = olk_value_shard(call.job, &value);
        load_shard(&call, checkpoint, saved, &shard);
    }
    return olk_call_return(&call, value);
}
