/* A folder's safetensors files, matched to a tensor map. */
#ifndef OLK_MODELS_HF_WEIGHTS_H
#define OLK_MODELS_HF_WEIGHTS_H

#include <stdio.h>

#include "models/hf/tensor_map.h"
#include "oarlock/safetensors.h"

/* What a file's metadata says of its content. Its device is left out, since hosts number
 * those differently. */
typedef struct olk_file_stamp {
    int64_t inode, size, modified[2], changed[2];
} olk_file_stamp;

typedef struct olk_lm_weights_file {
    char *path;
    olk_safetensors *tensors;
    FILE *watched;        /* for its stamp */
    olk_file_stamp stamp; /* when it was opened */
    bool was_new;         /* it had just been written, so another write might not change the stamp */
} olk_lm_weights_file;

typedef struct olk_lm_stored {
    const olk_lm_weights_file *file;
    int index;
} olk_lm_stored;

typedef struct olk_lm_weights {
    olk_lm_weights_file *files;
    int file_count;
    olk_lm_stored *stored; /* one for each tensor of the tensor map */
} olk_lm_weights;

/* Opens the one file, or those that the index names, and checks that they hold the tensor map's tensors and
 * no others. `weights` starts zeroed, and the caller closes it even after a failure. */
olk_status olk_lm_weights_open(olk_lm_weights *weights, const char *folder, const olk_lm_config *config,
                               const olk_lm_tensor_map *map, olk_progress progress, olk_error *error);
void olk_lm_weights_close(olk_lm_weights *weights);

/* Whether the file may have been written since it was opened. A new name or mode counts too. */
bool olk_lm_weights_file_touched(const olk_lm_weights_file *file);

/* The dtype that a safetensors type rounds to. F64 is read as f32. */
olk_dtype olk_lm_dtype_of(const char *stored_type);

/* The value after it has been stored as f32, bf16 or f16. */
float olk_lm_round_to(olk_dtype dtype, float value);

/* Reads a slice of the tensor map's `index`-th tensor into the buffer's `values`. */
olk_status olk_lm_weights_read(const olk_lm_weights *weights, int index, const olk_lm_slice *slice,
                               olk_lm_slice_buffer *buffer, olk_error *error);

#endif
