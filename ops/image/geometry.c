/* Computes the output size of a convolution or pooling, and saves its geometry for the backward pass. */
#include "ops/image/geometry.h"

#include <stdlib.h>

#include "ops/op.h"

olk_value olk_images(const olk_call *call, olk_tensor *tensor) {
    olk_value images = olk_operand(call, tensor, "input", NULL);
    olk_check_dims(call, &images, "input", 4, 4, "[batch, channels, height, width]");
    return images;
}

bool olk_check_pair(const olk_call *call, const int64_t pair[2], const char *name, int64_t minimum) {
    if (pair[0] < minimum || pair[1] < minimum || pair[0] > INT32_MAX || pair[1] > INT32_MAX)
        olk_fail(call, OLK_ERROR_ARGUMENT,
                 "%s is %" PRId64 " by %" PRId64 ", but each side must be from %" PRId64 " to %d", name,
                 pair[0], pair[1], minimum, INT32_MAX);
    return olk_ok(call);
}

static int64_t extent_of(const olk_axis_geometry *axis) {
    return axis->dilation * (axis->kernel_size - 1) + 1;
}

static int64_t output_size_of(const olk_axis_geometry *axis, bool ceil_mode) {
    int64_t room =
        axis->input_size + 2 * axis->padding - extent_of(axis) + (ceil_mode ? axis->stride - 1 : 0);
    if (room < 0)
        return 0;
    int64_t last = room / axis->stride;
    bool starts_in_padding = last * axis->stride >= axis->input_size + axis->padding;
    return ceil_mode && starts_in_padding ? last : last + 1;
}

olk_image_geometry olk_image_geometry_of(const olk_call *call, const olk_value *images,
                                         const int64_t kernel_size[2], const int64_t stride[2],
                                         const int64_t padding[2], const int64_t dilation[2],
                                         bool ceil_mode) {
    if (!olk_ok(call))
        return (olk_image_geometry){0};
    olk_shape global = olk_global_shape(images);
    olk_axis_geometry sides[2];
    for (int i = 0; i < 2; i++) {
        sides[i] = (olk_axis_geometry){.input_size = global.size[OLK_HEIGHT + i],
                                       .kernel_size = kernel_size[i],
                                       .stride = stride[i],
                                       .padding = padding[i],
                                       .dilation = dilation[i]};
        sides[i].output_size = output_size_of(&sides[i], ceil_mode);
    }
    if (sides[0].output_size == 0 || sides[1].output_size == 0)
        olk_fail(call, OLK_ERROR_SHAPE,
                 "the kernel spans %" PRId64 " by %" PRId64 ", but input %s is only %" PRId64 " by %" PRId64
                 " with its padding",
                 extent_of(&sides[0]), extent_of(&sides[1]), OLK_SHAPE_TEXT(global),
                 sides[0].input_size + 2 * padding[0], sides[1].input_size + 2 * padding[1]);
    return (olk_image_geometry){sides[0], sides[1]};
}

int64_t olk_kernel_taps(const olk_image_geometry *geometry) {
    return geometry->vertical.kernel_size * geometry->horizontal.kernel_size;
}

int64_t olk_output_positions(const olk_image_geometry *geometry) {
    return geometry->vertical.output_size * geometry->horizontal.output_size;
}

typedef struct saved_geometry {
    olk_attachment attachment;
    olk_image_geometry geometry;
} saved_geometry;

static void release_geometry(olk_job *job, olk_attachment *attachment) {
    (void)job;
    free(attachment);
}

void olk_record_with_geometry(const olk_call *call, olk_node node, const olk_image_geometry *geometry,
                              olk_value *output) {
    saved_geometry *kept = olk_host_allocate(call, 1, sizeof *kept);
    if (!kept)
        return;
    *kept = (saved_geometry){{release_geometry}, *geometry};
    node.attachment = &kept->attachment;
    if (!olk_tape_record(call, &node, output))
        free(kept);
}

olk_image_geometry olk_recorded_geometry(const olk_node *node) {
    return ((const saved_geometry *)node->attachment)->geometry;
}
