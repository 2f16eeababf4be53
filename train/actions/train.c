/* olk_trainer_train: check everything, start the job, resume, train, and save the results. */
#include <math.h>

#include "runtime/fs/path.h"
#include "train/actions/actions.h"
#include "train/checkpoints/checkpoint_store.h"
#include "train/checkpoints/loss_history.h"
#include "train/checkpoints/resume.h"
#include "train/checkpoints/trainer_state.h"
#include "train/events.h"
#include "train/layout/auto_layout.h"
#include "train/loop/evaluation.h"
#include "train/loop/loop.h"
#include "train/loop/results.h"
#include "train/loop/stop.h"
#include "train/metrics/trace.h"
#include "train/model/session.h"
#include "train/options/config.h"
#include "train/output/failure.h"
#include "train/output/outcome.h"
#include "train/output/output.h"
#include "train/output/ownership.h"
#include "train/output/summary.h"
#include "train/startup.h"
#include "util/json.h"

/* What a run has to work with once its job has started. */
typedef struct training {
    train_run *run;
    olk_job *job;
    train_output *output;
    resumption resume;
} training;

static olk_status open_inputs(train_run *run, olk_job *preflight, olk_error *error) {
    if (startup_open_inputs(run, preflight, error) != OLK_OK)
        return error->kind;
    if (config_resolve_length(run, error) != OLK_OK)
        return error->kind;
    if (config_resolve_schedule(run, error) != OLK_OK)
        return error->kind;
    config_resolve_validation(run);
    const model_provider *provider = run->model_provider;
    if (run->config.out && provider->prepare_export && provider->prepare_export(run, error) != OLK_OK)
        return error->kind;
    return startup_compare_config(run, preflight, error);
}

/* For the job's error from looking at the output folder: a refusal, or a failure. */
static olk_run_outcome fail_on_output(const training *work) {
    const olk_error *error = olk_job_error(work->job);
    bool blames_input = error->kind == OLK_ERROR_ARGUMENT || error->kind == OLK_ERROR_UNSUPPORTED;
    return blames_input && !error->fatal ? refuse_run(work->run, error) : fail_run(work->run, error);
}

static void log_resumption(const training *work) {
    const train_run *run = work->run;
    int64_t step = work->resume.state.step;
    if (!run->resumes)
        return;
    log_info("%s from %s", run->config.dry_run ? "the run would resume" : "resuming",
             store_path(run->config.out, step).text);
    if (step > 0 && run->schedule.extended_after == step && run->config.schedule != OLK_SCHEDULE_CONSTANT)
        log_info("the run grows to %s, so the rate warms up again from %.3g",
                 format_counted(run->config.steps, "step").text, run->schedule.extended_from);
}

/* How a run ends. */

static void keep_result(const training *work, const trainer_state *end) {
    olk_trainer_info *result = &work->run->trainer->result;
    result->step = end->step;
    result->loss = end->updates > 0 ? end->loss : NAN;
    result->val_loss = end->val_loss;
}

/* Gives the closing lines of a finished run, and fails if its model is ruined. */
static olk_status close_finished_run(const training *work, const trainer_state *end, olk_error *verdict) {
    const train_run *run = work->run;
    olk_path folder = {""};
    if (run->config.out && run->model.exports)
        folder = output_model(work->output);
    const char *model = folder.text[0] ? folder.text : NULL;
    bool got_worse = outcome_log(run, end, model);
    keep_result(work, end);
    trainer_keep_details(run->trainer,
                         json_pack("{so sb ss?}", "model", json_from_bytes(model), "got_worse", got_worse,
                                   "prompt", run->model.prompt_kind),
                         NULL);
    return outcome_judge(run, end, verdict);
}

static void log_what_is_saved(const train_loop *loop) {
    const char *out = loop->run->config.out;
    if (loop->policy.on_disk.step != NO_STEP)
        log_result("checkpoint %s", store_path(out, loop->policy.on_disk.step).text);
    outcome_log_best(loop->run, &loop->state);
}

static olk_run_outcome end_stopped(const train_loop *loop) {
    const train_run *run = loop->run;
    const trainer_state *end = &loop->state;
    int64_t validated = validation_samples_done(run, end);
    long_text rest = {""};
    if (validated > 0 && validation_is_due(run, end))
        text_append(&rest, " and %s of its validation's %s", format_count(validated).text,
                    run_format_samples(run, run->val_samples).text);
    if (run->config.out && run->config.restart)
        message_append(&rest, "; the same command without {restart} continues");
    else if (run->config.out)
        text_append(&rest, "; the same command continues");
    log_result("stopped %s, after step %s of %s%s", stop_reason_text(loop->stopped),
               format_count(end->step).text, format_count(run->config.steps).text, rest.text);
    log_what_is_saved(loop);
    return OLK_RUN_STOPPED;
}

static olk_run_outcome end_finished(const training *work, const trainer_state *end) {
    olk_error verdict;
    if (close_finished_run(work, end, &verdict) == OLK_OK)
        return OLK_RUN_FINISHED;
    if (run_is_rank_0(work->run))
        olk_raise(work->job, &verdict);
    olk_barrier(work->job, OLK_AXIS_WORLD);
    verdict = job_error_by_step(work->job, end->step);
    return fail_run(work->run, &verdict);
}

static olk_run_outcome end_failed(const training *work, const train_loop *loop) {
    olk_run_outcome outcome = fail_run(work->run, &loop->error);
    /* After a fatal error the disk may be what has hung. */
    if (loop->error.fatal)
        return outcome;
    if (loop->exported && work->run->model.exports)
        log_result("model %s", output_model(work->output).text);
    log_what_is_saved(loop);
    return outcome;
}

/* A run that was complete changes nothing, and so leaves error.json as it is. */
static olk_run_outcome end_already_complete(const training *work) {
    log_result("the run is complete, with %s; raise {steps} to go on, or give {restart}",
               format_counted(work->run->config.steps, "step").text);
    olk_error verdict;
    if (close_finished_run(work, &work->resume.state, &verdict) == OLK_OK)
        return OLK_RUN_FINISHED;
    return fail_without_job(work->run, &verdict);
}

static olk_run_outcome end_already_exported(const training *work, double loss) {
    log_result("the run is complete: it had saved its model when it was interrupted");
    log_result("loss %.4f", loss);
    log_result("model %s", output_model(work->output).text);
    work->run->trainer->result.step = work->run->config.steps;
    work->run->trainer->result.loss = loss;
    return OLK_RUN_FINISHED;
}

/* Training. */

static olk_run_outcome run_loop(const training *work, train_loop *loop) {
    const trainer_state *start = &work->resume.state, *end = &loop->state;
    bool succeeded = loop_train(loop);
    if (succeeded)
        succeeded = results_save(loop);
    else
        results_save_after_failure(loop);
    keep_result(work, end);
    if (!succeeded)
        return end_failed(work, loop);

    trace_stop(work->job, work->run);
    session_send(loop->session, (olk_event){.kind = OLK_EVENT_END, .step = end->step, .loss = end->loss});
    if (end->step > start->step)
        log_result("trained %s in %s, with at most %s a rank",
                   format_counted(end->updates - start->updates, "step").text,
                   format_duration(loop->seconds).text, format_size(loop->last_step.peak_bytes).text);
    return loop->stopped ? end_stopped(loop) : end_finished(work, end);
}

static olk_run_outcome train_in_session(training *work, const train_session *session) {
    const train_run *run = work->run;
    if (resume_load(&work->resume, session) != OLK_OK)
        return fail_on_output(work);
    if (trace_start(work->job, run) != OLK_OK)
        return fail_on_output(work);
    summary_log_recipe(run);
    summary_log_training_job(session);
    if (run->config.out && output_start(work->output, work->job, &work->resume.state) != OLK_OK)
        return fail_on_output(work);
    log_resumption(work);

    stop_catch_all_signals(run);
    train_loop loop;
    loop_open(&loop, session, work->output, &work->resume.state);
    olk_run_outcome outcome = run_loop(work, &loop);
    loop_close(&loop);
    return outcome;
}

/* Nothing is written until every rank has its model. */
static olk_run_outcome with_model(training *work,
                                  olk_run_outcome (*use)(training *work, const train_session *session)) {
    olk_error error;
    train_session session;
    bool opened = session_open_to_train(&session, work->run, work->job, &error);
    olk_run_outcome outcome = opened ? use(work, &session) : fail_to_load(work->run, &error);
    session_close(&session);
    return outcome;
}

/* A dry run. */

/* Only reading a checkpoint's values shows whether they are whole. */
static olk_run_outcome try_loading(training *work, const train_session *session) {
    return resume_load(&work->resume, session) == OLK_OK ? OLK_RUN_FINISHED : fail_on_output(work);
}

static olk_run_outcome dry_run(training *work) {
    train_run *run = work->run;
    if (run->resumes && run->fits && !work->output->is_complete) {
        /* Loading may take long, and the lock would keep a real job out meanwhile. */
        output_unlock(work->output);
        olk_run_outcome outcome = with_model(work, try_loading);
        if (outcome != OLK_RUN_FINISHED)
            return outcome;
    }
    olk_error error;
    if (summary_log_dry_run(run, work->job, &error) != OLK_OK)
        return fail_run(run, &error);
    if (work->output->is_complete)
        return end_already_complete(work);
    log_resumption(work);
    if (run->fits)
        return OLK_RUN_FINISHED;
    olk_error_set(&error, OLK_ERROR_OUT_OF_MEMORY, "the run would fail for lack of memory. %s",
                  run->advice.for_model.text);
    return fail_without_job(run, &error);
}

/* Starting. */

/* Finds out what is left to do, and that there is room for it, before any weight is allocated. */
static olk_status inspect_output(training *work) {
    train_run *run = work->run;
    olk_job *job = work->job;
    const trainer_state *start = &work->resume.state;
    if (output_claim(work->output, job) != OLK_OK)
        return olk_job_status(job);
    if (resume_find(&work->resume, job) != OLK_OK)
        return olk_job_status(job);
    run->resumes = work->resume.checkpoint != NULL;
    if (start->step == run->config.steps && output_check_complete(work->output, job) != OLK_OK)
        return olk_job_status(job);

    olk_error error;
    if (work->output->writes && !work->output->is_complete) {
        if (ownership_check(run, start->step, &error) != OLK_OK ||
            store_check_room(run, start->step, &error) != OLK_OK)
            olk_raise(job, &error);
    }
    return olk_barrier(job, OLK_AXIS_WORLD);
}

static olk_run_outcome continue_run(training *work) {
    const train_run *run = work->run;
    if (run->config.out) {
        if (inspect_output(work) != OLK_OK)
            return fail_on_output(work);
        bool was_exported = false;
        double loss = 0;
        if (!run->resumes &&
            output_finish_in_place_export(work->output, work->job, &was_exported, &loss) != OLK_OK)
            return fail_on_output(work);
        if (was_exported)
            return end_already_exported(work, loss);
    }
    if (run->config.dry_run)
        return dry_run(work);
    if (work->output->is_complete)
        return end_already_complete(work);
    return with_model(work, train_in_session);
}

static olk_run_outcome run_job(train_run *run, train_output *output) {
    olk_run_outcome outcome;
    olk_job *job = layout_start_job(run, &outcome);
    if (!job)
        return outcome;
    run->progress = olk_job_progress(job);
    output->writes = output->run && run_is_rank_0(run);
    training work = {
        .run = run, .job = job, .output = output, .resume = {.run = run, .state = state_start(run)}};
    outcome = continue_run(&work);
    olk_checkpoint_close(work.resume.checkpoint);
    return startup_end_job(run, job, outcome);
}

olk_run_outcome action_train(train_run *run) {
    startup_check_options(run);
    bool has_output = run->config.out && run->bad_options.kind == OLK_OK;
    train_output output = has_output ? output_open(run) : OUTPUT_NOWHERE;
    /* A dry run looks at the output folder, but leaves no error.json there. */
    if (!run->config.dry_run) {
        stop_catch_warning_signals(run);
        run->failure_output = has_output ? &output : NULL;
    }
    olk_run_outcome outcome = startup_preflight(run, open_inputs);
    if (outcome == OLK_RUN_FINISHED)
        outcome = run_job(run, &output);
    if (!run->trainer->error.fatal)
        output_close(&output);
    run->failure_output = NULL;
    run->trainer->stop_requests = 0;
    return outcome;
}
