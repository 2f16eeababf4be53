/* A model's tensors as Hugging Face stores them, and the parameters that each one becomes. The map is derived
 * from the family's tables, and drives loading, export, the checks of a folder and its digests. */
#ifndef OLK_MODELS_HF_TENSOR_MAP_H
#define OLK_MODELS_HF_TENSOR_MAP_H

#include "models/family.h"

enum {
    OLK_LM_NAME_SIZE = 96,
    OLK_LM_MAX_SLICE =
        OLK_LM_MAX_HIDDEN_SIZE /* the most elements that are loaded or saved at once; a row fits */
};

typedef struct olk_lm_tensor {
    char name[OLK_LM_NAME_SIZE];
    int block, module;     /* the block that it belongs to, and its module's index in that block's table */
    bool is_bias;          /* otherwise it is the module's weight */
    int parts;             /* the parameters that lie side by side in it: 1, or 3 for Q, K and V */
    int64_t rows, columns; /* of each parameter; a vector has 0 columns */
    bool transposed;       /* stored as [columns, parts * rows] */
} olk_lm_tensor;

/* The first tensor is the token embedding. The output layer is the last, and is absent if the two
 * are tied. */
typedef struct olk_lm_tensor_map {
    olk_lm_tensor *tensors;
    int count;
} olk_lm_tensor_map;

/* Fills a zeroed map, whose tensors the caller frees. */
olk_status olk_lm_tensor_map_make(const olk_lm_config *config, const olk_lm_tables *tables,
                                  olk_lm_tensor_map *map, olk_error *error);

/* A part's parameter has the tensor's name, followed by .q, .k or .v if the tensor has several parts. */
typedef struct olk_lm_name {
    char text[OLK_LM_NAME_SIZE + 2];
} olk_lm_name;
olk_lm_name olk_lm_parameter_name(const olk_lm_tensor *tensor, int part);

olk_shape olk_lm_parameter_shape(const olk_lm_tensor *tensor);
olk_shape olk_lm_stored_shape(const olk_lm_tensor *tensor);
int64_t olk_lm_parameter_elements(const olk_lm_tensor *tensor);

/* Consecutive elements of one parameter. In the stored tensor they are `runs` runs, which taken as the rows
 * of a matrix are the transpose of the parameter's slice. */
typedef struct olk_lm_slice {
    int part;
    int64_t first, count;
    int64_t runs, run_length;
    int64_t stored_first, stored_stride;
} olk_lm_slice;

/* Advances a slice, which starts zeroed, to the tensor's next one. Returns false after the last. */
bool olk_lm_next_slice(const olk_lm_tensor *tensor, olk_lm_slice *slice);

/* Room for one slice, in both orders. */
typedef struct olk_lm_slice_buffer {
    float values[OLK_LM_MAX_SLICE], stored[OLK_LM_MAX_SLICE];
} olk_lm_slice_buffer;

/* Transposes [rows, columns] to [columns, rows]. */
void olk_lm_transpose(float *to, const float *from, int64_t rows, int64_t columns);

#endif
