#include "tools/cli/train/saver.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "tools/cli/common/console.h"
#include "tools/cli/common/progress.h"
#include "tools/cli/train/defaults.h"
#include "tools/cli/train/shelf.h"
#include "tools/cli/train/warnings.h"

saver saver_start(const train_session *session, const train_plan *plan, train_output *output,
                  run_position *position) {
    olk_job_info job = OLK_JOB_INFO_INIT;
    olk_job_describe(session->job, &job);
    saver saving = {session,
                    plan,
                    output,
                    position,
                    .enabled = !plan->trial_steps,
                    .on_disk = {plan->resumes ? position->step : NO_STEP, position->scores},
                    .blocked_step = NO_STEP,
                    .deadline = stop_deadline(&plan->options),
                    .failing_since = INFINITY};
    saving.begun = saving.conferred = clock_seconds();
    saving.validates_until = stop_earliest_in_validation(saving.deadline);
    saving.seconds_to_save = (double)shelf_checkpoint_bytes(plan) / job.hosts / ASSUMED_BYTES_A_SECOND;
    if (saving.enabled)
        stop_catch_signals(true);
    return saving;
}

static bool is_at_end(const saver *saving) {
    return saving->position->step == saving->plan->options.steps;
}

static bool has_checkpoint_here(const saver *saving) {
    return (saving->writer ? saving->writing.step : saving->on_disk.step) == saving->position->step;
}

/* To get to the next chance of stopping, and to save there. */
static double seconds_needed(const saver *saving, bool validating) {
    double saves = saving->writer != NULL;
    if (!validating || !has_checkpoint_here(saving))
        saves += SAVE_TIME_MARGIN;
    if (saving->best)
        saves += (double)shelf_weight_bytes(saving->plan) / (double)shelf_checkpoint_bytes(saving->plan);
    return saving->longest_interval + saves * saving->seconds_to_save + SECONDS_TO_END;
}

static double seconds_between_saves(const saver *saving) {
    if (isfinite(saving->failing_since))
        return SECONDS_BETWEEN_FAILED_SAVES;
    return saving->plan->options.save_every == UNSET ? SECONDS_BETWEEN_SAVES : INFINITY;
}

/* One rank writes the export, at one host's speed. A job that is past its deadline and alive has none. */
static bool lacks_time_to_export(const saver *saving, double now) {
    olk_job_info job = OLK_JOB_INFO_INIT;
    olk_job_describe(saving->session->job, &job);
    double share = (double)shelf_export_bytes(saving->plan) / (double)shelf_checkpoint_bytes(saving->plan);
    double needed = SAVE_TIME_MARGIN * saving->seconds_to_save * job.hosts * share;
    return needed > SECONDS_TO_END && now < saving->deadline && now + needed > saving->deadline;
}

olk_status saver_confer(saver *saving, bool validating) {
    if (!saving->enabled)
        return OLK_OK;
    double now = clock_seconds();
    saving->longest_interval = fmax(saving->longest_interval, now - saving->conferred);
    saving->conferred = now;
    /* A disk that is slower than was thought shows it before its save ends. */
    if (!olk_checkpoint_written(saving->writer))
        saving->seconds_to_save = fmax(saving->seconds_to_save, now - saving->begun);
    double deadline = validating && now < saving->validates_until ? INFINITY : saving->deadline;
    int32_t pooled[] = {stop_wanted(deadline, seconds_needed(saving, validating)),
                        now - saving->begun > seconds_between_saves(saving),
                        now - saving->failing_since > MOST_SECONDS_OF_FAILED_SAVES,
                        !olk_checkpoint_written(saving->writer),
                        warnings_next(saving->output, saving->session->job) != NULL,
                        is_at_end(saving) && lacks_time_to_export(saving, now)};
    olk_status status =
        olk_all_reduce_host(saving->session->job, pooled, OLK_I32, COUNT_OF(pooled), OLK_AXIS_WORLD, OLK_MAX);
    if (status == OLK_OK) {
        saving->stop = saving->stop ? saving->stop : (stop_reason)pooled[0];
        saving->overdue = pooled[1];
        saving->out_of_hope = pooled[2];
        saving->written = !pooled[3];
        saving->warned = pooled[4];
        saving->no_time_to_export = pooled[5];
    }
    return status;
}

bool saver_is_due(const saver *saving) {
    int64_t every = saving->plan->options.save_every;
    if (!saving->enabled || has_checkpoint_here(saving) || saving->blocked_step == saving->position->step)
        return false;
    return saving->stop || (every != 0 && (is_at_end(saving) || saving->overdue)) ||
           (every > 0 && saving->position->step % every == 0);
}

bool saver_stops_here(const saver *saving) {
    return saving->stop && saving->blocked_step != saving->position->step;
}

void saver_limit_readers(const saver *saving) {
    if (saving->output->writes)
        shelf_limit_readers(saving->plan, saving->on_disk.step, &saving->on_disk.scores);
}

/* The checkpoints of a private model are private, in a folder that was there already too. */
static olk_status make_shelf(const train_plan *plan, olk_error *error) {
    olk_path shelf = olk_path_in(plan->options.out, SHELF_FOLDER);
    if (olk_path_exists(shelf.text))
        return OLK_OK;
    return make_folders(shelf.text, error) == OLK_OK ? olk_lm_source_protect(plan->source, shelf.text, error)
                                                     : error->kind;
}

static olk_status add_model_files(const char *folder, void *context, olk_error *error) {
    const train_session *session = context;
    olk_lm_source_protect(session->plan->source, folder, NULL);
    return olk_lm_source_write(session->plan->source, folder, session_trains_on_bytes(session->plan),
                               olk_job_progress(session->job), error);
}

/* Begins a checkpoint with the model and the position's state, besides the `contents` given. With
 * `keeps_best` a position that is a new best becomes that. */
static olk_checkpoint_writer *begin(saver *saving, const char *folder, olk_checkpoint_contents contents,
                                    bool keeps_best) {
    const train_plan *plan = saving->plan;
    olk_job *job = saving->session->job;
    run_position saved = *saving->position;
    if (keeps_best)
        scores_adopt_best(&saved.scores, saved.step);
    saver_limit_readers(saving);
    olk_error error;
    char *state = position_to_state(&saved, plan);
    if (!state)
        olk_error_set(&error, OLK_ERROR_OUT_OF_MEMORY, "the host has no memory left for a checkpoint");
    if (!state || (saving->output->writes && make_shelf(plan, &error) != OLK_OK))
        olk_raise(job, &error);

    contents.model = olk_lm_model(saving->session->lm);
    contents.state = state;
    contents.add_files = add_model_files;
    contents.context = (void *)saving->session;
    olk_checkpoint_writer *writer = olk_checkpoint_begin(job, folder, &contents);
    free(state);
    if (writer)
        *saving->position = saved;
    return writer;
}

static void rest_a_moment(const saver *saving) {
    nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    olk_report_progress(saving->session->job);
}

/* A small checkpoint is worth a moment's wait, which lets it appear before the next step can fail. */
static void linger(const saver *saving) {
    double until = clock_seconds() + SECONDS_TO_LINGER;
    while (shelf_checkpoint_bytes(saving->plan) <= SMALL_CHECKPOINT_BYTES &&
           !olk_checkpoint_written(saving->writer) && clock_seconds() < until)
        rest_a_moment(saving);
}

/* With no training to follow, a copy would only take memory. */
static olk_status begin_checkpoint(saver *saving, bool is_last) {
    const run_position *position = saving->position;
    olk_checkpoint_contents contents = {sizeof contents, .optimizer = saving->session->optimizer,
                                        .copy_limit = is_last};
    saving->begun = clock_seconds();
    saving->writer =
        begin(saving, shelf_path(saving->plan->options.out, position->step).text, contents, is_last);
    if (!saving->writer)
        return olk_job_status(saving->session->job);
    saving->writing = (saved_state){position->step, position->scores};
    linger(saving);
    return OLK_OK;
}

olk_status saver_begin(saver *saving) {
    return begin_checkpoint(saving, saving->stop || is_at_end(saving));
}

static void drop(olk_checkpoint_writer **writer) {
    olk_checkpoint_writer_destroy(*writer);
    *writer = NULL;
}

/* A run that is killed goes on from the checkpoint on disk, and then needs the bests that it names. */
static void prune(const saver *saving) {
    if (saving->output->writes)
        shelf_prune(&saving->plan->options, &saving->on_disk.scores, &saving->position->scores,
                    olk_job_progress(saving->session->job));
}

static olk_status finish_best(saver *saving) {
    olk_status status = olk_checkpoint_finish(saving->best);
    if (status == OLK_OK)
        drop(&saving->best);
    return status;
}

olk_status saver_finish(saver *saving) {
    const saved_state *writing = &saving->writing;
    /* A checkpoint must not outlast the lines of its steps, nor appear before the best that it names. */
    output_sync_metrics(saving->output);
    bool names_best = saving->best && saving->best_step != writing->step &&
                      scores_is_best(&writing->scores, saving->best_step);
    olk_status status = names_best ? finish_best(saving) : OLK_OK;
    if (status == OLK_OK)
        status = olk_checkpoint_finish(saving->writer);
    if (status != OLK_OK)
        return status;
    drop(&saving->writer);
    drop(&saving->best);
    saving->on_disk = *writing;
    saving->failing_since = INFINITY;
    saving->seconds_to_save = clock_seconds() - saving->begun;
    output_add_metrics(saving->output,
                       json_pack("{ss sI}", "event", "saved", "step", (json_int_t)writing->step));
    prune(saving);
    return OLK_OK;
}

olk_status saver_write_last(saver *saving) {
    olk_status status = saving->writer ? OLK_OK : begin_checkpoint(saving, true);
    return status == OLK_OK ? saver_finish(saving) : status;
}

/* On cpu the copy would take memory that the plan has promised to the tensors, which may not have it yet. */
static bool has_no_room_for_best(const saver *saving) {
    const train_plan *plan = saving->plan;
    int64_t share = shelf_weight_bytes(plan) / olk_job_ranks(saving->session->job, OLK_AXIS_WORLD);
    return plan->options.device == OLK_DEVICE_CPU &&
           plan->estimate.peak_bytes + 2 * share > plan->options.memory_limit;
}

olk_status saver_keep_best(saver *saving) {
    run_position *position = saving->position;
    /* These weights are on disk, or about to be. */
    if (!saving->enabled || has_checkpoint_here(saving) || is_at_end(saving)) {
        scores_adopt_best(&position->scores, position->step);
        return OLK_OK;
    }
    olk_checkpoint_contents contents = {sizeof contents, .copy_limit = has_no_room_for_best(saving),
                                        .deferred = true};
    olk_checkpoint_writer *best =
        begin(saving, shelf_best_path(saving->plan->options.out, position->step).text, contents, true);
    if (!best)
        return olk_job_status(saving->session->job);
    drop(&saving->best);
    saving->best = best;
    saving->best_step = position->step;
    prune(saving);
    return OLK_OK;
}

olk_status saver_write_best(saver *saving) {
    return saving->best && scores_is_best(&saving->position->scores, saving->best_step) ? finish_best(saving)
                                                                                        : OLK_OK;
}

void saver_note_scores(saver *saving) {
    const run_position *position = saving->position;
    if (!saving->output->writes || saving->on_disk.step != position->step)
        return;
    olk_error error;
    output_sync_metrics(saving->output);
    if (position_write_scores(position, shelf_path(saving->plan->options.out, position->step).text, &error) ==
        OLK_OK)
        saving->on_disk.scores = position->scores;
    else
        console_note("warning: a later run may have to repeat this validation: %s", error.message);
}

static bool may_pass(const olk_error *error) {
    return !error->fatal && (error->kind == OLK_ERROR_IO || error->kind == OLK_ERROR_OUT_OF_MEMORY);
}

bool saver_recover(saver *saving, const olk_error *error) {
    if (!may_pass(error) || olk_recover(saving->session->job, NULL) != OLK_OK)
        return false;
    drop(&saving->writer);
    return true;
}

/* A stop that cannot be put off needs the checkpoint of this very step. */
static void note_blocked(saver *saving, int64_t step) {
    if (!saving->stop || (!is_at_end(saving) && saving->steps_past_stop++ < MOST_STEPS_PAST_A_STOP))
        saving->blocked_step = step;
}

bool saver_postpone(saver *saving, const olk_error *error) {
    int64_t step = saving->writer ? saving->writing.step : saving->position->step;
    bool is_ending = saving->stop || is_at_end(saving);
    if ((saving->out_of_hope && !is_ending) || !saver_recover(saving, error))
        return false;
    if (error->code == EEXIST || error->code == ENOTEMPTY)
        note_blocked(saving, step);
    saving->failing_since = fmin(saving->failing_since, clock_seconds());
    long_text message = {""};
    text_append(&message, "step %" PRId64 " was not saved%s: %.*s", step,
                is_ending ? "" : ", and the run goes on", (int)strcspn(error->message, "\n"), error->message);
    console_note("warning: %s", message.text);
    output_add_metrics(saving->output,
                       json_pack("{ss sI si si so}", "event", "warning", "step", (json_int_t)step, "rank",
                                 error->rank, "ranks", 1, "message", json_from_bytes(message.text)));
    return true;
}

static olk_status save_what_is_left(saver *saving, bool save) {
    olk_status status = saving->writer ? saver_finish(saving) : OLK_OK;
    if (status == OLK_OK)
        status = saver_write_best(saving);
    return status == OLK_OK && save && !has_checkpoint_here(saving) ? saver_write_last(saving) : status;
}

void saver_rescue(saver *saving, bool save, int most_tries) {
    olk_job *job = saving->session->job;
    if (!saving->enabled || !(saving->writer || saving->best || (save && !has_checkpoint_here(saving))))
        return;
    for (int tries = 0; tries < most_tries && olk_recover(job, NULL) == OLK_OK; tries++) {
        if (tries > 0)
            drop(&saving->writer);
        for (double until = clock_seconds() + tries * SECONDS_OF_RESCUE_PAUSE; clock_seconds() < until;)
            rest_a_moment(saving);
        if (save_what_is_left(saving, save) == OLK_OK || !may_pass(olk_job_error(job)))
            return;
    }
}

void saver_end(saver *saving) {
    /* After a fatal error the process is about to end, and a thread may be stuck in the disk. */
    const olk_error *error = olk_job_error(saving->session->job);
    if (error && error->fatal)
        return;
    drop(&saving->writer);
    drop(&saving->best);
}
