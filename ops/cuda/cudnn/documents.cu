/* Turns document ids into the lengths and offsets (cu_seqlens) of cuDNN's ragged attention. This happens on
 * the GPU, so that the host never waits. */
#include "ops/cuda/reduce.cuh"
/* This comes after the device language, which the simulator must define before CUDA's headers do. */
#include "ops/cuda/cudnn/documents.h"

constexpr int MAX_FINDERS = 1024;

/* A warp reads 32 neighbouring ids for each word. */
static __global__ void mark_starts_kernel(const int32_t *ids, int sequence_length, int tokens,
                                          uint32_t *starts) {
    for (auto word = (int)warp_index(); word * WARP < tokens; word += (int)warp_count()) {
        int token = word * WARP + lane_index();
        bool is_start = token < tokens && (token % sequence_length == 0 || ids[token] != ids[token - 1]);
        uint32_t bits = __ballot_sync(FULL_WARP, is_start);
        if (lane_index() == 0)
            starts[word] = bits;
    }
}

olk_result olk_mark_starts(olk_device *device, const olk_attention_args *args, uint32_t *starts) {
    int64_t tokens = args->batch_size * args->keys;
    return run<mark_starts_kernel>(device, thread_each(tokens), args->documents, (int)args->keys, (int)tokens,
                                   starts);
}

/* An exclusive prefix sum: returns the sum of the values of the block's earlier threads. */
static __device__ int sum_before(int value) {
    __shared__ int of_warp[WARP];
    int lane = lane_index(), warp = (int)(threadIdx.x / WARP), so_far = value;
    UNROLL
    for (int distance = 1; distance < WARP; distance *= 2) {
        int earlier = __shfl_sync(FULL_WARP, so_far, max(lane - distance, 0));
        so_far += lane >= distance ? earlier : 0;
    }
    if (lane == WARP - 1)
        of_warp[warp] = so_far;
    __syncthreads();
    return across_lanes<sum_of>(lane < warp ? of_warp[lane] : 0) + so_far - value;
}

/* This runs as one block, in which each thread scans a few words of the bitmap. The first table holds the
 * documents' first tokens until the last loop scales them. */
static __global__ void __launch_bounds__(MAX_FINDERS)
    find_documents_kernel(int tokens, olk_document_batch batch) {
    int64_t *firsts = batch.offsets[0];
    for (int64_t i = threadIdx.x; i <= batch.count; i += blockDim.x)
        firsts[i] = tokens;
    int words = (int)olk_divide_up(tokens, WARP), share = (words + (int)blockDim.x - 1) / (int)blockDim.x;
    int first = (int)threadIdx.x * share, end = min(first + share, words), found = 0;
    for (int word = first; word < end; word++)
        found += __popc(batch.starts[word]);
    int64_t number = sum_before(found) - batch.first;
    for (int word = first; word < end; word++)
        for (uint32_t bits = batch.starts[word]; bits != 0; bits &= bits - 1, number++)
            if (0 <= number && number <= batch.count)
                firsts[number] = word * WARP + __ffs((int)bits) - 1;
    __syncthreads();
    for (int64_t i = threadIdx.x; i < batch.count; i += blockDim.x)
        batch.lengths[i] = (int32_t)(firsts[i + 1] - firsts[i]);
    __syncthreads();
    for (int64_t i = threadIdx.x; i <= batch.count; i += blockDim.x) {
        int64_t start = firsts[i];
        UNROLL
        for (int table = 0; table < OLK_OFFSET_TABLES; table++)
            batch.offsets[table][i] = start * batch.token_strides[table];
    }
}

olk_result olk_find_documents(olk_device *device, const olk_attention_args *args,
                              const olk_document_batch *batch) {
    constexpr int MIN_TOKENS_PER_THREAD = 2 * WARP;
    int64_t tokens = args->batch_size * args->keys;
    return run<find_documents_kernel>(
        device, {1, threads_for(olk_divide_up(tokens, MIN_TOKENS_PER_THREAD), MAX_FINDERS)}, (int)tokens,
        *batch);
}

static __global__ void pad_lse_kernel(olk_attention_args args, olk_document_batch batch, int tokens,
                                      float *padded) {
    auto heads = (int)args.heads, keys = (int)args.keys;
    for (int64_t i = thread_index(); i < batch.count * heads * tokens; i += thread_count()) {
        int token = (int)(i % tokens), head = (int)(i / tokens) % heads, document = (int)(i / tokens) / heads;
        int place = (int)batch.offsets[0][document] / (int)batch.token_strides[0] + token;
        padded[i] = token < batch.lengths[document]
                        ? args.lse[(place / keys * heads + head) * keys + place % keys]
                        : 0;
    }
}

olk_result olk_pad_lse(olk_device *device, const olk_attention_args *args, const olk_document_batch *batch,
                       int64_t tokens, float *padded) {
    return run<pad_lse_kernel>(device, thread_each(batch->count * args->heads * tokens), *args, *batch,
                               (int)tokens, padded);
}
