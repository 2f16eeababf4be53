/* Times each kernel launch of a profile, with events on a GPU and with the clock on the host. */
#include "runtime/trace/launch_log.h"

#include <stdlib.h>

#include "oarlock/profile.h"
#include "runtime/core/wait.h"
#include "runtime/device/profiling.h"
#include "runtime/trace/trace.h"

typedef struct olk_logged_launch {
    olk_launch_info info;
    olk_device_event *timers[2]; /* go before and after the kernel; the next profile reuses them */
} olk_logged_launch;

static olk_phase current_phase(const olk_timeline *timeline) {
    const olk_track *host = &timeline->tracks[OLK_TRACK_HOST];
    return host->depth > 0 ? host->open[host->depth - 1].phase : OLK_PHASE_OTHER;
}

static olk_logged_launch *next_entry(const olk_call *call, olk_launch_log *log) {
    if (log->count == log->made) {
        if (!olk_host_grow(call, &log->entries, &log->capacity, log->made, sizeof *log->entries))
            return NULL;
        log->entries[log->made++] = (olk_logged_launch){0};
    }
    olk_logged_launch *launch = &log->entries[log->count++];
    const olk_profiling_table *profiling = call->job->devices->profiling;
    for (int i = 0; profiling && i < 2 && olk_ok(call); i++)
        if (!launch->timers[i])
            olk_check(call, profiling->timer_create(&call->job->device, &launch->timers[i]));
    return launch;
}

static void record_timer(const olk_call *call, olk_device_event *timer) {
    olk_run_ahead_count(call->job, OLK_STREAM_COMPUTE);
    OLK_DEVICE(call, event_record, timer, OLK_STREAM_COMPUTE);
}

void olk_launch_log_begin(const olk_call *call, const char *kernel, olk_kernel_cost work) {
    olk_timeline *timeline = call->job->timeline;
    olk_logged_launch *launch = olk_ok(call) ? next_entry(call, &timeline->launches) : NULL;
    if (!launch)
        return;
    launch->info =
        (olk_launch_info){.size = sizeof launch->info,
                          .kernel = kernel,
                          .op = call->origin.op ? call->origin.op : "",
                          .phase = current_phase(timeline),
                          .flops = work.kind == OLK_COST_STREAMING ? 0 : work.flops - work.overhead_flops,
                          .bytes = work.bytes,
                          .sizes = {work.sizes[0], work.sizes[1], work.sizes[2]},
                          .transposed = {work.transposes[0], work.transposes[1]}};
    timeline->launches.began = olk_now();
    if (launch->timers[0])
        record_timer(call, launch->timers[0]);
}

void olk_launch_log_end(const olk_call *call) {
    olk_launch_log *log = &call->job->timeline->launches;
    if (!olk_ok(call))
        return;
    olk_logged_launch *launch = &log->entries[log->count - 1];
    launch->info.seconds = olk_now() - log->began;
    if (launch->timers[1])
        record_timer(call, launch->timers[1]);
}

void olk_launch_log_close(olk_job *job) {
    olk_launch_log *log = &job->timeline->launches;
    for (int i = 0; i < log->made; i++)
        for (int end = 0; end < 2; end++)
            if (log->entries[i].timers[end])
                job->devices->event_destroy(&job->device, log->entries[i].timers[end]);
    free(log->entries);
}

olk_status olk_profile_start_at(OLK_SITE, olk_job *job) {
    olk_call call = OLK_CALL(job, "olk_profile_start");
    if (olk_timeline_open(&call)) {
        job->timeline->launches.recording = true;
        job->timeline->launches.count = 0;
    }
    return olk_call_status(&call);
}

static void read_timers(const olk_call *call, olk_launch_log *log) {
    const olk_profiling_table *profiling = call->job->devices->profiling;
    if (!profiling || log->count == 0 || !olk_wait_for_event(call, log->entries[log->count - 1].timers[1]))
        return;
    for (olk_logged_launch *next = log->entries; next < log->entries + log->count && olk_ok(call); next++)
        olk_check(call, profiling->timer_elapsed(&call->job->device, next->timers[0], next->timers[1],
                                                 &next->info.seconds));
}

olk_status olk_profile_stop_at(OLK_SITE, olk_job *job, olk_launch_function *function, void *context) {
    olk_call call = OLK_CALL(job, "olk_profile_stop");
    olk_launch_log *log = job && job->timeline ? &job->timeline->launches : NULL;
    if (!log || !log->recording) {
        olk_fail(&call, OLK_ERROR_ARGUMENT, "no profile is being recorded: call olk_profile_start first");
        return olk_call_status(&call);
    }
    log->recording = false;
    if (!function)
        olk_fail(&call, OLK_ERROR_ARGUMENT, "the function is NULL");
    if (olk_ok(&call))
        read_timers(&call, log);
    for (int i = 0; function && i < log->count && olk_ok(&call); i++)
        function(&log->entries[i].info, context);
    return olk_call_status(&call);
}
