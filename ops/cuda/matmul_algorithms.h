/* What cuBLASLt needs to run a matmul of one shape, kept from call to call. */
#ifndef OLK_OPS_CUDA_MATMUL_ALGORITHMS_H
#define OLK_OPS_CUDA_MATMUL_ALGORITHMS_H

#include <cublasLt.h>

#include "ops/cuda/launchers.h"

/* A model has a few dozen shapes. Beyond this many, the oldest plan that was not timed makes room. */
#define OLK_MATMUL_CACHE_SIZE 256

/* Stricter alignment than this does not make a matmul faster, and would only multiply the plans. */
#define OLK_BEST_MATMUL_ALIGNMENT 16

/* How many of the heuristic's choices are timed. */
#define OLK_MATMUL_CANDIDATES 8

/* A stored matrix, in cuBLASLt's terms. Plans are found by comparing bytes, so there is no padding. */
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

typedef struct olk_matmul_algorithm {
    olk_matmul_key key;
    cublasLtMatmulDesc_t description; /* NULL in a plan that is not in use */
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
    double timing_seconds; /* of the device's, so far */
    int oldest;
    olk_matmul_algorithm cache[OLK_MATMUL_CACHE_SIZE];
} olk_cuda_matmul_state;

/* The plan, which may have no algorithm, lasts until another has been made. NULL on failure. */
olk_matmul_algorithm *olk_find_matmul_algorithm(olk_device *device, const olk_batched_matmul_args *batch);

/* Launches the plan's chosen algorithm. */
olk_result olk_run_matmul_algorithm(olk_device *device, const olk_matmul_algorithm *algorithm,
                                    const olk_matmul_args *args);

/* Whether a matmul is large enough for timing to pay, while the job's allowance for that lasts. */
bool olk_worth_timing(const olk_device *device, const olk_matmul_key *key);

/* Chooses the plan's fastest algorithm, if that is still to do, and may leave garbage in c. For that it needs
 * an idle device, and returns OLK_PENDING without one. */
olk_result olk_tune_matmul_algorithm(olk_device *device, olk_matmul_algorithm *algorithm,
                                     const olk_matmul_args *args);

#endif
