/* The cpu and meta devices. Their work is done by the time that a call returns, so their events do
 * nothing. */
#ifndef OLK_RUNTIME_DEVICE_HOST_DEVICES_H
#define OLK_RUNTIME_DEVICE_HOST_DEVICES_H

#include "runtime/device/device.h"

extern const olk_device_table olk_cpu_device;
olk_inject_fault_function olk_cpu_inject_fault;

/* Like PyTorch's meta device, this one has shapes but no data. It hands out an address that is never
 * dereferenced, and its memory reads as zeros. */
extern const olk_device_table olk_meta_device;

#endif
