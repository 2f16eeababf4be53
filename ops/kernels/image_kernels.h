/* The kernels that slide a window over images. What ops/kernels/kernels.h says of all kernels holds here. */
#ifndef OLK_OPS_KERNELS_IMAGE_KERNELS_H
#define OLK_OPS_KERNELS_IMAGE_KERNELS_H

#include "runtime/device/device.h"

/* A window's way along one side of an image. At place p, tap t lies on pixel p * stride - padding + t *
 * dilation, which is padding unless it is in [0, length). */
typedef struct olk_axis_geometry {
    int64_t input_size, kernel_size, stride, padding, dilation, output_size;
} olk_axis_geometry;

/* Places are numbered row-major, and so are a window's taps. */
typedef struct olk_image_geometry {
    olk_axis_geometry vertical, horizontal;
} olk_image_geometry;

/* A run of the window's places, in each of some images [rows, channels, height, width]. Unfolded, it is the
 * matrix [channels, taps][rows, places] of what each tap lies on at each place. */
typedef struct olk_image_tile {
    int64_t batch_size, channels, first_position, positions;
    olk_image_geometry geometry;
} olk_image_tile;

/* im2col. Padding is zero. */
typedef struct olk_unfold_args {
    olk_dtype dtype;
    void *unfolded;
    const void *images;
    olk_image_tile tile;
} olk_unfold_args;

/* col2im: adds each element to the pixel that it would be unfolded from. */
typedef struct olk_fold_args {
    float *images;
    const float *unfolded;
    olk_image_tile tile;
} olk_fold_args;

typedef enum olk_pooling {
    OLK_POOL_MAX,
    OLK_POOL_AVERAGE,
    OLK_POOL_AVERAGE_WITHOUT_PADDING /* which does not count the padding */
} olk_pooling;

/* Pools each of `planes` images of one channel. The dilation is 1, and every window has a pixel. */
typedef struct olk_pooling_args {
    olk_dtype dtype;
    olk_pooling kind;
    void *out;
    int32_t *argmax; /* an output, or NULL: the pixel of its plane that each maximum is */
    const void *input;
    int64_t planes;
    olk_image_geometry geometry;
} olk_pooling_args;

/* Sets d_input. Only a maximum has `argmax`. */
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

/* Which of a convolution's arrays is found from the other two. Backward, the output is its gradient, and so
 * is the result. */
typedef enum olk_convolution_pass {
    OLK_CONV_FORWARD,         /* sets it, and adds `bias` unless that is NULL */
    OLK_CONV_BACKWARD_DATA,   /* sets it */
    OLK_CONV_BACKWARD_WEIGHTS /* adds to it, in f32 */
} olk_convolution_pass;

typedef struct olk_convolution_sizes {
    int64_t batch_size, channels, out_channels, groups;
    olk_image_geometry geometry;
} olk_convolution_sizes;

/* A library's convolution, which a back end need not have. It is launched only if its scratch function is
 * there and returns more than 0, and the core otherwise unfolds the images and multiplies. */
typedef struct olk_convolve_args {
    olk_dtype dtype;
    olk_convolution_pass pass;
    void *input, *weight, *output;
    const void *bias;
    olk_convolution_sizes sizes;
} olk_convolve_args;

#define OLK_OPTIONAL_KERNELS(X) X(convolve)

#endif
