/* Estimates the time of kernels and transfers for the planner.
 *
 * The constants for cpu are fitted to measured steps. Those for cuda are assumptions, which
 * docs/reference/planner.md lists. */
#include "runtime/trace/cost_model.h"

#include <math.h>

#include "runtime/core/job.h"
#include "runtime/tensor/sharding.h"

/* How close a kind of device comes to its peak rates, and its fixed costs. */
typedef struct device_model {
    double compute_efficiency[OLK_COST_KINDS];
    double memory_efficiency, link_efficiency;
    double launch_seconds;
    double link_seconds, network_seconds; /* the latency of each hop */
    bool overlaps_memory;                 /* with arithmetic, so that a kernel takes the longer of the two */
} device_model;

static const device_model cpu_model = {
    .compute_efficiency = {[OLK_COST_STREAMING] = 1, [OLK_COST_MATMUL] = 1, [OLK_COST_ATTENTION] = 0.85},
    .memory_efficiency = 1,
    .link_efficiency = 1,
    .launch_seconds = 1e-6,
    .link_seconds = 30e-6,
    .network_seconds = 50e-6,
    .overlaps_memory = false,
};

static const device_model cuda_model = {
    .compute_efficiency = {[OLK_COST_STREAMING] = 0.5, [OLK_COST_MATMUL] = 0.65, [OLK_COST_ATTENTION] = 0.3},
    .memory_efficiency = 0.8,
    .link_efficiency = 0.8,
    .launch_seconds = 4e-6,
    .link_seconds = 2e-6,
    .network_seconds = 6e-6,
    .overlaps_memory = true,
};

/* Each of a rank's threads after the first adds this fraction of one thread's rate. Having several threads
 * adds this much time to a launch. */
#define THREAD_GAIN 0.8
#define THREAD_SECONDS 2e-6
/* Beyond this many hops NCCL's trees take the place of rings. */
#define MOST_HOPS 64

static const device_model *model_of(const olk_hardware *hardware) {
    return hardware->device == OLK_DEVICE_CUDA ? &cuda_model : &cpu_model;
}

double olk_kernel_cost_seconds(const olk_hardware *hardware, const olk_kernel_cost *work) {
    const device_model *device = model_of(hardware);
    int more_threads = hardware->device == OLK_DEVICE_CPU ? hardware->threads - 1 : 0;
    double rate = work->dtype == OLK_BF16 ? hardware->bf16_rate : hardware->f32_rate;
    double arithmetic = work->flops / (rate * device->compute_efficiency[work->kind]);
    double memory = work->bytes / (hardware->memory_rate * device->memory_efficiency);
    double alone = device->overlaps_memory ? fmax(arithmetic, memory) : arithmetic + memory;
    return device->launch_seconds + (more_threads ? THREAD_SECONDS : 0) +
           alone / (1 + THREAD_GAIN * more_threads);
}

void olk_cost_model_launch(const olk_call *call, olk_kernel_cost work) {
    olk_cost_model *cost_model = call->job->cost_model;
    if (call->job->pool.usage.peak > cost_model->hardware->memory)
        olk_fail(call, OLK_ERROR_OUT_OF_MEMORY, "the step does not fit the hardware's memory");
    double seconds = olk_kernel_cost_seconds(cost_model->hardware, &work) * cost_model->slowness[work.kind];
    cost_model->now += seconds;
    if (cost_model->observe)
        cost_model->observe(cost_model->context, &work, seconds);
}

/* If a group spans hosts, its members on one host share their part of that host's network bandwidth. */
static double transfer_seconds(const olk_job *job, olk_axis axis, double bytes, int hops) {
    const olk_hardware *hardware = job->cost_model->hardware;
    const device_model *device = model_of(hardware);
    double stride = olk_mesh_stride(job, axis);
    double per_host = hardware->ranks_per_host, rate = hardware->link_rate;
    bool leaves_host =
        job->ranks[OLK_AXIS_WORLD] > per_host && fmod(per_host, stride * job->ranks[axis]) != 0;
    if (leaves_host)
        rate = fmin(rate, hardware->network_rate * fmax(1, floor(per_host / stride)) / per_host);
    return fmin(hops, MOST_HOPS) * (leaves_host ? device->network_seconds : device->link_seconds) +
           bytes / (rate * device->link_efficiency);
}

int64_t olk_cost_model_post(const olk_call *call, olk_axis axis, double bytes, int hops) {
    olk_cost_model *cost_model = call->job->cost_model;
    if (cost_model->ignores_transfers || !olk_host_grow(call, &cost_model->ends, &cost_model->end_capacity,
                                                        cost_model->end_count, sizeof *cost_model->ends))
        return 0;
    double seconds = transfer_seconds(call->job, axis, bytes, hops);
    if (cost_model->hardware->device == OLK_DEVICE_CPU) {
        /* The thread that computes also moves the bytes, so communication does not overlap compute. */
        cost_model->now += seconds * cost_model->slowness[OLK_COST_STREAMING];
        cost_model->transfers_end = cost_model->now;
    } else {
        cost_model->transfers_end = fmax(cost_model->transfers_end, cost_model->now) + seconds;
    }
    cost_model->ends[cost_model->end_count] = cost_model->transfers_end;
    return ++cost_model->end_count;
}

void olk_cost_model_await(olk_cost_model *cost_model, int64_t ticket) {
    if (ticket > 0)
        cost_model->now = fmax(cost_model->now, cost_model->ends[ticket - 1]);
}
