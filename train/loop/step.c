/* One training step: read a batch, run it forward and backward, update the weights, and record the result. */
#include "train/loop/loop.h"

#include <inttypes.h>

#include "train/events.h"
#include "train/loop/retry.h"
#include "util/clock.h"

/* One bad batch can be skipped. This many in a row mean that the weights themselves have gone wrong. */
enum {
    MAX_NON_FINITE_STEPS = 5
};

static void record_update(train_loop *loop, double lr, double tokens_per_s) {
    const olk_step_info *info = &loop->last_step;
    trainer_state *state = &loop->state;
    history_add_update(&state->history, state->updates, state->samples, info->loss);
    state->updates++;
    state->loss = info->loss;
    loop->non_finite_steps = 0;
    if (loop->output->metrics)
        output_add_metrics(loop->output, step_metrics_line(&loop->metrics, info, lr, tokens_per_s));
    session_send(loop->session, (olk_event){.kind = OLK_EVENT_STEP,
                                            .step = info->step,
                                            .loss = info->loss,
                                            .grad_norm = info->grad_norm,
                                            .lr = lr,
                                            .tokens_per_s = tokens_per_s});
}

static void record_skip(train_loop *loop) {
    const olk_step_info *info = &loop->last_step;
    bool non_finite = info->outcome == OLK_STEP_NON_FINITE;
    if (non_finite)
        loop->non_finite_steps++;
    log_warning("step %" PRId64 " was skipped: %s", info->step,
                non_finite ? "its loss or a gradient is not finite" : "its batch has no targets");
    output_add_metrics(loop->output,
                       json_pack("{ss sI ss}", "event", "skipped", "step", (json_int_t)info->step, "reason",
                                 non_finite ? "non_finite" : "no_targets"));
    session_send(loop->session, (olk_event){.kind = OLK_EVENT_SKIP, .step = info->step});
}

static olk_status take_step(train_loop *loop) {
    const train_run *run = loop->run;
    const train_session *session = loop->session;
    trainer_state *state = &loop->state;
    double started = clock_seconds();
    double lr = olk_schedule_rate(&run->schedule, loop->step);
    olk_optimizer_set_rate(session->optimizer, lr);

    olk_batch batch;
    olk_span_begin(session->job, "data", OLK_PHASE_DATA);
    dataloader_read(&loop->loader, &run->data, state->samples, run->total_samples, &batch);
    olk_span_end(session->job);
    if (olk_forward_backward(session->model, &batch) == OLK_OK)
        dataloader_prefetch(&loop->loader, &run->data, state->samples + batch.rows, run->total_samples);
    olk_status vote = olk_optimizer_step(session->optimizer);
    if (vote != OLK_OK)
        return vote;

    loop->last_step = (olk_step_info)OLK_STEP_INFO_INIT;
    olk_optimizer_last_step(session->optimizer, &loop->last_step);
    if (loop->last_step.outcome == OLK_STEP_UPDATED)
        record_update(loop, lr, tokens_in(&run->data, batch.rows) / (clock_seconds() - started));
    else
        record_skip(loop);
    state->step = loop->step;
    state->samples += batch.rows;
    loop->has_advanced = true;
    return OLK_OK;
}

bool loop_step(train_loop *loop) {
    loop->step++;
    return task_run(loop, (task){.attempt = take_step, .runs_batches = true});
}

bool loop_is_hopeless(const train_loop *loop) {
    bool ended_untrained = loop->state.step == loop->run->config.steps && loop->state.updates == 0;
    return loop->non_finite_steps >= MAX_NON_FINITE_STEPS || ended_untrained;
}

/* All ranks know the reason. Rank 0 raises it, so that it has recorded the last step by then. */
static olk_status give_up(train_loop *loop) {
    olk_error error;
    const char *advice = loop->state.updates > 0 ? "try a lower {lr} or a longer {warmup}"
                                                 : "no step has succeeded, so check the model's weights";
    if (loop->non_finite_steps > 0)
        olk_error_set(&error, OLK_ERROR_NON_FINITE,
                      "the loss or a gradient was not finite in %s in a row; %s",
                      format_counted(loop->non_finite_steps, "step").text, spell_options(advice).text);
    else
        olk_error_set(&error, OLK_ERROR_USER, "no step had any targets, so nothing was trained");
    if (run_is_rank_0(loop->run))
        olk_raise(loop->session->job, &error);
    return olk_barrier(loop->session->job, OLK_AXIS_WORLD);
}

bool loop_give_up_if_hopeless(train_loop *loop) {
    return !loop_is_hopeless(loop) || task_run(loop, (task){.attempt = give_up});
}
