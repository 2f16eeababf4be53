/* `oarlock train`: check everything, start the job, train, save. */
#include "tools/command.h"
#include "tools/console.h"
#include "tools/startup.h"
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

/* Whether an error from starting the job or loading the model is for the user to mend in the command. */
static bool blames_input(olk_status kind) {
    return kind == OLK_ERROR_ARGUMENT || kind == OLK_ERROR_NO_BACKEND || kind == OLK_ERROR_UNSUPPORTED ||
           kind == OLK_ERROR_IO || kind == OLK_ERROR_PARSE;
}

static exit_status report(train_output *output, const olk_error *error, bool starting) {
    console_error(error);
    if (starting && blames_input(error->kind))
        return STATUS_BAD_INPUT;
    output_fail(output, error);
    return STATUS_JOB_FAILED;
}

static exit_status train_on(olk_job *job, const train_plan *plan, train_output *output) {
    olk_lm *lm = create_model(job, plan);
    olk_optimizer *optimizer = lm ? create_optimizer(olk_lm_model(lm), &plan->options) : NULL;
    /* Nothing is written until every rank has its model. */
    bool ready = olk_barrier(job, OLK_AXIS_WORLD) == OLK_OK;
    if (ready)
        summary_print(plan, job);

    exit_status status = STATUS_DONE;
    train_result result;
    if (ready && output_start(output, job) == OLK_OK &&
        loop_run(job, olk_lm_model(lm), optimizer, plan, output, &result) == OLK_OK &&
        output_finish(output, job, lm) == OLK_OK)
        print_result(plan, &result);
    else
        status = report(output, olk_job_error(job), !ready);
    olk_optimizer_destroy(optimizer);
    olk_lm_destroy(lm);
    return status;
}

static exit_status run_job(train_plan *plan, world place) {
    train_output output = output_for(plan, place);
    olk_error error;
    olk_job *job = create_job(&plan->options, &error);
    if (!job)
        return report(&output, &error, true);
    plan_fit_to_job(plan, job);
    exit_status status = train_on(job, plan, &output);
    if (olk_job_destroy(job, &error) != OLK_OK && status == STATUS_DONE)
        return report(&output, &error, false);
    return status;
}

/* `parsed` and `error` are from reading the options, which may have failed on this rank alone. */
static exit_status check_input(train_plan *plan, world place, olk_status parsed, olk_error *error) {
    startup_findings findings = {.out = plan->options.out};
    if (parsed == OLK_OK && plan_open(plan, place, error) == OLK_OK) {
        findings.settings = plan_to_json(plan);
        if (!findings.settings)
            olk_error_set(error, OLK_ERROR_OUT_OF_MEMORY, "the host has no memory left for the options");
    }
    findings.failure = findings.settings ? NULL : error;
    exit_status status = startup_agree(&findings);
    json_decref(findings.settings);
    return status;
}

exit_status train_command(world place, int count, const char **words) {
    train_plan plan = {0};
    olk_error error;
    bool helped = false;
    olk_status parsed = train_options_parse(&plan.options, count, words, &helped, &error);
    exit_status status = helped ? STATUS_DONE : check_input(&plan, place, parsed, &error);
    if (status == STATUS_DONE && !helped)
        status = run_job(&plan, place);
    plan_close(&plan);
    return status;
}
