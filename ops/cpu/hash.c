/* The cpu kernel for the hash of ops/kernels/hash_scalar.h, which checks that replicas agree. */
#include "ops/cpu/floats.h"
#include "ops/kernels/hash_scalar.h"

INLINE uint64_t sum_terms(const char *bytes, int64_t first_word, int64_t words) {
    uint64_t sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < words; i++) {
        uint64_t word;
        __builtin_memcpy(&word, bytes + i * sizeof word, sizeof word);
        sum += olk_hash_term(word, first_word + i);
    }
    return sum;
}

/* The work items are spans, so that each worker starts on a 64-bit word. */
static void hash_spans(const void *context, olk_share share) {
    const olk_hash_args *args = context;
    const int64_t in_word = args->dtype == OLK_BF16 || args->rounds ? 4 : 2;
    uint64_t sum = 0;
    for (int64_t at = share.first * SPAN; at < olk_min_i64(share.end * SPAN, args->count); at += SPAN) {
        int64_t count = olk_min_i64(SPAN, args->count - at);
        const void *span = (const uint64_t *)args->values + at / in_word;
        uint16_t rounded[SPAN];
        if (args->rounds) {
            store_floats(OLK_BF16, rounded, 0, (const float *)args->values + at, count);
            span = rounded;
        }
        sum += sum_terms(span, at / in_word, count / in_word);
    }
    __atomic_fetch_add(args->total, sum, __ATOMIC_RELAXED);
}

olk_result ISA(hash)(olk_device *device, const olk_hash_args *args, void *scratch) {
    olk_work_run(device, (olk_work){olk_divide_up(args->count, SPAN), SPAN, 0}, hash_spans, args, scratch);
    return OLK_DONE;
}
