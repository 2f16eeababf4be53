/* The check that all copies of a weight have the same bits. Ranks compare hashes. */
#include <stdlib.h>
#include <xxhash.h>

#include "comm/comm.h"
#include "ops/op.h"
#include "scheduler/model.h"

#define CHUNK_BYTES ((int64_t)4 << 20)

/* What each parameter has copies of. */
enum {
    WEIGHTS,
    MASTERS,
    KINDS
};

/* The largest of the ranks' hashes and of their complements, which together tell whether all were equal. */
typedef struct extremes {
    int64_t hash, complement;
} extremes;

static const extremes no_copy = {INT64_MIN, INT64_MIN};

static extremes hash_of(const olk_call *call, olk_value flat, void *buffer) {
    int64_t bytes = olk_value_bytes(&flat);
    uint64_t hash = 0;
    for (int64_t done = 0; done < bytes; done += CHUNK_BYTES) {
        size_t size = (size_t)(bytes - done < CHUNK_BYTES ? bytes - done : CHUNK_BYTES);
        if (olk_download(call, buffer, (const char *)olk_value_data(&flat) + done, size))
            hash = XXH3_64bits_withSeed(buffer, size, hash);
    }
    return (extremes){(int64_t)hash, (int64_t)~hash};
}

static void hash_parameter(const olk_call *call, const olk_parameter *parameter, extremes hashes[KINDS],
                           void *buffer) {
    const olk_bucket *bucket = parameter->bucket;
    olk_range own =
        olk_overlap(bucket->piece, (olk_range){parameter->offset, olk_shape_count(parameter->box)});
    hashes[WEIGHTS] =
        bucket->weights.storage->window ? no_copy : hash_of(call, olk_value_flat(parameter->weight), buffer);
    hashes[MASTERS] =
        bucket->resident ? hash_of(call, olk_piece_part(bucket, &bucket->masters, own), buffer) : no_copy;
}

static bool is_copied_along(const olk_bucket *bucket, int kind, olk_axis axis) {
    return axis == OLK_AXIS_DATA ? kind == WEIGHTS || !bucket->split
                                 : axis == OLK_AXIS_PIPELINE || !bucket->tensor_sharded;
}

static void compare_along(const olk_call *call, const olk_model *model, olk_axis axis, const extremes *own,
                          extremes *all) {
    int count = model->parameter_count * KINDS;
    for (int i = 0; i < count; i++)
        all[i] = is_copied_along(model->parameters[i / KINDS]->bucket, i % KINDS, axis) ? own[i] : no_copy;
    olk_host_reduce(call, axis, all, OLK_I64, 2 * (int64_t)count, OLK_MAX);
    for (int i = 0; i < count; i++)
        if (all[i].hash > ~all[i].complement)
            olk_fail(call, OLK_ERROR_MISMATCH, "the copies of %.200s differ along the %s axis",
                     model->parameters[i / KINDS]->name, olk_axis_name(axis));
}

olk_status olk_model_check_replicas_at(OLK_SITE, olk_model *model) {
    olk_call call = OLK_MODEL_CALL(model, "olk_model_check_replicas");
    if (!olk_check_built(&call, model))
        return olk_call_status(&call);
    size_t count = (size_t)model->parameter_count * KINDS;
    extremes *own = olk_host_allocate(&call, 2 * count, sizeof *own);
    void *buffer = olk_host_allocate(&call, CHUNK_BYTES, 1);
    olk_await(&call, model->last_ticket);
    for (int i = 0; buffer && i < model->parameter_count; i++)
        hash_parameter(&call, model->parameters[i], own + (size_t)i * KINDS, buffer);
    for (int axis = 0; buffer && axis < OLK_MESH_AXES; axis++)
        compare_along(&call, model, axis, own, own + count);
    free(buffer);
    free(own);
    return olk_vote_status(&call, olk_host_barrier(&call, OLK_AXIS_WORLD));
}
