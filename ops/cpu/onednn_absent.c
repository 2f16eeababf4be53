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
