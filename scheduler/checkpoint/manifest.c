#include "scheduler/checkpoint/manifest.h"

#include <stdlib.h>

#include "ops/autograd/training.h"
#include "ops/op.h"
#include "scheduler/checkpoint/local_shard.h"

/* NULL if memory has run out. */
static json_t *describe(olk_shape shape, bool is_parameter, olk_array_set arrays, int64_t updates) {
    json_t *names = json_array();
    bool named = true;
    OLK_FOR_EACH_ARRAY (array, arrays)
        named &= json_array_append_new(names, json_string(olk_array_names[array])) == 0;
    json_t *entry = named ? json_pack("{so sb sb sO sI s[]}", "shape", olk_json_sizes(shape.size, shape.dims),
                                      "parameter", is_parameter, "moments",
                                      (arrays & OLK_WITH_MOMENTS) == OLK_WITH_MOMENTS, "arrays", names,
                                      "updates", (json_int_t)updates, "pieces")
                          : NULL;
    json_decref(names);
    return entry;
}

/* Takes the entry. Returns the manifest's own copy of the name, or NULL. */
static const char *declare(const olk_call *call, olk_inventory *inventory, const char *name, json_t *entry) {
    json_t *tensors = json_object_get(inventory->manifest, "tensors");
    if (json_object_get(tensors, name))
        olk_fail(call, OLK_ERROR_ARGUMENT, "two things to be saved are named %.200s", name);
    else if (json_object_set(tensors, name, entry) != 0)
        olk_fail(call, OLK_ERROR_ARGUMENT, "the name %.200s is not UTF-8, or memory ran out", name);
    json_decref(entry);
    return olk_ok(call) ? json_object_iter_key(json_object_iter_at(tensors, name)) : NULL;
}

static void add_pieces(const olk_call *call, olk_inventory *inventory, const char *name,
                       const olk_holding *holding, bool must_be_finite) {
    for (olk_held_piece piece = {0}; olk_next_piece(holding, &piece);) {
        if (!olk_host_grow(call, &inventory->pieces, &inventory->capacity, inventory->count,
                           sizeof *inventory->pieces) ||
            !olk_host_grow(call, &inventory->arrays, &inventory->array_capacity,
                           inventory->array_count + OLK_ARRAYS, sizeof *inventory->arrays))
            return;
        inventory->pieces[inventory->count++] =
            (olk_shard_piece){name, piece.box, holding->present, must_be_finite};
        OLK_FOR_EACH_ARRAY (array, holding->present) {
            inventory->arrays[inventory->array_count++] =
                olk_value_retain(olk_piece_values(holding, &piece, array));
            inventory->elements += piece.range.count;
        }
    }
}

static void add_parameter(const olk_call *call, olk_inventory *inventory, const olk_parameter *parameter,
                          const olk_optimizer *optimizer) {
    olk_holding holding =
        olk_parameter_holding(parameter, optimizer, olk_bucket_share(call->job, parameter->bucket));
    const char *name = declare(call, inventory, parameter->name,
                               describe(parameter->shape, true, holding.present,
                                        optimizer ? optimizer->updates[parameter->index] : 0));
    add_pieces(call, inventory, name, &holding, true);
}

static void add_tensor(const olk_call *whole, olk_inventory *inventory, const olk_named_tensor *named) {
    olk_call call = olk_call_nested(whole);
    if (!olk_check_present(&call, named->name, "a tensor's name"))
        return;
    olk_value value = olk_input(&call, named->tensor, named->name);
    if (!olk_check_savable(&call, &value, named->name))
        return;
    const char *name =
        declare(&call, inventory, named->name, describe(olk_whole_shape(&value), false, OLK_ONLY_VALUES, 0));
    bool saves = true;
    for (int axis = 0; axis < OLK_MESH_AXES; axis++)
        saves &= value.placements.along[axis].placement == OLK_SHARDED || call.job->rank[axis] == 0;
    if (saves) {
        value = olk_dense(&call, value);
        olk_holding holding = olk_value_holding(call.job, &value);
        add_pieces(&call, inventory, name, &holding, false);
    }
    olk_call_end(&call);
}

bool olk_inventory_take(const olk_call *call, const olk_checkpoint_contents *contents,
                        olk_inventory *inventory) {
    const olk_job *job = call->job;
    if (contents->tensor_count < 0 || (contents->tensor_count > 0 && !contents->tensors))
        return olk_fail(call, OLK_ERROR_ARGUMENT, "tensor_count is %d, and the tensors are%s NULL",
                        contents->tensor_count, contents->tensors ? " not" : "");
    inventory->manifest =
        json_pack("{ss si sI ss ss ss s{} s{}}", "format", OLK_CHECKPOINT_FORMAT, "version",
                  OLK_CHECKPOINT_VERSION, "step", (json_int_t)olk_steps_done(job), "seed",
                  olk_hex_of(job->options.seed).text, "optimizer", olk_optimizer_name(contents->optimizer),
                  "state", contents->state ? contents->state : "", "files", "tensors");
    if (!inventory->manifest)
        return olk_fail(call, OLK_ERROR_ARGUMENT, "the state is not UTF-8, or memory ran out");
    for (int i = 0; i < olk_model_parameter_count(contents->model); i++)
        add_parameter(call, inventory, contents->model->parameters[i], contents->optimizer);
    for (int i = 0; i < contents->tensor_count; i++)
        add_tensor(call, inventory, &contents->tensors[i]);
    return olk_ok(call);
}

void olk_inventory_release_arrays(olk_job *job, olk_inventory *inventory) {
    while (inventory->array_count > 0)
        olk_value_release(job, &inventory->arrays[--inventory->array_count]);
}

void olk_inventory_free(olk_job *job, olk_inventory *inventory) {
    olk_inventory_release_arrays(job, inventory);
    free(inventory->arrays);
    free(inventory->pieces);
    json_decref(inventory->manifest);
}
