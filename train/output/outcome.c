#include "train/output/outcome.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "runtime/fs/path.h"
#include "train/checkpoints/checkpoint_store.h"
#include "train/events.h"

/* By how many nats a cross-entropy must rise to be mentioned (2% in perplexity), and to ruin a model (65%).
 */
#define NOTICEABLE_LOSS 0.02
#define RUINOUS_LOSS 0.5
/* Any other loss has no known scale. A rise is mentioned if it is this share both of the loss and of its fall
 * since the start, and none ruins a model. */
#define NOTICEABLE_SHARE 0.02

/* A loss that is not finite exceeds any other, and no other exceeds one that is not known. */
static bool exceeds(double loss, double other, double margin) {
    return !isfinite(loss) || loss > other + margin;
}

static bool noticeably_exceeds(const train_run *run, double loss, double other, double start) {
    double scale = fmax(fabs(other), start - other);
    return exceeds(loss, other, run_has_cross_entropy(run) ? NOTICEABLE_LOSS : NOTICEABLE_SHARE * scale);
}

/* The set that was measured both at step 0 and at the end, or NULL. */
static const validation_set *set_from_start_to(const trainer_state *end) {
    const validation_set *set = history_set_at(&end->history, end->step);
    return set && isfinite(set->start_loss) ? set : NULL;
}

bool outcome_is_in_doubt(const train_run *run, const trainer_state *end) {
    const validation_set *set = set_from_start_to(end);
    if (set)
        return run_has_cross_entropy(run) && exceeds(set->last.loss, set->start_loss, RUINOUS_LOSS);
    return !(end->loss < fmin(end->history.first.loss, run->model.guessing_loss));
}

/* A validation loss may rise a long way in overfitting too, but the model then fits its training data. Nor is
 * being worse than guessing enough, since a model may have begun so. */
static bool is_ruined(const train_run *run, const trainer_state *end) {
    const validation_set *validated = history_set_at(&end->history, end->step), *set = set_from_start_to(end);
    const step_loss training = end->history.train_loss;
    if (validated && !isfinite(validated->last.loss))
        return true;
    if (training.step != end->step)
        return false;
    if (!run_has_cross_entropy(run))
        return !isfinite(training.loss);
    if (set)
        return exceeds(set->last.loss, set->start_loss, RUINOUS_LOSS) &&
               exceeds(training.loss, end->history.train_loss_start, 0);
    return exceeds(training.loss, end->history.train_loss_start, RUINOUS_LOSS);
}

olk_status outcome_judge(const train_run *run, const trainer_state *end, olk_error *error) {
    if (!is_ruined(run, end))
        return OLK_OK;
    return option_error(error, OLK_ERROR_USER,
                        "training has ruined the model, whose files are kept: train again with {restart} or "
                        "another {out}, and with an {lr} below %g or a longer {warmup}",
                        run->config.lr);
}

/* Returns whether there was anything to say. `start` and `best` may be NaN. */
static bool log_if_worse(const train_run *run, const char *name, double loss, double start, double best) {
    bool than_start = noticeably_exceeds(run, loss, start, start),
         than_best = noticeably_exceeds(run, loss, best, start);
    /* Random weights begin a little above guessing, and a short run may leave them there. */
    bool than_guessing = exceeds(loss, run->model.guessing_loss, than_start ? 0 : RUINOUS_LOSS);
    if (!than_start && !than_best && !than_guessing)
        return false;
    long_text line = {""};
    text_append(&line, "the model %s: its %s is ",
                than_start || than_best ? "got worse" : "is worse than guessing", name);
    if (isfinite(loss))
        text_append(&line, "%.4f", loss);
    else
        text_append(&line, "not finite");
    if (isfinite(start))
        text_append(&line, "; it was %.4f at the start", start);
    if (than_best && isfinite(best) && best != start)
        text_append(&line, "; its best was %.4f", best);
    if (than_guessing && isfinite(run->model.guessing_loss))
        text_append(&line, "; guessing gives %.4f", run->model.guessing_loss);
    log_result("%s", line.text);
    return true;
}

/* The lowest best of the same `val_data` split into other sequences, if it is below the current set's; or
 * NULL. The losses are then roughly comparable. */
static const step_loss *earlier_lower_best(const loss_history *history) {
    const step_loss *lowest = &history->sets[0].best;
    for (int i = 1; history->validates && i < history->count; i++)
        if (strcmp(history->sets[i].fingerprint.text, history->sets[0].fingerprint.text) == 0 &&
            history->sets[i].best.loss < lowest->loss)
            lowest = &history->sets[i].best;
    return lowest != &history->sets[0].best && lowest->step != history->sets[0].best.step ? lowest : NULL;
}

static bool log_if_worse_than_earlier(const train_run *run, const loss_history *history, double loss) {
    const step_loss *earlier = earlier_lower_best(history);
    if (!earlier || !noticeably_exceeds(run, loss, earlier->loss, history->sets[0].start_loss))
        return false;
    log_result(
        "the model may have got worse: its val_loss is %.4f, and step %s had %.4f on the same {val_data}, "
        "though not on just the same sequences; evaluating both exports would compare them",
        loss, format_count(earlier->step).text, earlier->loss);
    return true;
}

static const char *title_of_best(const loss_history *history, int set) {
    if (set > 0 || !history->validates)
        return "best by an earlier validation";
    return earlier_lower_best(history) ? "best since the validation changed" : "best";
}

/* `folder` has the model of the state's step, or is NULL. */
static void log_best(const train_run *run, const trainer_state *state, const char *folder) {
    const loss_history *history = &state->history;
    if (!run_is_rank_0(run) || !run->config.out)
        return;
    for (int i = 0; i < history->count; i++) {
        const step_loss best = history->sets[i].best;
        olk_path checkpoint;
        bool saved = store_find_best(run->config.out, best.step, &checkpoint);
        if (!saved && !(folder && best.step == state->step))
            continue;
        long_text line = {""};
        text_append(&line, "%s: ", title_of_best(history, i));
        if (best.step == 0)
            text_append(&line, "the model as it began, before any step");
        else
            text_append(&line, "step %s", format_count(best.step).text);
        if (isfinite(best.loss))
            text_append(&line, ", with val_loss %.4f", best.loss);

        char text[sizeof line.text + sizeof ", in " + sizeof checkpoint.text];
        snprintf(text, sizeof text, "%s, in %s", line.text, saved ? checkpoint.text : folder);
        events_send((olk_event){.kind = OLK_EVENT_MESSAGE,
                                .level = OLK_LEVEL_RESULT,
                                .text = text,
                                .step = best.step,
                                .path = saved ? checkpoint.text : NULL});
    }
}

void outcome_log_best(const train_run *run, const trainer_state *state) {
    log_best(run, state, NULL);
}

bool outcome_log(const train_run *run, const trainer_state *end, const char *folder) {
    const loss_history *history = &end->history;
    const validation_set *set = history_set_at(history, end->step);
    log_result("loss %.4f", end->loss);
    if (history->validates && set == history->sets)
        log_result("val_loss %.4f", set->last.loss);
    if (folder)
        log_result("model %s", folder);
    bool worse = set && log_if_worse(run, "val_loss", set->last.loss, set->start_loss, set->best.loss);
    if (set == history->sets && log_if_worse_than_earlier(run, history, set->last.loss))
        worse = true;
    if (!worse && history->train_loss.step == end->step)
        worse = log_if_worse(run, "training loss", history->train_loss.loss, history->train_loss_start, NAN);
    /* Steps' losses are noisy, so only a large and lasting rise counts, beyond any that harder data explains.
     */
    double margin = RUINOUS_LOSS + fmax(0, history->last.loss - history->first.loss);
    bool has_risen = fmin(history->recent_loss, end->loss) > history->lowest_loss + margin;
    if (!worse && !set && has_risen && run_has_cross_entropy(run))
        worse = log_if_worse(run, "recent training loss", history->recent_loss, history->first.loss,
                             history->lowest_loss);
    log_best(run, end, folder);
    return worse;
}
