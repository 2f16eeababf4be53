/* `oarlock train`: check everything, start the job, resume, train, save. */
#include "tools/cli/command.h"
#include "tools/cli/common/console.h"
#include "tools/cli/data/preview.h"
#include "tools/cli/train/evaluation.h"
#include "tools/cli/train/fitting.h"
#include "tools/cli/train/loop.h"
#include "tools/cli/train/observer.h"
#include "tools/cli/train/outcome.h"
#include "tools/cli/train/recovery.h"
#include "tools/cli/train/resume.h"
#include "tools/cli/train/shelf.h"
#include "tools/cli/train/summary.h"
#include "util/values.h"

static void print_unfinished(const train_plan *plan, const train_result *result) {
    if (result->saved_step != NO_STEP)
        console_result("checkpoint %s", shelf_path(plan->options.out, result->saved_step).text);
    outcome_print_best(plan, &result->position);
}

static exit_status print_stop(const train_plan *plan, const train_result *result) {
    const run_position *end = &result->position;
    int64_t rows_done = validation_rows_done(plan, end);
    long_text validation = {""};
    if (rows_done > 0 && validation_is_due(plan, end))
        text_append(&validation, " and %s of its validation's %s", format_count(rows_done).text,
                    format_counted(plan->val_rows, "sequence").text);
    console_result("stopped %s, after step %s of %s%s; the same command%s continues",
                   stop_reason_text(result->stopped), format_count(end->step).text,
                   format_count(plan->options.steps).text, validation.text,
                   plan->options.restart ? " without --restart" : "");
    print_unfinished(plan, result);
    return STATUS_STOPPED_EARLY;
}

static exit_status print_result(olk_job *job, const train_plan *plan, const run_position *start,
                                const train_result *result, failure_reporter *reporter) {
    const run_position *end = &result->position;
    if (end->step > start->step)
        console_result("trained %s in %s, with at most %s a rank",
                       format_counted(end->updates - start->updates, "step").text,
                       format_duration(result->seconds).text, format_size(result->peak_bytes).text);
    if (result->stopped)
        return print_stop(plan, result);
    outcome_print(plan, end, output_model(reporter->output).text);
    olk_error ruin;
    if (outcome_judge(plan, end, &ruin) == OLK_OK)
        return STATUS_DONE;
    if (reporter->output->writes)
        olk_raise(job, &ruin);
    olk_barrier(job, OLK_AXIS_WORLD);
    ruin = error_by_step(job, end->step);
    return failure_report(reporter, &ruin);
}

/* It changes nothing, and so leaves error.json as the run did. */
static exit_status print_complete(const train_output *output, const run_position *end) {
    const train_plan *plan = output->plan;
    console_result("the run is complete, with %s; raise --steps to go on, or give --restart",
                   format_counted(plan->options.steps, "step").text);
    outcome_print(plan, end, output_model(output).text);
    olk_error ruin;
    if (outcome_judge(plan, end, &ruin) == OLK_OK)
        return STATUS_DONE;
    console_note("oarlock: %s", ruin.message);
    return STATUS_JOB_FAILED;
}

static exit_status print_handover(const train_output *output, double loss) {
    console_result("the run is complete: it had saved its model when it was interrupted");
    console_result("loss %.4f", loss);
    console_result("model %s", output_model(output).text);
    return STATUS_DONE;
}

/* For the job's error from what is in --out: a refusal, or a failure. */
static exit_status report_out(olk_job *job, failure_reporter *reporter) {
    const olk_error *error = olk_job_error(job);
    if (error->fatal || (error->kind != OLK_ERROR_ARGUMENT && error->kind != OLK_ERROR_UNSUPPORTED))
        return failure_report(reporter, error);
    console_note("oarlock: %s", error->message);
    return STATUS_BAD_INPUT;
}

static void print_resumption(const train_plan *plan, const run_position *start) {
    if (!plan->resumes)
        return;
    console_note("%s from %s", plan->options.dry_run ? "the run would resume" : "resuming",
                 shelf_path(plan->options.out, start->step).text);
    if (start->step > 0 && plan->schedule.extended_after == start->step &&
        plan->options.schedule != OLK_SCHEDULE_CONSTANT)
        console_note("the run grows to %s, so the rate warms up again from %.3g",
                     format_counted(plan->options.steps, "step").text, plan->schedule.extended_from);
}

static exit_status train_model(const train_session *session, resumption *resume, failure_reporter *reporter) {
    const train_plan *plan = resume->plan;
    const run_position *start = &resume->position;
    if (resume_load(resume, session) != OLK_OK || observer_start_trace(session->job, plan) != OLK_OK)
        return report_out(session->job, reporter);
    summary_print_plan(plan);
    summary_print_session(plan, session);
    if (output_start(reporter->output, session->job, start) != OLK_OK)
        return report_out(session->job, reporter);
    print_resumption(plan, start);
    train_result result;
    if (!loop_run(session, plan, start, reporter->output, &result)) {
        exit_status status = failure_report(reporter, &result.error);
        if (result.exported)
            console_result("model %s", output_model(reporter->output).text);
        print_unfinished(plan, &result);
        return status;
    }
    observer_stop_trace(session->job, plan);
    return print_result(session->job, plan, start, &result, reporter);
}

/* Finds out what there is left to do, and that there is room for it, before any weight is allocated. */
static olk_status survey_out(olk_job *job, resumption *resume, train_output *output, bool *complete) {
    train_plan *plan = resume->plan;
    olk_error error;
    if (output_claim(output, job) != OLK_OK || resume_find(resume, job) != OLK_OK)
        return olk_job_status(job);
    plan->resumes = resume->checkpoint;
    if (resume->position.step == plan->options.steps && output_is_complete(output, job, complete) != OLK_OK)
        return olk_job_status(job);
    if (!*complete && output_check(output, job, &resume->position) != OLK_OK)
        return olk_job_status(job);
    if (!*complete && output->writes && shelf_check_room(plan, resume->position.step, &error) != OLK_OK)
        olk_raise(job, &error);
    return olk_barrier(job, OLK_AXIS_WORLD);
}

/* Only reading a checkpoint's values shows whether they are whole. */
static exit_status try_loading(olk_job *job, resumption *resume, failure_reporter *reporter) {
    olk_error error;
    train_session session;
    exit_status status = STATUS_DONE;
    if (!session_open(&session, job, resume->plan, &error))
        status = session_report_start(reporter, &error, true);
    else if (resume_load(resume, &session) != OLK_OK)
        status = report_out(job, reporter);
    session_close(&session);
    return status;
}

static exit_status rehearse(olk_job *job, resumption *resume, train_output *output, bool complete,
                            failure_reporter *reporter) {
    const train_plan *plan = resume->plan;
    exit_status status = STATUS_DONE;
    if (!complete && plan->resumes && plan->fits) {
        /* Loading may take long, and the lock would keep a real job out meanwhile. */
        output_close(output);
        *output = output_for(plan, reporter->place);
        status = try_loading(job, resume, reporter);
    }
    if (status == STATUS_DONE)
        status = preview_run(job, plan, reporter);
    if (status != STATUS_DONE)
        return status;
    if (complete)
        return print_complete(output, &resume->position);
    print_resumption(plan, &resume->position);
    if (plan->fits)
        return STATUS_DONE;
    console_note("oarlock: the run would fail for lack of memory. %s", plan->advice.for_model.text);
    return STATUS_JOB_FAILED;
}

static exit_status continue_run(olk_job *job, resumption *resume, train_output *output,
                                failure_reporter *reporter) {
    const train_plan *plan = resume->plan;
    bool complete = false, handed_over = false;
    double loss = 0;
    if (survey_out(job, resume, output, &complete) != OLK_OK ||
        (!plan->resumes && output_finish_handover(output, job, &handed_over, &loss) != OLK_OK))
        return report_out(job, reporter);
    if (handed_over)
        return print_handover(output, loss);
    if (plan->options.dry_run)
        return rehearse(job, resume, output, complete, reporter);
    if (complete)
        return print_complete(output, &resume->position);
    olk_error error;
    train_session session;
    /* Nothing is written until every rank has its model. */
    exit_status status = session_open(&session, job, plan, &error)
                             ? train_model(&session, resume, reporter)
                             : session_report_start(reporter, &error, true);
    session_close(&session);
    return status;
}

static exit_status run_job(train_plan *plan, const train_options *given, train_output *output,
                           failure_reporter *reporter) {
    exit_status status;
    olk_job *job = fitting_start_job(plan, reporter, &status);
    if (!job)
        return status;
    resumption resume = {plan, .given = *given, .position = position_start(plan, given->dtype != UNSET)};
    status = continue_run(job, &resume, output, reporter);
    olk_checkpoint_close(resume.checkpoint);
    return session_end_job(job, plan, status, reporter);
}

exit_status train_command(world place, int count, const char **words) {
    train_plan plan = {0};
    olk_error error;
    bool helped = false;
    bool parsed = train_options_parse(&plan.options, NULL, 0, count, words, &helped, &error) == OLK_OK;
    const train_options given = plan.options;
    if (!given.dry_run)
        stop_catch_signals(false);
    train_output output = output_for(parsed ? &plan : NULL, place), nowhere = output_for(NULL, place);
    /* A dry run looks at --out, but leaves no error.json there. */
    failure_reporter reporter = {.output = given.dry_run ? &nowhere : &output, .place = place};
    exit_status status = helped ? STATUS_DONE : session_check_input(&plan, parsed ? NULL : &error, &reporter);
    if (status == STATUS_DONE && !helped)
        status = run_job(&plan, &given, &output, &reporter);
    output_close(&output);
    plan_close(&plan);
    return status;
}
