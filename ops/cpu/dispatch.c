/* Chooses the instruction set of the cpu kernels at run time. This file is compiled for the baseline, so that
 * it runs on any processor. */
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "ops/cpu/dispatch.h"
#include "ops/cpu/onednn.h"
#include "ops/kernels/backend.h"
#include "runtime/core/arithmetic.h"

#define LIMIT_VARIABLE "OARLOCK_CPU_ISA"

extern const olk_kernel_table olk_baseline_kernels, olk_avx2_kernels, olk_avx512_kernels;

const olk_kernel_table *olk_cpu_kernels(const char **isa, bool *fast_bf16) {
    /* The sets are in rising order. The features are those that CMakeLists.txt turns on for each. */
    const struct {
        const char *name;
        const olk_kernel_table *kernels;
        bool supported, fast_bf16;
    } sets[] = {
        {"baseline", &olk_baseline_kernels, .supported = true},
#ifdef OLK_HAS_X86_KERNELS
        {"avx2", &olk_avx2_kernels,
         .supported = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")},
        {"avx512", &olk_avx512_kernels,
         .supported = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"),
         .fast_bf16 = olk_onednn_fast_bf16()},
#endif
    };
    const char *limit = getenv(LIMIT_VARIABLE);
    int best = 0;
    while (best + 1 < COUNT_OF(sets) && sets[best + 1].supported) {
        if (limit && strcasecmp(limit, sets[best].name) == 0)
            break;
        best++;
    }
    *isa = sets[best].name;
    *fast_bf16 = sets[best].fast_bf16;
    return sets[best].kernels;
}

olk_result olk_cpu_kernels_open(olk_device *device) {
    const char *limit = getenv(LIMIT_VARIABLE);
    if (!limit || !*limit || !strcasecmp(limit, "baseline") || !strcasecmp(limit, "avx2") ||
        !strcasecmp(limit, "avx512"))
        return olk_onednn_open(device);
    device->error = (olk_device_error){.kind = OLK_ERROR_UNSUPPORTED, .stage = OLK_STAGE_INITIALISE};
    snprintf(device->error.text, sizeof device->error.text,
             LIMIT_VARIABLE
             " is \"%.64s\": use baseline, avx2 or avx512, or unset it for the best that the processor has",
             limit);
    return OLK_FAILED;
}
