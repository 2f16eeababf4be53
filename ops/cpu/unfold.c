/* Unfolding images into a matrix and folding it back, a line of places at a time. */
#include "ops/cpu/isa.h"

/* What one tap meets at `count` places on a line. Those from `first` to `end` are on pixels, a stride apart
 * from `pixel` on, and the rest on padding. */
typedef struct trail {
    int64_t count, first, end, pixel;
} trail;

/* From the tile's place `done` to the end of its line. */
static trail trail_of(const olk_image_tile *tile, int64_t tap, int64_t done) {
    const olk_sweep *down = &tile->sweeps.down, *across = &tile->sweeps.across;
    int64_t line = (tile->first_place + done) / across->places;
    int64_t column = (tile->first_place + done) % across->places;
    int64_t y = line * down->stride - down->padding + tap / across->taps * down->dilation;
    int64_t x = column * across->stride - across->padding + tap % across->taps * across->dilation;
    trail met = {.count = olk_least(across->places - column, tile->places - done)};
    if (y < 0 || y >= down->length || x >= across->length)
        return met;
    met.end = olk_least(met.count, olk_blocks_in(across->length - x, across->stride));
    met.first = x < 0 ? olk_least(met.end, olk_blocks_in(-x, across->stride)) : 0;
    met.pixel = met.first < met.end ? y * across->length + x + met.first * across->stride : 0;
    return met;
}

static int64_t taps_in(const olk_image_tile *tile) {
    return tile->sweeps.down.taps * tile->sweeps.across.taps;
}

static int64_t pixels_in(const olk_image_tile *tile) {
    return tile->sweeps.down.length * tile->sweeps.across.length;
}

/* Where a plane's run of places for a tap starts in the matrix. */
static int64_t run_start(const olk_image_tile *tile, int64_t plane, int64_t tap) {
    int64_t row = plane / tile->channels, channel = plane % tile->channels;
    return ((channel * taps_in(tile) + tap) * tile->rows + row) * tile->places;
}

/* Inlined with a constant `size`, so that copying an element is one move. */
INLINE void unfold_run(const olk_unfold_args *args, int64_t plane, int64_t tap, int64_t size) {
    const olk_image_tile *tile = &args->tile;
    const char *pixels = (const char *)args->images + plane * pixels_in(tile) * size;
    char *run = (char *)args->unfolded + run_start(tile, plane, tap) * size;
    int64_t stride = tile->sweeps.across.stride;
    memset(run, 0, tile->places * size);
    for (int64_t done = 0; done < tile->places;) {
        trail met = trail_of(tile, tap, done);
        char *to = run + (done + met.first) * size;
        if (stride == 1)
            memcpy(to, pixels + met.pixel * size, (met.end - met.first) * size);
        else
            for (int64_t i = 0; i < met.end - met.first; i++)
                memcpy(to + i * size, pixels + (met.pixel + i * stride) * size, size);
        done += met.count;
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
    olk_work_run(device, (olk_work){tile->rows * tile->channels * taps_in(tile), tile->places, 0},
                 unfold_runs, args, scratch);
    return OLK_DONE;
}

static void fold_run(const olk_fold_args *args, int64_t plane, int64_t tap) {
    const olk_image_tile *tile = &args->tile;
    const float *run = args->unfolded + run_start(tile, plane, tap);
    int64_t stride = tile->sweeps.across.stride;
    for (int64_t done = 0; done < tile->places;) {
        trail met = trail_of(tile, tap, done);
        float *restrict sums = args->images + plane * pixels_in(tile) + met.pixel;
        const float *restrict terms = run + done + met.first;
        for (int64_t i = 0; i < met.end - met.first; i++)
            sums[i * stride] += terms[i];
        done += met.count;
    }
}

/* Workers share out the planes, so that a pixel's terms add up in order. */
static void fold_planes(const void *context, olk_share share) {
    const olk_fold_args *args = context;
    for (int64_t plane = share.first; plane < share.end; plane++)
        for (int64_t tap = 0; tap < taps_in(&args->tile); tap++)
            fold_run(args, plane, tap);
}

olk_result ISA(fold)(olk_device *device, const olk_fold_args *args, void *scratch) {
    const olk_image_tile *tile = &args->tile;
    olk_work_run(device, (olk_work){tile->rows * tile->channels, taps_in(tile) * tile->places, 0},
                 fold_planes, args, scratch);
    return OLK_DONE;
}
