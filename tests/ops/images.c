/* The test cases for convolution and pooling, and reference implementations in double precision. */
#include "tests/ops/case_macros.h"

/* A case's `settings`. Each of the first three is a pair. */
enum {
    STRIDE = 0,
    PADDING = 2,
    DILATION = 4,
    GROUPS = 6,
    KERNEL_SIZE = DILATION, /* pooling has these three instead */
    ROUND_UP = GROUPS,
    EXCLUDE_PADDING = 7
};

static int64_t setting_or(const op_case *params, int which, int64_t otherwise) {
    return params->settings[which] ? params->settings[which] : otherwise;
}

static olk_tensor *call_conv2d(const op_inputs *in) {
    const int64_t *settings = in->params->settings;
    olk_conv2d_options options = OLK_CONV2D_OPTIONS_INIT;
    for (int side = 0; side < 2; side++) {
        options.stride[side] = settings[STRIDE + side];
        options.padding[side] = settings[PADDING + side];
        options.dilation[side] = settings[DILATION + side];
    }
    options.groups = settings[GROUPS];
    return olk_conv2d(in->operands[0], in->operands[1], in->operands[2], &options);
}

/* Returns one input channel's contribution to one output pixel. */
static double correlate(const op_problem *problem, const double *pixels, const double *taps, int64_t line,
                        int64_t column) {
    const op_case *params = problem->params;
    const int64_t *image = problem->operands[0].shape.size + 2,
                  *kernel_size = problem->operands[1].shape.size + 2;
    double sum = 0;
    for (int64_t i = 0; i < kernel_size[0]; i++) {
        int64_t y = line * setting_or(params, STRIDE, 1) - params->settings[PADDING] +
                    i * setting_or(params, DILATION, 1);
        for (int64_t j = 0; j < kernel_size[1]; j++) {
            int64_t x = column * setting_or(params, STRIDE + 1, 1) - params->settings[PADDING + 1] +
                        j * setting_or(params, DILATION + 1, 1);
            if (y >= 0 && y < image[0] && x >= 0 && x < image[1])
                sum += pixels[y * image[1] + x] * taps[i * kernel_size[1] + j];
        }
    }
    return sum;
}

static array conv2d(const op_problem *problem) {
    const op_case *params = problem->params;
    array input = problem->operands[0], weight = problem->operands[1], bias = problem->operands[2];
    const int64_t *in = input.shape.size, *of_weight = weight.shape.size;
    olk_shape shape = OLK_SHAPE(in[0], of_weight[0], 0, 0);
    for (int side = 0; side < 2; side++) {
        int64_t extent = (of_weight[2 + side] - 1) * setting_or(params, DILATION + side, 1) + 1;
        shape.size[2 + side] = (in[2 + side] + 2 * params->settings[PADDING + side] - extent) /
                                   setting_or(params, STRIDE + side, 1) +
                               1;
    }
    array out = array_new(shape);
    int64_t positions = shape.size[2] * shape.size[3];
    for (int64_t i = 0; i < out.count; i++) {
        int64_t image = i / positions / of_weight[0], output = i / positions % of_weight[0];
        int64_t first_channel = output / (of_weight[0] / setting_or(params, GROUPS, 1)) * of_weight[1];
        out.at[i] = bias.at ? bias.at[output] : 0;
        for (int64_t c = 0; c < of_weight[1]; c++)
            out.at[i] += correlate(problem, input.at + (image * in[1] + first_channel + c) * in[2] * in[3],
                                   weight.at + (output * of_weight[1] + c) * of_weight[2] * of_weight[3],
                                   i % positions / shape.size[3], i % shape.size[3]);
    }
    return out;
}

static olk_pool2d_options pool_options(const int64_t *settings) {
    olk_pool2d_options options = OLK_POOL2D_OPTIONS_INIT;
    for (int side = 0; side < 2; side++) {
        options.stride[side] = settings[STRIDE + side];
        options.padding[side] = settings[PADDING + side];
    }
    options.round_up = settings[ROUND_UP];
    options.exclude_padding = settings[EXCLUDE_PADDING];
    return options;
}

static olk_tensor *call_max_pool2d(const op_inputs *in) {
    const int64_t *settings = in->params->settings;
    olk_pool2d_options options = pool_options(settings);
    return olk_max_pool2d(in->operands[0], settings[KERNEL_SIZE], settings[KERNEL_SIZE + 1], &options);
}

static olk_tensor *call_average_pool2d(const op_inputs *in) {
    const int64_t *settings = in->params->settings;
    olk_pool2d_options options = pool_options(settings);
    return olk_average_pool2d(in->operands[0], settings[KERNEL_SIZE], settings[KERNEL_SIZE + 1], &options);
}

static int64_t field_start(const op_case *params, int side, int64_t position) {
    return position * setting_or(params, STRIDE + side, params->settings[KERNEL_SIZE + side]) -
           params->settings[PADDING + side];
}

/* With rounding up (PyTorch's ceil_mode), a receptive field that overhangs the image counts if it starts on a
 * pixel and the one before stopped short of the end. */
static int64_t pooled_size(const op_case *params, int side, int64_t length) {
    int64_t last_start = length + params->settings[PADDING + side] - params->settings[KERNEL_SIZE + side],
            positions = 0;
    while (field_start(params, side, positions) <= last_start)
        positions++;
    return positions + (params->settings[ROUND_UP] && field_start(params, side, positions - 1) < last_start &&
                        field_start(params, side, positions) < length);
}

/* The argmax is taken before the perturbation, so that a finite difference does not break a tie. */
static double pool_field(const op_problem *problem, bool largest, int64_t plane, int64_t line,
                         int64_t column) {
    const op_case *params = problem->params;
    const int64_t *image = problem->operands[0].shape.size + 2;
    const double *pixels = problem->operands[0].at, *unperturbed = problem->unperturbed->operands[0].at;
    int64_t top = field_start(params, 0, line), left = field_start(params, 1, column), argmax = -1;
    double sum = 0, count = 0;
    for (int64_t y = top; y < top + params->settings[KERNEL_SIZE] && y < image[0] + params->settings[PADDING];
         y++) {
        for (int64_t x = left;
             x < left + params->settings[KERNEL_SIZE + 1] && x < image[1] + params->settings[PADDING + 1];
             x++) {
            bool inside = y >= 0 && y < image[0] && x >= 0 && x < image[1];
            int64_t at = (plane * image[0] + y) * image[1] + x;
            count += inside || !params->settings[EXCLUDE_PADDING];
            sum += inside ? pixels[at] : 0;
            if (inside && (argmax < 0 || unperturbed[at] > unperturbed[argmax]))
                argmax = at;
        }
    }
    return largest ? pixels[argmax] : sum / count;
}

static array pool(const op_problem *problem, bool largest) {
    olk_shape shape = problem->operands[0].shape;
    for (int side = 0; side < 2; side++)
        shape.size[2 + side] = pooled_size(problem->params, side, shape.size[2 + side]);
    array out = array_new(shape);
    for (int64_t plane = 0, i = 0; i < out.count; plane++)
        for (int64_t line = 0; line < shape.size[2]; line++)
            for (int64_t column = 0; column < shape.size[3]; column++)
                out.at[i++] = pool_field(problem, largest, plane, line, column);
    return out;
}

static array max_pool2d(const op_problem *problem) {
    return pool(problem, true);
}

static array average_pool2d(const op_problem *problem) {
    return pool(problem, false);
}

const op_spec conv2d_op = {"conv2d", NULL, call_conv2d, conv2d};
const op_spec max_pool2d_op = {"max_pool2d", NULL, call_max_pool2d, max_pool2d};
const op_spec average_pool2d_op = {"average_pool2d", NULL, call_average_pool2d, average_pool2d};

/* clang-format off */
static const op_case cases[] = {
    {&conv2d_op, "", {IN(1, 1, 1, 1), IN(1, 1, 1, 1), IN(1)}},
    {&conv2d_op, "same size", {IN(2, 2, 4, 3), IN(3, 2, 3, 3), IN(3)}, .settings = {[PADDING] = 1, 1}},
    {&conv2d_op, "one tap", {IN(2, 4, 2, 3), IN(2, 4, 1, 1)}},
    {&conv2d_op, "all unlike", {IN(1, 2, 6, 7), IN(2, 2, 2, 3), IN(2)}, .settings = {2, 3, 1, 2, 3, 2}},
    {&conv2d_op, "strides that skip", {IN(2, 1, 5, 6), IN(2, 1, 1, 2), IN(2)}, .settings = {3, 3}},
    {&conv2d_op, "at the limits", {IN(1, 2, 2, 3), IN(2, 2, 1, 1)}, .settings = {INT32_MAX, 1, 0, 0, 1, INT32_MAX}},
    {&conv2d_op, "only padding in places", {IN(1, 2, 2, 1), IN(2, 2, 2, 2), IN(2)}, .settings = {[PADDING] = 3, 2}},
    {&conv2d_op, "two groups", {IN(2, 4, 3, 3), IN(6, 2, 2, 2), IN(6)}, .settings = {[GROUPS] = 2}},
    {&conv2d_op, "depthwise", {IN(1, 4, 3, 4), IN(4, 1, 3, 3), IN(4)}, .settings = {1, 2, 1, 1, [GROUPS] = 4}},
    {&conv2d_op, "some places at a time", {IN(2, 2, 4, 4), IN(4, 1, 2, 3), IN(4)}, .chunk_bytes = 320,
     .settings = {1, 1, 1, 1, [GROUPS] = 2}},
    {&conv2d_op, "some rows at a time", {IN(5, 1, 3, 3), IN(2, 1, 2, 2), IN(2)}, .chunk_bytes = 320},
    {&conv2d_op, "", {IN(2, 17, 7, 9), IN(19, 17, 3, 3), IN(19)}, LARGE, .settings = {2, 1, 1, 1}},
    {&conv2d_op, "", {IN(5, 3, 20, 20), IN(16, 3, 5, 5), IN(16)}, HUGE_CASE},
    {&conv2d_op, "", {IN(0, 2, 3, 3), IN(2, 2, 2, 2), IN(2)}},
    {&conv2d_op, "", {IN(2, 0, 3, 3), IN(2, 0, 2, 2), IN(2)}, .settings = {[GROUPS] = 2}},
    {&conv2d_op, "", {IN(2, 2, 3, 3), IN(0, 2, 2, 2), IN(0)}},
    {&conv2d_op, "", {IN(2, 2, 0, 3), IN(2, 2, 2, 2), IN(2)}, .settings = {[PADDING] = 1}},

    {&max_pool2d_op, "", {IN(2, 3, 4, 5)}, .settings = {[KERNEL_SIZE] = 2, 2}},
    {&max_pool2d_op, "overlapping, below the padding", {AROUND(-2, 1, 2, 5, 6)}, .settings = {2, 1, 1, 1, 3, 3}},
    {&max_pool2d_op, "rounded up, with gaps", {IN(2, 1, 5, 7)}, .settings = {2, 3, 1, 0, 2, 2, [ROUND_UP] = 1}},
    {&max_pool2d_op, "", {IN(3, 11, 33, 31)}, HUGE_CASE, .settings = {2, 2, 1, 1, 3, 3}},
    {&max_pool2d_op, "long lines", {IN(1, 1, 4, 1067)}, LARGE, .settings = {[KERNEL_SIZE] = 2, 2}},
    {&max_pool2d_op, "rounded up", {IN(1, 2, 3, 4)}, .settings = {[KERNEL_SIZE] = 2, 2, [ROUND_UP] = 1}},
    {&max_pool2d_op, "", {IN(0, 2, 4, 4)}, .settings = {[KERNEL_SIZE] = 2, 2}},

    {&average_pool2d_op, "", {IN(2, 3, 4, 5)}, .settings = {[KERNEL_SIZE] = 2, 2}},
    {&average_pool2d_op, "rounded up", {IN(1, 2, 6, 5)}, .settings = {2, 1, 1, 1, 3, 2, [ROUND_UP] = 1}},
    {&average_pool2d_op, "of pixels", {IN(1, 2, 6, 5)}, .settings = {2, 1, 1, 1, 3, 2, 1, [EXCLUDE_PADDING] = 1}},
    {&average_pool2d_op, "global", {IN(2, 3, 19, 23)}, LARGE, .settings = {[KERNEL_SIZE] = 19, 23}},
    {&average_pool2d_op, "", {IN(2, 0, 4, 4)}, .settings = {[KERNEL_SIZE] = 2, 2}},
};
/* clang-format on */

const op_table image_table = {cases, COUNT_OF(cases)};
