// Decides which call fails when a test has asked for a failure, and with what code.
#include "tests/sim/failures.h"

#include <cublasLt.h>
#include <execinfo.h>
#include <nccl.h>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "tests/sim/gate.h"
#include "tests/sim/settings.h"

namespace sim {
namespace {

// A call fails with the code of the first prefix that matches its name. A code of 0 means that it cannot
// fail.
constexpr struct {
    std::string_view prefix;
    int code;
} codes[] = {
    {"cudaGetLastError", 0},
    {"cudaDriverGetVersion", 0},
    {"cudaGetDeviceCount", cudaErrorInitializationError},
    {"cudaSetDevice", cudaErrorDevicesUnavailable},
    {"cudaMalloc", cudaErrorMemoryAllocation},
    {"cudaEventCreate", cudaErrorMemoryAllocation},
    {"cudaLaunchKernel", cudaErrorLaunchOutOfResources},
    {"cuda", cudaErrorInvalidValue},
    {"cuMem", cudaErrorMemoryAllocation},
    {"cublasLtCreate", CUBLAS_STATUS_ALLOC_FAILED},
    {"cublasLtMatrixLayoutCreate", CUBLAS_STATUS_ALLOC_FAILED},
    {"cublasLtMatmulDescCreate", CUBLAS_STATUS_ALLOC_FAILED},
    {"cublasLtMatmulPreferenceCreate", CUBLAS_STATUS_ALLOC_FAILED},
    {"cublasLtMatmulDesc", CUBLAS_STATUS_INVALID_VALUE},
    {"cublasLtMatmulPreference", CUBLAS_STATUS_INVALID_VALUE},
    {"cublasLtMatmulAlgo", CUBLAS_STATUS_INVALID_VALUE},
    {"cublasLtMatmul", CUBLAS_STATUS_EXECUTION_FAILED},
    {"cublasLt", CUBLAS_STATUS_INVALID_VALUE},
    {"cudnn", 4000}, // CUDNN_STATUS_INTERNAL_ERROR; a build may lack the header
    {"ncclGroupStart", 0},
    {"ncclGetUniqueId", ncclSystemError},
    {"ncclCommGetAsyncError", ncclRemoteError},
    {"ncclComm", ncclSystemError},
    {"nccl", ncclUnhandledCudaError},
};

int code_of(std::string_view call) {
    for (const auto &[prefix, code] : codes)
        if (call.substr(0, prefix.size()) == prefix)
            return code;
    return 0;
}

// The number of polls depends on timing. The same holds for choices of the device, which every call of the
// plug-in makes first.
bool is_numbered(std::string_view call) {
    return call != "cudaEventQuery" && call != "cudaStreamQuery" && call != "ncclCommGetAsyncError" &&
           call != "cudaEventElapsedTime" && call != "cudaGetDevice" && call != "cudaSetDevice";
}

bool releases(std::string_view call) {
    return call.find("Free") != call.npos || call.find("Destroy") != call.npos || call == "ncclCommAbort" ||
           call == "cuMemRelease" || call == "cuMemUnmap" || call == "cudaDeviceSynchronize";
}

struct Injection {
    int64_t calls_left = call_to_fail(); // the one that takes this to 0 fails
    std::string function{};
    bool new_stacks = false;
    const char *failed = nullptr;
    int code = 0; // in place of the call's usual one
    bool sticks = false;

    bool counts(const char *call) const {
        return function.empty() ? is_numbered(call) : function == call;
    }
};

Injection &injection() {
    static Injection &current = *new Injection;
    return current;
}

// Notes the caller's stack, and returns whether it is the first time.
bool note_stack() {
    constexpr int max_frames = 64;
    static auto &stacks = *new std::set<std::vector<void *>>;
    void *frames[max_frames];
    return stacks.emplace(frames, frames + backtrace(frames, max_frames)).second;
}

} // namespace

Failure failure_due(const char *call) {
    if (injection().calls_left == 0 && !injection().new_stacks)
        return {};
    int code = code_of(call);
    if (!code)
        return {};
    bool is_due =
        injection().new_stacks ? note_stack() : injection().counts(call) && --injection().calls_left == 0;
    if (!is_due)
        return {};
    injection().failed = call;
    if (injection().code)
        code = injection().code;
    if (injection().sticks)
        sticky_error = cudaError_t(code);
    complain("failing with code %d, as asked", code);
    return {code, releases(call)};
}

void fail_call(const char *function, int64_t number) {
    Inside inside(__func__);
    injection() = {number, function ? function : ""};
}

void fail_with(const char *function, int code, bool sticks) {
    Inside inside(__func__);
    injection() = {1, function};
    injection().code = code;
    injection().sticks = sticks;
}

void fail_new_stacks() {
    Inside inside(__func__);
    injection() = {0};
    injection().new_stacks = true;
}

const char *failed_call() {
    Inside inside(__func__);
    return injection().failed;
}

} // namespace sim
