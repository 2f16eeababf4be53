/* Internal helpers that fill error records. */
#ifndef OLK_RUNTIME_CORE_ERROR_H
#define OLK_RUNTIME_CORE_ERROR_H

#include <stdarg.h>

#include "oarlock/error.h"

olk_status olk_error_set_list(olk_error *error, olk_status kind, const char *format, va_list arguments)
    __attribute__((format(printf, 3, 0)));

/* Sets an OLK_ERROR_IO that reads "cannot <action> <path>: <the reason in errno>". */
olk_status olk_error_from_errno(olk_error *error, const char *action, const char *path);

/* Sets an OLK_ERROR_OUT_OF_MEMORY for a failed malloc. */
olk_status olk_error_no_host_memory(olk_error *error);

/* Where a call came from. The strings are static, and `file` may be NULL. */
typedef struct olk_origin {
    const char *op;
    const char *file;
    int line;
} olk_origin;

/* Sets a record's rank and host, and its op, site and step unless it has them. */
void olk_error_locate(olk_error *error, const olk_origin *origin, int rank, const char *host, int64_t step);

/* Copies a path, which may be NULL. If it is too long the end is kept, since that says more than the
 * start. */
void olk_copy_path_end(char *to, size_t size, const char *path);

/* OLK_CALL_TEXT gives "op at file:line", or only "op" if there is no line. The text is valid until the end of
 * the full expression. */
typedef struct olk_call_text {
    char text[208];
} olk_call_text;
olk_call_text olk_call_format(const char *op, const char *file, int line);
#define OLK_CALL_TEXT(op, file, line) (olk_call_format(op, file, line).text)

#endif
