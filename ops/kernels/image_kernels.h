/* The arguments of the convolution and pooling kernels, on NCHW images. The conventions at the top of
 * ops/kernels/kernels.h apply. */
#ifndef OLK_OPS_KERNELS_IMAGE_KERNELS_H
#define OLK_OPS_KERNELS_IMAGE_KERNELS_H

#include "runtime/device/device.h"

/* The geometry of a convolution or pooling along one spatial axis. A tap is one element of the filter. At
 * output position p, tap t reads pixel p * stride - padding + t * dilation, which is padding unless it is in
 * [0, input_size). */
typedef struct olk_axis_geometry {
    int64_t input_size, kernel_size, stride, padding, dilation, output_size;
} olk_axis_geometry;

/* Both spatial axes. Output positions are numbered row-major, and so are a filter's taps. */
typedef struct olk_image_geometry {
    olk_axis_geometry vertical, horizontal;
} olk_image_geometry;

/* A range of output positions, in each of a batch of images [batch_size, channels, height, width]. im2col
 * unfolds it into the matrix [channels * taps, batch_size * positions], which holds the pixel under each tap
 * at each position. */
typedef struct olk_image_tile {
    int64_t batch_size, channels, first_position, positions;
    olk_image_geometry geometry;
} olk_image_tile;

/* im2col, as in torch.nn.Unfold. Padding reads as zero. */
typedef struct olk_unfold_args {
    olk_dtype dtype;
    void *unfolded;
    const void *images;
    olk_image_tile tile;
} olk_unfold_args;

/* col2im, as in torch.nn.Fold: adds each element to the pixel that im2col would take it from. */
typedef struct olk_fold_args {
    float *images;
    const float *unfolded;
    olk_image_tile tile;
} olk_fold_args;

typedef enum olk_pooling {
    OLK_POOL_MAX,
    OLK_POOL_AVERAGE,
    OLK_POOL_AVERAGE_WITHOUT_PADDING /* count_include_pad=False, in PyTorch's terms */
} olk_pooling;

/* Pools each of `planes` single-channel images. The dilation is 1, and every receptive field contains at
 * least one pixel. */
typedef struct olk_pooling_args {
    olk_dtype dtype;
    olk_pooling kind;
    void *out;
    int32_t *argmax; /* an output, or NULL: the index of each maximum in its plane */
    const void *input;
    int64_t planes;
    olk_image_geometry geometry;
} olk_pooling_args;

/* Sets d_input. Only max pooling has `argmax`. */
typedef struct olk_pooling_backward_args {
    olk_dtype dtype;
    olk_pooling kind;
    void *d_input;
    const void *d_out;
    const int32_t *argmax;
    int64_t planes;
    olk_image_geometry geometry;
} olk_pooling_backward_args;

#define OLK_IMAGE_KERNELS(X) X(unfold) X(fold) X(pooling) X(pooling_backward)

/* Each pass computes one of a convolution's three arrays from the other two. In the backward passes, `output`
 * holds the output's gradient, and the result is a gradient too. */
typedef enum olk_convolution_pass {
    OLK_CONV_FORWARD,         /* sets `output`, and adds `bias` unless that is NULL */
    OLK_CONV_BACKWARD_DATA,   /* sets `input` */
    OLK_CONV_BACKWARD_WEIGHTS /* adds to `weight`, in f32 */
} olk_convolution_pass;

typedef struct olk_convolution_sizes {
    int64_t batch_size, channels, out_channels, groups;
    olk_image_geometry geometry;
} olk_convolution_sizes;

/* A library's convolution, which is optional in a back end. It is launched only if its scratch function
 * exists and returns more than 0. Otherwise the core uses im2col and a matmul. */
typedef struct olk_convolve_args {
    olk_dtype dtype;
    olk_convolution_pass pass;
    void *input, *weight, *output;
    const void *bias;
    olk_convolution_sizes sizes;
} olk_convolve_args;

#define OLK_OPTIONAL_KERNELS(X) X(convolve)

#endif
