/* A row group is the threads that work on one row together: part of a warp for a short row, and a whole block
 * for a long one. */
#ifndef OLK_OPS_CUDA_ROW_GROUP_CUH
#define OLK_OPS_CUDA_ROW_GROUP_CUH

#include "ops/cuda/reduce.cuh"

struct row_group_shape {
    int threads; /* a power of two up to a warp, or whole warps */
    int groups;  /* in a block */

    /* Makes a group of about `wanted` threads, and at most `limit`. */
    row_group_shape(int64_t wanted, int limit) : threads(threads_for(wanted, limit)) {
        constexpr int SHARED_BLOCK = 4 * WARP;
        while (threads <= WARP && threads > 1 && threads / 2 >= wanted)
            threads /= 2;
        groups = threads <= WARP ? SHARED_BLOCK / threads : 1;
    }

    /* Returns a grid with `count` groups, or a few more. */
    grid_shape grid(int64_t count) const {
        return {olk_divide_up(count, groups), threads * groups};
    }
};

class row_group {
  public:
    const int threads, member;

    explicit __device__ row_group(row_group_shape shape)
        : threads(shape.threads), member((int)threadIdx.x % shape.threads), groups(shape.groups) {}

    /* Calls visit(item) for this group's share of `count` items. Because a block's groups keep in step, a
     * group may be given an item past the last. It must still take part in the sums for that item. */
    template <class Index, class Visit>
    __device__ void each(Index count, Visit visit) const {
        NO_UNROLL
        for (Index first = (int)blockIdx.x * groups; first < count; first += (int)gridDim.x * groups)
            visit(first + (int)threadIdx.x / threads);
    }

    /* Sums in a fixed order. All threads of the block call this together, and each gets the sum of its own
     * group. */
    template <int N>
    __device__ vector_of<float, N> sum(vector_of<float, N> terms) {
        UNROLL
        for (int distance = WARP / 2; distance > 0; distance /= 2) {
            UNROLL
            for (int k = 0; k < N; k++) {
                float other = __shfl_xor_sync(FULL_WARP, terms[k], distance);
                terms[k] += distance < threads ? other : 0;
            }
        }
        if (threads <= WARP)
            return terms;
        /* Consecutive sums alternate between two buffers, so that one barrier is enough for each. */
        __shared__ vector_of<float, N> of_warp[2][WARP];
        buffer ^= 1;
        if (lane_index() == 0)
            of_warp[buffer][threadIdx.x / WARP] = terms;
        __syncthreads();
        terms = {};
        if (lane_index() < threads / WARP)
            terms = of_warp[buffer][lane_index()];
        return across_lanes<sum_of>(terms);
    }

  private:
    const int groups;
    int buffer = 0;
};

#endif
