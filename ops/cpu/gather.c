/* The cpu kernels for gather and for its gradient, a scatter-add. */
#include "ops/cpu/floats.h"
#include "ops/kernels/indexing.h"

/* This is inlined with a constant `size`, so that copying an element is one move. */
INLINE void gather_runs_of(const olk_gather_args *args, olk_share share, int64_t size) {
    const olk_gather_indexing *indexing = &args->indexing;
    int64_t inner = indexing->inner, outer = share.first / indexing->count, i = share.first % indexing->count;
    for (int64_t run = share.first; run < share.end; run++) {
        char *out = (char *)args->out + run * inner * size;
        const char *input = (const char *)args->input + outer * indexing->entries * inner * size;
        int64_t entry = olk_gathered_entry(indexing, run, i, 0);
        if (indexing->selects_slices && inner > 1 && entry >= 0) {
            memcpy(out, input + entry * inner * size, inner * size);
        } else {
            for (int64_t j = 0; j < inner; j++) {
                entry = olk_gathered_entry(indexing, run, i, j);
                if (entry < 0)
                    memset(out + j * size, 0, size);
                else
                    memcpy(out + j * size, input + (entry * inner + j) * size, size);
            }
        }
        i++;
        if (i == indexing->count) {
            i = 0;
            outer++;
        }
    }
}

static void gather_runs(const void *context, olk_share share) {
    const olk_gather_args *args = context;
    int64_t size = (int64_t)olk_dtype_size(args->dtype);
    if (size == sizeof(float))
        gather_runs_of(args, share, sizeof(float));
    else if (size == sizeof(uint16_t))
        gather_runs_of(args, share, sizeof(uint16_t));
    else
        gather_runs_of(args, share, size);
}

olk_result ISA(gather)(olk_device *device, const olk_gather_args *args, void *scratch) {
    const olk_gather_indexing *indexing = &args->indexing;
    olk_work_run(device, (olk_work){indexing->outer * indexing->count, indexing->inner, 0}, gather_runs, args,
                 scratch);
    return OLK_DONE;
}

static void scatter_span(const olk_gather_backward_args *args, int64_t outer, int64_t left, int64_t span) {
    const olk_gather_indexing *indexing = &args->indexing;
    float buffer[SPAN], *sums = args->d_input + outer * indexing->entries * indexing->inner + left;
    for (int64_t i = 0, run = outer * indexing->count; i < indexing->count; i++, run++) {
        const float *terms =
            input_floats(buffer, args->dtype, args->d_out, run * indexing->inner + left, span);
        int64_t alike = indexing->selects_slices ? span : 1;
        for (int64_t j = 0; j < span; j += alike) {
            int64_t entry = olk_gathered_entry(indexing, run, i, left + j);
            if (entry >= 0)
                add_floats(sums + entry * indexing->inner + j, sums + entry * indexing->inner + j, terms + j,
                           alike);
        }
    }
}

/* Each worker takes whole lines along the indexed axis, so that repeated indexes add up in a fixed order. */
static void scatter_lines(const void *context, olk_share share) {
    const olk_gather_backward_args *args = context;
    int64_t inner = args->indexing.inner;
    for (int64_t line = share.first; line < share.end;) {
        int64_t span = olk_min_i64(SPAN, olk_min_i64(share.end - line, inner - line % inner));
        scatter_span(args, line / inner, line % inner, span);
        line += span;
    }
}

olk_result ISA(gather_backward)(olk_device *device, const olk_gather_backward_args *args, void *scratch) {
    const olk_gather_indexing *indexing = &args->indexing;
    olk_work_run(device, (olk_work){indexing->outer * indexing->inner, indexing->count, 0}, scatter_lines,
                 args, scratch);
    return OLK_DONE;
}
