/* A parallel for-loop over a kernel's work items. The shares depend only on the sizes and on `threads`, never
 * on which thread runs them. This gives sums the same bits on every run. */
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

/* Returns how many workers get a share. That is one, unless there is enough work to pay for waking the
 * others. */
int olk_work_workers(const olk_device *device, olk_work work);

/* These return the bytes of all workers' scratch, and the start of one worker's scratch. */
size_t olk_work_scratch(const olk_device *device, olk_work work);
float *olk_worker_scratch(olk_work work, void *scratch, int64_t worker);

/* Calls `task` once for each worker, with consecutive runs of items. */
void olk_work_run(const olk_device *device, olk_work work, olk_task *task, const void *context,
                  void *scratch);

#endif
