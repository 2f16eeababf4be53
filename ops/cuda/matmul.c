/* Matmuls on cuda, each as one or a few launches of cuBLASLt. */
#include "ops/cuda/matmul_algorithms.h"
#include "ops/kernels/indexing.h"

/* A matmul with a side this long is worth two launches, if that aligns nearly all of it. */
#define MIN_LENGTH_TO_SPLIT 1024
#define BF16_RUN (OLK_BEST_MATMUL_ALIGNMENT / (int64_t)sizeof(uint16_t))

/* Some of cuBLASLt's kernels map the batch to a grid axis that is no longer than this. */
#define MAX_BATCH 65535

static olk_matmul_algorithm *algorithm_for(olk_device *device, const olk_matmul_args *args) {
    return olk_find_matmul_algorithm(device, &(olk_batched_matmul_args){*args, .count = 1});
}

/* The fallback for a bias that cuBLASLt has no epilogue for. It fills c with the bias and accumulates the
 * matmul into it, which rounds once, as the epilogue does. */
static olk_result run_unfused(olk_device *device, const olk_matmul_args *args) {
    olk_copy_args fill = {.to = args->c,
                          .from = args->bias,
                          .to_dtype = args->c_dtype,
                          .from_dtype = args->dtype,
                          .dims = 2,
                          .size = {args->m, args->n},
                          .to_stride = {args->c_stride, 1},
                          .from_stride = {0, 1}};
    OLK_CUDA_TRY(olk_cuda_copy(device, &fill, NULL));
    olk_matmul_args rest = *args;
    rest.bias = NULL;
    rest.accumulate = true;
    const olk_matmul_algorithm *algorithm = algorithm_for(device, &rest);
    return algorithm ? olk_run_matmul_algorithm(device, algorithm, &rest) : OLK_FAILED;
}

static olk_result run_one_matmul(olk_device *device, const olk_matmul_args *args) {
    const olk_matmul_algorithm *algorithm = algorithm_for(device, args);
    if (!algorithm)
        return OLK_FAILED;
    if (args->bias && algorithm->candidate_count == 0)
        return run_unfused(device, args);
    return olk_run_matmul_algorithm(device, algorithm, args);
}

static bool is_ragged(int64_t length) {
    return length >= MIN_LENGTH_TO_SPLIT && length % BF16_RUN != 0;
}

/* The best tensor-core kernels need each stored row's length, and not only its stride, to be a multiple of 16
 * bytes. Since padded rows of logits have only the stride, their last few classes (the tail) become a matmul
 * of their own. The tail runs first, so that when k is split, it is the small part that is rounded twice. */
static bool split_off_tail(const olk_matmul_args *args, olk_matmul_args *tail, olk_matmul_args *bulk) {
    if (args->dtype != OLK_BF16 || args->bias ||
        (args->a_stride | args->b_stride | args->c_stride) % BF16_RUN != 0)
        return false;
    *tail = *args;
    *bulk = *args;
    const uint16_t *a = args->a, *b = args->b;
    int64_t c_bytes = args->c_dtype == OLK_BF16 ? 2 : 4;
    if (is_ragged(args->n)) {
        tail->n = args->n % BF16_RUN;
        bulk->n -= tail->n;
        tail->b = b + bulk->n * (args->transpose_b ? args->b_stride : 1);
        tail->c = (char *)args->c + bulk->n * c_bytes;
    } else if (is_ragged(args->m) && args->transpose_a) {
        tail->m = args->m % BF16_RUN;
        bulk->m -= tail->m;
        tail->a = a + bulk->m;
        tail->c = (char *)args->c + bulk->m * args->c_stride * c_bytes;
    } else if (is_ragged(args->k) && !args->transpose_a) {
        tail->k = args->k % BF16_RUN;
        bulk->k -= tail->k;
        tail->a = a + bulk->k;
        tail->b = b + bulk->k * (args->transpose_b ? 1 : args->b_stride);
        bulk->accumulate = true;
    } else {
        return false;
    }
    return true;
}

/* Because autotuning overwrites c, a matmul that accumulates is never timed. It shares the algorithm of the
 * matmul that sets c, such as a gradient's first contribution. */
static olk_result tune(olk_device *device, const olk_matmul_args *args, bool c_is_garbage) {
    if (!c_is_garbage || !args->tunable)
        return OLK_DONE;
    olk_matmul_algorithm *algorithm = algorithm_for(device, args);
    return algorithm ? olk_tune_matmul_algorithm(device, algorithm, args) : OLK_FAILED;
}

olk_result olk_cuda_matmul(olk_device *device, const olk_matmul_args *args, void *scratch) {
    (void)scratch;
    olk_matmul_args tail, bulk;
    bool is_split = split_off_tail(args, &tail, &bulk);
    /* Autotuning comes before any launch, because OLK_PENDING promises that nothing was done. */
    OLK_CUDA_TRY(tune(device, is_split ? &bulk : args, /*c_is_garbage=*/!args->accumulate));
    if (!is_split)
        return run_one_matmul(device, args);
    const olk_matmul_algorithm *algorithm = algorithm_for(device, &tail);
    if (!algorithm)
        return OLK_FAILED;
    if (algorithm->candidate_count == 0)
        return run_one_matmul(device, args);
    OLK_CUDA_TRY(olk_run_matmul_algorithm(device, algorithm, &tail));
    return run_one_matmul(device, &bulk);
}

olk_result olk_cuda_batched_matmul(olk_device *device, const olk_batched_matmul_args *args, void *scratch) {
    (void)scratch;
    for (int64_t done = 0; done < args->count; done += MAX_BATCH) {
        olk_batched_matmul_args part = *args;
        part.first = olk_matmul_in_batch(args, done);
        part.count = olk_min_i64(args->count - done, MAX_BATCH);
        const olk_matmul_algorithm *algorithm = olk_find_matmul_algorithm(device, &part);
        if (!algorithm)
            return OLK_FAILED;
        OLK_CUDA_TRY(olk_run_matmul_algorithm(device, algorithm, &part.first));
    }
    return OLK_DONE;
}
