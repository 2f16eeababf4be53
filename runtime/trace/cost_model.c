/* The figures for cpu are fitted to measured steps. Those for cuda are assumptions, which
 * docs/guides/planning.md lists. */
#include "runtime/trace/cost_model.h"

#include <math.h>

#include "runtime/core/job.h"

typedef struct habits {
    double share_of_rate[OLK_COST_KINDS];
    double share_of_memory_rate, share_of_links;
    double launch_seconds;
    double link_seconds, network_seconds; /* for each hop */
    bool overlaps_memory;                 /* with arithmetic, so that a kernel takes the longer of the two */
} habits;

static const habits of_cpu = {{1, 1, 0.85}, 1, 1, 1e-6, 30e-6, 50e-6, false};
static const habits of_cuda = {{0.5, 0.65, 0.3}, 0.8, 0.8, 4e-6, 2e-6, 6e-6, true};

/* Each of a rank's threads after the first adds this much of its rate, and this much to a launch. */
#define THREAD_GAIN 0.8
#define THREAD_SECONDS 2e-6
/* Beyond this many hops NCCL's trees take the place of rings. */
#define MOST_HOPS 64

static const habits *habits_of(const olk_hardware *hardware) {
    return hardware->device == OLK_DEVICE_CUDA ? &of_cuda : &of_cpu;
}

double olk_kernel_cost_seconds(const olk_hardware *hardware, const olk_kernel_cost *work) {
    const habits *device = habits_of(hardware);
    int more_threads = hardware->device == OLK_DEVICE_CPU ? hardware->threads - 1 : 0;
    double rate = work->dtype == OLK_BF16 ? hardware->bf16_rate : hardware->f32_rate;
    double arithmetic = work->flops / (rate * device->share_of_rate[work->kind]);
    double memory = work->bytes / (hardware->memory_rate * device->share_of_memory_rate);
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

/* A group's members on one host share their part of its network, and reach each other by its links. */
static double transfer_seconds(const olk_job *job, olk_axis axis, double bytes, int hops) {
    const olk_hardware *hardware = job->cost_model->hardware;
    const habits *device = habits_of(hardware);
    double apart = axis == OLK_AXIS_DATA       ? job->ranks[OLK_AXIS_TENSOR]
                   : axis == OLK_AXIS_PIPELINE ? job->ranks[OLK_AXIS_TENSOR] * job->ranks[OLK_AXIS_DATA]
                                               : 1;
    double per_host = hardware->ranks_per_host, rate = hardware->link_rate;
    bool leaves_host = job->ranks[OLK_AXIS_WORLD] > per_host && fmod(per_host, apart * job->ranks[axis]) != 0;
    if (leaves_host)
        rate = fmin(rate, hardware->network_rate * fmax(1, floor(per_host / apart)) / per_host);
    return fmin(hops, MOST_HOPS) * (leaves_host ? device->network_seconds : device->link_seconds) +
           bytes / (rate * device->share_of_links);
}

int64_t olk_cost_model_post(const olk_call *call, olk_axis axis, double bytes, int hops) {
    olk_cost_model *cost_model = call->job->cost_model;
    if (cost_model->ignores_transfers || !olk_host_grow(call, &cost_model->ends, &cost_model->end_capacity,
                                                        cost_model->end_count, sizeof *cost_model->ends))
        return 0;
    double seconds = transfer_seconds(call->job, axis, bytes, hops);
    /* On cpu the thread that computes also moves the bytes, so nothing is hidden. */
    if (cost_model->hardware->device == OLK_DEVICE_CPU)
        cost_model->transfers_end = cost_model->now += seconds * cost_model->slowness[OLK_COST_STREAMING];
    else
        cost_model->transfers_end = fmax(cost_model->transfers_end, cost_model->now) + seconds;
    cost_model->ends[cost_model->end_count] = cost_model->transfers_end;
    return ++cost_model->end_count;
}

void olk_cost_model_await(olk_cost_model *cost_model, int64_t ticket) {
    if (ticket > 0)
        cost_model->now = fmax(cost_model->now, cost_model->ends[ticket - 1]);
}
