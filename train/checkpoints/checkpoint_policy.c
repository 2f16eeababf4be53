#include "train/checkpoints/checkpoint_policy.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "train/checkpoints/checkpoint_store.h"
#include "train/events.h"
#include "train/metrics/kernel_warnings.h"
#include "train/options/defaults.h"
#include "util/clock.h"

/* For stopping in time. A host is assumed to write this fast until a save has been timed. */
#define ASSUMED_BYTES_PER_SECOND 200e6
#define SAVE_TIME_MARGIN 1.5
/* A disk that is full may have room again soon. */
#define SECONDS_BETWEEN_FAILED_SAVES 60
#define MAX_SECONDS_OF_FAILED_SAVES (10 * 60)
#define MAX_STEPS_PAST_A_STOP 3
#define SMALL_CHECKPOINT_BYTES (16 << 20)
#define SECONDS_TO_AWAIT_SMALL_CHECKPOINT 0.5
/* A copy_limit of one byte makes each rank write its shard at once, with no copy in host memory. */
#define NO_HOST_COPY 1

checkpoint_policy policy_start(const train_session *session, train_output *output, trainer_state *state) {
    const train_run *run = session->run;
    olk_job_info job = OLK_JOB_INFO_INIT;
    olk_job_describe(session->job, &job);
    double now = clock_seconds(), deadline = stop_deadline(run);
    return (checkpoint_policy){
        .run = run,
        .session = session,
        .output = output,
        .state = state,
        .on_disk = {run->resumes ? state->step : NO_STEP, state->history},
        .blocked_step = NO_STEP,
        .deadline = deadline,
        .validates_until = stop_earliest_in_validation(run, deadline),
        .save_began = now,
        .last_vote = now,
        .failing_since = INFINITY,
        .seconds_to_save = (double)store_checkpoint_bytes(run) / job.hosts / ASSUMED_BYTES_PER_SECOND,
    };
}

static void drop(olk_checkpoint_writer **writer) {
    olk_checkpoint_writer_destroy(*writer);
    *writer = NULL;
}

/* After a fatal error, destroying a writer waits for no disk. */
void policy_end(checkpoint_policy *policy) {
    drop(&policy->writer);
    drop(&policy->best);
}

/* Deciding. */

static bool is_at_end(const checkpoint_policy *policy) {
    return policy->state->step == policy->run->config.steps;
}

bool policy_has_checkpoint_here(const checkpoint_policy *policy) {
    int64_t newest = policy->writer ? policy->writing.step : policy->on_disk.step;
    return newest == policy->state->step;
}

static bool can_save_here(const checkpoint_policy *policy) {
    return policy->run->config.out && !policy_has_checkpoint_here(policy) &&
           policy->blocked_step != policy->state->step;
}

bool policy_wants_checkpoint(const checkpoint_policy *policy) {
    int64_t every = policy->run->config.save_every;
    if (!can_save_here(policy))
        return false;
    if (policy->stop || (is_at_end(policy) && policy->run->model.has_callers_weights))
        return true;
    if (every == 0)
        return false;
    return is_at_end(policy) || (every != UNSET && policy->state->step % every == 0);
}

bool policy_stops_here(const checkpoint_policy *policy) {
    return policy->stop && policy->blocked_step != policy->state->step;
}

double policy_last_moment_to_save(const checkpoint_policy *policy) {
    return policy->deadline - SAVE_TIME_MARGIN * policy->seconds_to_save - SECONDS_TO_END;
}

/* The time that it takes to get to the next chance of stopping, and to save there. */
static double seconds_needed(const checkpoint_policy *policy, vote_moment moment) {
    double saves = policy->writer ? 1 : 0;
    if (moment == BETWEEN_STEPS || !policy_has_checkpoint_here(policy))
        saves += SAVE_TIME_MARGIN;
    if (policy->best)
        saves += (double)store_weight_bytes(policy->run) / (double)store_checkpoint_bytes(policy->run);
    return policy->longest_interval + saves * policy->seconds_to_save + SECONDS_TO_END;
}

static double seconds_between_saves(const checkpoint_policy *policy) {
    int64_t every = policy->run->config.save_every;
    if (every == 0)
        return INFINITY;
    if (isfinite(policy->failing_since))
        return SECONDS_BETWEEN_FAILED_SAVES;
    return every == UNSET ? SECONDS_BETWEEN_SAVES : INFINITY;
}

/* One rank writes the export, at one host's speed. A job that is alive past its deadline has none. */
static bool lacks_time_to_export(const checkpoint_policy *policy, double now) {
    olk_job_info job = OLK_JOB_INFO_INIT;
    olk_job_describe(policy->session->job, &job);
    double share = (double)store_export_bytes(policy->run) / (double)store_checkpoint_bytes(policy->run);
    double needed = SAVE_TIME_MARGIN * policy->seconds_to_save * job.hosts * share;
    return needed > SECONDS_TO_END && now < policy->deadline && now + needed > policy->deadline;
}

/* What one rank knows. The vote takes each member's maximum over the ranks. */
typedef struct ballot {
    int32_t stop;
    int32_t save_is_overdue;
    int32_t saves_keep_failing;
    int32_t is_still_writing;
    int32_t has_warning;
    int32_t lacks_time_to_export;
} ballot;

static ballot fill_ballot(checkpoint_policy *policy, vote_moment moment) {
    double now = clock_seconds();
    policy->longest_interval = fmax(policy->longest_interval, now - policy->last_vote);
    policy->last_vote = now;
    bool is_still_writing = !olk_checkpoint_written(policy->writer);
    /* A disk that is slower than was assumed shows it before its save ends. */
    if (is_still_writing)
        policy->seconds_to_save = fmax(policy->seconds_to_save, now - policy->save_began);
    double deadline = moment == IN_VALIDATION && now < policy->validates_until ? INFINITY : policy->deadline;
    return (ballot){.stop = stop_wanted(policy->run, deadline, seconds_needed(policy, moment)),
                    .save_is_overdue = now - policy->save_began > seconds_between_saves(policy),
                    .saves_keep_failing = now - policy->failing_since > MAX_SECONDS_OF_FAILED_SAVES,
                    .is_still_writing = is_still_writing,
                    .has_warning = kernel_warnings_next(policy->output, policy->session->job) != NULL,
                    .lacks_time_to_export = is_at_end(policy) && lacks_time_to_export(policy, now)};
}

olk_status policy_vote(checkpoint_policy *policy, vote_moment moment) {
    ballot any_rank = fill_ballot(policy, moment);
    olk_status status = olk_all_reduce_host(policy->session->job, &any_rank, OLK_I32,
                                            sizeof any_rank / sizeof(int32_t), OLK_AXIS_WORLD, OLK_MAX);
    if (status != OLK_OK)
        return status;
    if (!policy->stop)
        policy->stop = any_rank.stop;
    policy->saves_keep_failing = any_rank.saves_keep_failing;
    policy->decision = (policy_decision){
        .begin_checkpoint =
            policy_wants_checkpoint(policy) || (any_rank.save_is_overdue && can_save_here(policy)),
        .finish_checkpoint = policy->writer && !any_rank.is_still_writing,
        .record_warnings = any_rank.has_warning,
        .postpone_export = any_rank.lacks_time_to_export,
    };
    return OLK_OK;
}

/* Saving. */

void policy_limit_readers(const checkpoint_policy *policy) {
    if (policy->output->writes)
        store_limit_readers(policy->run, policy->on_disk.step, &policy->on_disk.history);
}

static olk_status add_sidecar_files(const char *folder, void *context, olk_error *error) {
    const train_run *run = context;
    return run->model_provider->write_sidecar_files(run, folder, run->progress, error);
}

/* Begins a checkpoint with the model and this state, besides the `contents` that are given. If it succeeds,
 * that state becomes the run's. */
static olk_checkpoint_writer *begin(checkpoint_policy *policy, const char *folder,
                                    olk_checkpoint_contents contents, const trainer_state *state) {
    const train_run *run = policy->run;
    olk_job *job = policy->session->job;
    policy_limit_readers(policy);
    olk_error error;
    char *text = state_to_text(state, run);
    if (!text) {
        olk_error_set(&error, OLK_ERROR_OUT_OF_MEMORY, "the host has no memory left for a checkpoint");
        olk_raise(job, &error);
    } else if (policy->output->writes && store_create(run, &error) != OLK_OK) {
        olk_raise(job, &error);
    }

    contents.model = policy->session->model;
    contents.state = text;
    if (run->model_provider->write_sidecar_files)
        contents.add_files = add_sidecar_files;
    contents.context = (void *)run;
    olk_checkpoint_writer *writer = olk_checkpoint_begin(job, folder, &contents);
    free(text);
    if (writer)
        *policy->state = *state;
    return writer;
}

/* A small checkpoint is worth a moment's wait, which lets it appear before the next step can fail. */
static void await_small_checkpoint(const checkpoint_policy *policy) {
    if (store_checkpoint_bytes(policy->run) > SMALL_CHECKPOINT_BYTES)
        return;
    double until = clock_seconds() + SECONDS_TO_AWAIT_SMALL_CHECKPOINT;
    while (!olk_checkpoint_written(policy->writer) && clock_seconds() < until) {
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
        olk_report_progress(policy->session->job);
    }
}

static olk_status begin_checkpoint(checkpoint_policy *policy, const trainer_state *state,
                                   int64_t copy_limit) {
    olk_checkpoint_contents contents = OLK_CHECKPOINT_CONTENTS_INIT;
    contents.optimizer = policy->session->optimizer;
    contents.copy_limit = copy_limit;
    policy->save_began = clock_seconds();
    policy->writer = begin(policy, store_path(policy->run->config.out, state->step).text, contents, state);
    if (!policy->writer)
        return olk_job_status(policy->session->job);
    policy->writing = (saved_step){state->step, state->history};
    await_small_checkpoint(policy);
    return OLK_OK;
}

/* The run's state, with this step as its best if that is what the validation has found. */
static trainer_state state_with_best(const checkpoint_policy *policy) {
    trainer_state state = *policy->state;
    history_adopt_best(&state.history, state.step);
    return state;
}

/* With no training to follow, a copy would only take memory. */
static olk_status begin_last_checkpoint(checkpoint_policy *policy) {
    trainer_state state = state_with_best(policy);
    return begin_checkpoint(policy, &state, NO_HOST_COPY);
}

olk_status policy_begin(checkpoint_policy *policy) {
    if (policy->stop || is_at_end(policy))
        return begin_last_checkpoint(policy);
    return begin_checkpoint(policy, policy->state, 0);
}

/* A run that is killed goes on from the checkpoint on disk, and then needs the bests that it names. */
static void prune(const checkpoint_policy *policy) {
    if (policy->output->writes)
        store_prune(&policy->run->config, &policy->on_disk.history, &policy->state->history,
                    olk_job_progress(policy->session->job));
}

static olk_status finish_best(checkpoint_policy *policy) {
    olk_status status = olk_checkpoint_finish(policy->best);
    if (status == OLK_OK)
        drop(&policy->best);
    return status;
}

olk_status policy_finish(checkpoint_policy *policy) {
    const saved_step *writing = &policy->writing;
    /* A checkpoint must not outlast the metrics of its steps, nor appear before the best that it names. */
    output_sync_metrics(policy->output);
    bool names_best = policy->best && policy->best_step != writing->step &&
                      history_is_best(&writing->history, policy->best_step);
    olk_status status = names_best ? finish_best(policy) : OLK_OK;
    if (status == OLK_OK)
        status = olk_checkpoint_finish(policy->writer);
    if (status != OLK_OK)
        return status;

    drop(&policy->writer);
    drop(&policy->best);
    policy->on_disk = *writing;
    policy->failing_since = INFINITY;
    policy->seconds_to_save = clock_seconds() - policy->save_began;
    output_add_metrics(policy->output,
                       json_pack("{ss sI}", "event", "saved", "step", (json_int_t)writing->step));
    prune(policy);
    olk_path folder = store_path(policy->run->config.out, writing->step);
    session_send(policy->session,
                 (olk_event){.kind = OLK_EVENT_CHECKPOINT, .step = writing->step, .path = folder.text});
    return OLK_OK;
}

olk_status policy_write_last(checkpoint_policy *policy) {
    olk_status status = policy->writer ? OLK_OK : begin_last_checkpoint(policy);
    return status == OLK_OK ? policy_finish(policy) : status;
}

/* On cpu the copy would take memory that the planner has promised to tensors, which may not have it yet. */
static bool has_no_room_for_best(const checkpoint_policy *policy) {
    const train_run *run = policy->run;
    int64_t shard = store_weight_bytes(run) / olk_job_ranks(policy->session->job, OLK_AXIS_WORLD);
    return run->config.device == OLK_DEVICE_CPU &&
           run->estimate.peak_bytes + 2 * shard > run->config.memory_limit;
}

olk_status policy_keep_best(checkpoint_policy *policy) {
    const char *out = policy->run->config.out;
    trainer_state state = state_with_best(policy);
    /* Weights that are on disk, or about to be, need no copy. */
    if (!out || policy_has_checkpoint_here(policy) || is_at_end(policy)) {
        *policy->state = state;
        return OLK_OK;
    }
    olk_checkpoint_contents contents = OLK_CHECKPOINT_CONTENTS_INIT;
    contents.copy_limit = has_no_room_for_best(policy) ? NO_HOST_COPY : 0;
    contents.deferred = true;
    olk_checkpoint_writer *best = begin(policy, store_best_path(out, state.step).text, contents, &state);
    if (!best)
        return olk_job_status(policy->session->job);
    drop(&policy->best);
    policy->best = best;
    policy->best_step = state.step;
    prune(policy);
    return OLK_OK;
}

olk_status policy_write_best(checkpoint_policy *policy) {
    if (!policy->best || !history_is_best(&policy->state->history, policy->best_step))
        return OLK_OK;
    return finish_best(policy);
}

void policy_update_saved_losses(checkpoint_policy *policy) {
    const trainer_state *state = policy->state;
    if (!policy->output->writes || policy->on_disk.step != state->step)
        return;
    olk_error error;
    output_sync_metrics(policy->output);
    if (state_write_losses(state, store_path(policy->run->config.out, state->step).text, &error) == OLK_OK)
        policy->on_disk.history = state->history;
    else
        log_warning("a later run may have to repeat this validation: %s", error.message);
}

/* Saves that fail. */

bool policy_recover(checkpoint_policy *policy, const olk_error *error) {
    bool may_pass = error->kind == OLK_ERROR_IO || error->kind == OLK_ERROR_OUT_OF_MEMORY ||
                    error_is_from_callback(error);
    if (error->fatal || !may_pass || olk_recover(policy->session->job, NULL) != OLK_OK)
        return false;
    drop(&policy->writer);
    return true;
}

/* A stop is put off for a few steps at most, and then needs the checkpoint of this very step. */
static void skip_taken_name(checkpoint_policy *policy, int64_t step) {
    if (policy->stop) {
        if (is_at_end(policy) || policy->steps_past_stop >= MAX_STEPS_PAST_A_STOP)
            return;
        policy->steps_past_stop++;
    }
    policy->blocked_step = step;
}

bool policy_postpone(checkpoint_policy *policy, const olk_error *error) {
    int64_t step = policy->writer ? policy->writing.step : policy->state->step;
    bool is_ending = policy->stop || is_at_end(policy);
    if (error_is_from_callback(error) || (policy->saves_keep_failing && !is_ending))
        return false;
    if (!policy_recover(policy, error))
        return false;
    if (error->code == EEXIST || error->code == ENOTEMPTY)
        skip_taken_name(policy, step);
    policy->failing_since = fmin(policy->failing_since, clock_seconds());
    long_text message = {""};
    text_append(&message, "step %" PRId64 " was not saved%s: %.*s", step,
                is_ending ? "" : ", and the run goes on", (int)strcspn(error->message, "\n"), error->message);
    log_warning("%s", message.text);
    output_add_warning(policy->output, step, error->rank, 1, message.text);
    return true;
}
