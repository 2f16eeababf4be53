#include "tools/report/peak.h"

#include <fnmatch.h>
#include <string.h>

#include "tools/command.h"

/* NVIDIA's figures for dense bf16 on tensor cores, as torchtitan lists them. The first match holds, and 0 is
 * for a slice of a GPU, or a variant that is not listed there. */
static const struct {
    const char *pattern;
    double teraflops;
} gpus[] = {{"*MIG*", 0},
            {"NVIDIA A100*", 312},
            {"NVIDIA H100 NVL", 835},
            {"NVIDIA H100 PCIe", 756},
            {"NVIDIA H100 *HBM*", 989},
            {"NVIDIA H200", 989},
            {"NVIDIA B200", 2250},
            {"NVIDIA GB200", 2500},
            {"NVIDIA L40S", 362}};

double peak_flops(const char *device_name, const char *dtype) {
    for (int i = 0; i < COUNT_OF(gpus) && strcmp(dtype, "bf16") == 0; i++)
        if (fnmatch(gpus[i].pattern, device_name, 0) == 0)
            return 1e12 * gpus[i].teraflops;
    return 0;
}
