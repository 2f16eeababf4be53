/* Checks that steps of changing sizes ask the device for no memory once they are warm, and reserve little
 * beyond their peak. The models are real ones, on meta, under an H100's limit. */
#include <stdlib.h>
#include <string.h>

#include "runtime/device/device.h"
#include "tests/io/scratch.h"
#include "tests/support/support.h"

#define H100_LIMIT ((int64_t)74 << 30)
#define MOST_IDS (1 << 20)

static const char qwen_500m[] =
    "{\"model_type\": \"qwen2\", \"vocab_size\": 151936, \"num_hidden_layers\": 24, \"hidden_size\": 896, "
    "\"intermediate_size\": 4864, \"num_attention_heads\": 14, \"num_key_value_heads\": 2, "
    "\"max_position_embeddings\": 32768, \"tie_word_embeddings\": true}";
static const char qwen_1500m[] =
    "{\"model_type\": \"qwen2\", \"vocab_size\": 151936, \"num_hidden_layers\": 28, \"hidden_size\": 1536, "
    "\"intermediate_size\": 8960, \"num_attention_heads\": 12, \"num_key_value_heads\": 2, "
    "\"max_position_embeddings\": 32768, \"tie_word_embeddings\": true}";
static const char llama_8b[] =
    "{\"model_type\": \"llama\", \"vocab_size\": 128256, \"num_hidden_layers\": 32, \"hidden_size\": 4096, "
    "\"intermediate_size\": 14336, \"num_attention_heads\": 32, \"num_key_value_heads\": 8, "
    "\"max_position_embeddings\": 8192}";
static const char gpt2[] = "{\"model_type\": \"gpt2\"}";

typedef struct workload {
    const char *config;
    int64_t sequences, micro_batch, length;
    int ranks, zero, tensor_ranks, pipeline_ranks, rank;
    bool recompute;
} workload;

typedef struct training {
    workload work;
    olk_job *job;
    olk_lm_source *source;
    olk_lm *lm;
    olk_optimizer *optimizer;
} training;

static training begin_training(workload work) {
    olk_job_options options = OLK_JOB_OPTIONS_INIT;
    options.device = OLK_DEVICE_META;
    options.memory_limit = H100_LIMIT;
    options.logits_chunk_bytes = olk_gpu_logits_chunk_bytes((int64_t)80 << 30);
    options.meta_ranks = work.ranks;
    options.meta_rank = work.rank;
    options.tensor_ranks = work.tensor_ranks;
    options.pipeline_ranks = work.pipeline_ranks;
    scratch_write("config.json", work.config, strlen(work.config));
    training run = {work, test_job_create(&options), .source = olk_lm_source_open(".", NULL, NULL)};
    olk_lm_options model = OLK_LM_OPTIONS_INIT;
    model.dtype = OLK_BF16;
    model.model = &(olk_model_options){sizeof(olk_model_options), work.zero, .recompute = work.recompute};
    run.lm = olk_lm_create(run.job, run.source, &model);
    run.optimizer = olk_optimizer_create(olk_lm_model(run.lm), NULL);
    return run;
}

static olk_memory_info take_step(const training *run, int64_t length) {
    static const int32_t ids[MOST_IDS];
    olk_batch batch = OLK_BATCH_INIT;
    batch.rows = run->work.sequences;
    batch.micro_rows = run->work.micro_batch;
    for (int field = OLK_FIELD_TOKENS; field <= OLK_FIELD_LABELS; field++)
        batch.fields[field] = (olk_field){ids, OLK_I32, OLK_SHAPE(length), true};
    olk_forward_backward(olk_lm_model(run->lm), &batch);
    olk_optimizer_step(run->optimizer);
    assert_job_ok(run->job);
    olk_memory_info memory = OLK_MEMORY_INFO_INIT;
    olk_job_memory(run->job, &memory);
    assert_in_range(memory.reserved, memory.in_use, memory.peak + memory.peak / 10);
    assert_true(memory.reserved <= H100_LIMIT);
    return memory;
}

static void end_training(training *run) {
    olk_optimizer_destroy(run->optimizer);
    olk_lm_destroy(run->lm);
    olk_lm_source_close(run->source);
    test_job_destroy(run->job);
}

/* Each has a short last micro-batch. The first two come within a tenth of the limit. */
static const workload workloads[] = {
    {qwen_1500m, 116, 32, 1024, .zero = 1},
    {llama_8b, 120, 4, 4096, .ranks = 8, .zero = 3},
    {qwen_500m, 37, 16, 1024, .zero = 1},
    {qwen_500m, 70, 32, 1024, .zero = 1, .recompute = true},
    {gpt2, 50, 16, 1024, .ranks = 2, .zero = 2},
    {llama_8b, 22, 4, 4096, .ranks = 8, .zero = 3, .tensor_ranks = 4, .recompute = true},
    {llama_8b, 26, 2, 2048, .ranks = 8, .zero = 1, .pipeline_ranks = 4},
    {llama_8b, 26, 2, 2048, .ranks = 8, .zero = 1, .pipeline_ranks = 4, .rank = 7},
};

static void a_short_last_micro_batch_allocates_nothing(void **state) {
    (void)state;
    for (int i = 0; i < COUNT_OF(workloads); i++) {
        training run = begin_training(workloads[i]);
        int64_t allocations = take_step(&run, run.work.length).device_allocations;
        for (int step = 0; step < 2; step++)
            assert_int_equal(take_step(&run, run.work.length).device_allocations, allocations);
        end_training(&run);
    }
}

/* Lengths are random, so the longest so far keeps changing. Only a step with a new peak may allocate. */
static void a_new_length_at_every_step_allocates_only_for_a_new_peak(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int i = 0; i < COUNT_OF(workloads); i++) {
        training run = begin_training(workloads[i]);
        const int64_t longest = run.work.length;
        olk_memory_info before = take_step(&run, longest / 4);
        int warm_steps = 0;
        for (int step = 0; step < 24; step++) {
            int64_t spread = step < 16 ? longest : longest / 16;
            olk_memory_info after = take_step(&run, longest - test_random_below(&seed, spread));
            if (after.peak == before.peak) {
                assert_int_equal(after.device_allocations, before.device_allocations);
                warm_steps++;
            }
            before = after;
        }
        assert_true(warm_steps >= 12);
        end_training(&run);
    }
}

int main(void) {
    unsetenv("OARLOCK_ALLOCATOR");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_short_last_micro_batch_allocates_nothing),
        cmocka_unit_test(a_new_length_at_every_step_allocates_only_for_a_new_peak),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
