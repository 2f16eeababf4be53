/* The one path from an op to a kernel. It allocates the scratch, records the launch for traces and for the
 * cost model, and lets collectives make progress. */
#include "ops/kernels/launch.h"

#include "ops/kernels/cost.h"
#include "runtime/core/wait.h"
#include "runtime/trace/launch_log.h"
#include "runtime/trace/trace.h"

/* Returns whether to call the kernel. The meta device has cpu's table for its scratch sizes, and runs no
 * kernel. */
static bool begin_launch(const olk_call *call, size_t scratch_bytes, olk_storage **scratch) {
    *scratch = scratch_bytes ? olk_storage_create(call, (int64_t)scratch_bytes) : NULL;
    olk_fault_device(call, olk_fault_due_now(call, OLK_FAULT_LAUNCH | OLK_FAULT_STICKY));
    olk_watch_device(call, OLK_WAITING);
    return olk_ok(call) && !call->job->device_info.shapes_only;
}

/* Waits for both streams, for a kernel that needs an idle device. Unlike a wait inside CUDA, this wait ends
 * if another rank fails. */
static bool make_idle(const olk_call *call) {
    olk_job *job = call->job;
    olk_watch_device(call, OLK_WORKING);
    job->device.idle = olk_wait_for_transfers(call) && olk_synchronise(call);
    olk_watch_device(call, OLK_WAITING);
    return job->device.idle;
}

static bool end_launch(const olk_call *call, olk_result result, olk_storage *scratch) {
    call->job->device.idle = false;
    bool launched = olk_check(call, result);
    OLK_LOGGED(call->job, end(call));
    olk_watch_device(call, OLK_WORKING);
    OLK_TRACED(call->job, end(call->job));
    olk_storage_release(call->job, scratch);
    /* Since collectives have no thread of their own, they advance here, between kernels. */
    call->job->peers->progress(call->job);
    return launched;
}

#define DEFINE_LAUNCH(name)                                                                                  \
    bool olk_launch_##name(const olk_call *call, const olk_##name##_args *args) {                            \
        if (!olk_run_ahead_wait(call))                                                                       \
            return false;                                                                                    \
        olk_job *job = call->job;                                                                            \
        if (job->cost_model)                                                                                 \
            olk_cost_model_launch(call, olk_##name##_cost(args));                                            \
        size_t bytes = job->kernels->name##_scratch ? job->kernels->name##_scratch(&job->device, args) : 0;  \
        olk_storage *scratch;                                                                                \
        olk_result result = OLK_DONE;                                                                        \
        OLK_TRACED(job, kernel(call, #name));                                                                \
        bool runs = begin_launch(call, bytes, &scratch);                                                     \
        OLK_LOGGED(job, begin(call, #name, olk_##name##_cost(args)));                                        \
        if (runs)                                                                                            \
            do                                                                                               \
                result = job->kernels->name(&job->device, args, scratch ? scratch->memory : NULL);           \
            while (result == OLK_PENDING && make_idle(call));                                                \
        return end_launch(call, result, scratch);                                                            \
    }
OLK_KERNELS(DEFINE_LAUNCH)
OLK_OPTIONAL_KERNELS(DEFINE_LAUNCH)

bool olk_launch_foreign(const olk_call *call, size_t scratch_bytes, olk_foreign_kernel *kernel,
                        void *context) {
    if (!olk_run_ahead_wait(call))
        return false;
    olk_storage *scratch;
    olk_result result = OLK_DONE;
    OLK_TRACED(call->job, kernel(call, "callback"));
    bool runs = begin_launch(call, scratch_bytes, &scratch);
    OLK_LOGGED(call->job, begin(call, "callback", (olk_kernel_cost){0}));
    if (runs)
        result = kernel(context, scratch ? scratch->memory : NULL);
    return end_launch(call, result, scratch);
}
