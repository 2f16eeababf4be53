/* Vectorised loads and stores of f32 or bf16 arrays. A thread moves 16 bytes (128 bits) in one instruction if
 * the pointers and sizes allow it, and one element otherwise. A kernel is written once, as a template over
 * its `Vec`, and with_widest_vector chooses the instance. */
#ifndef OLK_OPS_CUDA_VECTOR_ACCESS_CUH
#define OLK_OPS_CUDA_VECTOR_ACCESS_CUH

#include <initializer_list>
#include <type_traits>

#include "ops/cuda/grid.cuh"

constexpr int VECTOR_BYTES = 16;

/* N elements, aligned so that the compiler can move them with as few instructions as possible. */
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

/* Loads and stores N elements at a time, and converts them to and from f32. Element is float, or uint16_t for
 * bf16. Indexes count elements, and are multiples of N. */
template <class Element, int N>
struct vector_access {
    static constexpr int size = N;
    using element = Element;
    using values = vector_of<float, N>;
    using single = vector_access<Element, 1>;
    using f32 = vector_access<float, N>;
    /* `stored` is the vector as it is in memory. In bf16 it takes half the registers of its f32 values. */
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

    /* The hardware's exp2 is far more accurate than bf16 needs, and takes a fifth of the instructions. */
    static __device__ float exponential(float x) {
        return sizeof(Element) < sizeof(float) ? quick_exp2(x * 1.44269504f) : olk_quick_exp(x);
    }

    /* A thread's first index and its step, in a grid-stride loop over an array. */
    static __device__ int64_t grid_first() {
        return thread_index() * N;
    }
    static __device__ int64_t grid_step() {
        return thread_count() * N;
    }
};

using pointer_list = std::initializer_list<const void *>;
using size_list = std::initializer_list<int64_t>;

/* Returns whether all pointers are aligned to 16 bytes, as NULL is, and all sizes are multiples of
 * `elements`. */
static inline bool vectors_fit(int elements, pointer_list pointers, size_list sizes) {
    bool fit = true;
    for (const void *pointer : pointers)
        fit &= reinterpret_cast<uintptr_t>(pointer) % VECTOR_BYTES == 0;
    for (int64_t size : sizes)
        fit &= size % elements == 0;
    return fit;
}

/* Calls `body` with the widest vector_access of an Element that the pointers and sizes allow. */
template <class Element, class Body>
static olk_result with_widest_vector_of(pointer_list pointers, size_list sizes, Body body) {
    constexpr int wide = VECTOR_BYTES / sizeof(Element);
    if (vectors_fit(wide, pointers, sizes))
        return body(vector_access<Element, wide>{});
    return body(vector_access<Element, 1>{});
}

template <class Body>
static olk_result with_widest_vector(olk_dtype dtype, pointer_list pointers, size_list sizes, Body body) {
    if (dtype == OLK_BF16)
        return with_widest_vector_of<uint16_t>(pointers, sizes, body);
    return with_widest_vector_of<float>(pointers, sizes, body);
}

#endif
