/* The parts of CUDA C++ that a host compiler cannot parse: launching, dynamic shared memory and inline PTX.
 * The simulator has its own versions of them. */
#ifndef OLK_OPS_CUDA_GPU_CUH
#define OLK_OPS_CUDA_GPU_CUH

#ifdef __CUDACC__

#include <cuda_runtime.h>
#include <stdint.h>

/* Converts the arguments to the kernel's parameter types. Unlike <<<>>> with cudaGetLastError, it returns
 * this launch's error alone, and never one that the program around the library left behind. */
template <class... P, class... A>
cudaError_t launch(void (*kernel)(P...), dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream,
                   A... args) {
    return [&](P... parameters) {
        void *addresses[] = {&parameters...};
        return cudaLaunchKernel(reinterpret_cast<const void *>(kernel), grid, block, addresses, shared_bytes,
                                stream);
    }(args...);
}

/* The block's dynamic shared memory, aligned to 16 bytes at least. */
template <class T>
__device__ T *dynamic_shared() {
    extern __shared__ __align__(128) unsigned char dynamic_shared_bytes[];
    return reinterpret_cast<T *>(dynamic_shared_bytes);
}

static inline __device__ uint32_t shared_address(const void *pointer) {
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

/* cp.async: starts to copy 4, 8 or 16 aligned bytes from global to shared memory. If `exists` is false, the
 * source is not read and zeros are written. */
template <int BYTES>
__device__ void start_copy(void *to, const void *from, bool exists) {
    /* Only 16-byte copies can bypass the L1 cache. */
    if constexpr (BYTES == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
                     "r"(exists ? BYTES : 0)
                     : "memory");
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(shared_address(to)), "l"(from),
                     "n"(BYTES), "r"(exists ? BYTES : 0)
                     : "memory");
}

/* Waits for this thread's copies. Other threads see them after a barrier. */
static inline __device__ void wait_for_copies() {
    asm volatile("cp.async.wait_all;" ::: "memory");
}

/* ldmatrix: a whole warp reads four 8 by 8 matrices of bf16 from shared memory. Lane 8m + r gives the address
 * of row r of matrix m. In pairs[m], lane 4r + c gets columns 2c and 2c + 1 of row r of that matrix, or of
 * its transpose. */
template <bool transposed>
__device__ void load_matrices(uint32_t (&pairs)[4], const void *row) {
    if constexpr (transposed)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                     : "r"(shared_address(row))
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                     : "r"(shared_address(row))
                     : "memory");
}

/* mma.sync: a whole warp computes c[16, 8] += a[16, 16] b[16, 8] on tensor cores. Each operand is made of 8
 * by 8 fragments, held as load_matrices leaves them. They are c's upper and lower halves; a's upper left,
 * lower left, upper right and lower right quarters; and the transposes of b's upper and lower halves. */
static inline __device__ void multiply_add(float (&c)[4], const uint32_t (&a)[4], uint32_t b_upper,
                                           uint32_t b_lower) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_upper), "r"(b_lower));
}

/* Rounds two floats to bf16, to nearest with ties to even. `first` becomes the low half. */
static inline __device__ uint32_t bf16_pair(float first, float second) {
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}

/* Computes 2 ^ x in one instruction, to within 2 units in the last place. Subnormal results become 0. */
static inline __device__ float quick_exp2(float x) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
}

#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

#else

#include "tests/sim/device_language.h"

#define UNROLL
#define NO_UNROLL

#endif

#endif
