/* Tests how the ops' memory use grows. Realistic sizes run on meta, which counts memory as cpu does. */
#include <string.h>

#include "tests/ops/suites.h"

enum {
    CLASSES = 50257,
    MEBIBYTE = 1 << 20
};

typedef void workload(olk_job *job, olk_tensor *weight, int64_t tokens);

static olk_job_options meta_options(void) {
    olk_job_options options = OLK_JOB_OPTIONS_INIT;
    options.device = OLK_DEVICE_META;
    options.memory_limit = INT64_MAX;
    return options;
}

static olk_memory_info memory_of(olk_job *job) {
    olk_memory_info memory = OLK_MEMORY_INFO_INIT;
    assert_job_ok(job);
    assert_int_equal(olk_job_memory(job, &memory), OLK_OK);
    return memory;
}

/* The most bytes in use beyond the model's, which has one bf16 weight. */
static int64_t peak_of(const olk_job_options *options, workload *run, olk_shape weight_shape,
                       int64_t tokens) {
    olk_job *job = job_for_test(options);
    olk_model *model = olk_model_create(job, OLK_BF16);
    olk_parameter *weight = olk_model_add_parameter(model, "weight", weight_shape, NULL);
    olk_model_build(model, OLK_WEIGHTS_ZERO);
    int64_t resting = memory_of(job).in_use;
    olk_scope_begin(job);
    run(job, olk_parameter_tensor(weight), tokens);
    olk_scope_end(job);
    olk_model_destroy(model);
    return memory_of(job).peak - resting;
}

static void attend(olk_job *job, olk_tensor *weight, int64_t tokens) {
    olk_shape heads = olk_tensor_shape(weight);
    olk_tensor *zeros = olk_zeros(job, OLK_BF16, OLK_SHAPE(1, tokens, heads.size[0], heads.size[1]));
    olk_tensor *input = olk_add(zeros, weight);
    olk_backward_from(olk_attention(input, input, input, NULL), zeros);
}

static void memory_of_attention_is_linear_on_meta(void **state) {
    (void)state;
    olk_job_options options = meta_options();
    int64_t tokens = 1 << 14, input_bytes = tokens * 8 * 64 * 2;
    int64_t peak = peak_of(&options, attend, OLK_SHAPE(8, 64), tokens);
    assert_in_range(peak, 3 * input_bytes, 16 * input_bytes);
    assert_in_range(peak_of(&options, attend, OLK_SHAPE(8, 64), 64 * tokens), peak, 64 * peak);
}

static void memory_of_attention_is_linear_on_the_device(void **state) {
    (void)state;
    olk_job_options options = lone_job_options();
    for (int deterministic = 0; deterministic < 2; deterministic++) {
        options.deterministic = deterministic;
        int64_t peak = peak_of(&options, attend, OLK_SHAPE(1, 8), 64);
        assert_in_range(peak_of(&options, attend, OLK_SHAPE(1, 8), 256), peak, 4 * peak);
    }
}

static void predict(olk_job *job, olk_tensor *weight, int64_t tokens) {
    olk_tensor *input = olk_zeros(job, OLK_BF16, OLK_SHAPE(tokens, olk_tensor_shape(weight).size[1]));
    olk_tensor *loss =
        olk_linear_cross_entropy(olk_gelu(input), weight, olk_zeros(job, OLK_I32, OLK_SHAPE(tokens)));
    array_download(job, loss);
    olk_backward(loss);
}

static void score_tokens(olk_job *job, olk_tensor *weight, int64_t tokens) {
    olk_tensor *input = olk_zeros(job, OLK_BF16, OLK_SHAPE(tokens, olk_tensor_shape(weight).size[1]));
    olk_tensor *log_probs =
        olk_linear_log_probs(olk_gelu(input), weight, olk_zeros(job, OLK_I32, OLK_SHAPE(tokens)));
    olk_backward(olk_loss_from(log_probs, NULL));
}

static void assert_holds_one_chunk(workload *run) {
    olk_job_options options = meta_options();
    options.threads = 1;
    const int64_t tokens = 64 * 1024, hidden_size = 8, token_bytes = 64, scratch = 8 * MEBIBYTE;
    for (int64_t chunk = 16 * MEBIBYTE; chunk <= 1024 * MEBIBYTE; chunk *= 8) {
        options.logits_chunk_bytes = chunk;
        int64_t peak = peak_of(&options, run, OLK_SHAPE(CLASSES, hidden_size), tokens);
        assert_in_range(peak, chunk / 2, chunk + tokens * token_bytes + scratch);
        assert_in_range(peak_of(&options, run, OLK_SHAPE(CLASSES, hidden_size), 16 * tokens), peak,
                        chunk + 16 * tokens * token_bytes + scratch);
    }
    options.logits_chunk_bytes = 0;
    assert_in_range(peak_of(&options, run, OLK_SHAPE(CLASSES, hidden_size), tokens), 1,
                    tokens * CLASSES * 2 / 8);
}

static void memory_of_the_chunked_loss_holds_one_chunk(void **state) {
    (void)state;
    assert_holds_one_chunk(predict);
}

static void memory_of_log_probs_holds_one_chunk(void **state) {
    (void)state;
    assert_holds_one_chunk(score_tokens);
}

/* The profile of a forward pass with no gradient has one matmul for each chunk. */
static void note_chunk(const olk_launch_info *launch, void *context) {
    int64_t **next = context;
    if (strcmp(launch->kernel, "matmul") == 0)
        *(*next)++ = launch->sizes[0];
}

static void chunks_of_logits_are_large_and_whole_tiles(void **state) {
    (void)state;
    olk_hardware gpu = OLK_HARDWARE_INIT;
    assert_int_equal(olk_hardware_named("h100", &gpu, NULL), OLK_OK);
    olk_job_options options = meta_options();
    options.logits_chunk_bytes = gpu.logits_chunk_bytes;
    olk_job *job = job_for_test(&options);
    const int64_t tokens = 32 * 1024, expected[32] = {11008, 11008, 10752};
    int64_t rows[32] = {0}, *next = rows;
    olk_profile_start(job);
    olk_linear_cross_entropy(olk_zeros(job, OLK_BF16, OLK_SHAPE(tokens, 896)),
                             olk_zeros(job, OLK_BF16, OLK_SHAPE(151936, 896)),
                             olk_zeros(job, OLK_I32, OLK_SHAPE(tokens)));
    assert_int_equal(olk_profile_stop(job, note_chunk, &next), OLK_OK);
    assert_memory_equal(rows, expected, sizeof rows);
}

static void memory_of_logits_past_32_bits_is_exact(void **state) {
    (void)state;
    olk_job_options options = meta_options();
    olk_job *job = job_for_test(&options);
    olk_tensor *input = olk_zeros(job, OLK_F32, OLK_SHAPE(64, 1024, 768));
    olk_tensor *weight = olk_zeros(job, OLK_F32, OLK_SHAPE(CLASSES, 768));
    int64_t before = memory_of(job).in_use;
    olk_tensor *logits = olk_linear(input, weight, NULL);
    /* The pool rounds a size up a little. */
    const int64_t bytes = 13174571008;
    assert_in_range(memory_of(job).in_use - before, bytes, bytes + bytes / 64);
    assert_true(shapes_equal(olk_tensor_shape(logits), OLK_SHAPE(64, 1024, CLASSES)));
    assert_int_equal(olk_tensor_shape(olk_reshape(logits, OLK_SHAPE(-1))).size[0], 3293642752);
}

static void memory_is_shared_by_views(void **state) {
    (void)state;
    olk_job *job = job_for_test(NULL);
    olk_tensor *tensor = olk_zeros(job, OLK_F32, OLK_SHAPE(8, 6, 10));
    int64_t before = memory_of(job).in_use;
    olk_transpose(olk_slice(olk_reshape(tensor, OLK_SHAPE(48, 10)), 1, 2, 5), 0, 1);
    olk_release(tensor);
    assert_int_equal(memory_of(job).in_use, before);
}

static olk_tensor *append_one(olk_job *job, olk_tensor *to, float value) {
    return olk_append(to, olk_tensor_from(job, &value, OLK_F32, OLK_SHAPE(1), OLK_REPLICATED), 0);
}

static void appending_twice_to_one_tensor_changes_neither_result(void **state) {
    (void)state;
    olk_job *job = job_for_test(NULL);
    olk_tensor *start = append_one(job, olk_zeros(job, OLK_F32, OLK_SHAPE(19)), 1);
    olk_tensor *results[] = {start, append_one(job, start, 2), append_one(job, start, 3),
                             append_one(job, olk_slice(start, 0, 0, 19), 4)};
    for (int i = 0; i < COUNT_OF(results); i++) {
        array values = array_download(job, results[i]);
        assert_near(values.at[values.count - 1], i + 1, 0);
    }
}

static void appending_copies_a_cache_only_as_it_grows_by_a_quarter(void **state) {
    (void)state;
    olk_job_options options = meta_options();
    olk_job *job = job_for_test(&options);
    olk_tensor *token = olk_zeros(job, OLK_F32, OLK_SHAPE(2, 1, 128)), *cache = token;
    int64_t copied = 0, tokens = 10000, token_bytes = 1024;
    for (int64_t length = 1; length < tokens; length++) {
        int64_t before = memory_of(job).in_use;
        olk_tensor *longer = olk_append(cache, token, 1);
        copied += memory_of(job).in_use > before ? length : 0;
        olk_release(cache == token ? NULL : cache);
        cache = longer;
    }
    assert_in_range(copied, tokens, 5 * tokens);
    assert_in_range(memory_of(job).in_use, tokens * token_bytes, tokens * token_bytes * 5 / 4);
}

int test_memory(void) {
    const struct CMUnitTest tests[] = {
        OP_TEST(memory_of_attention_is_linear_on_meta),
        OP_TEST(memory_of_attention_is_linear_on_the_device),
        OP_TEST(memory_of_the_chunked_loss_holds_one_chunk),
        OP_TEST(memory_of_log_probs_holds_one_chunk),
        OP_TEST(chunks_of_logits_are_large_and_whole_tiles),
        OP_TEST(memory_of_logits_past_32_bits_is_exact),
        OP_TEST(memory_is_shared_by_views),
        OP_TEST(appending_twice_to_one_tensor_changes_neither_result),
        OP_TEST(appending_copies_a_cache_only_as_it_grows_by_a_quarter),
    };
    return cmocka_run_group_tests_name("memory", tests, NULL, NULL);
}
