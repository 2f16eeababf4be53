/* Chooses an instruction set. This file is compiled for the baseline, so it runs anywhere. */
#include <stdlib.h>
#include <strings.h>

#include "ops/backend.h"
#include "ops/cpu/onednn.h"

extern const olk_kernel_table olk_baseline_kernels, olk_avx2_kernels, olk_avx512_kernels;

const olk_kernel_table *olk_cpu_kernels(const char **isa, bool *fast_bf16) {
    /* In rising order. The features are those that CMakeLists.txt turns on. */
    const struct {
        const char *name;
        const olk_kernel_table *kernels;
        bool supported, fast_bf16;
    } sets[] = {
        {"baseline", &olk_baseline_kernels, true, false},
#ifdef OLK_HAS_X86_KERNELS
        {"avx2", &olk_avx2_kernels, __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"), false},
        {"avx512", &olk_avx512_kernels,
         __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
             __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"),
         olk_onednn_fast_bf16()},
#endif
    };
    const char *limit = getenv("OARLOCK_CPU_ISA");
    size_t best = 0;
    while (best + 1 < sizeof sets / sizeof *sets && sets[best + 1].supported &&
           !(limit && strcasecmp(limit, sets[best].name) == 0))
        best++;
    *isa = sets[best].name;
    *fast_bf16 = sets[best].fast_bf16;
    return sets[best].kernels;
}
