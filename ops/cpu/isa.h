/* Support for the sources that are compiled once for each instruction set (ISA). The build defines OLK_ISA,
 * the set's name, and OLK_LANES, the number of floats in one of its SIMD vectors. */
#ifndef OLK_OPS_CPU_ISA_H
#define OLK_OPS_CPU_ISA_H

#include "ops/cpu/threads.h"
#include "ops/kernels/kernels.h"
#include "runtime/tensor/scalar.h"

/* ISA(norm) is olk_avx2_norm, for instance. */
#define ISA(name) ISA_EXPAND(OLK_ISA, name)
#define ISA_EXPAND(isa, name) ISA_JOIN(isa, name)
#define ISA_JOIN(isa, name) olk_##isa##_##name

/* Scratch functions are declared for all kernels, and defined for those that table.c lists. */
#define DECLARE_KERNEL(name)                                                                                 \
    olk_result ISA(name)(olk_device * device, const olk_##name##_args *args, void *scratch);                 \
    size_t ISA(name##_scratch)(const olk_device *device, const olk_##name##_args *args);
OLK_KERNELS(DECLARE_KERNEL)

#define INLINE static inline __attribute__((always_inline))

/* A SIMD vector of floats, which needs only the alignment of a float. */
typedef float vector
    __attribute__((vector_size(OLK_LANES * sizeof(float)), aligned(sizeof(float)), may_alias));

#endif
