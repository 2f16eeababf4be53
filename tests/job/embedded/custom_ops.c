/* The callbacks of the tests' custom ops, which can inject a failure into forward or backward. */
#include "tests/job/embedded/custom_ops.h"

#include "tests/job/embedded/gpu_tools.h"

#define CUDA_ERROR_ILLEGAL_ADDRESS 700
#define TOO_MANY_THREADS 2048

int kernel_calls;

static void fill_arrays(array *arrays, const olk_custom_tensor *tensors, int count) {
    for (int i = 0; tensors && i < count; i++)
        arrays[i] = (array){tensors[i].data, tensors[i].dtype};
}

static int64_t width_of(const olk_custom_tensor *tensor) {
    return tensor->shape.size[tensor->shape.dims - 1];
}

static olk_status run_kernel(olk_custom_call *call) {
    const op_settings *settings = call->settings;
    const olk_custom_tensor *input = &call->inputs[0];
    assert_true(input->count > 0);
    kernel_calls++;
    kernel_arguments arguments = {.kind = settings->kind,
                                  .backward = call->input_gradients != NULL,
                                  .rows = input->count / width_of(input),
                                  .width = width_of(input),
                                  .outputs = width_of(&call->outputs[0]),
                                  .first_column = input->first[input->shape.dims - 1],
                                  .scratch = call->scratch,
                                  .saved = call->saved};
    fill_arrays(arguments.in, call->inputs, call->input_count);
    fill_arrays(arguments.out, call->outputs, call->output_count);
    fill_arrays(arguments.d_in, call->input_gradients, call->input_count);
    fill_arrays(arguments.d_out, call->output_gradients, call->output_count);

    injected_failure injected = arguments.backward ? settings->in_backward : settings->in_forward;
    if (injected == CALLBACK_ERROR)
        return olk_error_set(call->error, OLK_ERROR_USER, "the mesh is %s", "tangled");
    if (injected == STICKY_ERROR)
        return olk_custom_cuda_status(call, CUDA_ERROR_ILLEGAL_ADDRESS);
    if (call->device == OLK_DEVICE_CPU) {
        run_loops(&arguments);
        return OLK_OK;
    }
    int code = test_gpu_tools()->launch(&arguments, injected ? TOO_MANY_THREADS : 1, call->stream);
    return injected == LAUNCH_IGNORED ? OLK_OK : olk_custom_cuda_status(call, code);
}

static olk_status reserve_for_norm(olk_custom_call *call) {
    const olk_custom_tensor *input = &call->inputs[0];
    assert_null(input->data);
    call->backward_scratch_bytes = input->count * (int64_t)sizeof(float);
    call->forward_scratch_bytes = call->saved_bytes = call->backward_scratch_bytes / width_of(input);
    return OLK_OK;
}

static olk_status describe_blend(olk_custom_call *call) {
    call->outputs[2].dtype = OLK_I32;
    return OLK_OK;
}

olk_custom_op custom_op(op_kind kind) {
    olk_custom_op op = OLK_CUSTOM_OP_INIT;
    op.name = (const char *[]){"project", "norm", "blend"}[kind];
    op.dims = (const char *[]){"...k, nk -> ...n", "...W, W -> ...W", "rw, rw, w, w, w -> rw, w, rw"}[kind];
    op.describe = kind == BLEND ? describe_blend : NULL;
    op.reserve = kind == NORM ? reserve_for_norm : NULL;
    op.cpu = op.cuda = (olk_custom_kernels){run_kernel, run_kernel};
    op.settings_bytes = sizeof(op_settings);
    op.unsaved_inputs = kind == BLEND ? 1u << 3 | 1u << 4 : 0;
    op.unsaved_outputs = ~0u;
    op.narrow_gradients = kind == NORM ? 1 : 0;
    return op;
}

olk_tensor *apply_custom(op_kind kind, olk_tensor *input, olk_tensor *weight) {
    olk_custom_op op = custom_op(kind);
    return olk_custom(&op, &(op_settings){.kind = kind}, (olk_tensor *[]){input, weight}, 2);
}

olk_tensor *random_tensor(olk_job *job, olk_shape shape, uint64_t seed) {
    float values[256];
    for (int i = 0; i < COUNT_OF(values); i++)
        values[i] = (float)test_random_real(&seed);
    return olk_tensor_from(job, values, OLK_F32, shape, OLK_REPLICATED);
}
