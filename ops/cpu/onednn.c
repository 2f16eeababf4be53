/* oneDNN's matmul primitive, through the C API of its versions 2 and 3. */
#include "ops/cpu/onednn.h"

#include <omp.h>
#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_debug.h>
#include <stdio.h>
#include <stdlib.h>

#include "ops/cpu/onednn_plan.h"
#include "ops/cpu/threads.h"

/* A model has a few dozen shapes. Past this many, the oldest plan makes room. */
#define MOST_PLANS 256

typedef struct onednn_state {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    /* Shared by all plans, and kept so that its pages stay mapped. Its size is only known from a plan, so it
     * cannot be the core's scratch. */
    void *scratchpad;
    size_t scratchpad_bytes;
    int64_t plans_made;
    olk_onednn_plan plans[MOST_PLANS];
} onednn_state;

static olk_result report(olk_device *device, olk_stage stage, const char *what, dnnl_status_t status) {
    if (status == dnnl_success)
        return OLK_DONE;
    olk_status kind = status == dnnl_out_of_memory ? OLK_ERROR_OUT_OF_MEMORY : OLK_ERROR_BACKEND;
    device->error = (olk_device_error){.kind = kind, .stage = stage, .code = (int)status};
    snprintf(device->error.text, sizeof device->error.text, "oneDNN, %s: %s", what, dnnl_status2str(status));
    return OLK_FAILED;
}

olk_result olk_onednn_open(olk_device *device) {
    onednn_state *state = device->kernel_state = calloc(1, sizeof *state);
    dnnl_status_t status = state ? dnnl_engine_create(&state->engine, dnnl_cpu, 0) : dnnl_out_of_memory;
    if (status == dnnl_success)
        status = dnnl_stream_create(&state->stream, state->engine, dnnl_stream_default_flags);
    return report(device, OLK_STAGE_INITIALISE, "creating an engine", status);
}

void olk_onednn_close(olk_device *device) {
    onednn_state *state = device->kernel_state;
    if (!state)
        return;
    for (int64_t i = 0; i < olk_least(state->plans_made, MOST_PLANS); i++)
        olk_onednn_plan_destroy(&state->plans[i]);
    if (state->stream)
        dnnl_stream_destroy(state->stream);
    if (state->engine)
        dnnl_engine_destroy(state->engine);
    free(state->scratchpad);
    free(state);
    device->kernel_state = NULL;
}

bool olk_onednn_fast_bf16(void) {
    /* Each set's value holds the bits of those that it includes. Plain AVX-512 only emulates bf16. */
    return (dnnl_get_effective_cpu_isa() & dnnl_cpu_isa_avx512_core_bf16) == dnnl_cpu_isa_avx512_core_bf16;
}

static dnnl_status_t find_plan(onednn_state *state, const olk_matmul_args *args, olk_onednn_plan **plan) {
    for (int64_t i = 0; i < olk_least(state->plans_made, MOST_PLANS); i++) {
        *plan = &state->plans[i];
        if (olk_onednn_plan_fits(*plan, args))
            return dnnl_success;
    }
    *plan = &state->plans[state->plans_made++ % MOST_PLANS];
    olk_onednn_plan_destroy(*plan);
    return olk_onednn_plan_create(*plan, state->engine, args);
}

static dnnl_status_t run_plan(onednn_state *state, const olk_onednn_plan *plan, const olk_matmul_args *args) {
    if (plan->scratchpad_bytes > state->scratchpad_bytes) {
        size_t bytes = olk_whole_blocks((int64_t)plan->scratchpad_bytes, OLK_ALIGNMENT);
        free(state->scratchpad);
        state->scratchpad = aligned_alloc(OLK_ALIGNMENT, bytes);
        state->scratchpad_bytes = state->scratchpad ? bytes : 0;
        if (!state->scratchpad)
            return dnnl_out_of_memory;
    }
    return olk_onednn_plan_run(plan, state->stream, args, state->scratchpad);
}

olk_result olk_onednn_matmul(olk_device *device, const olk_matmul_args *args, bool *taken) {
    /* oneDNN takes its team's size from this setting, both when it plans and when it runs. */
    int callers_threads = omp_get_max_threads();
    omp_set_num_threads(device->threads);
    olk_onednn_plan *plan;
    olk_result result =
        report(device, OLK_STAGE_COMPILE, "planning a matmul", find_plan(device->kernel_state, args, &plan));
    *taken = plan->primitive != NULL;
    if (*taken)
        result =
            report(device, OLK_STAGE_LAUNCH, "running a matmul", run_plan(device->kernel_state, plan, args));
    omp_set_num_threads(callers_threads);
    return result;
}
