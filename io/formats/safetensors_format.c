#include "io/formats/safetensors_format.h"
#include "runtime/core/arithmetic.h"

#include <inttypes.h>
#include <string.h>

static const olk_safetensors_type types[] = {
    {"F32", 32, OLK_KIND_FLOAT, .readable = true, .dtype = OLK_F32},
    {"BF16", 16, OLK_KIND_BFLOAT, .readable = true, .dtype = OLK_BF16},
    {"F16", 16, OLK_KIND_FLOAT, .readable = true, .dtype = OLK_F16},
    {"F64", 64, OLK_KIND_FLOAT, .readable = true, .dtype = OLK_F64},
    {"BOOL", 8, .kind = OLK_KIND_BOOL},
    {"F4", .bits = 4},
    {"F6_E2M3", .bits = 6},
    {"F6_E3M2", .bits = 6},
    {"F8_E4M3", .bits = 8},
    {"F8_E5M2", .bits = 8},
    {"F8_E8M0", .bits = 8},
    {"F8_E4M3FNUZ", .bits = 8},
    {"F8_E5M2FNUZ", .bits = 8},
    {"I8", 8, .kind = OLK_KIND_SIGNED},
    {"U8", 8, .kind = OLK_KIND_UNSIGNED},
    {"I16", 16, .kind = OLK_KIND_SIGNED},
    {"U16", 16, .kind = OLK_KIND_UNSIGNED},
    {"I32", 32, .kind = OLK_KIND_SIGNED},
    {"U32", 32, .kind = OLK_KIND_UNSIGNED},
    {"I64", 64, .kind = OLK_KIND_SIGNED},
    {"U64", 64, .kind = OLK_KIND_UNSIGNED},
    {"C64", .bits = 64},
};

const olk_safetensors_type *olk_safetensors_type_named(const char *name) {
    for (int i = 0; i < COUNT_OF(types); i++)
        if (strcmp(types[i].name, name) == 0)
            return &types[i];
    return NULL;
}

const olk_safetensors_type *olk_safetensors_type_of(olk_dtype dtype) {
    olk_element_type type = olk_element_type_of(dtype);
    for (int i = 0; i < COUNT_OF(types); i++)
        if (types[i].kind == type.kind && types[i].bits == 8 * type.width)
            return &types[i];
    return NULL;
}

int64_t olk_safetensors_elements(olk_shape shape) {
    if (shape.dims < 0 || shape.dims > OLK_MAX_DIMS)
        return -1;
    int64_t elements = 1;
    for (int i = 0; i < shape.dims; i++)
        if (shape.size[i] < 0 || __builtin_mul_overflow(elements, shape.size[i], &elements))
            return -1;
    return elements <= INT64_MAX / 64 ? elements : -1;
}

json_t *olk_json_sizes(const int64_t *sizes, int count) {
    json_t *array = json_array();
    for (int i = 0; i < count; i++) {
        if (json_array_append_new(array, json_integer(sizes[i])) != 0) {
            json_decref(array);
            return NULL;
        }
    }
    return array;
}

olk_status olk_safetensors_check_range(const char *path, const char *name, int64_t elements, int64_t first,
                                       int64_t count, const float *values, olk_error *error) {
    if (first < 0 || count < 0 || count > elements - first)
        return olk_error_set(error, OLK_ERROR_INDEX,
                             "%s: %" PRId64 " elements from index %" PRId64 " lie outside the %" PRId64
                             " of tensor %s",
                             path, count, first, elements, name);
    if (!values && count > 0)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "values is NULL");
    return OLK_OK;
}
