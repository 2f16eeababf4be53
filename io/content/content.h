/* Detecting what a data file holds from its first bytes. Little is read, so every rank can afford to do it.
 */
#ifndef OLK_IO_CONTENT_CONTENT_H
#define OLK_IO_CONTENT_CONTENT_H

#include <string.h>

#include "io/fs/mapping.h"

#define OLK_SAVE_AS_NPY "save the token ids with numpy.save"

static inline bool olk_has_extension(const olk_mapping *file, const char *extension) {
    const char *dot = strrchr(file->path, '.');
    return extension && dot && strcasecmp(dot, extension) == 0;
}

/* Neither a JSON string nor a table's unquoted cell can hold one of these. */
static inline bool olk_ends_line(char byte) {
    return byte == '\n' || byte == '\r';
}

/* If the file starts with the byte-order mark of UTF-16 or UTF-32, this replaces its mapping by that of an
 * anonymous UTF-8 copy, under the same path. */
olk_status olk_convert_to_utf8(olk_mapping *file, olk_progress progress, olk_error *error);

/* Refuses archives and other formats that would train a model on nonsense if they were read as text. With
 * `allows_binary`, binary data of no known format is accepted. */
olk_status olk_refuse_unsupported_format(const olk_mapping *file, bool allows_binary, olk_error *error);

typedef enum olk_json_shape {
    OLK_NOT_JSON,
    OLK_JSON_OBJECTS, /* Some of them may be truncated, malformed or spread over lines. */
    OLK_JSON_ARRAY
} olk_json_shape;

olk_json_shape olk_json_shape_of(const char *text, int64_t size);

/* Names what separates the text's columns, such as "commas", or returns NULL if the text is not a table. A
 * file that is `named_as_table` needs no header row. */
const char *olk_table_separator(const char *text, int64_t size, bool named_as_table);

#endif
