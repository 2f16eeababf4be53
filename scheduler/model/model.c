/* Describing a model, parameter by parameter and block by block, and then building it. */
#include "scheduler/model/model.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "comm/comm.h"
#include "ops/op.h"
#include "scheduler/zero/grad_reduce.h"
#include "scheduler/zero/param_gather.h"

/* This is low enough that no sum of costs overflows. */
#define MAX_COST 1e100

static void recover(const olk_call *call, olk_member *model) {
    olk_gradients_recover(call, (olk_model *)model);
    olk_weights_restore(call, (olk_model *)model);
}

olk_model *olk_model_create_at(OLK_SITE, olk_job *job, olk_dtype dtype) {
    olk_call call = OLK_CALL(job, "olk_model_create");
    if (dtype != OLK_F32 && dtype != OLK_BF16)
        olk_fail(&call, OLK_ERROR_DTYPE, "a model computes in f32 or bf16, not %s", olk_dtype_name(dtype));
    olk_model *model = olk_host_allocate(&call, 1, sizeof *model);
    if (model) {
        *model = (olk_model){
            .member = {.recover = recover}, .job = job, .dtype = dtype, .options = OLK_MODEL_OPTIONS_INIT};
        olk_member_join(job, &model->member);
    }
    return model;
}

void olk_model_destroy(olk_model *model) {
    if (!model)
        return;
    olk_member_leave(model->job, &model->member);
    /* The last step's all-gather is on the device already, so this does not block. It releases the storage
     * that the transfer holds. */
    olk_await(&(olk_call){.job = model->job, .origin = {.op = "olk_model_destroy"}}, model->last_ticket);
    olk_buckets_destroy(model);
    for (int i = 0; i < model->parameter_count; i++) {
        free(model->parameters[i]->name);
        free(model->parameters[i]);
    }
    for (int i = 0; i < model->block_count; i++) {
        free(model->blocks[i].parameters);
        free(model->blocks[i].buckets);
    }
    free(model->parameters);
    free(model->by_name);
    free(model->blocks);
    free(model);
}

static bool check_not_built(olk_call *call, const olk_model *model) {
    if (olk_check_present(call, model, "the model") && model->buckets)
        olk_fail(call, OLK_ERROR_ARGUMENT, "the model has already been built");
    return model && olk_ok(call);
}

bool olk_check_built(olk_call *call, const olk_model *model) {
    if (olk_check_present(call, model, "the model") && !model->buckets)
        olk_fail(call, OLK_ERROR_ARGUMENT, "the model has not been built; call olk_model_build first");
    if (model && model->partly_updated)
        olk_fail(
            call, OLK_ERROR_ARGUMENT,
            "the model's weights are only partly updated: its optimizer was destroyed before olk_recover "
            "could finish the step");
    return model && olk_ok(call);
}

void olk_model_configure_at(OLK_SITE, olk_model *model, const olk_model_options *options) {
    olk_call call = OLK_MODEL_CALL(model, "olk_model_configure");
    olk_model_options settings = OLK_MODEL_OPTIONS_INIT;
    if (!check_not_built(&call, model) || !olk_read_options(&call, &settings, options))
        return;
    if (settings.zero < 0 || settings.zero > 3)
        olk_fail(&call, OLK_ERROR_ARGUMENT, "zero is %d, but must be 0, 1, 2 or 3", settings.zero);
    else
        model->options = settings;
}

static olk_shape local_shape_of(const olk_job *job, olk_shape shape, olk_axis_placement placement) {
    if (placement.placement == OLK_SHARDED)
        shape.size[placement.dim] = olk_own_shard(job, OLK_AXIS_TENSOR, placement).count;
    return shape;
}

olk_parameter *olk_model_add_parameter_at(OLK_SITE, olk_model *model, const char *name, olk_shape shape,
                                          const olk_parameter_options *options) {
    olk_call call = OLK_MODEL_CALL(model, "olk_model_add_parameter");
    olk_parameter_options settings = OLK_PARAMETER_OPTIONS_INIT;
    if (!check_not_built(&call, model) || !olk_check_present(&call, name, "the name"))
        return NULL;
    if (!olk_check_shape(&call, OLK_F32, shape) || !olk_read_options(&call, &settings, options))
        return NULL;
    if (olk_model_find_parameter(model, name))
        olk_fail(&call, OLK_ERROR_ARGUMENT, "the model already has a parameter named %.200s", name);
    if (!isfinite(settings.mean) || !isfinite(settings.deviation) || settings.deviation < 0)
        olk_fail(&call, OLK_ERROR_ARGUMENT, "%.200s cannot be drawn with mean %g and deviation %g", name,
                 settings.mean, settings.deviation);

    olk_axis_placement placement;
    if (olk_read_sharding(&call, settings.sharding, shape, &placement) && placement.placement == OLK_PARTIAL)
        olk_fail(&call, OLK_ERROR_PLACEMENT, "%.200s is partial, but a parameter is replicated or sharded",
                 name);

    olk_host_grow(&call, &model->parameters, &model->parameter_capacity, model->parameter_count,
                  sizeof(olk_parameter *));
    olk_names_make_room(&call, model);
    size_t name_bytes = strlen(name) + 1;
    char *own_name = olk_host_allocate(&call, name_bytes, 1);
    olk_parameter *parameter = olk_host_allocate(&call, 1, sizeof *parameter);
    if (!parameter) {
        free(own_name);
        return NULL;
    }
    *parameter = (olk_parameter){.model = model,
                                 .name = memcpy(own_name, name, name_bytes),
                                 .shape = shape,
                                 .options = settings,
                                 .index = model->parameter_count,
                                 .placement = placement,
                                 .local_shape = local_shape_of(call.job, shape, placement)};
    olk_names_add(parameter);
    model->parameters[model->parameter_count++] = parameter;
    return parameter;
}

void olk_model_add_block_at(OLK_SITE, olk_model *model, olk_block_function *function, void *context,
                            olk_parameter *const *parameters, int count) {
    olk_call call = OLK_MODEL_CALL(model, "olk_model_add_block");
    if (!check_not_built(&call, model))
        return;
    if (!function)
        olk_fail(&call, OLK_ERROR_ARGUMENT, "the function is NULL");
    if (count < 0 || (count > 0 && !parameters)) {
        olk_fail(&call, OLK_ERROR_ARGUMENT, "the count is %d, and the parameters are%s NULL", count,
                 parameters ? " not" : "");
        return;
    }
    for (int i = 0; i < count; i++)
        if (parameters[i] && parameters[i]->model != model)
            olk_fail(&call, OLK_ERROR_ARGUMENT, "%.200s is another model's parameter", parameters[i]->name);

    olk_host_grow(&call, &model->blocks, &model->block_capacity, model->block_count, sizeof *model->blocks);
    olk_block_definition block = {.function = function, .context = context, .origin = call.origin};
    block.parameters = olk_host_allocate(&call, (size_t)count, sizeof *parameters);
    if (!block.parameters)
        return;
    for (int i = 0; i < count; i++) {
        if (!parameters[i] || olk_block_lists(&block, parameters[i]))
            continue;
        block.parameters[block.parameter_count++] = parameters[i];
        block.cost += (double)olk_shape_count(parameters[i]->shape);
        parameters[i]->block_count++;
    }
    model->blocks[model->block_count++] = block;
}

bool olk_block_lists(const olk_block_definition *block, const olk_parameter *parameter) {
    for (int i = 0; i < block->parameter_count; i++)
        if (block->parameters[i] == parameter)
            return true;
    return false;
}

void olk_model_set_block_cost_at(OLK_SITE, olk_model *model, double cost) {
    olk_call call = OLK_MODEL_CALL(model, "olk_model_set_block_cost");
    if (!check_not_built(&call, model))
        return;
    if (model->block_count == 0)
        olk_fail(&call, OLK_ERROR_ARGUMENT, "the model has no blocks; call olk_model_add_block first");
    else if (!(cost >= 0 && cost <= MAX_COST))
        olk_fail(&call, OLK_ERROR_ARGUMENT, "the cost is %g, but must be from 0 to %g", cost, MAX_COST);
    else
        model->blocks[model->block_count - 1].cost = cost;
}

olk_status olk_model_build_at(OLK_SITE, olk_model *model, olk_weights weights) {
    olk_call call = OLK_MODEL_CALL(model, "olk_model_build");
    if (weights != OLK_WEIGHTS_RANDOM && weights != OLK_WEIGHTS_ZERO)
        olk_fail(&call, OLK_ERROR_ARGUMENT, "%d is not a way to fill weights", (int)weights);
    if (!check_not_built(&call, model) || !olk_partition_stages(&call, model))
        return olk_call_status(&call);
    olk_buckets_create(&call, model);
    if (olk_ok(&call))
        olk_gradients_reset(model);
    for (int i = 0; weights == OLK_WEIGHTS_RANDOM && i < model->parameter_count; i++)
        olk_parameter_init_random(&call, model->parameters[i]);
    bool built = olk_commit(&call);
    if (!built)
        olk_buckets_destroy(model);
    return olk_vote_status(&call, built);
}

int olk_model_parameter_count(const olk_model *model) {
    return model ? model->parameter_count : 0;
}

olk_parameter *olk_model_parameter(const olk_model *model, int index) {
    return index >= 0 && index < olk_model_parameter_count(model) ? model->parameters[index] : NULL;
}
