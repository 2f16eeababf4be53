/* What a language model's steady step costs a GPU: launches, waits and allocations from the simulator, and
 * bytes from a profile, at full size on meta.
 *
 * `test_counts MODEL BATCH MICRO_BATCH TOKENS` prints the profile's counts for a model's folder instead. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/device/device.h"
#include "tests/io/scratch.h"
#include "tests/sim/probe.h"

#define MAX_KERNELS 32
#define H100_BYTES (INT64_C(81559) << 20)

typedef struct training {
    olk_job *job;
    olk_lm_source *source;
    olk_lm *lm;
    olk_optimizer *optimizer;
    olk_batch batch;
    int32_t *ids;
} training;

typedef struct kernel_count {
    const char *name;
    double calls, flops, bytes;
} kernel_count;

typedef struct step_count {
    kernel_count of_kernel[MAX_KERNELS];
    double memory_bound_bytes;
} step_count;

static const olk_sim_probe *probe;

/* A layout of more than one rank works only on meta. */
typedef struct parallelism {
    int ranks, rank, tensor_ranks, zero;
    bool recompute;
} parallelism;

static const parallelism one_rank = {0};

/* In bf16, with an H100's chunks of logits. */
static training begin_training(olk_device_kind device, parallelism layout, const char *folder,
                               int64_t batch_size, int64_t micro_batch_size, int64_t tokens) {
    olk_job_options options = OLK_JOB_OPTIONS_INIT;
    options.meta_ranks = layout.ranks;
    options.meta_rank = layout.rank;
    options.tensor_ranks = layout.tensor_ranks;
    options.device = device;
    options.memory_limit = device == OLK_DEVICE_META ? INT64_MAX : 0;
    options.logits_chunk_bytes = olk_gpu_logits_chunk_bytes(H100_BYTES);
    olk_error error;
    training run = {test_job_create(&options), olk_lm_source_open(folder, NULL, &error),
                    .batch = OLK_BATCH_INIT};
    if (!run.source)
        fail_msg("%s", error.message);
    olk_lm_options model = OLK_LM_OPTIONS_INIT;
    model.dtype = OLK_BF16;
    model.model = &(olk_model_options){sizeof(olk_model_options), layout.zero, layout.recompute};
    run.lm = olk_lm_create(run.job, run.source, &model);
    run.optimizer = olk_optimizer_create(olk_lm_model(run.lm), NULL);
    run.ids = calloc((size_t)(batch_size * tokens), sizeof *run.ids);
    run.batch.rows = batch_size;
    run.batch.micro_rows = micro_batch_size;
    for (int field = OLK_FIELD_TOKENS; field <= OLK_FIELD_LABELS; field++)
        run.batch.fields[field] = (olk_field){run.ids, OLK_I32, OLK_SHAPE(tokens), true};
    return run;
}

static void take_step(const training *run) {
    olk_forward_backward(olk_lm_model(run->lm), &run->batch);
    olk_optimizer_step(run->optimizer);
    assert_job_ok(run->job);
}

static void end_training(training *run) {
    olk_optimizer_destroy(run->optimizer);
    olk_lm_destroy(run->lm);
    olk_lm_source_close(run->source);
    test_job_destroy(run->job);
    free(run->ids);
}

static void count_launch(const olk_launch_info *launch, void *context) {
    step_count *count = context;
    kernel_count *own = count->of_kernel;
    while (own->name && strcmp(own->name, launch->kernel) != 0)
        assert_true(++own < count->of_kernel + MAX_KERNELS - 1);
    *own = (kernel_count){launch->kernel, own->calls + 1, own->flops + launch->flops,
                          own->bytes + launch->bytes};
    count->memory_bound_bytes += launch->flops == 0 ? launch->bytes : 0;
}

/* Ends the run too. */
static step_count profile_step_of(training run) {
    step_count count = {0};
    olk_profile_start(run.job);
    take_step(&run);
    olk_profile_stop(run.job, count_launch, &count);
    end_training(&run);
    return count;
}

static step_count profile_step(const char *folder, int64_t batch_size, int64_t micro_batch_size,
                               int64_t tokens) {
    return profile_step_of(
        begin_training(OLK_DEVICE_META, one_rank, folder, batch_size, micro_batch_size, tokens));
}

static olk_sim_record simulate_steady_step(int64_t batch_size, int64_t micro_batch_size, int64_t tokens) {
    training run = begin_training(OLK_DEVICE_CUDA, one_rank, ".", batch_size, micro_batch_size, tokens);
    take_step(&run);
    probe->start();
    take_step(&run);
    olk_sim_record record = probe->stop();
    end_training(&run);
    return record;
}

typedef struct sizes {
    int vocabulary, layers, hidden_size, intermediate_size, heads, kv_heads;
} sizes;

static void write_config(const char *family, sizes model) {
    char text[512];
    int length = snprintf(text, sizeof text,
                          "{\"model_type\": \"%s\", \"vocab_size\": %d, \"num_hidden_layers\": %d, "
                          "\"hidden_size\": %d, \"intermediate_size\": %d, \"num_attention_heads\": %d, "
                          "\"num_key_value_heads\": %d, \"head_dim\": %d, \"tie_word_embeddings\": true}",
                          family, model.vocabulary, model.layers, model.hidden_size, model.intermediate_size,
                          model.heads, model.kv_heads, model.hidden_size / model.heads);
    scratch_write("config.json", text, (size_t)length);
}

/* For two layers and two micro-batches, with the update. */
static void each_family_launches_few_kernels_and_waits_once(void **state) {
    (void)state;
    const struct {
        const char *name;
        int launches;
    } families[] = {{"gpt2", 183}, {"llama", 148}, {"mistral", 148}, {"qwen2", 156}, {"qwen3", 180}};
    const int layers = 2, batch_size = 2, tokens = 8;
    for (int i = 0; i < COUNT_OF(families); i++) {
        write_config(families[i].name, (sizes){16, layers, 32, 32, 1, 1});
        olk_sim_record record = simulate_steady_step(batch_size, 1, tokens);
        assert_in_range(record.launches, families[i].launches / 2, families[i].launches);
        assert_int_equal(record.host_waits, 1);
        assert_int_equal(record.allocations, 0);
        /* The ids go in, with a loss's gradient for each micro-batch, and only the totals come out. */
        assert_in_range(record.copied_bytes, batch_size * tokens * 8, batch_size * (tokens + 1) * 8 + 64);
    }
}

static int calls_of(const step_count *count, const char *kernel) {
    for (const kernel_count *own = count->of_kernel; own->name; own++)
        if (strcmp(own->name, kernel) == 0)
            return (int)own->calls;
    return 0;
}

typedef struct layer_calls {
    const char *family;
    int ropes, column_sums;
} layer_calls;

/* Qwen3's norms leave its queries and keys apart, but not their gradients. */
static const layer_calls of_families[] = {
    {"gpt2", 0, 4}, {"llama", 2, 0}, {"mistral", 2, 0}, {"qwen2", 2, 1}, {"qwen3", 3, 0}};

/* What one more layer adds to a step of one micro-batch. Its four matmuls each have two more in backward: Q,
 * K and V; the attention's output; gate and up; and down. */
static void assert_layer_is_joined(olk_device_kind device, parallelism layout, layer_calls expected) {
    step_count counts[2];
    for (int i = 0; i < 2; i++) {
        write_config(expected.family, (sizes){16, 1 + i, 48, 40, 6, 3});
        counts[i] = profile_step_of(begin_training(device, layout, ".", 1, 1, 8));
    }
    assert_int_equal(calls_of(&counts[1], "matmul") - calls_of(&counts[0], "matmul"),
                     4 * (3 + layout.recompute));
    assert_int_equal(calls_of(&counts[1], "column_sum") - calls_of(&counts[0], "column_sum"),
                     expected.column_sums);
    if (layout.ranks > 1)
        return;
    assert_int_equal(calls_of(&counts[1], "rope") - calls_of(&counts[0], "rope"), expected.ropes);
    assert_int_equal(calls_of(&counts[1], "copy"), calls_of(&counts[0], "copy"));
}

static void a_layer_has_one_matmul_for_qkv_and_one_for_gate_and_up(void **state) {
    (void)state;
    /* Of two tensor-parallel ranks, the first has two KV heads and the second one. */
    const parallelism layouts[] = {{.ranks = 2, .zero = 1},
                                   {.ranks = 2, .zero = 2},
                                   {.ranks = 3, .zero = 3, .recompute = true},
                                   {.ranks = 2, .tensor_ranks = 2},
                                   {.ranks = 4, .rank = 1, .tensor_ranks = 2, .zero = 3}};
    for (int i = 0; i < COUNT_OF(of_families); i++) {
        assert_layer_is_joined(OLK_DEVICE_CUDA, one_rank, of_families[i]);
        for (int j = 0; j < COUNT_OF(layouts); j++)
            assert_layer_is_joined(OLK_DEVICE_META, layouts[j], of_families[i]);
    }
}

static void an_odd_vocabulary_leaves_only_its_last_classes_unaligned(void **state) {
    (void)state;
    const int batch_size = 3, tokens = 7, hidden_size = 16;
    for (int left_over = 0; left_over < 8; left_over += 7) {
        write_config("gpt2", (sizes){1024 + left_over, 1, hidden_size, 0, 1, 1});
        assert_int_equal(simulate_steady_step(batch_size, batch_size, tokens).unaligned_flops,
                         3 * 2 * batch_size * tokens * hidden_size * left_over);
    }
}

/* The passes that memory-bound kernels make over arrays of each size, for each token. */
typedef struct passes {
    int over_hidden, over_kv, over_intermediate; /* in a layer */
    int over_ends;                               /* over the hidden states, in the first and last blocks */
} passes;

static void assert_bytes_of_passes(const char *family, sizes model, passes made) {
    const int batch_size = 512, tokens = 1024;
    write_config(family, model);
    step_count count = profile_step(".", batch_size, 16, tokens);
    double kv_size = (double)model.hidden_size / model.heads * model.kv_heads;
    double values = model.layers * (made.over_hidden * model.hidden_size + made.over_kv * kv_size +
                                    made.over_intermediate * model.intermediate_size) +
                    made.over_ends * model.hidden_size + 2 * model.vocabulary;
    /* The optimizer's pass and the norm's add 34 bytes a weight, which is under a hundredth of this. */
    double bytes = 2 * values * batch_size * tokens;
    assert_near(count.memory_bound_bytes / bytes, 1.005, 0.005);
}

/* Over the hidden states, each norm makes 4 passes with its residual addition, 2 more to rematerialize it,
 * and 4 in backward. Over the MLP's intermediate states, SwiGLU makes 3 in forward and 6 in backward, and
 * GELU 2 and 4. RoPE makes 4, and a bias's gradient 1. */
static void memory_bound_kernels_make_no_needless_pass(void **state) {
    (void)state;
    assert_bytes_of_passes("gpt2", (sizes){50257, 12, 768, 3072, 12, 12}, (passes){20 + 3, 2, 6 + 1, 16});
    assert_bytes_of_passes("qwen2", (sizes){151936, 24, 896, 4864, 14, 2}, (passes){20 + 5, 6, 9, 12});
    assert_bytes_of_passes("llama", (sizes){32000, 8, 1024, 2816, 16, 4}, (passes){20 + 4, 4, 9, 12});
}

static int find_probe(void **state) {
    (void)state;
    const char *path = getenv("OARLOCK_CUDA_PLUGIN");
    void *plugin = path ? dlopen(path, RTLD_NOW) : NULL;
    probe = plugin ? dlsym(plugin, OLK_SIM_PROBE) : NULL;
    if (!probe)
        print_error("OARLOCK_CUDA_PLUGIN must name the simulator\n");
    return probe ? 0 : -1;
}

static void print_counts(void **state) {
    char **words = *state;
    step_count count = profile_step(words[1], strtoll(words[2], NULL, 10), strtoll(words[3], NULL, 10),
                                    strtoll(words[4], NULL, 10));
    printf("%-20s %8s %10s %10s\n", "kernel", "calls", "GB", "TFLOP");
    for (const kernel_count *own = count.of_kernel; own->name; own++)
        printf("%-20s %8.0f %10.1f %10.2f\n", own->name, own->calls, own->bytes / 1e9, own->flops / 1e12);
    printf("memory-bound kernels: %.1f GB\n", count.memory_bound_bytes / 1e9);
}

int main(int argc, char **argv) {
    const struct CMUnitTest printing[] = {cmocka_unit_test_prestate(print_counts, argv)};
    const struct CMUnitTest tests[] = {
        scratch_test(each_family_launches_few_kernels_and_waits_once),
        scratch_test(a_layer_has_one_matmul_for_qkv_and_one_for_gate_and_up),
        scratch_test(an_odd_vocabulary_leaves_only_its_last_classes_unaligned),
        scratch_test(memory_bound_kernels_make_no_needless_pass),
    };
    return argc == 5 ? cmocka_run_group_tests(printing, NULL, NULL)
                     : cmocka_run_group_tests(tests, find_probe, NULL);
}
