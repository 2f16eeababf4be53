/* Writing arrays to .npy, .npz and safetensors files. */
#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zip.h>

#include "io/formats/npy.h"
#include "io/formats/safetensors_format.h"
#include "io/formats/tensor_file.h"
#include "io/fs/file.h"
#include "runtime/core/arithmetic.h"
#include "runtime/core/error.h"
#include "runtime/fs/atomic_write.h"
#include "runtime/tensor/shape.h"

enum {
    CHUNK_BYTES = 4 << 20,
    MAX_NAME_BYTES = 4096,
    DEFLATE_LEVEL = 6,           /* zlib's default, and NumPy's */
    FIRST_DOS_DATE = 1 << 5 | 1, /* 1980-01-01, so that the same tensors give the same bytes */
};

/* One array's bytes, a chunk at a time, through a buffer that all arrays share. */
typedef struct array_stream {
    const olk_array_source *source;
    int index;
    char *buffer;
    olk_dtype dtype;
    int header_size;            /* NumPy's, if it has one */
    int64_t fetched;            /* elements; -1 before the header */
    int64_t consumed, buffered; /* bytes of the buffer */
} array_stream;

static array_stream raw_stream(const olk_array_source *source, int index, char *buffer) {
    return (array_stream){
        .source = source, .index = index, .buffer = buffer, .dtype = source->arrays[index].dtype};
}

/* A .npy starts with a header, and stores bf16 as f32 because NumPy has no bf16. */
static array_stream npy_stream(const olk_array_source *source, int index, char *buffer) {
    array_stream stream = raw_stream(source, index, buffer);
    if (stream.dtype == OLK_BF16)
        stream.dtype = OLK_F32;
    stream.fetched = -1;
    stream.header_size =
        olk_npy_make_header(buffer, olk_element_type_of(stream.dtype), source->arrays[index].shape);
    return stream;
}

/* Puts the next bytes in the buffer. Returns how many: 0 at the end, and -1 if fetching stopped. */
static int64_t refill(array_stream *stream) {
    const olk_array_source *source = stream->source;
    olk_shape shape = source->arrays[stream->index].shape;
    stream->consumed = 0;
    if (stream->fetched < 0) {
        stream->fetched = 0;
        stream->buffered = olk_npy_make_header(stream->buffer, olk_element_type_of(stream->dtype), shape);
        return stream->buffered;
    }
    int64_t width = (int64_t)olk_dtype_size(stream->dtype);
    int64_t count = olk_min_i64(olk_shape_count(shape) - stream->fetched, CHUNK_BYTES / width);
    if (count > 0 &&
        !source->fetch(source->context, stream->index, stream->fetched, count, stream->buffer, stream->dtype))
        return -1;
    stream->fetched += count;
    stream->buffered = count * width;
    return stream->buffered;
}

static olk_status stopped(olk_error *error) {
    return olk_error_set(error, OLK_ERROR_IO, "the tensors could not be read");
}

/* `path` is the temporary file, and `title` is the final name, for messages. */
typedef struct output_file {
    const char *path, *title;
    const olk_array_source *source;
    char *buffer;
} output_file;

static olk_status write_npy(const output_file *file, olk_error *error) {
    int descriptor = open(file->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return olk_error_from_errno(error, "create", file->title);
    array_stream stream = npy_stream(file->source, 0, file->buffer);
    olk_status status = OLK_OK;
    for (int64_t done = 0; status == OLK_OK;) {
        int64_t bytes = refill(&stream);
        if (bytes == 0)
            break;
        if (bytes < 0)
            status = stopped(error);
        else
            status = olk_file_write(descriptor, file->title, done, file->buffer, bytes, error);
        done += bytes;
    }
    if (close(descriptor) != 0 && status == OLK_OK)
        status = olk_error_from_errno(error, "close", file->title);
    return status;
}

static zip_int64_t describe_member(const array_stream *stream, zip_stat_t *about) {
    zip_stat_init(about);
    about->valid = ZIP_STAT_SIZE;
    about->size = (zip_uint64_t)stream->header_size +
                  (zip_uint64_t)olk_shape_count(stream->source->arrays[stream->index].shape) *
                      olk_dtype_size(stream->dtype);
    return sizeof *about;
}

/* libzip's source of one member. It reads the members one after another, as the archive is closed. */
static zip_int64_t serve_member(void *context, void *data, zip_uint64_t size, zip_source_cmd_t command) {
    array_stream *stream = context;
    switch (command) {
    case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_READABLE;
    case ZIP_SOURCE_STAT:
        return describe_member(stream, data);
    case ZIP_SOURCE_OPEN:
        *stream = npy_stream(stream->source, stream->index, stream->buffer);
        return 0;
    case ZIP_SOURCE_READ: {
        if (stream->consumed == stream->buffered && refill(stream) < 0)
            return -1;
        int64_t bytes = olk_min_i64(stream->buffered - stream->consumed, (int64_t)size);
        memcpy(data, stream->buffer + stream->consumed, (size_t)bytes);
        stream->consumed += bytes;
        return bytes;
    }
    case ZIP_SOURCE_ERROR:
        memcpy(data, (int[]){ZIP_ER_READ, ECANCELED}, 2 * sizeof(int));
        return 2 * sizeof(int);
    default:
        return 0;
    }
}

static bool add_member(zip_t *archive, array_stream *stream, bool compressed) {
    char name[MAX_NAME_BYTES + sizeof ".npy"];
    snprintf(name, sizeof name, "%s.npy", stream->source->arrays[stream->index].name);
    zip_source_t *zip_source = zip_source_function(archive, serve_member, stream);
    zip_int64_t index = zip_source ? zip_file_add(archive, name, zip_source, ZIP_FL_ENC_UTF_8) : -1;
    if (index < 0) {
        zip_source_free(zip_source);
        return false;
    }
    zip_int32_t method = compressed ? ZIP_CM_DEFLATE : ZIP_CM_STORE;
    if (zip_set_file_compression(archive, (zip_uint64_t)index, method, compressed ? DEFLATE_LEVEL : 0) != 0)
        return false;
    return zip_file_set_dostime(archive, (zip_uint64_t)index, 0, FIRST_DOS_DATE, 0) == 0;
}

static olk_status write_npz(const output_file *file, bool compressed, olk_error *error) {
    int count = file->source->count, code = ZIP_ER_MEMORY;
    array_stream *streams = calloc((size_t)count, sizeof *streams);
    zip_t *archive = streams ? zip_open(file->path, ZIP_CREATE | ZIP_EXCL, &code) : NULL;
    bool added = archive != NULL;
    for (int i = 0; i < count && added; i++) {
        streams[i] = npy_stream(file->source, i, file->buffer);
        added = add_member(archive, &streams[i], compressed);
    }
    olk_status status = OLK_OK;
    if (!added || zip_close(archive) != 0) {
        zip_error_t of_opening;
        zip_error_init_with_code(&of_opening, code);
        zip_error_t *cause = archive ? zip_get_error(archive) : &of_opening;
        status =
            olk_error_set(error, OLK_ERROR_IO, "cannot write %s: %s", file->title, zip_error_strerror(cause));
        error->code = zip_error_system_type(cause) == ZIP_ET_SYS ? zip_error_code_system(cause) : 0;
        zip_error_fini(&of_opening);
        if (archive)
            zip_discard(archive);
    }
    free(streams);
    return status;
}

static olk_status write_safetensor(olk_safetensors_writer *writer, int index, array_stream stream,
                                   olk_error *error) {
    olk_status status = OLK_OK;
    while (status == OLK_OK) {
        int64_t bytes = refill(&stream);
        if (bytes == 0)
            break;
        if (bytes < 0)
            return stopped(error);
        status = olk_safetensors_writer_append(writer, index, stream.buffer, bytes, error);
    }
    return status;
}

/* The widest dtypes go first, so that every tensor is aligned for readers that map the file. */
static olk_status write_safetensors(const output_file *file, olk_error *error) {
    const olk_array_source *source = file->source;
    int *order = calloc((size_t)source->count, sizeof *order), placed = 0;
    if (!order)
        return olk_error_no_host_memory(error);
    for (size_t width = sizeof(double); width > 0; width /= 2)
        for (int i = 0; i < source->count; i++)
            if (olk_dtype_size(source->arrays[i].dtype) == width)
                order[placed++] = i;
    olk_safetensors_writer *writer = olk_safetensors_writer_create(file->path, OLK_F32, error);
    olk_status status = writer ? OLK_OK : error->kind;
    for (int i = 0; i < placed && status == OLK_OK; i++) {
        const olk_array_description *array = &source->arrays[order[i]];
        status = olk_safetensors_writer_add_as(writer, array->name, array->shape, array->dtype, error);
    }
    for (int i = 0; i < placed && status == OLK_OK; i++)
        status = write_safetensor(writer, i, raw_stream(source, order[i], file->buffer), error);
    if (status == OLK_OK)
        status = olk_safetensors_writer_finish(writer, error);
    olk_safetensors_writer_destroy(writer);
    free(order);
    return status;
}

static olk_status choose_format(const char *path, olk_tensor_format *format, olk_error *error) {
    static const char *const endings[] = {
        [OLK_FORMAT_NPY] = ".npy", [OLK_FORMAT_NPZ] = ".npz", [OLK_FORMAT_SAFETENSORS] = ".safetensors"};
    const char *dot = strrchr(path, '.');
    if ((unsigned)*format > OLK_FORMAT_SAFETENSORS)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "%d is not a format of tensor files", (int)*format);
    for (int i = 0; i <= OLK_FORMAT_SAFETENSORS && *format == OLK_FORMAT_BY_NAME; i++)
        if (dot && endings[i] && strcasecmp(dot, endings[i]) == 0)
            *format = i;
    if (*format != OLK_FORMAT_BY_NAME)
        return OLK_OK;
    return olk_error_set(
        error, OLK_ERROR_ARGUMENT,
        "%s does not end in .npy, .npz or .safetensors; olk_tensors_save can be told the format", path);
}

static olk_status check_name(json_t *seen, const char *name, int index, olk_error *error) {
    if (!name || !name[0] || strlen(name) > MAX_NAME_BYTES)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "tensor %d needs a name of 1 to %d bytes", index,
                             MAX_NAME_BYTES);
    if (json_object_get(seen, name))
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "two tensors are named %.200s", name);
    if (json_object_set_new(seen, name, json_null()) != 0)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "the name of tensor %d is not UTF-8, or memory ran out", index);
    return OLK_OK;
}

static olk_status check_arrays(const char *path, olk_tensor_format format, const olk_array_source *source,
                               olk_error *error) {
    if (format == OLK_FORMAT_NPY && source->count != 1)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "%s would be a .npy, which holds one tensor; %d need a .npz", path,
                             source->count);
    json_t *seen = json_object();
    olk_status status = OLK_OK;
    for (int i = 0; format != OLK_FORMAT_NPY && i < source->count && status == OLK_OK; i++)
        status = check_name(seen, source->arrays[i].name, i, error);
    json_decref(seen);
    return status;
}

static olk_status write_file(output_file *file, olk_tensor_format format, olk_error *error) {
    file->buffer = malloc(CHUNK_BYTES);
    if (!file->buffer)
        return olk_error_no_host_memory(error);
    olk_status status;
    if (format == OLK_FORMAT_NPY)
        status = write_npy(file, error);
    else if (format == OLK_FORMAT_SAFETENSORS)
        status = write_safetensors(file, error);
    else
        status = write_npz(file, format == OLK_FORMAT_NPZ_COMPRESSED, error);
    free(file->buffer);
    return status;
}

olk_status olk_tensor_file_write(const char *path, olk_tensor_format format, const olk_array_source *source,
                                 olk_error *error) {
    if (choose_format(path, &format, error) != OLK_OK || check_arrays(path, format, source, error) != OLK_OK)
        return error->kind;
    olk_atomic_write write;
    if (olk_atomic_write_begin(&write, path, error) != OLK_OK)
        return error->kind;
    output_file file = {.path = write.temporary_file, .title = path, .source = source};
    return olk_atomic_write_end(&write, write_file(&file, format, error), error);
}
