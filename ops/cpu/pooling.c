/* The cpu kernels for pooling, one plane (one channel of one image) at a time. A bf16 plane is converted to
 * f32 in scratch. */
#include "ops/cpu/floats.h"
#include "ops/kernels/pooling_scalar.h"

static int64_t pixels_in(const olk_image_geometry *geometry) {
    return geometry->vertical.input_size * geometry->horizontal.input_size;
}

static int64_t positions_in(const olk_image_geometry *geometry) {
    return geometry->vertical.output_size * geometry->horizontal.output_size;
}

static olk_work pooling_work(olk_dtype dtype, int64_t planes, const olk_image_geometry *geometry) {
    int64_t floats = pixels_in(geometry) + positions_in(geometry);
    return (olk_work){planes, 4 * floats, dtype == OLK_F32 ? 0 : floats};
}

static void pool_plane(float *out, int32_t *argmax, const float *pixels, olk_pooling kind,
                       olk_image_geometry geometry) {
    int64_t width = geometry.horizontal.input_size;
    for (int64_t line = 0, position = 0; line < geometry.vertical.output_size; line++) {
        olk_receptive_field vertical = olk_receptive_field_at(&geometry.vertical, line);
        for (int64_t column = 0; column < geometry.horizontal.output_size; column++, position++) {
            olk_receptive_field horizontal = olk_receptive_field_at(&geometry.horizontal, column);
            if (kind != OLK_POOL_MAX) {
                out[position] = olk_pool_sum(pixels, OLK_F32, width, vertical, horizontal) /
                                olk_average_divisor(kind, vertical, horizontal);
                continue;
            }
            int64_t max_index = olk_pool_argmax(pixels, OLK_F32, width, vertical, horizontal);
            out[position] = pixels[max_index];
            if (argmax)
                argmax[position] = (int32_t)max_index;
        }
    }
}

/* Detects the usual case, a kernel size and stride of 2. Its maxima are found several times faster, a whole
 * line at a time. */
static bool halves(const olk_axis_geometry *axis) {
    return axis->kernel_size == 2 && axis->stride == 2 && axis->padding == 0 &&
           2 * axis->output_size <= axis->input_size;
}

static void halve_line(float *restrict out, int32_t *restrict argmax, const float *restrict pixels,
                       int32_t first, int32_t width, int64_t count) {
    const float *upper = pixels + first, *lower = upper + width;
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        const float field[] = {upper[2 * i], upper[2 * i + 1], lower[2 * i], lower[2 * i + 1]};
        float best = field[0];
        int32_t max_index = 0;
#pragma GCC unroll 3
        for (int tap = 1; tap < 4; tap++) {
            bool wins = olk_is_new_pool_max(field[tap], best);
            max_index = wins ? tap / 2 * width + tap % 2 : max_index;
            best = wins ? field[tap] : best;
        }
        out[i] = best;
        argmax[i] = first + 2 * (int32_t)i + max_index;
    }
}

static void halve_plane(float *out, int32_t *argmax, const float *pixels, olk_image_geometry geometry) {
    int32_t unwanted[SPAN];
    int64_t width = geometry.horizontal.input_size, positions = geometry.horizontal.output_size;
    for (int64_t line = 0; line < geometry.vertical.output_size; line++) {
        for (int64_t column = 0; column < positions; column += SPAN) {
            int64_t position = line * positions + column;
            halve_line(out + position, argmax ? argmax + position : unwanted, pixels,
                       (int32_t)(2 * (line * width + column)), (int32_t)width,
                       olk_min_i64(SPAN, positions - column));
        }
    }
}

static void pool_planes(const void *context, olk_share share) {
    const olk_pooling_args *args = context;
    int64_t pixels = pixels_in(&args->geometry), positions = positions_in(&args->geometry);
    float *out_buffer = args->dtype == OLK_F32 ? NULL : share.scratch + pixels;
    for (int64_t plane = share.first; plane < share.end; plane++) {
        float *out = output_floats(out_buffer, args->dtype, args->out, plane * positions);
        int32_t *argmax = args->argmax ? args->argmax + plane * positions : NULL;
        const float *input = input_floats(share.scratch, args->dtype, args->input, plane * pixels, pixels);
        if (args->kind == OLK_POOL_MAX && halves(&args->geometry.vertical) &&
            halves(&args->geometry.horizontal))
            halve_plane(out, argmax, input, args->geometry);
        else
            pool_plane(out, argmax, input, args->kind, args->geometry);
        store_floats(args->dtype, args->out, plane * positions, out, positions);
    }
}

size_t ISA(pooling_scratch)(const olk_device *device, const olk_pooling_args *args) {
    return olk_work_scratch(device, pooling_work(args->dtype, args->planes, &args->geometry));
}

olk_result ISA(pooling)(olk_device *device, const olk_pooling_args *args, void *scratch) {
    olk_work_run(device, pooling_work(args->dtype, args->planes, &args->geometry), pool_planes, args,
                 scratch);
    return OLK_DONE;
}

static void spread_averages(float *sums, const float *d_out, olk_pooling kind, olk_image_geometry geometry) {
    for (int64_t line = 0; line < geometry.vertical.output_size; line++) {
        olk_receptive_field vertical = olk_receptive_field_at(&geometry.vertical, line);
        for (int64_t column = 0; column < geometry.horizontal.output_size; column++) {
            olk_receptive_field horizontal = olk_receptive_field_at(&geometry.horizontal, column);
            float term = *d_out++ / olk_average_divisor(kind, vertical, horizontal);
            for (int64_t y = vertical.first; y < vertical.end; y++)
                for (int64_t x = horizontal.first; x < horizontal.end; x++)
                    sums[y * geometry.horizontal.input_size + x] += term;
        }
    }
}

static void unpool_planes(const void *context, olk_share share) {
    const olk_pooling_backward_args *args = context;
    int64_t pixels = pixels_in(&args->geometry), positions = positions_in(&args->geometry);
    float *d_out_buffer = args->dtype == OLK_F32 ? NULL : share.scratch + pixels;
    for (int64_t plane = share.first; plane < share.end; plane++) {
        const float *d_out =
            input_floats(d_out_buffer, args->dtype, args->d_out, plane * positions, positions);
        float *sums = output_floats(share.scratch, args->dtype, args->d_input, plane * pixels);
        memset(sums, 0, pixels * sizeof(float));
        if (args->kind == OLK_POOL_MAX)
            for (int64_t position = 0; position < positions; position++)
                sums[args->argmax[plane * positions + position]] += d_out[position];
        else
            spread_averages(sums, d_out, args->kind, args->geometry);
        store_floats(args->dtype, args->d_input, plane * pixels, sums, pixels);
    }
}

size_t ISA(pooling_backward_scratch)(const olk_device *device, const olk_pooling_backward_args *args) {
    return olk_work_scratch(device, pooling_work(args->dtype, args->planes, &args->geometry));
}

olk_result ISA(pooling_backward)(olk_device *device, const olk_pooling_backward_args *args, void *scratch) {
    olk_work_run(device, pooling_work(args->dtype, args->planes, &args->geometry), unpool_planes, args,
                 scratch);
    return OLK_DONE;
}
