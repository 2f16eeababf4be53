/* olk_trainer_export: a Hugging Face folder from a checkpoint. One rank does it, a slice at a time, with no
 * device. */
#include <fnmatch.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "runtime/fs/folder.h"
#include "runtime/fs/path.h"
#include "train/checkpoints/checkpoint_store.h"
#include "train/checkpoints/loss_history.h"
#include "train/checkpoints/trainer_state.h"
#include "train/events.h"
#include "train/language_model/export_source.h"
#include "train/language_model/origin.h"
#include "train/output/failure.h"
#include "train/output/run_file.h"
#include "train/run.h"
#include "util/files.h"
#include "util/run_files.h"

static olk_status refuse_source(const char *given, olk_error *error) {
    olk_path above = olk_path_parent(given);
    int64_t step;
    long_text advice = {""};
    if (olk_lm_has_export(given))
        text_append(&advice, ": it is an exported model, which you can use or copy as it is");
    if (store_latest(above.text, INT64_MAX, &step, error) == OLK_OK && step != NO_STEP)
        text_append(&advice, ". To export its run's newest checkpoint, name %.400s", above.text);
    return option_error(error, OLK_ERROR_ARGUMENT,
                        "%.400s is neither a checkpoint nor the {out} of a run that has one%.550s", given,
                        advice.text);
}

/* A run's folder stands for its newest checkpoint. */
static olk_status find_checkpoint(const char *given, olk_path *found, olk_error *error) {
    int64_t step;
    if (store_latest(given, INT64_MAX, &step, error) != OLK_OK)
        return error->kind;
    *found = step != NO_STEP ? store_path(given, step) : olk_path_in(given, "%s", "");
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

/* The output folder of the run that a checkpoint belongs to, or else the checkpoint. */
static olk_path run_of(olk_path checkpoint) {
    olk_path store = olk_path_parent(checkpoint.text);
    return is_named(store.text, CHECKPOINTS_FOLDER) ? olk_path_parent(store.text) : checkpoint;
}

/* No checkpoint need be left that could make it again. A run's own last one can. */
static bool is_finished_model(const char *folder, const char *run_folder, int64_t step) {
    olk_path above = olk_path_parent(folder);
    if (is_named(folder, "@(" PREVIOUS_PREFIX "|" FINISHED_MODEL_PREFIX ")+([0-9])") ||
        is_named(above.text, PREVIOUS_PREFIX "+([0-9])"))
        return olk_lm_has_export(folder);
    exported_model found = read_exported_model(above.text);
    if (!is_named(folder, found.name) || found.steps == 0)
        return false;
    return found.steps != step || !olk_paths_are_same_file(above.text, run_folder);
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
    if (started_from(checkpoint, out))
        return "is the model that the run started from";
    if (store_latest(out, INT64_MAX, &step, &ignored) == OLK_OK && step != NO_STEP)
        return "is the {out} of a run";
    olk_path real, run_folder = run_of(folder);
    step = step_of(checkpoint);
    if (is_finished_model(out, run_folder.text, step) ||
        (realpath(out, real.text) && is_finished_model(real.text, run_folder.text, step)))
        return "holds a run's finished model";
    return is_inside_checkpoint(out) ? "is inside a checkpoint" : NULL;
}

static olk_status prepare_out(const char *out, const olk_checkpoint *checkpoint, olk_path folder,
                              olk_error *error) {
    const char *objection = objection_to(out, checkpoint, folder);
    if (objection)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "%.900s %s: name another folder", out,
                             spell_options(objection).text);
    return olk_folder_create(olk_path_parent(out).text, error);
}

/* The export is as private as any part of the way to the weights within their run. */
static olk_lm_source *open_source(olk_path folder, olk_checkpoint *checkpoint, olk_error *error) {
    if (!olk_path_exists(olk_path_in(folder.text, "config.json").text)) {
        olk_error_set(
            error, OLK_ERROR_ARGUMENT,
            "%.900s has no config.json, so it is not the checkpoint of a Hugging Face model. Read the "
            "weights of a model of your own with olk_checkpoint_read",
            folder.text);
        return NULL;
    }
    olk_lm_source *source = export_source_open(folder.text, checkpoint, error);
    if (!source)
        return NULL;
    olk_path run_folder = run_of(folder);
    olk_lm_source_limit_readers(source, run_folder.text, NULL);
    olk_lm_source_limit_readers(source, olk_path_in(run_folder.text, CHECKPOINTS_FOLDER).text, NULL);
    olk_lm_source_limit_readers(source, olk_path_in(folder.text, FIRST_SHARD).text, NULL);
    return source;
}

static olk_status write_model(const olk_lm_source *source, olk_checkpoint *checkpoint, olk_path folder,
                              const char *out, olk_dtype dtype, olk_error *error) {
    olk_path kept = olk_path_first_free(olk_path_in(out, PREVIOUS_PREFIX).text, ""), real;
    olk_status status = origin_is_superseded(out, checkpoint, run_of(folder).text)
                            ? olk_lm_export(source, checkpoint, out, dtype, (olk_progress){0}, error)
                            : olk_lm_export_keeping(source, checkpoint, out, dtype, (olk_progress){0}, error);
    if (olk_path_exists(kept.text))
        log_note("the model that was there is kept in %s", kept.text);
    if (status == OLK_OK)
        origin_record(out, checkpoint,
                      !realpath(folder.text, real.text) || is_named(real.text, "*best-+([0-9])"));
    return status;
}

static olk_run_outcome export_checkpoint(train_run *run, olk_checkpoint *checkpoint, olk_path folder) {
    const char *out = run->given.out;
    olk_error error;
    olk_lm_source *source = open_source(folder, checkpoint, &error);
    if (!source)
        return refuse_run(run, &error);
    olk_status status = prepare_out(out, checkpoint, folder, &error);
    if (status == OLK_OK)
        status = write_model(source, checkpoint, folder, out, run->given.export_dtype, &error);
    olk_lm_source_close(source);
    if (status == OLK_ERROR_IO || status == OLK_ERROR_OUT_OF_MEMORY)
        return fail_without_job(run, &error);
    if (status != OLK_OK)
        return refuse_run(run, &error);
    run->trainer->result.step = step_of(checkpoint);
    log_result("model %s, after step %" PRId64, out, step_of(checkpoint));
    return OLK_RUN_FINISHED;
}

olk_run_outcome action_export(train_run *run) {
    olk_error error = run->bad_options;
    if (error.kind != OLK_OK)
        return refuse_run(run, &error);
    if (!run->given.checkpoint || !run->given.out || !run->trainer->options.texts[OPTION_out]) {
        option_error(&error, OLK_ERROR_ARGUMENT,
                     "an export needs {checkpoint}, and {out} for the folder to write");
        return refuse_run(run, &error);
    }
    olk_path folder;
    if (find_checkpoint(run->given.checkpoint, &folder, &error) != OLK_OK)
        return refuse_run(run, &error);
    olk_checkpoint *checkpoint = olk_checkpoint_open(folder.text, &error);
    if (!checkpoint)
        return refuse_run(run, &error);
    olk_run_outcome outcome = export_checkpoint(run, checkpoint, folder);
    olk_checkpoint_close(checkpoint);
    return outcome;
}
