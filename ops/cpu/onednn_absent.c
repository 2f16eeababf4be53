/* Takes the place of onednn.c in a build without oneDNN. */
#include "ops/cpu/onednn.h"

olk_result olk_onednn_open(olk_device *device) {
    device->kernel_state = NULL;
    return OLK_DONE;
}

void olk_onednn_close(olk_device *device) {
    (void)device;
}

bool olk_onednn_fast_bf16(void) {
    return false;
}

olk_result olk_onednn_matmul(olk_device *device, const olk_matmul_args *args, bool *taken) {
    (void)device, (void)args;
    *taken = false;
    return OLK_DONE;
}

size_t olk_onednn_convolve_scratch(const olk_device *device, const olk_convolve_args *args) {
    (void)device, (void)args;
    return 0;
}

olk_result olk_onednn_convolve(olk_device *device, const olk_convolve_args *args, void *scratch) {
    (void)args, (void)scratch;
    device->error =
        (olk_device_error){OLK_ERROR_UNSUPPORTED, OLK_STAGE_LAUNCH, .text = "this build has no oneDNN"};
    return OLK_FAILED;
}
