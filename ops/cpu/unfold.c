/* The cpu kernels for im2col (unfold) and col2im (fold), one line of output positions at a time. */
#include "ops/cpu/isa.h"

/* What one tap of the filter reads at `count` positions along a line. The positions from `first` to `end`
 * read pixels, one stride apart from `pixel` on, and the others read padding. */
typedef struct tap_segment {
    int64_t count, first, end, pixel;
} tap_segment;

/* Returns the segment from the tile's position `done` to the end of that line. */
static tap_segment segment_of(const olk_image_tile *tile, int64_t tap, int64_t done) {
    const olk_axis_geometry *vertical = &tile->geometry.vertical, *horizontal = &tile->geometry.horizontal;
    int64_t line = (tile->first_position + done) / horizontal->output_size;
    int64_t column = (tile->first_position + done) % horizontal->output_size;
    int64_t y =
        line * vertical->stride - vertical->padding + tap / horizontal->kernel_size * vertical->dilation;
    int64_t x = column * horizontal->stride - horizontal->padding +
                tap % horizontal->kernel_size * horizontal->dilation;
    tap_segment segment = {.count = olk_min_i64(horizontal->output_size - column, tile->positions - done)};
    if (y < 0 || y >= vertical->input_size || x >= horizontal->input_size)
        return segment;
    segment.end = olk_min_i64(segment.count, olk_divide_up(horizontal->input_size - x, horizontal->stride));
    segment.first = x < 0 ? olk_min_i64(segment.end, olk_divide_up(-x, horizontal->stride)) : 0;
    segment.pixel =
        segment.first < segment.end ? y * horizontal->input_size + x + segment.first * horizontal->stride : 0;
    return segment;
}

static int64_t taps_in(const olk_image_tile *tile) {
    return tile->geometry.vertical.kernel_size * tile->geometry.horizontal.kernel_size;
}

static int64_t pixels_in(const olk_image_tile *tile) {
    return tile->geometry.vertical.input_size * tile->geometry.horizontal.input_size;
}

/* Returns the offset in the unfolded matrix of one plane's positions for one tap. */
static int64_t run_start(const olk_image_tile *tile, int64_t plane, int64_t tap) {
    int64_t sample = plane / tile->channels, channel = plane % tile->channels;
    return ((channel * taps_in(tile) + tap) * tile->batch_size + sample) * tile->positions;
}

/* This is inlined with a constant `size`, so that copying an element is one move. */
INLINE void unfold_run(const olk_unfold_args *args, int64_t plane, int64_t tap, int64_t size) {
    const olk_image_tile *tile = &args->tile;
    const char *pixels = (const char *)args->images + plane * pixels_in(tile) * size;
    char *run = (char *)args->unfolded + run_start(tile, plane, tap) * size;
    int64_t stride = tile->geometry.horizontal.stride;
    memset(run, 0, tile->positions * size);
    for (int64_t done = 0; done < tile->positions;) {
        tap_segment segment = segment_of(tile, tap, done);
        char *to = run + (done + segment.first) * size;
        if (stride == 1)
            memcpy(to, pixels + segment.pixel * size, (segment.end - segment.first) * size);
        else
            for (int64_t i = 0; i < segment.end - segment.first; i++)
                memcpy(to + i * size, pixels + (segment.pixel + i * stride) * size, size);
        done += segment.count;
    }
}

static void unfold_runs(const void *context, olk_share share) {
    const olk_unfold_args *args = context;
    int64_t taps = taps_in(&args->tile);
    for (int64_t run = share.first; run < share.end; run++) {
        if (args->dtype == OLK_F32)
            unfold_run(args, run / taps, run % taps, sizeof(float));
        else
            unfold_run(args, run / taps, run % taps, sizeof(uint16_t));
    }
}

olk_result ISA(unfold)(olk_device *device, const olk_unfold_args *args, void *scratch) {
    const olk_image_tile *tile = &args->tile;
    olk_work_run(device, (olk_work){tile->batch_size * tile->channels * taps_in(tile), tile->positions, 0},
                 unfold_runs, args, scratch);
    return OLK_DONE;
}

static void fold_run(const olk_fold_args *args, int64_t plane, int64_t tap) {
    const olk_image_tile *tile = &args->tile;
    const float *run = args->unfolded + run_start(tile, plane, tap);
    int64_t stride = tile->geometry.horizontal.stride;
    for (int64_t done = 0; done < tile->positions;) {
        tap_segment segment = segment_of(tile, tap, done);
        float *restrict sums = args->images + plane * pixels_in(tile) + segment.pixel;
        const float *restrict terms = run + done + segment.first;
        for (int64_t i = 0; i < segment.end - segment.first; i++)
            sums[i * stride] += terms[i];
        done += segment.count;
    }
}

/* Each worker takes whole planes, so that a pixel's contributions add up in a fixed order. */
static void fold_planes(const void *context, olk_share share) {
    const olk_fold_args *args = context;
    for (int64_t plane = share.first; plane < share.end; plane++)
        for (int64_t tap = 0; tap < taps_in(&args->tile); tap++)
            fold_run(args, plane, tap);
}

olk_result ISA(fold)(olk_device *device, const olk_fold_args *args, void *scratch) {
    const olk_image_tile *tile = &args->tile;
    olk_work_run(device, (olk_work){tile->batch_size * tile->channels, taps_in(tile) * tile->positions, 0},
                 fold_planes, args, scratch);
    return OLK_DONE;
}
