/* Reading and writing .npy, .npz and safetensors files as plain arrays. job/tensor_files.c connects these to
 * tensors. */
#ifndef OLK_IO_FORMATS_TENSOR_FILE_H
#define OLK_IO_FORMATS_TENSOR_FILE_H

#include "oarlock/tensor_files.h"

/* Finds the array of that name or, if `name` is NULL, the only array. It returns -1 with an error that lists
 * the names. */
int olk_tensor_file_choose(const olk_tensor_file *file, const char *name, olk_error *error);

/* Does what olk_tensor_file_read does, and reports progress. */
olk_status olk_tensor_file_fill(olk_tensor_file *file, int index, void *data, olk_dtype dtype, int64_t count,
                                olk_progress progress, olk_error *error);

typedef struct olk_array_description {
    const char *name;
    olk_dtype dtype;
    olk_shape shape;
} olk_array_description;

typedef struct olk_array_source {
    const olk_array_description *arrays;
    int count;
    /* Copies some of an array's row-major elements to `data` as `dtype`, or returns false to stop. */
    bool (*fetch)(void *context, int index, int64_t first, int64_t count, void *data, olk_dtype dtype);
    void *context;
} olk_array_source;

/* Writes the arrays atomically, as olk_tensors_save describes. */
olk_status olk_tensor_file_write(const char *path, olk_tensor_format format, const olk_array_source *source,
                                 olk_error *error);

#endif
