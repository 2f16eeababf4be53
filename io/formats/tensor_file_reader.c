/* Reading arrays from .npy, .npz and safetensors files. Each array's declared size is checked against the
 * file before anything is allocated for it, and its data then passes through one small buffer. */
#include <inttypes.h>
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
#include "oarlock/job.h"
#include "runtime/core/arithmetic.h"
#include "runtime/core/error.h"
#include "runtime/core/progress.h"
#include "runtime/core/sized.h"
#include "runtime/tensor/shape.h"

enum {
    CHUNK_ELEMENTS = 1 << 17,
    MAX_ARRAYS = 1000000,
    MAX_INFLATION = 1032 /* deflate's best: 258 bytes from two bits */
};

typedef struct listed_array {
    char *name;
    char descr[sizeof((olk_npy_header){0}).descr]; /* once it has been opened, if it is NumPy's */
} listed_array;

/* If `archive` and `safetensors` are both NULL, the file is a .npy. */
struct olk_tensor_file {
    char *path;
    int descriptor;
    int64_t size;
    zip_t *archive;
    olk_safetensors *safetensors;
    listed_array *arrays;
    int count;
    json_t *index_by_name;
};

/* One array, being read from its first element to its last. */
typedef struct array_reader {
    olk_tensor_file *file;
    int index;
    char title[640]; /* for messages */
    olk_tensor_file_entry entry;
    olk_element_type type;
    bool fortran_order;
    zip_file_t *member;
    int64_t offset;
    /* The first bytes, which were read to parse a NumPy header and may include some data. */
    unsigned char start[OLK_NPY_MAX_START];
    int64_t start_size;
} array_reader;

static olk_status zip_failure(const char *title, zip_error_t *cause, olk_error *error) {
    int code = zip_error_code_zip(cause);
    if (code == ZIP_ER_MEMORY)
        return olk_error_no_host_memory(error);
    return olk_error_set(error, code == ZIP_ER_READ ? OLK_ERROR_IO : OLK_ERROR_PARSE,
                         "%s is damaged, truncated or not a plain ZIP: %s", title, zip_error_strerror(cause));
}

static olk_status open_archive(olk_tensor_file *file, olk_error *error) {
    int code, ticket = olk_io_begin("read", file->path, -1);
    file->archive = zip_fdopen(file->descriptor, 0, &code);
    olk_io_end(ticket);
    if (file->archive) {
        file->descriptor = -1;
        return OLK_OK;
    }
    zip_error_t cause;
    zip_error_init_with_code(&cause, code);
    olk_status status = zip_failure(file->path, &cause, error);
    zip_error_fini(&cause);
    return status;
}

static olk_status open_by_contents(olk_tensor_file *file, olk_error *error) {
    char start[OLK_SAFETENSORS_LENGTH_BYTES + 1] = "";
    if (olk_file_open(file->path, &file->descriptor, &file->size, error) != OLK_OK ||
        olk_file_read(file->descriptor, file->path, 0, start, olk_min_i64(file->size, sizeof start), error) !=
            OLK_OK)
        return error->kind;
    if (memcmp(start, OLK_SIGNATURE(OLK_NPY_SIGNATURE)) == 0)
        return OLK_OK;
    /* The safetensors reader also recognises a Git LFS pointer, which starts with "version ". */
    if (start[OLK_SAFETENSORS_LENGTH_BYTES] == '{' || memcmp(start, OLK_SIGNATURE("version ")) == 0) {
        file->safetensors = olk_safetensors_open(file->path, error);
        return file->safetensors ? OLK_OK : error->kind;
    }
    if (memcmp(start, OLK_SIGNATURE("PK")) == 0)
        return open_archive(file, error);
    return olk_error_set(error, OLK_ERROR_PARSE, "%s is %s", file->path,
                         file->size ? "not a .npy, .npz or safetensors file" : "empty");
}

/* The caller frees it. NULL if memory has run out. */
static char *name_in_format(const olk_tensor_file *file, int index) {
    olk_safetensors_entry entry = OLK_SAFETENSORS_ENTRY_INIT;
    if (!file->archive)
        return strdup(olk_safetensors_describe(file->safetensors, index, &entry) == OLK_OK ? entry.name : "");
    const char *name = zip_get_name(file->archive, (zip_uint64_t)index, 0);
    if (!name)
        return NULL;
    const char *dot = strrchr(name, '.');
    bool ends_in_npy = dot && strcmp(dot, ".npy") == 0;
    return strndup(name, ends_in_npy ? (size_t)(dot - name) : strlen(name));
}

/* If several members have one name, the last is used, as in NumPy. */
static olk_status list_arrays(olk_tensor_file *file, olk_error *error) {
    int64_t count = 1;
    if (file->archive)
        count = zip_get_num_entries(file->archive, 0);
    else if (file->safetensors)
        count = olk_safetensors_count(file->safetensors);
    if (count > MAX_ARRAYS)
        return olk_error_set(error, OLK_ERROR_UNSUPPORTED, "%s has %" PRId64 " arrays; the limit is %d",
                             file->path, count, MAX_ARRAYS);
    file->arrays = calloc((size_t)count + 1, sizeof *file->arrays);
    file->index_by_name = json_object();
    if (!file->arrays)
        return olk_error_no_host_memory(error);
    while (file->count < count) {
        int index = file->count++;
        char *name = name_in_format(file, index);
        file->arrays[index].name = name;
        if (!name || json_object_set_new_nocheck(file->index_by_name, name, json_integer(index)) != 0)
            return olk_error_no_host_memory(error);
    }
    return OLK_OK;
}

olk_tensor_file *olk_tensor_file_open(const char *path, olk_error *error) {
    olk_error ignored;
    if (!error)
        error = &ignored;
    if (!path) {
        olk_error_set(error, OLK_ERROR_ARGUMENT, "path is NULL");
        return NULL;
    }
    olk_tensor_file *file = malloc(sizeof *file);
    if (file)
        *file = (olk_tensor_file){.path = strdup(path), .descriptor = -1};
    if (!file || !file->path)
        olk_error_no_host_memory(error);
    else if (open_by_contents(file, error) == OLK_OK && list_arrays(file, error) == OLK_OK)
        return file;
    olk_tensor_file_close(file);
    return NULL;
}

void olk_tensor_file_close(olk_tensor_file *file) {
    if (!file)
        return;
    if (file->archive)
        zip_discard(file->archive);
    if (file->descriptor >= 0)
        close(file->descriptor);
    olk_safetensors_close(file->safetensors);
    for (int i = 0; i < file->count; i++)
        free(file->arrays[i].name);
    json_decref(file->index_by_name);
    free(file->arrays);
    free(file->path);
    free(file);
}

int olk_tensor_file_count(const olk_tensor_file *file) {
    return file ? file->count : 0;
}

const char *olk_tensor_file_name(const olk_tensor_file *file, int index) {
    return file && index >= 0 && index < file->count ? file->arrays[index].name : NULL;
}

int olk_tensor_file_find(const olk_tensor_file *file, const char *name) {
    const json_t *index = file ? json_object_get(file->index_by_name, name) : NULL;
    return index ? (int)json_integer_value(index) : -1;
}

int olk_tensor_file_choose(const olk_tensor_file *file, const char *name, olk_error *error) {
    if (!name && file->count == 1)
        return 0;
    int index = name ? olk_tensor_file_find(file, name) : -1;
    if (index >= 0)
        return index;
    char names[400] = "";
    for (int i = 0, used = 0; i < file->count && used < (int)sizeof names; i++)
        used += snprintf(names + used, sizeof names - (size_t)used, "%s\"%.100s\"", i ? ", " : ": ",
                         file->arrays[i].name);
    if (!file->archive && !file->safetensors)
        olk_error_set(error, OLK_ERROR_ARGUMENT, "%s is a .npy, whose array has no name: give NULL",
                      file->path);
    else
        olk_error_set(error, OLK_ERROR_ARGUMENT, "%.400s %s%.200s; it has %d arrays%s", file->path,
                      name ? "has no array " : "needs a name", name ? name : "", file->count, names);
    return -1;
}

/* Reads the next bytes of the array, or of its header. */
static olk_status take_bytes(array_reader *array, void *data, int64_t bytes, olk_error *error) {
    const olk_tensor_file *file = array->file;
    int64_t at = array->offset, buffered = olk_clamp(array->start_size - at, 0, bytes);
    array->offset += bytes;
    if (file->safetensors)
        return olk_safetensors_read_bytes(file->safetensors, array->index, at, data, bytes, error);
    if (!array->member)
        return olk_file_read(file->descriptor, file->path, at, data, bytes, error);
    if (buffered > 0)
        memcpy(data, array->start + at, (size_t)buffered);
    for (int64_t done = buffered, got; done < bytes; done += got) {
        int ticket = olk_io_begin("read", array->title, -1);
        got = zip_fread(array->member, (char *)data + done, (zip_uint64_t)(bytes - done));
        olk_io_end(ticket);
        if (got < 0)
            return zip_failure(array->title, zip_file_get_error(array->member), error);
        if (got == 0)
            return olk_error_set(error, OLK_ERROR_PARSE, "%s is truncated", array->title);
    }
    return OLK_OK;
}

static olk_status open_member(array_reader *array, int64_t *size, olk_error *error) {
    const olk_tensor_file *file = array->file;
    zip_stat_t about;
    if (zip_stat_index(file->archive, (zip_uint64_t)array->index, 0, &about) != 0)
        return zip_failure(array->title, zip_get_error(file->archive), error);
    if (about.encryption_method != ZIP_EM_NONE ||
        (about.comp_method != ZIP_CM_STORE && about.comp_method != ZIP_CM_DEFLATE))
        return olk_error_set(error, OLK_ERROR_UNSUPPORTED,
                             "%s is encrypted, or compressed by other means than deflate, which NumPy uses",
                             array->title);
    uint64_t inflation = about.comp_method == ZIP_CM_STORE ? 1 : MAX_INFLATION;
    if (about.comp_size > (uint64_t)file->size || about.size / inflation > about.comp_size)
        return olk_error_set(error, OLK_ERROR_PARSE,
                             "%s is damaged: it claims %" PRIu64 " bytes, packed into %" PRIu64
                             " of the file's %" PRId64,
                             array->title, about.size, about.comp_size, file->size);
    *size = (int64_t)about.size;
    int ticket = olk_io_begin("read", array->title, -1);
    array->member = zip_fopen_index(file->archive, (zip_uint64_t)array->index, 0);
    olk_io_end(ticket);
    return array->member ? OLK_OK : zip_failure(array->title, zip_get_error(file->archive), error);
}

static const char *what_numpy_holds(const olk_npy_header *header) {
    if (header->structured)
        return "records of a structured dtype; save each field as an array";
    switch (header->descr[strspn(header->descr, "<>|=")]) {
    case 'O':
        return "pickled objects, which are never loaded; save arrays of numbers, with rows of one length";
    case 'c':
        return "complex numbers; save the real and imaginary parts";
    case 'S':
    case 'U':
        return "strings; only numbers and bools can be read";
    case 'M':
    case 'm':
        return "dates or durations; save them as int64";
    default:
        return "values that are not floats of 16 to 64 bits, integers or bools; save them as float32";
    }
}

static olk_status open_npy(array_reader *array, olk_error *error) {
    int64_t size = array->file->size;
    if (array->file->archive && open_member(array, &size, error) != OLK_OK)
        return error->kind;
    int64_t start_size = olk_min_i64(size, sizeof array->start);
    if (take_bytes(array, array->start, start_size, error) != OLK_OK)
        return error->kind;
    array->start_size = start_size;
    if (memcmp(array->start, OLK_SIGNATURE(OLK_NPY_SIGNATURE)) != 0)
        return olk_error_set(error, OLK_ERROR_PARSE, "%s is not an array that NumPy saved", array->title);
    olk_npy_header header;
    if (olk_npy_read_header(array->title, array->start, start_size, &header, error) != OLK_OK)
        return error->kind;
    if (!olk_element_dtype(header.type, &array->entry.dtype))
        return olk_error_set(error, OLK_ERROR_DTYPE, "%s%s%s holds %s", array->title,
                             header.descr[0] ? " of dtype " : "", header.descr, what_numpy_holds(&header));
    if (header.shape.dims > OLK_MAX_DIMS)
        return olk_error_set(error, OLK_ERROR_UNSUPPORTED, "%s has %d dimensions; the limit is %d",
                             array->title, header.shape.dims, OLK_MAX_DIMS);
    array->entry.type = memcpy(array->file->arrays[array->index].descr, header.descr, sizeof header.descr);
    array->entry.shape = header.shape;
    array->type = header.type;
    array->fortran_order = header.fortran_order;
    array->offset = header.data_offset;
    return olk_npy_check_size(array->title, &header, size, "elements", error);
}

static olk_status open_safetensor(array_reader *array, olk_error *error) {
    olk_safetensors_entry entry = OLK_SAFETENSORS_ENTRY_INIT;
    olk_safetensors_describe(array->file->safetensors, array->index, &entry);
    const olk_safetensors_type *type = olk_safetensors_type_named(entry.type);
    if (type)
        array->type = (olk_element_type){type->kind, .width = type->bits / 8};
    array->entry.type = entry.type;
    array->entry.shape = entry.shape;
    if (olk_element_dtype(array->type, &array->entry.dtype))
        return OLK_OK;
    return olk_error_set(error, OLK_ERROR_DTYPE,
                         "%s is %.40s; floats of 16 to 64 bits, integers and bools can be read", array->title,
                         entry.type);
}

/* The caller closes `array` whatever the result. */
static olk_status open_array(array_reader *array, olk_tensor_file *file, int index, olk_error *error) {
    const char *name = olk_tensor_file_name(file, index);
    *array = (array_reader){.file = file, .index = index, .entry = {sizeof array->entry, .name = name}};
    if (!file) {
        olk_error_set(error, OLK_ERROR_ARGUMENT, "file is NULL");
        return OLK_ERROR_ARGUMENT;
    }
    if (!name)
        return olk_error_set(error, OLK_ERROR_INDEX, "there is no array %d among the %d of %s", index,
                             file->count, file->path);
    snprintf(array->title, sizeof array->title, "%.200s%s%.400s", name, name[0] ? " in " : "", file->path);
    return file->safetensors ? open_safetensor(array, error) : open_npy(array, error);
}

static void close_array(array_reader *array) {
    if (array->member)
        zip_fclose(array->member);
}

olk_status olk_tensor_file_describe(olk_tensor_file *file, int index, olk_tensor_file_entry *entry,
                                    olk_error *error) {
    olk_error ignored;
    array_reader array;
    olk_status status = open_array(&array, file, index, error ? error : &ignored);
    close_array(&array);
    if (status == OLK_OK && olk_sized_write(entry, &array.entry) != OLK_OK)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "the entry is NULL, or was not set with OLK_TENSOR_FILE_ENTRY_INIT");
    return status;
}

/* The strides that take the file's elements, in their stored order, to row-major order. Fortran order stores
 * the dimensions reversed. */
static olk_strides destinations(const array_reader *array) {
    olk_shape shape = array->entry.shape, stored = shape;
    int64_t steps[OLK_MAX_DIMS], step = 1;
    for (int i = shape.dims - 1; i >= 0; i--) {
        int axis = array->fortran_order ? shape.dims - 1 - i : i;
        stored.size[axis] = shape.size[i];
        steps[axis] = step;
        step *= shape.size[i];
    }
    olk_strides strides;
    olk_strides_of(stored, steps, 1, &strides);
    return strides;
}

static olk_status read_elements(array_reader *array, void *data, olk_dtype dtype, int64_t count,
                                olk_progress progress, olk_error *error) {
    const olk_strides strides = destinations(array);
    int64_t per_chunk = olk_clamp(count, 1, CHUNK_ELEMENTS);
    void *chunk = calloc((size_t)per_chunk, sizeof(double)); /* room for the widest dtype */
    if (!chunk)
        return olk_error_no_host_memory(error);
    olk_status status = OLK_OK;
    for (int64_t done = 0; done < count && status == OLK_OK; done += per_chunk) {
        int64_t length = olk_min_i64(count - done, per_chunk);
        status = take_bytes(array, chunk, length * array->type.width, error);
        if (status == OLK_OK &&
            !olk_elements_scatter(data, dtype, &strides, done, chunk, array->type, length))
            status =
                olk_error_set(error, OLK_ERROR_OVERFLOW,
                              "%s has a value of 2^63 or more, which no integer dtype holds", array->title);
        olk_progress_report(progress);
    }
    free(chunk);
    return status;
}

/* libzip checks a member's CRC only when it is asked for more than there is. */
static olk_status check_end(const array_reader *array, olk_error *error) {
    char more;
    zip_int64_t got = array->member ? zip_fread(array->member, &more, 1) : 0;
    if (got < 0)
        return zip_failure(array->title, zip_file_get_error(array->member), error);
    return got == 0 ? OLK_OK
                    : olk_error_set(error, OLK_ERROR_PARSE, "%s is longer than it claims", array->title);
}

static olk_status read_array(array_reader *array, void *data, olk_dtype dtype, int64_t count,
                             olk_progress progress, olk_error *error) {
    int64_t elements = olk_shape_count(array->entry.shape);
    if (olk_dtype_size(dtype) == 0)
        return olk_error_set(error, OLK_ERROR_DTYPE, "%d is not a dtype", (int)dtype);
    if (count != elements)
        return olk_error_set(error, OLK_ERROR_SHAPE,
                             "%s is %s, of %" PRId64 " elements, but the count is %" PRId64, array->title,
                             OLK_SHAPE_TEXT(array->entry.shape), elements, count);
    if (count > 0 && !data)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "data is NULL");
    olk_status status = count > 0 ? read_elements(array, data, dtype, count, progress, error) : OLK_OK;
    return status == OLK_OK ? check_end(array, error) : status;
}

olk_status olk_tensor_file_fill(olk_tensor_file *file, int index, void *data, olk_dtype dtype, int64_t count,
                                olk_progress progress, olk_error *error) {
    array_reader array;
    olk_status status = open_array(&array, file, index, error);
    if (status == OLK_OK)
        status = read_array(&array, data, dtype, count, progress, error);
    close_array(&array);
    return status;
}

olk_status olk_tensor_file_read(olk_tensor_file *file, int index, void *data, olk_dtype dtype, int64_t count,
                                olk_error *error) {
    olk_error ignored;
    return olk_tensor_file_fill(file, index, data, dtype, count, (olk_progress){0}, error ? error : &ignored);
}
