/* Pooling, a plane at a time. A bf16 one passes through scratch as floats. */
#include "ops/cpu/floats.h"
#include "ops/kernels/pooling_scalar.h"

static int64_t pixels_in(const olk_sweeps *sweeps) {
    return sweeps->down.length * sweeps->across.length;
}

static int64_t places_in(const olk_sweeps *sweeps) {
    return sweeps->down.places * sweeps->across.places;
}

static olk_work pooling_work(olk_dtype dtype, int64_t planes, const olk_sweeps *sweeps) {
    int64_t floats = pixels_in(sweeps) + places_in(sweeps);
    return (olk_work){planes, 4 * floats, dtype == OLK_F32 ? 0 : floats};
}

static void pool_plane(float *out, int32_t *winners, const float *pixels, olk_pooling kind,
                       olk_sweeps sweeps) {
    int64_t width = sweeps.across.length;
    for (int64_t line = 0, place = 0; line < sweeps.down.places; line++) {
        olk_covered down = olk_covered_at(&sweeps.down, line);
        for (int64_t column = 0; column < sweeps.across.places; column++, place++) {
            olk_covered across = olk_covered_at(&sweeps.across, column);
            if (kind != OLK_POOL_MAX) {
                out[place] = olk_window_sum(pixels, OLK_F32, width, down, across) /
                             olk_average_divisor(kind, down, across);
                continue;
            }
            int64_t winner = olk_window_winner(pixels, OLK_F32, width, down, across);
            out[place] = pixels[winner];
            if (winners)
                winners[place] = (int32_t)winner;
        }
    }
}

/* The usual case, 2 by 2 side by side, whose maxima are found several times sooner a line at once. */
static bool halves(const olk_sweep *sweep) {
    return sweep->taps == 2 && sweep->stride == 2 && sweep->padding == 0 &&
           2 * sweep->places <= sweep->length;
}

static void halve_line(float *restrict out, int32_t *restrict winners, const float *restrict pixels,
                       int32_t first, int32_t width, int64_t count) {
    const float *upper = pixels + first, *lower = upper + width;
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        const float window[] = {upper[2 * i], upper[2 * i + 1], lower[2 * i], lower[2 * i + 1]};
        float best = window[0];
        int32_t winner = 0;
#pragma GCC unroll 3
        for (int tap = 1; tap < 4; tap++) {
            bool wins = olk_pixel_wins(window[tap], best);
            winner = wins ? tap / 2 * width + tap % 2 : winner;
            best = wins ? window[tap] : best;
        }
        out[i] = best;
        winners[i] = first + 2 * (int32_t)i + winner;
    }
}

static void halve_plane(float *out, int32_t *winners, const float *pixels, olk_sweeps sweeps) {
    int32_t unwanted[SPAN];
    int64_t width = sweeps.across.length, places = sweeps.across.places;
    for (int64_t line = 0; line < sweeps.down.places; line++) {
        for (int64_t column = 0; column < places; column += SPAN) {
            int64_t place = line * places + column;
            halve_line(out + place, winners ? winners + place : unwanted, pixels,
                       (int32_t)(2 * (line * width + column)), (int32_t)width,
                       olk_least(SPAN, places - column));
        }
    }
}

static void pool_planes(const void *context, olk_share share) {
    const olk_pooling_args *args = context;
    int64_t pixels = pixels_in(&args->sweeps), places = places_in(&args->sweeps);
    float *out_buffer = args->dtype == OLK_F32 ? NULL : share.scratch + pixels;
    for (int64_t plane = share.first; plane < share.end; plane++) {
        float *out = output_floats(out_buffer, args->dtype, args->out, plane * places);
        int32_t *winners = args->winners ? args->winners + plane * places : NULL;
        const float *input = input_floats(share.scratch, args->dtype, args->input, plane * pixels, pixels);
        if (args->kind == OLK_POOL_MAX && halves(&args->sweeps.down) && halves(&args->sweeps.across))
            halve_plane(out, winners, input, args->sweeps);
        else
            pool_plane(out, winners, input, args->kind, args->sweeps);
        store_floats(args->dtype, args->out, plane * places, out, places);
    }
}

size_t ISA(pooling_scratch)(const olk_device *device, const olk_pooling_args *args) {
    return olk_work_scratch(device, pooling_work(args->dtype, args->planes, &args->sweeps));
}

olk_result ISA(pooling)(olk_device *device, const olk_pooling_args *args, void *scratch) {
    olk_work_run(device, pooling_work(args->dtype, args->planes, &args->sweeps), pool_planes, args, scratch);
    return OLK_DONE;
}

static void spread_averages(float *sums, const float *d_out, olk_pooling kind, olk_sweeps sweeps) {
    for (int64_t line = 0; line < sweeps.down.places; line++) {
        olk_covered down = olk_covered_at(&sweeps.down, line);
        for (int64_t column = 0; column < sweeps.across.places; column++) {
            olk_covered across = olk_covered_at(&sweeps.across, column);
            float term = *d_out++ / olk_average_divisor(kind, down, across);
            for (int64_t y = down.first; y < down.end; y++)
                for (int64_t x = across.first; x < across.end; x++)
                    sums[y * sweeps.across.length + x] += term;
        }
    }
}

static void unpool_planes(const void *context, olk_share share) {
    const olk_pooling_backward_args *args = context;
    int64_t pixels = pixels_in(&args->sweeps), places = places_in(&args->sweeps);
    float *d_out_buffer = args->dtype == OLK_F32 ? NULL : share.scratch + pixels;
    for (int64_t plane = share.first; plane < share.end; plane++) {
        const float *d_out = input_floats(d_out_buffer, args->dtype, args->d_out, plane * places, places);
        float *sums = output_floats(share.scratch, args->dtype, args->d_input, plane * pixels);
        memset(sums, 0, pixels * sizeof(float));
        if (args->kind == OLK_POOL_MAX)
            for (int64_t place = 0; place < places; place++)
                sums[args->winners[plane * places + place]] += d_out[place];
        else
            spread_averages(sums, d_out, args->kind, args->sweeps);
        store_floats(args->dtype, args->d_input, plane * pixels, sums, pixels);
    }
}

size_t ISA(pooling_backward_scratch)(const olk_device *device, const olk_pooling_backward_args *args) {
    return olk_work_scratch(device, pooling_work(args->dtype, args->planes, &args->sweeps));
}

olk_result ISA(pooling_backward)(olk_device *device, const olk_pooling_backward_args *args, void *scratch) {
    olk_work_run(device, pooling_work(args->dtype, args->planes, &args->sweeps), unpool_planes, args,
                 scratch);
    return OLK_DONE;
}
