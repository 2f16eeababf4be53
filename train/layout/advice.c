#include "tools/cli/train/layout.h"

#include <inttypes.h>

#include "tools/cli/command.h"
#include "tools/cli/common/console.h"

#define MODEL_DOES_NOT_FIT "The model does not fit"
#define ROW_DOES_NOT_FIT "Even one row at a time does not fit"
#define LEAST_IDLE_SHARE_TO_MENTION 0.2

/* The embedding, each layer, and the output layer. */
static int64_t count_blocks(const olk_lm_info *model) {
    return model->layers + 2;
}

/* Appends the divisors of `number` that are at most `most`, as in "1, 2 or 4". */
static void append_divisors(long_text *to, int64_t number, int64_t most) {
    int64_t last = most < number ? most : number;
    while (last > 1 && number % last != 0)
        last--;
    for (int64_t divisor = 1; divisor <= last; divisor++)
        if (number % divisor == 0)
            text_append(to, "%s%" PRId64, divisor == 1 ? "" : divisor == last ? " or " : ", ", divisor);
}

olk_status layout_check(const train_options *options, const olk_lm_info *model, int ranks, olk_error *error) {
    int64_t blocks = count_blocks(model);
    long_text message = {""};
    if (options->pp > blocks)
        text_append(&message,
                    "--pp %" PRId64 " is more stages than the model's %" PRId64
                    " blocks: the embedding, %s and the output layer",
                    options->pp, blocks, format_counted(model->layers, "layer").text);
    else if (ranks % (options->tp * options->pp) != 0)
        text_append(&message,
                    "--tp %" PRId64 " with --pp %" PRId64 " needs a multiple of %s, and the job has %d",
                    options->tp, options->pp, format_counted(options->tp * options->pp, "rank").text, ranks);
    else
        return OLK_OK;

    text_append(&message, ".\n  These fit %s and this model:", format_counted(ranks, "rank").text);
    for (int tp = 1; tp <= ranks; tp++) {
        if (ranks % tp != 0)
            continue;
        text_append(&message, "\n    --tp %d with --pp ", tp);
        append_divisors(&message, ranks / tp, blocks);
    }
    return olk_error_set(error, OLK_ERROR_ARGUMENT, "%s", message.text);
}

memory_advice layout_memory_advice(const train_options *options, const olk_job *job) {
    static const char *const higher_stages[] = {"--zero 1, 2 or 3, ", "--zero 2 or 3, ", "--zero 3, ", ""};
    bool has_data_ranks = olk_job_ranks(job, OLK_AXIS_DATA) > 1;
    long_text sharding = {""};
    if (has_data_ranks)
        text_append(&sharding, "%sa larger --tp or --pp", higher_stages[options->zero]);
    else
        text_append(&sharding, "more ranks with --zero 3 or a larger --tp or --pp");

    memory_advice advice = {{""}, {""}};
    text_append(&advice.for_model, MODEL_DOES_NOT_FIT ": try %s, or allow more memory", sharding.text);
    text_append(&advice.for_step, ROW_DOES_NOT_FIT ": try %s%s, a lower --seq-len, or allow more memory",
                options->recompute ? "" : "--recompute, ", sharding.text);
    return advice;
}

memory_advice layout_planned_advice(const char *remedy) {
    memory_advice advice = {{""}, {""}};
    text_append(&advice.for_model, MODEL_DOES_NOT_FIT ". %s", remedy);
    text_append(&advice.for_step, ROW_DOES_NOT_FIT ". %s", remedy);
    return advice;
}

static long_text say_idle_heads(const parallel_shape *shape, const olk_lm_info *model) {
    long_text text = {""}, sizes = {""};
    if (shape->tp <= model->kv_heads)
        return text;
    append_divisors(&sizes, shape->tp * shape->data_ranks, model->kv_heads);
    text_append(&text,
                "--tp %" PRId64 " leaves %s without attention heads, as the model has %s; --tp %s would not",
                shape->tp, format_counted(shape->tp - model->kv_heads, "tensor rank").text,
                format_counted(model->kv_heads, "KV head").text, sizes.text);
    return text;
}

static int64_t largest_share(const parallel_shape *shape) {
    return (shape->batch + shape->data_ranks - 1) / shape->data_ranks;
}

int64_t layout_idle_ranks(const parallel_shape *shape) {
    return shape->batch < shape->data_ranks ? (shape->data_ranks - shape->batch) * shape->tp * shape->pp : 0;
}

static long_text say_idle_replicas(const parallel_shape *shape) {
    long_text text = {""};
    int64_t even_batch = largest_share(shape) * shape->data_ranks;
    double idle = 1 - (double)shape->batch / (double)even_batch;
    if (layout_idle_ranks(shape) > 0)
        text_append(&text, "--batch %" PRId64 " leaves %s of %s idle, with no sequence", shape->batch,
                    format_count(layout_idle_ranks(shape)).text,
                    format_counted(shape->data_ranks * shape->tp * shape->pp, "rank").text);
    else if (idle >= LEAST_IDLE_SHARE_TO_MENTION)
        text_append(&text,
                    "--batch %" PRId64 " divides unevenly over %s, and leaves them idle %.0f%% of the time",
                    shape->batch, format_counted(shape->data_ranks, "data-parallel rank").text, 100 * idle);
    else
        return text;
    text_append(&text, "; --batch %" PRId64 " would not", even_batch);
    return text;
}

static long_text say_idle_stages(const parallel_shape *shape) {
    long_text text = {""}, remedy = {""};
    int64_t share = largest_share(shape), stages = shape->pp;
    int64_t micro_batches = (share + shape->micro_batch - 1) / shape->micro_batch;
    if (micro_batches >= stages)
        return text;
    if (share >= stages)
        text_append(&remedy, "--micro-batch %" PRId64 " or less", (share - 1) / (stages - 1));
    else
        text_append(&remedy, "--batch %" PRId64 " or more with --micro-batch 1", stages * shape->data_ranks);
    text_append(&text,
                "a step has %" PRId64 " micro-batch%s for %" PRId64
                " stages, so each is idle %.0f%% of the time; %s would fill the pipeline",
                micro_batches, micro_batches == 1 ? "" : "es", stages,
                100.0 * (double)(stages - 1) / (double)(micro_batches + stages - 1), remedy.text);
    return text;
}

idleness layout_idleness(const parallel_shape *shape, const olk_lm_info *model) {
    return (idleness){{say_idle_replicas(shape), say_idle_heads(shape, model), say_idle_stages(shape)}};
}

void layout_warn(const train_options *options, const olk_lm_info *model, const olk_job *job) {
    parallel_shape shape = {olk_job_ranks(job, OLK_AXIS_DATA), options->tp, options->pp, options->batch,
                            options->micro_batch};
    idleness idle = layout_idleness(&shape, model);
    for (int axis = 0; axis < COUNT_OF(idle.along); axis++)
        if (idle.along[axis].text[0])
            console_note("warning: %s", idle.along[axis].text);
}

long_text layout_describe_stage(const olk_model *built, const olk_lm_info *model, int stage) {
    int first = 0, layers = 0;
    for (int layer = 0; layer < model->layers; layer++)
        if (olk_model_block_stage(built, layer + 1) == stage && layers++ == 0)
            first = layer;

    long_text parts = {""};
    if (olk_model_block_stage(built, 0) == stage)
        text_append(&parts, "the embedding%s", layers > 0 ? ", " : "");
    if (layers == 1)
        text_append(&parts, "layer %d", first);
    else if (layers > 1)
        text_append(&parts, "layers %d to %d", first, first + layers - 1);
    if (olk_model_block_stage(built, (int)count_blocks(model) - 1) == stage)
        text_append(&parts, "%sthe output layer", parts.text[0] ? ", " : "");
    return parts;
}
