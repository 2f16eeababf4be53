/* An open checkpoint, as the library's loading code sees it. */
#ifndef OLK_IO_CHECKPOINT_READER_H
#define OLK_IO_CHECKPOINT_READER_H

#include "io/checkpoint/format.h"
#include "oarlock/checkpoint.h"
#include "oarlock/safetensors.h"

/* The strings in these two structs belong to the manifest. */
typedef struct olk_saved_chunk {
    int shard;
    olk_tensor_slice slice;
    const char *checksums[OLK_ARRAYS];
} olk_saved_chunk;

typedef struct olk_saved_tensor {
    const char *name;
    olk_shape shape;
    bool is_parameter;
    olk_array_set arrays;
    int64_t updates;
    olk_saved_chunk *chunks;
    int chunk_count;
} olk_saved_tensor;

/* Loading into another parallel layout alternates among a few neighbouring chunks, each from a different
 * shard. */
#define OLK_CACHED_CHUNKS 8
#define OLK_OPEN_SHARDS 16

struct olk_checkpoint {
    olk_path folder;
    json_t *manifest; /* once checked, each tensor's entry also has its "index" */
    int64_t step;
    uint64_t seed;
    const char *optimizer; /* "" if none was saved */
    const char *state;
    olk_saved_tensor *tensors;
    int tensor_count;

    struct {
        int number;
        olk_safetensors *file;
    } shards[OLK_OPEN_SHARDS];
    struct {
        const olk_saved_chunk *chunk;
        olk_array array;
        float *values;
    } cached[OLK_CACHED_CHUNKS];
    int next_cached;
};

/* Checks a manifest's text, and fills in the members above `shards`. */
olk_status olk_manifest_parse(olk_checkpoint *checkpoint, const char *text, int64_t bytes, olk_error *error);

/* Returns the tensor of that name and shape, or NULL with an error. */
const olk_saved_tensor *olk_checkpoint_find(const olk_checkpoint *checkpoint, const char *name,
                                            olk_shape shape, olk_error *error);

/* Fills `values` with a slice of one of a tensor's arrays. */
olk_status olk_checkpoint_read_slice(olk_checkpoint *checkpoint, const olk_saved_tensor *tensor,
                                     olk_array array, const olk_tensor_slice *slice, float *values,
                                     olk_error *error);

#endif
