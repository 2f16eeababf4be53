/* Memory-mapped input files, and copying from them safely while other programs may truncate them. */
#ifndef OLK_IO_FS_MAPPING_H
#define OLK_IO_FS_MAPPING_H

#include "oarlock/error.h"

typedef struct olk_mapping {
    char *path;
    unsigned char *bytes; /* NULL for an empty file */
    int64_t size;
    uint64_t device, inode;
    /* A hash of its inode, size and times, which is the same on other hosts if they share the file. */
    uint64_t stamp;
} olk_mapping;

/* These fill a zeroed `file`, which the caller closes even after a failure. The descriptor stays the
 * caller's. */
olk_status olk_mapping_open(olk_mapping *file, const char *path, olk_error *error);
olk_status olk_mapping_from_descriptor(olk_mapping *file, int descriptor, int64_t size, const char *path,
                                       olk_error *error);
/* Unmaps the file, and zeroes `file`. */
void olk_mapping_close(olk_mapping *file);

/* A string literal's bytes, as two arguments. */
#define OLK_SIGNATURE(bytes) bytes, sizeof(bytes) - 1
#define OLK_BYTE_ORDER_MARK "\xef\xbb\xbf"

/* Whether the file has exactly these bytes at `offset`. */
bool olk_mapping_has(const olk_mapping *file, int64_t offset, const char *bytes, size_t size);
/* The size of the UTF-8 byte-order mark at `offset`: 3, or 0 if there is none. */
int olk_mapping_bom_size(const olk_mapping *file, int64_t offset);

bool olk_mapping_is_same_file(const olk_mapping *file, const olk_mapping *other);

/* The pipe that a series of copies on one thread reuses. It starts zeroed, and is closed after the last copy.
 */
typedef struct olk_copier {
    bool is_open;
    int ends[2]; /* of a pipe */
} olk_copier;

void olk_copier_close(olk_copier *copier);

/* Copies bytes out of the mapping. If the file has been truncated, this returns an error, whereas reading
 * `bytes` would raise SIGBUS. `copier` may be NULL for a single copy. */
olk_status olk_mapping_copy(olk_copier *copier, const olk_mapping *file, int64_t offset, int64_t size,
                            void *to, olk_error *error);

/* An OLK_ERROR_IO for a file that no longer holds what it did. */
olk_status olk_mapping_report_change(const olk_mapping *file, olk_error *error);

/* Releases the pages read so far, so that scanning a large file takes little memory. */
void olk_mapping_release(const olk_mapping *file);

#endif
