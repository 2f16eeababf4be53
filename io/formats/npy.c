#include "io/formats/npy.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    VERSION_OFFSET = 6,
    LENGTH_OFFSET = 8,
    DATA_ALIGNMENT = 64
};

/* The header is a Python dict. Each `take` skips spaces, then moves the cursor over what it matches. */

static bool take(const char **cursor, const char *word) {
    *cursor += strspn(*cursor, " \t\r\n");
    bool matches = strncmp(*cursor, word, strlen(word)) == 0;
    if (matches)
        *cursor += strlen(word);
    return matches;
}

static bool take_string(const char **cursor, char *text, size_t size) {
    if (!take(cursor, "'") && !take(cursor, "\""))
        return false;
    const char *end = strchr(*cursor, (*cursor)[-1]);
    if (!end || (size_t)(end - *cursor) >= size)
        return false;
    memcpy(text, *cursor, end - *cursor);
    text[end - *cursor] = '\0';
    *cursor = end + 1;
    return true;
}

static bool take_shape(const char **cursor, olk_npy_header *header) {
    if (!take(cursor, "("))
        return false;
    const char *start = *cursor - 1;
    header->shape = (olk_shape){0};
    header->elements = 1;
    header->long_axes = 0;
    for (; !take(cursor, ")"); header->shape.dims++) {
        char *end;
        errno = 0;
        int64_t size = strtoll(*cursor, &end, 10);
        if (end == *cursor || errno != 0 || size < 0 ||
            __builtin_mul_overflow(header->elements, size, &header->elements))
            return false;
        if (header->shape.dims < OLK_MAX_DIMS)
            header->shape.size[header->shape.dims] = size;
        if (size > 1)
            header->long_axes++;
        *cursor = end;
        take(cursor, "L"); /* as Python 2 wrote long integers */
        if (!take(cursor, ",") && **cursor != ')')
            return false;
    }
    snprintf(header->shape_text, sizeof header->shape_text, "%.*s", (int)(*cursor - start), start);
    return true;
}

static bool take_item(const char **cursor, olk_npy_header *header, bool *has_order) {
    char key[16];
    if (!take_string(cursor, key, sizeof key) || !take(cursor, ":"))
        return false;
    if (strcmp(key, "descr") == 0) {
        header->structured = take(cursor, "[");
        return !header->structured && take_string(cursor, header->descr, sizeof header->descr);
    }
    if (strcmp(key, "shape") == 0)
        return take_shape(cursor, header);
    header->fortran_order = take(cursor, "True");
    *has_order = strcmp(key, "fortran_order") == 0 && (header->fortran_order || take(cursor, "False"));
    return *has_order;
}

static bool parse_header(const char *cursor, olk_npy_header *header) {
    bool has_order = false;
    if (!take(&cursor, "{"))
        return false;
    while (!take(&cursor, "}")) {
        if (!take_item(&cursor, header, &has_order))
            return false;
        if (!take(&cursor, ",") && *cursor != '}')
            return false;
    }
    return header->descr[0] && header->elements >= 0 && has_order;
}

static const char kind_letters[] = {
    [OLK_KIND_FLOAT] = 'f', [OLK_KIND_SIGNED] = 'i', [OLK_KIND_UNSIGNED] = 'u', [OLK_KIND_BOOL] = 'b'};

static olk_element_type type_in(const char *descr) {
    const char *code = descr + strspn(descr, "<>|=");
    const char *letter = strlen(code) == 2 ? memchr(kind_letters, code[0], sizeof kind_letters) : NULL;
    if (!letter || !strchr("1248", code[1]))
        return (olk_element_type){.kind = OLK_KIND_OTHER};
    return (olk_element_type){.kind = (olk_element_kind)(letter - kind_letters),
                              .width = code[1] - '0',
                              .big_endian = descr[0] == '>'};
}

/* Copies the header's text, and gives the offset of the data. */
static olk_status read_text(const char *path, const unsigned char *bytes, int64_t size, char *text,
                            int64_t *data_offset, olk_error *error) {
    int version = size >= LENGTH_OFFSET ? bytes[VERSION_OFFSET] : 1;
    if (version < 1 || version > 3)
        return olk_error_set(error, OLK_ERROR_UNSUPPORTED,
                             "%s has npy version %d; versions 1 to 3 can be read", path, version);
    int64_t start = LENGTH_OFFSET + (version == 1 ? 2 : 4), length = 0;
    for (int64_t i = start - 1; start <= size && i >= LENGTH_OFFSET; i--)
        length = length << 8 | bytes[i];
    if (length > OLK_NPY_MAX_TEXT)
        return olk_error_set(error, OLK_ERROR_PARSE,
                             "%s has an npy header of %" PRId64 " bytes; the limit is %d", path, length,
                             OLK_NPY_MAX_TEXT);
    if (start + length > size)
        return olk_error_set(error, OLK_ERROR_PARSE,
                             "%s is truncated: its %" PRId64 " bytes end in the header", path, size);
    memcpy(text, bytes + start, length);
    text[length] = '\0';
    *data_offset = start + length;
    return OLK_OK;
}

olk_status olk_npy_read_header(const char *path, const unsigned char *bytes, int64_t size,
                               olk_npy_header *header, olk_error *error) {
    char text[OLK_NPY_MAX_TEXT + 1] = "";
    *header = (olk_npy_header){.elements = -1};
    olk_status status = read_text(path, bytes, size, text, &header->data_offset, error);
    if (status != OLK_OK)
        return status;
    if (parse_header(text, header))
        header->type = type_in(header->descr);
    else if (!header->structured)
        return olk_error_set(error, OLK_ERROR_PARSE, "%s has an npy header that is damaged", path);
    return OLK_OK;
}

olk_status olk_npy_check_size(const char *path, const olk_npy_header *header, int64_t size, const char *noun,
                              olk_error *error) {
    int64_t needed, available = size - header->data_offset;
    bool is_truncated =
        __builtin_mul_overflow(header->elements, header->type.width, &needed) || needed > available;
    if (!is_truncated && needed == available)
        return OLK_OK;
    return olk_error_set(error, OLK_ERROR_PARSE,
                         "%s %s: its header declares %" PRId64 " %s of %d bytes, and %" PRId64
                         " bytes follow",
                         path, is_truncated ? "is truncated" : "has more than its first array",
                         header->elements, noun, header->type.width, available);
}

static const char *describe_non_integers(const char *descr) {
    char code = descr[strspn(descr, "<>|=")];
    if (code == 'f')
        return "floats";
    return code == 'O' ? "pickled objects" : "values";
}

olk_status olk_npy_find_ids(const char *path, const unsigned char *bytes, int64_t size, olk_id_array *ids,
                            olk_error *error) {
    olk_npy_header header;
    olk_status status = olk_npy_read_header(path, bytes, size, &header, error);
    if (status != OLK_OK)
        return status;
    if (header.structured)
        return olk_error_set(error, OLK_ERROR_PARSE, "%s describes records, and token ids are plain integers",
                             path);
    const olk_element_type type = header.type;
    if (type.kind != OLK_KIND_SIGNED && type.kind != OLK_KIND_UNSIGNED)
        return olk_error_set(error, OLK_ERROR_DTYPE,
                             "%s holds %s of dtype '%s', and token ids are integers: save them as one array "
                             "of uint16 or int32",
                             path, describe_non_integers(header.descr), header.descr);
    /* The rows of a matrix might be padded examples, which joining them would silently corrupt. With only one
     * axis longer than 1, C order and Fortran order are the same. */
    if (header.long_axes > 1)
        return olk_error_set(error, OLK_ERROR_SHAPE,
                             "%s has shape %s, and token ids must be one sequence: to join its rows, save "
                             "array.reshape(-1)",
                             path, header.shape_text);
    status = olk_npy_check_size(path, &header, size, "ids", error);
    if (status == OLK_OK)
        *ids = (olk_id_array){.offset = header.data_offset,
                              .count = header.elements,
                              .width = type.width,
                              .is_signed = type.kind == OLK_KIND_SIGNED,
                              .big_endian = type.big_endian};
    return status;
}

int olk_npy_make_header(char header[OLK_NPY_HEADER_ROOM], olk_element_type type, olk_shape shape) {
    const int start = LENGTH_OFFSET + 2;
    int used = start + sprintf(header + start, "{'descr': '<%c%d', 'fortran_order': False, 'shape': (",
                               kind_letters[type.kind], type.width);
    for (int i = 0; i < shape.dims; i++)
        used += sprintf(header + used, "%s%" PRId64, i ? ", " : "", shape.size[i]);
    used += sprintf(header + used, "%s), }", shape.dims == 1 ? "," : "");
    int size = (used / DATA_ALIGNMENT + 1) * DATA_ALIGNMENT;
    memset(header + used, ' ', size - used);
    header[size - 1] = '\n';
    memcpy(header, OLK_NPY_SIGNATURE,
           VERSION_OFFSET); /* The version is 1.0, and the text's length is a little-endian uint16. */
    const uint8_t version_and_length[] = {1, 0, (uint8_t)(size - start), 0};
    memcpy(header + VERSION_OFFSET, version_and_length, sizeof version_and_length);
    return size;
}
