#include "tools/cli/bench/ops.h"

#include <math.h>
#include <stdlib.h>

#include "runtime/core/arithmetic.h"
#include "tools/cli/bench/ops_output.h"
#include "tools/cli/common/benchmark_job.h"
#include "tools/cli/common/console.h"
#include "tools/cli/common/failure.h"
#include "tools/cli/common/option_parser.h"
#include "tools/cli/common/startup.h"
#include "util/json.h"
#include "util/values.h"

#define USUAL_SEQ_LEN 1024
#define TOKENS_ON_CPU 1024
#define TOKENS_ON_CUDA 16384
#define MOST_SIZE 1e8 /* of the micro-batch or the sequence length, as in train */
#define ALL_FAST_DTYPES (-1)

/* One of each family of layers, which between them launch all of training's kernels. */
static const struct {
    const char *name, *config;
} usual_models[] = {
    {"Llama 32M", "{\"model_type\": \"llama\", \"vocab_size\": 16384, \"hidden_size\": 512,"
                  " \"intermediate_size\": 1408, \"num_hidden_layers\": 8, \"num_attention_heads\": 8,"
                  " \"num_key_value_heads\": 4, \"max_position_embeddings\": 256,"
                  " \"tie_word_embeddings\": true}"},
    {"GPT-2 124M", "{\"model_type\": \"gpt2\", \"vocab_size\": 50257, \"n_embd\": 768, \"n_layer\": 12,"
                   " \"n_head\": 12, \"n_positions\": 1024}"},
};

typedef struct benchmark {
    char *folder;
    int64_t seq_len, micro_batch, layers, steps, threads, memory_limit;
    int dtype;  /* an olk_dtype, or ALL_FAST_DTYPES */
    int device; /* an olk_device_kind */
    double timeout;
    bool as_json;

    profiled_model models[COUNT_OF(usual_models)];
    int model_count;
    olk_job *job;
    olk_job_info info;
    json_t *json_steps, *json_rows;
} benchmark;

static olk_status read_options(benchmark *to, int count, const char **words, bool *helped, olk_error *error) {
    static const char *const devices[] = {"auto", "cpu", "cuda", NULL};
    static const char *const dtypes[] = {"f32", "bf16", NULL};
    const option table[] = {
        {"model", "DIR", "a Hugging Face folder, for its shapes (default: a Llama of 32M, and GPT-2 124M)",
         .path = &to->folder},
        {"seq-len", "T", "the sequence length, in tokens (default: the model's context, at most 1024)",
         .integer = &to->seq_len, .least = 1, .most = MOST_SIZE},
        {"micro-batch", "N", "sequences on each rank (default: about 1024 tokens on cpu, and 16384 on cuda)",
         .integer = &to->micro_batch, .least = 1, .most = MOST_SIZE},
        {"layers", "N", "the most layers to build; the rest are taken to be as fast (default: 2)",
         .integer = &to->layers, .least = 2},
        {"steps", "N", "timed steps, after one that is not (default: 2)", .integer = &to->steps, .least = 1,
         .most = 1000},
        {"dtype", "NAME", "f32 or bf16 (default: f32, and bf16 too where the hardware has it)",
         .choice = &to->dtype, .choices = dtypes},
        {"device", "NAME", "auto (default), cpu or cuda", .choice = &to->device, .choices = devices},
        {"threads", "N", "cpu threads of a rank (default: its share of the cores)", .integer = &to->threads,
         .least = 1, .most = 4096},
        {"memory-limit", "SIZE", "tensor memory of a rank (default: what is free, less a margin)",
         .bytes = &to->memory_limit},
        {"json", NULL, "print one JSON object", .flag = &to->as_json},
        timeout_option(&to->timeout),
    };
    return options_parse(table, COUNT_OF(table), "[mpirun -np RANKS] oarlock bench ops [OPTION...]", count,
                         words, helped, error);
}

static olk_status open_model(const benchmark *run, int index, profiled_model *model, olk_error *error) {
    model->name = run->folder ? run->folder : usual_models[index].name;
    olk_status status;
    if (run->folder)
        status = profiled_model_open_folder(model, run->folder, run->layers, error);
    else
        status = profiled_model_open_config(model, usual_models[index].config, run->layers, error);
    if (status != OLK_OK)
        return status;
    int64_t context = model->full.context;
    model->seq_len = run->seq_len ? run->seq_len : olk_min_i64(context, USUAL_SEQ_LEN);
    if (model->full.context_is_limit && model->seq_len > context)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "--seq-len is %s, and %s has only %s",
                             format_count(model->seq_len).text, model->name,
                             format_counted(context, "position").text);
    return OLK_OK;
}

/* A folder may be there for some ranks only, so all ranks check it before any goes on. */
static exit_status open_models(benchmark *run, world place) {
    olk_error failure, error;
    olk_job *preflight = startup_begin(run->timeout, &error);
    if (!preflight)
        return report_start_failure(place, &error);
    run->model_count = run->folder ? 1 : COUNT_OF(usual_models);
    bool opened = true;
    for (int i = 0; opened && i < run->model_count; i++)
        opened = open_model(run, i, &run->models[i], &failure) == OLK_OK;
    exit_status status =
        startup_agree(preflight, &(startup_findings){.failure = opened ? NULL : &failure}, &error);
    return status == STATUS_JOB_FAILED ? report_failure(place, &error) : status;
}

static void run_model(benchmark *run, profiled_model *model, olk_dtype dtype, double bandwidth) {
    int64_t tokens = run->info.device == OLK_DEVICE_CUDA ? TOKENS_ON_CUDA : TOKENS_ON_CPU;
    model->micro_batch = run->micro_batch ? run->micro_batch : olk_divide_up(tokens, model->seq_len);
    /* Both before and after each model, since a machine's speed drifts. */
    ops_result result = {model, dtype, .limits = {measure_matmul_rate(run->job, dtype), bandwidth}};
    result.profile = profiled_model_profile(model, run->job, dtype, run->steps);
    result.limits.flops_per_s = fmax(result.limits.flops_per_s, measure_matmul_rate(run->job, dtype));
    bool timed = olk_barrier(run->job, OLK_AXIS_WORLD) == OLK_OK;
    if (timed && !run->as_json)
        ops_print(&result);
    else if (timed && !ops_append_json(&result, run->json_steps, run->json_rows))
        benchmark_raise_no_memory(run->job);
    free(result.profile.table.rows);
}

static void print_json(const benchmark *run, int ranks) {
    json_t *result =
        json_pack("{si si so sO sO}", "ranks", ranks, "threads", run->info.threads, "device",
                  json_from_bytes(run->info.device_name), "steps", run->json_steps, "rows", run->json_rows);
    console_json(result);
}

static void run_all(benchmark *run, int ranks) {
    olk_job_describe(run->job, &run->info);
    if (run->info.warning[0])
        console_note("warning: %s", run->info.warning);
    long_text workers = {""};
    text_append(&workers, "%s", format_counted(ranks, "rank").text);
    if (run->info.device == OLK_DEVICE_CPU)
        text_append(&workers, " of %s", format_counted(run->info.threads, "thread").text);
    if (!run->as_json)
        console_result("%s, %s; rank 0's kernels in one step, as the mean of %s", run->info.device_name,
                       workers.text, format_count(run->steps).text);
    double bandwidth = measure_bandwidth(run->job);
    for (int dtype = OLK_F32; dtype <= OLK_BF16; dtype++) {
        bool is_fast = dtype == OLK_F32 || run->info.fast_bf16;
        if (run->dtype == ALL_FAST_DTYPES ? !is_fast : dtype != run->dtype)
            continue;
        for (int i = 0; i < run->model_count && olk_job_status(run->job) == OLK_OK; i++)
            run_model(run, &run->models[i], dtype, bandwidth);
    }
    if (run->as_json && olk_job_status(run->job) == OLK_OK)
        print_json(run, ranks);
}

static exit_status run_job(benchmark *run, world place) {
    olk_job_options options = OLK_JOB_OPTIONS_INIT;
    options.device = run->device;
    options.threads = (int)run->threads;
    options.memory_limit = run->memory_limit;
    options.timeout = run->timeout;
    olk_error error;
    run->job = olk_job_create(&options, &error);
    if (!run->job)
        return report_start_failure(place, &error);
    run->json_steps = json_array();
    run->json_rows = json_array();
    run_all(run, place.ranks);
    json_decref(run->json_steps);
    json_decref(run->json_rows);
    bool lacks_memory = olk_job_status(run->job) == OLK_ERROR_OUT_OF_MEMORY;
    exit_status status = benchmark_job_end(place, run->job);
    if (lacks_memory)
        console_note("  lower --micro-batch, --seq-len or --layers");
    return status;
}

exit_status bench_ops(world place, int count, const char **words) {
    benchmark run = {.layers = 2, .steps = 2, .dtype = ALL_FAST_DTYPES, .info = OLK_JOB_INFO_INIT};
    olk_error error;
    bool helped = false;
    exit_status status = STATUS_DONE;
    if (read_options(&run, count, words, &helped, &error) != OLK_OK) {
        console_note("oarlock: %s", error.message);
        status = STATUS_BAD_INPUT;
    } else if (!helped) {
        status = open_models(&run, place);
        if (status == STATUS_DONE)
            status = run_job(&run, place);
    }
    for (int i = 0; i < run.model_count; i++)
        profiled_model_close(&run.models[i]);
    free(run.folder);
    return status;
}
