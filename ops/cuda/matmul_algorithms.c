/* Describes a matmul to cuBLASLt, asks its heuristic for algorithms, and caches them by shape.
 *
 * cuBLASLt is column-major, and reads a row-major matrix as its transpose. c = a b is therefore requested as
 * c' = b' a', in which cuBLASLt's A is our b, and its B is our a. */
#include "ops/cuda/matmul_algorithms.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    A,
    B,
    C,
    OPERANDS
};

static olk_result check(olk_device *device, olk_stage stage, const char *call, cublasStatus_t code) {
    if (code == CUBLAS_STATUS_SUCCESS)
        return OLK_DONE;
    olk_status kind = OLK_ERROR_BACKEND;
    if (code == CUBLAS_STATUS_ALLOC_FAILED)
        kind = OLK_ERROR_OUT_OF_MEMORY;
    else if (code == CUBLAS_STATUS_NOT_SUPPORTED)
        kind = OLK_ERROR_UNSUPPORTED;
    return olk_cuda_fail(device, kind, stage, (int)code, "%s: %s", call, cublasLtGetStatusString(code));
}

#define SET_UP(device, function, ...)                                                                        \
    check(device, OLK_STAGE_KERNEL_ARGUMENT, #function, function(__VA_ARGS__))
#define DESCRIBE(device, description, name, value)                                                           \
    SET_UP(device, cublasLtMatmulDescSetAttribute, description, name, &(value), sizeof(value))
#define LAY_OUT(device, layout, name, value)                                                                 \
    SET_UP(device, cublasLtMatrixLayoutSetAttribute, layout, name, &(value), sizeof(value))
#define PREFER(device, preference, name, value)                                                              \
    SET_UP(device, cublasLtMatmulPreferenceSetAttribute, preference, name, &(value), sizeof(value))

static uint32_t alignment_of(const void *pointer) {
    uintptr_t bits = (uintptr_t)pointer | OLK_BEST_MATMUL_ALIGNMENT;
    return (uint32_t)(bits & -bits);
}

/* Describes a row-major [rows, columns] matrix, which is stored as [columns, rows] if `transposed`. */
static olk_matmul_operand operand_of(const void *data, olk_dtype dtype, int64_t rows, int64_t columns,
                                     int64_t stride, bool transposed) {
    int64_t lines = transposed ? columns : rows, length = transposed ? rows : columns;
    /* The stride of a single line means nothing, but cuBLASLt refuses any stride below the line's length. */
    return (olk_matmul_operand){.rows = length,
                                .columns = lines,
                                .stride = lines == 1 ? length : stride,
                                .type = dtype == OLK_BF16 ? CUDA_R_16BF : CUDA_R_32F,
                                .alignment = alignment_of(data)};
}

/* Every matrix of a batch must be as aligned as the heuristic is told. */
static void set_batch_stride(olk_matmul_operand *matrix, int64_t batch_stride) {
    uintptr_t bits = (uintptr_t)batch_stride * (matrix->type == CUDA_R_16BF ? 2 : 4) | matrix->alignment;
    matrix->batch_stride = batch_stride;
    matrix->alignment = (uint32_t)(bits & -bits);
}

static olk_matmul_key key_of(const olk_device *device, const olk_batched_matmul_args *batch) {
    const olk_matmul_args *args = &batch->first;
    olk_matmul_key key = {.operands = {[A] = operand_of(args->b, args->dtype, args->k, args->n,
                                                        args->b_stride, args->transpose_b),
                                       [B] = operand_of(args->a, args->dtype, args->m, args->k,
                                                        args->a_stride, args->transpose_a),
                                       [C] = operand_of(args->c, args->c_dtype, args->m, args->n,
                                                        args->c_stride, /*transposed=*/false)},
                          .transposed = {[A] = args->transpose_b, [B] = args->transpose_a},
                          .bias_alignment = args->bias ? (int32_t)alignment_of(args->bias) : 0,
                          .batch = (int32_t)batch->count,
                          .tunable = args->tunable && !device->deterministic};
    if (batch->count > 1) {
        set_batch_stride(&key.operands[A], batch->b_batch_stride);
        set_batch_stride(&key.operands[B], batch->a_batch_stride);
        set_batch_stride(&key.operands[C], batch->c_batch_stride);
    }
    return key;
}

static void clear_algorithm(olk_matmul_algorithm *algorithm) {
    if (algorithm->description)
        cublasLtMatmulDescDestroy(algorithm->description);
    for (int i = 0; i < OPERANDS; i++)
        if (algorithm->layouts[i])
            cublasLtMatrixLayoutDestroy(algorithm->layouts[i]);
    memset(algorithm, 0, sizeof *algorithm);
}

static olk_result describe_matmul(olk_device *device, olk_matmul_algorithm *algorithm, const void *bias) {
    /* CUBLAS_COMPUTE_32F keeps all of an f32's bits: TF32 is another compute type. */
    OLK_CUDA_TRY(
        SET_UP(device, cublasLtMatmulDescCreate, &algorithm->description, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    int32_t on_a = algorithm->key.transposed[A] ? CUBLAS_OP_T : CUBLAS_OP_N;
    int32_t on_b = algorithm->key.transposed[B] ? CUBLAS_OP_T : CUBLAS_OP_N;
    OLK_CUDA_TRY(DESCRIBE(device, algorithm->description, CUBLASLT_MATMUL_DESC_TRANSA, on_a));
    OLK_CUDA_TRY(DESCRIBE(device, algorithm->description, CUBLASLT_MATMUL_DESC_TRANSB, on_b));
    if (bias) {
        uint32_t epilogue = CUBLASLT_EPILOGUE_BIAS;
        OLK_CUDA_TRY(DESCRIBE(device, algorithm->description, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue));
        /* The heuristic reads the bias's alignment from this. */
        OLK_CUDA_TRY(DESCRIBE(device, algorithm->description, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias));
    }
    for (int i = 0; i < OPERANDS; i++) {
        const olk_matmul_operand *matrix = &algorithm->key.operands[i];
        OLK_CUDA_TRY(SET_UP(device, cublasLtMatrixLayoutCreate, &algorithm->layouts[i],
                            (cudaDataType)matrix->type, (uint64_t)matrix->rows, (uint64_t)matrix->columns,
                            matrix->stride));
        if (algorithm->key.batch == 1)
            continue;
        OLK_CUDA_TRY(
            LAY_OUT(device, algorithm->layouts[i], CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, algorithm->key.batch));
        OLK_CUDA_TRY(LAY_OUT(device, algorithm->layouts[i], CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                             matrix->batch_stride));
    }
    return OLK_DONE;
}

/* Until the candidates are timed, the heuristic's first is used, which is the same on every run and rank. */
static olk_result list_candidates(olk_device *device, olk_matmul_algorithm *algorithm,
                                  cublasLtMatmulPreference_t preference) {
    const olk_cuda_matmul_state *state = olk_cuda_kernels_of(device)->matmul;
    const olk_matmul_operand *operands = algorithm->key.operands;
    uint64_t workspace_bytes = state->workspace_bytes;
    /* The other split-K schemes round partial sums to the output's type, which loses nothing if that is
     * f32. */
    uint32_t schemes = algorithm->key.tunable && operands[C].type == CUDA_R_32F
                           ? CUBLASLT_REDUCTION_SCHEME_MASK
                           : CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    OLK_CUDA_TRY(PREFER(device, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes));
    OLK_CUDA_TRY(PREFER(device, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, schemes));
    OLK_CUDA_TRY(
        PREFER(device, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, operands[A].alignment));
    OLK_CUDA_TRY(
        PREFER(device, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, operands[B].alignment));
    OLK_CUDA_TRY(
        PREFER(device, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, operands[C].alignment));
    OLK_CUDA_TRY(
        PREFER(device, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, operands[C].alignment));

    cublasLtMatmulHeuristicResult_t results[OLK_MATMUL_CANDIDATES];
    int wanted = olk_worth_timing(device, &algorithm->key) ? OLK_MATMUL_CANDIDATES : 1, found = 0;
    cublasStatus_t code = cublasLtMatmulAlgoGetHeuristic(
        state->handle, algorithm->description, algorithm->layouts[A], algorithm->layouts[B],
        algorithm->layouts[C], algorithm->layouts[C], preference, wanted, results, &found);
    if (code == CUBLAS_STATUS_NOT_SUPPORTED)
        return OLK_DONE;
    OLK_CUDA_TRY(check(device, OLK_STAGE_KERNEL_ARGUMENT, "cublasLtMatmulAlgoGetHeuristic", code));
    for (int i = 0; i < found; i++)
        if (results[i].state == CUBLAS_STATUS_SUCCESS)
            algorithm->candidates[algorithm->candidate_count++] = results[i].algo;
    return OLK_DONE;
}

static olk_result create_algorithm(olk_device *device, olk_matmul_algorithm *algorithm, const void *bias) {
    OLK_CUDA_TRY(describe_matmul(device, algorithm, bias));
    cublasLtMatmulPreference_t preference;
    OLK_CUDA_TRY(SET_UP(device, cublasLtMatmulPreferenceCreate, &preference));
    olk_result result = list_candidates(device, algorithm, preference);
    cublasLtMatmulPreferenceDestroy(preference);
    return result;
}

olk_matmul_algorithm *olk_find_matmul_algorithm(olk_device *device, const olk_batched_matmul_args *batch) {
    olk_cuda_matmul_state *state = olk_cuda_kernels_of(device)->matmul;
    olk_matmul_key key = key_of(device, batch);
    for (int i = 0; i < OLK_MATMUL_CACHE_SIZE; i++)
        if (memcmp(&state->cache[i].key, &key, sizeof key) == 0)
            return &state->cache[i];

    while (state->cache[state->oldest].timed)
        state->oldest = (state->oldest + 1) % OLK_MATMUL_CACHE_SIZE;
    olk_matmul_algorithm *algorithm = &state->cache[state->oldest];
    clear_algorithm(algorithm);
    algorithm->key = key;
    if (create_algorithm(device, algorithm, batch->first.bias) != OLK_DONE) {
        clear_algorithm(algorithm);
        return NULL;
    }
    state->oldest = (state->oldest + 1) % OLK_MATMUL_CACHE_SIZE;
    return algorithm;
}

olk_result olk_run_matmul_algorithm(olk_device *device, const olk_matmul_algorithm *algorithm,
                                    const olk_matmul_args *args) {
    if (algorithm->candidate_count == 0)
        return olk_cuda_fail(device, OLK_ERROR_UNSUPPORTED, OLK_STAGE_KERNEL_ARGUMENT,
                             CUBLAS_STATUS_NOT_SUPPORTED,
                             "cublasLtMatmulAlgoGetHeuristic: no algorithm for [%" PRId64 ", %" PRId64
                             "] times [%" PRId64 ", %" PRId64 "] in %s; sizes that are multiples of 8 and "
                             "below 2^31 have the widest support",
                             args->m, args->k, args->k, args->n, args->dtype == OLK_BF16 ? "bf16" : "f32");
    if (args->bias)
        OLK_CUDA_TRY(DESCRIBE(device, algorithm->description, CUBLASLT_MATMUL_DESC_BIAS_POINTER, args->bias));
    const olk_cuda_matmul_state *state = olk_cuda_kernels_of(device)->matmul;
    float alpha = 1, beta = args->accumulate ? 1 : 0;
    return check(device, OLK_STAGE_LAUNCH, "cublasLtMatmul",
                 cublasLtMatmul(state->handle, algorithm->description, &alpha, args->b, algorithm->layouts[A],
                                args->a, algorithm->layouts[B], &beta, args->c, algorithm->layouts[C],
                                args->c, algorithm->layouts[C], &algorithm->candidates[algorithm->chosen],
                                state->workspace, state->workspace_bytes,
                                olk_cuda_stream(device, OLK_STREAM_COMPUTE)));
}

olk_result olk_cuda_matmul_open(olk_device *device) {
    olk_cuda_matmul_state *state = olk_cuda_host_memory(device, sizeof *state);
    olk_cuda_kernels_of(device)->matmul = state;
    if (!state)
        return OLK_FAILED;
    OLK_CUDA_TRY(check(device, OLK_STAGE_INITIALISE, "cublasLtCreate", cublasLtCreate(&state->handle)));
    OLK_CUDA_TRY(
        OLK_CUDA_CALL(device, OLK_STAGE_ALLOCATE, cudaEventCreateWithFlags, &state->began, cudaEventDefault));
    OLK_CUDA_TRY(
        OLK_CUDA_CALL(device, OLK_STAGE_ALLOCATE, cudaEventCreateWithFlags, &state->ended, cudaEventDefault));

    /* The sizes that cuBLAS recommends for Hopper and later, and for earlier chips. */
    state->workspace_bytes = (size_t)(olk_cuda_gpu(device)->compute_major >= 9 ? 32 : 4) << 20;
    return OLK_CUDA_CALL(device, OLK_STAGE_ALLOCATE, cudaMalloc, &state->workspace, state->workspace_bytes);
}

void olk_cuda_matmul_close(olk_device *device) {
    olk_cuda_matmul_state *state = olk_cuda_kernels_of(device)->matmul;
    if (!state)
        return;
    if (state->workspace)
        cudaFree(state->workspace);
    for (int i = 0; i < OLK_MATMUL_CACHE_SIZE; i++)
        clear_algorithm(&state->cache[i]);
    if (state->began)
        cudaEventDestroy(state->began);
    if (state->ended)
        cudaEventDestroy(state->ended);
    if (state->handle)
        cublasLtDestroy(state->handle);
    free(state);
}
