// What nvcc gives a program's .cu file unasked. A host compiler takes this with -include.
#pragma once

#include "tests/sim/device_language.h"

namespace sim {

template <class... P, class... A>
cudaError_t launch_configured(const cudaLaunchConfig_t *config, void (*kernel)(P...), A... args) {
    if (config->numAttrs > 0)
        return cudaErrorNotSupported;
    return launch(kernel, config->gridDim, config->blockDim, config->dynamicSmemBytes, config->stream,
                  args...);
}

} // namespace sim

// NVIDIA's passes the arguments on without their types, and the simulator could not call the kernel.
#define cudaLaunchKernelEx sim::launch_configured
