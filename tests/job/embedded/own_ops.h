/* The ops of kernels.h as a program would declare them, and the suites that use them. */
#ifndef OLK_TESTS_JOB_EMBEDDED_OWN_OPS_H
#define OLK_TESTS_JOB_EMBEDDED_OWN_OPS_H

#include "tests/job/embedded/kernels.h"
#include "tests/support/support.h"

typedef enum mishap {
    NO_MISHAP,
    TOLD,           /* the callback returns an error of its own */
    LAUNCH_TOLD,    /* CUDA refuses the launch, and the callback says so */
    LAUNCH_IGNORED, /* the same, but it returns OLK_OK */
    GPU_RUINED      /* it says that the GPU met an illegal address */
} mishap;

typedef struct own_settings {
    own_kind kind;
    mishap in_forward, in_backward;
} own_settings;

olk_custom_op own_op(own_kind kind);

/* An op of two inputs and one output, with no mishap. */
olk_tensor *apply_own(own_kind kind, olk_tensor *input, olk_tensor *weight);

/* How often a kernel's callback has run in this process. */
extern int kernel_calls;

/* Replicated f32 values that depend only on the seed. */
olk_tensor *random_tensor(olk_job *job, olk_shape shape, uint64_t seed);

int run_bad_ops(void);
int run_placed_ops(void);
int run_trained_ops(void);
int run_failing_ops(void);

#endif
