#include "io/dataset/permutation.h"

#include "runtime/tensor/scalar.h"

/* A Feistel network mixes poorly on very few bits, so short permutations use a wider one than they need. */
enum {
    ROUNDS = 8,
    MIN_HALF_BITS = 3
};

int64_t olk_permute(int64_t index, int64_t count, uint64_t seed, uint64_t epoch) {
    int half_bits = MIN_HALF_BITS;
    while (half_bits < 32 && (uint64_t)(count - 1) >> 2 * half_bits != 0)
        half_bits++;
    uint64_t mask = (UINT64_C(1) << half_bits) - 1, value = index;
    /* The network permutes a range whose size is a power of four. Applying it again until the value is below
     * `count` (cycle walking) gives a permutation of the smaller range. */
    do {
        uint64_t left = value >> half_bits, right = value & mask;
        for (uint64_t round = 0; round < ROUNDS; round++) {
            uint64_t mixed = left ^ (olk_philox(seed, epoch, round << 32 | right).word[0] & mask);
            left = right;
            right = mixed;
        }
        value = left << half_bits | right;
    } while (value >= (uint64_t)count);
    return (int64_t)value;
}
