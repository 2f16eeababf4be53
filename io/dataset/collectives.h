/* The collectives of ranks that open a dataset together. All are built on the one sum that the caller
 * provides in `options->sum`, so that io/ needs no job. Without that sum they do nothing. */
#ifndef OLK_IO_DATASET_COLLECTIVES_H
#define OLK_IO_DATASET_COLLECTIVES_H

#include "io/fs/mapping.h"
#include "oarlock/dataset.h"

bool olk_opens_collectively(const olk_dataset_options *options);

/* Sums `words` 8-byte values over the ranks. Callers use it to all-gather: one rank sets each value, and the
 * others leave it 0. */
olk_status olk_data_all_reduce(const olk_dataset_options *options, void *values, int64_t words,
                               olk_error *error);

/* Replaces `words` 8-byte values by rank 0's. */
olk_status olk_data_broadcast(const olk_dataset_options *options, void *values, int64_t words,
                              olk_error *error);

/* Returns OLK_OK if every rank's `status` is OLK_OK. Otherwise all ranks get the error with the lowest
 * `chunk`, which is the one that a single rank would have met first. */
olk_status olk_data_agree(const olk_dataset_options *options, olk_status status, int64_t chunk,
                          olk_error *error);

/* One rank has mapped a file of `size` bytes. On the others, the zeroed `file` becomes an anonymous copy of
 * it. */
olk_status olk_data_broadcast_file(const olk_dataset_options *options, olk_mapping *file, int64_t size,
                                   olk_error *error);

#endif
