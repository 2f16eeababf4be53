/* What the parts that open a dataset together tell each other, all through the caller's sum. Without one,
 * these do nothing. */
#ifndef OLK_IO_DATASET_COLLECTIVES_H
#define OLK_IO_DATASET_COLLECTIVES_H

#include "io/fs/mapping.h"
#include "oarlock/dataset.h"

bool olk_team_exists(const olk_dataset_options *options);

/* Gives all parts each of `words` 8-byte values, which one has set and the others have left 0. */
olk_status olk_team_pool(const olk_dataset_options *options, void *values, int64_t words, olk_error *error);

/* Replaces the values by part 0's. */
olk_status olk_team_take_firsts(const olk_dataset_options *options, void *values, int64_t words,
                                olk_error *error);

/* Returns OLK_OK if every part's `status` is; or else, on all of them, the error whose `place` is lowest. */
olk_status olk_team_agree(const olk_dataset_options *options, olk_status status, int64_t place,
                          olk_error *error);

/* One part has mapped a file of `size` bytes, and the others' zeroed `file` becomes a nameless copy. */
olk_status olk_team_copy(const olk_dataset_options *options, olk_mapping *file, int64_t size,
                         olk_error *error);

#endif
