#include "train/layout/advice.h"

#include <inttypes.h>

#include "runtime/core/arithmetic.h"
#include "train/events.h"

#define MIN_IDLE_SHARE_TO_MENTION 0.2

/* Appends the divisors of `number` that are at most `most`, as in "1, 2 or 4". */
static void append_divisors(long_text *to, int64_t number, int64_t most) {
    int64_t last = olk_min_i64(most, number);
    while (last > 1 && number % last != 0)
        last--;
    text_append(to, "1");
    for (int64_t divisor = 2; divisor <= last; divisor++)
        if (number % divisor == 0)
            text_append(to, "%s%" PRId64, divisor == last ? " or " : ", ", divisor);
}

olk_status layout_check(const train_run *run, int ranks, olk_error *error) {
    const olk_parallel_config *parallel = &run->config.parallel;
    const model_facts *model = &run->model;
    int64_t group = (int64_t)parallel->tp * parallel->pp;
    long_text message = {""};
    if (parallel->pp > model->blocks)
        message_append(&message, "{pp} %d is more stages than the model's %s%s%s", parallel->pp,
                       format_counted(model->blocks, "block").text, model->block_list.text[0] ? ": " : "",
                       model->block_list.text);
    else if (ranks % group != 0)
        message_append(&message, "{tp} %d with {pp} %d needs a multiple of %s, and the job has %d",
                       parallel->tp, parallel->pp, format_counted(group, "rank").text, ranks);
    else
        return OLK_OK;

    text_append(&message, ".\n  These fit %s and this model:", format_counted(ranks, "rank").text);
    for (int tp = 1; tp <= ranks; tp++) {
        if (ranks % tp != 0)
            continue;
        message_append(&message, "\n    {tp} %d with {pp} ", tp);
        append_divisors(&message, ranks / tp, model->blocks);
    }
    return olk_error_set(error, OLK_ERROR_ARGUMENT, "%s", message.text);
}

long_text layout_as_options(olk_parallel_config parallel) {
    long_text options = {""};
    message_append(&options, "{tp} %d {pp} %d {zero} %d", parallel.tp, parallel.pp, parallel.zero);
    if (parallel.recompute)
        message_append(&options, " {recompute}");
    message_append(&options, " {micro_batch} %" PRId64, parallel.micro_batch);
    return options;
}

static memory_advice begin_advice(const train_run *run) {
    memory_advice advice = {.for_model = {"The model does not fit"}};
    text_append(&advice.for_step, "Even one %s at a time does not fit", run_sample_noun(run));
    return advice;
}

memory_advice layout_memory_advice(const train_run *run, const olk_job *job) {
    static const char *const higher_stages[] = {"{zero} 1, 2 or 3, ", "{zero} 2 or 3, ", "{zero} 3, ", ""};
    const olk_parallel_config *parallel = &run->config.parallel;
    bool is_data_parallel = olk_job_ranks(job, OLK_AXIS_DATA) > 1;
    long_text sharding =
        spell_options(is_data_parallel ? higher_stages[parallel->zero] : "more ranks with {zero} 3 or ");
    message_append(&sharding, "a larger {tp} or {pp}");

    memory_advice advice = begin_advice(run);
    text_append(&advice.for_model, ": try %s, or allow more memory", sharding.text);
    text_append(&advice.for_step, ": try %s%s%s, or allow more memory",
                spell_options(parallel->recompute ? "" : "{recompute}, ").text, sharding.text,
                spell_options(run_has_sequences(run) ? ", a lower {seq_len}" : "").text);
    return advice;
}

memory_advice layout_planned_advice(const train_run *run, const char *remedy) {
    memory_advice advice = begin_advice(run);
    text_append(&advice.for_model, ". %s", remedy);
    text_append(&advice.for_step, ". %s", remedy);
    return advice;
}

bool layout_lacks_heads(const train_run *run, int tp) {
    return run->model.kv_heads > 0 && tp > run->model.kv_heads;
}

static long_text say_idle_heads(const train_run *run, olk_parallel_config parallel, int ranks) {
    long_text text = {""}, sizes = {""};
    int64_t heads = run->model.kv_heads;
    if (!layout_lacks_heads(run, parallel.tp))
        return text;
    append_divisors(&sizes, ranks / parallel.pp, heads);
    message_append(&text, "{tp} %d leaves %s without attention heads, as the model has %s; {tp} %s would not",
                   parallel.tp, format_counted(parallel.tp - heads, "tensor-parallel rank").text,
                   format_counted(heads, "KV head").text, sizes.text);
    return text;
}

int64_t layout_idle_ranks(const train_run *run, olk_parallel_config parallel, int ranks) {
    return olk_max_i64(0, olk_parallel_dp(parallel, ranks) - run->config.batch) * parallel.tp * parallel.pp;
}

static long_text say_idle_replicas(const train_run *run, olk_parallel_config parallel, int ranks) {
    long_text text = {""};
    int64_t batch = run->config.batch, dp = olk_parallel_dp(parallel, ranks);
    int64_t even_batch = olk_round_up(batch, dp), idle_ranks = layout_idle_ranks(run, parallel, ranks);
    double idle_share = 1 - (double)batch / (double)even_batch;
    if (idle_ranks > 0)
        message_append(&text, "{batch} %" PRId64 " leaves %s of %s idle, with no %s", batch,
                       format_count(idle_ranks).text, format_counted(ranks, "rank").text,
                       run_sample_noun(run));
    else if (idle_share >= MIN_IDLE_SHARE_TO_MENTION)
        message_append(
            &text, "{batch} %" PRId64 " divides unevenly over %s, and leaves them idle %.0f%% of the time",
            batch, format_counted(dp, "data-parallel rank").text, 100 * idle_share);
    else
        return text;
    message_append(&text, "; {batch} %" PRId64 " would not", even_batch);
    return text;
}

static long_text say_idle_stages(const train_run *run, olk_parallel_config parallel, int ranks) {
    long_text text = {""}, remedy = {""};
    int64_t stages = parallel.pp, dp = olk_parallel_dp(parallel, ranks);
    int64_t local_batch = olk_divide_up(run->config.batch, dp);
    int64_t micro_batches = olk_divide_up(local_batch, parallel.micro_batch);
    if (micro_batches >= stages)
        return text;
    if (local_batch >= stages)
        message_append(&remedy, "{micro_batch} %" PRId64 " or less", (local_batch - 1) / (stages - 1));
    else
        message_append(&remedy, "{batch} %" PRId64 " or more with {micro_batch} 1", stages * dp);
    text_append(&text,
                "a step has %" PRId64 " micro-batch%s for %" PRId64
                " stages, so each is idle %.0f%% of the time; %s would fill the pipeline",
                micro_batches, micro_batches == 1 ? "" : "es", stages,
                100.0 * (double)(stages - 1) / (double)(micro_batches + stages - 1), remedy.text);
    return text;
}

idleness layout_idleness(const train_run *run, olk_parallel_config parallel, int ranks) {
    return (idleness){.along = {[OLK_AXIS_DATA] = say_idle_replicas(run, parallel, ranks),
                                [OLK_AXIS_TENSOR] = say_idle_heads(run, parallel, ranks),
                                [OLK_AXIS_PIPELINE] = say_idle_stages(run, parallel, ranks)}};
}

long_text layout_describe_blocks(const olk_model *model, int stage, const char *noun, int first, int count) {
    int lowest = count, highest = -1;
    for (int i = 0; i < count; i++) {
        if (olk_model_block_stage(model, first + i) != stage)
            continue;
        lowest = (int)olk_min_i64(lowest, i);
        highest = i;
    }
    long_text text = {""};
    if (lowest == highest)
        text_append(&text, "%s %d", noun, lowest);
    else if (lowest < highest)
        text_append(&text, "%ss %d to %d", noun, lowest, highest);
    return text;
}
