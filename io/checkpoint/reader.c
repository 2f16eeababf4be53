#include "io/checkpoint/reader.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "io/formats/safetensors_format.h"
#include "io/fs/file.h"
#include "runtime/core/error.h"
#include "runtime/core/sized.h"
#include "runtime/tensor/shape.h"

/* A missing or invalid file means that the checkpoint is damaged. Any other failure to read may be temporary,
 * and is reported as it is. */
static olk_status report_failure(const olk_checkpoint *checkpoint, const olk_error *cause, olk_error *error) {
    if (cause->kind == OLK_ERROR_PARSE || (cause->kind == OLK_ERROR_IO && cause->code == ENOENT))
        return olk_error_set(error, OLK_ERROR_PARSE, "the checkpoint %.300s is damaged: %.800s",
                             checkpoint->folder.text, cause->message);
    if (error)
        *error = *cause;
    return cause->kind;
}

static olk_status compare_checksums(const char *path, const char *saved, olk_hex found, olk_error *error) {
    if (strcmp(saved, found.text) == 0)
        return OLK_OK;
    return olk_error_set(error, OLK_ERROR_PARSE, "%s has changed since it was written: a checksum differs",
                         path);
}

/* Reads a file as NUL-terminated text, which the caller frees even after a failure. */
static olk_status read_file(const char *path, int64_t limit, char **text, int64_t *bytes, olk_error *error) {
    int descriptor;
    olk_status status = olk_file_open(path, &descriptor, bytes, error);
    if (status != OLK_OK)
        return status;
    if (*bytes > limit) {
        status = olk_error_set(error, OLK_ERROR_PARSE, "%s has %" PRId64 " bytes, and the limit is %" PRId64,
                               path, *bytes, limit);
    } else {
        *text = calloc((size_t)*bytes + 1, 1);
        if (*text)
            status = olk_file_read(descriptor, path, 0, *text, *bytes, error);
        else
            status = olk_error_no_host_memory(error);
    }
    close(descriptor);
    return status;
}

static olk_status read_manifest(olk_checkpoint *checkpoint, olk_error *error) {
    olk_path path = olk_path_in(checkpoint->folder.text, OLK_MANIFEST_FILE);
    char *text = NULL, *checksum = NULL;
    int64_t bytes = 0, digits;
    olk_status status = read_file(path.text, OLK_MAX_MANIFEST_BYTES, &text, &bytes, error);
    if (status == OLK_OK)
        status = read_file(olk_path_in(checkpoint->folder.text, OLK_MANIFEST_CHECKSUM_FILE).text,
                           sizeof(olk_hex), &checksum, &digits, error);
    if (status == OLK_OK && checksum)
        status = compare_checksums(path.text, checksum, olk_checksum(text, bytes), error);
    if (status == OLK_OK)
        status = olk_manifest_parse(checkpoint, text, bytes, error);
    free(checksum);
    free(text);
    return status;
}

static olk_status check_added_files(const olk_checkpoint *checkpoint, olk_error *error) {
    const char *name;
    json_t *saved;
    json_object_foreach(json_object_get(checkpoint->manifest, "files"), name, saved) {
        olk_path path = olk_path_in(checkpoint->folder.text, "%s", name);
        olk_hex found;
        if (olk_checksum_file(path.text, &found, error) != OLK_OK ||
            compare_checksums(path.text, json_string_value(saved), found, error) != OLK_OK)
            return error->kind;
    }
    return OLK_OK;
}

static olk_status open_folder(olk_checkpoint *checkpoint, const char *folder, olk_error *error) {
    olk_error cause;
    olk_status status = olk_checkpoint_path(&checkpoint->folder, folder, error);
    if (status != OLK_OK)
        return status;
    if (access(olk_path_in(checkpoint->folder.text, ".").text, F_OK) != 0)
        return olk_error_from_errno(error, "open the checkpoint", folder);
    if (read_manifest(checkpoint, &cause) != OLK_OK || check_added_files(checkpoint, &cause) != OLK_OK)
        return report_failure(checkpoint, &cause, error);
    return OLK_OK;
}

olk_checkpoint *olk_checkpoint_open(const char *folder, olk_error *error) {
    olk_checkpoint *checkpoint = calloc(1, sizeof *checkpoint);
    if (!checkpoint)
        olk_error_no_host_memory(error);
    else if (open_folder(checkpoint, folder, error) == OLK_OK)
        return checkpoint;
    olk_checkpoint_close(checkpoint);
    return NULL;
}

void olk_checkpoint_close(olk_checkpoint *checkpoint) {
    if (!checkpoint)
        return;
    for (int i = 0; i < OLK_OPEN_SHARDS; i++)
        olk_safetensors_close(checkpoint->shards[i].file);
    for (int i = 0; i < OLK_CACHED_CHUNKS; i++)
        free(checkpoint->cached[i].values);
    for (int i = 0; i < checkpoint->tensor_count; i++)
        free(checkpoint->tensors[i].chunks);
    free(checkpoint->tensors);
    json_decref(checkpoint->manifest);
    free(checkpoint);
}

olk_status olk_checkpoint_describe(const olk_checkpoint *checkpoint, olk_checkpoint_info *info) {
    if (!checkpoint)
        return OLK_ERROR_ARGUMENT;
    return olk_sized_write(
        info,
        &(olk_checkpoint_info){.size = sizeof *info, .step = checkpoint->step, .state = checkpoint->state});
}

const olk_saved_tensor *olk_checkpoint_find(const olk_checkpoint *checkpoint, const char *name,
                                            olk_shape shape, olk_error *error) {
    json_t *entry = json_object_get(json_object_get(checkpoint->manifest, "tensors"), name);
    const olk_saved_tensor *tensor =
        &checkpoint->tensors[json_integer_value(json_object_get(entry, "index"))];
    if (!entry)
        olk_error_set(error, OLK_ERROR_ARGUMENT, "the checkpoint %s has no %.200s", checkpoint->folder.text,
                      name);
    else if (!olk_shape_equal(tensor->shape, shape))
        olk_error_set(error, OLK_ERROR_SHAPE, "%.200s is %s, but %s in the checkpoint %s", name,
                      OLK_SHAPE_TEXT(shape), OLK_SHAPE_TEXT(tensor->shape), checkpoint->folder.text);
    else
        return tensor;
    return NULL;
}

static const olk_safetensors *open_shard(olk_checkpoint *checkpoint, int number, const char *path,
                                         olk_error *error) {
    int slot = number % OLK_OPEN_SHARDS;
    if (!checkpoint->shards[slot].file || checkpoint->shards[slot].number != number) {
        olk_safetensors_close(checkpoint->shards[slot].file);
        checkpoint->shards[slot].number = number;
        checkpoint->shards[slot].file = olk_safetensors_open(path, error);
        /* Oarlock wrote the shard, so one that looks unsupported is damaged. */
        if (!checkpoint->shards[slot].file && error->kind == OLK_ERROR_UNSUPPORTED)
            error->kind = OLK_ERROR_PARSE;
    }
    return checkpoint->shards[slot].file;
}

static olk_status read_array(olk_checkpoint *checkpoint, const olk_saved_tensor *tensor,
                             const olk_saved_chunk *chunk, olk_array array, float *values, olk_error *error) {
    olk_path path = olk_path_in(checkpoint->folder.text, OLK_SHARD_FILE, chunk->shard);
    const olk_safetensors *file = open_shard(checkpoint, chunk->shard, path.text, error);
    if (!file)
        return error->kind;
    char *key = olk_array_key(tensor->name, &chunk->slice, array);
    if (!key)
        return olk_error_no_host_memory(error);
    int index = olk_safetensors_find(file, key);
    free(key);
    olk_safetensors_entry entry = OLK_SAFETENSORS_ENTRY_INIT;
    if (olk_safetensors_describe(file, index, &entry) != OLK_OK || !entry.readable ||
        !olk_shape_equal(entry.shape, chunk->slice.shape))
        return olk_error_set(error, OLK_ERROR_PARSE, "%s lacks a chunk of %.200s", path.text, tensor->name);
    int64_t count = olk_shape_count(entry.shape);
    olk_status status = olk_safetensors_read(file, index, 0, count, values, error);
    if (status != OLK_OK)
        return status;
    return compare_checksums(path.text, chunk->checksums[array],
                             olk_checksum(values, count * (int64_t)sizeof *values), error);
}

static const float *checked_values(olk_checkpoint *checkpoint, const olk_saved_tensor *tensor,
                                   const olk_saved_chunk *chunk, olk_array array, olk_error *error) {
    for (int i = 0; i < OLK_CACHED_CHUNKS; i++)
        if (checkpoint->cached[i].chunk == chunk && checkpoint->cached[i].array == array)
            return checkpoint->cached[i].values;
    int slot = (checkpoint->next_cached + 1) % OLK_CACHED_CHUNKS;
    checkpoint->next_cached = slot;
    free(checkpoint->cached[slot].values);
    float *values = malloc((size_t)olk_shape_count(chunk->slice.shape) * sizeof *values);
    checkpoint->cached[slot].values = values;
    checkpoint->cached[slot].chunk = NULL;
    if (!values) {
        olk_error_no_host_memory(error);
        return NULL;
    }
    if (read_array(checkpoint, tensor, chunk, array, values, error) != OLK_OK)
        return NULL;
    checkpoint->cached[slot].chunk = chunk;
    checkpoint->cached[slot].array = array;
    return values;
}

olk_status olk_checkpoint_read_slice(olk_checkpoint *checkpoint, const olk_saved_tensor *tensor,
                                     olk_array array, const olk_tensor_slice *slice, float *values,
                                     olk_error *error) {
    olk_error cause = {.kind = OLK_OK};
    int64_t missing = olk_shape_count(slice->shape);
    for (const olk_saved_chunk *chunk = tensor->chunks; chunk < tensor->chunks + tensor->chunk_count;
         chunk++) {
        int64_t shared = olk_shape_count(olk_slice_overlap(slice, &chunk->slice).shape);
        if (shared == 0)
            continue;
        const float *saved = checked_values(checkpoint, tensor, chunk, array, &cause);
        if (!saved)
            return report_failure(checkpoint, &cause, error);
        olk_slice_copy(values, slice, saved, &chunk->slice);
        missing -= shared;
    }
    if (missing == 0)
        return OLK_OK;
    olk_error_set(&cause, OLK_ERROR_PARSE, "in " OLK_MANIFEST_FILE ", chunks of %.200s overlap",
                  tensor->name);
    return report_failure(checkpoint, &cause, error);
}

olk_status olk_checkpoint_read(olk_checkpoint *checkpoint, const char *name, olk_shape shape, int64_t first,
                               int64_t count, float *values, olk_error *error) {
    olk_error ignored;
    if (!error)
        error = &ignored;
    if (!checkpoint || !name || olk_safetensors_elements(shape) < 0)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "the checkpoint or the name is NULL, or the shape is impossible");
    const olk_saved_tensor *tensor = olk_checkpoint_find(checkpoint, name, shape, error);
    if (!tensor)
        return error->kind;
    olk_status status = olk_safetensors_check_range(checkpoint->folder.text, name, olk_shape_count(shape),
                                                    first, count, values, error);
    for (int64_t done = 0; done < count && status == OLK_OK;) {
        olk_tensor_slice slice =
            olk_slice_chunk_at((olk_tensor_slice){.shape = shape}, first + done, first + count);
        status =
            olk_checkpoint_read_slice(checkpoint, tensor, OLK_ARRAY_VALUES, &slice, values + done, error);
        done += olk_shape_count(slice.shape);
    }
    return status;
}
