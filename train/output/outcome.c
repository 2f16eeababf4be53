#include "tools/cli/train/outcome.h"

#include <errno.h>
#include <math.h>
#include <string.h>

#include "tools/cli/common/console.h"
#include "tools/cli/common/shell.h"
#include "tools/cli/generate/hint.h"
#include "tools/cli/train/defaults.h"
#include "tools/cli/train/shelf.h"

static double guessing_loss(const train_plan *plan) {
    return log((double)plan->model.vocabulary);
}

/* A loss that is not finite exceeds any other, and no other exceeds one that is not known. */
static bool exceeds(double loss, double other, double margin) {
    return !isfinite(loss) || loss > other + margin;
}

/* The set that was measured both at step 0 and at the end, or NULL. */
static const validation_set *set_from_start_to(const run_position *end) {
    const validation_set *set = scores_set_at(&end->scores, end->step);
    return set && isfinite(set->start_loss) ? set : NULL;
}

bool outcome_is_in_doubt(const train_plan *plan, const run_position *end) {
    const validation_set *set = set_from_start_to(end);
    if (set)
        return exceeds(set->last.loss, set->start_loss, RUINOUS_LOSS);
    return !(end->loss < fmin(end->scores.first.loss, guessing_loss(plan)));
}

/* A validation loss may rise a long way in overfitting too, but the model then fits its training data. Nor is
 * being worse than guessing enough, since a model may have begun so. */
static bool is_ruined(const run_position *end) {
    const validation_set *validated = scores_set_at(&end->scores, end->step), *set = set_from_start_to(end);
    const score fit = end->scores.fit;
    if (validated && !isfinite(validated->last.loss))
        return true;
    if (fit.step != end->step)
        return false;
    if (set)
        return exceeds(set->last.loss, set->start_loss, RUINOUS_LOSS) &&
               exceeds(fit.loss, end->scores.fit_start, 0);
    return exceeds(fit.loss, end->scores.fit_start, RUINOUS_LOSS);
}

olk_status outcome_judge(const train_plan *plan, const run_position *end, olk_error *error) {
    if (!is_ruined(end))
        return OLK_OK;
    return olk_error_set(error, OLK_ERROR_USER,
                         "training has ruined the model, whose files are kept: train again with --restart or "
                         "another --out, and with an --lr below %g or a longer --warmup",
                         plan->options.lr);
}

/* Returns whether there was anything to say. `start` and `best` may be NaN. */
static bool print_if_worse(const train_plan *plan, const char *name, double loss, double start, double best) {
    bool than_start = exceeds(loss, start, NOTICEABLE_LOSS), than_best = exceeds(loss, best, NOTICEABLE_LOSS);
    /* Random weights begin a little above guessing, and a short run may leave them there. */
    bool than_guessing = exceeds(loss, guessing_loss(plan), than_start ? 0 : RUINOUS_LOSS);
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
    if (than_guessing)
        text_append(&line, "; guessing gives %.4f", guessing_loss(plan));
    console_result("%s", line.text);
    return true;
}

/* As a word that is not taken for an option. */
static const char *quote_path(const char *name, olk_path *relative, shell_word *word) {
    *relative = olk_path_in(".", "%s", name);
    return shell_quote(name[0] == '-' ? relative->text : name, word);
}

static void print_export_command(const train_plan *plan, const char *checkpoint, int64_t step) {
    const train_options *options = &plan->options;
    olk_path target = olk_path_in(options->out, "model-step-%lld", (long long)step), relative[2];
    shell_word words[3];
    bool has_dtype = options->export_dtype != OLK_F32;
    console_result("export it: %s export %s --out %s%s%s", shell_quote(program_invocation_name, &words[0]),
                   quote_path(checkpoint, &relative[0], &words[1]),
                   quote_path(target.text, &relative[1], &words[2]), has_dtype ? " --export-dtype " : "",
                   has_dtype ? export_dtype_names[options->export_dtype] : "");
}

/* The lowest best of the same --val-data cut into other sequences, if it is below the current set's; or NULL.
 * The losses are then roughly comparable. */
static const score *find_rival(const run_scores *scores) {
    const score *lowest = &scores->sets[0].best;
    for (int i = 1; scores->validates && i < scores->count; i++)
        if (strcmp(scores->sets[i].fingerprint.text, scores->sets[0].fingerprint.text) == 0 &&
            scores->sets[i].best.loss < lowest->loss)
            lowest = &scores->sets[i].best;
    return lowest != &scores->sets[0].best && lowest->step != scores->sets[0].best.step ? lowest : NULL;
}

static bool print_if_worse_than_rival(const run_scores *scores, double loss) {
    const score *rival = find_rival(scores);
    if (!rival || !exceeds(loss, rival->loss, NOTICEABLE_LOSS))
        return false;
    console_result(
        "the model may have got worse: its val_loss is %.4f, and step %s had %.4f on the same --val-data, "
        "though not on just the same sequences; `oarlock eval` can compare their exports",
        loss, format_count(rival->step).text, rival->loss);
    return true;
}

static const char *title_of_best(const run_scores *scores, int set) {
    if (set > 0 || !scores->validates)
        return "best by an earlier validation";
    return find_rival(scores) ? "best since the validation changed" : "best";
}

/* `folder` has the model of the position's step, or is NULL. */
static void print_best(const train_plan *plan, const run_position *position, const char *folder) {
    const run_scores *scores = &position->scores;
    for (int i = 0; i < scores->count && console_prints(); i++) {
        const score best = scores->sets[i].best;
        olk_path checkpoint;
        bool saved = shelf_find_best(plan->options.out, best.step, &checkpoint);
        if (!saved && !(folder && best.step == position->step))
            continue;
        long_text line = {""};
        text_append(&line, "%s: ", title_of_best(scores, i));
        if (best.step == 0)
            text_append(&line, "the model as it began, before any step");
        else
            text_append(&line, "step %s", format_count(best.step).text);
        if (isfinite(best.loss))
            text_append(&line, ", with val_loss %.4f", best.loss);
        console_result("%s, in %s", line.text, saved ? checkpoint.text : folder);
        if (saved)
            print_export_command(plan, checkpoint.text, best.step);
    }
}

void outcome_print_best(const train_plan *plan, const run_position *position) {
    print_best(plan, position, NULL);
}

void outcome_print(const train_plan *plan, const run_position *end, const char *folder) {
    const run_scores *scores = &end->scores;
    const validation_set *set = scores_set_at(scores, end->step);
    console_result("loss %.4f", end->loss);
    if (scores->validates && set == scores->sets)
        console_result("val_loss %.4f", set->last.loss);
    console_result("model %s", folder);
    bool worse = set && print_if_worse(plan, "val_loss", set->last.loss, set->start_loss, set->best.loss);
    if (set == scores->sets)
        worse |= print_if_worse_than_rival(scores, set->last.loss);
    if (!worse && scores->fit.step == end->step)
        worse = print_if_worse(plan, "training loss", scores->fit.loss, scores->fit_start, NAN);
    /* Steps' losses are noisy, so only a large and lasting rise counts, beyond any that harder data explains.
     */
    double margin = RUINOUS_LOSS + fmax(0, scores->last.loss - scores->first.loss);
    if (!worse && !set && fmin(scores->recent_loss, end->loss) > scores->lowest_loss + margin)
        worse = print_if_worse(plan, "recent training loss", scores->recent_loss, scores->first.loss,
                               scores->lowest_loss);
    print_best(plan, end, folder);
    if (!worse)
        print_generate_command(plan);
}
