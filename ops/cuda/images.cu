/* Unfolding, folding and pooling. A thread makes one element of the result, and finds for itself the terms
 * that reach it, so nothing needs atomics and every sum has a fixed order. */
#include "ops/cuda/grid.cuh"
#include "ops/kernels/pooling_scalar.h"

static __device__ void store_float(void *array, olk_dtype dtype, int64_t i, float value) {
    if (dtype == OLK_F32)
        static_cast<float *>(array)[i] = value;
    else
        static_cast<uint16_t *>(array)[i] = olk_to_bf16(value);
}

static __device__ int64_t pixel_under(const olk_sweep &sweep, int64_t place, int64_t tap) {
    return place * sweep.stride - sweep.padding + tap * sweep.dilation;
}

/* A thread takes one place in one channel through all the taps, so that it divides only once for them. */
template <class Bits>
static __global__ void unfold_kernel(olk_unfold_args args) {
    const olk_image_tile &tile = args.tile;
    const olk_sweep &down = tile.sweeps.down, &across = tile.sweeps.across;
    int64_t width = tile.rows * tile.places;
    for (int64_t i = thread_index(); i < tile.channels * width; i += thread_count()) {
        int64_t channel = i / width, row = i % width / tile.places,
                place = tile.first_place + i % tile.places;
        int64_t line = place / across.places, column = place % across.places;
        const Bits *plane = static_cast<const Bits *>(args.images) +
                            (row * tile.channels + channel) * down.length * across.length;
        int64_t to = channel * down.taps * across.taps * width + i % width;
        for (int64_t tap_down = 0; tap_down < down.taps; tap_down++) {
            for (int64_t tap_across = 0; tap_across < across.taps; tap_across++, to += width) {
                int64_t y = pixel_under(down, line, tap_down), x = pixel_under(across, column, tap_across);
                bool inside = y >= 0 && y < down.length && x >= 0 && x < across.length;
                static_cast<Bits *>(args.unfolded)[to] = inside ? plane[y * across.length + x] : 0;
            }
        }
    }
}

olk_result olk_cuda_unfold(olk_device *device, const olk_unfold_args *args, void *) {
    grid_shape shape = thread_each(args->tile.channels * args->tile.rows * args->tile.places);
    return args->dtype == OLK_F32 ? run<unfold_kernel<uint32_t>>(device, shape, *args)
                                  : run<unfold_kernel<uint16_t>>(device, shape, *args);
}

struct index_range {
    int64_t first, end;
};

/* The places at which the window spans a pixel, though with a dilation no tap need lie on it. */
static __device__ index_range places_over(const olk_sweep &sweep, int64_t pixel) {
    int64_t last = pixel + sweep.padding, first = last - (sweep.taps - 1) * sweep.dilation;
    return {first > 0 ? divide_up(first, sweep.stride) : 0,
            olk_clamp(last / sweep.stride + 1, 0, sweep.places)};
}

/* The tap that lies on such a pixel; -1 for none. */
static __device__ int64_t tap_on(const olk_sweep &sweep, int64_t place, int64_t pixel) {
    int64_t distance = pixel - pixel_under(sweep, place, 0);
    return sweep.dilation == 1 ? distance : distance % sweep.dilation == 0 ? distance / sweep.dilation : -1;
}

static __device__ float sum_unfolded(const olk_fold_args &args, int64_t plane, int64_t y, int64_t x) {
    const olk_image_tile &tile = args.tile;
    const olk_sweep &down = tile.sweeps.down, &across = tile.sweeps.across;
    int64_t width = tile.rows * tile.places;
    const float *runs = args.unfolded + plane % tile.channels * down.taps * across.taps * width +
                        plane / tile.channels * tile.places;
    index_range lines = places_over(down, y), columns = places_over(across, x);
    float sum = 0;
    for (int64_t line = lines.first; line < lines.end; line++) {
        int64_t tap_down = tap_on(down, line, y);
        for (int64_t column = columns.first; tap_down >= 0 && column < columns.end; column++) {
            int64_t tap_across = tap_on(across, column, x);
            int64_t place = line * across.places + column - tile.first_place;
            if (tap_across >= 0 && place >= 0 && place < tile.places)
                sum += runs[(tap_down * across.taps + tap_across) * width + place];
        }
    }
    return sum;
}

/* Over the `reached` pixels of each plane. */
static __global__ void fold_kernel(olk_fold_args args, index_range reached) {
    const olk_sweep &down = args.tile.sweeps.down, &across = args.tile.sweeps.across;
    int64_t count = reached.end - reached.first;
    for (int64_t i = thread_index(); i < args.tile.rows * args.tile.channels * count; i += thread_count()) {
        int64_t plane = i / count, pixel = reached.first + i % count;
        args.images[plane * down.length * across.length + pixel] +=
            sum_unfolded(args, plane, pixel / across.length, pixel % across.length);
    }
}

olk_result olk_cuda_fold(olk_device *device, const olk_fold_args *args, void *) {
    const olk_image_tile &tile = args->tile;
    const olk_sweep &down = tile.sweeps.down, &across = tile.sweeps.across;
    int64_t top = tile.first_place / across.places * down.stride - down.padding;
    int64_t bottom = (tile.first_place + tile.places - 1) / across.places * down.stride - down.padding +
                     (down.taps - 1) * down.dilation;
    index_range reached = {olk_clamp(top, 0, down.length) * across.length,
                           olk_clamp(bottom + 1, 0, down.length) * across.length};
    int64_t count = tile.rows * tile.channels * (reached.end - reached.first);
    return count == 0 ? OLK_DONE : run<fold_kernel>(device, thread_each(count), *args, reached);
}

static __global__ void pooling_kernel(olk_pooling_args args) {
    const olk_sweep &down = args.sweeps.down, &across = args.sweeps.across;
    int64_t places = down.places * across.places;
    int64_t plane_bytes = down.length * across.length * (args.dtype == OLK_F32 ? 4 : 2);
    for (int64_t i = thread_index(); i < args.planes * places; i += thread_count()) {
        const void *plane = static_cast<const char *>(args.input) + i / places * plane_bytes;
        olk_covered lines = olk_covered_at(&down, i % places / across.places);
        olk_covered columns = olk_covered_at(&across, i % across.places);
        if (args.kind != OLK_POOL_MAX) {
            store_float(args.out, args.dtype, i,
                        olk_window_sum(plane, args.dtype, across.length, lines, columns) /
                            olk_average_divisor(args.kind, lines, columns));
            continue;
        }
        int64_t winner = olk_window_winner(plane, args.dtype, across.length, lines, columns);
        store_float(args.out, args.dtype, i, olk_load_float(plane, args.dtype, winner));
        if (args.winners)
            args.winners[i] = (int32_t)winner;
    }
}

olk_result olk_cuda_pooling(olk_device *device, const olk_pooling_args *args, void *) {
    int64_t count = args->planes * args->sweeps.down.places * args->sweeps.across.places;
    return run<pooling_kernel>(device, thread_each(count), *args);
}

static __global__ void pooling_backward_kernel(olk_pooling_backward_args args) {
    const olk_sweep &down = args.sweeps.down, &across = args.sweeps.across;
    int64_t pixels = down.length * across.length;
    for (int64_t i = thread_index(); i < args.planes * pixels; i += thread_count()) {
        int64_t plane = i / pixels, pixel = i % pixels;
        index_range lines = places_over(down, pixel / across.length);
        index_range columns = places_over(across, pixel % across.length);
        float sum = 0;
        for (int64_t line = lines.first; line < lines.end; line++) {
            for (int64_t column = columns.first; column < columns.end; column++) {
                int64_t place = (plane * down.places + line) * across.places + column;
                float term = olk_load_float(args.d_out, args.dtype, place);
                if (args.kind != OLK_POOL_MAX)
                    sum += term / olk_average_divisor(args.kind, olk_covered_at(&down, line),
                                                      olk_covered_at(&across, column));
                else if (args.winners[place] == pixel)
                    sum += term;
            }
        }
        store_float(args.d_input, args.dtype, i, sum);
    }
}

olk_result olk_cuda_pooling_backward(olk_device *device, const olk_pooling_backward_args *args, void *) {
    int64_t count = args->planes * args->sweeps.down.length * args->sweeps.across.length;
    return run<pooling_backward_kernel>(device, thread_each(count), *args);
}
