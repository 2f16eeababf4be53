#include "tools/train/summary.h"

#include <inttypes.h>

#include "tools/console.h"
#include "tools/values.h"

#define ROW(heading, format, ...) console_note("  %-11s" format, heading, __VA_ARGS__)

/* A corpus may have thousands of files, and run.json lists them all. */
enum {
    MOST_FILES_SHOWN = 5
};

static void print_model(const train_plan *plan) {
    const olk_lm_info *model = &plan->model;
    ROW("model", "%s: %s, %s, %s weights", plan->options.model ? plan->options.model : "built-in",
        model->family, format_counted(model->parameters, "parameter").text,
        model->random_weights ? "random" : "loaded");
    ROW("", "%s, width %" PRId64 ", %s (%" PRId64 " KV), vocabulary %s, context %s, %s",
        format_counted(model->layers, "layer").text, model->width, format_counted(model->heads, "head").text,
        model->kv_heads, format_count(model->vocabulary).text, format_count(model->context).text,
        model->tied ? "tied" : "untied");
}

static void print_files(const char *heading, const path_list *files, const olk_dataset *data) {
    ROW(heading, "%s, %s, %s", format_counted(files->count, "file").text,
        format_counted(olk_dataset_tokens(data), "token").text,
        format_counted(olk_dataset_rows(data), "row").text);
    for (int i = 0; i < files->count && i < MOST_FILES_SHOWN; i++)
        ROW("", "%s", files->paths[i]);
    if (files->count > MOST_FILES_SHOWN)
        ROW("", "and %d more, listed in run.json", files->count - MOST_FILES_SHOWN);
}

static void print_validation(const train_plan *plan) {
    const train_options *options = &plan->options;
    print_files("validation", &options->val_data, plan->val_data);
    short_text tokens = format_counted(plan->val_rows * options->seq_len, "token");
    if (options->eval_every > 0)
        ROW("", "%s of it every %s, and at the end", tokens.text,
            format_counted(options->eval_every, "step").text);
    else
        ROW("", "%s of it at the end", tokens.text);
}

static void print_recipe(const train_plan *plan) {
    const train_options *options = &plan->options;
    double passes = (double)plan->total_rows / (double)olk_dataset_rows(plan->data);
    ROW("batch", "%s of %s, %s", format_counted(options->batch, "row").text,
        format_counted(options->seq_len, "token").text, options->no_shuffle ? "in order" : "shuffled");
    ROW("length", "%s, %s, %.3g %s", format_counted(options->steps, "step").text,
        format_counted(plan->total_rows * options->seq_len, "token").text, passes,
        passes == 1 ? "pass" : "passes");
    ROW("optimizer", "%s, weight decay %g, clip %g, dropout %g, seed %" PRId64,
        optimizer_names[options->optimizer], options->weight_decay, options->clip, options->dropout,
        options->seed);
    ROW("schedule", "%s, lr %g, min-lr %g, warm-up %s", schedule_names[options->schedule], options->lr,
        options->min_lr, format_counted(options->warmup, "step").text);
}

static void print_machine(const train_options *options, const olk_job *job, const olk_job_info *info) {
    olk_memory_info memory = OLK_MEMORY_INFO_INIT;
    olk_job_memory(job, &memory);
    ROW("device", "%s (%s), %s%s, %s a rank", device_names[options->device], info->device_name,
        olk_dtype_name(options->dtype), options->deterministic ? ", deterministic" : "",
        format_counted(options->threads, "thread").text);
    ROW("layout", "data parallel, %s on %s, micro-batch %s, timeout %g s",
        format_counted(olk_job_ranks(job, OLK_AXIS_WORLD), "rank").text,
        format_counted(info->hosts, "host").text, format_counted(options->micro_batch, "row").text,
        options->timeout);
    ROW("memory", "%s a rank before activations, limit %s", format_size(memory.in_use).text,
        format_size(memory.limit).text);
}

static void warn_of_short_files(const char *option_name, const olk_dataset *data) {
    int count = olk_dataset_short_files(data);
    if (count > 0)
        console_note("warning: %s has %s too short for one row, and so never read", option_name,
                     format_counted(count, "file").text);
}

static void print_warnings(const train_plan *plan, const olk_job *job, const olk_job_info *info) {
    const train_options *options = &plan->options;
    int ranks = olk_job_ranks(job, OLK_AXIS_DATA);
    if (info->warning[0])
        console_note("warning: %s", info->warning);
    warn_of_short_files("--data", plan->data);
    warn_of_short_files("--val-data", plan->val_data);
    if (plan->model.config_dropout)
        console_note("warning: the config's dropout rates are not used; --dropout is %g", options->dropout);
    if (options->seq_len > plan->model.context)
        console_note("warning: --seq-len %" PRId64 " is beyond the model's context of %" PRId64,
                     options->seq_len, plan->model.context);
    if (options->batch < ranks)
        console_note("warning: --batch %" PRId64 " leaves %" PRId64 " of %d ranks with no rows",
                     options->batch, ranks - options->batch, ranks);
    if (options->warmup > options->steps)
        console_note("warning: --warmup %" PRId64 " outlasts the run, so the rate never reaches %g",
                     options->warmup, options->lr);
}

void summary_print(const train_plan *plan, const olk_job *job) {
    olk_job_info info = OLK_JOB_INFO_INIT;
    olk_job_describe(job, &info);
    console_note("oarlock %s", olk_version());
    print_model(plan);
    print_files("data", &plan->options.data, plan->data);
    if (plan->val_data)
        print_validation(plan);
    print_recipe(plan);
    print_machine(&plan->options, job, &info);
    ROW("out", "%s, with the model in %s", plan->options.out, olk_dtype_name(plan->options.export_dtype));
    print_warnings(plan, job, &info);
}
