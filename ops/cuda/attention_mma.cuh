/* bf16 attention on tensor cores, in the manner of FlashAttention-2 (Dao, 2023): what it takes, and its
 * entries.
 *
 * In each of its three kernels a block owns some tokens of one head, and sweeps over the other tokens that
 * they see or are seen by. The backward pass sweeps once by queries and once by keys. That is seven products
 * where five would do, but it needs no atomics and no f32 copy of a gradient, and gives the same bits on
 * every run. */
#ifndef OLK_OPS_CUDA_ATTENTION_MMA_CUH
#define OLK_OPS_CUDA_ATTENTION_MMA_CUH

#include "ops/cuda/vector_access.cuh"

constexpr int BF16_VECTOR = VECTOR_BYTES / sizeof(uint16_t);

/* Offsets within a tile are counted in an int. */
constexpr int64_t MAX_MMA_STRIDE = 1 << 22;

static inline bool suits_mma(const olk_heads &array) {
    return 0 <= array.token_stride && array.token_stride < MAX_MMA_STRIDE &&
           vectors_fit(BF16_VECTOR, {array.data}, {array.batch_stride, array.token_stride});
}

/* So are positions, and the queries of all heads. */
static inline bool counts_fit_mma(const olk_attention_args &args) {
    constexpr int64_t MAX_KEYS = 1 << 29;
    return args.keys < MAX_KEYS && args.batch_size * args.heads * args.keys <= INT32_MAX &&
           args.heads * args.head_dim < MAX_MMA_STRIDE;
}

/* Heads are padded with zeros to 64 or 128. The largest dot product is taken to give the largest score. */
static inline bool sizes_suit_mma(const olk_attention_args &args) {
    return args.dtype == OLK_BF16 && args.head_dim >= 32 && args.head_dim <= 128 &&
           args.head_dim % BF16_VECTOR == 0 && args.scale > 0 && counts_fit_mma(args);
}

static inline bool suits_mma(const olk_attention_args &args) {
    return sizes_suit_mma(args) && vectors_fit(BF16_VECTOR, {args.out}, {}) && suits_mma(args.query) &&
           suits_mma(args.key) && suits_mma(args.value);
}

static inline bool suits_mma(const olk_attention_backward_args &args) {
    return suits_mma(args.forward) && vectors_fit(BF16_VECTOR, {args.d_out}, {}) && suits_mma(args.d_query) &&
           suits_mma(args.d_key) && suits_mma(args.d_value);
}

/* What the backward pass adds to each of a query's scores and to the gradient of each of its weights. */
struct alignas(8) query_offsets {
    float score;  /* -log2 of the softmax's sum */
    float d_prob; /* -(d_out . out) */
};

olk_result attend_by_mma(olk_device *device, const olk_attention_args &args);
size_t mma_backward_scratch(const olk_attention_args &args, int key_splits);
olk_result attend_backward_by_mma(olk_device *device, const olk_attention_backward_args &args, int key_splits,
                                  void *scratch);

#endif
