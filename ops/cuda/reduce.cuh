/* Warp and block reductions, in a fixed order. All threads of the warp or block call these together, and all
 * of them get the result. */
#ifndef OLK_OPS_CUDA_REDUCE_CUH
#define OLK_OPS_CUDA_REDUCE_CUH

#include "ops/cuda/vector_access.cuh"

struct sum_of {
    template <class T>
    static __device__ T combine(T a, T b) {
        a += b;
        return a;
    }
};

/* Ignores NaN. */
struct max_of {
    static __device__ float combine(float a, float b) {
        return fmaxf(a, b);
    }
};

/* A butterfly reduction over each group of LANES neighbouring lanes. LANES is a power of two. */
template <class Reduction, int LANES = WARP, class T>
static __device__ T across_lanes(T value) {
    UNROLL
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        value = Reduction::combine(value, __shfl_xor_sync(FULL_WARP, value, distance));
    return value;
}

template <class Reduction, int LANES = WARP, class T, int N>
static __device__ vector_of<T, N> across_lanes(vector_of<T, N> values) {
    UNROLL
    for (int k = 0; k < N; k++)
        values[k] = across_lanes<Reduction, LANES>(values[k]);
    return values;
}

template <class Reduction, class T>
static __device__ T across_block(T value) {
    __shared__ T of_warp[WARP];
    value = across_lanes<Reduction>(value);
    if (lane_index() == 0)
        of_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    value = of_warp[0];
    for (unsigned warp = 1; warp < blockDim.x / WARP; warp++)
        value = Reduction::combine(value, of_warp[warp]);
    __syncthreads(); /* the next call writes of_warp again */
    return value;
}

#endif
