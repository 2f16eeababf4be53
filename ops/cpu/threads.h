/* Sharing a kernel's items among the device's threads. The shares depend only on the sizes and on `threads`,
 * never on which thread runs them, so sums come out the same on every run. */
#ifndef OLK_OPS_CPU_THREADS_H
#define OLK_OPS_CPU_THREADS_H

#include "runtime/core/arithmetic.h"
#include "runtime/device/device.h"

typedef struct olk_work {
    int64_t items;
    int64_t item_cost;      /* in elements of a simple loop, roughly */
    int64_t private_floats; /* of scratch, for each worker */
} olk_work;

typedef struct olk_share {
    int64_t first, end; /* never empty */
    float *scratch;     /* this worker's own, aligned to OLK_ALIGNMENT */
} olk_share;

typedef void olk_task(const void *context, olk_share share);

/* How many workers get a share: one, unless there is enough work to pay for waking the others. */
int olk_work_workers(const olk_device *device, olk_work work);

/* The bytes of all the workers' scratch, and where one's begins. */
size_t olk_work_scratch(const olk_device *device, olk_work work);
float *olk_worker_scratch(olk_work work, void *scratch, int64_t worker);

/* Calls `task` once for each worker, with consecutive runs of items. */
void olk_work_run(const olk_device *device, olk_work work, olk_task *task, const void *context,
                  void *scratch);

#endif
