/* The CUDA kernel for the hash of ops/kernels/hash_scalar.h, which checks that replicas agree. */
#include "ops/cuda/reduce.cuh"
#include "ops/kernels/hash_scalar.h"

using word_pair = vector_of<uint64_t, VECTOR_BYTES / sizeof(uint64_t)>;

/* Returns eight f32 values, rounded to bf16 as the optimizer's update rounds them. */
static __device__ word_pair rounded_pair(const void *values, int64_t pair) {
    using Bf16 = vector_access<uint16_t, VECTOR_BYTES / sizeof(uint16_t)>;
    auto bits = Bf16::pack(Bf16::f32::load(values, pair * Bf16::size));
    return {bits[0] | (uint64_t)bits[1] << 32, bits[2] | (uint64_t)bits[3] << 32};
}

/* Because integers add up to the same bits in any order, the atomic costs no determinism. */
static __global__ void hash_kernel(olk_hash_args args, int64_t pairs) {
    unsigned long long sum = 0;
    for (int64_t i = thread_index(); i < pairs; i += thread_count()) {
        word_pair words =
            args.rounds ? rounded_pair(args.values, i) : static_cast<const word_pair *>(args.values)[i];
        sum += olk_hash_term(words[0], 2 * i) + olk_hash_term(words[1], 2 * i + 1);
    }
    sum = across_block<sum_of>(sum);
    if (threadIdx.x == 0)
        atomicAdd(reinterpret_cast<unsigned long long *>(args.total), sum);
}

olk_result olk_cuda_hash(olk_device *device, const olk_hash_args *args, void *) {
    constexpr int PAIRS_PER_THREAD = 8;
    int64_t pairs = args->count * (args->dtype == OLK_BF16 || args->rounds ? 2 : 4) / VECTOR_BYTES;
    return run<hash_kernel>(device, thread_each(olk_divide_up(pairs, PAIRS_PER_THREAD)), *args, pairs);
}
