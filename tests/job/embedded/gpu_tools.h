/* What the tests need of CUDA, from the library that OARLOCK_TEST_GPU_TOOLS names. They are C, and also built
 * where there is no CUDA. */
#ifndef OLK_TESTS_JOB_EMBEDDED_GPU_TOOLS_H
#define OLK_TESTS_JOB_EMBEDDED_GPU_TOOLS_H

#include "tests/job/embedded/kernels.h"

typedef struct gpu_tools {
    int (*launch)(const kernel_arguments *arguments, int threads, void *stream); /* returns a cudaError_t */
    int (*current)(void);
    void (*choose)(int gpu);
} gpu_tools;

/* NULL on cpu. */
const gpu_tools *test_gpu_tools(void);

#endif
