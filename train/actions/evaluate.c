/* olk_trainer_evaluate: a model's mean loss over all of some data. */
#include <math.h>
#include <stdio.h>

#include "runtime/core/arithmetic.h"
#include "train/actions/actions.h"
#include "train/checkpoints/checkpoint_store.h"
#include "train/checkpoints/loss_history.h"
#include "train/checkpoints/trainer_state.h"
#include "train/events.h"
#include "train/loop/evaluation.h"
#include "train/loop/loop.h"
#include "train/model/session.h"
#include "train/options/config.h"
#include "train/options/defaults.h"
#include "train/output/failure.h"
#include "train/output/output.h"
#include "train/output/summary.h"
#include "train/startup.h"
#include "util/clock.h"
#include "util/json.h"
#include "util/preflight.h"

#define SECONDS_BETWEEN_PROGRESS_LINES 30

/* Neither option is in an evaluation's config, since only weights of the caller's own need them. A run's
 * folder stands for its newest checkpoint. */
static olk_status find_checkpoint(const train_run *run, olk_path *found, olk_error *error) {
    const train_options *options = &run->trainer->options.values;
    const char *folder = options->checkpoint ? options->checkpoint : options->out;
    int64_t step = NO_STEP;
    if (folder && store_latest(folder, INT64_MAX, &step, error) != OLK_OK)
        return error->kind;
    if (step != NO_STEP)
        *found = store_path(folder, step);
    else if (folder && olk_is_checkpoint(folder))
        snprintf(found->text, sizeof found->text, "%s", folder);
    else
        return option_error(
            error, OLK_ERROR_ARGUMENT,
            "there is no checkpoint in '%.900s', and weights of your own are evaluated from one: "
            "train with an {out} first, or set {checkpoint}",
            folder ? folder : "");
    return OLK_OK;
}

/* Rank 0 alone looks, since another host's view of the folder may be stale. */
static olk_status agree_on_checkpoint(train_run *run, olk_job *preflight, olk_error *error) {
    if (run_is_rank_0(run) && find_checkpoint(run, &run->checkpoint, error) != OLK_OK)
        return error->kind;
    if (olk_broadcast_host(preflight, &run->checkpoint, sizeof run->checkpoint, OLK_AXIS_WORLD, 0) != OLK_OK)
        return preflight_failed_elsewhere(preflight, error);
    return OLK_OK;
}

static bool load_checkpoint(const train_session *session, olk_error *error) {
    const train_run *run = session->run;
    olk_checkpoint_info info = OLK_CHECKPOINT_INFO_INIT;
    olk_checkpoint *checkpoint = olk_checkpoint_open(run->checkpoint.text, error);
    if (checkpoint) {
        olk_checkpoint_describe(checkpoint, &info);
        olk_checkpoint_load(checkpoint, session->model, NULL);
        olk_checkpoint_close(checkpoint);
    } else {
        olk_raise(session->job, error);
    }
    if (olk_barrier(session->job, OLK_AXIS_WORLD) != OLK_OK) {
        *error = *olk_job_error(session->job);
        return false;
    }
    run->trainer->result.step = info.step;
    log_info("evaluating %s", run->checkpoint.text);
    return true;
}

static olk_status open_inputs(train_run *run, olk_job *preflight, olk_error *error) {
    if (startup_open_inputs(run, preflight, error) != OLK_OK)
        return error->kind;
    if (run->model.has_callers_weights && agree_on_checkpoint(run, preflight, error) != OLK_OK)
        return error->kind;
    run->total_samples = run->data.samples;
    run->config.batch = run->data.samples;
    return startup_compare_config(run, preflight, error);
}

/* The batch size changes no result, and only has to keep all ranks busy. */
static int64_t batch_size(const train_run *run, const olk_job *job) {
    const olk_parallel_config *parallel = &run->config.parallel;
    int64_t micro_batches =
        (int64_t)olk_job_ranks(job, OLK_AXIS_DATA) * MICRO_BATCHES_PER_STAGE * parallel->pp;
    return olk_min_i64(parallel->micro_batch * micro_batches, run->data.samples);
}

/* An evaluation is a validation of step 0, on all of the training data. */
static bool evaluate_all(train_loop *loop) {
    const partial_validation *sums = &loop->state.history.sets[0].partial;
    double last_line = clock_seconds();
    if (!loop_begin(loop, batch_size(loop->run, loop->session->job)))
        return false;
    while (validation_samples_done(loop->run, &loop->state) < loop->run->val_samples) {
        if (clock_seconds() - last_line > SECONDS_BETWEEN_PROGRESS_LINES) {
            log_info("%s %s of %s: loss %.4f so far", run_sample_noun(loop->run),
                     format_count(sums->samples).text, format_count(loop->run->val_samples).text,
                     sums->sum / sums->count);
            last_line = clock_seconds();
        }
        if (!validation_add_batch(loop))
            return false;
    }
    return loop_check_replicas(loop);
}

static olk_status report_loss(train_run *run, const partial_validation *sums, olk_error *error) {
    double loss = sums->sum / sums->count;
    if (!isfinite(loss))
        return olk_error_set(error, OLK_ERROR_NON_FINITE,
                             "the loss is not finite: check the model's weights");
    run->trainer->result.loss = loss;
    double perplexity = run_has_cross_entropy(run) ? exp(loss) : NAN;
    if (run_has_cross_entropy(run))
        log_result("loss %.6f\nperplexity %.6g\ntokens %.0f", loss, perplexity, sums->count);
    else
        log_result("loss %.6f", loss);
    return trainer_keep_details(run->trainer,
                                json_pack("{so so sI}", "loss", json_from_real(loss), "perplexity",
                                          json_from_real(perplexity), "tokens", (json_int_t)sums->count),
                                error);
}

static olk_run_outcome evaluate(train_run *run, const train_session *session) {
    summary_log_inputs(run);
    if (run_has_sequences(run))
        SUMMARY_LINE("sequences", "of %s", format_counted(run->config.seq_len, "token").text);
    summary_log_job(session);
    run->val_data = run->data;
    run->val_samples = run->data.samples;

    train_output nowhere = OUTPUT_NOWHERE;
    trainer_state start = state_start(run);
    train_loop loop;
    loop_open(&loop, session, &nowhere, &start);
    session_send(session, (olk_event){.kind = OLK_EVENT_START});
    bool done =
        evaluate_all(&loop) && report_loss(run, &loop.state.history.sets[0].partial, &loop.error) == OLK_OK;
    if (done)
        session_send(session, (olk_event){.kind = OLK_EVENT_END, .loss = run->trainer->result.loss});
    olk_run_outcome outcome = done ? OLK_RUN_FINISHED : fail_run(run, &loop.error);
    loop_close(&loop);
    return outcome;
}

static olk_run_outcome run_job(train_run *run) {
    olk_error error;
    olk_job_options options = config_job_options(&run->config);
    olk_job *job = startup_create_job(run, &options, &error);
    if (!job)
        return fail_to_start(run, &error);
    config_resolve_for_job(run, job);
    train_session session;
    bool opened = session_open_to_evaluate(&session, run, job, &error);
    if (opened && run->model.has_callers_weights)
        opened = load_checkpoint(&session, &error);
    olk_run_outcome outcome = opened ? evaluate(run, &session) : fail_to_load(run, &error);
    session_close(&session);
    return startup_end_job(run, job, outcome);
}

olk_run_outcome action_evaluate(train_run *run) {
    run->given.out = run->config.out = NULL;
    run->config.shuffle = false;
    run->val_data = (sample_source){0};
    startup_check_options(run);
    if (run->bad_options.kind == OLK_OK && !run->config.model && !run->trainer->model.make)
        option_error(&run->bad_options, OLK_ERROR_ARGUMENT,
                     "{model} is missing: name the folder to evaluate");
    olk_run_outcome outcome = startup_preflight(run, open_inputs);
    return outcome == OLK_RUN_FINISHED ? run_job(run) : outcome;
}
