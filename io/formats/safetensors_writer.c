/* Writing safetensors files. All tensors are declared first, which fixes the header, and their data may then
 * be written in any order. */
#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "io/formats/safetensors_format.h"
#include "io/fs/file.h"
#include "oarlock/safetensors.h"
#include "runtime/core/error.h"
#include "runtime/fs/atomic_write.h"
#include "runtime/tensor/scalar.h"

/* The file is synced as it grows. A sync cannot report progress, and a single one at the end of a large file
 * could outlast any timeout. */
#define BYTES_BETWEEN_SYNCS ((int64_t)32 << 20)

typedef struct declared_tensor {
    const char *name; /* in the header */
    int64_t begin;    /* bytes from the start of the data */
    int64_t elements, written;
    int width;
} declared_tensor;

struct olk_safetensors_writer {
    char *path;
    int descriptor; /* -1 once finishing has been tried */
    bool finished;
    const olk_safetensors_type *type;
    json_t *header;
    declared_tensor *tensors;
    int count, capacity;
    int64_t data_bytes;
    char *preamble; /* the length and the padded header; NULL while tensors may be added */
    int64_t data_offset;
    int64_t unsynced_bytes;
};

static void free_writer(olk_safetensors_writer *writer) {
    json_decref(writer->header);
    free(writer->preamble);
    free(writer->tensors);
    free(writer->path);
    free(writer);
}

olk_safetensors_writer *olk_safetensors_writer_create(const char *path, olk_dtype dtype, olk_error *error) {
    if (!path) {
        olk_error_set(error, OLK_ERROR_ARGUMENT, "path is NULL");
        return NULL;
    }
    if (dtype != OLK_F32 && dtype != OLK_BF16 && dtype != OLK_F16) {
        olk_error_set(error, OLK_ERROR_DTYPE, "tensors are stored as f32, bf16 or f16, not %s",
                      olk_dtype_name(dtype));
        return NULL;
    }
    olk_safetensors_writer *writer = calloc(1, sizeof *writer);
    if (!writer) {
        olk_error_no_host_memory(error);
        return NULL;
    }
    writer->type = olk_safetensors_type_of(dtype);
    writer->path = strdup(path);
    /* transformers 4 refuses a file whose metadata names no framework. */
    writer->header = json_pack("{s:{s:s}}", "__metadata__", "format", "pt");
    if (writer->path && writer->header) {
        writer->descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (writer->descriptor >= 0)
            return writer;
        olk_error_from_errno(error, "create", path);
    } else {
        olk_error_no_host_memory(error);
    }
    free_writer(writer);
    return NULL;
}

void olk_safetensors_writer_destroy(olk_safetensors_writer *writer) {
    if (!writer)
        return;
    if (writer->descriptor >= 0)
        close(writer->descriptor);
    if (!writer->finished)
        unlink(writer->path);
    free_writer(writer);
}

static bool reserve_tensor(olk_safetensors_writer *writer) {
    if (writer->count < writer->capacity)
        return true;
    int capacity = 2 * writer->capacity + 64;
    declared_tensor *tensors = reallocarray(writer->tensors, capacity, sizeof *tensors);
    if (!tensors)
        return false;
    writer->tensors = tensors;
    writer->capacity = capacity;
    return true;
}

static json_t *make_entry(const olk_safetensors_writer *writer, olk_dtype dtype, olk_shape shape,
                          int64_t end) {
    json_t *sizes = olk_json_sizes(shape.size, shape.dims);
    return json_pack("{s:s, s:o, s:[II]}", "dtype", olk_safetensors_type_of(dtype)->name, "shape", sizes,
                     "data_offsets", (json_int_t)writer->data_bytes, (json_int_t)end);
}

olk_status olk_safetensors_writer_add(olk_safetensors_writer *writer, const char *name, olk_shape shape,
                                      olk_error *error) {
    return olk_safetensors_writer_add_as(writer, name, shape, writer ? writer->type->dtype : OLK_F32, error);
}

olk_status olk_safetensors_writer_add_as(olk_safetensors_writer *writer, const char *name, olk_shape shape,
                                         olk_dtype dtype, olk_error *error) {
    if (!writer || !name)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "%s is NULL", writer ? "name" : "writer");
    if (writer->preamble)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "%s: tensor %s is added after writing began",
                             writer->path, name);
    if (json_object_get(writer->header, name))
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "%s: the name %s is taken", writer->path, name);
    int width = (int)olk_dtype_size(dtype);
    int64_t elements = olk_safetensors_elements(shape), bytes = elements * width;
    if (elements < 0 || bytes > INT64_MAX / 2 - writer->data_bytes)
        return olk_error_set(error, OLK_ERROR_SHAPE, "%s: the shape of tensor %s is negative or too large",
                             writer->path, name);
    if (!reserve_tensor(writer))
        return olk_error_no_host_memory(error);
    if (json_object_set_new(writer->header, name,
                            make_entry(writer, dtype, shape, writer->data_bytes + bytes)) != 0)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "%s: the name of tensor %d is not UTF-8, or memory ran out", writer->path,
                             writer->count);
    const char *kept_name = json_object_iter_key(json_object_iter_at(writer->header, name));
    writer->tensors[writer->count++] = (declared_tensor){
        .name = kept_name, .begin = writer->data_bytes, .elements = elements, .width = width};
    writer->data_bytes += bytes;
    return OLK_OK;
}

/* On the first call, serializes the header, which fixes where the data starts. */
static olk_status begin_data(olk_safetensors_writer *writer, olk_error *error) {
    if (!writer || writer->descriptor < 0)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "writer is %s", writer ? "finished" : "NULL");
    if (writer->preamble)
        return OLK_OK;
    size_t length = json_dumpb(writer->header, NULL, 0, JSON_COMPACT);
    uint64_t padded = olk_round_up(length, 8);
    if (padded > OLK_SAFETENSORS_MAX_HEADER)
        return olk_error_set(error, OLK_ERROR_OVERFLOW,
                             "%s: the header has %zu bytes, and the format allows %d", writer->path, length,
                             OLK_SAFETENSORS_MAX_HEADER);
    char *preamble = malloc(sizeof padded + padded);
    if (!preamble || length == 0 ||
        json_dumpb(writer->header, preamble + sizeof padded, length, JSON_COMPACT) != length) {
        free(preamble);
        return olk_error_no_host_memory(error);
    }
    memcpy(preamble, &padded, sizeof padded);
    memset(preamble + sizeof padded + length, ' ', padded - length);
    writer->preamble = preamble;
    writer->data_offset = (int64_t)(sizeof padded + padded);
    return OLK_OK;
}

static olk_status write_narrowed(const olk_safetensors_writer *writer, const char *name, int64_t offset,
                                 int64_t count, const float *values, olk_error *error) {
    olk_dtype dtype = writer->type->dtype;
    uint16_t chunk[OLK_SAFETENSORS_CHUNK];
    olk_status status = OLK_OK;
    for (int64_t done = 0; done < count && status == OLK_OK; done += OLK_SAFETENSORS_CHUNK) {
        int64_t length = olk_min_i64(count - done, OLK_SAFETENSORS_CHUNK);
        for (int64_t i = 0; i < length; i++) {
            float value = values[done + i];
            chunk[i] = dtype == OLK_F16 ? olk_to_f16(value) : olk_to_bf16(value);
            float rounded = dtype == OLK_F16 ? olk_from_f16(chunk[i]) : olk_from_bf16(chunk[i]);
            if (isinf(rounded) && !isinf(value))
                return olk_error_set(error, OLK_ERROR_NON_FINITE,
                                     "%s: tensor %s holds %g, which is too large for %s; use f32",
                                     writer->path, name, value, olk_dtype_name(dtype));
        }
        status =
            olk_file_write(writer->descriptor, writer->path, offset + done * 2, chunk, length * 2, error);
    }
    return status;
}

static olk_status sync_if_due(olk_safetensors_writer *writer, int64_t new_bytes, olk_error *error) {
    writer->unsynced_bytes += new_bytes;
    if (writer->unsynced_bytes < BYTES_BETWEEN_SYNCS)
        return OLK_OK;
    writer->unsynced_bytes = 0;
    return fdatasync(writer->descriptor) == 0 ? OLK_OK : olk_error_from_errno(error, "sync", writer->path);
}

olk_status olk_safetensors_writer_write(olk_safetensors_writer *writer, int index, int64_t first,
                                        int64_t count, const float *values, olk_error *error) {
    olk_status status = begin_data(writer, error);
    if (status != OLK_OK)
        return status;
    if (index < 0 || index >= writer->count)
        return olk_error_set(error, OLK_ERROR_INDEX, "%s: there is no tensor %d among %d", writer->path,
                             index, writer->count);
    declared_tensor *tensor = &writer->tensors[index];
    status = olk_safetensors_check_range(writer->path, tensor->name, tensor->elements, first, count, values,
                                         error);
    if (status != OLK_OK)
        return status;
    int64_t width = writer->type->bits / 8, offset = writer->data_offset + tensor->begin + first * width;
    if (writer->type->dtype == OLK_F32)
        status = olk_file_write(writer->descriptor, writer->path, offset, values, count * width, error);
    else
        status = write_narrowed(writer, tensor->name, offset, count, values, error);
    if (status == OLK_OK)
        status = sync_if_due(writer, count * width, error);
    if (status == OLK_OK)
        tensor->written += count;
    return status;
}

olk_status olk_safetensors_writer_append(olk_safetensors_writer *writer, int index, const void *data,
                                         int64_t bytes, olk_error *error) {
    olk_status status = begin_data(writer, error);
    if (status != OLK_OK)
        return status;
    declared_tensor *tensor = &writer->tensors[index];
    status = olk_file_write(writer->descriptor, writer->path,
                            writer->data_offset + tensor->begin + tensor->written * tensor->width, data,
                            bytes, error);
    tensor->written += bytes / tensor->width;
    return status == OLK_OK ? sync_if_due(writer, bytes, error) : status;
}

olk_status olk_safetensors_writer_finish(olk_safetensors_writer *writer, olk_error *error) {
    olk_status status = begin_data(writer, error);
    if (status != OLK_OK)
        return status;
    for (int i = 0; i < writer->count; i++) {
        const declared_tensor *tensor = &writer->tensors[i];
        if (tensor->written != tensor->elements)
            return olk_error_set(error, OLK_ERROR_ARGUMENT,
                                 "%s: %" PRId64 " elements were written to tensor %s, which has %" PRId64,
                                 writer->path, tensor->written, tensor->name, tensor->elements);
    }
    status =
        olk_file_write(writer->descriptor, writer->path, 0, writer->preamble, writer->data_offset, error);
    status = olk_file_sync_and_close(writer->descriptor, writer->path, status, error);
    writer->descriptor = -1;
    writer->finished = status == OLK_OK;
    return status;
}
