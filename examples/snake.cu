/* An op with CUDA kernels of its own, and a network that is trained through it, a rank to each GPU:
 *
 *     mpirun -np 2 build/bin/snake
 *
 * The op is the Snake activation, x + sin(a x)^2 / a, with a frequency `a` to learn for each feature. */
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include <oarlock.h>

/* The op. */

static __global__ void snake_kernel(float *y, const float *x, const float *a, int64_t count,
                                    int64_t features) {
    int64_t i = blockIdx.x * (int64_t)blockDim.x + threadIdx.x;
    if (i >= count)
        return;
    float frequency = a[i % features], sine = sinf(frequency * x[i]);
    y[i] = x[i] + sine * sine / frequency;
}

/* Gradients are added to, and one that nobody wants is NULL. */
static __global__ void snake_backward_kernel(float *d_x, float *d_a, const float *d_y, const float *x,
                                             const float *a, int64_t count, int64_t features) {
    int64_t i = blockIdx.x * (int64_t)blockDim.x + threadIdx.x;
    if (i >= count)
        return;
    float frequency = a[i % features], sine = sinf(frequency * x[i]), slope = sinf(2 * frequency * x[i]);
    if (d_x)
        d_x[i] += d_y[i] * (1 + slope);
    if (d_a)
        atomicAdd(&d_a[i % features], d_y[i] * (x[i] * slope - sine * sine / frequency) / frequency);
}

static float *floats(const olk_custom_tensor &tensor) {
    return static_cast<float *>(tensor.data);
}

/* A thread for each element, on the job's stream. The count is never 0: Oarlock skips an empty shard. */
static cudaLaunchConfig_t thread_each(const olk_custom_call *call) {
    constexpr int THREADS = 128;
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3((unsigned)((call->inputs[0].count + THREADS - 1) / THREADS));
    config.blockDim = dim3(THREADS);
    config.stream = static_cast<cudaStream_t>(call->stream);
    return config;
}

static olk_status snake_describe(olk_custom_call *call) {
    for (int i = 0; i < call->input_count; i++)
        if (call->inputs[i].dtype != OLK_F32)
            return olk_error_set(call->error, OLK_ERROR_DTYPE, "input %d is %s, but must be f32", i,
                                 olk_dtype_name(call->inputs[i].dtype));
    return OLK_OK;
}

static olk_status snake_forward(olk_custom_call *call) {
    const olk_custom_tensor &x = call->inputs[0], &a = call->inputs[1];
    cudaLaunchConfig_t config = thread_each(call);
    return olk_custom_cuda_status(call, cudaLaunchKernelEx(&config, snake_kernel, floats(call->outputs[0]),
                                                           floats(x), floats(a), x.count, a.count));
}

static olk_status snake_backward(olk_custom_call *call) {
    const olk_custom_tensor &x = call->inputs[0], &a = call->inputs[1], *grads = call->input_gradients;
    cudaLaunchConfig_t config = thread_each(call);
    return olk_custom_cuda_status(
        call, cudaLaunchKernelEx(&config, snake_backward_kernel, floats(grads[0]), floats(grads[1]),
                                 floats(call->output_gradients[0]), floats(x), floats(a), x.count, a.count));
}

static olk_tensor *snake(olk_tensor *input, olk_tensor *frequencies) {
    olk_custom_op op = OLK_CUSTOM_OP_INIT;
    op.name = "snake";
    op.dims = "...w, w -> ...w"; /* samples and features may both be sharded */
    op.describe = snake_describe;
    op.cuda = {snake_forward, snake_backward};
    op.unsaved_outputs = 1; /* backward needs only the inputs */
    olk_tensor *inputs[] = {input, frequencies};
    return olk_custom(&op, nullptr, inputs, 2);
}

/* The network, which learns a ripple on a slope. */

constexpr int POINTS = 32, HIDDEN = 8, STEPS = 60;

struct network {
    olk_parameter *spread, *frequencies, *mix;
};

static olk_parameter *add_normal(olk_model *model, const char *name, olk_shape shape, double mean,
                                 double deviation) {
    olk_parameter_options options = OLK_PARAMETER_OPTIONS_INIT;
    options.mean = mean;
    options.deviation = deviation;
    return olk_model_add_parameter(model, name, shape, &options);
}

/* Over this rank's share of the points. */
static olk_tensor *loss_of(olk_job *job, const network &net) {
    int64_t first, count;
    olk_job_share(job, POINTS, &first, &count);
    float places[POINTS], heights[POINTS];
    for (int64_t i = 0; i < count; i++) {
        places[i] = 4.0f * (float)(first + i) / POINTS - 2;
        heights[i] = places[i] / 2 + powf(sinf(2 * places[i]), 2);
    }
    olk_tensor *input = olk_tensor_from(job, places, OLK_F32, OLK_SHAPE(count, 1), OLK_LOCAL);
    olk_tensor *target = olk_tensor_from(job, heights, OLK_F32, OLK_SHAPE(count, 1), OLK_LOCAL);
    olk_tensor *hidden =
        snake(olk_matmul(input, olk_parameter_tensor(net.spread)), olk_parameter_tensor(net.frequencies));
    return olk_mean_squared_error(olk_matmul(hidden, olk_parameter_tensor(net.mix)), target);
}

/* Returns the last loss. An error in a kernel's launch on any rank ends the loop on all. */
static double train(olk_job *job) {
    olk_model *model = olk_model_create(job, OLK_F32);
    network net = {add_normal(model, "spread", OLK_SHAPE(1, HIDDEN), 0, 1),
                   add_normal(model, "frequencies", OLK_SHAPE(HIDDEN), 2, 0.2),
                   add_normal(model, "mix", OLK_SHAPE(HIDDEN, 1), 0, 0.1)};
    olk_model_build(model, OLK_WEIGHTS_RANDOM);
    olk_optimizer_options options = OLK_OPTIMIZER_OPTIONS_INIT;
    options.learning_rate = 0.05;
    options.weight_decay = 0;
    olk_optimizer *adam = olk_optimizer_create(model, &options);

    olk_step_info last = OLK_STEP_INFO_INIT;
    for (int step = 1; step <= STEPS; step++) {
        olk_scope_begin(job);
        olk_backward(loss_of(job, net));
        olk_scope_end(job);
        if (olk_optimizer_step(adam) != OLK_OK)
            break;
        olk_optimizer_last_step(adam, &last);
        if (olk_job_rank(job, OLK_AXIS_WORLD) == 0 && (step == 1 || step % 20 == 0))
            printf("step %2d  loss %.4f\n", step, last.loss);
    }
    olk_optimizer_destroy(adam);
    olk_model_destroy(model);
    return last.loss;
}

int main() {
    olk_job_options options = OLK_JOB_OPTIONS_INIT;
    options.device = OLK_DEVICE_CUDA;
    int rank = 0;
    olk_error error;
    if (olk_job *job =
            olk_world_start(&rank, nullptr, &error) == OLK_OK ? olk_job_create(&options, &error) : nullptr) {
        double loss = train(job);
        if (olk_job_destroy(job, &error) == OLK_OK)
            return loss < 0.01 ? EXIT_SUCCESS : EXIT_FAILURE;
    }
    char text[OLK_ERROR_TEXT_SIZE];
    olk_error_format(&error, text, sizeof text);
    if (rank == 0)
        fprintf(stderr, "snake: %s\n", text);
    return EXIT_FAILURE;
}
