// The calls of the CUDA runtime through which nvcc's objects register and launch their kernels.
#include <cstdio>
#include <cstdlib>
#include <fatbinary_section.h>
#include <memory>
#include <set>
#include <tuple>

#include "tests/sim/gate.h"
#include "tests/sim/interpreter/decoder.h"
#include "tests/sim/interpreter/errors.h"
#include "tests/sim/interpreter/fatbin.h"
#include "tests/sim/interpreter/grid.h"

namespace sim::ptx {
namespace {

// One .cu file, for one architecture.
struct Translation {
    std::string text;
    Module module;
    std::map<Word, Kernel> kernels;
};

struct Registration {
    const void *fatbin;
    const char *symbol;
};

// These are never destroyed, since work may be queued when the process ends.
std::map<const void *, Registration> &registrations() {
    static auto &all = *new std::map<const void *, Registration>;
    return all;
}

const Kernel &kernel_of(const Registration &registration) {
    static auto &translations = *new std::map<std::pair<const void *, int>, Translation>;
    int architecture = 10 * gpu().major + gpu().minor;
    Translation &translation = translations[{registration.fatbin, architecture}];
    if (translation.module.functions.empty()) {
        translation.text = extract_ptx(registration.fatbin, architecture);
        translation.module = parse(translation.text);
    }
    Word symbol = registration.symbol;
    if (auto known = translation.kernels.find(symbol); known != translation.kernels.end())
        return known->second;
    auto entry = translation.module.functions.find(symbol);
    if (entry == translation.module.functions.end())
        throw Unsupported("the PTX has no kernel " + std::string(symbol));
    return translation.kernels[symbol] = decode(translation.module, entry->second);
}

// Appends each new line to the file that OARLOCK_SIM_KERNELS names, at once, since an injected fault may end
// the process. A line with no threads says only that the kernel exists.
void log_kernel(const Registration &registration, unsigned threads, size_t shared_bytes) {
    static auto &logged = *new std::set<std::tuple<const Gpu *, const char *, unsigned, size_t>>;
    const char *path = getenv("OARLOCK_SIM_KERNELS");
    if (!path || !logged.insert({&gpu(), registration.symbol, threads, shared_bytes}).second)
        return;
    FILE *file = fopen(path, "a");
    if (!file)
        give_up("OARLOCK_SIM_KERNELS is \"%s\", which cannot be written", path);
    fprintf(file,
            "{\"architecture\": %d, \"symbol\": \"%s\", \"threads\": %u, \"dynamic_shared_bytes\": %zu}\n",
            10 * gpu().major + gpu().minor, registration.symbol, threads, shared_bytes);
    fclose(file);
}

cudaError_t describe(const Registration &registration, Compiled &compiled) {
    try {
        const Kernel &kernel = kernel_of(registration);
        compiled = {kernel.name, kernel.static_shared_bytes, kernel.max_threads};
        return cudaSuccess;
    } catch (const Unsupported &unsupported) {
        return SIM_REFUSE(cudaErrorInvalidPtx, "%s", unsupported.what());
    }
}

std::vector<char> pack_parameters(const Kernel &kernel, void **arguments) {
    std::vector<char> parameters(kernel.parameter_bytes);
    for (size_t i = 0; i < kernel.parameter_count; i++)
        memcpy(&parameters[kernel.variables[i].offset], arguments[i], kernel.variables[i].bytes);
    return parameters;
}

} // namespace
} // namespace sim::ptx

using namespace sim;
using namespace sim::ptx;

cudaError_t cudaLaunchKernel(const void *func, dim3 gridDim, dim3 blockDim, void **args, size_t sharedMem,
                             cudaStream_t stream) {
    return enqueue_launch({func, gridDim, blockDim, sharedMem}, stream, [&]() -> GridRunner {
        const Registration &registration = registrations().at(func);
        const Kernel &kernel = kernel_of(registration);
        return [&registration, &kernel, parameters = pack_parameters(kernel, args)](const Launch &launch) {
            log_kernel(registration, launch.block.x * launch.block.y * launch.block.z, launch.shared_bytes);
            run_grid(kernel, launch, parameters);
        };
    });
}

// The rest are what nvcc's generated code calls, as crt/host_runtime.h declares them.
extern "C" {

void **__cudaRegisterFatBinary(void *wrapper) {
    return static_cast<void **>(wrapper);
}

void __cudaRegisterFunction(void **wrapper, const char *function, char *, const char *symbol, int, uint3 *,
                            uint3 *, dim3 *, dim3 *, int *) {
    Registration &registration = registrations()[function];
    registration = {reinterpret_cast<const __fatBinC_Wrapper_t *>(wrapper)->data, symbol};
    log_kernel(registration, 0, 0);
    register_kernel(function,
                    [&registration](Compiled &compiled) { return describe(registration, compiled); });
}

void __cudaRegisterVar(void **, char *, char *, const char *, int, size_t, int, int) {}

void __cudaRegisterFatBinaryEnd(void **) {}

void __cudaUnregisterFatBinary(void **) {}

// Only <<<>>> reaches these three, and it does not link, for lack of __cudaPushCallConfiguration.
cudaError_t __cudaPopCallConfiguration(dim3 *, dim3 *, size_t *, void *) {
    return cudaErrorNotSupported;
}

cudaError_t __cudaGetKernel(void **, const void *) {
    return cudaErrorNotSupported;
}

cudaError_t __cudaLaunchKernel(void *, dim3, dim3, void **, size_t, cudaStream_t) {
    return cudaErrorNotSupported;
}
}
