/* Attention has three paths on cuda: cuDNN's kernels, our own on tensor cores (mma), and the plain ones,
 * which support everything. Since all three write the same log-sum-exp, any of them can run the backward pass
 * of another's forward pass. */
#ifndef OLK_OPS_CUDA_ATTENTION_PATHS_H
#define OLK_OPS_CUDA_ATTENTION_PATHS_H

#include "ops/cuda/launchers.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The arguments of either pass. A forward pass has only `args.forward`. */
typedef struct olk_attention_pass {
    olk_attention_backward_args args;
    bool backward;
    int key_splits; /* for mma's backward pass: how many blocks share the query heads of one KV head */
} olk_attention_pass;

typedef olk_result olk_attention_path(olk_device *device, const olk_attention_pass *pass, void *scratch);

olk_attention_path olk_attend_by_plain, olk_attend_by_mma, olk_attend_by_cudnn;

/* Returns the scratch that the plain path or the mma path needs. */
size_t olk_own_attention_scratch(const olk_attention_pass *pass);

bool olk_mma_takes(const olk_attention_pass *pass);
int olk_mma_key_splits(const olk_attention_args *args);

/* Runs a path and the plain path on random inputs, with the sizes, strides and masks of `like`. The device
 * must be idle. Sets `differing` to the name of a result in which they differ by more than rounding explains,
 * or to NULL. If `scratch` is NULL, the path gets what olk_own_attention_scratch asks for. */
olk_result olk_self_test_attention_path(olk_device *device, olk_attention_path *path,
                                        const olk_attention_pass *like, void *scratch, size_t scratch_bytes,
                                        const char **differing);

/* Returns 0 for sizes that cuDNN is never given. It needs neither cuDNN nor an open device. */
size_t olk_cudnn_scratch(const olk_device *device, const olk_attention_pass *pass);

/* Sets `chosen` to whether cuDNN is to run this pass. A new shape needs an idle device, where it gets an
 * execution plan and, unless cuDNN is `forced`, a self-test. A failure there is an error if cuDNN is forced,
 * and otherwise a warning. */
olk_result olk_cudnn_choose(olk_device *device, const olk_attention_pass *pass, void *scratch, bool forced,
                            bool *chosen);
void olk_cudnn_close(olk_device *device);

#define OLK_MMA_HEAD_DIMS (128 / 8 + 1)

struct olk_cuda_attention_state {
    struct olk_cudnn_state *cudnn; /* NULL until a pass suits it */
    unsigned paths_used[2];        /* by pass, a bit for each */
    bool mma_disabled;
    bool mma_passed[2][OLK_MMA_HEAD_DIMS][3][2]; /* by pass, head dim / 8, kind of documents, and window */
};

static inline struct olk_cuda_attention_state *olk_attention_state(const olk_device *device) {
    return ((const olk_cuda_state *)device->state)->attention;
}

#ifdef __cplusplus
}
#endif

#endif
