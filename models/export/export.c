/* Writes a Hugging Face folder, a slice at a time: from a job's model, whose weights rank 0 gathers and
 * writes, or from a checkpoint. */
#include <stdlib.h>

#include "models/export/staging.h"
#include "models/hf/description.h"
#include "models/language_model.h"
#include "oarlock/collectives.h"
#include "oarlock/model_folders.h"
#include "runtime/core/error.h"
#include "runtime/core/progress.h"

#define WRITING_RANK 0

typedef struct exporter {
    olk_lm_description description;
    olk_dtype dtype;
    bool staged; /* on rank 0, once there is a folder to discard */
    olk_staging staging;
    olk_safetensors_writer *writer; /* NULL on the other ranks */
    olk_safetensors *earlier;       /* the folder's weights, if they matter, until they are seen to differ */
    olk_lm_slice_buffer buffer;
} exporter;

static const char *torch_name(olk_dtype dtype) {
    switch (dtype) {
    case OLK_F32:
        return "float32";
    case OLK_BF16:
        return "bfloat16";
    case OLK_F16:
        return "float16";
    default:
        return NULL;
    }
}

static olk_status declare_weights(exporter *out, olk_error *error) {
    char path[PATH_MAX];
    if (olk_folder_path(path, out->staging.fresh.text, OLK_WEIGHTS_FILE, error) == OLK_OK)
        out->writer = olk_safetensors_writer_create(path, out->dtype, error);
    const olk_lm_tensor_map *map = &out->description.source->tensor_map;
    olk_status status = out->writer ? OLK_OK : OLK_ERROR_IO;
    for (int i = 0; i < map->count && status == OLK_OK; i++)
        status = olk_safetensors_writer_add(out->writer, map->tensors[i].name,
                                            olk_lm_stored_shape(&map->tensors[i]), error);
    return status;
}

/* Writes everything but the weights' values. */
static olk_status begin_folder(exporter *out, olk_error *error) {
    olk_status status = olk_staging_begin(&out->staging, error);
    out->staged = status == OLK_OK;
    if (status == OLK_OK)
        status = olk_lm_description_write(&out->description, out->staging.fresh.text, error);
    return status == OLK_OK ? declare_weights(out, error) : status;
}

/* Whether the earlier weights have these values, in their own dtype. It overwrites the buffer's `values`. */
static bool were_exported(exporter *out, int index, int64_t first, int64_t count, const float *values) {
    olk_safetensors_entry entry = OLK_SAFETENSORS_ENTRY_INIT;
    int found = olk_safetensors_find(out->earlier, out->description.source->tensor_map.tensors[index].name);
    if (olk_safetensors_describe(out->earlier, found, &entry) != OLK_OK ||
        olk_safetensors_read(out->earlier, found, first, count, out->buffer.values, NULL) != OLK_OK)
        return false;
    olk_dtype stored = olk_lm_dtype_of(entry.type);
    for (int64_t i = 0; i < count; i++)
        if (out->buffer.values[i] != olk_lm_round_to(stored, values[i]))
            return false;
    return true;
}

static void close_earlier(exporter *out) {
    olk_safetensors_close(out->earlier);
    out->earlier = NULL;
}

static olk_status write_slice(exporter *out, int index, const olk_lm_slice *slice, olk_error *error) {
    olk_lm_transpose(out->buffer.stored, out->buffer.values, slice->run_length, slice->runs);
    olk_status status = OLK_OK;
    for (int64_t run = 0; run < slice->runs && status == OLK_OK; run++) {
        int64_t first = slice->stored_first + run * slice->stored_stride;
        const float *values = out->buffer.stored + run * slice->run_length;
        status = olk_safetensors_writer_write(out->writer, index, first, slice->run_length, values, error);
        if (out->earlier && !were_exported(out, index, first, slice->run_length, values))
            close_earlier(out);
        olk_progress_report(out->description.progress);
    }
    return status;
}

/* Returns the job's status. */
static olk_status save_tensor(const olk_origin *origin, const olk_lm *lm, exporter *out, int index) {
    const olk_lm_tensor *tensor = &out->description.source->tensor_map.tensors[index];
    olk_status status = OLK_OK;
    for (olk_lm_slice slice = {0}; status == OLK_OK && olk_lm_next_slice(tensor, &slice);) {
        olk_parameter *parameter = olk_lm_parameter(lm, tensor, slice.part);
        status = olk_parameter_gather_at(OLK_SITE_OF(origin), parameter, slice.first, slice.count,
                                         out->buffer.values, WRITING_RANK);
        olk_error error;
        if (status == OLK_OK && out->writer && write_slice(out, index, &slice, &error) != OLK_OK)
            status = olk_lm_raise(origin, lm->job, &error);
    }
    return status;
}

/* A failure becomes the job's. */
static void save(const olk_origin *origin, const olk_lm *lm, exporter *out) {
    olk_job *job = lm->job;
    olk_error error;
    olk_status status = olk_save_begin_at(OLK_SITE_OF(origin), job);
    if (status == OLK_OK)
        status = olk_model_check_replicas_at(OLK_SITE_OF(origin), lm->model);
    if (status == OLK_OK && olk_job_rank(job, OLK_AXIS_WORLD) == WRITING_RANK &&
        begin_folder(out, &error) != OLK_OK)
        status = olk_lm_raise(origin, job, &error);
    for (int i = 0; i < out->description.source->tensor_map.count && status == OLK_OK; i++)
        status = save_tensor(origin, lm, out, i);
    if (status == OLK_OK && out->writer && olk_safetensors_writer_finish(out->writer, &error) != OLK_OK)
        olk_lm_raise(origin, job, &error);
    olk_safetensors_writer_destroy(out->writer);
    /* Nothing is replaced if any rank has failed. */
    status = olk_barrier_at(OLK_SITE_OF(origin), job, OLK_AXIS_WORLD);
    if (out->staged && status != OLK_OK)
        olk_staging_discard(&out->staging);
    else if (out->staged && olk_staging_commit(&out->staging, &error) != OLK_OK)
        olk_lm_raise(origin, job, &error);
}

/* The caller frees it. */
static exporter *create_exporter(olk_lm_description description, const char *folder, olk_dtype dtype,
                                 olk_error *error) {
    description.dtype = torch_name(dtype);
    if (!folder) {
        olk_error_set(error, OLK_ERROR_ARGUMENT, "folder is NULL");
        return NULL;
    }
    if (!description.dtype) {
        olk_error_set(error, OLK_ERROR_DTYPE, "weights are saved as f32, bf16 or f16, not %s",
                      olk_dtype_name(dtype));
        return NULL;
    }
    exporter *out = calloc(1, sizeof *out);
    if (!out) {
        olk_error_no_host_memory(error);
        return NULL;
    }
    out->description = description;
    out->dtype = dtype;
    out->staging = (olk_staging){.given = folder, .source = description.source};
    return out;
}

static olk_status save_job_model(olk_origin origin, olk_lm *lm, const char *folder, olk_dtype dtype,
                                 const char *kept_name) {
    if (!lm)
        return OLK_ERROR_ARGUMENT;
    olk_error error;
    bool drawn = lm->source->random_weights && !lm->options.zero_weights;
    olk_lm_description description = {.source = lm->source,
                                      .trained_on_bytes = lm->options.trained_on_bytes ||
                                                          (lm->source->trained_on_bytes && !drawn),
                                      .progress = olk_job_progress(lm->job)};
    exporter *out = NULL;
    if (olk_lm_is_on_meta(lm))
        olk_error_set(&error, OLK_ERROR_DEVICE, "a model on the meta device has no weights to save");
    else
        out = create_exporter(description, folder, dtype, &error);
    if (!out)
        return olk_lm_raise(&origin, lm->job, &error);
    out->staging.kept_name = kept_name;
    save(&origin, lm, out);
    free(out);
    return olk_barrier_at(origin.file, origin.line, lm->job, OLK_AXIS_WORLD);
}

olk_status olk_lm_save_at(OLK_SITE, olk_lm *lm, const char *folder, olk_dtype dtype) {
    return save_job_model((olk_origin){"olk_lm_save", file, line}, lm, folder, dtype, NULL);
}

olk_status olk_lm_save_keeping_at(OLK_SITE, olk_lm *lm, const char *folder, olk_dtype dtype,
                                  const char *kept_name) {
    return save_job_model((olk_origin){"olk_lm_save", file, line}, lm, folder, dtype,
                          kept_name ? kept_name : "");
}

static olk_status copy_tensor(olk_checkpoint *checkpoint, exporter *out, int index, olk_error *error) {
    const olk_lm_tensor *tensor = &out->description.source->tensor_map.tensors[index];
    olk_status status = OLK_OK;
    for (olk_lm_slice slice = {0}; status == OLK_OK && olk_lm_next_slice(tensor, &slice);) {
        status = olk_checkpoint_read(checkpoint, olk_lm_parameter_name(tensor, slice.part).text,
                                     olk_lm_parameter_shape(tensor), slice.first, slice.count,
                                     out->buffer.values, error);
        if (status == OLK_OK)
            status = write_slice(out, index, &slice, error);
    }
    return status;
}

static olk_status export_checkpoint(const olk_lm_source *source, olk_checkpoint *checkpoint,
                                    const char *folder, olk_dtype dtype, bool keeping, olk_progress progress,
                                    olk_error *error) {
    olk_error own;
    if (!error)
        error = &own;
    if (!source)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "source is NULL");
    olk_lm_description description = {
        .source = source, .trained_on_bytes = source->trained_on_bytes, .progress = progress};
    exporter *out = create_exporter(description, folder, dtype, error);
    if (!out)
        return error->kind;
    olk_status status = begin_folder(out, error);
    if (status == OLK_OK && keeping)
        out->earlier = olk_safetensors_open(olk_path_in(folder, OLK_WEIGHTS_FILE).text, NULL);
    for (int i = 0; i < source->tensor_map.count && status == OLK_OK; i++)
        status = copy_tensor(checkpoint, out, i, error);
    if (status == OLK_OK)
        status = olk_safetensors_writer_finish(out->writer, error);
    olk_safetensors_writer_destroy(out->writer);
    out->staging.keeps_weights =
        keeping && !(out->earlier && olk_safetensors_count(out->earlier) == source->tensor_map.count);
    close_earlier(out);
    if (status == OLK_OK)
        status = olk_staging_commit(&out->staging, error);
    else if (out->staged)
        olk_staging_discard(&out->staging);
    free(out);
    return status;
}

olk_status olk_lm_export(const olk_lm_source *source, olk_checkpoint *checkpoint, const char *folder,
                         olk_dtype dtype, olk_progress progress, olk_error *error) {
    return export_checkpoint(source, checkpoint, folder, dtype, /*keeping=*/false, progress, error);
}

olk_status olk_lm_export_keeping(const olk_lm_source *source, olk_checkpoint *checkpoint, const char *folder,
                                 olk_dtype dtype, olk_progress progress, olk_error *error) {
    return export_checkpoint(source, checkpoint, folder, dtype, /*keeping=*/true, progress, error);
}
