/* The planner's clocks: how long a step that runs on meta would take on some hardware. */
#ifndef OLK_RUNTIME_TRACE_COST_MODEL_H
#define OLK_RUNTIME_TRACE_COST_MODEL_H

#include "oarlock/plan.h"
#include "runtime/core/call.h"

/* Kernels of one kind reach much the same share of a device's rates. */
typedef enum olk_kernel_cost_kind {
    OLK_COST_STREAMING,
    OLK_COST_MATMUL,
    OLK_COST_ATTENTION,
    OLK_COST_KINDS
} olk_kernel_cost_kind;

/* What one launch does. */
typedef struct olk_kernel_cost {
    olk_kernel_cost_kind kind;
    olk_dtype dtype; /* that it multiplies in */
    double flops, bytes;
    int64_t sizes[3]; /* a matmul's m, n and k; attention's keys, heads and width */
    bool transposes[2];
    double overhead_flops; /* those of attention's that stand for exponentials and hidden scores */
} olk_kernel_cost;

typedef struct olk_cost_model {
    const olk_hardware *hardware;
    double slowness[OLK_COST_KINDS]; /* measured over estimated time, or 1 */
    bool ignores_transfers;
    void (*observe)(void *context, const olk_kernel_cost *work, double seconds); /* or NULL */
    void *context;

    double now;           /* on the compute stream */
    double transfers_end; /* on the other */
    double *ends;         /* of each transfer, by its ticket; the owner frees them */
    int end_count, end_capacity;
} olk_cost_model;

/* The estimate, before any measured slowness. */
double olk_kernel_cost_seconds(const olk_hardware *hardware, const olk_kernel_cost *work);

/* Fails for lack of memory once the job has used more than the hardware has, which ends the step early. */
void olk_cost_model_launch(const olk_call *call, olk_kernel_cost work);

/* A transfer in which this rank sends `bytes` along an axis, over `hops` links in turn. Returns its ticket.
 */
int64_t olk_cost_model_post(const olk_call *call, olk_axis axis, double bytes, int hops);
void olk_cost_model_await(olk_cost_model *cost_model, int64_t ticket);

#endif
