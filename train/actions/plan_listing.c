#include "train/actions/plan_listing.h"

#include <inttypes.h>
#include <stdio.h>

#include "runtime/core/arithmetic.h"
#include "runtime/core/error.h"
#include "train/events.h"
#include "train/layout/advice.h"
#include "util/gpu.h"
#include "util/json.h"

#define HEADING(heading, format, ...) log_result("%-12s" format, heading, __VA_ARGS__)

static bool has_named_gpu(const plan_listing *list) {
    return list->step->run->config.gpu != NULL;
}

static bool has_memory_limit(const plan_listing *list) {
    return list->step->run->config.memory_limit != UNSET;
}

static olk_planned_layout layout_at(const plan_listing *list, int index) {
    return workload_ranked_layout(list->step, list->plan, index);
}

static double tokens_per_s(const plan_listing *list, const olk_planned_layout *layout) {
    const train_options *options = &list->step->run->config;
    return (double)options->batch * (double)run_sample_length(list->step->run) / layout->step_seconds;
}

/* As `oarlock report` counts it; 0 if the hardware's peak is not known. */
static double mfu(const plan_listing *list, const olk_planned_layout *layout) {
    const train_run *run = list->step->run;
    double peak = gpu_peak_flops(&list->step->hardware, run->config.dtype) * list->step->options.ranks;
    return peak > 0 ? tokens_per_s(list, layout) * run->model.flops_per_token / peak : 0;
}

/* 0 if the run has no length. */
static double run_seconds(const plan_listing *list, const olk_planned_layout *layout) {
    const train_run *run = list->step->run;
    return layout->step_seconds * (double)run->total_samples / (double)run->config.batch;
}

static int dp_of(const plan_listing *list, const olk_planned_layout *layout) {
    return olk_parallel_dp(olk_parallel_from_layout(layout), list->step->options.ranks);
}

static idleness idleness_at(const plan_listing *list, int index) {
    olk_planned_layout layout = layout_at(list, index);
    return layout_idleness(list->step->run, olk_parallel_from_layout(&layout), list->step->options.ranks);
}

static int count_hosts(const plan_listing *list) {
    return (int)olk_divide_up(list->step->options.ranks, list->step->hardware.ranks_per_host);
}

/* Where each number behind the plan comes from. */
typedef struct sources {
    long_text measured, data_sheet, assumed;
} sources;

static long_text *next_in(long_text *items) {
    if (items->text[0])
        text_append(items, "; ");
    return items;
}

static sources sources_of(const plan_listing *list) {
    const olk_hardware *hardware = &list->step->hardware;
    olk_dtype dtype = list->step->run->config.dtype;
    sources from = {{""}, {""}, {""}};
    long_text *nominal = hardware->from_data_sheet ? &from.data_sheet : &from.assumed;
    if (!has_named_gpu(list) && olk_plan_count(list->plan) > 0)
        text_append(next_in(&from.measured), "the speed of matmuls, attention and memory");
    if (!has_named_gpu(list) && !has_memory_limit(list))
        text_append(next_in(&from.measured), "the free memory");
    if (count_hosts(list) > 1 && list->step->run->config.network == UNSET)
        message_append(next_in(&from.assumed), "a network of %.10g Gb/s a host, which {network} sets",
                       hardware->network_rate * 8 / 1e9);
    if (has_named_gpu(list)) {
        text_append(next_in(nominal), "%s of memory at %.3g TB/s; %.7g TFLOP/s in %s",
                    format_size(hardware->device_memory).text, hardware->memory_rate / 1e12,
                    (dtype == OLK_BF16 ? hardware->bf16_rate : hardware->f32_rate) / 1e12,
                    olk_dtype_name(dtype));
        text_append(next_in(&from.assumed),
                    "the shares of those rates that kernels and NCCL reach, which no GPU has confirmed");
    }
    if (list->step->options.ranks > 1 && hardware->ranks_per_host > 1)
        text_append(next_in(nominal), "%.7g GB/s each way between the ranks of a host",
                    hardware->link_rate / 1e9);
    return from;
}

static void log_heading(const plan_listing *list) {
    const train_run *run = list->step->run;
    const train_options *options = &run->config;
    const olk_hardware *hardware = &list->step->hardware;
    HEADING("model", "%s: %s, %s", run->model.name, run->model.family,
            format_counted(run->model.parameters, "parameter").text);
    long_text batch = {""};
    text_append(&batch, "%s", run_format_samples(run, options->batch).text);
    if (run_has_sequences(run))
        text_append(&batch, " of %s", format_counted(options->seq_len, "token").text);
    HEADING("step", "%s, %s, %s", batch.text, olk_dtype_name(options->dtype),
            optimizer_names[options->optimizer]);
    if (run->total_samples > 0)
        HEADING("run", "%s, %s", format_counted(options->steps, "step").text,
                format_counted(run->total_samples * run_sample_length(run),
                               run_has_sequences(run) ? "token" : "sample")
                    .text);
    else
        HEADING("run", "%s", spell_options("of no known length: {steps} or {data} gives its time").text);
    HEADING("machine", "%s on %s: %s%s%s", format_counted(list->step->options.ranks, "rank").text,
            format_counted(count_hosts(list), "host").text, hardware->name,
            hardware->device == OLK_DEVICE_CPU ? ", " : "",
            hardware->device == OLK_DEVICE_CPU ? format_counted(hardware->threads, "thread").text : "");
    long_text reserve = {""};
    if (has_named_gpu(list) && !has_memory_limit(list))
        text_append(&reserve, ", after a reserve of %s for CUDA and NCCL and a margin of %s",
                    format_size(OLK_GPU_RESERVE).text,
                    format_size(hardware->device_memory - OLK_GPU_RESERVE - hardware->memory).text);
    HEADING("memory", "%s a rank for tensors%s", format_size(hardware->memory).text, reserve.text);
    sources from = sources_of(list);
    HEADING("measured", "%s", from.measured.text[0] ? from.measured.text : "nothing");
    if (from.data_sheet.text[0])
        HEADING("data sheet", "%s", from.data_sheet.text);
    if (from.assumed.text[0])
        HEADING("assumed", "%s", from.assumed.text);
}

static short_text format_mfu(double share) {
    short_text text = {"-"};
    if (share > 0)
        snprintf(text.text, sizeof text.text, "%.1f%%", 100 * share);
    return text;
}

static short_text format_run_time(double seconds) {
    const double day = 24 * 3600;
    short_text text = {"-"};
    if (seconds >= 2 * day)
        snprintf(text.text, sizeof text.text, "%.1f days", seconds / day);
    else if (seconds > 0)
        text = format_duration(seconds);
    return text;
}

static void log_row(const plan_listing *list, int index) {
    olk_planned_layout layout = layout_at(list, index);
    const olk_memory_split *split = &layout.split;
    log_result("%3d %3d %3d %5d %4d %-9s %5" PRId64 " %10s %10s %10s %11s %10s %9.3g s %11s %6s %11s",
               index + 1, layout.tensor_ranks, layout.pipeline_ranks, dp_of(list, &layout), layout.zero,
               layout.recompute ? "yes" : "no", layout.micro_rows, format_size(split->weights).text,
               format_size(split->gradients).text, format_size(split->optimizer).text,
               format_size(split->activations).text, format_size(layout.peak_bytes).text, layout.step_seconds,
               format_count((int64_t)tokens_per_s(list, &layout)).text, format_mfu(mfu(list, &layout)).text,
               format_run_time(run_seconds(list, &layout)).text);
}

/* Each warning once, after the numbers of the layouts that have it. Returns false if memory ran out. */
static bool log_idleness(const plan_listing *list, int shown) {
    json_t *layouts_by_warning = json_object(), *layouts;
    bool complete = true;
    for (int i = 0; i < shown; i++) {
        idleness idle = idleness_at(list, i);
        for (int axis = 0; axis < COUNT_OF(idle.along); axis++) {
            const char *warning = idle.along[axis].text;
            const char *earlier = json_string_value(json_object_get(layouts_by_warning, warning));
            if (!warning[0])
                continue;
            json_t *numbers = earlier ? json_sprintf("%s, %d", earlier, i + 1) : json_sprintf("%d", i + 1);
            if (json_object_set_new(layouts_by_warning, warning, numbers) != 0)
                complete = false;
        }
    }
    if (json_object_size(layouts_by_warning) > 0)
        log_result("%s", "");
    const char *warning;
    json_object_foreach(layouts_by_warning, warning, layouts)
        log_result("In %s: %s.", json_string_value(layouts), warning);
    json_decref(layouts_by_warning);
    return complete;
}

/* Returns false if memory ran out. */
static bool log_table(const plan_listing *list) {
    log_heading(list);
    int count = olk_plan_count(list->plan), shown = (int)olk_min_i64(count, list->step->run->config.top);
    if (count == 0) {
        log_result("\nNo layout fits: %s.", list->remedy.text);
        return true;
    }
    log_result("\n%3s %3s %3s %5s %4s %-9s %5s %10s %10s %10s %11s %10s %11s %11s %6s %11s", "", "tp", "pp",
               "dp", "zero", "recompute", "micro", "weights", "gradients", "optimizer", "activations", "peak",
               "step", "tokens/s", "MFU", "run");
    for (int i = 0; i < shown; i++)
        log_row(list, i);
    if (shown < count)
        log_result("    and %d more, which {top} %d shows", count - shown, count);
    if (!log_idleness(list, shown))
        return false;
    if (list->batch_hint.text[0])
        log_result("\n%s", list->batch_hint.text);
    return true;
}

static json_t *positive_or_null(double value) {
    return value > 0 ? json_real(value) : json_null();
}

static json_t *warnings_to_json(const plan_listing *list, int index) {
    idleness idle = idleness_at(list, index);
    json_t *warnings = json_array();
    for (int axis = 0; axis < COUNT_OF(idle.along); axis++)
        if (idle.along[axis].text[0])
            json_array_append_new(warnings, json_string(idle.along[axis].text));
    return warnings;
}

static json_t *layout_to_json(const plan_listing *list, int index) {
    olk_planned_layout layout = layout_at(list, index);
    const olk_memory_split *split = &layout.split;
    return json_pack("{si si si si sI sb sI sf sf so so s{sI sI sI sI} sI so so}", "tp", layout.tensor_ranks,
                     "pp", layout.pipeline_ranks, "data_ranks", dp_of(list, &layout), "zero", layout.zero,
                     "micro_batch", (json_int_t)layout.micro_rows, "recompute", layout.recompute,
                     "peak_bytes", (json_int_t)layout.peak_bytes, "step_seconds", layout.step_seconds,
                     "tokens_per_s", tokens_per_s(list, &layout), "mfu", positive_or_null(mfu(list, &layout)),
                     "run_seconds", positive_or_null(run_seconds(list, &layout)), "memory", "weights",
                     (json_int_t)split->weights, "gradients", (json_int_t)split->gradients, "optimizer",
                     (json_int_t)split->optimizer, "activations", (json_int_t)split->activations,
                     "idle_ranks",
                     (json_int_t)layout_idle_ranks(list->step->run, olk_parallel_from_layout(&layout),
                                                   list->step->options.ranks),
                     "warnings", warnings_to_json(list, index), "options",
                     json_string(layout_as_options(olk_parallel_from_layout(&layout)).text));
}

static json_t *text_or_null(const long_text *text) {
    return json_from_bytes(text->text[0] ? text->text : NULL);
}

static json_t *describe_plan(const plan_listing *list) {
    const train_options *options = &list->step->run->config;
    const olk_hardware *hardware = &list->step->hardware;
    json_t *layouts = json_array();
    bool complete = true;
    for (int i = 0; i < olk_plan_count(list->plan) && complete; i++)
        complete = json_array_append_new(layouts, layout_to_json(list, i)) == 0;
    sources from = sources_of(list);
    json_t *result = json_pack(
        "{si si so ss sI sI so sI sI so so so so so}", "ranks", list->step->options.ranks, "hosts",
        count_hosts(list), "device", json_from_bytes(hardware->name), "dtype", olk_dtype_name(options->dtype),
        "batch", (json_int_t)options->batch, "seq_len", (json_int_t)run_sample_length(list->step->run),
        "steps", list->step->run->total_samples > 0 ? json_integer(options->steps) : json_null(),
        "memory_limit", (json_int_t)hardware->memory, "reserve_bytes",
        (json_int_t)(has_named_gpu(list) && !has_memory_limit(list) ? OLK_GPU_RESERVE : 0), "measured",
        text_or_null(&from.measured), "data_sheet", text_or_null(&from.data_sheet), "assumed",
        text_or_null(&from.assumed), "ranks_needed",
        list->ranks_needed ? json_integer(list->ranks_needed) : json_null(), "layouts", layouts);
    if (!complete) {
        json_decref(result);
        return NULL;
    }
    return json_merge(result,
                      json_pack("{ss so so}", "device_kind", device_names[hardware->device], "remedy",
                                text_or_null(&list->remedy), "batch_hint", text_or_null(&list->batch_hint)));
}

olk_status listing_report(const plan_listing *list, olk_error *error) {
    if (!log_table(list))
        return olk_error_no_host_memory(error);
    return trainer_keep_details(list->step->run->trainer, describe_plan(list), error);
}
