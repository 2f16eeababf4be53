// cuBLASLt's descriptors, and the checks on a matmul. An algorithm remembers what its heuristic was promised,
// and a matmul that breaks a promise is refused.
//
// Algorithms differ in the time that they are said to take. That shows when a large matmul repeats the one
// before it, as in a timing run: the result is there already, and the stream is only charged the time.
#include <algorithm>
#include <cstring>
#include <cublasLt.h>
#include <tuple>
#include <utility>

#include "tests/sim/matmul.h"
#include "tests/sim/memory.h"
#include "tests/sim/streams.h"

using namespace sim;

namespace {

constexpr cublasStatus_t success = CUBLAS_STATUS_SUCCESS, invalid = CUBLAS_STATUS_INVALID_VALUE,
                         unsupported = CUBLAS_STATUS_NOT_SUPPORTED;
constexpr uint32_t full_alignment = 256, vector_alignment = 16;
// Not documented, but larger batches are known to lack kernels.
constexpr int32_t largest_batch = 65535;
constexpr uint64_t useful_workspace_bytes = 1024;

struct Description {
    int32_t transpose_a = CUBLAS_OP_N, transpose_b = CUBLAS_OP_N;
    uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
    const void *bias = nullptr;
};

struct Preference {
    uint64_t workspace_bytes = 0;
    uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
    uint32_t alignment[4] = {full_alignment, full_alignment, full_alignment, full_alignment}; // A, B, C, D
};

// In the heuristic's order, which is not that of speed. The fastest splits k in place, and the last never
// launches.
struct Kernel {
    double flops_a_second;
    uint32_t reduction;
};
constexpr Kernel kernels[] = {{1e12, CUBLASLT_REDUCTION_SCHEME_NONE},
                              {0.5e12, CUBLASLT_REDUCTION_SCHEME_NONE},
                              {2e12, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE},
                              {4e12, CUBLASLT_REDUCTION_SCHEME_INPLACE},
                              {0, CUBLASLT_REDUCTION_SCHEME_NONE}};

struct Algorithm {
    uint64_t problem;
    Preference promised;
    uint32_t bias_alignment;
    Kernel kernel;
};
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

// What a handle points to.
template <class T>
struct Owned {
    T value;
    Resource resource{};
};

template <class T>
T &value_of(void *handle) {
    return static_cast<Owned<T> *>(handle)->value;
}

template <class Handle, class T>
cublasStatus_t create(Handle *handle, T value) {
    *handle = reinterpret_cast<Handle>(new Owned<T>{value});
    return success;
}

template <class T>
cublasStatus_t destroy(const char *call, void *handle) {
    return gate(call, [&] {
        delete static_cast<Owned<T> *>(handle);
        return success;
    });
}

template <class T>
cublasStatus_t set_attribute(T &attribute, const void *value, size_t bytes) {
    if (bytes != sizeof attribute)
        return SIM_REFUSE(invalid, "the attribute has %zu bytes, not %zu", sizeof attribute, bytes);
    memcpy(&attribute, value, bytes);
    return success;
}

uint32_t alignment_of(const void *pointer) {
    uintptr_t address = uintptr_t(pointer) | full_alignment;
    return address & -address;
}

// Of the matrices of a batch.
uint32_t least_alignment(const Matrix &matrix) {
    size_t step = matrix.layout.batch > 1 ? matrix.layout.batch_offset * matrix.layout.element_bytes() : 0;
    uintptr_t address = uintptr_t(matrix.data) | step | full_alignment;
    return address & -address;
}

// All of a matmul but its pointers and scalars.
Matmul describe(const Description &description, void *a, void *b, void *c, void *d) {
    Matmul matmul{};
    matmul.a = {nullptr, value_of<Layout>(a), description.transpose_a != CUBLAS_OP_N};
    matmul.b = {nullptr, value_of<Layout>(b), description.transpose_b != CUBLAS_OP_N};
    matmul.c.layout = value_of<Layout>(c);
    matmul.d.layout = value_of<Layout>(d);
    matmul.bias = description.epilogue == CUBLASLT_EPILOGUE_BIAS ? description.bias : nullptr;
    return matmul;
}

// A and B may repeat one matrix with an offset of 0. Overlapping matrices of D would be a race.
cublasStatus_t check_batch(const Matmul &matmul) {
    Layout one = matmul.d.layout;
    for (const Matrix *matrix : {&matmul.a, &matmul.b, &matmul.c, &matmul.d}) {
        if (matrix->layout.batch != one.batch || one.batch < 1)
            return SIM_REFUSE(invalid, "the batch counts are %d and %d, but must be equal and positive",
                              matrix->layout.batch, one.batch);
        if (matrix->layout.batch_offset < 0)
            return SIM_REFUSE(unsupported, "a negative batch offset is not simulated");
    }
    if (one.batch > largest_batch)
        return SIM_REFUSE(unsupported, "a batch of %d is over %d", one.batch, largest_batch);
    if (std::exchange(one.batch, 1) > 1 && one.batch_offset * one.element_bytes() < one.bytes())
        return SIM_REFUSE(invalid, "the matrices of D overlap, with a batch offset of %ld", one.batch_offset);
    return success;
}

cublasStatus_t check_problem(const Description &description, const Matmul &matmul) {
    const Matrix &a = matmul.a, &b = matmul.b, &c = matmul.c, &d = matmul.d;
    for (const Matrix *matrix : {&a, &b, &c, &d})
        if (!matrix->rows() || !matrix->columns() || matrix->layout.leading < int64_t(matrix->layout.rows))
            return SIM_REFUSE(invalid, "a %lu x %lu matrix has a leading dimension of %ld",
                              matrix->layout.rows, matrix->layout.columns, matrix->layout.leading);
    if (a.columns() != b.rows() || a.rows() != d.rows() || b.columns() != d.columns() ||
        c.rows() != d.rows() || c.columns() != d.columns())
        return SIM_REFUSE(invalid, "%lu x %lu times %lu x %lu plus %lu x %lu is not %lu x %lu", a.rows(),
                          a.columns(), b.rows(), b.columns(), c.rows(), c.columns(), d.rows(), d.columns());
    if (cublasStatus_t status = check_batch(matmul))
        return status;
    if (a.layout.type != b.layout.type || c.layout.type != d.layout.type ||
        a.layout.element_bytes() > d.layout.element_bytes())
        return SIM_REFUSE(unsupported, "A and B must share a type, and C and D that one or f32");
    if (description.epilogue == CUBLASLT_EPILOGUE_DEFAULT)
        return success;
    if (description.epilogue != CUBLASLT_EPILOGUE_BIAS)
        return SIM_REFUSE(unsupported, "epilogue %u is not simulated", description.epilogue);
    if (!matmul.bias)
        return SIM_REFUSE(invalid, "the bias epilogue needs the bias pointer");
    return a.layout.type == d.layout.type ? success
                                          : SIM_REFUSE(unsupported, "mixed types may have no epilogue");
}

// Tells whether an algorithm was chosen for this problem.
uint64_t fingerprint(const Matmul &matmul) {
    uint64_t hash = 1 + (matmul.bias != nullptr);
    for (const Matrix *matrix : {&matmul.a, &matmul.b, &matmul.c, &matmul.d})
        for (uint64_t word : {uint64_t(matrix->layout.type), matrix->layout.rows, matrix->layout.columns,
                              uint64_t(matrix->layout.leading), uint64_t(matrix->transposed),
                              uint64_t(matrix->layout.batch), uint64_t(matrix->layout.batch_offset)})
            hash = (hash ^ word) * 0x100000001b3;
    return hash;
}

cublasStatus_t check_operands(const Matmul &matmul, const Algorithm &algorithm, int device) {
    if (algorithm.problem != fingerprint(matmul))
        return SIM_REFUSE(unsupported, "the algorithm was chosen for other shapes, types or epilogue");
    const Matrix *operands[] = {&matmul.a, &matmul.b, &matmul.c, &matmul.d};
    const char *names[] = {"A", "B", "C", "D"};
    for (size_t i = 0; i < std::size(operands); i++) {
        const Matrix &matrix = *operands[i];
        if (&matrix == &matmul.c && matmul.beta == 0 && !matrix.data)
            continue;
        if (!check_device_range(matrix.data, matrix.layout.bytes(), device, names[i]))
            return invalid;
        uint32_t alignment = least_alignment(matrix);
        if (alignment < algorithm.promised.alignment[i])
            return SIM_REFUSE(unsupported, "%s is aligned to %u bytes, but the heuristic was promised %u",
                              names[i], alignment, algorithm.promised.alignment[i]);
    }
    if (matmul.d.data == matmul.a.data || matmul.d.data == matmul.b.data)
        return SIM_REFUSE(invalid, "D is also A or B");
    if (!matmul.bias)
        return success;
    if (alignment_of(matmul.bias) < algorithm.bias_alignment)
        return SIM_REFUSE(unsupported, "the bias is less aligned than the one that the heuristic saw");
    size_t bias_bytes = matmul.d.rows() * matmul.d.layout.element_bytes();
    return check_device_range(matmul.bias, bias_bytes, device, "the bias") ? success : invalid;
}

cublasStatus_t check_workspace(const void *workspace, size_t bytes, const Algorithm &algorithm, int device) {
    if (bytes < algorithm.promised.workspace_bytes)
        return SIM_REFUSE(invalid, "the workspace has %zu bytes, and the algorithm needs %lu", bytes,
                          algorithm.promised.workspace_bytes);
    if (alignment_of(workspace) < full_alignment)
        return SIM_REFUSE(invalid, "the workspace is not aligned to %u bytes", full_alignment);
    return !bytes || check_device_range(workspace, bytes, device, "the workspace") ? success : invalid;
}

// What cuBLAS's manual asks of an operand, for the best use of tensor cores.
bool is_aligned(const Matrix &matrix) {
    const Layout &layout = matrix.layout;
    return least_alignment(matrix) >= vector_alignment &&
           (layout.rows | uint64_t(layout.leading)) * layout.element_bytes() % vector_alignment == 0;
}

// Smaller matmuls are computed every time, since a program that times them by the host's clock would
// otherwise see no time pass, and try ever larger ones.
constexpr int64_t least_flops_to_charge = 500'000'000;

// Whether the work enqueued last was this matmul, and running it again would change nothing.
bool repeats(const Matmul &matmul, const StreamRef &stream) {
    auto identity = std::tuple(fingerprint(matmul), matmul.a.data, matmul.b.data, matmul.d.data, matmul.bias,
                               matmul.alpha, matmul.beta, matmul.round_partial_sums, stream->number);
    static decltype(identity) last;
    static uint64_t work_after_last;
    bool follows = std::exchange(work_after_last, work_enqueued + 1) == work_enqueued;
    return std::exchange(last, identity) == identity && follows && matmul.beta == 0;
}

cublasStatus_t enqueue_matmul(Matmul matmul, const Algorithm &algorithm, void *workspace,
                              size_t workspace_bytes, const StreamRef &stream) {
    if (cublasStatus_t status = check_operands(matmul, algorithm, stream->device))
        return status;
    if (cublasStatus_t status = check_workspace(workspace, workspace_bytes, algorithm, stream->device))
        return status;
    size_t used_bytes = std::min(algorithm.promised.workspace_bytes, useful_workspace_bytes);
    matmul.round_partial_sums =
        used_bytes && algorithm.promised.reductions &
                          (CUBLASLT_REDUCTION_SCHEME_INPLACE | CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE);
    if (algorithm.kernel.flops_a_second == 0)
        return CUBLAS_STATUS_ALLOC_FAILED;
    int64_t flops =
        int64_t(2 * matmul.d.rows() * matmul.d.columns() * matmul.a.columns()) * matmul.d.layout.batch;
    if (!is_aligned(matmul.a) || !is_aligned(matmul.b) || !is_aligned(matmul.d))
        counters.unaligned_flops += flops;
    if (repeats(matmul, stream) && flops >= least_flops_to_charge) {
        std::chrono::nanoseconds cost(int64_t(1e9 * double(flops) / algorithm.kernel.flops_a_second));
        enqueue_work(stream, OLK_SIM_MATMUL, [cost, charged = &stream->charged] { *charged += cost; });
        return success;
    }
    enqueue_work(stream, OLK_SIM_MATMUL, [=] {
        fill_with_garbage(workspace, used_bytes);
        multiply(matmul);
    });
    return success;
}

} // namespace

size_t cublasLtGetVersion() {
    return CUBLAS_VERSION;
}

// A handle belongs to the device that was current when it was made.
cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle) {
    return gate(__func__, [&] {
        return sticky_error ? CUBLAS_STATUS_NOT_INITIALIZED : create(lightHandle, host_thread().device);
    });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) {
    Inside inside(__func__);
    wait_for_device();
    return destroy<int>(__func__, lightHandle);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *matLayout, cudaDataType type, uint64_t rows,
                                          uint64_t cols, int64_t ld) {
    return gate(__func__, [&] {
        if (type != CUDA_R_32F && type != CUDA_R_16BF)
            return SIM_REFUSE(unsupported, "type %d is not simulated", type);
        return create(matLayout, Layout{type, rows, cols, ld});
    });
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matLayout,
                                                cublasLtMatrixLayoutAttribute_t attr, const void *buf,
                                                size_t sizeInBytes) {
    return gate(__func__, [&] {
        auto &layout = value_of<Layout>(matLayout);
        switch (attr) {
        case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT:
            return set_attribute(layout.batch, buf, sizeInBytes);
        case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET:
            return set_attribute(layout.batch_offset, buf, sizeInBytes);
        default:
            return SIM_REFUSE(unsupported, "attribute %d is not simulated", attr);
        }
    });
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout) {
    return destroy<Layout>(__func__, matLayout);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *matmulDesc, cublasComputeType_t computeType,
                                        cudaDataType_t scaleType) {
    return gate(__func__, [&] {
        if (computeType != CUBLAS_COMPUTE_32F || scaleType != CUDA_R_32F)
            return SIM_REFUSE(unsupported, "only f32 sums and scales are simulated");
        return create(matmulDesc, Description{});
    });
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc) {
    return destroy<Description>(__func__, matmulDesc);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void *buf,
                                              size_t sizeInBytes) {
    return gate(__func__, [&] {
        auto &description = value_of<Description>(matmulDesc);
        switch (attr) {
        case CUBLASLT_MATMUL_DESC_TRANSA:
            return set_attribute(description.transpose_a, buf, sizeInBytes);
        case CUBLASLT_MATMUL_DESC_TRANSB:
            return set_attribute(description.transpose_b, buf, sizeInBytes);
        case CUBLASLT_MATMUL_DESC_EPILOGUE:
            return set_attribute(description.epilogue, buf, sizeInBytes);
        case CUBLASLT_MATMUL_DESC_BIAS_POINTER:
            return set_attribute(description.bias, buf, sizeInBytes);
        default:
            return SIM_REFUSE(unsupported, "attribute %d is not simulated", attr);
        }
    });
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *pref) {
    return gate(__func__, [&] { return create(pref, Preference{}); });
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref) {
    return destroy<Preference>(__func__, pref);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void *buf, size_t sizeInBytes) {
    return gate(__func__, [&] {
        auto &preference = value_of<Preference>(pref);
        switch (attr) {
        case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES:
            return set_attribute(preference.workspace_bytes, buf, sizeInBytes);
        case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK:
            return set_attribute(preference.reductions, buf, sizeInBytes);
        case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES:
        case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES:
        case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES:
        case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES:
            return set_attribute(preference.alignment[attr - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES], buf,
                                 sizeInBytes);
        default:
            return SIM_REFUSE(unsupported, "attribute %d is not simulated", attr);
        }
    });
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /* lightHandle */,
                                              cublasLtMatmulDesc_t operationDesc,
                                              cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc,
                                              cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
                                              cublasLtMatmulPreference_t preference, int requestedAlgoCount,
                                              cublasLtMatmulHeuristicResult_t heuristicResultsArray[],
                                              int *returnAlgoCount) {
    return gate(__func__, [&] {
        const auto &description = value_of<Description>(operationDesc);
        Matmul matmul = describe(description, Adesc, Bdesc, Cdesc, Ddesc);
        if (cublasStatus_t status = requestedAlgoCount < 1 ? invalid : check_problem(description, matmul))
            return status;
        // An epilogue may lack kernels. Here it does for a bias that is aligned to less than half a vector.
        *returnAlgoCount = 0;
        if (alignment_of(matmul.bias) < vector_alignment / 2)
            return success;
        const auto &promised = value_of<Preference>(preference);
        for (const Kernel &kernel : kernels) {
            if (*returnAlgoCount == requestedAlgoCount || kernel.reduction & ~promised.reductions)
                continue;
            Algorithm algorithm{fingerprint(matmul), promised,
                                std::min(alignment_of(matmul.bias), vector_alignment), kernel};
            cublasLtMatmulHeuristicResult_t &result = heuristicResultsArray[(*returnAlgoCount)++] = {};
            memcpy(&result.algo, &algorithm, sizeof algorithm);
            result.workspaceSize = promised.workspace_bytes;
        }
        return success;
    });
}

// Descriptors and scalars are read now, and the matrices when the stream gets there.
cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void *alpha, const void *A, cublasLtMatrixLayout_t Adesc, const void *B,
                              cublasLtMatrixLayout_t Bdesc, const void *beta, const void *C,
                              cublasLtMatrixLayout_t Cdesc, void *D, cublasLtMatrixLayout_t Ddesc,
                              const cublasLtMatmulAlgo_t *algo, void *workspace, size_t workspaceSizeInBytes,
                              cudaStream_t stream) {
    return gate(__func__, [&] {
        StreamRef queue = find_stream(stream);
        if (!queue || sticky_error)
            return CUBLAS_STATUS_EXECUTION_FAILED;
        if (value_of<int>(lightHandle) != queue->device || host_thread().device != queue->device)
            return SIM_REFUSE(CUBLAS_STATUS_EXECUTION_FAILED,
                              "the handle's device or the stream's is not current");
        if (!algo)
            return SIM_REFUSE(unsupported, "a matmul with no algorithm is not simulated");
        const auto &description = value_of<Description>(computeDesc);
        Matmul matmul = describe(description, Adesc, Bdesc, Cdesc, Ddesc);
        if (cublasStatus_t status = check_problem(description, matmul))
            return status;
        matmul.a.data = A;
        matmul.b.data = B;
        matmul.c.data = C;
        matmul.d.data = D;
        matmul.alpha = *static_cast<const float *>(alpha);
        matmul.beta = *static_cast<const float *>(beta);
        Algorithm algorithm;
        memcpy(static_cast<void *>(&algorithm), algo, sizeof algorithm);
        return enqueue_matmul(matmul, algorithm, workspace, workspaceSizeInBytes, queue);
    });
}

const char *cublasLtGetStatusString(cublasStatus_t status) {
    switch (status) {
    case success:
        return "success";
    case CUBLAS_STATUS_NOT_INITIALIZED:
        return "the library was not initialized";
    case CUBLAS_STATUS_ALLOC_FAILED:
        return "the resource allocation failed";
    case invalid:
        return "an unsupported value or parameter was passed to the function";
    case unsupported:
        return "the requested functionality is not supported";
    default:
        return "the function failed to launch on the GPU";
    }
}
