/* Parses JSON as Python and text editors write it. */
#ifndef OLK_RUNTIME_CORE_JSON_H
#define OLK_RUNTIME_CORE_JSON_H

#include <jansson.h>

/* Works like json_loadb, but skips a byte-order mark and reads an integer beyond 64 bits as a real. The
 * caller releases the result. On failure it is NULL, and `problem` says why. */
json_t *olk_json_parse(const char *text, size_t size, json_error_t *problem);

#endif
