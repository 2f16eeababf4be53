#include "tools/cli/train/session.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/cli/common/console.h"
#include "tools/cli/common/startup.h"
#include "tools/cli/train/recovery.h"

/* Makes an empty file in `out`, or in the nearest folder above it that exists, so that `out` is not created.
 */
static olk_status create_probe(const char *out, char probe[PATH_MAX], olk_error *error) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", out);
    char *folder = path;
    struct stat file;
    while (lstat(folder, &file) != 0 && errno == ENOENT && strcmp(folder, ".") != 0)
        folder = dirname(folder);

    snprintf(probe, PATH_MAX, "%.*s/.oarlock-probe-XXXXXX", PATH_MAX - 32, folder);
    int descriptor = mkstemp(probe);
    if (descriptor < 0)
        return olk_error_set(error, OLK_ERROR_IO, "--out %.500s: cannot write in %.500s: %s", out, folder,
                             strerror(errno));
    close(descriptor);
    return OLK_OK;
}

static void check_out(olk_job *job, const char *out) {
    olk_error error;
    char probe[PATH_MAX] = "";
    bool creates = olk_job_rank(job, OLK_AXIS_WORLD) == 0;
    if (creates && create_probe(out, probe, &error) != OLK_OK) {
        olk_raise(job, &error);
        return;
    }
    if (olk_broadcast_host(job, probe, sizeof probe, OLK_AXIS_WORLD, 0) == OLK_OK &&
        access(probe, F_OK) != 0) {
        olk_error_set(
            &error, OLK_ERROR_IO,
            "--out %.900s is not the folder that rank 0 sees; put it on a file system that all ranks share",
            out);
        olk_raise(job, &error);
    }
    olk_barrier(job, OLK_AXIS_WORLD);
    if (creates)
        unlink(probe);
}

exit_status session_check_input(train_plan *plan, const olk_error *bad_options, failure_reporter *reporter) {
    olk_error error, bad_input;
    int64_t threads = bad_options ? 1 : plan->options.threads;
    olk_job *meeting = startup_begin_with_threads(plan->options.timeout, threads, &error);
    if (!meeting)
        return session_report_start(reporter, &error, false);

    startup_findings findings = {.failure = bad_options ? bad_options : &bad_input};
    if (!bad_options && plan_open(plan, meeting, &bad_input) == OLK_OK) {
        findings.settings = plan_to_json(plan);
        if (findings.settings)
            findings.failure = NULL;
        else
            olk_error_set(&bad_input, OLK_ERROR_OUT_OF_MEMORY, "the host has no memory left for the options");
    }
    if (!findings.failure && plan_has_out(plan) && olk_barrier(meeting, OLK_AXIS_WORLD) == OLK_OK)
        check_out(meeting, plan->options.out);
    exit_status status = startup_agree(meeting, &findings, &error);
    json_decref(findings.settings);
    return status == STATUS_JOB_FAILED ? failure_report(reporter, &error) : status;
}

olk_job_options session_job_options(const train_options *given) {
    olk_job_options options = OLK_JOB_OPTIONS_INIT;
    options.device = given->device;
    options.threads = (int)given->threads;
    options.seed = given->seed;
    options.memory_limit = given->memory_limit;
    options.tensor_ranks = (int)given->tp;
    options.pipeline_ranks = (int)given->pp;
    options.deterministic = given->deterministic;
    options.timeout = given->timeout;
    return options;
}

/* Random weights may read bytes, but do not come to know them by training on ids. */
bool session_trains_on_bytes(const train_plan *plan) {
    return plan->model.random_weights ? olk_dataset_has_text(plan->data) : plan->model.reads_bytes;
}

olk_lm_options session_model_options(const train_plan *plan, const olk_model_options *layout) {
    olk_lm_options options = OLK_LM_OPTIONS_INIT;
    options.model = layout;
    options.dtype = plan->options.dtype;
    options.dropout = plan->options.dropout;
    options.trained_on_bytes = session_trains_on_bytes(plan);
    options.frozen = plan->evaluates;
    options.zero_weights = plan->resumes;
    return options;
}

static olk_lm *create_model(olk_job *job, const train_plan *plan) {
    olk_model_options layout = OLK_MODEL_OPTIONS_INIT;
    layout.zero = (int)plan->options.zero;
    layout.recompute = plan->options.recompute;
    olk_lm_options options = session_model_options(plan, &layout);
    return olk_lm_create(job, plan->source, &options);
}

olk_optimizer_options session_optimizer_options(const train_options *given) {
    olk_optimizer_options options = OLK_OPTIMIZER_OPTIONS_INIT;
    options.kind = given->optimizer;
    options.momentum = given->momentum;
    options.learning_rate = given->lr;
    options.weight_decay = given->weight_decay;
    options.clip = given->clip;
    return options;
}

bool session_open(train_session *session, olk_job *job, const train_plan *plan, olk_error *error) {
    *session = (train_session){.job = job, .plan = plan, .lm = create_model(job, plan)};
    olk_optimizer_options updating = session_optimizer_options(&plan->options);
    if (session->lm && !plan->evaluates)
        session->optimizer = olk_optimizer_create(olk_lm_model(session->lm), &updating);
    olk_memory_info memory = OLK_MEMORY_INFO_INIT;
    olk_job_memory(job, &memory);
    session->resting_bytes = memory.in_use;
    if (olk_barrier(job, OLK_AXIS_WORLD) == OLK_OK &&
        olk_all_reduce_host(job, &session->resting_bytes, OLK_I64, 1, OLK_AXIS_WORLD, OLK_MAX) == OLK_OK)
        return true;
    *error = *olk_job_error(job);
    if (error->kind == OLK_ERROR_OUT_OF_MEMORY)
        error_add_advice(error, plan->advice.for_model.text);
    return false;
}

void session_close(train_session *session) {
    olk_optimizer_destroy(session->optimizer);
    olk_lm_destroy(session->lm);
}

exit_status session_report_start(failure_reporter *reporter, const olk_error *error, bool read_input) {
    olk_status kind = error->kind;
    bool blames_input = kind == OLK_ERROR_ARGUMENT || kind == OLK_ERROR_NO_BACKEND ||
                        kind == OLK_ERROR_UNSUPPORTED ||
                        (read_input && (kind == OLK_ERROR_IO || kind == OLK_ERROR_PARSE));
    if (error->fatal || !blames_input)
        return failure_report(reporter, error);
    console_error(error);
    return STATUS_BAD_INPUT;
}

exit_status session_end_job(olk_job *job, const train_plan *plan, exit_status status,
                            failure_reporter *reporter) {
    olk_error error;
    /* A fatal error matters even after another, which rank 0 may have been in no state to report. */
    if (olk_job_destroy(job, &error) == OLK_OK || (status != STATUS_DONE && !error.fatal))
        return status;
    if (error.step > plan->options.steps)
        error.step = plan->options.steps;
    return failure_report(reporter, &error);
}
