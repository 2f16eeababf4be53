#include "train/language_model/repair.h"

#include <string.h>
#include <unistd.h>

#include "runtime/fs/path.h"
#include "train/checkpoints/checkpoint_store.h"
#include "train/events.h"
#include "train/language_model/export_source.h"
#include "train/output/lock.h"
#include "train/output/ownership.h"
#include "train/output/run_file.h"
#include "util/run_files.h"

/* The folder itself may have gone. */
static bool starts_from_result(const train_run *run) {
    const train_options *options = &run->config;
    return trains_own_output(run) ||
           (options->model && strcmp(options->model, olk_path_in(options->out, MODEL_FOLDER).text) == 0);
}

/* Someone else's model is no damage. Looking for an export also finishes a swap that a kill interrupted. */
static bool is_damaged(const char *folder) {
    if (!olk_lm_has_export(folder))
        return !olk_path_exists(olk_path_in(folder, "config.json").text);
    olk_error ignored;
    olk_safetensors *weights = olk_safetensors_open(olk_path_in(folder, "model.safetensors").text, &ignored);
    bool opened = weights != NULL;
    olk_safetensors_close(weights);
    return !opened;
}

static olk_dtype dtype_named(const char *name) {
    int dtype = OLK_F32;
    read_choice("", name, export_dtype_names, &dtype, NULL);
    return dtype;
}

static olk_status export_again(const train_options *options, const char *from, olk_dtype dtype,
                               olk_job *preflight, olk_error *error) {
    int lock;
    if (lock_folder(options->out, LOCK_OR_CREATE, preflight, &lock, error) != OLK_OK)
        return error->kind;
    olk_checkpoint *checkpoint = olk_checkpoint_open(from, error);
    olk_lm_source *source = checkpoint ? export_source_open(from, checkpoint, error) : NULL;
    olk_status status =
        source ? olk_lm_export(source, checkpoint, options->model, dtype, olk_job_progress(preflight), error)
               : error->kind;
    olk_lm_source_close(source);
    olk_checkpoint_close(checkpoint);
    close(lock);
    return status;
}

static void repair(const train_run *run, olk_job *preflight) {
    const train_options *options = &run->config;
    exported_model found = read_exported_model(options->out);
    olk_path from = store_path(options->out, found.steps);
    olk_error error;
    if (found.steps == 0 || strcmp(found.name, MODEL_FOLDER) != 0 || !olk_is_checkpoint(from.text) ||
        !is_damaged(options->model))
        return;
    if (options->dry_run)
        log_note("the real command would first export %s again, from %s", options->model, from.text);
    else if (export_again(options, from.text, dtype_named(found.dtype), preflight, &error) == OLK_OK)
        log_note("%s was not whole, and has been exported again from %s", options->model, from.text);
    else
        log_warning("%s is not whole, and cannot be exported again: %s", options->model, error.message);
}

olk_status repair_source(const train_run *run, olk_job *preflight) {
    if (olk_job_rank(preflight, OLK_AXIS_WORLD) == 0 && !run->config.restart && starts_from_result(run))
        repair(run, preflight);
    return olk_barrier(preflight, OLK_AXIS_WORLD);
}
