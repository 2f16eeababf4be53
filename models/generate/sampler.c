/* Sampling on the host, with temperature, top-k and top-p. */
#include "models/generate/sampler.h"

#include <inttypes.h>
#include <math.h>

#include "runtime/core/error.h"
#include "runtime/tensor/scalar.h"

/* The candidates that are left. The weight of each is its probability before normalisation. */
typedef struct shortlist {
    olk_candidate *candidates;
    int64_t count;
    double top, temperature;
} shortlist;

static double weight_of(const shortlist *list, int64_t index) {
    return exp((list->candidates[index].logit - list->top) / list->temperature);
}

static double total_weight(const shortlist *list) {
    double total = 0;
    for (int64_t i = 0; i < list->count; i++)
        total += weight_of(list, i);
    return total;
}

static bool is_likelier(olk_candidate a, olk_candidate b) {
    return a.logit > b.logit || (a.logit == b.logit && a.id < b.id);
}

static void sift_down(olk_candidate *heap, int64_t count, int64_t at) {
    olk_candidate moving = heap[at];
    while (2 * at + 1 < count) {
        int64_t child = 2 * at + 1;
        if (child + 1 < count && is_likelier(heap[child + 1], heap[child]))
            child++;
        if (!is_likelier(heap[child], moving))
            break;
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = moving;
}

/* Keeps the likeliest, until there are `most` or they weigh `enough`. This is a heapsort that stops early. */
static void keep_likeliest(shortlist *list, int64_t most, double enough) {
    olk_candidate *heap = list->candidates;
    int64_t left = list->count;
    for (int64_t at = left / 2 - 1; at >= 0; at--)
        sift_down(heap, left, at);
    double weight = 0;
    do {
        olk_candidate best = heap[0];
        left--;
        heap[0] = heap[left];
        sift_down(heap, left, 0);
        heap[left] = best;
        weight += weight_of(list, left);
    } while (left > 0 && list->count - left < most && weight < enough);
    list->candidates += left;
    list->count -= left;
}

/* Returns a number in [0, 1), with 53 random bits. */
static double uniform(uint64_t seed, int64_t position) {
    olk_random_words random = olk_philox(seed, 0, (uint64_t)position);
    return (double)(((uint64_t)random.word[0] << 32 | random.word[1]) >> 11) * 0x1p-53;
}

/* The sum is added up in the same order as total_weight, so it always passes the threshold, and does so at a
 * token whose weight is not zero. */
static int32_t draw(const shortlist *list, double fraction) {
    double threshold = fraction * total_weight(list), sum = 0;
    int64_t index = 0;
    for (; index < list->count - 1; index++) {
        sum += weight_of(list, index);
        if (sum > threshold)
            break;
    }
    return list->candidates[index].id;
}

olk_status olk_sampling_check(const olk_sampling *sampling, olk_error *error) {
    if (!(sampling->temperature >= 0 && isfinite(sampling->temperature)))
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "temperature is %g; it must be finite and at least 0",
                             sampling->temperature);
    if (sampling->top_k < 0)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "top_k is %" PRId64 "; it must be at least 0",
                             sampling->top_k);
    if (!(sampling->top_p > 0 && sampling->top_p <= 1))
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "top_p is %g; it must be above 0 and at most 1",
                             sampling->top_p);
    return OLK_OK;
}

olk_status olk_sample(const float *logits, int64_t count, const olk_sampling *sampling, int64_t position,
                      olk_candidate *candidates, int32_t *token, olk_error *error) {
    int32_t best = 0;
    for (int32_t id = 0; id < count; id++) {
        if (!isfinite(logits[id]))
            return olk_error_set(error, OLK_ERROR_NON_FINITE,
                                 "after %" PRId64 " tokens the logit of token %" PRId32
                                 " is %g: the weights are damaged, or training diverged",
                                 position, id, logits[id]);
        candidates[id] = (olk_candidate){logits[id], id};
        if (logits[id] > logits[best])
            best = id;
    }
    *token = best;
    if (sampling->temperature == 0)
        return OLK_OK;
    shortlist list = {
        .candidates = candidates, .count = count, .top = logits[best], .temperature = sampling->temperature};
    if (sampling->top_k > 0 && sampling->top_k < count)
        keep_likeliest(&list, sampling->top_k, INFINITY);
    if (sampling->top_p < 1)
        keep_likeliest(&list, count, sampling->top_p * total_weight(&list));
    *token = draw(&list, uniform(sampling->seed, position));
    return OLK_OK;
}
