#include "train/metrics/trace.h"

#include <string.h>
#include <unistd.h>

#include "runtime/core/error.h"
#include "runtime/fs/folder.h"
#include "runtime/fs/path.h"
#include "runtime/trace/trace_file.h"
#include "train/events.h"
#include "util/files.h"
#include "util/run_files.h"

/* The trace is made before the output folder is, and so is compared by its spelling too. */
static bool takes_a_results_name(const train_options *config) {
    static const char *const results[] = {RUN_FILE,     METRICS_FILE,       ERROR_FILE, EARLIER_ERROR_FILE,
                                          MODEL_FOLDER, CHECKPOINTS_FOLDER, LOCK_FILE,  NULL};
    olk_path folder = olk_path_parent(config->trace),
             out = olk_path_parent(olk_path_in(config->out, RUN_FILE).text);
    bool is_in_out = olk_paths_are_same_file(folder.text, out.text) || strcmp(folder.text, out.text) == 0;
    return is_in_out && matches_any(results, olk_path_name(config->trace), 0);
}

olk_status trace_check_path(const train_options *config, olk_error *error) {
    const char *trace = config->trace;
    if (!trace)
        return OLK_OK;
    if (takes_a_results_name(config))
        return option_error(error, OLK_ERROR_ARGUMENT,
                            "{trace} %.900s is the name of one of the run's results: give another", trace);
    if (olk_trace_file_check(trace, error) != OLK_OK)
        return error->kind;
    olk_path folder = olk_path_in(nearest_folder(trace).text, ".");
    bool exists = access(trace, F_OK) == 0;
    if (access(exists ? trace : folder.text, W_OK) != 0)
        return olk_error_from_errno(error, "create the trace", trace);
    return OLK_OK;
}

olk_status trace_start(olk_job *job, const train_run *run) {
    if (!run->config.trace)
        return OLK_OK;
    olk_error error;
    if (run_is_rank_0(run) && olk_folder_create(olk_path_parent(run->config.trace).text, &error) != OLK_OK) {
        error.kind = OLK_ERROR_ARGUMENT;
        olk_raise(job, &error);
    }
    return olk_trace_start(job, run->config.trace, NULL);
}

void trace_stop(olk_job *job, const train_run *run) {
    if (!run->config.trace)
        return;
    if (olk_trace_stop(job) == OLK_OK) {
        log_result("trace %s", run->config.trace);
    } else if (olk_job_error(job)->kind == OLK_ERROR_IO) {
        log_warning("the trace is not whole: %s", olk_job_error(job)->message);
        olk_recover(job, NULL);
    }
}
