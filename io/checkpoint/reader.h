/* An open checkpoint, for the library's own use. */
#ifndef OLK_IO_CHECKPOINT_READER_H
#define OLK_IO_CHECKPOINT_READER_H

#include "io/checkpoint/format.h"
#include "oarlock/checkpoint.h"
#include "oarlock/safetensors.h"

/* Strings belong to the manifest. */
typedef struct olk_saved_piece {
    int shard;
    olk_box box;
    const char *checksums[OLK_ARRAYS];
} olk_saved_piece;

typedef struct olk_saved_tensor {
    const char *name;
    olk_shape shape;
    bool is_parameter;
    olk_array_set arrays;
    int64_t updates;
    olk_saved_piece *pieces;
    int piece_count;
} olk_saved_tensor;

/* A change of layout reads a few neighbouring pieces by turns, each from another shard. */
#define OLK_CACHED_PIECES 8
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
        const olk_saved_piece *piece;
        olk_array array;
        float *values;
    } cached[OLK_CACHED_PIECES];
    int next_cached;
};

/* Checks a manifest's text, and fills in all above `shards`. */
olk_status olk_manifest_parse(olk_checkpoint *checkpoint, const char *text, int64_t bytes, olk_error *error);

/* NULL, with the error, unless there is a tensor of that name and shape. */
const olk_saved_tensor *olk_checkpoint_find(const olk_checkpoint *checkpoint, const char *name,
                                            olk_shape shape, olk_error *error);

/* Fills `values` with a box of one of a tensor's arrays. */
olk_status olk_checkpoint_read_box(olk_checkpoint *checkpoint, const olk_saved_tensor *tensor,
                                   olk_array array, const olk_box *box, float *values, olk_error *error);

#endif
