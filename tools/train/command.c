/* `oarlock train`: check everything, start the job, train, save. */
#include "tools/command.h"
#include "tools/console.h"
#include "tools/startup.h"
#include "tools/train/failure.h"
#include "tools/train/loop.h"
#include "tools/train/summary.h"
#include "tools/values.h"

static olk_job *create_job(const train_options *given, olk_error *error) {
    olk_job_options options = OLK_JOB_OPTIONS_INIT;
    options.device = given->device;
    options.threads = (int)given->threads;
    options.seed = given->seed;
    options.memory_limit = given->memory_limit;
    options.deterministic = given->deterministic;
    options.timeout = given->timeout;
    return olk_job_create(&options, error);
}

static olk_lm *create_model(olk_job *job, const train_plan *plan) {
    olk_lm_options options = OLK_LM_OPTIONS_INIT;
    options.dtype = plan->options.dtype;
    options.dropout = plan->options.dropout;
    /* Random weights may read bytes, but do not come to know them by training on ids. */
    options.trained_on_bytes =
        plan->model.random_weights ? olk_dataset_has_text(plan->data) : plan->model.reads_bytes;
    return olk_lm_create(job, plan->source, &options);
}

static olk_optimizer *create_optimizer(olk_model *model, const train_options *given) {
    olk_optimizer_options options = OLK_OPTIMIZER_OPTIONS_INIT;
    options.kind = given->optimizer;
    options.learning_rate = given->lr;
    options.weight_decay = given->weight_decay;
    options.clip = given->clip;
    return olk_optimizer_create(model, &options);
}

static void print_result(const train_plan *plan, const train_result *result) {
    console_result("trained %s in %s, with at most %s a rank", format_counted(result->updates, "step").text,
                   format_duration(result->seconds).text, format_size(result->peak_bytes).text);
    console_result("loss %.4f", result->loss);
    if (plan->val_data)
        console_result("val_loss %.4f", result->val_loss);
    console_result("model %s/model", plan->options.out);
}

/* An error from starting a job or loading the model may be for the user to mend in the command. */
static exit_status report_at_start(failure_reporter *reporter, const olk_error *error, bool read_input) {
    olk_status kind = error->kind;
    bool blames_input = kind == OLK_ERROR_ARGUMENT || kind == OLK_ERROR_NO_BACKEND ||
                        kind == OLK_ERROR_UNSUPPORTED ||
                        (read_input && (kind == OLK_ERROR_IO || kind == OLK_ERROR_PARSE));
    if (error->fatal || !blames_input)
        return failure_report(reporter, error);
    console_error(error);
    return STATUS_BAD_INPUT;
}

static exit_status train_model(olk_job *job, olk_lm *lm, olk_optimizer *optimizer, const train_plan *plan,
                               failure_reporter *reporter) {
    summary_print(plan, job);
    if (output_start(reporter->output, job) != OLK_OK)
        return failure_report(reporter, olk_job_error(job));
    train_result result;
    if (!loop_run(job, lm, optimizer, plan, reporter->output, &result))
        return failure_report(reporter, &result.error);
    print_result(plan, &result);
    return STATUS_DONE;
}

static exit_status train_on(olk_job *job, const train_plan *plan, failure_reporter *reporter) {
    olk_lm *lm = create_model(job, plan);
    olk_optimizer *optimizer = lm ? create_optimizer(olk_lm_model(lm), &plan->options) : NULL;
    /* Nothing is written until every rank has its model. */
    exit_status status = olk_barrier(job, OLK_AXIS_WORLD) == OLK_OK
                             ? train_model(job, lm, optimizer, plan, reporter)
                             : report_at_start(reporter, olk_job_error(job), true);
    olk_optimizer_destroy(optimizer);
    olk_lm_destroy(lm);
    return status;
}

static exit_status run_job(train_plan *plan, failure_reporter *reporter) {
    olk_error error;
    olk_job *job = create_job(&plan->options, &error);
    if (!job)
        return report_at_start(reporter, &error, false);
    plan_fit_to_job(plan, job);
    exit_status status = train_on(job, plan, reporter);
    /* A fatal error matters even after another, which rank 0 may have been in no state to report. */
    if (olk_job_destroy(job, &error) != OLK_OK && (status == STATUS_DONE || error.fatal)) {
        if (error.step > plan->options.steps)
            error.step = plan->options.steps;
        return failure_report(reporter, &error);
    }
    return status;
}

/* `bad_options` is why this rank, perhaps alone, could not read its options; or NULL. */
static exit_status check_input(train_plan *plan, const olk_error *bad_options, failure_reporter *reporter) {
    olk_error error, bad_input;
    olk_job *meeting = startup_begin(plan->options.timeout, &error);
    if (!meeting)
        return report_at_start(reporter, &error, false);

    startup_findings findings = {.failure = bad_options ? bad_options : &bad_input, .out = plan->options.out};
    if (!bad_options && plan_open(plan, reporter->place, startup_progress(meeting), &bad_input) == OLK_OK) {
        findings.settings = plan_to_json(plan);
        if (findings.settings)
            findings.failure = NULL;
        else
            olk_error_set(&bad_input, OLK_ERROR_OUT_OF_MEMORY, "the host has no memory left for the options");
    }
    exit_status status = startup_agree(meeting, &findings, &error);
    json_decref(findings.settings);
    return status == STATUS_JOB_FAILED ? failure_report(reporter, &error) : status;
}

exit_status train_command(world place, int count, const char **words) {
    train_plan plan = {0};
    olk_error error;
    bool helped = false;
    bool parsed = train_options_parse(&plan.options, count, words, &helped, &error) == OLK_OK;
    train_output output = output_for(parsed ? &plan : NULL, place);
    failure_reporter reporter = {.output = &output, .place = place};
    exit_status status = helped ? STATUS_DONE : check_input(&plan, parsed ? NULL : &error, &reporter);
    if (status == STATUS_DONE && !helped)
        status = run_job(&plan, &reporter);
    plan_close(&plan);
    return status;
}
