/* Matmuls and convolutions through oneDNN, with the C API of its versions 2 and 3. Because creating a
 * primitive compiles code, primitives are cached by shape. */
#include "ops/cpu/onednn.h"

#include <omp.h>
#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_debug.h>
#include <stdio.h>
#include <stdlib.h>

#include "ops/cpu/onednn_convolution.h"
#include "ops/cpu/onednn_matmul.h"
#include "ops/cpu/threads.h"

/* The sizes of the caches. A model has a few dozen shapes, and beyond these limits the oldest primitive is
 * evicted. */
#define MAX_MATMULS 256
#define MAX_CONVOLUTIONS 1024 /* a layer has three passes, and perhaps a shorter last chunk */

#define PANEL_ELEMENTS (1 << 20)
#define MIN_PANEL_COLUMNS 256

typedef struct onednn_state {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    /* All matmuls share this, and it is kept so that its pages stay mapped. Because only a primitive knows
     * the size that it needs, this cannot be the core's scratch. */
    void *scratchpad;
    size_t scratchpad_bytes;
    int64_t matmuls_made;
    olk_onednn_matmul_primitive matmuls[MAX_MATMULS];
    int64_t convolutions_made;
    /* MAX_CONVOLUTIONS of them, allocated at first use. */
    olk_onednn_convolution *convolutions;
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
    onednn_state *state = calloc(1, sizeof *state);
    device->kernel_state = state;
    dnnl_status_t status = state ? dnnl_engine_create(&state->engine, dnnl_cpu, 0) : dnnl_out_of_memory;
    if (status == dnnl_success)
        status = dnnl_stream_create(&state->stream, state->engine, dnnl_stream_default_flags);
    return report(device, OLK_STAGE_INITIALISE, "creating an engine", status);
}

void olk_onednn_close(olk_device *device) {
    onednn_state *state = device->kernel_state;
    if (!state)
        return;
    for (int64_t i = 0; i < olk_min_i64(state->matmuls_made, MAX_MATMULS); i++)
        olk_onednn_matmul_destroy(&state->matmuls[i]);
    for (int64_t i = 0; i < olk_min_i64(state->convolutions_made, MAX_CONVOLUTIONS); i++)
        olk_onednn_convolution_destroy(&state->convolutions[i]);
    free(state->convolutions);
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

static dnnl_status_t find_matmul(onednn_state *state, const olk_matmul_args *args,
                                 olk_onednn_matmul_primitive **cached) {
    for (int64_t i = 0; i < olk_min_i64(state->matmuls_made, MAX_MATMULS); i++) {
        *cached = &state->matmuls[i];
        if (olk_onednn_matmul_matches(*cached, args))
            return dnnl_success;
    }
    *cached = &state->matmuls[state->matmuls_made++ % MAX_MATMULS];
    olk_onednn_matmul_destroy(*cached);
    return olk_onednn_matmul_create(*cached, state->engine, args);
}

static dnnl_status_t run_matmul(onednn_state *state, const olk_onednn_matmul_primitive *cached,
                                const olk_matmul_args *args) {
    if (cached->scratchpad_bytes > state->scratchpad_bytes) {
        size_t bytes = olk_round_up((int64_t)cached->scratchpad_bytes, OLK_ALIGNMENT);
        free(state->scratchpad);
        state->scratchpad = aligned_alloc(OLK_ALIGNMENT, bytes);
        state->scratchpad_bytes = state->scratchpad ? bytes : 0;
        if (!state->scratchpad)
            return dnnl_out_of_memory;
    }
    return olk_onednn_matmul_run(cached, state->stream, args, state->scratchpad);
}

/* If a bf16 c has gaps between its rows, as the logits of an odd vocabulary do, version 2 asks for an f32
 * copy of all of c for each thread. Such a c is therefore computed one panel of columns at a time. */
static int64_t panel_columns(const olk_matmul_args *args) {
    if (args->c_dtype == OLK_F32 || args->c_stride == args->n || args->accumulate)
        return args->n;
    int64_t widest = olk_max_i64(MIN_PANEL_COLUMNS, PANEL_ELEMENTS / args->m);
    return olk_divide_up(args->n, olk_divide_up(args->n, widest));
}

static olk_matmul_args panel_of(const olk_matmul_args *args, int64_t left, int64_t columns) {
    int64_t size = (int64_t)olk_dtype_size(args->dtype);
    olk_matmul_args panel = *args;
    panel.n = columns;
    panel.c = (char *)args->c + left * (int64_t)olk_dtype_size(args->c_dtype);
    panel.b = (const char *)args->b + left * (args->transpose_b ? args->b_stride : 1) * size;
    panel.bias = args->bias ? (const char *)args->bias + left * size : NULL;
    return panel;
}

static olk_result multiply(olk_device *device, const olk_matmul_args *args, bool *taken) {
    int64_t columns = panel_columns(args);
    olk_matmul_args panel = panel_of(args, 0, columns);
    olk_onednn_matmul_primitive *cached;
    olk_result result = report(device, OLK_STAGE_COMPILE, "creating a matmul primitive",
                               find_matmul(device->kernel_state, &panel, &cached));
    *taken = cached->primitive != NULL;
    for (int64_t left = 0; *taken && result == OLK_DONE && left < args->n; left += columns) {
        /* The last panel may overlap the previous one, so that one primitive serves all panels. */
        panel = panel_of(args, olk_min_i64(left, args->n - columns), columns);
        result = report(device, OLK_STAGE_LAUNCH, "running a matmul",
                        run_matmul(device->kernel_state, cached, &panel));
    }
    return result;
}

/* oneDNN divides the work before its parallel region starts. If OpenMP then provides fewer threads, the
 * missing threads' work is never done. */
static bool gets_all_threads(int threads) {
    return threads == 1 ||
           (!omp_in_parallel() && omp_get_max_active_levels() > 0 && omp_get_thread_limit() >= threads);
}

typedef struct openmp_settings {
    int threads, dynamic;
} openmp_settings;

/* oneDNN takes its thread count from these settings, both when it creates a primitive and when it runs one.
 * Returns the previous settings. */
static openmp_settings set_openmp(openmp_settings wanted) {
    openmp_settings callers = {omp_get_max_threads(), omp_get_dynamic()};
    omp_set_num_threads(wanted.threads);
    omp_set_dynamic(wanted.dynamic);
    return callers;
}

olk_result olk_onednn_matmul(olk_device *device, const olk_matmul_args *args, bool *taken) {
    *taken = false;
    if (!gets_all_threads(device->threads))
        return OLK_DONE;
    openmp_settings callers = set_openmp((openmp_settings){.threads = device->threads, .dynamic = false});
    olk_result result = multiply(device, args, taken);
    set_openmp(callers);
    return result;
}

static dnnl_status_t find_convolution(onednn_state *state, const olk_convolve_args *args,
                                      olk_onednn_convolution **cached) {
    for (int64_t i = 0; i < olk_min_i64(state->convolutions_made, MAX_CONVOLUTIONS); i++) {
        *cached = &state->convolutions[i];
        if (olk_onednn_convolution_matches(*cached, args))
            return dnnl_success;
    }
    if (!state->convolutions)
        state->convolutions = calloc(MAX_CONVOLUTIONS, sizeof *state->convolutions);
    if (!state->convolutions)
        return dnnl_out_of_memory;
    *cached = &state->convolutions[state->convolutions_made++ % MAX_CONVOLUTIONS];
    olk_onednn_convolution_destroy(*cached);
    return olk_onednn_convolution_create(*cached, state->engine, args);
}

/* oneDNN's kernels keep sizes and offsets in an `int`. */
static bool is_small_enough(const olk_convolution_sizes *sizes) {
    const olk_axis_geometry *vertical = &sizes->geometry.vertical, *horizontal = &sizes->geometry.horizontal;
    double padded =
        (double)(vertical->input_size + 2 * vertical->padding + vertical->stride + vertical->dilation) *
        (double)(horizontal->input_size + 2 * horizontal->padding + horizontal->stride +
                 horizontal->dilation);
    double widest = (double)olk_round_up(olk_max_i64(sizes->channels, sizes->out_channels), 16);
    double weights = widest *
                     (double)(olk_min_i64(sizes->channels, sizes->out_channels) * vertical->kernel_size *
                              horizontal->kernel_size) /
                     (double)sizes->groups;
    return padded * widest * sizeof(float) <= INT32_MAX && weights * sizeof(float) <= INT32_MAX;
}

size_t olk_onednn_convolve_scratch(const olk_device *device, const olk_convolve_args *args) {
    if (!gets_all_threads(device->threads) || !is_small_enough(&args->sizes) ||
        (args->dtype == OLK_BF16 && !olk_onednn_fast_bf16()))
        return 0;
    /* Only a primitive knows its scratch size. Since the meta device is never opened, it creates a temporary
     * one. */
    olk_device opened = *device;
    openmp_settings callers = set_openmp((openmp_settings){.threads = device->threads, .dynamic = false});
    olk_onednn_convolution *cached;
    bool is_open = device->kernel_state || olk_onednn_open(&opened) == OLK_DONE;
    bool found = is_open && find_convolution(opened.kernel_state, args, &cached) == dnnl_success;
    size_t bytes = found ? cached->scratch_bytes : 0;
    set_openmp(callers);
    if (!device->kernel_state)
        olk_onednn_close(&opened);
    return bytes;
}

olk_result olk_onednn_convolve(olk_device *device, const olk_convolve_args *args, void *scratch) {
    onednn_state *state = device->kernel_state;
    openmp_settings callers = set_openmp((openmp_settings){.threads = device->threads, .dynamic = false});
    olk_onednn_convolution *cached;
    dnnl_status_t status = find_convolution(state, args, &cached);
    if (status == dnnl_success)
        status = cached->scratch_bytes ? olk_onednn_convolution_run(cached, state->stream, args, scratch)
                                       : dnnl_unimplemented;
    set_openmp(callers);
    return report(device, OLK_STAGE_LAUNCH, "running a convolution", status);
}
