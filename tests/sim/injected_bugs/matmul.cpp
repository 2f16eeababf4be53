// Bugs in the use of cuBLASLt. Each changes one thing in the same row-major y = x w' + bias.
#include "tests/sim/injected_bugs/programs.h"

#include <cublasLt.h>

namespace injected_bugs {
namespace {

enum class Bug {
    none,
    no_transpose,
    short_leading_dimension,
    alignment_not_declared,
    mixed_types,
    no_bias_pointer,
    small_workspace,
    unset_c,
    repeated_operand_not_batched,
    no_batch_offset
};

void check(cublasStatus_t status) {
    if (status != CUBLAS_STATUS_SUCCESS)
        conclude(Outcome::refused);
}

cublasLtMatrixLayout_t layout(cudaDataType type, int rows, int columns, int leading) {
    cublasLtMatrixLayout_t made;
    check(cublasLtMatrixLayoutCreate(&made, type, rows, columns, leading));
    return made;
}

cublasLtMatmulDesc_t describe(Bug bug) {
    cublasLtMatmulDesc_t description;
    check(cublasLtMatmulDescCreate(&description, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    auto set = [&](cublasLtMatmulDescAttributes_t name, auto value) {
        check(cublasLtMatmulDescSetAttribute(description, name, &value, sizeof value));
    };
    set(CUBLASLT_MATMUL_DESC_TRANSA, bug == Bug::no_transpose ? CUBLAS_OP_N : CUBLAS_OP_T);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    if (bug != Bug::no_bias_pointer)
        set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, upload<float>({100, 200}));
    return description;
}

cublasLtMatmulPreference_t prefer(Bug bug, uint64_t workspace_bytes) {
    cublasLtMatmulPreference_t preference;
    check(cublasLtMatmulPreferenceCreate(&preference));
    auto set = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
        check(cublasLtMatmulPreferenceSetAttribute(preference, name, &value, sizeof value));
    };
    set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes);
    if (bug != Bug::alignment_not_declared)
        set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, uint32_t(sizeof(float)));
    return preference;
}

template <Bug injected_bug>
Outcome linear(const Run &run) {
    Bug bug = run.bug ? injected_bug : Bug::none;
    constexpr size_t workspace_bytes = 4096;
    float *w = upload<float>({0, 1, 2, 3, 4, 5, 6}) + 1, *x = upload<float>({1, 0, 2, 0, 3, 1});
    float *y = device_array<float>(4), alpha = 1, beta = bug == Bug::unset_c;
    auto w_layout = layout(CUDA_R_32F, 3, 2, bug == Bug::short_leading_dimension ? 2 : 3);
    auto x_layout = layout(bug == Bug::mixed_types ? CUDA_R_16BF : CUDA_R_32F, 3, 2, 3);
    auto y_layout = layout(CUDA_R_32F, 2, 2, 2);
    cublasLtMatmulDesc_t description = describe(bug);

    cublasLtHandle_t handle;
    check(cublasLtCreate(&handle));
    cublasLtMatmulHeuristicResult_t best;
    int found;
    check(cublasLtMatmulAlgoGetHeuristic(handle, description, w_layout, x_layout, y_layout, y_layout,
                                         prefer(bug, workspace_bytes), 1, &best, &found));
    cudaStream_t stream = new_stream();
    check(cublasLtMatmul(handle, description, &alpha, w, w_layout, x, x_layout, &beta, y, y_layout, y,
                         y_layout, &best.algo, device_array<char>(workspace_bytes),
                         bug == Bug::small_workspace ? 256 : workspace_bytes, stream));
    return compare<float>(y, {107, 216, 109, 221}, stream);
}

cublasLtMatrixLayout_t batch_of(cublasLtMatrixLayout_t one, int32_t count, int64_t offset) {
    check(cublasLtMatrixLayoutSetAttribute(one, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count, sizeof count));
    check(cublasLtMatrixLayoutSetAttribute(one, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &offset,
                                           sizeof offset));
    return one;
}

// The same matmul, as a batch of x's rows, which all have the one w.
template <Bug injected_bug>
Outcome batched(const Run &run) {
    Bug bug = run.bug ? injected_bug : Bug::none;
    float *w = upload<float>({1, 2, 3, 4, 5, 6}), *x = upload<float>({1, 0, 2, 0, 3, 1});
    float *y = device_array<float>(4), alpha = 1, beta = 0;
    auto w_layout =
        batch_of(layout(CUDA_R_32F, 3, 2, 3), bug == Bug::repeated_operand_not_batched ? 1 : 2, 0);
    auto x_layout = batch_of(layout(CUDA_R_32F, 3, 1, 3), 2, 3);
    auto y_layout = batch_of(layout(CUDA_R_32F, 2, 1, 2), 2, bug == Bug::no_batch_offset ? 0 : 2);
    cublasLtMatmulDesc_t description = describe(bug);
    cublasLtMatmulPreference_t preference = prefer(Bug::none, 0);
    uint32_t alignment = sizeof(float);
    for (auto name : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
                      CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
        if (bug != Bug::alignment_not_declared)
            check(cublasLtMatmulPreferenceSetAttribute(preference, name, &alignment, sizeof alignment));

    cublasLtHandle_t handle;
    check(cublasLtCreate(&handle));
    cublasLtMatmulHeuristicResult_t best;
    int found;
    check(cublasLtMatmulAlgoGetHeuristic(handle, description, w_layout, x_layout, y_layout, y_layout,
                                         preference, 1, &best, &found));
    cudaStream_t stream = new_stream();
    check(cublasLtMatmul(handle, description, &alpha, w, w_layout, x, x_layout, &beta, y, y_layout, y,
                         y_layout, &best.algo, nullptr, 0, stream));
    return compare<float>(y, {107, 216, 109, 221}, stream);
}

std::vector<Program> matmul_programs() {
    return {
        {"no transpose", linear<Bug::no_transpose>, Outcome::refused, "3 x 2 times 3 x 2"},
        {"short leading dimension", linear<Bug::short_leading_dimension>, Outcome::refused,
         "leading dimension"},
        {"alignment not declared", linear<Bug::alignment_not_declared>, Outcome::refused, "promised 256"},
        {"mixed types", linear<Bug::mixed_types>, Outcome::refused, "share a type"},
        {"no bias pointer", linear<Bug::no_bias_pointer>, Outcome::refused, "needs the bias pointer"},
        {"small workspace", linear<Bug::small_workspace>, Outcome::refused, "the algorithm needs 4096"},
        {"sum into an unset C", linear<Bug::unset_c>, Outcome::wrong_values},
        {"unequal batches", batched<Bug::repeated_operand_not_batched>, Outcome::refused,
         "counts are 1 and 2"},
        {"no batch offset", batched<Bug::no_batch_offset>, Outcome::refused, "matrices of D overlap"},
        {"batch's alignment not declared", batched<Bug::alignment_not_declared>, Outcome::refused,
         "B is aligned to 4"},
    };
}

const Listing listing(matmul_programs);

} // namespace
} // namespace injected_bugs
