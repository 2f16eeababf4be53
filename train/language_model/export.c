/* `oarlock export`: a Hugging Face folder from a checkpoint. One rank does it, a piece at a time, with no
 * device. */
#include <fnmatch.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "tools/cli/command.h"
#include "tools/cli/common/console.h"
#include "tools/cli/train/origin.h"
#include "tools/cli/train/position.h"
#include "tools/cli/train/results.h"
#include "tools/cli/train/serving.h"
#include "tools/cli/train/shelf.h"

static olk_status refuse_source(const char *given, olk_error *error) {
    olk_path above = olk_path_parent(given);
    int64_t step;
    long_text advice = {""};
    if (olk_lm_has_export(given))
        text_append(&advice, ": it is an exported model, which you can use or copy as it is");
    if (shelf_latest(above.text, INT64_MAX, &step, error) == OLK_OK && step != NO_STEP)
        text_append(&advice, ". To export its run's newest checkpoint, name %.400s", above.text);
    return olk_error_set(error, OLK_ERROR_ARGUMENT,
                         "%.400s is neither a checkpoint nor the --out of a run that has one%.550s", given,
                         advice.text);
}

/* A run's folder stands for its newest checkpoint. */
static olk_status find_checkpoint(const char *given, olk_path *found, olk_error *error) {
    int64_t step;
    if (shelf_latest(given, INT64_MAX, &step, error) != OLK_OK)
        return error->kind;
    *found = step != NO_STEP ? shelf_path(given, step) : olk_path_in(given, "%s", "");
    if (olk_path_exists(given) && !olk_path_exists(olk_path_in(found->text, "manifest.json").text))
        return refuse_source(given, error);
    return OLK_OK;
}

static bool is_inside_checkpoint(const char *name) {
    return olk_path_exists(olk_path_in(nearest_folder(name).text, "manifest.xxh3").text);
}

static bool is_named(const char *name, const char *pattern) {
    olk_path copy;
    snprintf(copy.text, sizeof copy.text, "%s", name);
    return fnmatch(pattern, basename(copy.text), FNM_EXTMATCH) == 0;
}

/* The --out of the run that a checkpoint belongs to, or else the checkpoint. */
static olk_path run_of(olk_path checkpoint) {
    olk_path shelf = olk_path_parent(checkpoint.text);
    return is_named(shelf.text, SHELF_FOLDER) ? olk_path_parent(shelf.text) : checkpoint;
}

/* No checkpoint need be left that could make it again. A run's own last one can. */
static bool is_finished_model(const char *folder, const char *run, int64_t step) {
    olk_path above = olk_path_parent(folder);
    if (is_named(folder, "@(previous-|" FINISHED_MODEL_PREFIX ")+([0-9])") ||
        is_named(above.text, "previous-+([0-9])"))
        return olk_lm_has_export(folder);
    exported_model found = results_read_export(above.text);
    if (!is_named(folder, found.name) || found.steps == 0)
        return false;
    return found.steps != step || !olk_paths_are_same_file(above.text, run);
}

static int64_t step_of(const olk_checkpoint *checkpoint) {
    olk_checkpoint_info info = OLK_CHECKPOINT_INFO_INIT;
    olk_checkpoint_describe(checkpoint, &info);
    return info.step;
}

/* Why the model must not go there, or NULL. */
static const char *objection_to(const char *out, const olk_checkpoint *checkpoint, olk_path folder) {
    olk_error ignored;
    struct stat about;
    int64_t step;
    bool exists = stat(out, &about) == 0;
    if (exists && !S_ISDIR(about.st_mode))
        return "is a file";
    if (position_started_from(checkpoint, out))
        return "is the model that the run started from";
    if (shelf_latest(out, INT64_MAX, &step, &ignored) == OLK_OK && step != NO_STEP)
        return "is the --out of a run";
    olk_path real, run = run_of(folder);
    step = step_of(checkpoint);
    if (is_finished_model(out, run.text, step) ||
        (realpath(out, real.text) && is_finished_model(real.text, run.text, step)))
        return "holds a run's finished model";
    return is_inside_checkpoint(out) ? "is inside a checkpoint" : NULL;
}

static olk_status prepare_out(const char *out, const olk_checkpoint *checkpoint, olk_path folder,
                              olk_error *error) {
    const char *objection = objection_to(out, checkpoint, folder);
    if (objection)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "%.900s %s: name another folder", out, objection);
    return make_folders(olk_path_parent(out).text, error);
}

/* The export is as private as any part of the way to the weights within their run. */
static olk_lm_source *open_source(olk_path folder, olk_checkpoint *checkpoint, olk_error *error) {
    olk_lm_source *source = serving_open_checkpoint(folder.text, checkpoint, error);
    if (!source)
        return NULL;
    olk_path run = run_of(folder);
    olk_lm_source_limit_readers(source, run.text, NULL);
    olk_lm_source_limit_readers(source, olk_path_in(run.text, SHELF_FOLDER).text, NULL);
    olk_lm_source_limit_readers(source, olk_path_in(folder.text, FIRST_SHARD).text, NULL);
    return source;
}

static olk_status write_model(const olk_lm_source *source, olk_checkpoint *checkpoint, olk_path folder,
                              const char *out, olk_dtype dtype, olk_error *error) {
    olk_path kept = olk_path_first_free(olk_path_in(out, "previous-").text, ""), real;
    olk_status status = origin_is_superseded(out, checkpoint, run_of(folder).text)
                            ? olk_lm_export(source, checkpoint, out, dtype, (olk_progress){0}, error)
                            : olk_lm_export_keeping(source, checkpoint, out, dtype, (olk_progress){0}, error);
    if (olk_path_exists(kept.text))
        console_note("note: the model that was there is kept in %s", kept.text);
    if (status == OLK_OK)
        origin_record(out, checkpoint,
                      !realpath(folder.text, real.text) || is_named(real.text, "*best-+([0-9])"));
    return status;
}

static exit_status export_checkpoint(const char *given, const char *out, olk_dtype dtype) {
    olk_error error;
    olk_path checkpoint;
    olk_checkpoint *opened = find_checkpoint(given, &checkpoint, &error) == OLK_OK
                                 ? olk_checkpoint_open(checkpoint.text, &error)
                                 : NULL;
    olk_lm_source *source = opened ? open_source(checkpoint, opened, &error) : NULL;
    bool done = source && prepare_out(out, opened, checkpoint, &error) == OLK_OK &&
                write_model(source, opened, checkpoint, out, dtype, &error) == OLK_OK;
    bool failed_writing =
        source && !done && (error.kind == OLK_ERROR_IO || error.kind == OLK_ERROR_OUT_OF_MEMORY);
    if (done)
        console_result("model %s, after step %lld", out, (long long)step_of(opened));
    else
        console_note("oarlock: %s", error.message);
    olk_lm_source_close(source);
    olk_checkpoint_close(opened);
    return done ? STATUS_DONE : failed_writing ? STATUS_JOB_FAILED : STATUS_BAD_INPUT;
}

exit_status export_command(world place, int count, const char **words) {
    char *checkpoint = NULL, *out = NULL;
    int dtype = OLK_F32;
    const option table[] = {
        {"checkpoint", "DIR", "a checkpoint, or a run's --out for its newest; it needs no flag",
         .path = &checkpoint, .takes_bare_word = true},
        {"out", "DIR", "the Hugging Face folder to write", .path = &out},
        {"export-dtype", "NAME", "of the weights: f32 (default), bf16 or f16", .choice = &dtype,
         .choices = export_dtype_names},
    };
    olk_error error;
    bool helped = false;
    exit_status status = STATUS_DONE;
    if (options_parse(table, COUNT_OF(table), "oarlock export CHECKPOINT --out DIR", count, words, &helped,
                      &error) != OLK_OK) {
        console_note("oarlock: %s", error.message);
        status = STATUS_BAD_INPUT;
    } else if (!helped && (!checkpoint || !out)) {
        console_note("oarlock: export needs a checkpoint and --out, as in: oarlock export "
                     "out/checkpoints/step-100 --out model");
        status = STATUS_BAD_INPUT;
    } else if (!helped && place.rank == 0) {
        status = export_checkpoint(checkpoint, out, dtype);
    }
    free(checkpoint);
    free(out);
    return status;
}
