#include "tools/train/shelf.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "tools/console.h"
#include "tools/values.h"

#define PARTIAL ".partial"

path shelf_path(const char *out, int64_t step) {
    return path_in(out, SHELF_FOLDER "/step-%" PRId64, step);
}

/* The N of a name that is exactly step-N and the suffix, or 0. */
static int64_t step_named(const char *name, const char *suffix) {
    char expected[64];
    int64_t step = strncmp(name, "step-", 5) == 0 ? strtoll(name + 5, NULL, 10) : 0;
    snprintf(expected, sizeof expected, "step-%" PRId64 "%s", step, suffix);
    return step > 0 && strcmp(name, expected) == 0 ? step : 0;
}

typedef struct step_list {
    int64_t *steps; /* the latest first */
    int count;
} step_list;

/* The caller frees the steps. A folder that is not there has none. */
static olk_status list_steps(const char *out, const char *suffix, step_list *list, olk_error *error) {
    path folder = path_in(out, SHELF_FOLDER);
    struct dirent **entries;
    *list = (step_list){0};
    int count = scandir(folder.text, &entries, NULL, versionsort);
    if (count < 0)
        return errno == ENOENT ? OLK_OK : file_error(error, "list", folder.text);
    list->steps = calloc((size_t)count + 1, sizeof *list->steps);
    while (count-- > 0) {
        int64_t step = step_named(entries[count]->d_name, suffix);
        if (list->steps && step > 0)
            list->steps[list->count++] = step;
        free(entries[count]);
    }
    free(entries);
    return list->steps ? OLK_OK : file_error(error, "list", folder.text);
}

olk_status shelf_latest(const char *out, int64_t before, int64_t *step, olk_error *error) {
    step_list list;
    olk_status status = list_steps(out, "", &list, error);
    *step = 0;
    for (int i = 0; i < list.count && *step == 0; i++)
        *step = list.steps[i] < before ? list.steps[i] : 0;
    free(list.steps);
    return status;
}

static olk_status set_aside(const char *out, int64_t step, olk_error *error) {
    path from = shelf_path(out, step), to;
    int number = 1;
    do
        to = path_in(out, SHELF_FOLDER "/damaged-%d-step-%" PRId64, number++, step);
    while (path_exists(to.text));
    if (rename(from.text, to.text) != 0)
        return file_error(error, "move", from.text);
    console_note("note: the damaged checkpoint is kept as %s", to.text);
    return OLK_OK;
}

static void warn_of_leftover(const olk_error *error) {
    console_note("warning: an old checkpoint stays: %s", error->message);
}

/* What is left of a step that is still to come would be in the way of its save. */
olk_status shelf_tidy(const char *out, int64_t step, olk_progress progress, olk_error *error) {
    step_list whole, partial = {0};
    olk_status status = list_steps(out, "", &whole, error);
    for (int i = 0; i < whole.count && whole.steps[i] > step && status == OLK_OK; i++)
        status = set_aside(out, whole.steps[i], error);
    if (status == OLK_OK)
        status = list_steps(out, PARTIAL, &partial, error);
    for (int i = 0; i < partial.count && status == OLK_OK; i++) {
        path folder = shelf_path(out, partial.steps[i]);
        if (path_exists(folder.text) || olk_checkpoint_remove(folder.text, progress, error) == OLK_OK)
            continue;
        if (partial.steps[i] > step)
            status = error->kind;
        else
            warn_of_leftover(error);
    }
    free(partial.steps);
    free(whole.steps);
    return status;
}

void shelf_prune(const char *out, int64_t keep, int64_t best, olk_progress progress) {
    olk_error error;
    step_list list;
    if (list_steps(out, "", &list, &error) != OLK_OK)
        warn_of_leftover(&error);
    for (int64_t i = keep; i < list.count; i++)
        if (list.steps[i] != best &&
            olk_checkpoint_remove(shelf_path(out, list.steps[i]).text, progress, &error) != OLK_OK)
            warn_of_leftover(&error);
    free(list.steps);
}

int64_t shelf_checkpoint_bytes(const train_plan *plan) {
    int kind = plan->options.optimizer;
    int arrays = (kind == OLK_SGD ? 1 : kind == OLK_RMSPROP ? 2 : 3) + (plan->options.momentum > 0);
    return plan->model.parameters * (int64_t)sizeof(float) * arrays;
}

/* A new checkpoint is whole before an old one goes, and the export comes when the last has gone. */
static double bytes_to_come(const train_plan *plan, int64_t step, int present) {
    const train_options *options = &plan->options;
    int64_t every = options->save_every == UNSET ? 1 : options->save_every;
    int64_t saves =
        every == 0 || step == options->steps ? 0 : (options->steps - 1) / every - step / every + 1;
    double each = (double)shelf_checkpoint_bytes(plan),
           kept = (double)(options->keep + (plan->val_data != NULL));
    double export = (double)plan->model.parameters * (double)olk_dtype_size(options->export_dtype);
    if (saves == 0)
        return export;
    return fmax(each * fmin((double)saves, fmax(1, kept + 1 - present)),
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

/* What a kill has left of a save or an export, and a run clears away before it needs the room. */
static double leftover_bytes(const char *out) {
    olk_error ignored;
    step_list list;
    list_steps(out, PARTIAL, &list, &ignored);
    double bytes = bytes_in(path_in(out, "model.oarlock-new").text);
    for (int i = 0; i < list.count; i++)
        bytes += bytes_in(path_in(out, SHELF_FOLDER "/step-%" PRId64 PARTIAL, list.steps[i]).text);
    free(list.steps);
    return bytes;
}

olk_status shelf_check_room(const train_plan *plan, int64_t step, olk_error *error) {
    const train_options *options = &plan->options;
    step_list list = {0};
    if (step > 0 && list_steps(options->out, "", &list, error) != OLK_OK)
        return error->kind;
    double needed =
        bytes_to_come(plan, step, list.count) - (options->restart ? 0 : leftover_bytes(options->out));
    free(list.steps);

    path nearest = path_in(options->out, SHELF_FOLDER "/.");
    char *folder = nearest.text;
    while (!path_exists(folder) && strcmp(folder, ".") != 0)
        folder = dirname(folder);
    /* Some file systems give no size. */
    struct statvfs disk;
    if (statvfs(folder, &disk) != 0 || disk.f_blocks == 0 ||
        needed <= (double)disk.f_bavail * (double)disk.f_frsize)
        return OLK_OK;
    return olk_error_set(
        error, OLK_ERROR_ARGUMENT,
        "the disk of %.700s has %s free, and the run needs %s for the model and checkpoints of %s each: "
        "free some, give another --out, or lower --keep (--save-every 0 writes no checkpoints)",
        options->out, format_size((int64_t)(disk.f_bavail * disk.f_frsize)).text,
        format_size((int64_t)fmin(needed, 0x1p62)).text, format_size(shelf_checkpoint_bytes(plan)).text);
}
