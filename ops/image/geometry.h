/* What convolution and pooling share: checking a kernel size, stride, padding and dilation against the
 * images, and saving that geometry on the tape. */
#ifndef OLK_OPS_IMAGE_GEOMETRY_H
#define OLK_OPS_IMAGE_GEOMETRY_H

#include "ops/kernels/image_kernels.h"
#include "runtime/tensor/tape.h"

/* The dimensions of NCHW images. */
enum {
    OLK_BATCH,
    OLK_CHANNELS,
    OLK_HEIGHT,
    OLK_WIDTH
};

/* Reads an f32 or bf16 operand with those four dimensions. */
olk_value olk_images(const olk_call *call, olk_tensor *tensor);

/* Checks a caller's {height, width}. The upper limit keeps all arithmetic on pixels within 64 bits. */
bool olk_check_pair(const olk_call *call, const int64_t pair[2], const char *name, int64_t least);

/* Returns the geometry for checked pairs, and fails if the output would be empty. With `ceil_mode` there is
 * one more output position, which overhangs the padding, provided that it starts before the padding does. */
olk_image_geometry olk_image_geometry_of(const olk_call *call, const olk_value *images,
                                         const int64_t kernel_size[2], const int64_t stride[2],
                                         const int64_t padding[2], const int64_t dilation[2], bool ceil_mode);

/* These return the number of elements in one filter, and in one output plane. */
int64_t olk_kernel_taps(const olk_image_geometry *geometry);
int64_t olk_output_positions(const olk_image_geometry *geometry);

/* Records a node as olk_tape_record does, with a geometry that its backward function can read. */
void olk_record_with_geometry(const olk_call *call, olk_node node, const olk_image_geometry *geometry,
                              olk_value *output);
olk_image_geometry olk_recorded_geometry(const olk_node *node);

#endif
