/* Connects the device's channels and warms them up. NCCL connects each algorithm and each peer at its first
 * use, and allocates buffers then. This file therefore runs every kind of collective that training uses:
 * before free memory is measured, under the timeout for connecting, and before any collective can wait for a
 * peer that is waiting for its own device. */
#include "comm/comm.h"
#include "runtime/core/wait.h"
#include "runtime/tensor/shape.h"

/* NCCL chooses its algorithm by message size, and each algorithm covers a range of at least this ratio. */
#define SIZE_RATIO 16
#define LEAST_BYTES 1024

static olk_deadline deadline_for(const olk_call *call, const char *work) {
    double seconds = olk_timeouts_of(call->job).connect;
    return (olk_deadline){.at = olk_now() + seconds, .seconds = seconds, .work = work};
}

static void run(const olk_call *call, olk_axis axis, olk_transfer transfer, const olk_value *buffer) {
    transfer.dtype = OLK_F32;
    olk_await(call, olk_post(call, axis, transfer, OLK_SHAPE(transfer.count), buffer->storage, NULL));
}

static void all_reduce(const olk_call *call, olk_axis axis, const olk_value *buffer, int64_t count) {
    float *full = olk_value_data(buffer);
    run(call, axis, (olk_transfer){OLK_ALL_REDUCE, .send = full, .receive = full, .count = count}, buffer);
}

static void warm_collectives(const olk_call *call, olk_axis axis, const olk_value *buffer) {
    const olk_job *job = call->job;
    float *full = olk_value_data(buffer);
    for (int64_t count = buffer->shape.size[0]; count * (int64_t)sizeof(float) >= LEAST_BYTES;
         count /= SIZE_RATIO) {
        all_reduce(call, axis, buffer, count);
        int64_t each = count / job->ranks[axis];
        float *own = full + each * job->rank[axis];
        if (each == 0)
            continue;
        run(call, axis, (olk_transfer){OLK_REDUCE_SCATTER, .send = full, .receive = own, .count = each},
            buffer);
        run(call, axis, (olk_transfer){OLK_ALL_GATHER, .send = own, .receive = full, .count = each}, buffer);
    }
}

/* Sends round the ring in both directions, since the first and last stages also sum the gradients of tied
 * weights. */
static void warm_neighbours(const olk_call *call, const olk_value *buffer) {
    int stage = call->job->rank[OLK_AXIS_PIPELINE], stages = call->job->ranks[OLK_AXIS_PIPELINE];
    const int neighbours[] = {(stage + 1) % stages, (stage + stages - 1) % stages};
    float *words = olk_value_data(buffer);
    for (int way = 0; way < 2; way++)
        run(call, OLK_AXIS_PIPELINE,
            (olk_transfer){OLK_EXCHANGE, .send = words, .receive = words + 1, .count = 1, .receive_count = 1,
                           .to = neighbours[way], .from = neighbours[1 - way]},
            buffer);
}

static void warm_up(const olk_call *outer, int64_t bytes) {
    const olk_job *job = outer->job;
    olk_call call = olk_call_nested(outer);
    olk_value buffer = olk_value_zeros(&call, OLK_F32, OLK_SHAPE(bytes / (int64_t)sizeof(float)));
    for (olk_axis axis = 0; axis <= OLK_AXIS_WORLD && olk_ok(&call); axis++) {
        if (job->ranks[axis] == 1)
            continue;
        all_reduce(&call, axis, &buffer, 1);
        if (axis == OLK_AXIS_PIPELINE)
            warm_neighbours(&call, &buffer);
        else if (axis != OLK_AXIS_WORLD)
            warm_collectives(&call, axis, &buffer);
    }
    olk_synchronise(&call);
    olk_call_end(&call);
}

/* Returns the size of the largest transfer that every rank has room for. This is also a barrier, so a rank
 * that never arrives is found under the usual timeout and not the long one for connecting. */
static int64_t agree_on_size(const olk_call *call) {
    const olk_job *job = call->job;
    int64_t limit = job->options.memory_limit ? job->options.memory_limit : job->pool.usage.limit;
    int64_t bytes = job->comm->device.table->large_bytes;
    while (bytes > OLK_ALIGNMENT && bytes > limit - job->pool.usage.in_use)
        bytes /= 2;
    olk_host_reduce(call, OLK_AXIS_WORLD, &bytes, OLK_I64, 1, OLK_MIN);
    return bytes;
}

void olk_comm_connect_device(const olk_call *call) {
    olk_job *job = call->job;
    if (job->ranks[OLK_AXIS_WORLD] == 1 || !job->comm->device.table)
        return;
    /* After an error NCCL allocates its buffers again, and it cannot ask the pool to make room. */
    olk_pool_trim(call);
    const olk_memory_info before = job->pool.usage;
    int64_t bytes = agree_on_size(call);
    job->faults.suspended = true;
    job->deadline = deadline_for(call, "ncclCommInitRankConfig");
    if (olk_comm_open_device_channels(call)) {
        job->deadline.work = "NCCL's first collectives";
        warm_up(call, bytes);
    }
    job->deadline = (olk_deadline){0};
    job->faults.suspended = false;
    job->pool.usage.peak = before.peak;
    job->pool.usage.peak_split = before.peak_split;
    olk_pool_trim(call);
}
