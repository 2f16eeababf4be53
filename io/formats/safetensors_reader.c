/* Reading safetensors files. The data is read with pread and never mapped, so a large file adds nothing to
 * the resident set. */
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "io/formats/safetensors_format.h"
#include "io/fs/file.h"
#include "oarlock/safetensors.h"
#include "runtime/core/error.h"
#include "runtime/core/sized.h"
#include "runtime/tensor/scalar.h"

typedef struct stored_tensor {
    const char *name, *type_name;     /* in the header */
    const olk_safetensors_type *type; /* NULL if it is unknown */
    olk_shape shape;
    int64_t begin, end; /* bytes from the start of the data */
} stored_tensor;

struct olk_safetensors {
    char *path;
    int descriptor;
    int64_t size, data_offset;
    json_t *header; /* once checked, each entry also has its tensor's "index" */
    stored_tensor *tensors;
    int count;
};

static olk_status read_header_length(olk_safetensors *file, uint64_t *length, olk_error *error) {
    if (file->size < OLK_SAFETENSORS_LENGTH_BYTES)
        return olk_error_set(error, OLK_ERROR_PARSE,
                             "%s is truncated: its %" PRId64 " bytes cannot hold a safetensors header",
                             file->path, file->size);
    olk_status status = olk_file_read(file->descriptor, file->path, 0, length, sizeof *length, error);
    if (status != OLK_OK)
        return status;
    if (memcmp(length, "version ", sizeof *length) == 0)
        return olk_error_set(error, OLK_ERROR_PARSE,
                             "%s is a Git LFS pointer, not the tensors: run `git lfs pull`", file->path);
    if (*length == 0 || *length > OLK_SAFETENSORS_MAX_HEADER)
        return olk_error_set(error, OLK_ERROR_PARSE,
                             "%s is not a safetensors file: its header would have %" PRIu64
                             " bytes, where the format allows 1 to %d",
                             file->path, *length, OLK_SAFETENSORS_MAX_HEADER);
    file->data_offset = OLK_SAFETENSORS_LENGTH_BYTES + (int64_t)*length;
    if (file->data_offset > file->size)
        return olk_error_set(error, OLK_ERROR_PARSE,
                             "%s is truncated: it has %" PRId64 " bytes, and its header alone needs %" PRId64,
                             file->path, file->size, file->data_offset);
    return OLK_OK;
}

static olk_status read_header(olk_safetensors *file, olk_error *error) {
    uint64_t length = 0;
    olk_status status = read_header_length(file, &length, error);
    if (status != OLK_OK)
        return status;
    char *text = calloc(length + 1, 1);
    if (!text)
        return olk_error_no_host_memory(error);
    status = olk_file_read(file->descriptor, file->path, OLK_SAFETENSORS_LENGTH_BYTES, text, length, error);
    json_error_t problem = {.text = "it does not start with {"};
    if (status == OLK_OK && text[0] == '{')
        file->header = json_loadb(text, length, JSON_REJECT_DUPLICATES, &problem);
    if (status == OLK_OK && !file->header)
        status = olk_error_set(error, OLK_ERROR_PARSE, "%s has a bad safetensors header: %s", file->path,
                               problem.text);
    free(text);
    return status;
}

static bool is_valid_metadata(json_t *metadata) {
    const char *key;
    json_t *value;
    json_object_foreach(metadata, key, value) {
        if (!json_is_string(value))
            return false;
    }
    return json_is_object(metadata) || json_is_null(metadata);
}

static olk_status check_metadata(const olk_safetensors *file, json_t *metadata, olk_error *error) {
    if (is_valid_metadata(metadata))
        return OLK_OK;
    return olk_error_set(error, OLK_ERROR_PARSE, "%s: __metadata__ must be an object of strings", file->path);
}

static olk_status read_entry(const char *path, json_t *entry, stored_tensor *tensor, olk_error *error) {
    json_t *shape;
    json_int_t begin, end;
    json_error_t problem;
    if (json_unpack_ex(entry, &problem, 0, "{s:s, s:o, s:[II!]}", "dtype", &tensor->type_name, "shape",
                       &shape, "data_offsets", &begin, &end) != 0)
        return olk_error_set(error, OLK_ERROR_PARSE,
                             "%s: tensor %.200s needs a dtype, a shape and two data_offsets: %s", path,
                             tensor->name, problem.text);
    if (json_array_size(shape) > OLK_MAX_DIMS)
        return olk_error_set(error, OLK_ERROR_UNSUPPORTED,
                             "%s: tensor %.200s has %zu dimensions; the limit is %d", path, tensor->name,
                             json_array_size(shape), OLK_MAX_DIMS);
    tensor->shape.dims = json_is_array(shape) ? (int)json_array_size(shape) : -1;
    for (int i = 0; i < tensor->shape.dims; i++) {
        json_t *size = json_array_get(shape, i);
        tensor->shape.size[i] = json_is_integer(size) ? json_integer_value(size) : -1;
    }
    int64_t elements = olk_safetensors_elements(tensor->shape);
    if (elements < 0)
        return olk_error_set(error, OLK_ERROR_PARSE,
                             "%s: the shape of tensor %.200s is not a list of sizes, or is too large", path,
                             tensor->name);
    tensor->begin = begin;
    tensor->end = end;
    tensor->type = olk_safetensors_type_named(tensor->type_name);
    int64_t bits = tensor->type ? elements * tensor->type->bits : 0;
    if (begin < 0 || end < begin || (tensor->type && (bits % 8 != 0 || bits / 8 != end - begin)))
        return olk_error_set(error, OLK_ERROR_PARSE,
                             "%s: data_offsets [%lld, %lld] do not fit tensor %.200s, of %" PRId64
                             " %.40s elements",
                             path, begin, end, tensor->name, elements, tensor->type_name);
    return OLK_OK;
}

static olk_status read_entries(olk_safetensors *file, olk_error *error) {
    file->tensors = calloc(json_object_size(file->header) + 1, sizeof *file->tensors);
    if (!file->tensors)
        return olk_error_no_host_memory(error);
    const char *name;
    json_t *entry;
    json_object_foreach(file->header, name, entry) {
        olk_status status;
        if (strcmp(name, "__metadata__") == 0) {
            status = check_metadata(file, entry, error);
        } else {
            file->tensors[file->count].name = name;
            status = read_entry(file->path, entry, &file->tensors[file->count++], error);
        }
        if (status != OLK_OK)
            return status;
    }
    return OLK_OK;
}

static int compare_offsets(const void *left, const void *right) {
    const stored_tensor *a = left, *b = right;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    if (a->end != b->end)
        return a->end < b->end ? -1 : 1;
    return strcmp(a->name, b->name);
}

/* Numbers the tensors, which must tile the data exactly. */
static olk_status order_entries(olk_safetensors *file, olk_error *error) {
    qsort(file->tensors, file->count, sizeof *file->tensors, compare_offsets);
    int64_t end = 0, available = file->size - file->data_offset;
    for (int i = 0; i < file->count; i++) {
        const stored_tensor *tensor = &file->tensors[i];
        if (tensor->begin != end)
            return olk_error_set(
                error, OLK_ERROR_PARSE,
                "%s: tensor %.200s %s: it starts at byte %" PRId64 " of the data, not %" PRId64, file->path,
                tensor->name, tensor->begin < end ? "overlaps another" : "leaves a gap", tensor->begin, end);
        end = tensor->end;
        if (json_object_set_new(json_object_get(file->header, tensor->name), "index", json_integer(i)) != 0)
            return olk_error_no_host_memory(error);
    }
    if (end != available)
        return olk_error_set(error, OLK_ERROR_PARSE,
                             "%s %s: its tensors take %" PRId64 " bytes, and it has %" PRId64
                             " after the header",
                             file->path, end > available ? "is truncated" : "is too long", end, available);
    return OLK_OK;
}

static olk_status open_and_parse(olk_safetensors *file, olk_error *error) {
    olk_status status = olk_file_open(file->path, &file->descriptor, &file->size, error);
    if (status == OLK_OK)
        status = read_header(file, error);
    if (status == OLK_OK)
        status = read_entries(file, error);
    return status == OLK_OK ? order_entries(file, error) : status;
}

olk_safetensors *olk_safetensors_open(const char *path, olk_error *error) {
    if (!path) {
        olk_error_set(error, OLK_ERROR_ARGUMENT, "path is NULL");
        return NULL;
    }
    olk_safetensors *file = malloc(sizeof *file);
    if (file)
        *file = (olk_safetensors){.path = strdup(path), .descriptor = -1};
    if (!file || !file->path)
        olk_error_no_host_memory(error);
    else if (open_and_parse(file, error) == OLK_OK)
        return file;
    olk_safetensors_close(file);
    return NULL;
}

void olk_safetensors_close(olk_safetensors *file) {
    if (!file)
        return;
    if (file->descriptor >= 0)
        close(file->descriptor);
    json_decref(file->header);
    free(file->tensors);
    free(file->path);
    free(file);
}

int olk_safetensors_count(const olk_safetensors *file) {
    return file ? file->count : 0;
}

int olk_safetensors_find(const olk_safetensors *file, const char *name) {
    json_t *index = file ? json_object_get(json_object_get(file->header, name), "index") : NULL;
    return json_is_integer(index) ? (int)json_integer_value(index) : -1;
}

static const stored_tensor *tensor_at(const olk_safetensors *file, int index) {
    return file && index >= 0 && index < file->count ? &file->tensors[index] : NULL;
}

static bool is_readable(const stored_tensor *tensor) {
    return tensor->type && tensor->type->readable;
}

olk_status olk_safetensors_describe(const olk_safetensors *file, int index, olk_safetensors_entry *entry) {
    const stored_tensor *tensor = tensor_at(file, index);
    if (!tensor)
        return OLK_ERROR_INDEX;
    olk_safetensors_entry ours = {.size = sizeof ours,
                                  .name = tensor->name,
                                  .type = tensor->type_name,
                                  .shape = tensor->shape,
                                  .readable = is_readable(tensor)};
    return olk_sized_write(entry, &ours);
}

olk_status olk_safetensors_read_bytes(const olk_safetensors *file, int index, int64_t offset, void *data,
                                      int64_t bytes, olk_error *error) {
    return olk_file_read(file->descriptor, file->path,
                         file->data_offset + file->tensors[index].begin + offset, data, bytes, error);
}

/* Nearly all published weights are bf16, so that has a loop which vectorises. */
static void widen(const void *stored, olk_dtype dtype, int64_t count, float *values) {
    if (dtype == OLK_BF16) {
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            values[i] = olk_from_bf16(((const uint16_t *)stored)[i]);
    } else {
        for (int64_t i = 0; i < count; i++)
            values[i] = (float)olk_load_real(stored, dtype, i);
    }
}

olk_status olk_safetensors_read(const olk_safetensors *file, int index, int64_t first, int64_t count,
                                float *values, olk_error *error) {
    const stored_tensor *tensor = tensor_at(file, index);
    if (!tensor)
        return olk_error_set(error, OLK_ERROR_INDEX, "there is no tensor %d in a file of %d", index,
                             olk_safetensors_count(file));
    if (!is_readable(tensor))
        return olk_error_set(error, OLK_ERROR_DTYPE,
                             "%s: tensor %.200s is %.40s; only F32, BF16, F16 and F64 can be read",
                             file->path, tensor->name, tensor->type_name);
    olk_status status = olk_safetensors_check_range(
        file->path, tensor->name, olk_safetensors_elements(tensor->shape), first, count, values, error);
    if (status != OLK_OK)
        return status;

    olk_dtype dtype = tensor->type->dtype;
    int64_t width = tensor->type->bits / 8, offset = file->data_offset + tensor->begin + first * width;
    if (dtype == OLK_F32)
        return olk_file_read(file->descriptor, file->path, offset, values, count * width, error);
    union {
        double wide[OLK_SAFETENSORS_CHUNK];
        uint16_t narrow[4 * OLK_SAFETENSORS_CHUNK];
    } chunk;
    int64_t per_chunk = (int64_t)sizeof chunk / width;
    for (int64_t done = 0; done < count && status == OLK_OK; done += per_chunk) {
        int64_t length = olk_min_i64(count - done, per_chunk);
        status =
            olk_file_read(file->descriptor, file->path, offset + done * width, &chunk, length * width, error);
        if (status == OLK_OK)
            widen(&chunk, dtype, length, values + done);
    }
    return status;
}
