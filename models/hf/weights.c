/* Opens a folder's safetensors files, matches their tensors to the tensor map, and reads them in slices. */
#include "models/hf/weights.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "models/hf/folder.h"
#include "runtime/core/error.h"
#include "runtime/core/progress.h"
#include "runtime/tensor/scalar.h"
#include "runtime/tensor/shape.h"

#define COARSEST_TIMESTAMP 2 /* in seconds, of any file system */

/* Matching the files' tensors to the tensor map's. */
typedef struct matcher {
    const char *folder;
    const olk_lm_config *config;
    const olk_lm_tensor_map *map;
    olk_progress progress;
    json_t *indexes; /* in the tensor map, by each name that a tensor may have */
    olk_lm_stored *stored;
    olk_lm_stored tied_output; /* some files store a tied output layer too, or instead of the embedding */
} matcher;

static olk_file_stamp stamp_of(FILE *file) {
    struct stat about = {0};
    fstat(fileno(file), &about);
    return (olk_file_stamp){.inode = (int64_t)about.st_ino,
                            .size = about.st_size,
                            .modified = {about.st_mtim.tv_sec, about.st_mtim.tv_nsec},
                            .changed = {about.st_ctim.tv_sec, about.st_ctim.tv_nsec}};
}

bool olk_lm_weights_file_touched(const olk_lm_weights_file *file) {
    olk_file_stamp now = stamp_of(file->watched);
    return file->was_new || memcmp(&now, &file->stamp, sizeof now) != 0;
}

static olk_status open_file(olk_lm_weights *weights, const char *folder, const char *name, olk_error *error) {
    olk_lm_weights_file *files = reallocarray(weights->files, weights->file_count + 1, sizeof *files);
    if (!files)
        return olk_error_no_host_memory(error);
    weights->files = files;
    /* olk_folder_open comes first, because its error explains a dangling link. */
    char path[PATH_MAX];
    FILE *watched = olk_folder_open(path, folder, name, error);
    if (!watched)
        return OLK_ERROR_IO;
    olk_lm_weights_file *file = &files[weights->file_count++];
    *file = (olk_lm_weights_file){.path = strdup(path), .watched = watched, .stamp = stamp_of(watched)};
    file->was_new = llabs(time(NULL) - file->stamp.changed[0]) <= COARSEST_TIMESTAMP;
    if (!file->path)
        return olk_error_no_host_memory(error);
    file->tensors = olk_safetensors_open(path, error);
    return file->tensors ? OLK_OK : OLK_ERROR_PARSE;
}

static olk_status open_shard(olk_lm_weights *weights, const char *folder, const char *name, json_t *opened,
                             olk_error *error) {
    if (!name || strchr(name, '/'))
        return olk_error_set(error, OLK_ERROR_PARSE,
                             "%s: each value of the weight_map in " OLK_INDEX_FILE
                             " must name a file in the folder, and one is %s",
                             folder, name ? name : "no string");
    if (json_object_get(opened, name))
        return OLK_OK;
    if (!olk_folder_has(folder, name))
        return olk_error_set(error, OLK_ERROR_IO,
                             "%s lacks %s, which " OLK_INDEX_FILE " names: download the whole model again",
                             folder, name);
    if (json_object_set_new(opened, name, json_true()) != 0)
        return olk_error_no_host_memory(error);
    return open_file(weights, folder, name, error);
}

static olk_status open_shards(olk_lm_weights *weights, const char *folder, olk_progress progress,
                              olk_error *error) {
    char path[PATH_MAX];
    json_t *index = olk_folder_read_json(path, folder, OLK_INDEX_FILE, error);
    if (!index)
        return OLK_ERROR_PARSE;
    json_t *map = json_object_get(index, "weight_map"), *opened = json_object(), *shard;
    olk_status status = OLK_OK;
    if (json_object_size(map) == 0)
        status = olk_error_set(error, OLK_ERROR_PARSE, "%s has no weight_map of tensors to files", path);
    const char *tensor;
    json_object_foreach(map, tensor, shard) {
        if (status == OLK_OK)
            status = open_shard(weights, folder, json_string_value(shard), opened, error);
        olk_progress_report(progress);
    }
    json_decref(opened);
    json_decref(index);
    return status;
}

static olk_status index_names(matcher *match, olk_error *error) {
    const char *prefix = match->config->family->naming->base_prefix;
    match->indexes = json_object();
    for (int i = 0; i < match->map->count; i++) {
        const char *name = match->map->tensors[i].name;
        const char *bare = strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : name;
        if (json_object_set_new(match->indexes, name, json_integer(i)) != 0 ||
            json_object_set_new(match->indexes, bare, json_integer(i)) != 0)
            return olk_error_no_host_memory(error);
    }
    return OLK_OK;
}

static olk_status check_entry(const matcher *match, const olk_safetensors_entry *entry,
                              const olk_lm_tensor *tensor, olk_error *error) {
    if (!entry->readable)
        return olk_error_set(
            error, OLK_ERROR_DTYPE,
            "%s: tensor %s is %.40s, as in a quantised model; weights must be F32, BF16, F16 or F64",
            match->folder, entry->name, entry->type);
    olk_shape expected = olk_lm_stored_shape(tensor);
    if (olk_shape_equal(entry->shape, expected))
        return OLK_OK;
    return olk_error_set(error, OLK_ERROR_SHAPE, "%s: tensor %s is %s, where " OLK_CONFIG_FILE " makes it %s",
                         match->folder, entry->name, OLK_SHAPE_TEXT(entry->shape), OLK_SHAPE_TEXT(expected));
}

static olk_status match_tensor(matcher *match, olk_lm_stored stored, olk_error *error) {
    olk_safetensors_entry entry = OLK_SAFETENSORS_ENTRY_INIT;
    olk_safetensors_describe(stored.file->tensors, stored.index, &entry);
    json_t *known = json_object_get(match->indexes, entry.name);
    bool is_tied_output = match->config->tied && strcmp(entry.name, OLK_LM_OUTPUT_MODULE ".weight") == 0;
    if (!known && !is_tied_output) {
        if (olk_matches_any(entry.name, match->config->family->naming->unused_tensors))
            return OLK_OK;
        return olk_error_set(error, OLK_ERROR_UNSUPPORTED,
                             "%s: tensor %.200s has no place in the %s model that " OLK_CONFIG_FILE
                             " describes",
                             match->folder, entry.name, match->config->family->model_type);
    }
    int index = is_tied_output ? 0 : (int)json_integer_value(known);
    olk_lm_stored *place = is_tied_output ? &match->tied_output : &match->stored[index];
    if (place->file)
        return olk_error_set(error, OLK_ERROR_PARSE, "%s: tensor %s is stored twice", match->folder,
                             entry.name);
    *place = stored;
    return check_entry(match, &entry, &match->map->tensors[index], error);
}

/* With two different matrices, either choice would drop trained weights. */
static olk_status check_tie(const matcher *match, olk_error *error) {
    enum {
        CHUNK = 8192
    };
    const olk_lm_tensor *tensor = &match->map->tensors[0];
    olk_lm_stored input = match->stored[0], output = match->tied_output;
    int64_t elements = olk_lm_parameter_elements(tensor);
    float inputs[CHUNK], outputs[CHUNK];
    olk_status status = OLK_OK;
    for (int64_t first = 0; first < elements && status == OLK_OK; first += CHUNK) {
        olk_progress_report(match->progress);
        int64_t count = olk_min_i64(elements - first, CHUNK);
        status = olk_safetensors_read(input.file->tensors, input.index, first, count, inputs, error);
        if (status == OLK_OK)
            status = olk_safetensors_read(output.file->tensors, output.index, first, count, outputs, error);
        if (status == OLK_OK && memcmp(inputs, outputs, count * sizeof *inputs) != 0)
            status =
                olk_error_set(error, OLK_ERROR_PARSE,
                              "%s: " OLK_LM_OUTPUT_MODULE ".weight differs from %s, though the two are tied: "
                              "set tie_word_embeddings to false in " OLK_CONFIG_FILE,
                              match->folder, tensor->name);
    }
    return status;
}

static olk_status match_files(matcher *match, const olk_lm_weights *weights, olk_error *error) {
    olk_status status = index_names(match, error);
    for (int file = 0; file < weights->file_count; file++)
        for (int i = 0; i < olk_safetensors_count(weights->files[file].tensors) && status == OLK_OK; i++)
            status = match_tensor(match, (olk_lm_stored){&weights->files[file], i}, error);
    if (status != OLK_OK)
        return status;
    bool stored_twice = match->stored[0].file && match->tied_output.file;
    if (!match->stored[0].file)
        match->stored[0] = match->tied_output;
    for (int i = 0; i < match->map->count; i++)
        if (!match->stored[i].file)
            return olk_error_set(error, OLK_ERROR_PARSE,
                                 "%s: the weights lack tensor %s, which " OLK_CONFIG_FILE " calls for",
                                 match->folder, match->map->tensors[i].name);
    return stored_twice ? check_tie(match, error) : OLK_OK;
}

olk_status olk_lm_weights_open(olk_lm_weights *weights, const char *folder, const olk_lm_config *config,
                               const olk_lm_tensor_map *map, olk_progress progress, olk_error *error) {
    olk_status status;
    if (olk_folder_has(folder, OLK_WEIGHTS_FILE))
        status = open_file(weights, folder, OLK_WEIGHTS_FILE, error);
    else
        status = open_shards(weights, folder, progress, error);
    if (status != OLK_OK)
        return status;
    weights->stored = calloc(map->count, sizeof *weights->stored);
    if (!weights->stored)
        return olk_error_no_host_memory(error);
    matcher match = {
        .folder = folder, .config = config, .map = map, .progress = progress, .stored = weights->stored};
    status = match_files(&match, weights, error);
    json_decref(match.indexes);
    return status;
}

void olk_lm_weights_close(olk_lm_weights *weights) {
    for (int i = 0; i < weights->file_count; i++) {
        olk_safetensors_close(weights->files[i].tensors);
        fclose(weights->files[i].watched);
        free(weights->files[i].path);
    }
    free(weights->files);
    free(weights->stored);
}

olk_dtype olk_lm_dtype_of(const char *stored_type) {
    if (strcmp(stored_type, "BF16") == 0)
        return OLK_BF16;
    return strcmp(stored_type, "F16") == 0 ? OLK_F16 : OLK_F32;
}

float olk_lm_round_to(olk_dtype dtype, float value) {
    if (dtype == OLK_BF16)
        return olk_from_bf16(olk_to_bf16(value));
    return dtype == OLK_F16 ? olk_from_f16(olk_to_f16(value)) : value;
}

olk_status olk_lm_weights_read(const olk_lm_weights *weights, int index, const olk_lm_slice *slice,
                               olk_lm_slice_buffer *buffer, olk_error *error) {
    olk_lm_stored stored = weights->stored[index];
    if (slice->runs == 1)
        return olk_safetensors_read(stored.file->tensors, stored.index, slice->stored_first, slice->count,
                                    buffer->values, error);
    for (int64_t run = 0; run < slice->runs; run++) {
        olk_status status = olk_safetensors_read(
            stored.file->tensors, stored.index, slice->stored_first + run * slice->stored_stride,
            slice->run_length, buffer->stored + run * slice->run_length, error);
        if (status != OLK_OK)
            return status;
    }
    olk_lm_transpose(buffer->values, buffer->stored, slice->runs, slice->run_length);
    return OLK_OK;
}
