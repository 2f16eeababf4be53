/* The cuDNN path of attention. This file loads the library, and builds and self-tests one execution plan for
 * each shape. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "ops/cuda/cudnn/attention_run.h"

/* Before this version, masks and the log-sum-exp followed other rules, and the backward pass had known
 * faults. */
#define OLDEST_VERSION 91002

/* A run has only a few shapes. Any beyond this many go to our own kernels, which need no execution plan. */
#define MAX_PLANS 64

typedef olk_cudnn_attention_plan attention_plan;

typedef struct olk_cudnn_state {
    olk_cudnn cudnn;
    cudnnHandle_t handle;
    bool usable;
    int plan_count;
    attention_plan plans[MAX_PLANS];
} cudnn_state;

static olk_cudnn_attention shape_of(const olk_device *device, const olk_attention_pass *pass) {
    return olk_cudnn_shape_of(device, pass, olk_cuda_gpu(device)->compute_major);
}

static attention_plan *find_plan(const olk_device *device, const olk_attention_pass *pass) {
    cudnn_state *state = olk_attention_state(device)->cudnn;
    olk_cudnn_attention shape = shape_of(device, pass);
    for (int i = 0; i < state->plan_count; i++)
        if (memcmp(&state->plans[i].shape, &shape, sizeof shape) == 0)
            return &state->plans[i];
    return NULL;
}

olk_result olk_attend_by_cudnn(olk_device *device, const olk_attention_pass *pass, void *scratch) {
    return olk_cudnn_run_attention(device, olk_attention_state(device)->cudnn->handle,
                                   find_plan(device, pass), pass, scratch);
}

static olk_result check(olk_device *device, const char *call, cudnnStatus_t status) {
    if (status == CUDNN_STATUS_SUCCESS)
        return OLK_DONE;
    return olk_cuda_fail(device, OLK_ERROR_BACKEND, OLK_STAGE_INITIALISE, (int)status, "%s: status %d", call,
                         (int)status);
}

/* It is not a failure if the host lacks cuDNN, unless the user has asked for cuDNN. */
static olk_result open_cudnn(olk_device *device, cudnn_state *state, bool forced) {
    const char *load_error = olk_cudnn_load(&state->cudnn), *named = getenv(OLK_CUDNN_VARIABLE);
    bool requested = forced || (named && *named);
    if (load_error && requested)
        return olk_cuda_fail(device, OLK_ERROR_UNSUPPORTED, OLK_STAGE_LOAD, 0, "cannot load cuDNN: %s",
                             load_error);
    if (load_error)
        return OLK_DONE;
    size_t version = state->cudnn.cudnnGetVersion();
    if (version < OLDEST_VERSION)
        return olk_cuda_fail(device, OLK_ERROR_UNSUPPORTED, OLK_STAGE_LOAD, 0,
                             "cuDNN is %zu.%zu.%zu, and must be 9.10.2 or later", version / 10000,
                             version / 100 % 100, version % 100);
    cudnnHandle_t handle;
    OLK_CUDA_TRY(check(device, "cudnnCreate", state->cudnn.cudnnCreate(&handle)));
    state->handle = handle;
    OLK_CUDA_TRY(check(device, "cudnnSetStream",
                       state->cudnn.cudnnSetStream(handle, olk_cuda_stream(device, OLK_STREAM_COMPUTE))));
    state->usable = true;
    return OLK_DONE;
}

void olk_cudnn_close(olk_device *device) {
    cudnn_state *state = olk_attention_state(device)->cudnn;
    if (!state)
        return;
    for (int i = 0; i < state->plan_count; i++)
        olk_cudnn_graph_clear(&state->plans[i].graph);
    if (state->handle)
        state->cudnn.cudnnDestroy(state->handle);
    free(state);
    olk_attention_state(device)->cudnn = NULL;
}

/* One wrong result disables cuDNN altogether, including the execution plans that passed earlier. */
static olk_result self_test_plan(olk_device *device, cudnn_state *state, const olk_attention_pass *pass,
                                 void *scratch) {
    const char *differing;
    OLK_CUDA_TRY(olk_self_test_attention_path(device, olk_attend_by_cudnn, pass, scratch,
                                              olk_cudnn_scratch(device, pass), &differing));
    const olk_attention_args *args = &pass->args.forward;
    state->usable = !differing;
    if (differing)
        olk_cuda_warn(device,
                      "cuDNN's %sattention differs from the plain kernels in %s, on [%" PRId64 ", %" PRId64
                      ", %" PRId64 ", %" PRId64 "]; falling back to Oarlock's own kernels",
                      args->documents ? "ragged " : "", differing, args->batch_size, args->keys, args->heads,
                      args->head_dim);
    return OLK_DONE;
}

static olk_result add_plan(olk_device *device, cudnn_state *state, const olk_attention_pass *pass,
                           void *scratch, bool forced) {
    attention_plan *plan = &state->plans[state->plan_count++];
    *plan = (attention_plan){shape_of(device, pass), {.cudnn = &state->cudnn}};
    const char *unsupported = olk_cudnn_unsupported_reason(&plan->shape, olk_cuda_gpu(device)->compute_major,
                                                           state->cudnn.cudnnGetVersion());
    if (unsupported && forced)
        olk_cuda_warn(device, "cuDNN was asked for, but %s; falling back to Oarlock's own kernels",
                      unsupported);
    if (unsupported)
        return OLK_DONE;
    olk_cudnn_describe_attention(&plan->graph, &plan->shape);
    int64_t bytes[OLK_CUDNN_SLOTS];
    olk_cudnn_scratch_parts(&plan->shape, pass, bytes);
    olk_result result = OLK_DONE;
    if (!olk_cudnn_plan(&plan->graph, state->handle, bytes[OLK_CUDNN_WORKSPACE]))
        result = olk_cudnn_fail_in(device, OLK_STAGE_LOAD, plan);
    else if (!forced)
        result = self_test_plan(device, state, pass, scratch);
    if (result != OLK_DONE)
        olk_cudnn_graph_clear(&plan->graph);
    return result;
}

static olk_result add_shape(olk_device *device, const olk_attention_pass *pass, void *scratch, bool forced) {
    cudnn_state **state = &olk_attention_state(device)->cudnn;
    if (!*state) {
        *state = olk_cuda_host_memory(device, sizeof **state);
        if (!*state)
            return OLK_FAILED;
        OLK_CUDA_TRY(open_cudnn(device, *state, forced));
    }
    return (*state)->usable ? add_plan(device, *state, pass, scratch, forced) : OLK_DONE;
}

static bool is_new(const olk_device *device, const olk_attention_pass *pass) {
    const cudnn_state *state = olk_attention_state(device)->cudnn;
    return !state || (state->usable && state->plan_count < MAX_PLANS && !find_plan(device, pass));
}

static olk_result prepare(olk_device *device, const olk_attention_pass *pass, void *scratch, bool forced) {
    if (!is_new(device, pass))
        return OLK_DONE;
    if (!device->idle)
        return OLK_PENDING;
    if (add_shape(device, pass, scratch, forced) == OLK_DONE)
        return OLK_DONE;
    /* A forced cuDNN is closed, so that after a recovery it is tried again and not silently skipped. */
    if (forced)
        olk_cudnn_close(device);
    if (forced || device->error.sticky)
        return OLK_FAILED;
    olk_cuda_warn(device, "falling back from cuDNN to Oarlock's own attention kernels: %s",
                  device->error.text);
    return OLK_DONE;
}

/* All the execution plans that these sizes may need are built at once, so that no later micro-batch waits for
 * one. */
olk_result olk_cudnn_choose(olk_device *device, const olk_attention_pass *pass, void *scratch, bool forced,
                            bool *chosen) {
    const struct olk_cuda_attention_state *attention = olk_attention_state(device);
    *chosen = false;
    if (!olk_cudnn_takes(device, pass))
        return OLK_DONE;
    olk_attention_pass buckets[OLK_CUDNN_MAX_BUCKETS];
    int count = olk_cudnn_buckets(pass, olk_cuda_gpu(device)->compute_major, buckets);
    for (int i = 0; i < count; i++)
        OLK_CUDA_TRY(prepare(device, &buckets[i], scratch, forced));
    if (!attention->cudnn || !attention->cudnn->usable ||
        pass->args.forward.document_count >
            olk_cudnn_max_documents(pass, olk_cuda_gpu(device)->compute_major))
        return OLK_DONE;
    const attention_plan *plan = find_plan(device, pass);
    *chosen = plan && plan->graph.plan;
    return OLK_DONE;
}
