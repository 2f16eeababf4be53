#include "io/npy.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    VERSION_OFFSET = 6,
    LENGTH_OFFSET = 8,
    MAX_HEADER = 10000 /* as in numpy.load */
};

typedef struct npy_header {
    char descr[32];
    int64_t elements;  /* -1 until the shape is read */
    int long_axes;     /* those of more than one element */
    const char *shape; /* its text, for messages */
    int shape_length;
    bool has_order;
} npy_header;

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

static bool take_shape(const char **cursor, npy_header *header) {
    if (!take(cursor, "("))
        return false;
    header->shape = *cursor - 1;
    header->elements = 1;
    while (!take(cursor, ")")) {
        char *end;
        errno = 0;
        int64_t size = strtoll(*cursor, &end, 10);
        if (end == *cursor || errno != 0 || size < 0 ||
            __builtin_mul_overflow(header->elements, size, &header->elements))
            return false;
        header->long_axes += size > 1;
        *cursor = end;
        take(cursor, "L"); /* as Python 2 wrote long integers */
        if (!take(cursor, ",") && **cursor != ')')
            return false;
    }
    header->shape_length = (int)(*cursor - header->shape);
    return true;
}

static bool take_item(const char **cursor, npy_header *header) {
    char key[16];
    if (!take_string(cursor, key, sizeof key) || !take(cursor, ":"))
        return false;
    if (strcmp(key, "descr") == 0)
        return take_string(cursor, header->descr, sizeof header->descr);
    if (strcmp(key, "shape") == 0)
        return take_shape(cursor, header);
    /* With one long axis, both orders are the same. */
    header->has_order = strcmp(key, "fortran_order") == 0 && (take(cursor, "True") || take(cursor, "False"));
    return header->has_order;
}

static bool parse_header(const char *cursor, npy_header *header) {
    if (!take(&cursor, "{"))
        return false;
    while (!take(&cursor, "}"))
        if (!take_item(&cursor, header) || (!take(&cursor, ",") && *cursor != '}'))
            return false;
    return header->descr[0] && header->elements >= 0 && header->has_order;
}

static olk_status read_descr(const char *path, const char *descr, olk_id_layout *ids, olk_error *error) {
    const char *code = descr + strspn(descr, "<>|=");
    if ((code[0] != 'i' && code[0] != 'u') || strlen(code) != 2 || !strchr("1248", code[1])) {
        const char *held = code[0] == 'f' ? "floats" : code[0] == 'O' ? "pickled objects" : "values";
        return olk_error_set(error, OLK_ERROR_DTYPE,
                             "%s holds %s of dtype '%s', and token ids are integers: save them as one array "
                             "of uint16 or int32",
                             path, held, descr);
    }
    ids->width = code[1] - '0';
    ids->is_signed = code[0] == 'i';
    ids->big_endian = descr[0] == '>';
    return OLK_OK;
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
    if (length > MAX_HEADER)
        return olk_error_set(error, OLK_ERROR_PARSE,
                             "%s has an npy header of %" PRId64 " bytes; the limit is %d", path, length,
                             MAX_HEADER);
    if (start + length > size)
        return olk_error_set(error, OLK_ERROR_PARSE,
                             "%s is cut short: its %" PRId64 " bytes end in the header", path, size);
    memcpy(text, bytes + start, length);
    text[length] = '\0';
    *data_offset = start + length;
    return OLK_OK;
}

olk_status olk_npy_find_ids(const char *path, const unsigned char *bytes, int64_t size, olk_id_layout *ids,
                            olk_error *error) {
    char text[MAX_HEADER + 1] = "";
    olk_status status = read_text(path, bytes, size, text, &ids->offset, error);
    if (status != OLK_OK)
        return status;
    npy_header header = {.elements = -1};
    if (!parse_header(text, &header))
        return olk_error_set(
            error, OLK_ERROR_PARSE,
            "%s has an npy header that is damaged, or describes records and not plain integers", path);
    status = read_descr(path, header.descr, ids, error);
    if (status != OLK_OK)
        return status;
    /* Its rows might be padded examples, which joining would silently turn into something else. */
    if (header.long_axes > 1)
        return olk_error_set(error, OLK_ERROR_SHAPE,
                             "%s has shape %.*s, and token ids must be one sequence: to join its rows, save "
                             "array.reshape(-1)",
                             path, header.shape_length, header.shape);
    int64_t needed, available = size - ids->offset;
    bool cut = __builtin_mul_overflow(header.elements, ids->width, &needed) || needed > available;
    if (cut || needed != available)
        return olk_error_set(
            error, OLK_ERROR_PARSE,
            "%s %s: its header declares %" PRId64 " ids of %d bytes, and %" PRId64 " bytes follow", path,
            cut ? "is cut short" : "has more than its first array", header.elements, ids->width, available);
    ids->count = header.elements;
    return OLK_OK;
}

void olk_npy_make_header(char header[OLK_NPY_HEADER_SIZE], int width, int64_t count) {
    const int start = LENGTH_OFFSET + 2, length = OLK_NPY_HEADER_SIZE - start;
    memset(header, ' ', OLK_NPY_HEADER_SIZE);
    int used = snprintf(header, OLK_NPY_HEADER_SIZE,
                        OLK_NPY_SIGNATURE
                        "%c%c%c%c{'descr': '<u%d', 'fortran_order': False, 'shape': (%" PRId64 ",), }",
                        1, 0, length, 0, width, count);
    header[used] = ' ';
    header[OLK_NPY_HEADER_SIZE - 1] = '\n';
}
