/* Copies public structs between the caller's version and the library's, which may differ in size. */
#include "runtime/core/sized.h"

#include <string.h>

static size_t size_of(const void *sized) {
    return *(const size_t *)sized;
}

static void copy_members(void *to, const void *from, size_t size) {
    memcpy((char *)to + sizeof size, (const char *)from + sizeof size, size - sizeof size);
}

olk_status olk_sized_read(void *ours, const void *callers, olk_error *error) {
    if (!callers)
        return OLK_OK;
    if (size_of(callers) <= sizeof(size_t) || size_of(callers) > size_of(ours))
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "a struct gives its size as %zu where this library's is %zu: set it with its "
                             "OLK_..._INIT macro, from headers no newer than the library",
                             size_of(callers), size_of(ours));
    copy_members(ours, callers, size_of(callers));
    return OLK_OK;
}

olk_status olk_sized_write(void *callers, const void *ours) {
    if (!callers || size_of(callers) <= sizeof(size_t))
        return OLK_ERROR_ARGUMENT;
    copy_members(callers, ours, size_of(callers) < size_of(ours) ? size_of(callers) : size_of(ours));
    return OLK_OK;
}
