/* Runs a kernel's work items on OpenMP threads, in contiguous shares. */
#include "ops/cpu/threads.h"

/* This is a few microseconds of work, which is what it costs to start and join a parallel region. */
#define MIN_SHARE_COST 32768

int olk_work_workers(const olk_device *device, olk_work work) {
    if (work.items < MIN_SHARE_COST && work.item_cost < MIN_SHARE_COST &&
        work.items * work.item_cost < MIN_SHARE_COST)
        return 1;
    int64_t min_items = olk_divide_up(MIN_SHARE_COST, work.item_cost);
    return (int)olk_max_i64(1, olk_min_i64(device->threads, work.items / min_items));
}

static int64_t private_stride(olk_work work) {
    return olk_round_up(work.private_floats, OLK_ALIGNMENT / sizeof(float));
}

size_t olk_work_scratch(const olk_device *device, olk_work work) {
    return olk_work_workers(device, work) * private_stride(work) * sizeof(float);
}

float *olk_worker_scratch(olk_work work, void *scratch, int64_t worker) {
    return work.private_floats ? (float *)scratch + worker * private_stride(work) : NULL;
}

static olk_share share_of(olk_work work, void *scratch, int worker, int workers) {
    int64_t each = work.items / workers, extra = work.items % workers;
    int64_t first = worker * each + olk_min_i64(worker, extra);
    int64_t count = worker < extra ? each + 1 : each;
    return (olk_share){first, first + count, olk_worker_scratch(work, scratch, worker)};
}

void olk_work_run(const olk_device *device, olk_work work, olk_task *task, const void *context,
                  void *scratch) {
    int workers = olk_work_workers(device, work);
    if (workers == 1) {
        task(context, (olk_share){0, work.items, olk_worker_scratch(work, scratch, 0)});
        return;
    }
    /* Always ask for all threads, because libgomp ends the threads that a smaller parallel region leaves
     * out. */
#pragma omp parallel for num_threads(device->threads) schedule(static, 1)
    for (int worker = 0; worker < workers; worker++)
        task(context, share_of(work, scratch, worker, workers));
}
