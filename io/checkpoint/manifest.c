/* Parsing and checking a checkpoint's manifest, so that a damaged one cannot make a reader go out of bounds.
 * The manifest's key for a tensor's chunks is "pieces". */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "io/checkpoint/reader.h"
#include "io/formats/safetensors_format.h"
#include "runtime/core/error.h"
#include "runtime/tensor/shape.h"

/* This leaves room to count further steps without overflow. */
#define MAX_STEPS (INT64_MAX / 2)

static olk_status refuse(const olk_checkpoint *checkpoint, const char *what, const char *why,
                         olk_error *error) {
    return olk_error_set(error, OLK_ERROR_PARSE, "%s/" OLK_MANIFEST_FILE ": %.200s: %s",
                         checkpoint->folder.text, what, why);
}

static bool read_sizes(const json_t *array, int dims, int64_t *sizes) {
    bool valid = json_is_array(array) && (int)json_array_size(array) == dims && dims <= OLK_MAX_DIMS;
    for (int i = 0; valid && i < dims; i++) {
        sizes[i] = json_integer_value(json_array_get(array, i));
        valid = json_is_integer(json_array_get(array, i)) && sizes[i] >= 0;
    }
    return valid;
}

static bool read_chunk(json_t *entry, const olk_saved_tensor *tensor, olk_saved_chunk *chunk) {
    json_t *start, *shape, *checksums;
    json_int_t shard;
    if (json_unpack(entry, "{sI so so so}", "shard", &shard, "start", &start, "shape", &shape, "checksums",
                    &checksums) != 0)
        return false;
    if (shard < 0 || shard > INT_MAX)
        return false;
    chunk->shard = (int)shard;

    olk_tensor_slice *slice = &chunk->slice;
    int dims = tensor->shape.dims;
    slice->shape.dims = dims;
    if (!read_sizes(start, dims, slice->start) || !read_sizes(shape, dims, slice->shape.size))
        return false;
    for (int dim = 0; dim < dims; dim++)
        if (slice->shape.size[dim] == 0 ||
            slice->shape.size[dim] > tensor->shape.size[dim] - slice->start[dim])
            return false;

    size_t listed = 0;
    OLK_FOR_EACH_ARRAY (array, tensor->arrays) {
        chunk->checksums[array] = json_string_value(json_array_get(checksums, listed++));
        if (!chunk->checksums[array])
            return false;
    }
    return olk_shape_count(slice->shape) <= OLK_MAX_CHUNK_ELEMENTS;
}

/* Reads a list of arrays' names, which must be in the order of olk_array and start with the values. Any other
 * list gives 0. */
static olk_array_set read_arrays(const json_t *names) {
    olk_array_set arrays = 0;
    size_t listed = 0;
    for (int array = 0; array < OLK_ARRAYS; array++) {
        const char *name = json_string_value(json_array_get(names, listed));
        if (name && strcmp(name, olk_array_names[array]) == 0) {
            arrays |= 1u << array;
            listed++;
        }
    }
    return listed == json_array_size(names) && arrays & OLK_ONLY_VALUES ? arrays : 0;
}

static olk_status read_tensor(const olk_checkpoint *checkpoint, json_t *entry, olk_saved_tensor *tensor,
                              olk_error *error) {
    json_t *shape, *chunks;
    int is_parameter, has_moments;
    json_int_t updates;
    json_error_t problem;
    if (json_unpack_ex(entry, &problem, 0, "{so sb sb sI so}", "shape", &shape, "parameter", &is_parameter,
                       "moments", &has_moments, "updates", &updates, "pieces", &chunks) != 0)
        return refuse(checkpoint, tensor->name, problem.text, error);
    const json_t *names = json_object_get(entry, "arrays");
    olk_array_set arrays = has_moments ? OLK_WITH_MOMENTS : OLK_ONLY_VALUES;
    if (names)
        arrays = read_arrays(names);
    if (!arrays)
        return refuse(checkpoint, tensor->name, "its arrays are unknown, or out of order", error);
    *tensor = (olk_saved_tensor){.name = tensor->name,
                                 .shape = {.dims = (int)json_array_size(shape)},
                                 .is_parameter = is_parameter,
                                 .arrays = arrays,
                                 .updates = updates};
    if (!read_sizes(shape, tensor->shape.dims, tensor->shape.size) ||
        olk_safetensors_elements(tensor->shape) < 0 || updates < 0 || updates > MAX_STEPS)
        return refuse(checkpoint, tensor->name, "its shape or its count of updates is impossible", error);
    tensor->chunks = calloc(json_array_size(chunks) + 1, sizeof *tensor->chunks);
    if (!tensor->chunks)
        return olk_error_no_host_memory(error);
    int64_t covered = 0;
    for (; tensor->chunk_count < (int)json_array_size(chunks); tensor->chunk_count++) {
        olk_saved_chunk *chunk = &tensor->chunks[tensor->chunk_count];
        if (!read_chunk(json_array_get(chunks, tensor->chunk_count), tensor, chunk))
            return refuse(checkpoint, tensor->name, "a chunk is malformed, too large, or outside the tensor",
                          error);
        covered += olk_shape_count(chunk->slice.shape);
    }
    if (covered != olk_shape_count(tensor->shape))
        return refuse(checkpoint, tensor->name, "its chunks do not add up to it", error);
    return OLK_OK;
}

static olk_status read_tensors(olk_checkpoint *checkpoint, json_t *tensors, olk_error *error) {
    checkpoint->tensors = calloc(json_object_size(tensors) + 1, sizeof *checkpoint->tensors);
    if (!checkpoint->tensors)
        return olk_error_no_host_memory(error);
    const char *name;
    json_t *entry;
    json_object_foreach(tensors, name, entry) {
        olk_saved_tensor *tensor = &checkpoint->tensors[checkpoint->tensor_count++];
        tensor->name = name;
        olk_status status = read_tensor(checkpoint, entry, tensor, error);
        if (status != OLK_OK)
            return status;
        if (json_object_set_new(entry, "index", json_integer(checkpoint->tensor_count - 1)) != 0)
            return olk_error_no_host_memory(error);
    }
    return OLK_OK;
}

static bool stays_inside(const char *name) {
    return strlen(name) <= NAME_MAX && name[0] != '/' && strncmp(name, "../", 3) != 0 &&
           !strstr(name, "/../");
}

static bool lists_plain_files(json_t *files) {
    const char *name;
    json_t *checksum;
    json_object_foreach(files, name, checksum) {
        if (!json_is_string(checksum) || !stays_inside(name))
            return false;
    }
    return json_is_object(files);
}

olk_status olk_manifest_parse(olk_checkpoint *checkpoint, const char *text, int64_t bytes, olk_error *error) {
    json_error_t problem;
    const char *format, *seed;
    json_int_t version, step;
    json_t *files, *tensors;
    checkpoint->manifest = json_loadb(text, (size_t)bytes, JSON_REJECT_DUPLICATES, &problem);
    if (!checkpoint->manifest || json_unpack_ex(checkpoint->manifest, &problem, 0, "{ss sI}", "format",
                                                &format, "version", &version) != 0)
        return refuse(checkpoint, "it is not a manifest", problem.text, error);
    if (strcmp(format, OLK_CHECKPOINT_FORMAT) != 0 || version != OLK_CHECKPOINT_VERSION)
        return olk_error_set(
            error, OLK_ERROR_UNSUPPORTED,
            "%s is version %lld of %.40s, and this library reads version %d of " OLK_CHECKPOINT_FORMAT,
            checkpoint->folder.text, version, format, OLK_CHECKPOINT_VERSION);
    if (json_unpack_ex(checkpoint->manifest, &problem, 0, "{sI ss ss ss so so}", "step", &step, "seed", &seed,
                       "optimizer", &checkpoint->optimizer, "state", &checkpoint->state, "files", &files,
                       "tensors", &tensors) != 0)
        return refuse(checkpoint, "a key is missing or wrong", problem.text, error);
    checkpoint->step = step;
    checkpoint->seed = strtoull(seed, NULL, 16);
    if (step < 0 || step > MAX_STEPS || strcmp(olk_hex_of(checkpoint->seed).text, seed) != 0 ||
        !lists_plain_files(files) || !json_is_object(tensors))
        return refuse(checkpoint, "step, seed, files or tensors", "the value is impossible", error);
    return read_tensors(checkpoint, tensors, error);
}
