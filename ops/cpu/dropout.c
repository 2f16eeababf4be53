/* The cpu kernel for dropout. The backward pass runs the same kernel, which draws the same mask again. */
#include "ops/cpu/floats.h"
#include "ops/kernels/indexing.h"

#define DROPOUT_COST 8

/* Draws the random words for `count` elements, starting at `element`, which is a multiple of 4. */
static void draw_words(uint32_t *restrict words, uint64_t key, int64_t sample, int64_t element,
                       int64_t count) {
    for (int64_t i = 0; i < olk_divide_up(count, 4); i++) {
        olk_random_words drawn = olk_philox(key, sample, element / 4 + i);
        for (int word = 0; word < 4; word++)
            words[4 * i + word] = drawn.word[word];
    }
}

static int64_t run_length(const olk_dropout_args *args) {
    return args->runs.gap ? args->runs.length : args->sample_size;
}

static void drop_spans(const void *context, olk_share share) {
    const olk_dropout_args *args = context;
    int64_t length = run_length(args), run_spans = olk_divide_up(length, SPAN);
    float buffer[SPAN], scale = args->scale;
    uint32_t drawn[SPAN + 4] = {0}, threshold = args->threshold;
    for (int64_t item = share.first; item < share.end; item++) {
        int64_t in_run = item % run_spans * SPAN, span = olk_min_i64(SPAN, length - in_run);
        int64_t at = item / run_spans * length + in_run;
        int64_t element = args->first_element + olk_offset_in_runs(args->runs, at % args->sample_size),
                early = element % 4;
        draw_words(drawn, args->key, args->first_sample + at / args->sample_size, element - early,
                   early + span);
        const uint32_t *words = drawn + early;
        const float *x = input_floats(buffer, args->dtype, args->input, at, span);
        float *out = output_floats(buffer, args->dtype, args->out, at);
#pragma omp simd
        for (int64_t i = 0; i < span; i++) {
            float kept = x[i] * scale;
            out[i] = words[i] >= threshold ? kept : 0;
        }
        store_floats(args->dtype, args->out, at, out, span);
    }
}

olk_result ISA(dropout)(olk_device *device, const olk_dropout_args *args, void *scratch) {
    int64_t length = run_length(args);
    olk_work work = {args->samples * (args->sample_size / length) * olk_divide_up(length, SPAN),
                     DROPOUT_COST * olk_min_i64(SPAN, length), 0};
    olk_work_run(device, work, drop_spans, args, scratch);
    return OLK_DONE;
}
