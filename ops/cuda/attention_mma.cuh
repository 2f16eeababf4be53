/* The mma path: bf16 attention on tensor cores, in the manner of FlashAttention-2 (Dao, 2023). This header
 * says which problems it supports, and declares its entry points.
 *
 * In each of its three kernels a block owns some tokens of one head, and loops over the other tokens that
 * they interact with. The backward pass has one kernel that owns queries (dQ) and one that owns keys (dK and
 * dV). That takes seven matmuls where five would do, but it needs no atomics and no f32 copy of a gradient,
 * and it gives the same bits on every run. */
#ifndef OLK_OPS_CUDA_ATTENTION_MMA_CUH
#define OLK_OPS_CUDA_ATTENTION_MMA_CUH

#include "ops/cuda/vector_access.cuh"

/* A block of any attention kernel owns a tile of one kind, and loops over the tiles of the other kind. */
constexpr bool OWNS_QUERIES = true, OWNS_KEYS = false;

constexpr int BF16_VECTOR = VECTOR_BYTES / sizeof(uint16_t);

/* Offsets within a tile are counted in an int. */
constexpr int64_t MAX_MMA_STRIDE = 1 << 22;

static inline bool suits_mma(const olk_heads &array) {
    return 0 <= array.token_stride && array.token_stride < MAX_MMA_STRIDE &&
           vectors_fit(BF16_VECTOR, {array.data}, {array.batch_stride, array.token_stride});
}

/* Positions, and the queries of all heads, are counted in an int too. */
static inline bool counts_fit_mma(const olk_attention_args &args) {
    constexpr int64_t MAX_KEYS = 1 << 29;
    return args.keys < MAX_KEYS && args.batch_size * args.heads * args.keys <= INT32_MAX &&
           args.heads * args.head_dim < MAX_MMA_STRIDE;
}

/* The head dim is padded with zeros to 64 or 128. The scale must be positive, because the kernels take the
 * largest dot product to give the largest score. */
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

/* The two numbers that the backward pass needs for each query. One is added to each of its scores, and the
 * other to the gradient of each of its probabilities. */
struct alignas(8) query_offsets {
    float score;  /* minus the log-sum-exp, in base 2 */
    float d_prob; /* minus FlashAttention's delta, which is d_out . out */
};

olk_result attend_by_mma(olk_device *device, const olk_attention_args &args);
size_t mma_backward_scratch(const olk_attention_args &args, int key_splits);
olk_result attend_backward_by_mma(olk_device *device, const olk_attention_backward_args &args, int key_splits,
                                  void *scratch);

#endif
