/* Creates host arrays of doubles, and copies them to and from tensors. */
#include "tests/ops/array.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct allocation {
    struct allocation *next;
    max_align_t data[];
} allocation;

static allocation *arena;

void *arena_allocate(int64_t count, size_t size) {
    allocation *added = calloc(1, sizeof *added + (size_t)count * size);
    if (!added)
        abort();
    added->next = arena;
    arena = added;
    return added->data;
}

void arena_free(void) {
    while (arena) {
        allocation *next = arena->next;
        free(arena);
        arena = next;
    }
}

int64_t shape_count(olk_shape shape) {
    int64_t count = 1;
    for (int d = 0; d < shape.dims; d++)
        count *= shape.size[d];
    return count;
}

bool shapes_equal(olk_shape a, olk_shape b) {
    return a.dims == b.dims && memcmp(a.size, b.size, (size_t)a.dims * sizeof a.size[0]) == 0;
}

array array_new(olk_shape shape) {
    int64_t count = shape_count(shape);
    return (array){shape, count, arena_allocate(count, sizeof(double))};
}

array array_copy(array source) {
    array copy = array_new(source.shape);
    memcpy(copy.at, source.at, (size_t)source.count * sizeof(double));
    return copy;
}

int64_t array_columns(array values) {
    return values.shape.dims ? values.shape.size[values.shape.dims - 1] : 1;
}

int64_t array_rows(array values) {
    values.shape.dims--;
    return shape_count(values.shape);
}

olk_shape swapped_shape(olk_shape shape, int axis, int other_axis) {
    olk_shape swapped = shape;
    swapped.size[axis] = shape.size[other_axis];
    swapped.size[other_axis] = shape.size[axis];
    return swapped;
}

int64_t swapped_index(olk_shape shape, int axis, int other_axis, int64_t index) {
    olk_shape place = {.dims = shape.dims};
    for (int d = shape.dims - 1; d >= 0; d--) {
        place.size[d] = index % shape.size[d];
        index /= shape.size[d];
    }
    place = swapped_shape(place, axis, other_axis);
    shape = swapped_shape(shape, axis, other_axis);
    int64_t swapped = 0;
    for (int d = 0; d < shape.dims; d++)
        swapped = swapped * shape.size[d] + place.size[d];
    return swapped;
}

double round_to(olk_dtype dtype, double value) {
    static const struct {
        int digits, least_exponent;
        double largest;
    } formats[] = {
        [OLK_F32] = {24, -149, FLT_MAX}, [OLK_BF16] = {8, -133, 0x1.fep127}, [OLK_F16] = {11, -24, 65504}};
    if (dtype == OLK_F64 || !isfinite(value) || value == 0)
        return value;
    int last_place = (int)fmax(ilogb(value) + 1 - formats[dtype].digits, formats[dtype].least_exponent);
    double rounded = ldexp(nearbyint(ldexp(value, -last_place)), last_place);
    return fabs(rounded) > formats[dtype].largest ? copysign(INFINITY, value) : rounded;
}

static uint16_t bf16_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (uint16_t)(bits >> 16);
}

static uint16_t f16_bits(double value) {
    int sign = signbit(value) ? 0x8000 : 0;
    if (!isfinite(value))
        return (uint16_t)(sign | (isnan(value) ? 0x7e00 : 0x7c00));
    int exponent = fabs(value) < 0x1p-14 ? -14 : ilogb(value);
    return (uint16_t)(sign | (((exponent + 14) << 10) + (int)ldexp(fabs(value), 10 - exponent)));
}

static void store(void *data, olk_dtype dtype, int64_t i, double value) {
    switch (dtype) {
    case OLK_F32:
        ((float *)data)[i] = (float)value;
        break;
    case OLK_BF16:
        ((uint16_t *)data)[i] = bf16_bits((float)value);
        break;
    case OLK_F16:
        ((uint16_t *)data)[i] = f16_bits(value);
        break;
    case OLK_F64:
        ((double *)data)[i] = value;
        break;
    case OLK_I8:
        ((int8_t *)data)[i] = (int8_t)value;
        break;
    case OLK_U8:
        ((uint8_t *)data)[i] = (uint8_t)value;
        break;
    case OLK_I32:
        ((int32_t *)data)[i] = (int32_t)value;
        break;
    case OLK_I64:
        ((int64_t *)data)[i] = (int64_t)value;
        break;
    }
}

olk_tensor *array_upload(olk_job *job, array values, olk_dtype dtype, olk_placement placement) {
    void *data = arena_allocate(values.count, olk_dtype_size(dtype));
    for (int64_t i = 0; i < values.count; i++)
        store(data, dtype, i, values.at[i]);
    return olk_tensor_from(job, data, dtype, values.shape, placement);
}

array array_download(olk_job *job, olk_tensor *tensor) {
    assert_job_ok(job);
    array values = array_new(olk_tensor_shape(tensor));
    olk_status status = olk_tensor_read(tensor, values.at, OLK_F64, values.count);
    assert_job_ok(job);
    assert_int_equal(status, OLK_OK);
    return values;
}

array array_gather(olk_job *job, olk_tensor *tensor) {
    return array_download(job, olk_replicate(tensor));
}

void array_write(olk_parameter *parameter, array values) {
    float *weights = arena_allocate(values.count, sizeof(float));
    for (int64_t i = 0; i < values.count; i++)
        weights[i] = (float)values.at[i];
    olk_parameter_write(parameter, 0, values.count, weights);
}

array array_read_gradient(olk_job *job, olk_parameter *parameter) {
    array gradient = array_new(olk_parameter_shape(parameter));
    float *own = arena_allocate(gradient.count, sizeof(float));
    olk_parameter_read_gradient(parameter, 0, gradient.count, own);
    for (int64_t i = 0; i < gradient.count; i++)
        gradient.at[i] = own[i];
    olk_all_reduce_host(job, gradient.at, OLK_F64, gradient.count, OLK_AXIS_DATA, OLK_SUM);
    assert_job_ok(job);
    return gradient;
}
