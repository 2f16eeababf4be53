#include "train/metrics/step_metrics.h"

#include <math.h>

#include "util/clock.h"
#include "util/gpu.h"
#include "util/json.h"

/* With more ranks, their waiting is added up over several steps, so that lines stay short on average. */
#define RANKS_PER_STEP 16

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

static void add_waiting(step_metrics *metrics, int64_t step, json_t *line) {
    int ranks = olk_job_ranks(metrics->job, OLK_AXIS_WORLD);
    json_t *sums = json_array();
    for (int rank = 0; rank < ranks; rank++)
        json_array_append_new(sums,
                              to_the_microsecond(json_number_value(json_array_get(metrics->waited, rank)) +
                                                 olk_timing_waited(metrics->job, rank)));
    json_decref(metrics->waited);
    metrics->waited = sums;
    metrics->steps_waited++;
    if (metrics->steps_waited * RANKS_PER_STEP < ranks && step < metrics->run->config.steps)
        return;
    json_object_set_new(line, "waited", sums);
    metrics->waited = NULL;
    metrics->steps_waited = 0;
}

/* run.json has only the latest job's, and a run may have moved. */
static json_t *describe_hardware(const step_metrics *metrics) {
    olk_job_info info = OLK_JOB_INFO_INIT;
    olk_job_describe(metrics->job, &info);
    const train_run *run = metrics->run;
    double given_peak = gpu_peak_flops(&run->gpu, run->config.dtype);
    return json_pack("{si so ss so*}", "ranks", olk_job_ranks(metrics->job, OLK_AXIS_WORLD), "device_name",
                     json_from_bytes(info.device_name), "dtype", olk_dtype_name(run->config.dtype),
                     "peak_flops", given_peak > 0 ? json_real(given_peak) : NULL);
}

json_t *step_metrics_line(step_metrics *metrics, const olk_step_info *info, double lr, double tokens_per_s) {
    json_t *line = json_pack("{sI so so so so sI sf so}", "step", (json_int_t)info->step, "loss",
                             json_from_real(info->loss), "grad_norm", json_from_real(info->grad_norm), "lr",
                             json_from_real(lr), "tokens_per_s", json_from_real(tokens_per_s), "peak_bytes",
                             (json_int_t)info->peak_bytes, "time", round(1e3 * calendar_seconds()) / 1e3,
                             "seconds", describe_phases(metrics->job));
    if (olk_job_ranks(metrics->job, OLK_AXIS_WORLD) > 1)
        add_waiting(metrics, info->step, line);
    if (!metrics->has_described_hardware)
        json_object_set_new(line, "hardware", describe_hardware(metrics));
    metrics->has_described_hardware = true;
    return line;
}

void step_metrics_end(step_metrics *metrics) {
    json_decref(metrics->waited);
    metrics->waited = NULL;
}
