#include "train/loop/evaluation.h"

#include <inttypes.h>
#include <math.h>

#include "runtime/core/arithmetic.h"
#include "train/events.h"
#include "train/loop/retry.h"
#include "train/output/outcome.h"
#include "util/json.h"

/* From this length on, one more forward pass is under 1% of a run. */
#define MIN_STEPS_FOR_A_BASELINE 50

bool validation_is_due(const train_run *run, const trainer_state *state) {
    int64_t step = state->step, every = run->config.eval_every;
    if (!run_validates(run) || state->validated_step == step)
        return false;
    return step == 0 || step == run->config.steps || (every > 0 && step % every == 0);
}

int64_t validation_samples_done(const train_run *run, const trainer_state *state) {
    const partial_validation *partial = &state->history.sets[0].partial;
    return run_validates(run) && partial->step == state->step ? partial->samples : 0;
}

static olk_status validate_batch(train_loop *loop) {
    partial_validation *partial = &loop->state.history.sets[0].partial;
    partial_validation next = {.step = loop->state.step};
    if (partial->step == next.step)
        next = *partial;
    olk_status vote = dataloader_add_loss(&loop->loader, loop->session->model, &loop->run->val_data,
                                          next.samples, loop->run->val_samples, &next.sum, &next.count);
    next.samples += loop->loader.batch;
    if (vote == OLK_OK)
        *partial = next;
    return vote;
}

bool validation_add_batch(train_loop *loop) {
    return task_run(loop, (task){.attempt = validate_batch, .runs_batches = true});
}

/* Nothing has checked the samples of a batch source. A run that went on would blame its training. */
static olk_status reject_val_data(train_loop *loop) {
    olk_error error;
    olk_error_set(
        &error, OLK_ERROR_NON_FINITE,
        "the validation loss is not finite before the first step: check that the validation samples "
        "are finite and have targets, and that the model's weights are finite");
    if (run_is_rank_0(loop->run))
        olk_raise(loop->session->job, &error);
    return olk_barrier(loop->session->job, OLK_AXIS_WORLD);
}

bool validation_finish(train_loop *loop) {
    /* Replicas that have drifted apart give the loss of no one model. */
    if (!loop_check_replicas(loop))
        return false;
    trainer_state *state = &loop->state;
    validation_set *set = &state->history.sets[0];
    int64_t step = state->step;
    double loss = set->partial.count > 0 ? set->partial.sum / set->partial.count : NAN;
    if (step == 0 && !isfinite(loss) && loop->run->trainer->val_data.read)
        return task_run(loop, (task){.attempt = reject_val_data});
    set->last = (step_loss){step, loss};
    state->validated_step = step;
    state->val_loss = loss;
    if (step == 0) {
        set->start_loss = loss;
        log_info("validation before the first step: loss %.4f", loss);
    } else {
        log_info("validation after step %" PRId64 ": loss %.4f", step, loss);
    }
    output_add_metrics(loop->output,
                       json_pack("{ss sI so sI}", "event", "eval", "step", (json_int_t)step, "val_loss",
                                 json_from_real(loss), "tokens", (json_int_t)set->partial.count));
    session_send(loop->session, (olk_event){.kind = OLK_EVENT_VALIDATION, .step = step, .loss = loss});
    return true;
}

bool train_loss_is_due(const train_run *run, const trainer_state *state) {
    if (state->step != run->config.steps || state->history.train_loss.step == state->step)
        return false;
    return !validation_is_due(run, state) && outcome_is_in_doubt(run, state);
}

/* The loss is NaN if the batch has no targets. */
static olk_status measure_batch(train_loop *loop, int64_t first, double *loss) {
    double sum = 0, count = 0;
    olk_status vote = dataloader_add_loss(&loop->loader, loop->session->model, &loop->run->data, first,
                                          loop->run->total_samples, &sum, &count);
    *loss = count > 0 ? sum / count : NAN;
    return vote;
}

static int64_t start_of_last_batch(const train_run *run) {
    return olk_max_i64(0, run->total_samples - run->config.batch);
}

/* With no validation, the training loss is compared with the loss that the model had on the run's last batch
 * before any step. That matters if the data gets harder, and is otherwise measured only if it is cheap. */
static bool baseline_is_due(const train_run *run, const trainer_state *state) {
    if (run_validates(run) || state->step != 0 || state->history.last.first_sample != NO_SAMPLE)
        return false;
    return start_of_last_batch(run) > 0 &&
           (!run->config.shuffle || run->config.steps >= MIN_STEPS_FOR_A_BASELINE);
}

static olk_status measure_baseline(train_loop *loop) {
    baseline last = {.first_sample = start_of_last_batch(loop->run)};
    olk_status vote = measure_batch(loop, last.first_sample, &last.loss);
    if (vote == OLK_OK)
        loop->state.history.last = last;
    return vote;
}

/* The batch whose loss has risen least counts, since a model may forget its first data as it learns its last.
 * Comparing a batch with itself is free of noise. A last batch with no baseline goes by the first one's. */
static olk_status measure_train_loss(train_loop *loop) {
    loss_history *history = &loop->state.history;
    const baseline batches[] = {
        history->first, {start_of_last_batch(loop->run), history->first.loss}, history->last};
    int count = isfinite(history->last.loss) ? 3 : 2;
    double best = INFINITY, best_start = history->first.loss;
    for (int i = 0; i < count; i++) {
        double loss;
        olk_status vote = measure_batch(loop, batches[i].first_sample, &loss);
        if (vote != OLK_OK)
            return vote;
        bool is_better = isnan(best_start) ? loss < best : loss - batches[i].loss < best - best_start;
        if (is_better) {
            best = loss;
            best_start = batches[i].loss;
        }
    }
    history->train_loss = (step_loss){loop->state.step, best};
    history->train_loss_start = best_start;
    return OLK_OK;
}

bool train_loss_measure_if_due(train_loop *loop) {
    task measurement = {.runs_batches = true, .span = "measure the fit", .phase = OLK_PHASE_EVALUATING};
    if (baseline_is_due(loop->run, &loop->state))
        measurement.attempt = measure_baseline;
    else if (train_loss_is_due(loop->run, &loop->state))
        measurement.attempt = measure_train_loss;
    return !measurement.attempt || task_run(loop, measurement);
}
