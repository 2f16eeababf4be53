#include "ops/launch.h"

static void finish_launch(const olk_call *call, olk_result result, olk_storage *scratch) {
    olk_check(call, result);
    olk_storage_release(call->job, scratch);
    /* Collectives have no thread of their own: they advance here, between kernels. */
    call->job->peers->progress(call->job);
}

/* Meta has cpu's table, for the scratch sizes, and runs none of it. */
#define DEFINE_LAUNCH(name)                                                                                  \
    void olk_launch_##name(const olk_call *call, const olk_##name##_args *args) {                            \
        if (!olk_ok(call))                                                                                   \
            return;                                                                                          \
        olk_job *job = call->job;                                                                            \
        size_t bytes = job->kernels->name##_scratch ? job->kernels->name##_scratch(&job->device, args) : 0;  \
        olk_storage *scratch = bytes ? olk_storage_create(call, (int64_t)bytes) : NULL;                      \
        olk_result result = OLK_DONE;                                                                        \
        if (olk_ok(call) && job->info.device != OLK_DEVICE_META)                                             \
            result = job->kernels->name(&job->device, args, scratch ? scratch->memory : NULL);               \
        finish_launch(call, result, scratch);                                                                \
    }
OLK_KERNELS(DEFINE_LAUNCH)
