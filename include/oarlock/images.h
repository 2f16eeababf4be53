/* Differentiable operations on images, which are [batch, channels, height, width] (NCHW). What ops.h says of
 * its operations holds here too. Each pair in the options is {height, width}, and the results are
 * PyTorch's. */
#ifndef OARLOCK_IMAGES_H
#define OARLOCK_IMAGES_H

#include "oarlock/tensor.h"

/* For olk_conv2d. */
typedef struct olk_conv2d_options {
    size_t size;
    int64_t stride[2];   /* 0 means 1 */
    int64_t padding[2];  /* zeros on each side */
    int64_t dilation[2]; /* the spacing of the kernel's taps; 0 means 1 */
    int64_t groups;      /* each group of outputs sees its own group of channels; 0 means 1 */
} olk_conv2d_options;
#define OLK_CONV2D_OPTIONS_INIT OLK_INIT(olk_conv2d_options)

/* Cross-correlates the input with weight [outputs, channels / groups, kernel height, kernel width], as
 * PyTorch's conv2d does, and adds bias [outputs]. The result is [batch, outputs, ...], and each of its sides
 * is (side + 2 * padding - dilation * (kernel - 1) - 1) / stride + 1. The kernel must fit in the padded
 * input. `bias` and `options` may be NULL. */
#define olk_conv2d(...) olk_conv2d_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_conv2d_at(OLK_SITE, olk_tensor *input, olk_tensor *weight, olk_tensor *bias,
                                  const olk_conv2d_options *options);

/* For either kind of pooling. */
typedef struct olk_pool2d_options {
    size_t size;
    int64_t stride[2];    /* 0 means the kernel size */
    int64_t padding[2];   /* on each side; at most half of the kernel size */
    bool round_up;        /* keeps a last region that overhangs the input, as PyTorch's ceil_mode */
    bool exclude_padding; /* an average leaves out the padding: count_include_pad=False */
} olk_pool2d_options;
#define OLK_POOL2D_OPTIONS_INIT OLK_INIT(olk_pool2d_options)

/* Max pooling with a kernel size of `height` by `width`. A region that has a NaN gives NaN. Of equal elements
 * the first gets the gradient. Padding never wins. `options` may be NULL. */
#define olk_max_pool2d(...) olk_max_pool2d_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_max_pool2d_at(OLK_SITE, olk_tensor *input, int64_t height, int64_t width,
                                      const olk_pool2d_options *options);

/* Average pooling with a kernel size of `height` by `width`. `options` may be NULL. */
#define olk_average_pool2d(...) olk_average_pool2d_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_average_pool2d_at(OLK_SITE, olk_tensor *input, int64_t height, int64_t width,
                                          const olk_pool2d_options *options);

#endif
