/* Host arrays of doubles, in which the op tests keep inputs and expected results. */
#ifndef OLK_TESTS_OPS_ARRAY_H
#define OLK_TESTS_OPS_ARRAY_H

#include "tests/support/support.h"

typedef struct array {
    olk_shape shape;
    int64_t count;
    double *at; /* NULL in an array that is absent */
} array;

/* Zeroed memory, and an array of zeros. Both last until arena_free, so that a failing test leaks nothing. */
void *arena_allocate(int64_t count, size_t size);
array array_new(olk_shape shape);
void arena_free(void);

array array_copy(array source);
int64_t shape_count(olk_shape shape);
bool shapes_equal(olk_shape a, olk_shape b);
/* These see an array as a matrix, whose columns are its last dimension. */
int64_t array_columns(array values);
int64_t array_rows(array values);
/* The row-major index that element `index` of `shape` has once two axes are swapped. */
int64_t swapped_index(olk_shape shape, int axis, int other_axis, int64_t index);
olk_shape swapped_shape(olk_shape shape, int axis, int other_axis);

/* The nearest value of a float dtype, ties to even. */
double round_to(olk_dtype dtype, double value);

/* Converts on the host. Every value must be one that `dtype` holds. */
olk_tensor *array_upload(olk_job *job, array values, olk_dtype dtype, olk_placement placement);
/* Returns this rank's values, and fails the test if the job has an error. */
array array_download(olk_job *job, olk_tensor *tensor);
/* Returns the global values of a tensor that may be sharded or partial. It is collective. */
array array_gather(olk_job *job, olk_tensor *tensor);

void array_write(olk_parameter *parameter, array values);
/* Returns a parameter's gradient after olk_backward, summed over the data-parallel ranks. It is
 * collective. */
array array_read_gradient(olk_job *job, olk_parameter *parameter);

#endif
