/* One mapped file, seen as an array of token ids. */
#ifndef OLK_IO_TOKEN_FILE_H
#define OLK_IO_TOKEN_FILE_H

#include "oarlock/error.h"

/* Where a file's integers lie, and how they are stored. They need not be aligned. */
typedef struct olk_id_layout {
    int64_t offset;
    int64_t count;
    int width; /* 1, 2, 4 or 8 bytes */
    bool is_signed;
    bool big_endian;
} olk_id_layout;

typedef struct olk_token_file {
    char *path;
    unsigned char *bytes; /* NULL for an empty file */
    int64_t size;
    olk_id_layout ids;
    bool is_text;
} olk_token_file;

/* Fills a zeroed `file`, which the caller closes even after a failure. */
olk_status olk_token_file_open(olk_token_file *file, const char *path, bool text_as_bytes, olk_error *error);
void olk_token_file_close(olk_token_file *file);

/* Copies `count` ids from index `first`. One outside the vocabulary is an error that gives its place. */
olk_status olk_token_file_read(const olk_token_file *file, int64_t first, int64_t count, int64_t vocabulary,
                               int32_t *ids, olk_error *error);

/* Looks for the same error without keeping the ids, or their pages. */
olk_status olk_token_file_check(const olk_token_file *file, int64_t first, int64_t count, int64_t vocabulary,
                                olk_progress progress, olk_error *error);

#endif
