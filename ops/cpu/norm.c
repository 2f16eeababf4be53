/* The cpu kernels for LayerNorm and RMSNorm, forward and backward. */
#include "ops/cpu/floats.h"
#include "ops/kernels/indexing.h"

/* Returns the row to normalise: the input, or its sum with the addend. `buffers` has room for two rows. */
static const float *row_to_normalise(const olk_norm_args *args, int64_t start, float *buffers) {
    int64_t hidden_size = args->hidden_size;
    const float *x = input_floats(buffers, args->dtype, args->input,
                                  olk_offset_in_runs(args->input_runs, start), hidden_size);
    if (!args->addend)
        return x;
    float *sum = output_floats(buffers, args->dtype, args->sum, start);
    add_floats(sum, x, input_floats(buffers + hidden_size, args->dtype, args->addend, start, hidden_size),
               hidden_size);
    store_floats(args->dtype, args->sum, start, sum, hidden_size);
    return input_floats(buffers, args->dtype, args->sum, start, hidden_size);
}

static void normalise_rows(const void *context, olk_share share) {
    const olk_norm_args *args = context;
    int64_t hidden_size = args->hidden_size;
    float *buffer = share.scratch;
    const float *weight = input_floats(buffer + 2 * hidden_size, args->dtype, args->weight, 0, hidden_size);
    const float *bias =
        args->bias ? input_floats(buffer + 3 * hidden_size, args->dtype, args->bias, 0, hidden_size) : NULL;
    for (int64_t row = share.first; row < share.end; row++) {
        const float *x = row_to_normalise(args, row * hidden_size, buffer);
        if (args->means) {
            float mean = sum_of_floats(x, hidden_size) / (float)hidden_size;
            args->means[row] = mean;
#pragma omp simd
            for (int64_t i = 0; i < hidden_size; i++)
                buffer[i] = x[i] - mean;
            x = buffer;
        }
        float rstd = 1.0f / sqrtf(dot_product(x, x, hidden_size) / (float)hidden_size + args->epsilon);
        args->rstds[row] = rstd;
        float *out = output_floats(buffer, args->dtype, args->out, row * hidden_size);
#pragma omp simd
        for (int64_t i = 0; i < hidden_size; i++)
            out[i] = x[i] * rstd * weight[i];
        if (bias)
            add_floats(out, out, bias, hidden_size);
        store_floats(args->dtype, args->out, row * hidden_size, out, hidden_size);
    }
}

static olk_work forward_work(const olk_norm_args *args) {
    return (olk_work){args->rows, 2 * args->hidden_size, 4 * args->hidden_size};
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
    NORMALISED,
    D_NORMALISED,
    D_INPUT,
    BACKWARD_ROWS
};

/* With n the normalised row and g its gradient, both taken from `scratch`, d_input = rstd * (g - mean(g) - n
 * * mean(g * n)). RMSNorm has no mean(g). */
static void store_input_gradient(const olk_norm_backward_args *args, int64_t row, int64_t start,
                                 float *scratch) {
    int64_t hidden_size = args->hidden_size;
    const float *normal = scratch + NORMALISED * hidden_size,
                *d_normal = scratch + D_NORMALISED * hidden_size;
    float *buffer = scratch + D_INPUT * hidden_size;
    float mean_gn = dot_product(d_normal, normal, hidden_size) / (float)hidden_size;
    float mean_g = args->means ? sum_of_floats(d_normal, hidden_size) / (float)hidden_size : 0,
          rstd = args->rstds[row];
    float *d_input = output_floats(buffer, args->dtype, args->d_input, start);
    if (!args->accumulate)
        memset(d_input, 0, hidden_size * sizeof(float));
    else if (d_input == buffer)
        load_floats(buffer, args->dtype, args->d_input, start, hidden_size);
#pragma omp simd
    for (int64_t i = 0; i < hidden_size; i++)
        d_input[i] += rstd * (d_normal[i] - mean_g - normal[i] * mean_gn);
    store_floats(args->dtype, args->d_input, start, d_input, hidden_size);
}

static void differentiate_rows(const void *context, olk_share share) {
    const olk_norm_backward_args *args = context;
    int64_t hidden_size = args->hidden_size;
    float *d_weight = share.scratch + D_WEIGHT * hidden_size, *d_bias = share.scratch + D_BIAS * hidden_size;
    float *normal = share.scratch + NORMALISED * hidden_size,
          *d_normal = share.scratch + D_NORMALISED * hidden_size;
    const float *weight =
        input_floats(share.scratch + WEIGHT * hidden_size, args->dtype, args->weight, 0, hidden_size);
    memset(d_weight, 0, hidden_size * sizeof(float));
    memset(d_bias, 0, hidden_size * sizeof(float));
    for (int64_t row = share.first; row < share.end; row++) {
        int64_t start = olk_offset_in_runs(args->runs, row * hidden_size);
        const float *x = input_floats(normal, args->dtype, args->input, start, hidden_size);
        const float *d_out = input_floats(d_normal, args->dtype, args->d_out, start, hidden_size);
        float mean = args->means ? args->means[row] : 0, rstd = args->rstds[row];
        if (args->d_bias)
            add_floats(d_bias, d_bias, d_out, hidden_size);
#pragma omp simd
        for (int64_t i = 0; i < hidden_size; i++) {
            float normalised = (x[i] - mean) * rstd, gradient = d_out[i];
            normal[i] = normalised;
            d_weight[i] += gradient * normalised;
            d_normal[i] = gradient * weight[i];
        }
        if (args->d_input)
            store_input_gradient(args, row, start, share.scratch);
    }
}

static olk_work backward_work(const olk_norm_backward_args *args) {
    return (olk_work){args->rows, 4 * args->hidden_size, BACKWARD_ROWS * args->hidden_size};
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
            add_floats(args->d_weight, args->d_weight, sums + D_WEIGHT * args->hidden_size,
                       args->hidden_size);
        if (args->d_bias)
            add_floats(args->d_bias, args->d_bias, sums + D_BIAS * args->hidden_size, args->hidden_size);
    }
    return OLK_DONE;
}
