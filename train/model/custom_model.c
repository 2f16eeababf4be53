/* The model provider for an olk_model_source: a model that the caller makes. */
#include <fcntl.h>
#include <ftw.h>
#include <math.h>
#include <stdio.h>
#include <sys/stat.h>

#include "runtime/core/error.h"
#include "runtime/fs/atomic_write.h"
#include "runtime/fs/folder.h"
#include "runtime/fs/path.h"
#include "train/events.h"
#include "train/layout/advice.h"
#include "train/model/session.h"
#include "train/options/defaults.h"
#include "train/output/summary.h"
#include "train/run.h"
#include "util/run_files.h"

/* It marks a model folder as the trainer's, and so as one that may be moved aside. */
#define EXPORT_MARK OLK_OWN_PREFIX "model"

static olk_model *make(const train_run *run, olk_job *job, const olk_model_options *options,
                       model_weights weights) {
    (void)weights;
    const olk_model_source *source = &run->trainer->model;
    olk_model *model = source->make(job, options, source->context);
    if (!model) {
        olk_error error;
        olk_error_set(&error, OLK_ERROR_USER, "the model source's `make` returned no model");
        olk_raise(job, &error);
    }
    return model;
}

static void destroy(const train_run *run, olk_model *model) {
    const olk_model_source *source = &run->trainer->model;
    if (source->unmake)
        source->unmake(model, source->context);
    else
        olk_model_destroy(model);
}

static void count_parts(const olk_model *model, model_facts *facts) {
    for (int i = 0; i < olk_model_parameter_count(model); i++)
        facts->parameters += parameter_values(olk_model_parameter(model, i));
    while (olk_model_block_stage(model, (int)facts->blocks) >= 0)
        facts->blocks++;
}

/* Making the model on the meta device tells its size, and allocates nothing. */
static olk_status open_model(train_run *run, olk_job *preflight, olk_error *error) {
    (void)preflight;
    const olk_model_source *source = &run->trainer->model;
    run->config.dtype = source->dtype;
    run->model = (model_facts){.name = "custom",
                               .family = source->name,
                               .random_weights = true,
                               .guessing_loss = NAN,
                               .flops_per_token = NAN,
                               .exports = source->save != NULL,
                               .has_callers_weights = true,
                               .default_batch = CUSTOM_MODEL_BATCH,
                               .default_lr = CUSTOM_MODEL_LR};
    olk_job_options options = OLK_JOB_OPTIONS_INIT;
    options.device = OLK_DEVICE_META;
    options.memory_limit = INT64_MAX;
    olk_job *meta = olk_job_create(&options, error);
    if (!meta)
        return error->kind;
    olk_model *model = make(run, meta, &(olk_model_options)OLK_MODEL_OPTIONS_INIT, WEIGHTS_UNUSED);
    if (model) {
        count_parts(model, &run->model);
        destroy(run, model);
    }
    if (olk_job_destroy(meta, error) != OLK_OK)
        return error->kind;
    if (run->model.blocks == 0)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "the model has no built blocks: `make` must call olk_model_add_block, and then "
                             "olk_model_build");
    return OLK_OK;
}

static void summarise(const train_run *run) {
    SUMMARY_LINE("model", "%s, %s, %s", run->model.family,
                 format_counted(run->model.parameters, "parameter").text,
                 format_counted(run->model.blocks, "block").text);
}

static long_text describe_stage(const train_run *run, const olk_model *model, int stage) {
    return layout_describe_blocks(model, stage, "block", 0, (int)run->model.blocks);
}

static bool has_export(const char *folder) {
    return olk_folder_has(folder, EXPORT_MARK);
}

static olk_status check_destination(const train_run *run, const char *folder, olk_error *error) {
    if (!run->model.exports || !olk_path_exists(folder) || has_export(folder))
        return OLK_OK;
    return option_error(
        error, OLK_ERROR_ARGUMENT,
        "%.900s was not written by this trainer, and is in the way: move it, or give another {out}", folder);
}

static olk_status check_export(const train_run *run, const char *folder, olk_error *error) {
    if (!run->model.exports || has_export(folder))
        return OLK_OK;
    return olk_error_set(error, OLK_ERROR_IO, "%.900s is missing", folder);
}

static olk_status move_export(const char *folder, const char *kept_name, olk_error *error) {
    if (!has_export(folder))
        return OLK_OK;
    olk_path kept = olk_path_in(olk_path_parent(folder).text, "%s", kept_name);
    if (olk_folder_create(olk_path_parent(kept.text).text, error) != OLK_OK)
        return error->kind;
    return olk_rename_durably(folder, kept.text, error);
}

static int remove_entry(const char *name, const struct stat *about, int kind, struct FTW *place) {
    (void)about, (void)kind, (void)place;
    return remove(name);
}

static int sync_entry(const char *name, const struct stat *about, int kind, struct FTW *place) {
    (void)about, (void)place;
    if (kind != FTW_F && kind != FTW_DP)
        return 0;
    int descriptor = open(name, O_RDONLY | O_CLOEXEC);
    return descriptor < 0 || olk_file_sync_and_close(descriptor, name, OLK_OK, NULL) != OLK_OK ? -1 : 0;
}

#define OPEN_FOLDERS 8

/* An export that was interrupted may have left it. */
static olk_status clear_staging_folder(const char *staged, olk_error *error) {
    if (olk_path_exists(staged) && nftw(staged, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS) != 0)
        return olk_error_from_errno(error, "remove", staged);
    return olk_folder_create(staged, error);
}

static olk_status commit_export(const char *staged, const char *folder, const char *kept_name,
                                olk_error *error) {
    if (olk_atomic_write_bytes(olk_path_in(staged, EXPORT_MARK).text, NULL, "", 0, error) != OLK_OK)
        return error->kind;
    if (nftw(staged, sync_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS) != 0)
        return olk_error_from_errno(error, "sync", staged);
    if (move_export(folder, kept_name, error) != OLK_OK)
        return error->kind;
    return olk_rename_durably(staged, folder, error);
}

/* The caller writes to a staging folder, so that the model appears whole or not at all. */
static olk_status save(const train_run *run, olk_job *job, olk_model *model, const char *folder,
                       const char *kept_name) {
    const olk_model_source *source = &run->trainer->model;
    olk_path staged = olk_path_in(olk_path_parent(folder).text, MODEL_FOLDER OLK_STAGING_SUFFIX);
    olk_error error;
    if (run_is_rank_0(run) && clear_staging_folder(staged.text, &error) != OLK_OK)
        olk_raise(job, &error);
    if (olk_save_begin(job) != OLK_OK || olk_model_check_replicas(model) != OLK_OK)
        return olk_job_status(job);

    olk_error_set(&error, OLK_ERROR_USER, "the model source's `save` failed");
    error.kind = source->save(model, staged.text, source->context, &error);
    if (error.kind != OLK_OK)
        olk_raise(job, &error);
    if (olk_barrier(job, OLK_AXIS_WORLD) != OLK_OK)
        return olk_job_status(job);

    if (run_is_rank_0(run) && commit_export(staged.text, folder, kept_name, &error) != OLK_OK)
        olk_raise(job, &error);
    return olk_barrier(job, OLK_AXIS_WORLD);
}

const model_provider custom_model_provider = {
    .open = open_model,
    .make = make,
    .destroy = destroy,
    .summarise = summarise,
    .describe_stage = describe_stage,
    .check_destination = check_destination,
    .has_export = has_export,
    .check_export = check_export,
    .save = save,
    .move_export = move_export,
};
