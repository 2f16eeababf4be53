/* The timers and profiler ranges that a device with its own streams offers to a timeline. Nothing here
 * waits. */
#ifndef OLK_RUNTIME_DEVICE_PROFILING_H
#define OLK_RUNTIME_DEVICE_PROFILING_H

#include "runtime/device/device.h"

typedef struct olk_profiling_table {
    /* Creates an event that records its time. The device table records and destroys it. */
    olk_result (*timer_create)(olk_device *device, olk_device_event **timer);
    /* Returns OLK_PENDING until both events have happened. */
    olk_result (*timer_elapsed)(olk_device *device, olk_device_event *from, olk_device_event *to,
                                double *seconds);

    /* Ranges for the vendor's profiler. Pushed ranges nest on a thread, and started ones need not. */
    bool (*profiler_is_attached)(void);
    void (*range_push)(const char *name);
    void (*range_pop)(void);
    uint64_t (*range_start)(const char *name);
    void (*range_end)(uint64_t range);
} olk_profiling_table;

#endif
