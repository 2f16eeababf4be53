/* The library's version, and the name and size of each dtype. */
#include "oarlock/base.h"

#include "runtime/core/arithmetic.h"

#define TEXT(number) #number
#define VERSION_TEXT(major, minor, patch) TEXT(major) "." TEXT(minor) "." TEXT(patch)

const char *olk_version(void) {
    return VERSION_TEXT(OLK_VERSION_MAJOR, OLK_VERSION_MINOR, OLK_VERSION_PATCH);
}

static const struct {
    const char *name;
    size_t size;
} dtypes[] = {
    [OLK_F32] = {"f32", 4}, [OLK_BF16] = {"bf16", 2}, [OLK_F16] = {"f16", 2}, [OLK_F64] = {"f64", 8},
    [OLK_I8] = {"i8", 1},   [OLK_U8] = {"u8", 1},     [OLK_I32] = {"i32", 4}, [OLK_I64] = {"i64", 8},
};

size_t olk_dtype_size(olk_dtype dtype) {
    return (size_t)dtype < COUNT_OF(dtypes) ? dtypes[dtype].size : 0;
}

const char *olk_dtype_name(olk_dtype dtype) {
    return olk_dtype_size(dtype) ? dtypes[dtype].name : "invalid";
}
