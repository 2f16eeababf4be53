/* Max pooling and average pooling of images. Max pooling saves the index of each maximum for the backward
 * pass. */
#include "oarlock/images.h"
#include "ops/image/geometry.h"
#include "ops/op.h"

static int64_t planes_in(olk_shape images) {
    return images.size[OLK_BATCH] * images.size[OLK_CHANNELS];
}

static void pooling_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    olk_value d_input = olk_value_create(call, d_out->dtype, node->inputs[0]->sum.shape);
    OLK_LAUNCH(call, pooling_backward, .dtype = d_out->dtype, .kind = (olk_pooling)node->settings[0].integer,
               .d_input = olk_value_data(&d_input), .d_out = olk_value_data(d_out),
               .argmax = olk_value_data(&node->saved[0]), .planes = planes_in(d_out->shape),
               .geometry = olk_recorded_geometry(node));
    olk_gradient_add(call, node->inputs[0], d_input);
}

static olk_image_geometry checked_geometry(const olk_call *call, const olk_value *images,
                                           const int64_t kernel_size[2], const olk_pool2d_options *options) {
    olk_check_pair(call, kernel_size, "the kernel size", 1);
    olk_check_pair(call, options->stride, "the stride", 0);
    olk_check_pair(call, options->padding, "the padding", 0);
    if (options->padding[0] > kernel_size[0] / 2 || options->padding[1] > kernel_size[1] / 2)
        olk_fail(call, OLK_ERROR_ARGUMENT,
                 "the padding is %" PRId64 " by %" PRId64
                 ", but must be at most half of the kernel size, %" PRId64 " by %" PRId64,
                 options->padding[0], options->padding[1], kernel_size[0], kernel_size[1]);
    olk_shape global = olk_global_shape(images);
    int64_t pixels = olk_ok(call) ? global.size[OLK_HEIGHT] * global.size[OLK_WIDTH] : 0;
    if (pixels < 1 || pixels > INT32_MAX)
        olk_fail(call, OLK_ERROR_SHAPE, "input %s has %" PRId64 " pixels a channel, but must have 1 to %d",
                 OLK_SHAPE_TEXT(global), pixels, INT32_MAX);
    const int64_t stride[] = {options->stride[0] ? options->stride[0] : kernel_size[0],
                              options->stride[1] ? options->stride[1] : kernel_size[1]};
    return olk_image_geometry_of(call, images, kernel_size, stride, options->padding, (int64_t[]){1, 1},
                                 options->round_up);
}

static olk_tensor *pool(olk_call *call, olk_tensor *input, const int64_t kernel_size[2],
                        const olk_pool2d_options *given, olk_pooling kind) {
    olk_value images = olk_images(call, input);
    olk_pool2d_options options = OLK_POOL2D_OPTIONS_INIT;
    olk_read_options(call, &options, given);
    olk_image_geometry geometry = checked_geometry(call, &images, kernel_size, &options);
    olk_placements placements = OLK_PLACE(call, "rcyx", {&images, "input", .dims = "rc__"});
    if (!olk_ok(call))
        return olk_call_return(call, OLK_NO_VALUE);
    if (kind == OLK_POOL_AVERAGE && options.exclude_padding)
        kind = OLK_POOL_AVERAGE_WITHOUT_PADDING;

    olk_shape shape = images.shape;
    shape.size[OLK_HEIGHT] = geometry.vertical.output_size;
    shape.size[OLK_WIDTH] = geometry.horizontal.output_size;
    olk_value out = olk_result_value(call, images.dtype, shape, placements);
    bool saves_argmax = kind == OLK_POOL_MAX && images.gradient && !call->job->tape.paused;
    olk_value argmax = saves_argmax ? olk_value_create(call, OLK_I32, shape) : OLK_NO_VALUE;
    images = olk_dense(call, images);
    if (olk_value_data(&out))
        OLK_LAUNCH(call, pooling, .dtype = out.dtype, .kind = kind, .out = olk_value_data(&out),
                   .argmax = olk_value_data(&argmax), .input = olk_value_data(&images),
                   .planes = planes_in(shape), .geometry = geometry);
    olk_node node = {pooling_backward, .inputs = {images.gradient}, .saved = {argmax}, .settings = {{kind}}};
    olk_record_with_geometry(call, node, &geometry, &out);
    return olk_call_return(call, out);
}

olk_tensor *olk_max_pool2d_at(OLK_SITE, olk_tensor *input, int64_t height, int64_t width,
                              const olk_pool2d_options *options) {
    return pool(&OLK_CALL(OLK_JOB_OF(input), "olk_max_pool2d"), input, (int64_t[]){height, width}, options,
                OLK_POOL_MAX);
}

olk_tensor *olk_average_pool2d_at(OLK_SITE, olk_tensor *input, int64_t height, int64_t width,
                                  const olk_pool2d_options *options) {
    return pool(&OLK_CALL(OLK_JOB_OF(input), "olk_average_pool2d"), input, (int64_t[]){height, width},
                options, OLK_POOL_AVERAGE);
}
