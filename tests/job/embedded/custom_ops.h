/* Declares the ops of kernels.h as a user's program would, and lists the suites that use them. */
#ifndef OLK_TESTS_JOB_EMBEDDED_CUSTOM_OPS_H
#define OLK_TESTS_JOB_EMBEDDED_CUSTOM_OPS_H

#include "tests/job/embedded/kernels.h"
#include "tests/support/support.h"

/* The tests compare each custom op with the same maths in the library's ops. */
typedef enum implementation {
    LIBRARY_OPS,
    CUSTOM_OP
} implementation;

typedef enum injected_failure {
    NO_FAILURE,
    CALLBACK_ERROR,  /* the callback returns an error of its own */
    LAUNCH_REPORTED, /* CUDA refuses the launch, and the callback reports that */
    LAUNCH_IGNORED,  /* CUDA refuses the launch, but the callback returns OLK_OK */
    STICKY_ERROR     /* the callback reports an illegal address, which is sticky */
} injected_failure;

typedef struct op_settings {
    op_kind kind;
    injected_failure in_forward, in_backward;
} op_settings;

olk_custom_op custom_op(op_kind kind);

/* Applies an op of two inputs and one output, with no injected failure. */
olk_tensor *apply_custom(op_kind kind, olk_tensor *input, olk_tensor *weight);

/* Counts the calls of a kernel's callback in this process. */
extern int kernel_calls;

/* Returns replicated f32 values that depend only on the seed. */
olk_tensor *random_tensor(olk_job *job, olk_shape shape, uint64_t seed);

int run_bad_ops(void);
int run_placed_ops(void);
int run_trained_ops(void);
int run_failing_ops(void);

#endif
