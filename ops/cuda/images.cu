/* The CUDA kernels for im2col (unfold), col2im (fold) and pooling. Each thread computes one element of the
 * result and gathers the contributions to it, so that nothing needs atomics and every sum has a fixed
 * order. */
#include "ops/cuda/grid.cuh"
#include "ops/kernels/pooling_scalar.h"

static __device__ void store_float(void *array, olk_dtype dtype, int64_t i, float value) {
    if (dtype == OLK_F32)
        static_cast<float *>(array)[i] = value;
    else
        static_cast<uint16_t *>(array)[i] = olk_to_bf16(value);
}

static __device__ int64_t pixel_under(const olk_axis_geometry &axis, int64_t position, int64_t tap) {
    return position * axis.stride - axis.padding + tap * axis.dilation;
}

/* A thread takes one output position of one channel through all of the filter's taps, so that it divides only
 * once for them. */
template <class Bits>
static __global__ void unfold_kernel(olk_unfold_args args) {
    const olk_image_tile &tile = args.tile;
    const olk_axis_geometry &vertical = tile.geometry.vertical, &horizontal = tile.geometry.horizontal;
    int64_t matrix_columns = tile.batch_size * tile.positions;
    for (int64_t i = thread_index(); i < tile.channels * matrix_columns; i += thread_count()) {
        int64_t channel = i / matrix_columns, sample = i % matrix_columns / tile.positions,
                position = tile.first_position + i % tile.positions;
        int64_t line = position / horizontal.output_size, column = position % horizontal.output_size;
        const Bits *plane = static_cast<const Bits *>(args.images) +
                            (sample * tile.channels + channel) * vertical.input_size * horizontal.input_size;
        int64_t to =
            channel * vertical.kernel_size * horizontal.kernel_size * matrix_columns + i % matrix_columns;
        for (int64_t tap_y = 0; tap_y < vertical.kernel_size; tap_y++) {
            for (int64_t tap_x = 0; tap_x < horizontal.kernel_size; tap_x++, to += matrix_columns) {
                int64_t y = pixel_under(vertical, line, tap_y), x = pixel_under(horizontal, column, tap_x);
                bool inside = y >= 0 && y < vertical.input_size && x >= 0 && x < horizontal.input_size;
                static_cast<Bits *>(args.unfolded)[to] = inside ? plane[y * horizontal.input_size + x] : 0;
            }
        }
    }
}

olk_result olk_cuda_unfold(olk_device *device, const olk_unfold_args *args, void *) {
    grid_shape shape = thread_each(args->tile.channels * args->tile.batch_size * args->tile.positions);
    if (args->dtype == OLK_F32)
        return run<unfold_kernel<uint32_t>>(device, shape, *args);
    return run<unfold_kernel<uint16_t>>(device, shape, *args);
}

struct index_range {
    int64_t first, end;
};

/* Returns the output positions whose receptive field spans a pixel. With a dilation, some of them may have no
 * tap on that pixel. */
static __device__ index_range positions_over(const olk_axis_geometry &axis, int64_t pixel) {
    int64_t last = pixel + axis.padding, first = last - (axis.kernel_size - 1) * axis.dilation;
    return {first > 0 ? olk_divide_up(first, axis.stride) : 0,
            olk_clamp(last / axis.stride + 1, 0, axis.output_size)};
}

/* Returns the tap that reads the pixel at one such position, or -1 if there is none. */
static __device__ int64_t tap_on(const olk_axis_geometry &axis, int64_t position, int64_t pixel) {
    int64_t distance = pixel - pixel_under(axis, position, 0);
    if (axis.dilation == 1)
        return distance;
    return distance % axis.dilation == 0 ? distance / axis.dilation : -1;
}

static __device__ float sum_unfolded(const olk_fold_args &args, int64_t plane, int64_t y, int64_t x) {
    const olk_image_tile &tile = args.tile;
    const olk_axis_geometry &vertical = tile.geometry.vertical, &horizontal = tile.geometry.horizontal;
    int64_t matrix_columns = tile.batch_size * tile.positions;
    const float *runs =
        args.unfolded +
        plane % tile.channels * vertical.kernel_size * horizontal.kernel_size * matrix_columns +
        plane / tile.channels * tile.positions;
    index_range lines = positions_over(vertical, y), columns = positions_over(horizontal, x);
    float sum = 0;
    for (int64_t line = lines.first; line < lines.end; line++) {
        int64_t tap_y = tap_on(vertical, line, y);
        for (int64_t column = columns.first; tap_y >= 0 && column < columns.end; column++) {
            int64_t tap_x = tap_on(horizontal, column, x);
            int64_t position = line * horizontal.output_size + column - tile.first_position;
            if (tap_x >= 0 && position >= 0 && position < tile.positions)
                sum += runs[(tap_y * horizontal.kernel_size + tap_x) * matrix_columns + position];
        }
    }
    return sum;
}

/* Covers only the `reached` pixels of each plane, which are those that the tile touches. */
static __global__ void fold_kernel(olk_fold_args args, index_range reached) {
    const olk_axis_geometry &vertical = args.tile.geometry.vertical,
                            &horizontal = args.tile.geometry.horizontal;
    int64_t count = reached.end - reached.first;
    for (int64_t i = thread_index(); i < args.tile.batch_size * args.tile.channels * count;
         i += thread_count()) {
        int64_t plane = i / count, pixel = reached.first + i % count;
        args.images[plane * vertical.input_size * horizontal.input_size + pixel] +=
            sum_unfolded(args, plane, pixel / horizontal.input_size, pixel % horizontal.input_size);
    }
}

olk_result olk_cuda_fold(olk_device *device, const olk_fold_args *args, void *) {
    const olk_image_tile &tile = args->tile;
    const olk_axis_geometry &vertical = tile.geometry.vertical, &horizontal = tile.geometry.horizontal;
    int64_t top = tile.first_position / horizontal.output_size * vertical.stride - vertical.padding;
    int64_t bottom = (tile.first_position + tile.positions - 1) / horizontal.output_size * vertical.stride -
                     vertical.padding + (vertical.kernel_size - 1) * vertical.dilation;
    index_range reached = {olk_clamp(top, 0, vertical.input_size) * horizontal.input_size,
                           olk_clamp(bottom + 1, 0, vertical.input_size) * horizontal.input_size};
    int64_t count = tile.batch_size * tile.channels * (reached.end - reached.first);
    return count == 0 ? OLK_DONE : run<fold_kernel>(device, thread_each(count), *args, reached);
}

static __global__ void pooling_kernel(olk_pooling_args args) {
    const olk_axis_geometry &vertical = args.geometry.vertical, &horizontal = args.geometry.horizontal;
    int64_t positions = vertical.output_size * horizontal.output_size;
    int64_t plane_bytes = vertical.input_size * horizontal.input_size * (args.dtype == OLK_F32 ? 4 : 2);
    for (int64_t i = thread_index(); i < args.planes * positions; i += thread_count()) {
        const void *plane = static_cast<const char *>(args.input) + i / positions * plane_bytes;
        olk_receptive_field lines = olk_receptive_field_at(&vertical, i % positions / horizontal.output_size);
        olk_receptive_field columns = olk_receptive_field_at(&horizontal, i % horizontal.output_size);
        if (args.kind != OLK_POOL_MAX) {
            store_float(args.out, args.dtype, i,
                        olk_pool_sum(plane, args.dtype, horizontal.input_size, lines, columns) /
                            olk_average_divisor(args.kind, lines, columns));
            continue;
        }
        int64_t max_index = olk_pool_argmax(plane, args.dtype, horizontal.input_size, lines, columns);
        store_float(args.out, args.dtype, i, olk_load_float(plane, args.dtype, max_index));
        if (args.argmax)
            args.argmax[i] = (int32_t)max_index;
    }
}

olk_result olk_cuda_pooling(olk_device *device, const olk_pooling_args *args, void *) {
    int64_t count =
        args->planes * args->geometry.vertical.output_size * args->geometry.horizontal.output_size;
    return run<pooling_kernel>(device, thread_each(count), *args);
}

static __global__ void pooling_backward_kernel(olk_pooling_backward_args args) {
    const olk_axis_geometry &vertical = args.geometry.vertical, &horizontal = args.geometry.horizontal;
    int64_t pixels = vertical.input_size * horizontal.input_size;
    for (int64_t i = thread_index(); i < args.planes * pixels; i += thread_count()) {
        int64_t plane = i / pixels, pixel = i % pixels;
        index_range lines = positions_over(vertical, pixel / horizontal.input_size);
        index_range columns = positions_over(horizontal, pixel % horizontal.input_size);
        float sum = 0;
        for (int64_t line = lines.first; line < lines.end; line++) {
            for (int64_t column = columns.first; column < columns.end; column++) {
                int64_t position = (plane * vertical.output_size + line) * horizontal.output_size + column;
                float term = olk_load_float(args.d_out, args.dtype, position);
                if (args.kind != OLK_POOL_MAX)
                    sum += term / olk_average_divisor(args.kind, olk_receptive_field_at(&vertical, line),
                                                      olk_receptive_field_at(&horizontal, column));
                else if (args.argmax[position] == pixel)
                    sum += term;
            }
        }
        store_float(args.d_input, args.dtype, i, sum);
    }
}

olk_result olk_cuda_pooling_backward(olk_device *device, const olk_pooling_backward_args *args, void *) {
    int64_t count = args->planes * args->geometry.vertical.input_size * args->geometry.horizontal.input_size;
    return run<pooling_backward_kernel>(device, thread_each(count), *args);
}
