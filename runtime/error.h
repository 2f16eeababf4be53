/* Filling error records, beyond what the public header offers. */
#ifndef OLK_RUNTIME_ERROR_H
#define OLK_RUNTIME_ERROR_H

#include <stdarg.h>

#include "oarlock/error.h"

olk_status olk_error_set_list(olk_error *error, olk_status kind, const char *format, va_list arguments)
    __attribute__((format(printf, 3, 0)));

/* An OLK_ERROR_IO that reads "cannot <action> <path>: <the reason in errno>". */
olk_status olk_error_from_errno(olk_error *error, const char *action, const char *path);

/* An OLK_ERROR_OUT_OF_MEMORY for a malloc that failed. */
olk_status olk_error_no_host_memory(olk_error *error);

#endif
