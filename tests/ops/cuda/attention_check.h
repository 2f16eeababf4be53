/* Compares bf16 attention on cuda with cpu's f32 kernels on the same numbers. */
#ifndef OLK_TESTS_OPS_CUDA_ATTENTION_CHECK_H
#define OLK_TESTS_OPS_CUDA_ATTENTION_CHECK_H

#include "tests/ops/cuda/twins.h"

typedef enum id_pattern {
    NO_DOCUMENTS,
    RISING,    /* runs of up to `run` tokens */
    PACKED,    /* the same, and the kernels are told their count */
    RECURRING, /* the same, with three ids that come back: the lowest, the highest and one between */
} id_pattern;

typedef struct problem {
    const char *name;
    int batch_size, queries, keys, heads, kv_heads, head_dim, window;
    int narrower; /* for check_head_dims: how far the head dim is below the kernel's */
    id_pattern documents;
    int run;
    float sharpness; /* the scale, as a multiple of the usual one; 0 means 1 */
    /* Elements of padding after each token of the inputs and gradients. A sequence is followed by three times
     * as many. */
    int padding;
    bool joined; /* the inputs are slices of one array, and their gradients of another */
    int shift;   /* elements by which `shifted` is off its alignment */
    int shifted;
    void (*between_passes)(void);
} problem;

#define SIZES(r, q, k, h, kv) .batch_size = (r), .queries = (q), .keys = (k), .heads = (h), .kv_heads = (kv)

enum {
    QUERY,
    KEY,
    VALUE,
    D_OUT,
    OUT,
    D_QUERY,
    D_KEY,
    D_VALUE,
    ARRAYS
};

extern const char *const array_names[ARRAYS];

int set_up(void **state);
int tear_down(void **state);

/* Runs both passes, and compares all that they write. */
void check(problem p);
/* The same on reopened kernels, and returns whether the passes took these paths. A warning fails the test,
 * unless it says that a forced cuDNN cannot do this here, which skips it. */
bool takes_paths(problem p, const char *forward, const char *backward);
void check_paths(problem p, const char *forward, const char *backward);
/* Checks each problem in the mma kernels for a head dim of 64, and in those for 128. */
void check_head_dims(const problem *problems, int count);
/* A second run must give the same bits. */
void check_repeats(problem p);

/* These call a kernel on whatever is in memory. */
olk_result start_forward(problem p);
olk_result start_backward(problem p);
void wait_for_cuda(void);

/* Sets OARLOCK_ATTENTION. */
void use_path(const char *name);
/* Forgets cuDNN's execution plans, the self-tests, the warnings and the paths taken. */
void reopen_kernels(void);

/* Opens the device afresh as the simulator's GPU of that name. Its properties are read when it opens. */
void simulate_gpu(const char *name);
/* Leaves the path forced to cuDNN. */
void skip_without_cudnn(void);

#endif
