/* Compares cpu's two convolutions, im2col and oneDNN's, on shapes that reach oneDNN's several kernels. It
 * also compares batched matmuls with single ones. The table of cases checks each op against a reference. */
#include "ops/image/im2col.h"
#include "ops/op.h"
#include "tests/ops/kernels/variants.h"

typedef struct shape_case {
    int64_t batch_size, channels, out_channels, groups, height, width, kernel_size[2], stride[2], padding[2],
        dilation[2];
} shape_case;

static const shape_case shapes[] = {
    {4, 1, 16, 1, 12, 12, {5, 5}, {1, 1}, {0, 0}, {1, 1}},
    {3, 16, 32, 1, 9, 14, {3, 3}, {1, 1}, {1, 1}, {1, 1}},
    {3, 17, 19, 1, 11, 9, {3, 3}, {2, 2}, {1, 1}, {1, 1}},
    {5, 32, 16, 1, 7, 7, {1, 1}, {1, 1}, {0, 0}, {1, 1}},
    {2, 16, 24, 1, 8, 8, {1, 1}, {2, 2}, {0, 0}, {1, 1}},
    {2, 24, 24, 24, 10, 13, {3, 3}, {1, 1}, {1, 1}, {1, 1}},
    {2, 32, 16, 2, 9, 9, {3, 2}, {1, 2}, {2, 1}, {2, 3}},
    {2, 3, 8, 1, 23, 23, {7, 7}, {2, 2}, {3, 3}, {1, 1}},
};

static olk_axis_geometry axis_geometry_of(const shape_case *shape, int side) {
    olk_axis_geometry axis = {side ? shape->width : shape->height,
                              shape->kernel_size[side],
                              shape->stride[side],
                              shape->padding[side],
                              shape->dilation[side],
                              0};
    axis.output_size =
        (axis.input_size + 2 * axis.padding - axis.dilation * (axis.kernel_size - 1) - 1) / axis.stride + 1;
    return axis;
}

/* Small integers, whose sums are exact in any order. */
static olk_value integers(olk_call *call, uint64_t *seed, olk_shape shape) {
    olk_value value = olk_value_create(call, OLK_F32, shape);
    float *elements = olk_value_data(&value);
    for (int64_t i = 0; i < olk_shape_count(shape); i++)
        elements[i] = (float)(test_random_below(seed, 15) - 7);
    return value;
}

static int convolutions_run;
static const olk_kernel_table *usual_kernels;

/* Whatever the pool hands out, the scratch is of the size that was asked for, and full of NaNs. */
static olk_result convolve_on_garbage(olk_device *device, const olk_convolve_args *args, void *scratch) {
    scratch = garbage(usual_kernels->convolve_scratch(device, args));
    olk_result result = usual_kernels->convolve(device, args, scratch);
    free(scratch);
    convolutions_run++;
    return result;
}

static olk_value result_of(olk_call *call, const shape_case *shape, olk_convolution_pass pass, bool direct) {
    uint64_t seed = 1;
    olk_convolution all = {pass, .geometry = {axis_geometry_of(shape, 0), axis_geometry_of(shape, 1)}};
    all.input =
        integers(call, &seed, OLK_SHAPE(shape->batch_size, shape->channels, shape->height, shape->width));
    all.weight = integers(call, &seed,
                          OLK_SHAPE(shape->out_channels, shape->channels / shape->groups,
                                    shape->kernel_size[0], shape->kernel_size[1]));
    all.output = integers(call, &seed,
                          OLK_SHAPE(shape->batch_size, shape->out_channels, all.geometry.vertical.output_size,
                                    all.geometry.horizontal.output_size));
    if (pass == OLK_CONV_FORWARD)
        all.bias = integers(call, &seed, OLK_SHAPE(shape->out_channels));
    usual_kernels = call->job->kernels;
    olk_kernel_table kernels = *usual_kernels;
    kernels.convolve = convolve_on_garbage;
    kernels.convolve_scratch = direct ? kernels.convolve_scratch : NULL;
    call->job->kernels = &kernels;
    olk_convolve(call, &all);
    call->job->kernels = usual_kernels;
    assert_job_ok(call->job);
    if (pass == OLK_CONV_FORWARD)
        return all.output;
    return pass == OLK_CONV_BACKWARD_DATA ? all.input : all.weight;
}

static void compare_passes(olk_job *job, const shape_case *shape) {
    for (olk_convolution_pass pass = OLK_CONV_FORWARD; pass <= OLK_CONV_BACKWARD_WEIGHTS; pass++) {
        olk_call call = {.job = job};
        olk_value direct = result_of(&call, shape, pass, true),
                  unfolded = result_of(&call, shape, pass, false);
        const float *ones = olk_value_data(&direct), *others = olk_value_data(&unfolded);
        for (int64_t i = 0; i < olk_shape_count(direct.shape); i++)
            if (ones[i] != others[i])
                fail_msg("shape %d, pass %d, %d threads: element %lld is %g, but %g when unfolded",
                         (int)(shape - shapes), pass, job->device.threads, (long long)i, ones[i], others[i]);
        olk_call_end(&call);
    }
}

static void both_convolutions_agree(void **state) {
    (void)state;
    olk_job_options options = test_job_options();
    options.alone = true;
    for (options.threads = 1; options.threads <= 3; options.threads += 2) {
        olk_job *job = test_job_create(&options);
        for (int i = 0; i < COUNT_OF(shapes); i++)
            compare_passes(job, &shapes[i]);
        test_job_destroy(job);
    }
    assert_int_equal(convolutions_run, 2 * 3 * COUNT_OF(shapes));
}

static void check_batch(variant *form, int64_t count, int64_t m, int64_t n, int64_t k) {
    uint64_t seed = 1;
    float *a = random_array(&seed, OLK_F32, count * m * k, 1), *b = random_array(&seed, OLK_F32, k * n, 1);
    float *c = garbage(count * m * n * sizeof(float)), *alone = garbage(m * n * sizeof(float));
    olk_batched_matmul_args batch = {
        {OLK_F32, OLK_F32, c, a, b, NULL, m, n, k, k, n, n, .accumulate = false}, count, m * k, 0, m * n};
    RUN_KERNEL(form, batched_matmul, &batch);
    for (int64_t i = 0; i < count; i++) {
        olk_matmul_args one = batch.first;
        one.a = a + i * m * k;
        one.c = alone;
        RUN_KERNEL(form, matmul, &one);
        for (int64_t j = 0; j < m * n; j++)
            check_element(form, "c", OLK_F32, c, i * m * n + j, alone[j], 1e-4);
    }
    free(a), free(b), free(c), free(alone);
}

/* In the first batch each thread takes entire matmuls. In the second the threads share each matmul. */
static void a_batched_matmul_matches_single_matmuls(void **state) {
    (void)state;
    for (int i = 0; i < variant_count; i++) {
        check_batch(&variants[i], 50, 20, 33, 70);
        check_batch(&variants[i], 2, 600, 40, 64);
    }
}

/* With an argument, it tests oneDNN. */
int main(int argc, char **argv) {
    (void)argv;
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_batched_matmul_matches_single_matmuls)};
    const struct CMUnitTest of_onednn[] = {cmocka_unit_test(both_convolutions_agree)};
    if (argc > 1)
        return cmocka_run_group_tests(of_onednn, NULL, NULL);
    return cmocka_run_group_tests(tests, open_variants, close_variants);
}
