/* A run is a sequence of tasks, each of which ends in a vote. Only the vote decides whether a task is done or
 * must be done again: any other call may hear of an error sooner on one rank than on another. An error in the
 * local work after a vote, or in a step's update, therefore fails the next task. */
#include "tools/cli/train/loop.h"

#include <inttypes.h>

#include "tools/cli/common/console.h"
#include "tools/cli/common/progress.h"
#include "tools/cli/train/defaults.h"
#include "tools/cli/train/evaluation.h"
#include "tools/cli/train/observer.h"
#include "tools/cli/train/patience.h"
#include "tools/cli/train/recovery.h"
#include "tools/cli/train/warnings.h"
#include "util/values.h"

/* One bad batch can be skipped. This many in a row mean that the weights themselves have gone wrong. */
enum {
    MOST_NON_FINITE_STEPS = 5
};

typedef struct trainer {
    olk_job *job;
    olk_lm *lm;
    olk_optimizer *optimizer;
    const train_plan *plan;
    train_output *output;
    train_result *result;
    trial *record; /* NULL unless this is a trial */
    batch_reader reader;
    progress meter;
    saver saving;
    observer watch;
    int64_t step;         /* the one in progress, or the one that a validation or the save follows */
    int non_finite_steps; /* since the last update */
    int warnings_told;
    bool has_advanced; /* by a step, or a validation's batch */
    bool is_recorded;  /* as complete */
    bool has_waited;   /* for room on the disk */
} trainer;

/* Returns the status of its vote. */
typedef olk_status task(trainer *run);

static void record_update(trainer *run, const olk_step_info *info, double rate, double tokens_per_s) {
    run->non_finite_steps = 0;
    run->result->position.updates++;
    run->result->position.loss = info->loss;
    progress_step(&run->meter, info->step, info->loss, tokens_per_s);
    json_t *line =
        json_pack("{sI so so so so sI}", "step", (json_int_t)info->step, "loss", json_from_real(info->loss),
                  "grad_norm", json_from_real(info->grad_norm), "lr", json_from_real(rate), "tokens_per_s",
                  json_from_real(tokens_per_s), "peak_bytes", (json_int_t)info->peak_bytes);
    if (run->output->metrics)
        observer_describe_step(&run->watch, info->step, line);
    output_add_metrics(run->output, line);
}

static void record_skip(trainer *run, const olk_step_info *info) {
    bool non_finite = info->outcome == OLK_STEP_NON_FINITE;
    run->non_finite_steps += non_finite;
    console_note("warning: step %" PRId64 " was skipped: %s", info->step,
                 non_finite ? "its loss or a gradient is not finite" : "its batch has no targets");
    output_add_metrics(run->output,
                       json_pack("{ss sI ss}", "event", "skipped", "step", (json_int_t)info->step, "reason",
                                 non_finite ? "non_finite" : "no_targets"));
}

static olk_status take_step(trainer *run) {
    const train_plan *plan = run->plan;
    double started = clock_seconds();
    double rate = olk_schedule_rate(&plan->schedule, run->step);
    olk_optimizer_set_rate(run->optimizer, rate);
    olk_batch batch;
    olk_span_begin(run->job, "data", OLK_PHASE_DATA);
    batch_read(&run->reader, plan->data, run->result->position.rows, plan->total_rows, &batch);
    olk_span_end(run->job);
    if (olk_forward_backward(olk_lm_model(run->lm), &batch) == OLK_OK)
        batch_read_ahead(&run->reader, plan->data, run->result->position.rows + batch.rows, plan->total_rows);
    olk_status status = olk_optimizer_step(run->optimizer);
    if (status != OLK_OK)
        return status;

    olk_step_info info = OLK_STEP_INFO_INIT;
    olk_optimizer_last_step(run->optimizer, &info);
    if (run->record)
        run->record->steps[run->record->count++] = info;
    run->has_advanced = true;
    if (info.outcome == OLK_STEP_UPDATED)
        scores_add_update(&run->result->position.scores, run->result->position.updates,
                          run->result->position.rows, info.loss);
    run->result->position.step = run->step;
    run->result->position.rows += batch.rows;
    run->result->peak_bytes = info.peak_bytes;
    if (info.outcome == OLK_STEP_UPDATED)
        record_update(run, &info, rate, plan_tokens_in(plan->data, batch.rows) / (clock_seconds() - started));
    else
        record_skip(run, &info);
    return OLK_OK;
}

static bool is_hopeless(const trainer *run) {
    return run->non_finite_steps >= MOST_NON_FINITE_STEPS ||
           (run->result->position.step == run->plan->options.steps && run->result->position.updates == 0);
}

/* Ends the job over something that all ranks know, once rank 0 has recorded it. */
static olk_status give_up(trainer *run) {
    olk_error error;
    if (run->non_finite_steps > 0)
        olk_error_set(
            &error, OLK_ERROR_NON_FINITE, "the loss or a gradient was not finite in %s in a row; %s",
            format_counted(run->non_finite_steps, "step").text,
            run->result->position.updates > 0 ? "try a lower --lr or a longer --warmup"
                                              : "no step has succeeded, so check the model's weights");
    else
        olk_error_set(&error, OLK_ERROR_USER, "no step had any targets, so nothing was trained");
    if (run->output->writes)
        olk_raise(run->job, &error);
    return olk_barrier(run->job, OLK_AXIS_WORLD);
}

static olk_status validate_batch(trainer *run) {
    return validation_add_batch(&run->reader, olk_lm_model(run->lm), run->plan, &run->result->position);
}

static olk_status measure_fit(trainer *run) {
    return fit_measure(&run->reader, olk_lm_model(run->lm), run->plan, &run->result->position);
}

static olk_status measure_baseline(trainer *run) {
    return baseline_measure(&run->reader, olk_lm_model(run->lm), run->plan, &run->result->position);
}

static olk_status check_replicas(trainer *run) {
    return olk_model_check_replicas(olk_lm_model(run->lm));
}

static olk_status confer(trainer *run) {
    return saver_confer(&run->saving, false);
}

static olk_status confer_in_validation(trainer *run) {
    return saver_confer(&run->saving, true);
}

static olk_status record_warnings(trainer *run) {
    return warnings_record(run->output, run->job, run->step);
}

static olk_status begin_checkpoint(trainer *run) {
    return saver_begin(&run->saving);
}

static olk_status finish_checkpoint(trainer *run) {
    return saver_finish(&run->saving);
}

static olk_status keep_best(trainer *run) {
    return saver_keep_best(&run->saving);
}

static olk_status write_best(trainer *run) {
    return saver_write_best(&run->saving);
}

static olk_status write_last_checkpoint(trainer *run) {
    return saver_write_last(&run->saving);
}

static olk_status export_model(trainer *run) {
    saver_limit_readers(&run->saving);
    return output_save(run->output, run->lm, &run->result->position);
}

/* Does a task, again after each recovery. Returns false once the run has its last error. */
static bool complete(trainer *run, task *attempt) {
    bool reads = attempt == take_step || attempt == validate_batch || attempt == measure_fit ||
                 attempt == measure_baseline;
    recovery state = {.job = run->job,
                      .output = run->output,
                      .step = run->step,
                      .reader = reads ? &run->reader : NULL,
                      .memory_advice = run->plan->advice.for_step.text};
    bool goes_on = true;
    while (goes_on && attempt(run) != OLK_OK)
        goes_on = recovery_try(&state, &run->result->error);
    run->warnings_told = console_job_warnings(run->job, run->warnings_told);
    return goes_on;
}

/* The same for a task that is no part of a step. */
static bool complete_aside(trainer *run, task *attempt, const char *name, olk_phase phase) {
    olk_span_begin(run->job, name, phase);
    bool completed = complete(run, attempt);
    olk_span_end(run->job);
    return completed;
}

/* The same for a save, which the run may go on without. */
static bool complete_save(trainer *run, task *attempt, const char *name) {
    return complete_aside(run, attempt, name, OLK_PHASE_SAVING) ||
           saver_postpone(&run->saving, &run->result->error);
}

static bool finish_any_checkpoint(trainer *run) {
    return !run->saving.writer || complete_save(run, finish_checkpoint, "finish a checkpoint");
}

static bool finish_written_checkpoint(trainer *run) {
    return !run->saving.written || finish_any_checkpoint(run);
}

static bool keep_checkpoints(trainer *run) {
    if (!complete(run, confer) || (run->saving.warned && !complete(run, record_warnings)))
        return false;
    if (saver_is_due(&run->saving) &&
        !(finish_any_checkpoint(run) && complete_save(run, begin_checkpoint, "begin a checkpoint") &&
          complete(run, confer)))
        return false;
    return finish_written_checkpoint(run);
}

/* It may be long, so a stop cuts it short and the next run goes on with it. Nor does a checkpoint wait for
 * it. */
static bool validate(trainer *run) {
    run_position *position = &run->result->position;
    while (validation_rows_done(run->plan, position) < run->plan->val_rows) {
        if (run->has_advanced && !(complete(run, confer_in_validation) && finish_written_checkpoint(run)))
            return false;
        if (run->saving.stop)
            return true;
        if (!complete(run, validate_batch))
            return false;
        run->has_advanced = true;
    }
    /* Replicas that have drifted apart give the loss of no one model. */
    if (!complete(run, check_replicas))
        return false;
    validation_record(run->output, position);
    return true;
}

static bool validate_if_due(trainer *run) {
    if (!validation_is_due(run->plan, &run->result->position))
        return true;
    olk_span_begin(run->job, "validation", OLK_PHASE_EVALUATING);
    bool completed = validate(run);
    olk_span_end(run->job);
    return completed;
}

/* Measures the model as it is after this step, as far as that is due, and keeps it if it is the best. */
static bool assess(trainer *run) {
    const run_position *position = &run->result->position;
    bool is_due = validation_is_due(run->plan, position) || fit_is_due(run->plan, position);
    if (!validate_if_due(run))
        return false;
    if (scores_has_new_best(&position->scores, run->step) &&
        !(finish_any_checkpoint(run) && complete_save(run, keep_best, "keep the best")))
        return false;
    if (baseline_is_due(run->plan, position) &&
        !complete_aside(run, measure_baseline, "measure the fit", OLK_PHASE_EVALUATING))
        return false;
    if (fit_is_due(run->plan, position) &&
        !complete_aside(run, measure_fit, "measure the fit", OLK_PHASE_EVALUATING))
        return false;
    if (is_due)
        saver_note_scores(&run->saving);
    return true;
}

/* No stop is agreed on before the job has advanced, so that one whose time is short gets somewhere. */
static bool take_all_steps(trainer *run) {
    if (!assess(run) || (run->saving.stop && !keep_checkpoints(run)))
        return false;
    while (run->step < run->plan->options.steps && !saver_stops_here(&run->saving)) {
        run->step++;
        if (!complete(run, take_step) || (run->record && !complete(run, check_replicas)) ||
            (is_hopeless(run) && !complete(run, give_up)) || !assess(run) || !keep_checkpoints(run))
            return false;
    }
    if (run->step < run->plan->options.steps || validation_is_due(run->plan, &run->result->position))
        run->result->stopped = run->saving.stop;
    return finish_any_checkpoint(run);
}

/* For the votes that open and close the run, which have no recovery of their own. */
static bool passed(trainer *run, olk_status vote) {
    if (vote != OLK_OK)
        run->result->error = error_by_step(run->job, run->step);
    return vote == OLK_OK;
}

static trainer trainer_for(const train_session *session, const train_plan *plan, const run_position *start,
                           train_output *output, train_result *result) {
    *result = (train_result){.position = *start};
    return (trainer){session->job,
                     session->lm,
                     session->optimizer,
                     plan,
                     output,
                     result,
                     .meter = progress_start(plan->options.progress, plan->options.steps),
                     .saving = saver_start(session, plan, output, &result->position),
                     .watch = {session->job, plan},
                     .step = start->step};
}

static bool train(trainer *run) {
    const train_options *options = &run->plan->options;
    double started = clock_seconds();
    batch_reader_open(&run->reader, run->job, options->batch, options->micro_batch, options->seq_len);
    if (!run->record)
        olk_timing_start(run->job);
    bool trained = passed(run, olk_barrier(run->job, OLK_AXIS_WORLD)) && take_all_steps(run);
    observer_end(&run->watch);
    batch_reader_close(&run->reader);
    run->result->seconds = clock_seconds() - started;
    return trained;
}

typedef enum delivery {
    THE_BEST,
    THE_MODEL,
    THE_RECORD,
    THE_CHECKPOINT,
    DELIVERIES
} delivery;

static const char *const delivery_names[DELIVERIES] = {"best weights", "model", "run's record", "checkpoint"};

/* Returns true too if it is there already, or is not wanted. */
static bool deliver(trainer *run, delivery which) {
    train_result *result = run->result;
    switch (which) {
    case THE_BEST:
        return !run->saving.best || complete_aside(run, write_best, "write the best", OLK_PHASE_SAVING);
    case THE_MODEL:
        if (!result->stopped && !result->exported)
            result->exported = complete_aside(run, export_model, "export", OLK_PHASE_SAVING);
        return result->stopped || result->exported;
    case THE_RECORD:
        if (result->exported && !run->is_recorded)
            run->is_recorded = passed(run, output_finish(run->output, run->job));
        return !result->exported || run->is_recorded;
    default:
        return !saver_is_due(&run->saving) ||
               complete_aside(run, write_last_checkpoint, "finish a checkpoint", OLK_PHASE_SAVING);
    }
}

/* One that cannot be written does not keep the others from the disk. */
static bool deliver_all(trainer *run) {
    const olk_error *error = &run->result->error;
    patience waiting = patience_start(&run->saving);
    for (;;) {
        olk_error no_room;
        const char *awaited = NULL;
        bool failed = false;
        for (delivery which = 0; which < DELIVERIES; which++) {
            if (deliver(run, which))
                continue;
            if (!saver_recover(&run->saving, error))
                return false;
            failed = true;
            if (!awaited && patience_helps(error)) {
                awaited = delivery_names[which];
                no_room = *error;
            }
        }
        if (!awaited || !patience_wait(&waiting, awaited, &no_room))
            return !failed;
        run->has_waited = true;
    }
}

/* An export that would be killed is left to the next job, which has nothing else to do and so never leaves
 * it. */
static bool conclude(trainer *run) {
    if (!run->result->stopped && run->has_advanced && run->saving.on_disk.step == run->step) {
        if (!complete(run, confer))
            return false;
        if (run->saving.no_time_to_export)
            run->result->stopped = STOP_FOR_TIME;
    }
    if (run->result->stopped)
        return deliver_all(run) && passed(run, olk_barrier(run->job, OLK_AXIS_WORLD));
    return complete(run, record_warnings) && deliver_all(run);
}

/* Weights that have diverged, or that differ between replicas, must not displace an older checkpoint. */
static bool is_worth_saving(const trainer *run) {
    olk_status kind = run->result->error.kind;
    return run->result->position.updates > 0 && !is_hopeless(run) && kind != OLK_ERROR_MISMATCH &&
           kind != OLK_ERROR_INTERNAL;
}

bool loop_run(const train_session *session, const train_plan *plan, const run_position *start,
              train_output *output, train_result *result) {
    trainer run = trainer_for(session, plan, start, output, result);
    if (plan->resumes)
        output_add_metrics(output, json_pack("{ss sI}", "event", "resumed", "step", (json_int_t)start->step));
    bool ended_well = train(&run) && conclude(&run);
    if (!ended_well && !result->error.fatal)
        saver_rescue(&run.saving, is_worth_saving(&run), run.has_waited ? 1 : RESCUE_TRIES);
    saver_end(&run.saving);
    result->saved_step = run.saving.on_disk.step;
    return ended_well;
}

bool loop_try(const train_session *session, const train_plan *plan, trial *record) {
    world place = {olk_job_rank(session->job, OLK_AXIS_WORLD), olk_job_ranks(session->job, OLK_AXIS_WORLD)};
    train_output nowhere = output_for(NULL, place);
    const run_position start = position_start(plan, false);
    trainer run = trainer_for(session, plan, &start, &nowhere, &record->result);
    run.record = record;
    record->count = 0;
    return train(&run);
}
