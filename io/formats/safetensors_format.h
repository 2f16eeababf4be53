/* What the safetensors reader and writer share. */
#ifndef OLK_IO_FORMATS_SAFETENSORS_FORMAT_H
#define OLK_IO_FORMATS_SAFETENSORS_FORMAT_H

#include <jansson.h>

#include "oarlock/safetensors.h"
#include "runtime/tensor/elements.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "safetensors data is used in the host's byte order");

enum {
    OLK_SAFETENSORS_LENGTH_BYTES = 8,
    OLK_SAFETENSORS_MAX_HEADER = 100000000, /* the format's own limit */
    OLK_SAFETENSORS_CHUNK = 8192            /* elements converted at a time */
};

typedef struct olk_safetensors_type {
    const char *name;
    int bits;
    olk_element_kind kind;
    bool readable;   /* as floats */
    olk_dtype dtype; /* if it is readable */
} olk_safetensors_type;

/* These return NULL for a type that this library does not know, or for an invalid dtype. */
const olk_safetensors_type *olk_safetensors_type_named(const char *name);
const olk_safetensors_type *olk_safetensors_type_of(olk_dtype dtype);

/* The number of elements; -1 for a bad shape, or one whose size in bits might not fit in 63. */
int64_t olk_safetensors_elements(olk_shape shape);

/* Returns a new JSON array of a shape's sizes or a slice's offsets, or NULL if memory has run out. */
json_t *olk_json_sizes(const int64_t *sizes, int count);

/* Checks that `values` is there, and that its `count` elements from `first` lie within the tensor. */
olk_status olk_safetensors_check_range(const char *path, const char *name, int64_t elements, int64_t first,
                                       int64_t count, const float *values, olk_error *error);

/* These three move the raw bytes of a tensor of any type. The caller must stay within the tensor. */
olk_status olk_safetensors_read_bytes(const olk_safetensors *file, int index, int64_t offset, void *data,
                                      int64_t bytes, olk_error *error);
olk_status olk_safetensors_writer_add_as(olk_safetensors_writer *writer, const char *name, olk_shape shape,
                                         olk_dtype dtype, olk_error *error);
olk_status olk_safetensors_writer_append(olk_safetensors_writer *writer, int index, const void *data,
                                         int64_t bytes, olk_error *error);

#endif
