/* The devices that live in this library. Their work is done when the call returns, so events are trivial. */
#ifndef OLK_RUNTIME_DEVICE_HOST_DEVICES_H
#define OLK_RUNTIME_DEVICE_HOST_DEVICES_H

#include "runtime/device/device.h"

extern const olk_device_table olk_cpu_device;
olk_inject_fault_function olk_cpu_inject_fault;

/* Hands out an address that is never dereferenced, and reads as zeros. */
extern const olk_device_table olk_meta_device;

#endif
