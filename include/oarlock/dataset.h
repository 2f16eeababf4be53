/* Files of tokens, cut into rows. Everything here is local and needs no job. */
#ifndef OARLOCK_DATASET_H
#define OARLOCK_DATASET_H

#include "oarlock/error.h"

typedef struct olk_dataset olk_dataset;

typedef struct olk_dataset_options {
    size_t size;
    int64_t seq_len;    /* row i of a file is its tokens i * seq_len to (i + 1) * seq_len, both included */
    int64_t vocabulary; /* an id at or beyond this is an error */
    uint64_t seed;
    bool shuffle;       /* each pass is a new permutation of all rows, from the seed alone */
    bool text_as_bytes; /* without this, text files are refused */
    int check_part;     /* opening checks the ids in this one of `check_parts` parts (0 meaning 1) of each */
    int check_parts;    /* file, so that ranks can share the work */
    olk_progress progress; /* used only while opening */
} olk_dataset_options;
#define OLK_DATASET_OPTIONS_INIT                                                                             \
    { .size = sizeof(olk_dataset_options) }

/* Maps `.npy` files of integer ids, and text files. Returns a dataset that the caller closes, or NULL.
 * The files must not shrink while it is open. */
OLK_API olk_dataset *olk_dataset_open(const char *const *paths, int count, const olk_dataset_options *options,
                                      olk_error *error);
OLK_API void olk_dataset_close(olk_dataset *dataset);

/* Totals over all files. There is at least one row. */
OLK_API int64_t olk_dataset_tokens(const olk_dataset *dataset);
OLK_API int64_t olk_dataset_rows(const olk_dataset *dataset);
/* A hash of the data, which is the same on any ranks and wherever the files lie. */
OLK_API uint64_t olk_dataset_fingerprint(const olk_dataset *dataset);
/* How many of the files are shorter than one row, and so are never read. */
OLK_API int olk_dataset_short_files(const olk_dataset *dataset);
/* Whether any of the files is text, read as bytes. */
OLK_API bool olk_dataset_has_text(const olk_dataset *dataset);

/* Fills `tokens` and `labels`, each [count, seq_len], with rows `first` onward of the endless sequence of
 * passes over the data. */
OLK_API olk_status olk_dataset_read(const olk_dataset *dataset, int64_t first, int64_t count, int32_t *tokens,
                                    int32_t *labels, olk_error *error);

#endif
