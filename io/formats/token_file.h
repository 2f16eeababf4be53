/* A mapped data file, seen as an array of token ids or, for text and records, of bytes. */
#ifndef OLK_IO_FORMATS_TOKEN_FILE_H
#define OLK_IO_FORMATS_TOKEN_FILE_H

#include "io/fs/mapping.h"

/* Where a file's integers lie, and how they are stored. They need not be aligned. */
typedef struct olk_id_array {
    int64_t offset;
    int64_t count;
    int width; /* 1, 2, 4 or 8 bytes */
    bool is_signed;
    bool big_endian;
} olk_id_array;

typedef enum olk_data_kind {
    OLK_DATA_IDS,
    OLK_DATA_TEXT,
    OLK_DATA_RECORDS
} olk_data_kind;

typedef struct olk_token_file {
    olk_mapping map;  /* for a Megatron pair, the .bin */
    olk_id_array ids; /* for text and records, the bytes after any byte-order mark */
    olk_data_kind kind;
    bool has_index;   /* it is a Megatron pair */
    bool is_misnamed; /* it has records, and its name does not say so */
} olk_token_file;

/* Finds a file's format, and fills a zeroed `file`. With `lenient`, only its name tells text from records.
 * The caller closes its mapping even after a failure. */
olk_status olk_token_file_open(olk_token_file *file, const char *path, bool lenient, olk_progress progress,
                               olk_error *error);

/* Copies `count` ids from index `first`. An id outside the vocabulary is an error, which gives its offset. */
olk_status olk_token_file_read(const olk_token_file *file, int64_t first, int64_t count, int64_t vocabulary,
                               int32_t *ids, olk_error *error);

/* Looks for the same error without keeping the ids. */
olk_status olk_token_file_check(const olk_token_file *file, int64_t first, int64_t count, int64_t vocabulary,
                                olk_error *error);

#endif
