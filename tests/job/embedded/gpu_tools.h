/* What the tests need from CUDA. It comes from the library that OARLOCK_TEST_GPU_TOOLS names, because the
 * tests are in C and are also built without CUDA. */
#ifndef OLK_TESTS_JOB_EMBEDDED_GPU_TOOLS_H
#define OLK_TESTS_JOB_EMBEDDED_GPU_TOOLS_H

#include "tests/job/embedded/kernels.h"

typedef struct gpu_tools {
    int (*launch)(const kernel_arguments *arguments, int threads, void *stream); /* returns a cudaError_t */
    int (*current)(void);
    void (*choose)(int gpu);
} gpu_tools;

/* Returns NULL on cpu. */
const gpu_tools *test_gpu_tools(void);

#endif
