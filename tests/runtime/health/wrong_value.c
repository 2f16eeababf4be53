/* Preloaded into a rank, this spoils the last of every tensor's values that the command reads. */
#include <dlfcn.h>

#include "oarlock.h"

olk_status olk_tensor_read_at(OLK_SITE, olk_tensor *tensor, void *data, olk_dtype dtype, int64_t count) {
    __typeof__(olk_tensor_read_at) *real =
        (__typeof__(olk_tensor_read_at) *)dlsym(RTLD_NEXT, "olk_tensor_read_at");
    olk_status status = real(file, line, tensor, data, dtype, count);
    if (status == OLK_OK && dtype == OLK_F32 && count > 0)
        ((float *)data)[count - 1] += 1;
    return status;
}
