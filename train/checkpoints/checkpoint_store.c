#include "tools/cli/train/shelf.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "tools/cli/common/console.h"
#include "util/values.h"

#define WHOLE "step-"
#define BEST "best-"
#define PARTIAL ".partial"

static olk_path path_of(const char *out, const char *prefix, int64_t step, const char *suffix) {
    return olk_path_in(out, SHELF_FOLDER "/%s%" PRId64 "%s", prefix, step, suffix);
}

olk_path shelf_path(const char *out, int64_t step) {
    return path_of(out, WHOLE, step, "");
}

olk_path shelf_best_path(const char *out, int64_t step) {
    return path_of(out, BEST, step, "");
}

bool shelf_find_best(const char *out, int64_t step, olk_path *found) {
    *found = shelf_best_path(out, step);
    if (!olk_is_checkpoint(found->text))
        *found = shelf_path(out, step);
    return olk_is_checkpoint(found->text);
}

/* The N of a name that is exactly the prefix, N and the suffix; or NO_STEP. */
static int64_t step_named(const char *name, const char *prefix, const char *suffix) {
    char expected[64];
    size_t length = strlen(prefix);
    int64_t step = strncmp(name, prefix, length) == 0 ? strtoll(name + length, NULL, 10) : NO_STEP;
    snprintf(expected, sizeof expected, "%s%" PRId64 "%s", prefix, step, suffix);
    return step >= 0 && strcmp(name, expected) == 0 ? step : NO_STEP;
}

typedef struct step_list {
    int64_t *steps; /* the latest first */
    int count;
} step_list;

/* A draft may be empty, and removing one makes its own checks. */
static bool is_ours(const char *folder, const char *suffix) {
    return strcmp(suffix, PARTIAL) == 0 || olk_is_checkpoint(folder);
}

/* The caller frees the steps. A folder that is not there has none. */
static olk_status list_steps(const char *out, const char *prefix, const char *suffix, step_list *list,
                             olk_error *error) {
    olk_path folder = olk_path_in(out, SHELF_FOLDER);
    struct dirent **entries;
    *list = (step_list){0};
    int count = scandir(folder.text, &entries, NULL, versionsort);
    if (count < 0)
        return errno == ENOENT ? OLK_OK : file_error(error, "list", folder.text);
    list->steps = calloc((size_t)count + 1, sizeof *list->steps);
    while (count-- > 0) {
        int64_t step = step_named(entries[count]->d_name, prefix, suffix);
        if (list->steps && step != NO_STEP && is_ours(path_of(out, prefix, step, suffix).text, suffix))
            list->steps[list->count++] = step;
        free(entries[count]);
    }
    free(entries);
    return list->steps ? OLK_OK : file_error(error, "list", folder.text);
}

olk_status shelf_latest(const char *out, int64_t before, int64_t *step, olk_error *error) {
    step_list list;
    olk_status status = list_steps(out, WHOLE, "", &list, error);
    *step = NO_STEP;
    for (int i = 0; i < list.count && *step == NO_STEP; i++)
        *step = list.steps[i] < before ? list.steps[i] : NO_STEP;
    free(list.steps);
    return status;
}

/* `reason` is the first word of the new name. */
static olk_status set_aside_after(const char *out, const char *prefix, int64_t step, const char *reason,
                                  olk_error *error) {
    step_list list;
    olk_status status = list_steps(out, prefix, "", &list, error);
    for (int i = 0; i < list.count && list.steps[i] > step && status == OLK_OK; i++) {
        olk_path from = path_of(out, prefix, list.steps[i], ""), to;
        int number = 1;
        do
            to = olk_path_in(out, SHELF_FOLDER "/%s-%d-%s%" PRId64, reason, number++, prefix, list.steps[i]);
        while (olk_path_exists(to.text));
        if (rename(from.text, to.text) == 0)
            console_note("note: the %s checkpoint is kept as %s", reason, to.text);
        else
            status = file_error(error, "move", from.text);
    }
    free(list.steps);
    return status;
}

static void warn_of_leftover(const olk_error *error) {
    console_note("warning: an old checkpoint stays: %s", error->message);
}

static olk_status clear_draft(const char *checkpoint, olk_progress progress, olk_error *error) {
    olk_path prefix;
    snprintf(prefix.text, sizeof prefix.text, "%.*s.kept-", PATH_MAX - 8, checkpoint);
    olk_path kept = olk_path_first_free(prefix.text, "");
    olk_status status = olk_checkpoint_remove(checkpoint, progress, error);
    if (olk_path_exists(kept.text))
        console_note("note: the other files in %s" PARTIAL " are kept in %s", checkpoint, kept.text);
    return status;
}

/* What is left of a step that is still to come would be in the way of its save. */
static olk_status clear_drafts(const char *out, const char *prefix, int64_t step, olk_progress progress,
                               olk_error *error) {
    step_list list;
    olk_status status = list_steps(out, prefix, PARTIAL, &list, error);
    for (int i = 0; i < list.count && status == OLK_OK; i++) {
        olk_path folder = path_of(out, prefix, list.steps[i], "");
        if (olk_path_exists(folder.text) || clear_draft(folder.text, progress, error) == OLK_OK)
            continue;
        if (list.steps[i] > step)
            status = error->kind;
        else
            warn_of_leftover(error);
    }
    free(list.steps);
    return status;
}

olk_status shelf_tidy(const char *out, int64_t step, olk_progress progress, olk_error *error) {
    if (set_aside_after(out, WHOLE, step, "damaged", error) != OLK_OK ||
        set_aside_after(out, BEST, step, "earlier", error) != OLK_OK ||
        clear_drafts(out, WHOLE, step, progress, error) != OLK_OK)
        return error->kind;
    return clear_drafts(out, BEST, step, progress, error);
}

typedef struct pruning {
    const char *out;
    const run_scores *saved, *now;
    olk_progress progress;
} pruning;

static bool holds_a_best(const pruning *job, int64_t step, const char *folder) {
    olk_path best;
    return (scores_is_best(job->saved, step) || scores_is_best(job->now, step)) &&
           shelf_find_best(job->out, step, &best) && strcmp(best.text, folder) == 0;
}

static void mark_as_pruned(const char *folder) {
    console_note("note: %s is pruned, except for the files that were added to it or edited", folder);
    FILE *mark = fopen(olk_path_in(folder, PRUNED_MARK).text, "ae");
    if (mark)
        fclose(mark);
}

static void prune_kind(const pruning *job, const char *prefix, int64_t keep) {
    olk_error error;
    step_list list;
    if (list_steps(job->out, prefix, "", &list, &error) != OLK_OK)
        warn_of_leftover(&error);
    for (int i = 0; i < list.count; i++) {
        olk_path folder = path_of(job->out, prefix, list.steps[i], "");
        if (i < keep || holds_a_best(job, list.steps[i], folder.text))
            continue;
        if (olk_checkpoint_remove(folder.text, job->progress, &error) != OLK_OK)
            warn_of_leftover(&error);
        else if (olk_path_exists(folder.text))
            mark_as_pruned(folder.text);
    }
    free(list.steps);
}

void shelf_prune(const train_options *options, const run_scores *saved, const run_scores *now,
                 olk_progress progress) {
    const pruning job = {options->out, saved, now, progress};
    prune_kind(&job, WHOLE, options->keep);
    prune_kind(&job, BEST, 0);
}

static void take_after(const train_plan *plan, const char *checkpoint) {
    olk_lm_source_limit_readers(plan->source, checkpoint, NULL);
    olk_lm_source_limit_readers(plan->source, olk_path_in(checkpoint, FIRST_SHARD).text, NULL);
}

void shelf_limit_readers(const train_plan *plan, int64_t step, const run_scores *scores) {
    olk_path best;
    take_after(plan, shelf_path(plan->options.out, step).text);
    for (int i = 0; i < scores->count; i++)
        if (shelf_find_best(plan->options.out, scores->sets[i].best.step, &best))
            take_after(plan, best.text);
}

int64_t shelf_weight_bytes(const train_plan *plan) {
    return plan->model.parameters * (int64_t)sizeof(float);
}

int64_t shelf_export_bytes(const train_plan *plan) {
    return plan->model.parameters * (int64_t)olk_dtype_size(plan->options.export_dtype);
}

int64_t shelf_checkpoint_bytes(const train_plan *plan) {
    int kind = plan->options.optimizer;
    int arrays = (kind == OLK_SGD ? 1 : kind == OLK_RMSPROP ? 2 : 3) + (plan->options.momentum > 0);
    return shelf_weight_bytes(plan) * arrays;
}

/* A new checkpoint is whole before an old one goes, and the export comes when the last has gone. The best may
 * be a whole checkpoint, until the weights of a better one are on disk beside it. */
static double bytes_to_come(const train_plan *plan, int64_t step, int present) {
    const train_options *options = &plan->options;
    int64_t every = options->save_every == UNSET ? 1 : options->save_every;
    int64_t saves =
        every == 0 || step == options->steps ? 0 : (options->steps - 1) / every - step / every + 1;
    bool has_best = plan->val_data && step < options->steps;
    double each = (double)shelf_checkpoint_bytes(plan), kept = (double)(options->keep + has_best);
    double best = has_best ? (double)shelf_weight_bytes(plan) : 0;
    double export = (double)shelf_export_bytes(plan);
    if (saves == 0)
        return best + export;
    return best + fmax(each * fmin((double)saves, fmax(1, kept + 1 - present)),
                       each * fmin((double)saves, kept - present) + export);
}

static double bytes_in(const char *folder) {
    double bytes = 0;
    DIR *listing = opendir(folder);
    if (!listing)
        return 0;
    struct stat about;
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (fstatat(dirfd(listing), entry->d_name, &about, AT_SYMLINK_NOFOLLOW) == 0 &&
            S_ISREG(about.st_mode))
            bytes += (double)about.st_size;
    closedir(listing);
    return bytes;
}

static double draft_bytes(const char *out, const char *prefix) {
    olk_error ignored;
    step_list list;
    list_steps(out, prefix, PARTIAL, &list, &ignored);
    double bytes = 0;
    for (int i = 0; i < list.count; i++)
        bytes += bytes_in(path_of(out, prefix, list.steps[i], PARTIAL).text);
    free(list.steps);
    return bytes;
}

/* What a kill has left of a save or an export, and a run clears away before it needs the room. */
static double leftover_bytes(const char *out) {
    return bytes_in(olk_path_in(out, "model.oarlock-new").text) +
           bytes_in(olk_path_in(out, "model/.oarlock-new").text) + draft_bytes(out, WHOLE) +
           draft_bytes(out, BEST);
}

olk_status shelf_check_room(const train_plan *plan, int64_t step, olk_error *error) {
    const train_options *options = &plan->options;
    step_list list = {0};
    if (plan->resumes && list_steps(options->out, WHOLE, "", &list, error) != OLK_OK)
        return error->kind;
    double needed =
        bytes_to_come(plan, step, list.count) - (options->restart ? 0 : leftover_bytes(options->out));
    free(list.steps);

    olk_path folder = nearest_folder(shelf_path(options->out, step).text);
    /* Some file systems give no size. */
    struct statvfs disk;
    if (statvfs(folder.text, &disk) != 0 || disk.f_blocks == 0 ||
        needed <= (double)disk.f_bavail * (double)disk.f_frsize)
        return OLK_OK;
    return olk_error_set(
        error, OLK_ERROR_ARGUMENT,
        "the disk of %.700s has %s free, and the run needs %s for the model and checkpoints of %s each: "
        "free some, give another --out, or lower --keep (--save-every 0 keeps only the best weights)",
        options->out, format_size((int64_t)(disk.f_bavail * disk.f_frsize)).text,
        format_size((int64_t)fmin(needed, 0x1p62)).text, format_size(shelf_checkpoint_bytes(plan)).text);
}
