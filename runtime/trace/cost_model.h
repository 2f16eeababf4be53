/* The planner's cost model, which estimates how long a step that runs on meta would take on real hardware.
 * Kernels are timed by a roofline model, and collectives by latency plus bandwidth. */
#ifndef OLK_RUNTIME_TRACE_COST_MODEL_H
#define OLK_RUNTIME_TRACE_COST_MODEL_H

#include "oarlock/plan.h"
#include "runtime/core/call.h"

/* Kernels of one kind reach much the same fraction of a device's peak rates. */
typedef enum olk_kernel_cost_kind {
    OLK_COST_STREAMING,
    OLK_COST_MATMUL,
    OLK_COST_ATTENTION,
    OLK_COST_KINDS
} olk_kernel_cost_kind;

/* The work of one kernel launch. */
typedef struct olk_kernel_cost {
    olk_kernel_cost_kind kind;
    olk_dtype dtype; /* the dtype that it multiplies in */
    double flops, bytes;
    int64_t sizes[3]; /* a matmul's m, n and k, or attention's keys, heads and head dim */
    bool transposes[2];
    /* The part of attention's `flops` that stands for exponentials and masked scores. */
    double overhead_flops;
} olk_kernel_cost;

typedef struct olk_cost_model {
    const olk_hardware *hardware;
    double slowness[OLK_COST_KINDS]; /* measured over estimated time, or 1 */
    bool ignores_transfers;
    void (*observe)(void *context, const olk_kernel_cost *work, double seconds); /* or NULL */
    void *context;

    double now;           /* the time on the compute stream */
    double transfers_end; /* the time at which the communication stream is next idle */
    double *ends;         /* when each transfer ends, by its ticket; the owner frees this */
    int end_count, end_capacity;
} olk_cost_model;

/* Returns the estimated time of a kernel, before any measured slowness is applied. */
double olk_kernel_cost_seconds(const olk_hardware *hardware, const olk_kernel_cost *work);

/* Advances the clock by one kernel. It fails once the job has used more memory than the hardware has, which
 * ends the step early. */
void olk_cost_model_launch(const olk_call *call, olk_kernel_cost work);

/* Posts a transfer in which this rank sends `bytes` along an axis, over `hops` links in sequence. Returns its
 * ticket. */
int64_t olk_cost_model_post(const olk_call *call, olk_axis axis, double bytes, int hops);
void olk_cost_model_await(olk_cost_model *cost_model, int64_t ticket);

#endif
