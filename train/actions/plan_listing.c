#include "tools/cli/plan/listing.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "tools/cli/common/console.h"
#include "tools/cli/common/shell.h"
#include "tools/cli/train/observer.h"
#include "util/gpu.h"

#define ROW(heading, format, ...) console_result("%-12s" format, heading, __VA_ARGS__)

/* How many words to leave out of train's command from this one on: the planner's own options, those that it
 * spells out itself, and a GPU that train will know by its name. */
static int words_to_drop(const char *word, const train_options *options) {
    const char *const with_values[] = {
        "ranks", "gpus-per-host", "network", "top",     "layout", "tp",    "pp",
        "zero",  "micro-batch",   "batch",   "seq-len", "device", "dtype", "gpu"};
    int count = COUNT_OF(with_values) - (options->gpu && !gpu_is_known(options->gpu));
    if (strcmp(word, "--json") == 0 || strcmp(word, "--recompute") == 0)
        return 1;
    size_t length = strcspn(word, "=");
    for (int i = 0; strncmp(word, "--", 2) == 0 && i < count; i++)
        if (length == 2 + strlen(with_values[i]) && strncmp(word + 2, with_values[i], length - 2) == 0)
            return word[length] ? 1 : 2;
    return 0;
}

/* Which the caller frees; or NULL. */
static char *command_for(const listing *list, const olk_planned_layout *layout) {
    const train_options *options = &list->step->plan->options;
    char *text = NULL;
    size_t bytes;
    FILE *to = open_memstream(&text, &bytes);
    if (!to)
        return NULL;
    shell_word word;
    fprintf(to, "mpirun -np %d --bind-to none %s train", list->step->options.ranks,
            shell_quote(program_invocation_name, &word));
    for (int i = 1, dropped; i < list->word_count; i += dropped ? dropped : 1)
        if (!(dropped = words_to_drop(list->words[i], options)))
            fprintf(to, " %s", shell_quote(list->words[i], &word));
    fprintf(to, "%s --device %s --dtype %s --seq-len %" PRId64 " --batch %" PRId64 " %s",
            options->data.count ? "" : " --data FILE", device_names[list->step->hardware.device],
            olk_dtype_name(options->dtype), options->seq_len, options->batch,
            workload_layout_flags(layout).text);
    if (fclose(to) == 0)
        return text;
    free(text);
    return NULL;
}

static olk_planned_layout layout_at(const listing *list, int index) {
    return workload_ranked_layout(list->step, list->plan, index);
}

static double tokens_per_s(const listing *list, const olk_planned_layout *layout) {
    const train_options *options = &list->step->plan->options;
    return (double)options->batch * (double)options->seq_len / layout->step_seconds;
}

/* As `oarlock report` counts it; 0 if the hardware's peak is not known. */
static double mfu(const listing *list, const olk_planned_layout *layout) {
    const train_plan *plan = list->step->plan;
    double peak = gpu_peak_flops(&list->step->hardware, plan->options.dtype) * list->step->options.ranks;
    return peak > 0 ? tokens_per_s(list, layout) * observer_flops_per_token(plan) / peak : 0;
}

/* 0 if the run has no length. */
static double run_seconds(const listing *list, const olk_planned_layout *layout) {
    const train_plan *plan = list->step->plan;
    return layout->step_seconds * (double)plan->total_rows / (double)plan->options.batch;
}

static int data_ranks(const listing *list, const olk_planned_layout *layout) {
    return list->step->options.ranks / layout->tensor_ranks / layout->pipeline_ranks;
}

static parallel_shape shape_of(const listing *list, const olk_planned_layout *layout) {
    return (parallel_shape){data_ranks(list, layout), layout->tensor_ranks, layout->pipeline_ranks,
                            list->step->plan->options.batch, layout->micro_rows};
}

static idleness idleness_at(const listing *list, int index) {
    olk_planned_layout layout = layout_at(list, index);
    parallel_shape shape = shape_of(list, &layout);
    return layout_idleness(&shape, &list->step->plan->model);
}

static int count_hosts(const listing *list) {
    return (list->step->options.ranks - 1) / list->step->hardware.ranks_per_host + 1;
}

/* Where each figure behind the plan comes from. */
typedef struct sources {
    long_text measured, data_sheet, assumed;
} sources;

static long_text *next_in(long_text *figures) {
    if (figures->text[0])
        text_append(figures, "; ");
    return figures;
}

static sources sources_of(const listing *list) {
    const olk_hardware *hardware = &list->step->hardware;
    olk_dtype dtype = list->step->plan->options.dtype;
    sources from = {{""}, {""}, {""}};
    long_text *nominal = hardware->from_data_sheet ? &from.data_sheet : &from.assumed;
    if (!list->named_gpu && olk_plan_count(list->plan) > 0)
        text_append(next_in(&from.measured), "the speed of matmuls, attention and memory");
    if (!list->named_gpu && !list->memory_given)
        text_append(next_in(&from.measured), "the free memory");
    if (count_hosts(list) > 1 && !list->network_given)
        text_append(next_in(&from.assumed), "a network of %.10g Gb/s a host, which --network sets",
                    hardware->network_rate * 8 / 1e9);
    if (list->named_gpu) {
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

static void print_heading(const listing *list) {
    const train_plan *plan = list->step->plan;
    const train_options *options = &plan->options;
    const olk_hardware *hardware = &list->step->hardware;
    ROW("model", "%s: %s, %s", options->model ? options->model : "built-in", plan->model.family,
        format_counted(plan->model.parameters, "parameter").text);
    ROW("step", "%s of %s, %s, %s", format_counted(options->batch, "row").text,
        format_counted(options->seq_len, "token").text, olk_dtype_name(options->dtype),
        optimizer_names[options->optimizer]);
    if (plan->total_rows > 0)
        ROW("run", "%s, %s", format_counted(options->steps, "step").text,
            format_counted(plan->total_rows * options->seq_len, "token").text);
    else
        ROW("run", "%s", "of no known length: --steps or --data gives its time");
    ROW("machine", "%s on %s: %s%s%s", format_counted(list->step->options.ranks, "rank").text,
        format_counted(count_hosts(list), "host").text, hardware->name,
        hardware->device == OLK_DEVICE_CPU ? ", " : "",
        hardware->device == OLK_DEVICE_CPU ? format_counted(hardware->threads, "thread").text : "");
    long_text reserve = {""};
    if (list->named_gpu && !list->memory_given)
        text_append(&reserve, ", after a reserve of %s for CUDA and NCCL and a margin of %s",
                    format_size(OLK_GPU_RESERVE).text,
                    format_size(hardware->device_memory - OLK_GPU_RESERVE - hardware->memory).text);
    ROW("memory", "%s a rank for tensors%s", format_size(hardware->memory).text, reserve.text);
    sources from = sources_of(list);
    ROW("measured", "%s", from.measured.text[0] ? from.measured.text : "nothing");
    if (from.data_sheet.text[0])
        ROW("data sheet", "%s", from.data_sheet.text);
    if (from.assumed.text[0])
        ROW("assumed", "%s", from.assumed.text);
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

static void print_row(const listing *list, int index) {
    olk_planned_layout layout = layout_at(list, index);
    const olk_memory_split *split = &layout.split;
    console_result("%3d %3d %3d %5d %4d %-9s %5" PRId64 " %10s %10s %10s %11s %10s %9.3g s %11s %6s %11s",
                   index + 1, layout.tensor_ranks, layout.pipeline_ranks, data_ranks(list, &layout),
                   layout.zero, layout.recompute ? "yes" : "no", layout.micro_rows,
                   format_size(split->weights).text, format_size(split->gradients).text,
                   format_size(split->optimizer).text, format_size(split->activations).text,
                   format_size(layout.peak_bytes).text, layout.step_seconds,
                   format_count((int64_t)tokens_per_s(list, &layout)).text,
                   format_mfu(mfu(list, &layout)).text, format_run_time(run_seconds(list, &layout)).text);
}

/* Each warning once, after the numbers of the layouts that have it. Returns false if memory ran out. */
static bool print_idleness(const listing *list, int shown) {
    json_t *layouts_by_warning = json_object(), *layouts;
    bool complete = true;
    for (int i = 0; i < shown; i++) {
        idleness idle = idleness_at(list, i);
        for (int axis = 0; axis < COUNT_OF(idle.along); axis++) {
            const char *warning = idle.along[axis].text;
            const char *earlier = json_string_value(json_object_get(layouts_by_warning, warning));
            if (warning[0])
                complete &= json_object_set_new(layouts_by_warning, warning,
                                                earlier ? json_sprintf("%s, %d", earlier, i + 1)
                                                        : json_sprintf("%d", i + 1)) == 0;
        }
    }
    if (json_object_size(layouts_by_warning) > 0)
        console_result("%s", "");
    const char *warning;
    json_object_foreach(layouts_by_warning, warning, layouts)
        console_result("In %s: %s.", json_string_value(layouts), warning);
    json_decref(layouts_by_warning);
    return complete;
}

bool listing_print(const listing *list) {
    print_heading(list);
    int count = olk_plan_count(list->plan), shown = count < list->most ? count : (int)list->most;
    if (count == 0) {
        console_result("\nNo layout fits: %s.", list->remedy.text);
        return true;
    }
    console_result("\n%3s %3s %3s %5s %4s %-9s %5s %10s %10s %10s %11s %10s %11s %11s %6s %11s", "", "tp",
                   "pp", "data", "zero", "recompute", "micro", "weights", "gradients", "optimizer",
                   "activations", "peak", "step", "tokens/s", "MFU", "run");
    for (int i = 0; i < shown; i++)
        print_row(list, i);
    if (shown < count)
        console_result("    and %d more, which --top %d shows", count - shown, count);
    if (!print_idleness(list, shown))
        return false;
    if (list->batch_hint.text[0])
        console_result("\n%s", list->batch_hint.text);
    console_result("%s", "");
    for (int i = 0; i < shown; i++) {
        olk_planned_layout layout = layout_at(list, i);
        char *command = command_for(list, &layout);
        if (!command)
            return false;
        console_result("%3d %s", i + 1, command);
        free(command);
    }
    return true;
}

static json_t *positive_or_null(double value) {
    return value > 0 ? json_real(value) : json_null();
}

static json_t *warnings_to_json(const listing *list, int index) {
    idleness idle = idleness_at(list, index);
    json_t *warnings = json_array();
    for (int axis = 0; axis < COUNT_OF(idle.along); axis++)
        if (idle.along[axis].text[0])
            json_array_append_new(warnings, json_string(idle.along[axis].text));
    return warnings;
}

static json_t *layout_to_json(const listing *list, int index) {
    olk_planned_layout layout = layout_at(list, index);
    const olk_memory_split *split = &layout.split;
    parallel_shape shape = shape_of(list, &layout);
    char *command = command_for(list, &layout);
    json_t *object = json_pack(
        "{si si si si sI sb sI sf sf so so s{sI sI sI sI} sI so so}", "tp", layout.tensor_ranks, "pp",
        layout.pipeline_ranks, "data_ranks", data_ranks(list, &layout), "zero", layout.zero, "micro_batch",
        (json_int_t)layout.micro_rows, "recompute", layout.recompute, "peak_bytes",
        (json_int_t)layout.peak_bytes, "step_seconds", layout.step_seconds, "tokens_per_s",
        tokens_per_s(list, &layout), "mfu", positive_or_null(mfu(list, &layout)), "run_seconds",
        positive_or_null(run_seconds(list, &layout)), "memory", "weights", (json_int_t)split->weights,
        "gradients", (json_int_t)split->gradients, "optimizer", (json_int_t)split->optimizer, "activations",
        (json_int_t)split->activations, "idle_ranks", (json_int_t)layout_idle_ranks(&shape), "warnings",
        warnings_to_json(list, index), "command", command ? json_from_bytes(command) : NULL);
    free(command);
    return object;
}

static json_t *text_or_null(const long_text *text) {
    return json_from_bytes(text->text[0] ? text->text : NULL);
}

bool listing_print_json(const listing *list) {
    const train_options *options = &list->step->plan->options;
    const olk_hardware *hardware = &list->step->hardware;
    json_t *layouts = json_array();
    bool complete = true;
    for (int i = 0; i < olk_plan_count(list->plan); i++)
        complete &= json_array_append_new(layouts, layout_to_json(list, i)) == 0;
    sources from = sources_of(list);
    json_t *result = json_pack(
        "{si si so ss sI sI so sI sI so so so so so}", "ranks", list->step->options.ranks, "hosts",
        count_hosts(list), "device", json_from_bytes(hardware->name), "dtype", olk_dtype_name(options->dtype),
        "batch", (json_int_t)options->batch, "seq_len", (json_int_t)options->seq_len, "steps",
        list->step->plan->total_rows > 0 ? json_integer(options->steps) : json_null(), "memory_limit",
        (json_int_t)hardware->memory, "reserve_bytes",
        (json_int_t)(list->named_gpu && !list->memory_given ? OLK_GPU_RESERVE : 0), "measured",
        text_or_null(&from.measured), "data_sheet", text_or_null(&from.data_sheet), "assumed",
        text_or_null(&from.assumed), "ranks_needed",
        list->ranks_needed ? json_integer(list->ranks_needed) : json_null(), "layouts", layouts);
    if (!complete) {
        json_decref(result);
        return false;
    }
    console_json(result);
    if (olk_plan_count(list->plan) == 0)
        console_note("oarlock: no layout fits: %s", list->remedy.text);
    if (list->batch_hint.text[0])
        console_note("%s", list->batch_hint.text);
    return true;
}
