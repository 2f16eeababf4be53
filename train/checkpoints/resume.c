#include "train/checkpoints/resume.h"

#include <inttypes.h>
#include <math.h>

#include "runtime/core/arithmetic.h"
#include "runtime/fs/path.h"
#include "train/checkpoints/checkpoint_store.h"
#include "train/checkpoints/resume_check.h"
#include "train/events.h"
#include "util/json.h"
#include "util/run_files.h"

static void close_checkpoint(resumption *resume) {
    olk_checkpoint_close(resume->checkpoint);
    resume->checkpoint = NULL;
}

/* Rank 0 alone looks, since another host's view of the folder may be stale. */
static olk_status agree_on_latest(const resumption *resume, olk_job *job, int64_t before, int64_t *step) {
    olk_error error;
    *step = NO_STEP;
    if (olk_job_rank(job, OLK_AXIS_WORLD) == 0 &&
        store_latest(resume->run->config.out, before, step, &error) != OLK_OK)
        olk_raise(job, &error);
    return olk_all_reduce_host(job, step, OLK_I64, 1, OLK_AXIS_WORLD, OLK_MAX);
}

static void forget_missing_bests(loss_history *history, const char *out) {
    for (validation_set *set = history->sets; set < history->sets + history->count; set++) {
        olk_path folder;
        if (set->best.step == NO_STEP || store_find_best(out, set->best.step, &folder))
            continue;
        log_warning("the best checkpoint so far, of step %lld, is no longer in %s", (long long)set->best.step,
                    olk_path_in(out, CHECKPOINTS_FOLDER).text);
        set->best = (step_loss){NO_STEP, NAN};
    }
}

/* What lies beside the checkpoint's own files is for rank 0 to read too. */
static olk_status agree_on_losses(resumption *resume, olk_job *job, const char *folder) {
    trainer_state *state = &resume->state;
    olk_error error;
    if (olk_job_rank(job, OLK_AXIS_WORLD) == 0) {
        if (state_read_losses(state, folder, resume->run, &error) != OLK_OK)
            olk_raise(job, &error);
        forget_missing_bests(&state->history, resume->run->config.out);
    }
    olk_broadcast_host(job, state, sizeof *state, OLK_AXIS_WORLD, 0);
    return olk_barrier(job, OLK_AXIS_WORLD);
}

/* A run that grows goes on from the sample at which it ended, even after a short last batch, and keeps its
 * warm-up. */
static void continue_length(train_run *run, const trainer_state *state, const json_t *before) {
    train_options *config = &run->config;
    if (config->epochs == UNSET)
        run->total_samples = state->samples + (config->steps - state->step) * config->batch;
    else
        config->steps =
            state->step + olk_divide_up(olk_max_i64(0, run->total_samples - state->samples), config->batch);
    if (run->given.warmup == UNSET)
        config->warmup = integer_in(before, "warmup");
}

/* A run that grows warms up again from the rate that its old length gave it. */
static void continue_schedule(train_run *run, const trainer_state *state, const json_t *saved) {
    olk_schedule *schedule = &run->schedule;
    schedule->warmup_steps = run->config.warmup;
    schedule->extended_after = integer_in(saved, "extended_after");
    schedule->extended_from = json_number_value(json_object_get(saved, "extended_from"));
    if (run->total_samples > integer_in(saved, "total_rows")) {
        schedule->steps = integer_in(json_object_get(saved, "run"), "steps");
        olk_schedule_extend(schedule, state->step, run->config.steps);
    }
    schedule->steps = run->config.steps;
}

/* Takes the state from a checkpoint's JSON, and refuses that of another run. Collective, and the caller
 * raises a failure. */
static olk_status adopt_state(resumption *resume, json_t *saved, int64_t step, const char *folder,
                              olk_job *job, olk_error *error) {
    train_run *run = resume->run;
    const json_t *before = json_object_get(saved, "run");
    int64_t samples = integer_in(saved, "rows");
    if (!json_is_object(before) || samples < 0 || samples > INT64_C(1) << 53)
        return option_error(error, OLK_ERROR_ARGUMENT,
                            "%s was not written by Oarlock's trainer. Give another {out}, or {restart} to "
                            "move that run aside",
                            folder);
    if (run->data_provider->migrate && run->data_provider->migrate(saved, run, job, error) != OLK_OK)
        return error->kind;
    if (state_from_json(&resume->state, saved, step, run, error) != OLK_OK)
        return error->kind;
    if (run->config.batch == integer_in(before, "batch"))
        continue_length(run, &resume->state, before);
    continue_schedule(run, &resume->state, saved);
    return resume_check(run, saved, folder, error);
}

static olk_status open_checkpoint(resumption *resume, olk_job *job, const char *folder, int64_t step,
                                  olk_error *error) {
    resume->checkpoint = olk_checkpoint_open(folder, error);
    if (!resume->checkpoint)
        return error->kind;
    int64_t held;
    json_t *saved = checkpoint_state(resume->checkpoint, &held);
    olk_status status = adopt_state(resume, saved, held, folder, job, error);
    json_decref(saved);
    if (status != OLK_OK || held == step)
        return status;
    return olk_error_set(error, OLK_ERROR_ARGUMENT, "%s holds step %" PRId64 ": give it that name again",
                         folder, held);
}

/* The ranks have agreed on the model, so rank 0 can speak for all. */
static olk_status check_model(const resumption *resume, olk_job *job, const char *folder) {
    const train_run *run = resume->run;
    const model_provider *provider = run->model_provider;
    olk_error error;
    if (run_is_rank_0(run) && provider->check_identity &&
        provider->check_identity(run, resume->checkpoint, folder, olk_job_progress(job), &error) != OLK_OK) {
        long_text line = {""};
        text_append(&line, "\n  %s", error.message);
        resume_refuse(run, line.text, &error);
        olk_raise(job, &error);
    }
    return olk_barrier(job, OLK_AXIS_WORLD);
}

static olk_status open_step(resumption *resume, olk_job *job, int64_t step) {
    olk_error error;
    olk_path folder = store_path(resume->run->config.out, step);
    if (open_checkpoint(resume, job, folder.text, step, &error) != OLK_OK)
        olk_raise(job, &error);
    if (olk_barrier(job, OLK_AXIS_WORLD) != OLK_OK)
        return olk_job_status(job);
    if (check_model(resume, job, folder.text) != OLK_OK)
        return olk_job_status(job);
    return agree_on_losses(resume, job, folder.text);
}

/* Returns true if the job's error was damage, and is now cleared. */
static bool skip_damaged(resumption *resume, olk_job *job) {
    const olk_error *error = olk_job_error(job);
    if (error->kind != OLK_ERROR_PARSE || error->fatal)
        return false;
    log_warning("%s", error->message);
    close_checkpoint(resume);
    return olk_recover(job, NULL) == OLK_OK;
}

static olk_status find_before(resumption *resume, olk_job *job, int64_t before) {
    for (int64_t step; agree_on_latest(resume, job, before, &step) == OLK_OK; before = step) {
        if (step == NO_STEP && before == INT64_MAX)
            return OLK_OK;
        if (step == NO_STEP) {
            olk_error error;
            option_error(&error, OLK_ERROR_ARGUMENT,
                         "no checkpoint in %.900s is whole. Put one back, give another {out}, or {restart} "
                         "to move that run aside",
                         resume->run->config.out);
            return olk_raise(job, &error);
        }
        if (open_step(resume, job, step) == OLK_OK)
            return OLK_OK;
        if (!skip_damaged(resume, job))
            break;
    }
    return olk_job_status(job);
}

olk_status resume_find(resumption *resume, olk_job *job) {
    return resume->run->config.restart ? OLK_OK : find_before(resume, job, INT64_MAX);
}

olk_status resume_load(resumption *resume, const train_session *session) {
    olk_job *job = session->job;
    while (resume->checkpoint &&
           olk_checkpoint_load(resume->checkpoint, session->model, session->optimizer) != OLK_OK) {
        if (!skip_damaged(resume, job))
            return olk_job_status(job);
        if (find_before(resume, job, resume->state.step) != OLK_OK)
            return olk_job_status(job);
    }
    close_checkpoint(resume);
    return OLK_OK;
}
