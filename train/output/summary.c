#include "tools/cli/train/summary.h"

#include <inttypes.h>
#include <math.h>

#include "tools/cli/common/console.h"
#include "tools/cli/common/progress.h"
#include "tools/cli/train/defaults.h"
#include "tools/cli/train/inputs.h"
#include "tools/cli/train/stop.h"
#include "util/values.h"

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

static void print_records(const olk_dataset *data, int64_t seq_len) {
    olk_dataset_info info = reading_describe(data);
    ROW("", "%s, %s cut, %s; rows are %.1f%% full", format_counted(info.records, "record").text,
        format_count(info.cut_records).text, format_counted(info.targets, "target").text,
        100 * plan_tokens_in(data, 1) / (double)seq_len);
}

static void print_files(const char *heading, const path_list *files, const olk_dataset *data,
                        int64_t seq_len) {
    ROW(heading, "%s, %s, %s", format_counted(files->count, "file").text,
        format_counted(olk_dataset_tokens(data), "token").text,
        format_counted(olk_dataset_rows(data), "row").text);
    if (reading_describe(data).records > 0)
        print_records(data, seq_len);
    else if (reading_describe(data).remainder_rows > 0)
        ROW("", "%s; rows are %.1f%% full", format_counted(reading_describe(data).targets, "target").text,
            100 * plan_tokens_in(data, 1) / (double)seq_len);
    for (int i = 0; i < files->count && i < MOST_FILES_SHOWN; i++)
        ROW("", "%s", files->paths[i]);
    if (files->count > MOST_FILES_SHOWN)
        ROW("", "and %d more", files->count - MOST_FILES_SHOWN);
}

static void print_validation(const train_plan *plan) {
    const train_options *options = &plan->options;
    print_files("validation", &options->val_data, plan->val_data, options->seq_len);
    short_text tokens = format_counted(llround(plan_tokens_in(plan->val_data, plan->val_rows)), "token");
    if (options->eval_every > 0)
        ROW("", "%s of it at the start, every %s, and at the end", tokens.text,
            format_counted(options->eval_every, "step").text);
    else
        ROW("", "%s of it at the start and at the end", tokens.text);
}

static void print_chat(const train_plan *plan) {
    olk_chat_info chat = inputs_chat(plan);
    if (chat.format)
        ROW("chat", "%s, %s%s%s", chat.format,
            chat.new_template ? "not the model's own template" : "the model's own template",
            chat.date ? ", dated " : "", chat.date ? chat.date : "");
}

static void print_recipe(const train_plan *plan) {
    const train_options *options = &plan->options;
    double passes = (double)plan->total_rows / (double)olk_dataset_rows(plan->data);
    ROW("batch", "%s of %s, %s", format_counted(options->batch, "row").text,
        format_counted(options->seq_len, "token").text, options->no_shuffle ? "in order" : "shuffled");
    ROW("length", "%s, %s, %.3g %s", format_counted(options->steps, "step").text,
        format_counted(llround(plan_tokens_in(plan->data, plan->total_rows)), "token").text, passes,
        passes == 1 ? "pass" : "passes");
    short_text momentum = {""};
    if (options->momentum > 0)
        snprintf(momentum.text, sizeof momentum.text, ", momentum %g", options->momentum);
    ROW("optimizer", "%s%s, weight decay %g, clip %g, dropout %g, seed %" PRId64,
        optimizer_names[options->optimizer], momentum.text, options->weight_decay, options->clip,
        options->dropout, options->seed);
    ROW("schedule", "%s, lr %g, min-lr %g, warm-up %s", schedule_names[options->schedule], options->lr,
        options->min_lr, format_counted(options->warmup, "step").text);
}

static void print_layout(const train_plan *plan, const train_session *session) {
    const train_options *options = &plan->options;
    ROW("layout", "%s, zero %" PRId64 ", tp %" PRId64 ", pp %" PRId64 ", %s, micro-batch %s",
        format_counted(olk_job_ranks(session->job, OLK_AXIS_DATA), "data rank").text, options->zero,
        options->tp, options->pp, options->recompute ? "recompute" : "no recompute",
        format_counted(options->micro_batch, "row").text);
    for (int stage = 0; session->lm && options->pp > 1 && stage < options->pp; stage++)
        ROW("", "stage %d: %s", stage,
            layout_describe_stage(olk_lm_model(session->lm), &plan->model, stage).text);
}

static void print_machine(const train_options *options, const olk_job *job, const olk_job_info *info) {
    ROW("device", "%s (%s), %s%s, %s a rank", device_names[options->device], info->device_name,
        olk_dtype_name(options->dtype), options->deterministic ? ", deterministic" : "",
        format_counted(options->threads, "thread").text);
    ROW("job", "%s on %s, timeout %g s", format_counted(olk_job_ranks(job, OLK_AXIS_WORLD), "rank").text,
        format_counted(info->hosts, "host").text, options->timeout);
}

static void warn_of_lost_data(const char *option_name, const olk_dataset *data) {
    olk_dataset_info info = reading_describe(data);
    int count = olk_dataset_short_files(data);
    if (count > 0)
        console_note("warning: %s has %s with nothing to predict, and so never read", option_name,
                     format_counted(count, "file").text);
    if (info.idle_records > 0)
        console_note("warning: %s has %s with no target, and so never read", option_name,
                     format_counted(info.idle_records, "record").text);
    if (info.cut_records > 0)
        console_note(
            "warning: %s has %s too long for a row, and so loses %s (%.2g%%); all fit in --seq-len %" PRId64,
            option_name, format_counted(info.cut_records, "record").text,
            format_counted(info.lost_targets, "target").text,
            100 * (double)info.lost_targets / (double)(info.targets + info.lost_targets), info.longest_cut);
    reading_warn_of_dropped_bytes(option_name, info.dropped_bytes);
}

static void note_spelled_end(const train_plan *plan) {
    olk_chat_info chat = inputs_chat(plan);
    if (chat.format && chat.end_of_turn < 0)
        console_note(
            "note: the tokenizer has no token for %s, which ends a turn, so the export has it as a stop "
            "string: give transformers' generate the tokenizer, and llama.cpp that stop string",
            chat.end_text);
}

static void print_warnings(const train_plan *plan, const olk_job *job) {
    const train_options *options = &plan->options;
    console_warnings(olk_job_seating(job));
    inputs_print_unread(plan);
    warn_of_lost_data("--data", plan->data);
    warn_of_lost_data("--val-data", plan->val_data);
    if (plan->model.config_dropout && !plan->evaluates)
        console_note("warning: the config's dropout rates are not used; --dropout is %g", options->dropout);
    if (options->seq_len > plan->model.context)
        console_note("warning: --seq-len %" PRId64 " is beyond the model's context of %" PRId64,
                     options->seq_len, plan->model.context);
    if (plan->evaluates)
        return;
    note_spelled_end(plan);
    layout_warn(options, &plan->model, job);
    if (options->warmup > options->steps)
        console_note("warning: --warmup %" PRId64 " outlasts the run, so the rate never reaches %g",
                     options->warmup, options->lr);
}

void summary_print_plan(const train_plan *plan) {
    console_note("oarlock %s", olk_version());
    print_model(plan);
    print_files("data", &plan->options.data, plan->data, plan->options.seq_len);
    if (plan->val_data)
        print_validation(plan);
    print_chat(plan);
    if (plan->evaluates)
        ROW("rows", "of %s", format_counted(plan->options.seq_len, "token").text);
    else
        print_recipe(plan);
}

void summary_print_reference(const train_plan *plan) {
    const train_options *options = &plan->options;
    ROW("reference", "rank 0 alone on %s, %s, micro-batch %s, limit %s", device_names[options->device],
        olk_dtype_name(options->dtype), format_counted(options->micro_batch, "row").text,
        format_size(options->memory_limit).text);
}

static void print_saving(const train_options *options) {
    ROW("out", "%s, with the model in %s", options->out, olk_dtype_name(options->export_dtype));
    const char *best = options->val_data.count > 0 ? " and the best" : "";
    if (options->save_every == 0)
        ROW("saving", "a checkpoint only on stopping early%s", best);
    else
        ROW("saving", "every %s and at the end, keeping %" PRId64 "%s",
            (options->save_every == UNSET ? format_counted(SECONDS_BETWEEN_SAVES / 60, "minute")
                                          : format_counted(options->save_every, "step"))
                .text,
            options->keep, best);
    double seconds_left = stop_deadline(options) - clock_seconds();
    if (isfinite(seconds_left))
        ROW("", "stopping within %s", format_duration(fmax(0, seconds_left)).text);
    if (seconds_left < 0)
        console_note("warning: %s, so the run stops as soon as it has got a little further",
                     options->max_time > 0
                         ? "the start-up took all of --max-time"
                         : "the time in SLURM_JOB_END_TIME has passed (--max-time overrides it)");
}

void summary_print_session(const train_plan *plan, const train_session *session) {
    const train_options *options = &plan->options;
    olk_job_info info = OLK_JOB_INFO_INIT;
    olk_job_describe(session->job, &info);
    print_machine(options, session->job, &info);
    print_layout(plan, session);
    if (session->lm)
        ROW("memory", "at most %s a rank before activations, limit %s",
            format_size(session->resting_bytes).text, format_size(options->memory_limit).text);
    else
        ROW("memory", "limit %s", format_size(options->memory_limit).text);
    const olk_memory_split *split = &plan->estimate.split;
    if (plan->estimate.peak_bytes > 0)
        ROW("", "planned peak %s: weights %s, gradients %s, optimizer %s, activations %s",
            format_size(plan->estimate.peak_bytes).text, format_size(split->weights).text,
            format_size(split->gradients).text, format_size(split->optimizer).text,
            format_size(split->activations).text);
    if (plan_has_out(plan))
        print_saving(options);
    print_warnings(plan, session->job);
}
