/* LayerNorm and RMSNorm. */
#include "ops/cpu/floats.h"
#include "ops/kernels/indexing.h"

/* A row of what is normalised. The second of `buffers`' two rows is scratch. */
static const float *row_to_normalise(const olk_norm_args *args, int64_t start, float *buffers) {
    int64_t width = args->width;
    const float *x =
        input_floats(buffers, args->dtype, args->input, olk_spread(args->input_runs, start), width);
    if (!args->addend)
        return x;
    float *sum = output_floats(buffers, args->dtype, args->sum, start);
    add_floats(sum, x, input_floats(buffers + width, args->dtype, args->addend, start, width), width);
    store_floats(args->dtype, args->sum, start, sum, width);
    return input_floats(buffers, args->dtype, args->sum, start, width);
}

static void normalise_rows(const void *context, olk_share share) {
    const olk_norm_args *args = context;
    int64_t width = args->width;
    float *buffer = share.scratch;
    const float *weight = input_floats(buffer + 2 * width, args->dtype, args->weight, 0, width);
    const float *bias =
        args->bias ? input_floats(buffer + 3 * width, args->dtype, args->bias, 0, width) : NULL;
    for (int64_t row = share.first; row < share.end; row++) {
        const float *x = row_to_normalise(args, row * width, buffer);
        if (args->means) {
            float mean = args->means[row] = sum_of_floats(x, width) / (float)width;
#pragma omp simd
            for (int64_t i = 0; i < width; i++)
                buffer[i] = x[i] - mean;
            x = buffer;
        }
        float scale = 1.0f / sqrtf(sum_of_products(x, x, width) / (float)width + args->epsilon);
        args->scales[row] = scale;
        float *out = output_floats(buffer, args->dtype, args->out, row * width);
#pragma omp simd
        for (int64_t i = 0; i < width; i++)
            out[i] = x[i] * scale * weight[i];
        if (bias)
            add_floats(out, out, bias, width);
        store_floats(args->dtype, args->out, row * width, out, width);
    }
}

static olk_work forward_work(const olk_norm_args *args) {
    return (olk_work){args->rows, 2 * args->width, 4 * args->width};
}

size_t ISA(norm_scratch)(const olk_device *device, const olk_norm_args *args) {
    return olk_work_scratch(device, forward_work(args));
}

olk_result ISA(norm)(olk_device *device, const olk_norm_args *args, void *scratch) {
    olk_work_run(device, forward_work(args), normalise_rows, args, scratch);
    return OLK_DONE;
}

/* The rows of a worker's scratch in the backward pass. */
enum {
    D_WEIGHT,
    D_BIAS,
    WEIGHT,
    NORMAL,
    D_NORMAL,
    D_INPUT,
    BACKWARD_ROWS
};

/* Takes the normalised row and its gradient from `scratch`. */
static void store_input_gradient(const olk_norm_backward_args *args, int64_t row, int64_t start,
                                 float *scratch) {
    int64_t width = args->width;
    const float *normal = scratch + NORMAL * width, *d_normal = scratch + D_NORMAL * width;
    float *buffer = scratch + D_INPUT * width;
    float along = sum_of_products(d_normal, normal, width) / (float)width;
    float shift = args->means ? sum_of_floats(d_normal, width) / (float)width : 0, scale = args->scales[row];
    float *d_input = output_floats(buffer, args->dtype, args->d_input, start);
    if (!args->accumulate)
        memset(d_input, 0, width * sizeof(float));
    else if (d_input == buffer)
        load_floats(buffer, args->dtype, args->d_input, start, width);
#pragma omp simd
    for (int64_t i = 0; i < width; i++)
        d_input[i] += scale * (d_normal[i] - shift - normal[i] * along);
    store_floats(args->dtype, args->d_input, start, d_input, width);
}

static void differentiate_rows(const void *context, olk_share share) {
    const olk_norm_backward_args *args = context;
    int64_t width = args->width;
    float *d_weight = share.scratch + D_WEIGHT * width, *d_bias = share.scratch + D_BIAS * width;
    float *normal = share.scratch + NORMAL * width, *d_normal = share.scratch + D_NORMAL * width;
    const float *weight = input_floats(share.scratch + WEIGHT * width, args->dtype, args->weight, 0, width);
    memset(d_weight, 0, width * sizeof(float));
    memset(d_bias, 0, width * sizeof(float));
    for (int64_t row = share.first; row < share.end; row++) {
        int64_t start = olk_spread(args->runs, row * width);
        const float *x = input_floats(normal, args->dtype, args->input, start, width);
        const float *d_out = input_floats(d_normal, args->dtype, args->d_out, start, width);
        float mean = args->means ? args->means[row] : 0, scale = args->scales[row];
        if (args->d_bias)
            add_floats(d_bias, d_bias, d_out, width);
#pragma omp simd
        for (int64_t i = 0; i < width; i++) {
            float normalised = (x[i] - mean) * scale, gradient = d_out[i];
            normal[i] = normalised;
            d_weight[i] += gradient * normalised;
            d_normal[i] = gradient * weight[i];
        }
        if (args->d_input)
            store_input_gradient(args, row, start, share.scratch);
    }
}

static olk_work backward_work(const olk_norm_backward_args *args) {
    return (olk_work){args->rows, 4 * args->width, BACKWARD_ROWS * args->width};
}

size_t ISA(norm_backward_scratch)(const olk_device *device, const olk_norm_backward_args *args) {
    return olk_work_scratch(device, backward_work(args));
}

olk_result ISA(norm_backward)(olk_device *device, const olk_norm_backward_args *args, void *scratch) {
    olk_work work = backward_work(args);
    olk_work_run(device, work, differentiate_rows, args, scratch);
    for (int worker = 0; worker < olk_work_workers(device, work); worker++) {
        const float *sums = olk_worker_scratch(work, scratch, worker);
        if (args->d_weight)
            add_floats(args->d_weight, args->d_weight, sums + D_WEIGHT * args->width, args->width);
        if (args->d_bias)
            add_floats(args->d_bias, args->d_bias, sums + D_BIAS * args->width, args->width);
    }
    return OLK_DONE;
}
