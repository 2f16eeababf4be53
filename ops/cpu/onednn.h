/* Matmuls by oneDNN, for the cases in which it is the faster. A build without it declines them all. */
#ifndef OLK_OPS_CPU_ONEDNN_H
#define OLK_OPS_CPU_ONEDNN_H

#include "ops/kernels.h"

/* The kernel table's `open` and `close`. */
olk_result olk_onednn_open(olk_device *device);
void olk_onednn_close(olk_device *device);

/* Whether it multiplies bf16 faster than f32 on this processor. */
bool olk_onednn_fast_bf16(void);

/* Sets `taken`. If that is false it has written nothing: it has no fast implementation for these arguments,
 * or OpenMP would not give it all of the device's threads. */
olk_result olk_onednn_matmul(olk_device *device, const olk_matmul_args *args, bool *taken);

#endif
