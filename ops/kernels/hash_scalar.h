/* The hash of an array, which all back ends share. It is the sum, modulo 2^64, of one term for each 64-bit
 * word, which lets threads add the terms in any order. It detects accidental corruption, and is no defence
 * against an adversary. */
#ifndef OLK_OPS_KERNELS_HASH_SCALAR_H
#define OLK_OPS_KERNELS_HASH_SCALAR_H

#include "runtime/tensor/scalar.h"

/* The multiplication makes the term depend on the word's index. Adding the word itself keeps the bits that a
 * factor of zero would lose. */
OLK_SCALAR uint64_t olk_hash_term(uint64_t word, int64_t index) {
    uint64_t keyed = word ^ ((uint64_t)(index + 1) * 0x9e3779b97f4a7c15u);
    return word + (keyed >> 32) * (keyed & 0xffffffffu);
}

#endif
