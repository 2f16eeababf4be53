/* Takes the place of the rest of this folder in a build without cuDNN's headers. */
#include "ops/cuda/attention_paths.h"

size_t olk_cudnn_scratch(const olk_device *device, const olk_attention_pass *pass) {
    (void)device, (void)pass;
    return 0;
}

olk_result olk_attend_by_cudnn(olk_device *device, const olk_attention_pass *pass, void *scratch) {
    (void)pass, (void)scratch;
    return olk_cuda_fail(device, OLK_ERROR_UNSUPPORTED, OLK_STAGE_LOAD, 0,
                         "the cuda plug-in was built without cuDNN; set CUDNN_ROOT, and build it again");
}

olk_result olk_cudnn_choose(olk_device *device, const olk_attention_pass *pass, void *scratch, bool forced,
                            bool *chosen) {
    (void)device, (void)pass, (void)scratch;
    *chosen = forced;
    return OLK_DONE;
}

void olk_cudnn_close(olk_device *device) {
    (void)device;
}
