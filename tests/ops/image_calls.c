/* Tests bad calls of convolution and pooling, and their memory use. */
#include "tests/ops/refusals.h"

#define IMAGES F32(2, 4, 5, 5)
#define CONV(...) (&(olk_conv2d_options){sizeof(olk_conv2d_options), __VA_ARGS__})
#define POOL(...) (&(olk_pool2d_options){sizeof(olk_pool2d_options), __VA_ARGS__})
#define WITH(...) olk_conv2d(IMAGES, F32(6, 4, 3, 3), NULL, CONV(__VA_ARGS__))

enum {
    MEBIBYTE = 1 << 20
};

static void bad_convolutions(void **state) {
    (void)state;
    REFUSED(SHAPE, "input is [4, 5, 5]", olk_conv2d(F32(4, 5, 5), F32(6, 4, 3, 3), NULL, NULL));
    REFUSED(SHAPE, "weight is [6, 4, 3]", olk_conv2d(IMAGES, F32(6, 4, 3), NULL, NULL));
    REFUSED(SHAPE, "4 channels, weight [6, 3, 3, 3]", olk_conv2d(IMAGES, F32(6, 3, 3, 3), NULL, NULL));
    REFUSED(SHAPE, "bias is [4]", olk_conv2d(IMAGES, F32(6, 4, 3, 3), F32(4), NULL));
    REFUSED(SHAPE, "spans 6 by 1", olk_conv2d(IMAGES, F32(6, 4, 6, 1), NULL, NULL));
    REFUSED(ARGUMENT, "0 by 3", olk_conv2d(IMAGES, F32(6, 4, 0, 3), NULL, NULL));
    REFUSED(ARGUMENT, "weight", olk_conv2d(IMAGES, NULL, NULL, NULL));
    REFUSED(DTYPE, "bf16", olk_conv2d(IMAGES, BF16(6, 4, 3, 3), NULL, NULL));
    REFUSED(ARGUMENT, "size as 0", olk_conv2d(IMAGES, F32(6, 4, 3, 3), NULL, &(olk_conv2d_options){0}));
    REFUSED(SHAPE, "spans 3 by 7", WITH(.dilation = {1, 3}));
    REFUSED(SHAPE, "2 channels a group", WITH(.groups = 2));
    REFUSED(SHAPE, "4 groups must divide", WITH(.groups = 4));
    REFUSED(ARGUMENT, "-1 groups", WITH(.groups = -1));
    REFUSED(ARGUMENT, "stride is 1 by -1", WITH(.stride = {1, -1}));
    REFUSED(ARGUMENT, "padding is -1 by 0", WITH(.padding = {-1}));
    REFUSED(ARGUMENT, "dilation is 9223372036854775807", WITH(.dilation = {INT64_MAX}));
    REFUSED(OVERFLOW, "", WITH(.padding = {INT32_MAX, INT32_MAX}));
    assert_all_were_refused();
}

static void bad_pooling(void **state) {
    (void)state;
    REFUSED(SHAPE, "input is [5, 5]", olk_max_pool2d(F32(5, 5), 2, 2, NULL));
    REFUSED(DTYPE, "i32", olk_max_pool2d(I32(1, 1, 5, 5), 2, 2, NULL));
    REFUSED(ARGUMENT, "kernel size is 2 by 0", olk_max_pool2d(IMAGES, 2, 0, NULL));
    REFUSED(ARGUMENT, "kernel size is 1099511627776", olk_average_pool2d(IMAGES, BIG, 1, NULL));
    REFUSED(SHAPE, "only 5 by 5", olk_average_pool2d(IMAGES, 2, 6, NULL));
    REFUSED(ARGUMENT, "half of the kernel size", olk_max_pool2d(IMAGES, 3, 3, POOL(.padding = {2})));
    REFUSED(ARGUMENT, "stride is -2", olk_max_pool2d(IMAGES, 3, 3, POOL(.stride = {-2})));
    REFUSED(SHAPE, "0 pixels", olk_max_pool2d(F32(1, 1, 0, 4), 2, 2, POOL(.padding = {1})));
    REFUSED(SHAPE, "1099511627776 pixels", olk_max_pool2d(F32(0, 1, BIG, 1), 1, 1, NULL));
    assert_all_were_refused();
}

/* The peak of a convolution that keeps its images' shape, forward and backward. */
static int64_t convolution_peak(const olk_job_options *options, olk_dtype dtype, olk_shape shape,
                                bool pools) {
    job = job_for_test(options);
    olk_tensor *images = olk_zeros(job, dtype, shape);
    olk_tensor *weight = olk_track(ZEROS(dtype, shape.size[1], shape.size[1], 5, 5));
    olk_tensor *out = olk_conv2d(olk_track(images), weight, NULL, CONV(.padding = {2, 2}));
    if (pools)
        out = olk_max_pool2d(out, 3, 3, POOL(.stride = {1, 1}, .padding = {1, 1}));
    olk_backward_from(out, images);
    olk_memory_info memory = OLK_MEMORY_INFO_INIT;
    assert_job_ok(job);
    olk_job_memory(job, &memory);
    end_test(NULL);
    return memory.peak;
}

static void memory_of_convolution_on_meta_is_that_on_cpu(void **state) {
    (void)state;
    olk_job_options on_cpu = lone_job_options(), on_meta = OLK_JOB_OPTIONS_INIT;
    on_cpu.device = OLK_DEVICE_CPU;
    on_meta.device = OLK_DEVICE_META;
    on_cpu.threads = on_meta.threads = 2;
    for (olk_dtype dtype = OLK_F32; dtype <= OLK_BF16; dtype++)
        assert_int_equal(convolution_peak(&on_meta, dtype, OLK_SHAPE(3, 9, 12, 12), true),
                         convolution_peak(&on_cpu, dtype, OLK_SHAPE(3, 9, 12, 12), true));
}

/* An im2col of the entire batch would take 25 times the images' memory. The images, the output and a gradient
 * take 3 times. */
static void memory_of_convolution_is_bounded(void **state) {
    (void)state;
    olk_job_options options = OLK_JOB_OPTIONS_INIT;
    options.device = OLK_DEVICE_META;
    options.memory_limit = INT64_MAX;
    options.threads = 1;
    options.logits_chunk_bytes = 32 * MEBIBYTE;
    for (olk_dtype dtype = OLK_F32; dtype <= OLK_BF16; dtype++) {
        int64_t bytes = 128 * MEBIBYTE * (int64_t)olk_dtype_size(dtype),
                tiles = 2 * options.logits_chunk_bytes;
        assert_in_range(convolution_peak(&options, dtype, OLK_SHAPE(512, 64, 64, 64), false), 3 * bytes,
                        3 * bytes + tiles);
        /* A single image is not split any further: a library may copy it and its output, or it is
         * summed in f32. */
        assert_in_range(convolution_peak(&options, dtype, OLK_SHAPE(1, 32, 2048, 2048), false), 3 * bytes,
                        5 * bytes + tiles);
    }
}

int test_image_calls(void) {
    const struct CMUnitTest tests[] = {
        OP_TEST(bad_convolutions),
        OP_TEST(bad_pooling),
        OP_TEST(memory_of_convolution_on_meta_is_that_on_cpu),
        OP_TEST(memory_of_convolution_is_bounded),
    };
    return cmocka_run_group_tests_name("images", tests, NULL, NULL);
}
