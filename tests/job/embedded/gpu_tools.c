/* Loads the tests' CUDA helpers at run time. */
#include "tests/job/embedded/gpu_tools.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "tests/support/support.h"

const gpu_tools *test_gpu_tools(void) {
    if (test_job_options().device != OLK_DEVICE_CUDA)
        return NULL;
    const gpu_tools *tools = dlsym(dlopen(getenv("OARLOCK_TEST_GPU_TOOLS"), RTLD_NOW), "gpu_tools_table");
    assert_non_null(tools);
    return tools;
}
