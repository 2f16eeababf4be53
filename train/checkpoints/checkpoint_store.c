#include "train/checkpoints/checkpoint_store.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "runtime/core/error.h"
#include "runtime/fs/folder.h"
#include "train/events.h"
#include "train/options/config.h"
#include "util/files.h"
#include "util/run_files.h"

#define STEP_PREFIX "step-"
#define BEST_PREFIX "best-"
#define DRAFT_SUFFIX ".partial"

static olk_path path_of(const char *out, const char *prefix, int64_t step, const char *suffix) {
    return olk_path_in(out, CHECKPOINTS_FOLDER "/%s%" PRId64 "%s", prefix, step, suffix);
}

olk_path store_path(const char *out, int64_t step) {
    return path_of(out, STEP_PREFIX, step, "");
}

olk_path store_best_path(const char *out, int64_t step) {
    return path_of(out, BEST_PREFIX, step, "");
}

bool store_find_best(const char *out, int64_t step, olk_path *found) {
    *found = store_best_path(out, step);
    if (!olk_is_checkpoint(found->text))
        *found = store_path(out, step);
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
    return strcmp(suffix, DRAFT_SUFFIX) == 0 || olk_is_checkpoint(folder);
}

/* The caller frees the steps. A folder that is not there has none. */
static olk_status list_steps(const char *out, const char *prefix, const char *suffix, step_list *list,
                             olk_error *error) {
    olk_path folder = olk_path_in(out, CHECKPOINTS_FOLDER);
    struct dirent **entries;
    *list = (step_list){0};
    int count = scandir(folder.text, &entries, NULL, versionsort);
    if (count < 0)
        return errno == ENOENT ? OLK_OK : olk_error_from_errno(error, "list", folder.text);
    list->steps = calloc((size_t)count + 1, sizeof *list->steps);
    while (count-- > 0) {
        int64_t step = step_named(entries[count]->d_name, prefix, suffix);
        if (list->steps && step != NO_STEP && is_ours(path_of(out, prefix, step, suffix).text, suffix))
            list->steps[list->count++] = step;
        free(entries[count]);
    }
    free(entries);
    return list->steps ? OLK_OK : olk_error_from_errno(error, "list", folder.text);
}

olk_status store_latest(const char *out, int64_t before, int64_t *step, olk_error *error) {
    step_list list;
    olk_status status = list_steps(out, STEP_PREFIX, "", &list, error);
    *step = NO_STEP;
    for (int i = 0; i < list.count && *step == NO_STEP; i++)
        *step = list.steps[i] < before ? list.steps[i] : NO_STEP;
    free(list.steps);
    return status;
}

bool store_has_run_to_resume(const train_run *run) {
    olk_error ignored;
    int64_t step;
    if (!run->config.out || run->config.restart)
        return false;
    return store_latest(run->config.out, INT64_MAX, &step, &ignored) == OLK_OK && step != NO_STEP;
}

olk_status store_create(const train_run *run, olk_error *error) {
    olk_path folder = olk_path_in(run->config.out, CHECKPOINTS_FOLDER);
    if (olk_path_exists(folder.text))
        return OLK_OK;
    olk_status status = olk_folder_create(folder.text, error);
    if (status == OLK_OK && run->model_provider->protect)
        status = run->model_provider->protect(run, folder.text, error);
    return status;
}

/* `reason` is the first word of the new name. */
static olk_status set_aside_after(const char *out, const char *prefix, int64_t step, const char *reason,
                                  olk_error *error) {
    step_list list;
    olk_status status = list_steps(out, prefix, "", &list, error);
    for (int i = 0; i < list.count && list.steps[i] > step && status == OLK_OK; i++) {
        olk_path from = path_of(out, prefix, list.steps[i], "");
        olk_path start = olk_path_in(out, CHECKPOINTS_FOLDER "/%s-", reason);
        short_text end;
        snprintf(end.text, sizeof end.text, "-%s%" PRId64, prefix, list.steps[i]);
        olk_path to = olk_path_first_free(start.text, end.text);
        if (rename(from.text, to.text) == 0)
            log_note("the %s checkpoint is kept as %s", reason, to.text);
        else
            status = olk_error_from_errno(error, "move", from.text);
    }
    free(list.steps);
    return status;
}

static void warn_of_leftover(const olk_error *error) {
    log_warning("an old checkpoint stays: %s", error->message);
}

static olk_status clear_draft(const char *checkpoint, olk_progress progress, olk_error *error) {
    olk_path prefix;
    snprintf(prefix.text, sizeof prefix.text, "%.*s.kept-", PATH_MAX - 8, checkpoint);
    olk_path kept = olk_path_first_free(prefix.text, "");
    olk_status status = olk_checkpoint_remove(checkpoint, progress, error);
    if (olk_path_exists(kept.text))
        log_note("the other files in %s" DRAFT_SUFFIX " are kept in %s", checkpoint, kept.text);
    return status;
}

/* What is left of a step that is still to come would be in the way of its save. */
static olk_status clear_drafts(const char *out, const char *prefix, int64_t step, olk_progress progress,
                               olk_error *error) {
    step_list list;
    olk_status status = list_steps(out, prefix, DRAFT_SUFFIX, &list, error);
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

olk_status store_tidy(const char *out, int64_t step, olk_progress progress, olk_error *error) {
    olk_status status = set_aside_after(out, STEP_PREFIX, step, "damaged", error);
    if (status == OLK_OK)
        status = set_aside_after(out, BEST_PREFIX, step, "earlier", error);
    if (status == OLK_OK)
        status = clear_drafts(out, STEP_PREFIX, step, progress, error);
    if (status == OLK_OK)
        status = clear_drafts(out, BEST_PREFIX, step, progress, error);
    return status;
}

typedef struct pruning {
    const char *out;
    const loss_history *saved, *now;
    olk_progress progress;
} pruning;

static bool holds_a_best(const pruning *work, int64_t step, const char *folder) {
    olk_path best;
    return (history_is_best(work->saved, step) || history_is_best(work->now, step)) &&
           store_find_best(work->out, step, &best) && strcmp(best.text, folder) == 0;
}

static void mark_as_pruned(const char *folder) {
    log_note("%s is pruned, except for the files that were added to it or edited", folder);
    FILE *mark = fopen(olk_path_in(folder, PRUNED_MARK).text, "ae");
    if (mark)
        fclose(mark);
}

static void prune_kind(const pruning *work, const char *prefix, int64_t keep) {
    olk_error error;
    step_list list;
    if (list_steps(work->out, prefix, "", &list, &error) != OLK_OK)
        warn_of_leftover(&error);
    for (int i = 0; i < list.count; i++) {
        olk_path folder = path_of(work->out, prefix, list.steps[i], "");
        if (i < keep || holds_a_best(work, list.steps[i], folder.text))
            continue;
        if (olk_checkpoint_remove(folder.text, work->progress, &error) != OLK_OK)
            warn_of_leftover(&error);
        else if (olk_path_exists(folder.text))
            mark_as_pruned(folder.text);
    }
    free(list.steps);
}

void store_prune(const train_options *options, const loss_history *saved, const loss_history *now,
                 olk_progress progress) {
    const pruning work = {.out = options->out, .saved = saved, .now = now, .progress = progress};
    prune_kind(&work, STEP_PREFIX, options->keep);
    prune_kind(&work, BEST_PREFIX, 0);
}

static void limit_readers_to(const train_run *run, const char *checkpoint) {
    run->model_provider->limit_readers(run, checkpoint);
    run->model_provider->limit_readers(run, olk_path_in(checkpoint, FIRST_SHARD).text);
}

void store_limit_readers(const train_run *run, int64_t step, const loss_history *history) {
    if (!run->model_provider->limit_readers)
        return;
    olk_path best;
    limit_readers_to(run, store_path(run->config.out, step).text);
    for (int i = 0; i < history->count; i++)
        if (store_find_best(run->config.out, history->sets[i].best.step, &best))
            limit_readers_to(run, best.text);
}

int64_t store_weight_bytes(const train_run *run) {
    return run->model.parameters * (int64_t)sizeof(float);
}

int64_t store_export_bytes(const train_run *run) {
    return run->model.exports ? run->model.parameters * (int64_t)olk_dtype_size(run->config.export_dtype) : 0;
}

int64_t store_checkpoint_bytes(const train_run *run) {
    olk_optimizer_options optimizer = config_optimizer_options(&run->config);
    return store_weight_bytes(run) * (1 + olk_optimizer_state_arrays(&optimizer));
}

/* A new checkpoint is whole before an old one goes, and the export comes when the last has gone. The best may
 * be a whole checkpoint, until the weights of a better one are on disk beside it. */
static double bytes_to_come(const train_run *run, int64_t step, int present) {
    const train_options *options = &run->config;
    int64_t every = options->save_every == UNSET ? 1 : options->save_every;
    if (every == 0 && run->model.has_callers_weights)
        every = options->steps;
    int64_t saves =
        every == 0 || step == options->steps ? 0 : (options->steps - 1) / every - step / every + 1;
    bool has_best = run_validates(run) && step < options->steps;
    double each = (double)store_checkpoint_bytes(run), kept = (double)options->keep + (has_best ? 1 : 0);
    double best = has_best ? (double)store_weight_bytes(run) : 0;
    double export = (double)store_export_bytes(run);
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
    list_steps(out, prefix, DRAFT_SUFFIX, &list, &ignored);
    double bytes = 0;
    for (int i = 0; i < list.count; i++)
        bytes += bytes_in(path_of(out, prefix, list.steps[i], DRAFT_SUFFIX).text);
    free(list.steps);
    return bytes;
}

/* What a kill has left of a save or an export, and a run clears away before it needs the room. */
static double leftover_bytes(const char *out) {
    return bytes_in(olk_path_in(out, MODEL_FOLDER OLK_STAGING_SUFFIX).text) +
           bytes_in(olk_path_in(out, MODEL_FOLDER "/" OLK_STAGING_SUFFIX).text) +
           draft_bytes(out, STEP_PREFIX) + draft_bytes(out, BEST_PREFIX);
}

olk_status store_check_room(const train_run *run, int64_t step, olk_error *error) {
    const train_options *options = &run->config;
    step_list list = {0};
    if (run->resumes && list_steps(options->out, STEP_PREFIX, "", &list, error) != OLK_OK)
        return error->kind;
    double needed =
        bytes_to_come(run, step, list.count) - (options->restart ? 0 : leftover_bytes(options->out));
    free(list.steps);

    olk_path folder = nearest_folder(store_path(options->out, step).text);
    /* Some file systems give no size. */
    struct statvfs disk;
    if (statvfs(folder.text, &disk) != 0 || disk.f_blocks == 0 ||
        needed <= (double)disk.f_bavail * (double)disk.f_frsize)
        return OLK_OK;
    return option_error(
        error, OLK_ERROR_ARGUMENT,
        "the disk of %.700s has %s free, and the run needs %s for the model and checkpoints of %s each: "
        "free some, give another {out}, or lower {keep} ({save_every} 0 keeps only the best weights)",
        options->out, format_size((int64_t)(disk.f_bavail * disk.f_frsize)).text,
        format_size((int64_t)fmin(needed, 0x1p62)).text, format_size(store_checkpoint_bytes(run)).text);
}
