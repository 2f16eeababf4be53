/* The cpu kernel for cross-entropy, log-probabilities and their gradient. It takes one exp for each logit. */
#include "ops/cpu/floats.h"
#include "ops/kernels/indexing.h"

/* A thread's scratch: the loss of its rows, and room for the exponentials of one row. */
typedef struct tally {
    double loss;
    int64_t count;
    _Alignas(64) float exps[];
} tally;

/* The maximum skips NaNs, which reach the loss through their exp. */
static float highest_of(const float *values, int64_t count) {
    enum {
        WAYS = 4 * OLK_LANES
    };
    float tops[WAYS], top = -INFINITY;
    for (int way = 0; way < WAYS; way++)
        tops[way] = top;
    int64_t i = 0;
    for (; i + WAYS <= count; i += WAYS) {
#pragma omp simd
        for (int way = 0; way < WAYS; way++)
            tops[way] = olk_higher(values[i + way], tops[way]);
    }
    for (int way = 0; way < WAYS; way++)
        top = olk_higher(tops[way], top);
    for (; i < count; i++)
        top = olk_higher(values[i], top);
    return top;
}

/* exps[i] = exp(logits[i] - top), which may be in place. Returns their sum. */
static double exponentiate(float *exps, const float *logits, float top, int64_t count) {
    double sum = 0;
    for (int64_t at = 0; at < count; at += SPAN) {
        int64_t span = olk_min_i64(SPAN, count - at);
#pragma omp simd
        for (int64_t i = at; i < at + span; i++)
            exps[i] = olk_quick_exp(logits[i] - top);
        sum += sum_of_floats(exps + at, span);
    }
    return sum;
}

static void summarise_row(const olk_cross_entropy_args *args, int64_t row, tally *own) {
    const float *logits =
        input_floats(own->exps, args->dtype, args->logits, row * args->stride, args->classes);
    float peak = olk_higher(highest_of(logits, args->classes), -FLT_MAX);
    args->summary[row] =
        (olk_softmax_summary){peak, (float)exponentiate(own->exps, logits, peak, args->classes)};
}

static void score_row(const olk_cross_entropy_args *args, int64_t row, tally *own) {
    int64_t at = row * args->stride, classes = args->classes;
    int64_t target = olk_index_among(args->targets[row], args->first_class, classes);
    const float *logits = input_floats(own->exps, args->dtype, args->logits, at, classes);
    float *exps = args->d_logits ? output_floats(own->exps, args->dtype, args->d_logits, at) : own->exps;
    float chosen = target < 0 ? 0 : logits[target];
    float top;
    double sum;
    if (args->parts > 0) {
        olk_softmax_summary full_row = olk_join_summaries(args, row);
        top = full_row.peak;
        sum = full_row.sum;
        if (args->d_logits)
            exponentiate(exps, logits, top, classes);
    } else {
        top = highest_of(logits, classes);
        sum = exponentiate(exps, logits, top, classes);
    }
    if (target >= 0) {
        double loss = log(sum) + ((double)top - chosen);
        own->loss += loss;
        own->count++;
        if (args->log_probs)
            args->log_probs[row] = (float)-loss;
    }
    if (!args->d_logits)
        return;
    float d_loss = args->d_log_probs ? -args->d_log_probs[row] : *args->d_loss;
    float d_chosen = target < 0 ? 0 : (float)((exps[target] / sum - 1) * d_loss);
    scale_floats(exps, exps, (float)(d_loss / sum), classes);
    if (target >= 0)
        exps[target] = d_chosen;
    store_floats(args->dtype, args->d_logits, at, exps, classes);
}

static void score_rows(const void *context, olk_share share) {
    const olk_cross_entropy_args *args = context;
    size_t size = olk_dtype_size(args->dtype);
    tally *own = (tally *)share.scratch;
    own->loss = 0;
    own->count = 0;
    for (int64_t row = share.first; row < share.end; row++) {
        bool has_target = args->targets[row] >= 0;
        if (has_target && args->summary)
            summarise_row(args, row, own);
        else if (has_target)
            score_row(args, row, own);
        else if (args->d_logits)
            memset((char *)args->d_logits + row * args->stride * size, 0, args->classes * size);
    }
}

static olk_work loss_work(const olk_cross_entropy_args *args) {
    return (olk_work){args->rows, 4 * args->classes,
                      (int64_t)(sizeof(tally) / sizeof(float)) + args->classes};
}

size_t ISA(cross_entropy_scratch)(const olk_device *device, const olk_cross_entropy_args *args) {
    return olk_work_scratch(device, loss_work(args));
}

olk_result ISA(cross_entropy)(olk_device *device, const olk_cross_entropy_args *args, void *scratch) {
    olk_work work = loss_work(args);
    olk_work_run(device, work, score_rows, args, scratch);
    if (!args->loss)
        return OLK_DONE;
    double loss = args->loss[0], count = args->loss[1];
    for (int worker = 0; worker < olk_work_workers(device, work); worker++) {
        const tally *part = (const tally *)olk_worker_scratch(work, scratch, worker);
        loss += part->loss;
        count += (double)part->count;
    }
    args->loss[0] = (float)loss;
    args->loss[1] = (float)count;
    return OLK_DONE;
}
