/* Errors for failed calls to the C library. They need only the public API, and the command compiles them too.
 */
#include <errno.h>
#include <string.h>

#include "runtime/core/error.h"

olk_status olk_error_from_errno(olk_error *error, const char *action, const char *path) {
    int code = errno;
    olk_error_set(error, OLK_ERROR_IO, "cannot %s %.900s: %s", action, path, strerror(code));
    if (error)
        error->code = code;
    return OLK_ERROR_IO;
}

olk_status olk_error_no_host_memory(olk_error *error) {
    return olk_error_set(error, OLK_ERROR_OUT_OF_MEMORY, "the host has no memory left");
}
