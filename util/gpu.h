/* Finding the data sheet of the GPU that the user names. */
#ifndef OLK_UTIL_GPU_H
#define OLK_UTIL_GPU_H

#include "oarlock.h"

/* Whether the value is the name of a known GPU, and not a file. */
bool gpu_is_known(const char *value);

/* `option` is the name of the option that gave the value, as the error is to spell it. */
olk_status gpu_look_up(const char *option, const char *value, olk_hardware *hardware, olk_error *error);

/* A rank's peak FLOP/s in matmuls, or 0 if the hardware's rates are only assumed. */
double gpu_peak_flops(const olk_hardware *hardware, olk_dtype dtype);

#endif
