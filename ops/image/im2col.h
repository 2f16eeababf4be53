/* Runs one pass of a convolution in bounded temporary memory, through the back end's library or through
 * im2col and matmuls. */
#ifndef OLK_OPS_IMAGE_IM2COL_H
#define OLK_OPS_IMAGE_IM2COL_H

#include "ops/kernels/image_kernels.h"
#include "runtime/tensor/value.h"

/* The operands, as in olk_convolve_args. The values are dense and not empty, and `bias` may be absent. */
typedef struct olk_convolution {
    olk_convolution_pass pass;
    olk_value input, weight, output, bias;
    olk_image_geometry geometry;
} olk_convolution;

void olk_convolve(const olk_call *call, const olk_convolution *convolution);

#endif
