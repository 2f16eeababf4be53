/* Matmuls, as one or a few launches of cuBLASLt. */
#include "ops/cuda/matmul_algorithms.h"
#include "ops/kernels/indexing.h"

/* A product with a side this long is worth two launches, if that aligns nearly all of it. */
#define MIN_LENGTH_TO_SPLIT 1024
#define BF16_RUN (OLK_BEST_MATMUL_ALIGNMENT / (int64_t)sizeof(uint16_t))

/* Some of cuBLASLt's kernels lay a batch along an axis of the grid that is no longer than this. */
#define MAX_BATCH 65535

static olk_matmul_algorithm *algorithm_for(olk_device *device, const olk_matmul_args *args) {
    return olk_find_matmul_algorithm(device, &(olk_batched_matmul_args){*args, .count = 1});
}

/* Fills c with the bias and adds the product to it, which rounds once, as the epilogue does. */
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
    return args->bias && algorithm->candidate_count == 0 ? run_unfused(device, args)
                                                         : olk_run_matmul_algorithm(device, algorithm, args);
}

static bool is_ragged(int64_t length) {
    return length >= MIN_LENGTH_TO_SPLIT && length % BF16_RUN != 0;
}

/* The best kernels for tensor cores need each stored row's length, and not only its stride, to be a multiple
 * of 16 bytes. Padded rows of logits have only the stride, so their last few classes become a product of
 * their own. That runs first: along k, it is then the one that is rounded twice. */
static bool split_off_tail(const olk_matmul_args *args, olk_matmul_args *tail, olk_matmul_args *bulk) {
    if (args->dtype != OLK_BF16 || args->bias ||
        (args->a_stride | args->b_stride | args->c_stride) % BF16_RUN != 0)
        return false;
    *tail = *bulk = *args;
    const uint16_t *a = args->a, *b = args->b;
    int64_t c_bytes = args->c_dtype == OLK_BF16 ? 2 : 4;
    if (is_ragged(args->n)) {
        bulk->n -= tail->n %= BF16_RUN;
        tail->b = b + bulk->n * (args->transpose_b ? args->b_stride : 1);
        tail->c = (char *)args->c + bulk->n * c_bytes;
    } else if (is_ragged(args->m) && args->transpose_a) {
        bulk->m -= tail->m %= BF16_RUN;
        tail->a = a + bulk->m;
        tail->c = (char *)args->c + bulk->m * args->c_stride * c_bytes;
    } else if (is_ragged(args->k) && !args->transpose_a) {
        bulk->k -= tail->k %= BF16_RUN;
        tail->a = a + bulk->k;
        tail->b = b + bulk->k * (args->transpose_b ? 1 : args->b_stride);
        bulk->accumulate = true;
    } else {
        return false;
    }
    return true;
}

/* Timing overwrites c, so a sum into it is not timed. It shares the plan of a matmul that sets c, as the
 * first term of a gradient does. */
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
    /* Before any launch, since OLK_PENDING means that nothing was done. */
    OLK_CUDA_TRY(tune(device, is_split ? &bulk : args, !args->accumulate));
    if (!is_split)
        return run_one_matmul(device, args);
    const olk_matmul_algorithm *algorithm = algorithm_for(device, &tail);
    if (algorithm && algorithm->candidate_count == 0)
        return run_one_matmul(device, args);
    OLK_CUDA_TRY(algorithm ? olk_run_matmul_algorithm(device, algorithm, &tail) : OLK_FAILED);
    return run_one_matmul(device, &bulk);
}

olk_result olk_cuda_batched_matmul(olk_device *device, const olk_batched_matmul_args *args, void *scratch) {
    (void)scratch;
    for (int64_t done = 0; done < args->count; done += MAX_BATCH) {
        olk_batched_matmul_args part = *args;
        part.first = olk_matmul_in_batch(args, done);
        part.count = olk_clamp(args->count - done, 1, MAX_BATCH);
        const olk_matmul_algorithm *algorithm = olk_find_matmul_algorithm(device, &part);
        OLK_CUDA_TRY(algorithm ? olk_run_matmul_algorithm(device, algorithm, &part.first) : OLK_FAILED);
    }
    return OLK_DONE;
}
