#include "tools/cli/train/observer.h"

#include <libgen.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/cli/common/console.h"
#include "tools/cli/common/progress.h"
#include "tools/cli/train/lock.h"
#include "util/gpu.h"

/* With more ranks, their waiting is added up over several steps, so that lines stay short on average. */
#define RANKS_A_STEP 16
#define HOST_BYTES 64

static json_t *to_the_microsecond(double seconds) {
    return json_from_real(round(1e6 * seconds) / 1e6);
}

static json_t *describe_phases(const olk_job *job) {
    json_t *phases = json_object();
    for (olk_phase phase = 0; olk_phase_name(phase); phase++)
        if (olk_timing_mean(job, phase) >= 0.5e-6)
            json_object_set_new(phases, olk_phase_name(phase),
                                to_the_microsecond(olk_timing_mean(job, phase)));
    return phases;
}

static void add_waiting(observer *watch, int64_t step, json_t *line) {
    int ranks = olk_job_ranks(watch->job, OLK_AXIS_WORLD);
    json_t *sums = json_array();
    for (int rank = 0; rank < ranks; rank++)
        json_array_append_new(sums,
                              to_the_microsecond(json_number_value(json_array_get(watch->waited, rank)) +
                                                 olk_timing_waited(watch->job, rank)));
    json_decref(watch->waited);
    watch->waited = sums;
    if (++watch->steps_waited * RANKS_A_STEP < ranks && step < watch->plan->options.steps)
        return;
    json_object_set_new(line, "waited", sums);
    watch->waited = NULL;
    watch->steps_waited = 0;
}

/* run.json has only the latest job's, and a run may have moved. */
static json_t *describe_hardware(const observer *watch) {
    olk_job_info info = OLK_JOB_INFO_INIT;
    olk_job_describe(watch->job, &info);
    const train_plan *plan = watch->plan;
    double given_peak = gpu_peak_flops(&plan->gpu, plan->options.dtype);
    return json_pack("{si so ss so*}", "ranks", olk_job_ranks(watch->job, OLK_AXIS_WORLD), "device_name",
                     json_from_bytes(info.device_name), "dtype", olk_dtype_name(plan->options.dtype),
                     "peak_flops", given_peak > 0 ? json_real(given_peak) : NULL);
}

void observer_describe_step(observer *watch, int64_t step, json_t *line) {
    json_object_set_new(line, "time", json_real(round(1e3 * calendar_seconds()) / 1e3));
    json_object_set_new(line, "seconds", describe_phases(watch->job));
    if (olk_job_ranks(watch->job, OLK_AXIS_WORLD) > 1)
        add_waiting(watch, step, line);
    if (!watch->has_described)
        json_object_set_new(line, "hardware", describe_hardware(watch));
    watch->has_described = true;
}

void observer_end(observer *watch) {
    json_decref(watch->waited);
    watch->waited = NULL;
}

/* Six for each weight that is multiplied, and twelve for each channel and position that a layer attends to.
 * Tables that are only looked up cost nothing. */
double observer_flops_per_token(const train_plan *plan) {
    const olk_lm_info *model = &plan->model;
    int64_t table_rows =
        (model->tied ? 0 : model->vocabulary) + (model->context_is_limit ? model->context : 0);
    return 6 * (double)(model->parameters - table_rows * model->width) +
           12 * (double)model->layers * (double)model->width * (double)plan->options.seq_len;
}

json_t *observer_list_hosts(olk_job *job) {
    int ranks = olk_job_ranks(job, OLK_AXIS_WORLD);
    char(*names)[HOST_BYTES] = calloc((size_t)ranks, HOST_BYTES);
    if (!names) {
        olk_error error;
        olk_error_set(&error, OLK_ERROR_OUT_OF_MEMORY, "the host has no memory left for the hosts' names");
        olk_raise(job, &error);
        return NULL;
    }
    char own[HOST_BYTES] = "";
    gethostname(own, sizeof own - 1);
    json_t *hosts = NULL;
    if (olk_all_gather_host(job, own, names, sizeof own, OLK_AXIS_WORLD) == OLK_OK)
        hosts = json_array();
    for (int rank = 0; hosts && rank < ranks; rank++)
        json_array_append_new(hosts, json_from_bytes(names[rank]));
    free(names);
    return hosts;
}

olk_status observer_start_trace(olk_job *job, const train_plan *plan) {
    if (!plan->options.trace)
        return OLK_OK;
    olk_path folder;
    olk_error error;
    snprintf(folder.text, sizeof folder.text, "%s", plan->options.trace);
    if (olk_job_rank(job, OLK_AXIS_WORLD) == 0 && make_folders(dirname(folder.text), &error) != OLK_OK) {
        error.kind = OLK_ERROR_ARGUMENT;
        olk_raise(job, &error);
    }
    return olk_trace_start(job, plan->options.trace, NULL);
}

void observer_stop_trace(olk_job *job, const train_plan *plan) {
    if (!plan->options.trace)
        return;
    if (olk_trace_stop(job) == OLK_OK) {
        console_result("trace %s", plan->options.trace);
    } else if (olk_job_error(job)->kind == OLK_ERROR_IO) {
        console_note("warning: the trace is not whole: %s", olk_job_error(job)->message);
        olk_recover(job, NULL);
    }
}
