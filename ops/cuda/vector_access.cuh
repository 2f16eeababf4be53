/* Reading and writing f32 or bf16 arrays a packet at a time: 16 bytes where the pointers and sizes allow, and
 * one element otherwise. A kernel is written once, as a template over its `Vec`. */
#ifndef OLK_OPS_CUDA_VECTOR_ACCESS_CUH
#define OLK_OPS_CUDA_VECTOR_ACCESS_CUH

#include <initializer_list>
#include <type_traits>

#include "ops/cuda/grid.cuh"

constexpr int VECTOR_BYTES = 16;

/* N elements, whose alignment lets the compiler move them with as few instructions as can be. */
template <class T, int N>
struct alignas(sizeof(T) * N < VECTOR_BYTES ? sizeof(T) * N : VECTOR_BYTES) vector_of {
    T elements[N];

    __device__ T &operator[](int k) {
        return elements[k];
    }
    __device__ const T &operator[](int k) const {
        return elements[k];
    }
    __device__ void operator+=(const vector_of &terms) {
        UNROLL
        for (int k = 0; k < N; k++)
            elements[k] += terms[k];
    }
};

/* Element is float, or uint16_t for bf16. Indexes count elements, and are multiples of N. */
template <class Element, int N>
struct vector_access {
    static constexpr int size = N;
    using element = Element;
    using values = vector_of<float, N>;
    using single = vector_access<Element, 1>;
    using f32 = vector_access<float, N>;
    /* As it lies in memory, which in bf16 takes half the registers of its values. */
    static constexpr bool in_pairs = sizeof(Element) < sizeof(float) && N > 1;
    using stored = std::conditional_t<in_pairs, vector_of<uint32_t, (N + 1) / 2>, vector_of<Element, N>>;

    static __device__ values unpack(const stored &bits) {
        if constexpr (sizeof(Element) == sizeof(float)) {
            return bits;
        } else if constexpr (N == 1) {
            return {olk_from_bf16(bits[0])};
        } else {
            values unpacked;
            UNROLL
            for (int k = 0; k < N; k += 2) {
                unpacked[k] = olk_bits_float(bits[k / 2] << 16);
                unpacked[k + 1] = olk_bits_float(bits[k / 2] & 0xffff0000u);
            }
            return unpacked;
        }
    }

    static __device__ stored pack(const values &results) {
        if constexpr (sizeof(Element) == sizeof(float)) {
            return results;
        } else if constexpr (N == 1) {
            return {olk_to_bf16(results[0])};
        } else {
            stored bits;
            UNROLL
            for (int k = 0; k < N; k += 2)
                bits[k / 2] = bf16_pair(results[k], results[k + 1]);
            return bits;
        }
    }

    static __device__ stored load_packed(const void *array, int64_t index) {
        return *reinterpret_cast<const stored *>(static_cast<const Element *>(array) + index);
    }
    static __device__ void store_packed(void *array, int64_t index, const stored &bits) {
        *reinterpret_cast<stored *>(static_cast<Element *>(array) + index) = bits;
    }

    static __device__ values load(const void *array, int64_t index) {
        return unpack(load_packed(array, index));
    }
    static __device__ void store(void *array, int64_t index, const values &results) {
        store_packed(array, index, pack(results));
    }

    static __device__ void add_to(void *array, int64_t index, const values &terms) {
        values sums = load(array, index);
        sums += terms;
        store(array, index, sums);
    }

    /* The quick one is far more exact than bf16 needs, and takes a fifth of the instructions. */
    static __device__ float exponential(float x) {
        return sizeof(Element) < sizeof(float) ? quick_exp2(x * 1.44269504f) : olk_quick_exp(x);
    }

    /* A thread's first index and its step, when the grid shares an array. */
    static __device__ int64_t grid_first() {
        return thread_index() * N;
    }
    static __device__ int64_t grid_step() {
        return thread_count() * N;
    }
};

using pointer_list = std::initializer_list<const void *>;
using size_list = std::initializer_list<int64_t>;

/* Whether all pointers are aligned for packets, as NULL is, and all sizes are multiples of `elements`. */
static inline bool vectors_fit(int elements, pointer_list pointers, size_list sizes) {
    bool fit = true;
    for (const void *pointer : pointers)
        fit &= reinterpret_cast<uintptr_t>(pointer) % VECTOR_BYTES == 0;
    for (int64_t size : sizes)
        fit &= size % elements == 0;
    return fit;
}

/* Calls `body` with the widest packet of an Element that fits. */
template <class Element, class Body>
static olk_result with_widest_vector_of(pointer_list pointers, size_list sizes, Body body) {
    constexpr int wide = VECTOR_BYTES / sizeof(Element);
    return vectors_fit(wide, pointers, sizes) ? body(vector_access<Element, wide>{})
                                              : body(vector_access<Element, 1>{});
}

template <class Body>
static olk_result with_widest_vector(olk_dtype dtype, pointer_list pointers, size_list sizes, Body body) {
    return dtype == OLK_BF16 ? with_widest_vector_of<uint16_t>(pointers, sizes, body)
                             : with_widest_vector_of<float>(pointers, sizes, body);
}

#endif
