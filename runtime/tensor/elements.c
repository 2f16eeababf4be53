/* Copies and converts strided host arrays, one evenly spaced run of elements at a time. */
#include "runtime/tensor/elements.h"

#include <string.h>

#include "runtime/core/arithmetic.h"
#include "runtime/memory/pool.h"
#include "runtime/tensor/scalar.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "narrow elements are read into wide ones' low bytes");

/* The element types that are themselves dtypes come first, so that olk_element_type_of finds those. */
static const struct {
    olk_element_kind kind;
    int width;
    olk_dtype dtype;
} readable[] = {
    {OLK_KIND_FLOAT, 4, OLK_F32},    {OLK_KIND_BFLOAT, 2, OLK_BF16},  {OLK_KIND_FLOAT, 2, OLK_F16},
    {OLK_KIND_FLOAT, 8, OLK_F64},    {OLK_KIND_SIGNED, 1, OLK_I8},    {OLK_KIND_UNSIGNED, 1, OLK_U8},
    {OLK_KIND_SIGNED, 4, OLK_I32},   {OLK_KIND_SIGNED, 8, OLK_I64},   {OLK_KIND_BOOL, 1, OLK_U8},
    {OLK_KIND_SIGNED, 2, OLK_I32},   {OLK_KIND_UNSIGNED, 2, OLK_I32}, {OLK_KIND_UNSIGNED, 4, OLK_I64},
    {OLK_KIND_UNSIGNED, 8, OLK_I64},
};

olk_element_type olk_element_type_of(olk_dtype dtype) {
    for (int i = 0; i < COUNT_OF(readable); i++)
        if (readable[i].dtype == dtype)
            return (olk_element_type){readable[i].kind, .width = readable[i].width};
    return (olk_element_type){.kind = OLK_KIND_OTHER};
}

bool olk_element_dtype(olk_element_type type, olk_dtype *dtype) {
    for (int i = 0; i < COUNT_OF(readable); i++) {
        if (readable[i].kind == type.kind && readable[i].width == type.width) {
            *dtype = readable[i].dtype;
            return true;
        }
    }
    return false;
}

bool olk_strides_of(olk_shape shape, const int64_t *steps, int width, olk_strides *strides) {
    *strides = (olk_strides){.size = {1}, .step = {1}};
    int64_t room = OLK_MAX_BYTES / width;
    for (int i = 0; i < shape.dims; i++) {
        int64_t size = shape.size[i], step = steps ? steps[i] : 1;
        if (size == 1)
            continue;
        if (step < -room / (size - 1) || step > room / (size - 1))
            return false;
        room -= (step < 0 ? -step : step) * (size - 1);
        int last = strides->dims - 1;
        if (last >= 0 && (!steps || strides->step[last] == size * step))
            size *= strides->size[last];
        else
            last = strides->dims++;
        strides->size[last] = size;
        strides->step[last] = step;
    }
    if (strides->dims == 0)
        strides->dims = 1;
    return true;
}

static double real_from_bits(uint64_t bits, olk_element_type type) {
    if (type.width == 8) {
        double value;
        memcpy(&value, &bits, sizeof value);
        return value;
    }
    if (type.width == 4)
        return olk_bits_float((uint32_t)bits);
    return type.kind == OLK_KIND_BFLOAT ? olk_from_bf16((uint16_t)bits) : olk_from_f16((uint16_t)bits);
}

static int64_t integer_from_bits(uint64_t bits, olk_element_type type) {
    if (type.kind == OLK_KIND_BOOL)
        return bits != 0;
    if (type.kind == OLK_KIND_UNSIGNED)
        return (int64_t)bits;
    int spare = 64 - 8 * type.width; /* shifting up and down by this extends the sign */
    return (int64_t)(bits << spare) >> spare;
}

static bool convert_one(void *to, olk_dtype dtype, const char *from, olk_element_type type) {
    uint64_t bits = 0;
    for (int i = 0; i < type.width; i++)
        bits |= (uint64_t)(uint8_t)from[i] << 8 * (type.big_endian ? type.width - 1 - i : i);
    if (type.kind == OLK_KIND_FLOAT || type.kind == OLK_KIND_BFLOAT) {
        olk_store_real(to, dtype, 0, real_from_bits(bits, type));
    } else if (type.kind == OLK_KIND_UNSIGNED && bits > INT64_MAX) {
        olk_store_real(to, dtype, 0, (double)bits);
        return !olk_is_integer(dtype);
    } else {
        int64_t value = integer_from_bits(bits, type);
        olk_convert(to, dtype, 0, &value, OLK_I64, 0);
    }
    return true;
}

/* A run of elements that are evenly spaced on both sides. The steps are in bytes. */
typedef struct run {
    char *to;
    const char *from;
    int64_t to_step, from_step, count;
} run;

/* When this is inlined with a constant width, each memcpy becomes one move. */
OLK_SCALAR void move_elements(run part, size_t width) {
    for (int64_t i = 0; i < part.count; i++)
        memcpy(part.to + i * part.to_step, part.from + i * part.from_step, width);
}

static void narrow_doubles(run part) {
    for (int64_t i = 0; i < part.count; i++) {
        double value;
        memcpy(&value, part.from + i * part.from_step, sizeof value);
        *(float *)(part.to + i * part.to_step) = (float)value;
    }
}

static bool convert_run(run part, olk_dtype dtype, olk_element_type type) {
    olk_element_type own = olk_element_type_of(dtype);
    bool fits = true, same = type.kind == own.kind && type.width == own.width && !type.big_endian;
    if (same && part.to_step == type.width && part.from_step == type.width)
        memcpy(part.to, part.from, (size_t)(part.count * type.width));
    else if (same && type.width == 4)
        move_elements(part, 4);
    else if (same)
        move_elements(part, (size_t)type.width);
    else if (dtype == OLK_F32 && type.kind == OLK_KIND_FLOAT && type.width == 8 && !type.big_endian)
        narrow_doubles(part);
    else
        for (int64_t i = 0; i < part.count; i++)
            fits &= convert_one(part.to + i * part.to_step, dtype, part.from + i * part.from_step, type);
    return fits;
}

static int64_t offset_of(const olk_strides *strides, int64_t index) {
    int64_t offset = 0;
    for (int dim = strides->dims - 1; dim > 0; dim--) {
        offset += index % strides->size[dim] * strides->step[dim];
        index /= strides->size[dim];
    }
    return offset + index * strides->step[0];
}

bool olk_elements_gather(void *to, olk_dtype dtype, const void *from, olk_element_type type,
                         const olk_strides *strides) {
    int64_t width = (int64_t)olk_dtype_size(dtype), count = 1, length = strides->size[strides->dims - 1];
    for (int dim = 0; dim < strides->dims; dim++)
        count *= strides->size[dim];
    bool fits = true;
    for (int64_t done = 0; done < count; done += length) {
        run part = {.to = (char *)to + done * width,
                    .from = (const char *)from + offset_of(strides, done) * type.width,
                    .to_step = width,
                    .from_step = strides->step[strides->dims - 1] * type.width,
                    .count = length};
        fits &= convert_run(part, dtype, type);
    }
    return fits;
}

bool olk_elements_scatter(void *to, olk_dtype dtype, const olk_strides *strides, int64_t first,
                          const void *from, olk_element_type type, int64_t count) {
    int64_t width = (int64_t)olk_dtype_size(dtype), row = strides->size[strides->dims - 1];
    bool fits = true;
    for (int64_t done = 0; done < count;) {
        run part = {.to = (char *)to + offset_of(strides, first + done) * width,
                    .from = (const char *)from + done * type.width,
                    .to_step = strides->step[strides->dims - 1] * width,
                    .from_step = type.width,
                    .count = olk_min_i64(row - (first + done) % row, count - done)};
        fits &= convert_run(part, dtype, type);
        done += part.count;
    }
    return fits;
}
