// CUDA's device language for a host compiler. It must come before any of NVIDIA's headers.
#pragma once

// A thread_local in a function is static, and lies in a segment that can be filled with garbage for each
// block. A plain static gets AddressSanitizer's red zones instead.
#ifdef __SANITIZE_ADDRESS__
#define __shared__ static
#else
#define __shared__ thread_local
#endif
#define __launch_bounds__(...)

#include <cstring>
#include <cuda_runtime.h>
#include <math.h>
#include <tuple>
#include <type_traits>

#include "tests/sim/block.h"
#include "tests/sim/grid.h"
#include "tests/sim/ptx.h"

namespace sim {

template <class T>
void note_addresses(Launch &launch, T argument) {
    if constexpr (std::is_pointer_v<T>) {
        launch.pointers.push_back(argument);
    } else if constexpr (std::is_class_v<T> && alignof(T) >= alignof(void *)) {
#if __has_builtin(__builtin_clear_padding)
        __builtin_clear_padding(&argument);
        size_t known = launch.words.size();
        launch.words.resize(known + sizeof argument / sizeof(void *));
        memcpy(&launch.words[known], &argument, sizeof argument);
#endif
    }
}

template <class T>
T shuffle(WarpCall call, unsigned mask, T value, unsigned source) {
    static_assert(sizeof value <= sizeof(uint64_t));
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof value);
    memcpy(&value, &meet_warp(call, mask, bits).of_lane[source], sizeof value);
    return value;
}

inline int reduce(WarpCall call, unsigned mask, int value) {
    const WarpValues &values = meet_warp(call, mask, value);
    for (unsigned i = 0; i < 32; i++) {
        int other = int(values.of_lane[i]);
        if (values.present >> i & 1 && (call == WarpCall::reduce_min ? other < value : other > value))
            value = other;
    }
    return value;
}

// The first lane of the caller's part of a warp that is divided into parts of `width` lanes.
inline unsigned first_lane(int width) {
    return lane() & ~(width - 1u);
}

} // namespace sim

template <class... P, class... A>
cudaError_t launch(void (*kernel)(P...), dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream,
                   A... args) {
    std::tuple<P...> arguments(args...);
    sim::Launch request{reinterpret_cast<const void *>(kernel), grid, block, shared_bytes};
    std::apply([&](const P &...each) { (sim::note_addresses(request, each), ...); }, arguments);
    return sim::enqueue_launch(std::move(request), stream, [&] {
        return sim::on_fibers([kernel, arguments] { std::apply(kernel, arguments); });
    });
}

template <class T>
T *dynamic_shared() {
    return static_cast<T *>(sim::dynamic_shared_memory());
}

[[noreturn]] inline void __trap() {
    sim::abandon_block(cudaErrorLaunchFailure, "the kernel trapped");
}

inline void __syncthreads(int line = __builtin_LINE()) {
    sim::meet_block(line, false);
}

inline int __syncthreads_or(int predicate, int line = __builtin_LINE()) {
    return sim::meet_block(line, predicate);
}

inline void __syncwarp(unsigned mask = ~0u) {
    sim::meet_warp(sim::WarpCall::sync, mask, 0);
}

inline unsigned __ballot_sync(unsigned mask, int predicate) {
    const sim::WarpValues &votes = sim::meet_warp(sim::WarpCall::ballot, mask, predicate != 0);
    unsigned ballot = 0;
    for (unsigned i = 0; i < 32; i++)
        ballot |= unsigned(votes.of_lane[i] & 1) << i;
    return ballot & votes.present;
}

inline int __popc(unsigned bits) {
    return __builtin_popcount(bits);
}

inline int __ffs(int bits) {
    return __builtin_ffs(bits);
}

inline int __reduce_min_sync(unsigned mask, int value) {
    return sim::reduce(sim::WarpCall::reduce_min, mask, value);
}

inline int __reduce_max_sync(unsigned mask, int value) {
    return sim::reduce(sim::WarpCall::reduce_max, mask, value);
}

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
    return sim::shuffle(sim::WarpCall::shuffle, mask, value, sim::first_lane(width) + (source & (width - 1)));
}

// In these two, a lane whose source lies past its own part of the warp keeps its value.
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int lane_mask, int width = 32) {
    unsigned source = sim::lane() ^ lane_mask;
    return sim::shuffle(sim::WarpCall::shuffle_xor, mask, value,
                        source < sim::first_lane(width) + width ? source : sim::lane());
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32) {
    unsigned source = sim::lane() + delta;
    return sim::shuffle(sim::WarpCall::shuffle_down, mask, value,
                        source < sim::first_lane(width) + width ? source : sim::lane());
}

// Threads switch only where they wait, which makes a plain update atomic.
template <class T>
T atomicAdd(T *address, std::common_type_t<T> value) {
    T old = *address;
    *address = old + value;
    return old;
}

inline float rsqrtf(float x) {
    return 1 / sqrtf(x);
}

inline float __fdividef(float x, float y) {
    return x / y;
}

// glibc declares these names, and does not export them.
#define __expf(x) expf(x)
#define __logf(x) logf(x)

// On floats these are fmin and fmax, which drop a NaN.
template <class A, class B, class T = std::common_type_t<A, B>>
T min(A a, B b) {
    return isnan(b) || T(a) < T(b) ? a : b;
}

template <class A, class B, class T = std::common_type_t<A, B>>
T max(A a, B b) {
    return isnan(b) || T(a) > T(b) ? a : b;
}
