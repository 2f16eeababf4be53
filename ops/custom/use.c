/* Creates and releases a use of a custom op, and calls the user's callbacks. */
#include "ops/custom/use.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ops/op.h"
#include "runtime/memory/guards.h"

static void release_attachment(olk_job *job, olk_attachment *attachment) {
    olk_custom_use_release(job, (olk_custom_use *)attachment);
}

olk_custom_use *olk_custom_use_create(const olk_call *call, const olk_custom_op *op, const void *settings) {
    olk_custom_use *use = olk_host_allocate(call, 1, sizeof *use + op->settings_bytes);
    if (!use)
        return NULL;
    use->attachment.release = release_attachment;
    use->references = 1;
    use->op = *op;
    if (op->settings_bytes > 0)
        memcpy(use->settings, settings, op->settings_bytes);
    return use;
}

void olk_custom_use_release(olk_job *job, olk_custom_use *use) {
    if (!use || --use->references > 0)
        return;
    for (int i = 0; i < use->input_count; i++)
        olk_value_release(job, &use->inputs[i]);
    for (int i = 0; i < use->output_count; i++) {
        olk_value_release(job, &use->outputs[i]);
        olk_value_release(job, &use->d_outputs[i]);
    }
    olk_value_release(job, &use->saved);
    free(use);
}

olk_custom_kernels olk_custom_kernels_of(const olk_job *job, const olk_custom_op *op) {
    return job->info.device == OLK_DEVICE_CUDA ? op->cuda : op->cpu;
}

olk_custom_tensor olk_custom_tensor_of(const olk_job *job, const olk_value *value) {
    olk_custom_tensor tensor = {.data = olk_value_data(value),
                                .dtype = value->dtype,
                                .count = olk_shape_count(value->shape),
                                .shape = value->shape,
                                .whole = olk_global_shape(value)};
    for (int dim = 0; dim < value->shape.dims; dim++)
        tensor.first[dim] = olk_first_index(job, &value->placements, dim);
    return tensor;
}

void olk_custom_frame_fill(const olk_job *job, const olk_custom_use *use, olk_custom_frame *frame) {
    frame->error = (olk_error){0};
    frame->call = (olk_custom_call){
        .settings = use->op.settings_bytes > 0 ? use->settings : NULL,
        .device = job->info.device == OLK_DEVICE_CUDA ? OLK_DEVICE_CUDA : OLK_DEVICE_CPU,
        .threads = job->device.threads,
        .input_count = use->input_count,
        .output_count = use->output_count,
        .inputs = frame->inputs,
        .outputs = frame->outputs,
        .saved = olk_value_data(&use->saved),
        .forward_scratch_bytes = use->forward_scratch_bytes,
        .backward_scratch_bytes = use->backward_scratch_bytes,
        .saved_bytes = use->saved.storage ? olk_value_bytes(&use->saved) : 0,
        .error = &frame->error,
    };
    for (int i = 0; i < use->input_count; i++)
        frame->inputs[i] = olk_custom_tensor_of(job, &use->inputs[i]);
    for (int i = 0; i < use->output_count; i++)
        frame->outputs[i] = olk_custom_tensor_of(job, &use->outputs[i]);
}

/* Fails with a callback's error. The record is built anew, so that it has the op's name and call site
 * whatever the callback left in its own record. */
static bool fail_as_told(const olk_call *call, const char *name, olk_status status, const olk_error *told) {
    olk_error error;
    if ((unsigned)status > OLK_ERROR_INTERNAL)
        olk_error_set(&error, OLK_ERROR_USER, "%s returned %d, which is not an olk_status", name,
                      (int)status);
    else if (!told->message[0])
        olk_error_set(&error, status, "%s failed, and gave olk_error_set no message", name);
    else
        olk_error_set(&error, status, "in %s: %.1100s", name, told->message);
    error.stage = told->stage;
    error.code = told->code;
    error.fatal = told->fatal;
    return olk_fail_with(call, &error);
}

bool olk_custom_ask(const olk_call *call, olk_custom_function *function, const char *name,
                    olk_custom_frame *frame) {
    if (!function || !olk_ok(call))
        return olk_ok(call);
    for (int i = 0; i < OLK_CUSTOM_MAX_TENSORS; i++)
        frame->inputs[i].data = frame->outputs[i].data = NULL;
    olk_status status = function(&frame->call);
    return status == OLK_OK ? olk_ok(call) : fail_as_told(call, name, status, &frame->error);
}

olk_status olk_custom_cuda_status(olk_custom_call *call, int cuda_error) {
    if (!call || !call->error)
        return OLK_ERROR_ARGUMENT;
    if (cuda_error == 0)
        return OLK_OK;
    olk_error_set(call->error, OLK_ERROR_BACKEND, "CUDA error %d", cuda_error);
    call->error->stage = OLK_STAGE_LAUNCH;
    call->error->code = cuda_error;
    return OLK_ERROR_BACKEND;
}

typedef struct kernel_run {
    const olk_call *call;
    olk_custom_function *kernel;
    const char *name;
    olk_custom_frame *frame;
    olk_status status;
} kernel_run;

/* Returns the CUDA error that the kernel passed to olk_custom_cuda_status, for the plug-in to classify. */
static int call_kernel(void *context, void *stream) {
    kernel_run *run = context;
    const olk_error *told = &run->frame->error;
    run->frame->call.stream = stream;
    run->status = run->kernel(&run->frame->call);
    return run->status == OLK_ERROR_BACKEND && told->stage == OLK_STAGE_LAUNCH ? told->code : 0;
}

static olk_result run_kernel(void *context, void *scratch) {
    kernel_run *run = context;
    olk_job *job = run->call->job;
    run->frame->call.scratch = scratch;
    if (!job->devices->run_foreign) {
        call_kernel(run, NULL);
        olk_guards_check(run->call, run->name);
    } else if (job->devices->run_foreign(&job->device, call_kernel, run) == OLK_FAILED) {
        olk_device_error cause = job->device.error;
        snprintf(job->device.error.text, sizeof cause.text, "in %s: %.200s", run->name, cause.text);
        return OLK_FAILED;
    }
    if (run->status != OLK_OK)
        fail_as_told(run->call, run->name, run->status, &run->frame->error);
    return OLK_DONE;
}

bool olk_custom_launch(const olk_call *call, olk_custom_function *kernel, const char *name,
                       int64_t scratch_bytes, olk_custom_frame *frame) {
    olk_launch_foreign(call, (size_t)scratch_bytes, run_kernel,
                       &(kernel_run){call, kernel, name, frame, OLK_OK});
    return olk_ok(call);
}
