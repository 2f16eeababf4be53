/* The arithmetic and the memory traffic of each kernel, for the planner. */
#ifndef OLK_OPS_WORK_H
#define OLK_OPS_WORK_H

#include "ops/kernels.h"
#include "runtime/meter.h"

#define OLK_COUNTED_KERNELS(X)                                                                               \
    X(copy)                                                                                                  \
    X(add)                                                                                                   \
    X(column_sum) X(matmul) X(embedding) X(embedding_backward) X(norm) X(norm_backward) X(rope) X(attention) \
        X(attention_backward) X(gelu) X(swiglu) X(swiglu_backward) X(dropout) X(cross_entropy)               \
            X(sum_squares) X(update)

#define OLK_DECLARE_WORK(name) olk_work olk_##name##_work(const olk_##name##_args *args);
OLK_COUNTED_KERNELS(OLK_DECLARE_WORK)

/* Any other kernel costs only its launch. */
olk_work olk_uncounted_work(const void *args);

#define OLK_CHOOSE_WORK(name) const olk_##name##_args * : olk_##name##_work,
#define OLK_WORK_OF(args)                                                                                    \
    _Generic(args, OLK_COUNTED_KERNELS(OLK_CHOOSE_WORK) default : olk_uncounted_work)(args)

#endif
