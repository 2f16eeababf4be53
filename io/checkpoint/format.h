/* What writing and reading a checkpoint share. docs/reference/checkpoints.md describes the format. */
#ifndef OLK_IO_CHECKPOINT_FORMAT_H
#define OLK_IO_CHECKPOINT_FORMAT_H

#include <jansson.h>
#include <limits.h>

#include "io/checkpoint/slice.h"
#include "io/formats/safetensors_format.h"
#include "io/fs/checksum.h"
#include "runtime/fs/folder.h"

#define OLK_CHECKPOINT_FORMAT "oarlock-checkpoint"
#define OLK_CHECKPOINT_VERSION 1
#define OLK_MANIFEST_FILE "manifest.json"
#define OLK_MANIFEST_CHECKSUM_FILE "manifest.xxh3"
#define OLK_SHARD_FILE "shard-%05d.safetensors"
#define OLK_MAX_MANIFEST_BYTES ((int64_t)512 << 20)
/* Leaves room in a path for the names inside. */
#define OLK_MAX_CHECKPOINT_PATH (PATH_MAX - NAME_MAX - 16)

/* A chunk has its values and then any of the optimizer's state, in this order. The state's names in the files
 * are "means", "variances" and "velocities". */
typedef enum olk_array {
    OLK_ARRAY_VALUES,
    OLK_ARRAY_EXP_AVG,
    OLK_ARRAY_EXP_AVG_SQ,
    OLK_ARRAY_MOMENTUM,
    OLK_ARRAYS
} olk_array;
extern const char *const olk_array_names[OLK_ARRAYS];

/* A bit mask of olk_array values. */
typedef unsigned olk_array_set;
#define OLK_ONLY_VALUES (1u << OLK_ARRAY_VALUES)
#define OLK_WITH_MOMENTS (OLK_ONLY_VALUES | 1u << OLK_ARRAY_EXP_AVG | 1u << OLK_ARRAY_EXP_AVG_SQ)
// NOLINTBEGIN(bugprone-macro-parentheses)
#define OLK_FOR_EACH_ARRAY(array, set)                                                                       \
    for (olk_array_set olk_left = (set) & ((1u << OLK_ARRAYS) - 1), array;                                   \
         olk_left && (array = (unsigned)__builtin_ctz(olk_left), true); olk_left &= olk_left - 1)
// NOLINTEND(bugprone-macro-parentheses)

/* Checks a checkpoint's path, and copies it without any trailing slash. */
olk_status olk_checkpoint_path(olk_path *path, const char *folder, olk_error *error);

/* Returns an array's name in its shard file, which the caller frees, or NULL if memory has run out. */
char *olk_array_key(const char *tensor, const olk_tensor_slice *chunk, olk_array array);

#endif
