#include "tools/cli/bench/ops_output.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "tools/cli/common/console.h"
#include "util/json.h"
#include "util/values.h"

static short_text shape_of(const olk_launch_info *launch) {
    short_text shape = {""};
    const int64_t *size = launch->sizes;
    if (size[0] == 0)
        return shape;
    char transposes[] = {' ', launch->transposed[0] ? 'T' : 'N', launch->transposed[1] ? 'T' : 'N', '\0'};
    snprintf(shape.text, sizeof shape.text, "%" PRId64 "x%" PRId64 "x%" PRId64 "%s", size[0], size[1],
             size[2], strstr(launch->kernel, "attention") ? "" : transposes);
    return shape;
}

static const char *bound_of(const kernel_row *row, device_limits limits) {
    return kernel_row_is_bound_by_matmul(row, limits) ? "matmul" : "memory";
}

static double share_of_limit(const kernel_row *row, device_limits limits) {
    return kernel_row_least_seconds(row, limits) / row->sum.seconds;
}

static void print_row(const kernel_row *row, device_limits limits, double step_seconds) {
    const olk_launch_info *sum = &row->sum;
    short_text gflops = {""};
    if (sum->flops > 0)
        snprintf(gflops.text, sizeof gflops.text, "%.1f", sum->flops / sum->seconds / 1e9);
    console_result("%-9s %-22s %-21s %8.0f %9.3f %5.1f%% %9s %7.1f %4.0f%% of %s", olk_phase_name(sum->phase),
                   sum->kernel, shape_of(sum).text, row->launches, 1e3 * sum->seconds,
                   100 * sum->seconds / step_seconds, gflops.text, sum->bytes / sum->seconds / 1e9,
                   100 * share_of_limit(row, limits), bound_of(row, limits));
}

void ops_print(const ops_result *result) {
    const profiled_model *model = result->model;
    const kernel_table *table = &result->profile.table;
    kernel_row total = kernel_table_total(table);
    console_result("\n%s in %s: %s of %s; %" PRId64 " of its %s timed", model->name,
                   olk_dtype_name(result->dtype), format_counted(model->micro_batch, "sequence").text,
                   format_counted(model->seq_len, "token").text, model->layers,
                   format_counted(model->full.layers, "layer").text);
    console_result("limits: %.1f GFLOP/s in matmuls, %.1f GB/s of memory", result->limits.flops_per_s / 1e9,
                   result->limits.bytes_per_s / 1e9);
    console_result("%-9s %-22s %-21s %8s %9s %6s %9s %7s %s", "phase", "kernel", "shape", "launches", "ms",
                   "share", "GFLOP/s", "GB/s", "       of limit");
    for (int i = 0; i < table->count; i++)
        print_row(&table->rows[i], result->limits, total.sum.seconds);
    console_result("%-54s %8.0f %9.3f %5.1f%% %9.1f %7s %4.0f%% of matmul", "all", total.launches,
                   1e3 * total.sum.seconds, 100.0, total.sum.flops / total.sum.seconds / 1e9, "",
                   100 * total.sum.flops / total.sum.seconds / result->limits.flops_per_s);
    console_result("kernels took %.1f%% of the timed steps", 100 * result->profile.share_in_kernels);
}

static json_t *row_as_json(const ops_result *result, const kernel_row *row, double step_seconds) {
    const olk_launch_info *sum = &row->sum;
    return json_pack("{so ss ss ss ss so so so so so ss so}", "model", json_from_bytes(result->model->name),
                     "dtype", olk_dtype_name(result->dtype), "phase", olk_phase_name(sum->phase), "kernel",
                     sum->kernel, "shape", shape_of(sum).text, "launches", json_from_real(row->launches),
                     "seconds", json_from_real(sum->seconds), "flops", json_from_real(sum->flops), "bytes",
                     json_from_real(sum->bytes), "share_of_step", json_from_real(sum->seconds / step_seconds),
                     "bound", bound_of(row, result->limits), "share_of_limit",
                     json_from_real(share_of_limit(row, result->limits)));
}

bool ops_append_json(const ops_result *result, json_t *steps, json_t *rows) {
    const profiled_model *model = result->model;
    const kernel_table *table = &result->profile.table;
    kernel_row total = kernel_table_total(table);
    json_t *step =
        json_pack("{so ss sI sI sI sI so so so so so}", "model", json_from_bytes(model->name), "dtype",
                  olk_dtype_name(result->dtype), "micro_batch", (json_int_t)model->micro_batch, "seq_len",
                  (json_int_t)model->seq_len, "layers", (json_int_t)model->full.layers, "layers_timed",
                  (json_int_t)model->layers, "limit_flops_per_s", json_from_real(result->limits.flops_per_s),
                  "limit_bytes_per_s", json_from_real(result->limits.bytes_per_s), "seconds",
                  json_from_real(total.sum.seconds), "flops", json_from_real(total.sum.flops),
                  "share_in_kernels", json_from_real(result->profile.share_in_kernels));
    bool complete = json_array_append_new(steps, step) == 0;
    for (int i = 0; i < table->count; i++)
        complete &= json_array_append_new(rows, row_as_json(result, &table->rows[i], total.sum.seconds)) == 0;
    return complete;
}
