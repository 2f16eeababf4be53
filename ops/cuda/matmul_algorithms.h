/* The cache of cuBLASLt's descriptors and algorithms, with one entry for each shape of matmul. */
#ifndef OLK_OPS_CUDA_MATMUL_ALGORITHMS_H
#define OLK_OPS_CUDA_MATMUL_ALGORITHMS_H

#include <cublasLt.h>

#include "ops/cuda/launchers.h"

/* A model has a few dozen shapes. Beyond this many, the oldest entry that was not autotuned is evicted. */
#define OLK_MATMUL_CACHE_SIZE 256

/* Stricter alignment than this does not make a matmul faster, and would only multiply the cache's entries. */
#define OLK_BEST_MATMUL_ALIGNMENT 16

/* Autotuning times this many of the heuristic's candidates. */
#define OLK_MATMUL_CANDIDATES 8

/* A stored matrix, in cuBLASLt's terms. Since keys are compared as bytes, this struct has no padding. */
typedef struct olk_matmul_operand {
    int64_t rows, columns, stride, batch_stride;
    int32_t type;
    uint32_t alignment;
} olk_matmul_operand;

typedef struct olk_matmul_key {
    olk_matmul_operand operands[3]; /* A, B and C */
    int16_t transposed[2];          /* A and B */
    int32_t bias_alignment;         /* 0 with no bias */
    int32_t batch;
    int32_t tunable; /* its bits may differ between ranks and runs */
} olk_matmul_key;

/* One entry of the cache: a shape, the heuristic's candidates for it, and the candidate that was chosen. */
typedef struct olk_matmul_algorithm {
    olk_matmul_key key;
    /* NULL in an entry that is not in use. */
    cublasLtMatmulDesc_t description;
    cublasLtMatrixLayout_t layouts[3];
    cublasLtMatmulAlgo_t candidates[OLK_MATMUL_CANDIDATES]; /* in the heuristic's order */
    int candidate_count, chosen;
    bool timed;
} olk_matmul_algorithm;

typedef struct olk_cuda_matmul_state {
    cublasLtHandle_t handle;
    void *workspace;
    size_t workspace_bytes;
    cudaEvent_t began, ended; /* around timed runs */
    int timed_shapes;
    double timing_seconds; /* the device time that autotuning has taken so far */
    int oldest;
    olk_matmul_algorithm cache[OLK_MATMUL_CACHE_SIZE];
} olk_cuda_matmul_state;

/* Returns the entry for a matmul, or NULL on failure. It may have no candidates, and stays valid until
 * another entry is created. */
olk_matmul_algorithm *olk_find_matmul_algorithm(olk_device *device, const olk_batched_matmul_args *batch);

/* Launches the chosen candidate. */
olk_result olk_run_matmul_algorithm(olk_device *device, const olk_matmul_algorithm *algorithm,
                                    const olk_matmul_args *args);

/* Returns whether a matmul is large enough for autotuning to pay, and the job's budget for autotuning is not
 * yet spent. */
bool olk_worth_timing(const olk_device *device, const olk_matmul_key *key);

/* Times the candidates and chooses the fastest, unless that has been done. This may leave garbage in c. It
 * needs an idle device, and returns OLK_PENDING without one. */
olk_result olk_tune_matmul_algorithm(olk_device *device, olk_matmul_algorithm *algorithm,
                                     const olk_matmul_args *args);

#endif
