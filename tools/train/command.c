/* `oarlock train`: check everything, start the job, train, save. */
#include "tools/command.h"
#include "tools/console.h"
#include "tools/train/loop.h"
#include "tools/train/summary.h"
#include "tools/values.h"

static void print_result(const train_plan *plan, const train_result *result) {
    console_result("trained %s in %s, with at most %s a rank", format_counted(result->updates, "step").text,
                   format_duration(result->seconds).text, format_size(result->peak_bytes).text);
    console_result("loss %.4f", result->loss);
    if (plan->val_data)
        console_result("val_loss %.4f", result->val_loss);
    console_result("model %s/model", plan->options.out);
}

static exit_status train_model(const train_session *session, const train_plan *plan,
                               failure_reporter *reporter) {
    summary_print_plan(plan);
    summary_print_session(plan, session);
    if (output_start(reporter->output, session->job) != OLK_OK)
        return failure_report(reporter, olk_job_error(session->job));
    train_result result;
    if (!loop_run(session, plan, reporter->output, &result))
        return failure_report(reporter, &result.error);
    print_result(plan, &result);
    return STATUS_DONE;
}

static exit_status run_job(train_plan *plan, failure_reporter *reporter) {
    olk_error error;
    olk_job_options options = session_job_options(&plan->options);
    olk_job *job = olk_job_create(&options, &error);
    if (!job)
        return session_report_start(reporter, &error, false);
    plan_fit_to_job(plan, job);
    train_session session;
    /* Nothing is written until every rank has its model. */
    exit_status status = session_open(&session, job, plan, &error)
                             ? train_model(&session, plan, reporter)
                             : session_report_start(reporter, &error, true);
    session_close(&session);
    return session_end_job(job, plan, status, reporter);
}

exit_status train_command(world place, int count, const char **words) {
    train_plan plan = {0};
    olk_error error;
    bool helped = false;
    bool parsed = train_options_parse(&plan.options, NULL, 0, count, words, &helped, &error) == OLK_OK;
    train_output output = output_for(parsed ? &plan : NULL, place);
    failure_reporter reporter = {.output = &output, .place = place};
    exit_status status = helped ? STATUS_DONE : session_check_input(&plan, parsed ? NULL : &error, &reporter);
    if (status == STATUS_DONE && !helped)
        status = run_job(&plan, &reporter);
    plan_close(&plan);
    return status;
}
