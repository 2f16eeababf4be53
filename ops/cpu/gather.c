#include "ops/cpu/floats.h"
#include "ops/kernels/indexing.h"

/* Inlined with a constant `size`, so that copying an element is one move. */
INLINE void pick_runs_of(const olk_gather_args *args, olk_share share, int64_t size) {
    const olk_picks *picks = &args->picks;
    int64_t inner = picks->inner, outer = share.first / picks->count, i = share.first % picks->count;
    for (int64_t run = share.first; run < share.end; run++) {
        char *out = (char *)args->out + run * inner * size;
        const char *input = (const char *)args->input + outer * picks->entries * inner * size;
        int64_t entry = olk_picked_entry(picks, run, i, 0);
        if (picks->whole_slices && inner > 1 && entry >= 0) {
            memcpy(out, input + entry * inner * size, inner * size);
        } else {
            for (int64_t j = 0; j < inner; j++) {
                entry = olk_picked_entry(picks, run, i, j);
                if (entry < 0)
                    memset(out + j * size, 0, size);
                else
                    memcpy(out + j * size, input + (entry * inner + j) * size, size);
            }
        }
        outer += ++i == picks->count;
        i = i == picks->count ? 0 : i;
    }
}

static void pick_runs(const void *context, olk_share share) {
    const olk_gather_args *args = context;
    int64_t size = (int64_t)olk_dtype_size(args->dtype);
    if (size == sizeof(float))
        pick_runs_of(args, share, sizeof(float));
    else if (size == sizeof(uint16_t))
        pick_runs_of(args, share, sizeof(uint16_t));
    else
        pick_runs_of(args, share, size);
}

olk_result ISA(gather)(olk_device *device, const olk_gather_args *args, void *scratch) {
    const olk_picks *picks = &args->picks;
    olk_work_run(device, (olk_work){picks->outer * picks->count, picks->inner, 0}, pick_runs, args, scratch);
    return OLK_DONE;
}

static void scatter_span(const olk_gather_backward_args *args, int64_t outer, int64_t left, int64_t span) {
    const olk_picks *picks = &args->picks;
    float buffer[SPAN], *sums = args->d_input + outer * picks->entries * picks->inner + left;
    for (int64_t i = 0, run = outer * picks->count; i < picks->count; i++, run++) {
        const float *terms = input_floats(buffer, args->dtype, args->d_out, run * picks->inner + left, span);
        int64_t alike = picks->whole_slices ? span : 1;
        for (int64_t j = 0; j < span; j += alike) {
            int64_t entry = olk_picked_entry(picks, run, i, left + j);
            if (entry >= 0)
                add_floats(sums + entry * picks->inner + j, sums + entry * picks->inner + j, terms + j,
                           alike);
        }
    }
}

/* Workers share out the lines along the axis, so that repeated indexes add up in order. */
static void scatter_lines(const void *context, olk_share share) {
    const olk_gather_backward_args *args = context;
    int64_t inner = args->picks.inner;
    for (int64_t line = share.first; line < share.end;) {
        int64_t span = olk_least(SPAN, olk_least(share.end - line, inner - line % inner));
        scatter_span(args, line / inner, line % inner, span);
        line += span;
    }
}

olk_result ISA(gather_backward)(olk_device *device, const olk_gather_backward_args *args, void *scratch) {
    const olk_picks *picks = &args->picks;
    olk_work_run(device, (olk_work){picks->outer * picks->inner, picks->count, 0}, scatter_lines, args,
                 scratch);
    return OLK_DONE;
}
