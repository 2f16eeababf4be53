/* olk_trainer_verify: a few steps on rank 0 alone, and then the same steps in the layout. The reference goes
 * first, as it is the one that may not fit, and its model is gone before the layout's is built. */
#include <math.h>
#include <string.h>

#include "runtime/core/arithmetic.h"
#include "train/actions/actions.h"
#include "train/actions/verify_verdict.h"
#include "train/actions/verify_weights.h"
#include "train/checkpoints/trainer_state.h"
#include "train/events.h"
#include "train/layout/auto_layout.h"
#include "train/loop/evaluation.h"
#include "train/loop/loop.h"
#include "train/model/session.h"
#include "train/options/config.h"
#include "train/output/failure.h"
#include "train/output/output.h"
#include "train/output/summary.h"
#include "train/startup.h"
#include "util/preflight.h"

typedef struct verification {
    train_run *run;
    kept_weights kept; /* these two are filled on rank 0 */
    comparison found;
} verification;

/* The warm-up shrinks with the run, or the rates might be too small to move the weights. */
static void shorten(train_run *run) {
    train_options *config = &run->config;
    if (config->steps <= config->verify_steps)
        return;
    if (config->warmup != UNSET)
        config->warmup = config->warmup * config->verify_steps / config->steps;
    config->steps = config->verify_steps;
    run->total_samples = config->steps * config->batch;
}

static olk_status open_inputs(train_run *run, olk_job *preflight, olk_error *error) {
    if (startup_open_inputs(run, preflight, error) != OLK_OK)
        return error->kind;
    if (config_resolve_length(run, error) != OLK_OK)
        return error->kind;
    shorten(run);
    if (config_resolve_schedule(run, error) != OLK_OK)
        return error->kind;
    /* One batch is validated, after the last step. */
    config_resolve_validation(run);
    run->config.eval_every = 0;
    run->val_samples = olk_min_i64(run->val_samples, run->config.batch);
    return startup_compare_config(run, preflight, error);
}

static bool take_steps(train_loop *loop, verified_steps *record) {
    session_send(loop->session, (olk_event){.kind = OLK_EVENT_START});
    if (!loop_begin(loop, loop->run->config.batch))
        return false;
    while (loop->step < loop->run->config.steps) {
        if (!loop_step(loop))
            return false;
        record->steps[record->count++] = loop->last_step;
        if (!loop_check_replicas(loop))
            return false;
        if (!loop_give_up_if_hopeless(loop))
            return false;
    }
    if (run_validates(loop->run) && !(validation_add_batch(loop) && validation_finish(loop)))
        return false;
    session_send(loop->session,
                 (olk_event){.kind = OLK_EVENT_END, .step = loop->step, .loss = loop->state.loss});
    return true;
}

/* Returns false with record->error. */
static bool record_steps(const train_session *session, verified_steps *record) {
    train_output nowhere = OUTPUT_NOWHERE;
    trainer_state start = state_start(session->run);
    train_loop loop;
    loop_open(&loop, session, &nowhere, &start);
    bool done = take_steps(&loop, record);
    record->val_loss = loop.state.val_loss;
    record->error = loop.error;
    loop_close(&loop);
    return done;
}

/* The reference. */

/* The layout's run, for one rank. It borrows the model and the data. */
static train_run reference_of(const train_run *run) {
    const train_options *given = &run->given;
    train_run reference = *run;
    train_options *config = &reference.config;
    config->parallel = OLK_PARALLEL_NONE;
    config->threads = given->threads;
    config->memory_limit = given->memory_limit;
    if (given->reference_device != OLK_DEVICE_AUTO && given->reference_device != config->device) {
        config->device = given->reference_device;
        config->memory_limit = UNSET;
    }
    if (given->reference_memory != UNSET)
        config->memory_limit = given->reference_memory;
    return reference;
}

/* Call this before the job has chosen a memory limit. */
static memory_advice advise_on_reference(const train_run *reference) {
    long_text text = {"The reference does not fit one rank: try "};
    if (reference->config.device == OLK_DEVICE_CUDA)
        message_append(&text, "{reference_device} cpu, ");
    if (reference->config.memory_limit != UNSET)
        message_append(&text, "a larger {reference_memory}, ");
    if (run_has_sequences(reference))
        message_append(&text, "a lower {seq_len}, or ");
    text_append(&text, "a copy of the model with fewer layers");
    return (memory_advice){.for_model = text, .for_step = text};
}

static bool keep_weights(verification *work, const train_session *session, olk_error *error) {
    if (weights_keep(&work->kept, session) == OLK_OK)
        return true;
    *error = *olk_job_error(session->job);
    return false;
}

/* The weights are kept twice, which also measures how far they have moved. */
static bool train_reference(verification *work, const train_session *session, olk_error *error) {
    if (!keep_weights(work, session, error))
        return false;
    if (!record_steps(session, &work->found.reference)) {
        *error = work->found.reference.error;
        return false;
    }
    return keep_weights(work, session, error);
}

/* Local. */
static bool run_reference(verification *work, olk_error *error) {
    train_run reference = reference_of(work->run);
    const train_options *config = &reference.config;
    olk_job_options options = config_job_options(config);
    options.alone = true;
    olk_job *job = olk_job_create(&options, error);
    if (!job)
        return false;
    memory_advice advice = advise_on_reference(&reference);
    config_resolve_for_job(&reference, job);
    reference.advice = advice;
    SUMMARY_LINE("reference", "rank 0 alone on %s, %s, micro-batch %s, limit %s",
                 device_names[config->device], olk_dtype_name(config->dtype),
                 run_format_samples(&reference, config->parallel.micro_batch).text,
                 format_size(config->memory_limit).text);
    train_session session;
    bool done =
        session_open_to_train(&session, &reference, job, error) && train_reference(work, &session, error);
    session_close(&session);
    olk_status ended = olk_job_destroy(job, done ? error : NULL);
    return done && ended == OLK_OK;
}

/* The others wait in a job of their own, which has no timeout and still notices a rank that is lost. */
static olk_run_outcome await_reference(verification *work) {
    olk_error error;
    olk_job_options options = preflight_job_options(INFINITY, 1);
    olk_job *preflight = startup_create_job(work->run, &options, &error);
    if (!preflight)
        return fail_to_start(work->run, &error);
    if (run_is_rank_0(work->run) && !run_reference(work, &error))
        olk_raise(preflight, &error);
    olk_barrier(preflight, OLK_AXIS_WORLD);
    return olk_job_destroy(preflight, &error) == OLK_OK ? OLK_RUN_FINISHED : fail_to_load(work->run, &error);
}

/* The layout. */

static olk_run_outcome compare_layout(verification *work, const train_session *session) {
    train_run *run = work->run;
    comparison *found = &work->found;
    summary_log_training_job(session);
    if (!record_steps(session, &found->layout)) {
        const olk_error *error = &found->layout.error;
        found->replicas_differ = error->kind == OLK_ERROR_MISMATCH && !error->fatal &&
                                 strcmp(error->op, "olk_model_check_replicas") == 0;
        if (!found->replicas_differ)
            return fail_run(run, error);
    } else if (weights_compare(&work->kept, session, &found->weights) != OLK_OK) {
        return fail_run(run, olk_job_error(session->job));
    }

    uint8_t matches = !run_is_rank_0(run) || verdict_report(found, run);
    if (found->replicas_differ)
        return fail_silently(run, &found->layout.error);
    if (olk_all_reduce_host(session->job, &matches, OLK_U8, 1, OLK_AXIS_WORLD, OLK_MIN) != OLK_OK)
        return fail_run(run, olk_job_error(session->job));
    if (matches)
        return OLK_RUN_FINISHED;
    olk_error mismatch;
    olk_error_set(&mismatch, OLK_ERROR_MISMATCH, "the layout does not match one rank");
    return fail_silently(run, &mismatch);
}

static olk_run_outcome run_both(verification *work, olk_job *job) {
    summary_log_recipe(work->run);
    olk_run_outcome outcome = await_reference(work);
    if (outcome != OLK_RUN_FINISHED)
        return outcome;
    olk_error error;
    train_session session;
    bool opened = session_open_to_train(&session, work->run, job, &error);
    outcome = opened ? compare_layout(work, &session) : fail_to_load(work->run, &error);
    session_close(&session);
    return outcome;
}

/* bf16's rounding would hide faults. The layout stays the one that training takes in the hardware's dtype. */
static void prefer_f32(train_run *run) {
    if (run->config.dtype == OLK_F32)
        return;
    long_text advice = spell_options(". verify runs in f32; {dtype} bf16 takes as little memory as train");
    run->config.dtype = OLK_F32;
    run->estimate.peak_bytes = 0;
    text_append(&run->advice.for_model, "%s", advice.text);
    text_append(&run->advice.for_step, "%s", advice.text);
}

/* The layout's job starts first, since it chooses the device for both. */
static olk_run_outcome run_job(train_run *run) {
    bool dtype_is_open = run->config.dtype == UNSET;
    olk_run_outcome outcome = OLK_RUN_FINISHED;
    olk_job *job = layout_start_job(run, &outcome);
    if (!job)
        return outcome;
    if (dtype_is_open)
        prefer_f32(run);
    olk_error error;
    verification work = {.run = run};
    if (!run->config.dry_run)
        outcome = run_both(&work, job);
    else if (summary_log_dry_run(run, job, &error) != OLK_OK)
        outcome = fail_run(run, &error);
    weights_free(&work.kept);
    return startup_end_job(run, job, outcome);
}

olk_run_outcome action_verify(train_run *run) {
    startup_check_options(run);
    run->config.out = NULL;
    olk_run_outcome outcome = startup_preflight(run, open_inputs);
    return outcome == OLK_RUN_FINISHED ? run_job(run) : outcome;
}
