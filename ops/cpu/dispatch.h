/* What the kernel tables of all instruction sets share. */
#ifndef OLK_OPS_CPU_DISPATCH_H
#define OLK_OPS_CPU_DISPATCH_H

#include "runtime/device/device.h"

/* The `open` of every table. It refuses an OARLOCK_CPU_ISA that names no instruction set, because
 * olk_cpu_kernels has no way to report an error. */
olk_result olk_cpu_kernels_open(olk_device *device);

#endif
