#include "tools/cli/train/resume.h"

#include <math.h>

#include "tools/cli/common/console.h"
#include "tools/cli/train/identity.h"
#include "tools/cli/train/shelf.h"

static void close_checkpoint(resumption *resume) {
    olk_checkpoint_close(resume->checkpoint);
    resume->checkpoint = NULL;
}

/* Rank 0 alone looks, since another host's view of the folder may be stale. */
static olk_status agree_on_latest(const resumption *resume, olk_job *job, int64_t before, int64_t *step) {
    olk_error error;
    *step = NO_STEP;
    if (olk_job_rank(job, OLK_AXIS_WORLD) == 0 &&
        shelf_latest(resume->plan->options.out, before, step, &error) != OLK_OK)
        olk_raise(job, &error);
    return olk_all_reduce_host(job, step, OLK_I64, 1, OLK_AXIS_WORLD, OLK_MAX);
}

static void forget_missing_bests(run_scores *scores, const char *out) {
    for (validation_set *set = scores->sets; set < scores->sets + scores->count; set++) {
        olk_path folder;
        if (set->best.step == NO_STEP || shelf_find_best(out, set->best.step, &folder))
            continue;
        console_note("warning: the best checkpoint so far, of step %lld, is no longer in %s",
                     (long long)set->best.step, olk_path_in(out, SHELF_FOLDER).text);
        set->best = (score){NO_STEP, NAN};
    }
}

/* What lies beside the checkpoint's own files is for rank 0 to read too. */
static olk_status agree_on_scores(resumption *resume, olk_job *job, const char *folder) {
    run_position *position = &resume->position;
    olk_error error;
    if (olk_job_rank(job, OLK_AXIS_WORLD) == 0) {
        if (position_read_scores(position, folder, resume->plan, &error) != OLK_OK)
            olk_raise(job, &error);
        forget_missing_bests(&position->scores, resume->plan->options.out);
    }
    olk_broadcast_host(job, position, sizeof *position, OLK_AXIS_WORLD, 0);
    return olk_barrier(job, OLK_AXIS_WORLD);
}

static olk_status open_step(resumption *resume, olk_job *job, int64_t step) {
    olk_error error;
    olk_path folder = shelf_path(resume->plan->options.out, step);
    resume->checkpoint = olk_checkpoint_open(folder.text, &error);
    if (!resume->checkpoint ||
        position_from_checkpoint(&resume->position, resume->checkpoint, folder.text, resume->plan,
                                 &resume->given, job, &error) != OLK_OK) {
        olk_raise(job, &error);
    } else if (resume->position.step != step) {
        olk_error_set(&error, OLK_ERROR_ARGUMENT, "%s holds step %lld: give it that name again", folder.text,
                      (long long)resume->position.step);
        olk_raise(job, &error);
    }
    if (olk_barrier(job, OLK_AXIS_WORLD) != OLK_OK ||
        identity_check(job, resume->plan, resume->checkpoint, folder.text) != OLK_OK)
        return olk_job_status(job);
    return agree_on_scores(resume, job, folder.text);
}

/* Returns true if the job's error was damage, and is now cleared. */
static bool pass_over_damage(resumption *resume, olk_job *job) {
    const olk_error *error = olk_job_error(job);
    if (error->kind != OLK_ERROR_PARSE || error->fatal)
        return false;
    console_note("warning: %s", error->message);
    close_checkpoint(resume);
    return olk_recover(job, NULL) == OLK_OK;
}

static olk_status find_before(resumption *resume, olk_job *job, int64_t before) {
    for (int64_t step; agree_on_latest(resume, job, before, &step) == OLK_OK; before = step) {
        if (step == NO_STEP && before == INT64_MAX)
            return OLK_OK;
        if (step == NO_STEP) {
            olk_error error;
            olk_error_set(&error, OLK_ERROR_ARGUMENT,
                          "no checkpoint in %.900s is whole. Put one back, give another --out, or --restart "
                          "to move that run aside",
                          resume->plan->options.out);
            return olk_raise(job, &error);
        }
        if (open_step(resume, job, step) == OLK_OK)
            return OLK_OK;
        if (!pass_over_damage(resume, job))
            break;
    }
    return olk_job_status(job);
}

olk_status resume_find(resumption *resume, olk_job *job) {
    return resume->plan->options.restart ? OLK_OK : find_before(resume, job, INT64_MAX);
}

olk_status resume_load(resumption *resume, const train_session *session) {
    while (resume->checkpoint &&
           olk_checkpoint_load(resume->checkpoint, olk_lm_model(session->lm), session->optimizer) != OLK_OK)
        if (!pass_over_damage(resume, session->job) ||
            find_before(resume, session->job, resume->position.step) != OLK_OK)
            return olk_job_status(session->job);
    close_checkpoint(resume);
    return OLK_OK;
}
