/* Converts host arrays as other programs keep them, with arbitrary strides and with more element types than
 * Oarlock has dtypes. */
#ifndef OLK_RUNTIME_TENSOR_ELEMENTS_H
#define OLK_RUNTIME_TENSOR_ELEMENTS_H

#include "oarlock/tensor.h"

typedef enum olk_element_kind {
    OLK_KIND_OTHER,
    OLK_KIND_FLOAT,
    OLK_KIND_BFLOAT,
    OLK_KIND_SIGNED,
    OLK_KIND_UNSIGNED,
    OLK_KIND_BOOL
} olk_element_kind;

typedef struct olk_element_type {
    olk_element_kind kind;
    int width; /* bytes */
    bool big_endian;
} olk_element_type;

olk_element_type olk_element_type_of(olk_dtype dtype);

/* Finds the narrowest dtype that holds a type's values, taking i64 for u64. Returns false if the type cannot
 * be read. */
bool olk_element_dtype(olk_element_type type, olk_dtype *dtype);

/* The sizes and strides of an array that is not empty. Strides (`step`) are counted in elements. */
typedef struct olk_strides {
    int dims; /* at least 1; dimensions that can be merged have been */
    int64_t size[OLK_MAX_DIMS], step[OLK_MAX_DIMS];
} olk_strides;

/* NULL `steps` mean row-major order. Returns false if the array would span more than 2^56 bytes. */
bool olk_strides_of(olk_shape shape, const int64_t *steps, int width, olk_strides *strides);

/* These two convert as olk_convert does, from memory that need not be aligned. They return false if a u64
 * that is converted to an integer does not fit in i64. */

/* Copies all of a strided array into a contiguous one. */
bool olk_elements_gather(void *to, olk_dtype dtype, const void *from, olk_element_type type,
                         const olk_strides *strides);

/* Copies `count` contiguous elements into a strided array, starting at its row-major index `first`. */
bool olk_elements_scatter(void *to, olk_dtype dtype, const olk_strides *strides, int64_t first,
                          const void *from, olk_element_type type, int64_t count);

#endif
