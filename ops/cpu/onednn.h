/* oneDNN runs the convolutions, and the matmuls for which it is faster. In a build without oneDNN, these
 * functions decline all work. */
#ifndef OLK_OPS_CPU_ONEDNN_H
#define OLK_OPS_CPU_ONEDNN_H

#include "ops/kernels/kernels.h"

/* The kernel table's `open` and `close`. */
olk_result olk_onednn_open(olk_device *device);
void olk_onednn_close(olk_device *device);

/* Returns whether oneDNN multiplies bf16 faster than f32 on this processor. */
bool olk_onednn_fast_bf16(void);

/* Runs a matmul and sets `taken`. If that is false, nothing was written: oneDNN has no fast implementation
 * for these arguments, or OpenMP would not give it all of the device's threads. */
olk_result olk_onednn_matmul(olk_device *device, const olk_matmul_args *args, bool *taken);

/* The kernel table's `convolve` and its scratch function, which returns 0 if oneDNN declines for those same
 * reasons. */
size_t olk_onednn_convolve_scratch(const olk_device *device, const olk_convolve_args *args);
olk_result olk_onednn_convolve(olk_device *device, const olk_convolve_args *args, void *scratch);

#endif
