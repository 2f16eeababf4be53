#include "scheduler/checkpoint/manifest.h"

#include <stdlib.h>

#include "ops/autograd/training.h"
#include "ops/op.h"
#include "scheduler/checkpoint/local_shard.h"

/* These return NULL if memory has run out. */
static json_t *array_names(olk_array_set arrays) {
    json_t *names = json_array();
    OLK_FOR_EACH_ARRAY (array, arrays) {
        if (json_array_append_new(names, json_string(olk_array_names[array])) != 0) {
            json_decref(names);
            return NULL;
        }
    }
    return names;
}

typedef enum tensor_role {
    PARAMETER,   /* which must be finite */
    USERS_TENSOR /* one of olk_checkpoint_contents's `tensors` */
} tensor_role;

static json_t *describe(olk_shape shape, tensor_role role, olk_array_set arrays, int64_t updates) {
    json_t *names = array_names(arrays);
    if (!names)
        return NULL;
    json_t *entry =
        json_pack("{so sb sb sO sI s[]}", "shape", olk_json_sizes(shape.size, shape.dims), "parameter",
                  role == PARAMETER, "moments", (arrays & OLK_WITH_MOMENTS) == OLK_WITH_MOMENTS, "arrays",
                  names, "updates", (json_int_t)updates, "pieces");
    json_decref(names);
    return entry;
}

/* Takes the entry. Returns the manifest's own copy of the name, or NULL. */
static const char *declare(const olk_call *call, olk_manifest *manifest, const char *name, json_t *entry) {
    json_t *tensors = json_object_get(manifest->json, "tensors");
    if (json_object_get(tensors, name))
        olk_fail(call, OLK_ERROR_ARGUMENT, "two things to be saved are named %.200s", name);
    else if (json_object_set(tensors, name, entry) != 0)
        olk_fail(call, OLK_ERROR_ARGUMENT, "the name %.200s is not UTF-8, or memory ran out", name);
    json_decref(entry);
    return olk_ok(call) ? json_object_iter_key(json_object_iter_at(tensors, name)) : NULL;
}

static void add_chunks(const olk_call *call, olk_manifest *manifest, const char *name,
                       const olk_tensor_shard *shard, tensor_role role) {
    for (olk_chunk_cursor chunk = {0}; olk_next_chunk(shard, &chunk);) {
        if (!olk_host_grow(call, &manifest->chunks, &manifest->capacity, manifest->count,
                           sizeof *manifest->chunks) ||
            !olk_host_grow(call, &manifest->arrays, &manifest->array_capacity,
                           manifest->array_count + OLK_ARRAYS, sizeof *manifest->arrays))
            return;
        manifest->chunks[manifest->count++] = (olk_shard_chunk){.tensor = name,
                                                                .slice = chunk.slice,
                                                                .arrays = shard->present,
                                                                .must_be_finite = role == PARAMETER};
        OLK_FOR_EACH_ARRAY (array, shard->present) {
            manifest->arrays[manifest->array_count++] =
                olk_value_retain(olk_chunk_values(shard, &chunk, array));
            manifest->elements += chunk.range.count;
        }
    }
}

static void add_parameter(const olk_call *call, olk_manifest *manifest, const olk_parameter *parameter,
                          const olk_optimizer *optimizer) {
    olk_tensor_shard shard =
        olk_parameter_shard(parameter, optimizer, olk_bucket_owned_range(call->job, parameter->bucket));
    const char *name = declare(call, manifest, parameter->name,
                               describe(parameter->shape, PARAMETER, shard.present,
                                        optimizer ? optimizer->updates[parameter->index] : 0));
    add_chunks(call, manifest, name, &shard, PARAMETER);
}

static bool is_first_replica(const olk_job *job, const olk_value *value) {
    for (int axis = 0; axis < OLK_MESH_AXES; axis++)
        if (value->placements.along[axis].placement != OLK_SHARDED && job->rank[axis] > 0)
            return false;
    return true;
}

static void add_tensor(const olk_call *outer, olk_manifest *manifest, const olk_named_tensor *named) {
    olk_call call = olk_call_nested(outer);
    if (!olk_check_present(&call, named->name, "a tensor's name"))
        return;
    olk_value value = olk_input(&call, named->tensor, named->name);
    if (!olk_check_savable(&call, &value, named->name))
        return;
    const char *name = declare(&call, manifest, named->name,
                               describe(olk_global_shape(&value), USERS_TENSOR, OLK_ONLY_VALUES, 0));
    if (is_first_replica(call.job, &value)) {
        value = olk_dense(&call, value);
        olk_tensor_shard shard = olk_value_shard(call.job, &value);
        add_chunks(&call, manifest, name, &shard, USERS_TENSOR);
    }
    olk_call_end(&call);
}

bool olk_manifest_create(const olk_call *call, const olk_checkpoint_contents *contents,
                         olk_manifest *manifest) {
    const olk_job *job = call->job;
    if (contents->tensor_count < 0 || (contents->tensor_count > 0 && !contents->tensors))
        return olk_fail(call, OLK_ERROR_ARGUMENT, "tensor_count is %d, and the tensors are%s NULL",
                        contents->tensor_count, contents->tensors ? " not" : "");
    manifest->json =
        json_pack("{ss si sI ss ss ss s{} s{}}", "format", OLK_CHECKPOINT_FORMAT, "version",
                  OLK_CHECKPOINT_VERSION, "step", (json_int_t)olk_steps_done(job), "seed",
                  olk_hex_of(job->options.seed).text, "optimizer", olk_optimizer_name(contents->optimizer),
                  "state", contents->state ? contents->state : "", "files", "tensors");
    if (!manifest->json)
        return olk_fail(call, OLK_ERROR_ARGUMENT, "the state is not UTF-8, or memory ran out");
    for (int i = 0; i < olk_model_parameter_count(contents->model); i++)
        add_parameter(call, manifest, contents->model->parameters[i], contents->optimizer);
    for (int i = 0; i < contents->tensor_count; i++)
        add_tensor(call, manifest, &contents->tensors[i]);
    return olk_ok(call);
}

void olk_manifest_release_arrays(olk_job *job, olk_manifest *manifest) {
    while (manifest->array_count > 0)
        olk_value_release(job, &manifest->arrays[--manifest->array_count]);
}

void olk_manifest_free(olk_job *job, olk_manifest *manifest) {
    olk_manifest_release_arrays(job, manifest);
    free(manifest->arrays);
    free(manifest->chunks);
    json_decref(manifest->json);
}
