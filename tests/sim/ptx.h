// Twins of the PTX instructions that ops/cuda/gpu.cuh wraps, where their contracts are.
#pragma once

#include <cstddef>
#include <cstdint>

namespace sim {

void start_copy(void *to, const void *from, size_t bytes, bool exists);
void load_matrices(uint32_t (&pairs)[4], const void *row, bool transposed);

} // namespace sim

template <int BYTES>
void start_copy(void *to, const void *from, bool exists) {
    static_assert(BYTES == 4 || BYTES == 8 || BYTES == 16);
    sim::start_copy(to, from, BYTES, exists);
}

void wait_for_copies();

template <bool transposed>
void load_matrices(uint32_t (&pairs)[4], const void *row) {
    sim::load_matrices(pairs, row, transposed);
}

void multiply_add(float (&c)[4], const uint32_t (&a)[4], uint32_t b_upper, uint32_t b_lower);
uint32_t bf16_pair(float first, float second);
float quick_exp2(float x);
