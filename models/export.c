/* Saves a model as a Hugging Face folder. All ranks read each piece of the weights, and rank 0 writes it. */
#include <stdlib.h>

#include "models/description.h"
#include "models/language_model.h"
#include "models/staging.h"
#include "oarlock/collectives.h"
#include "runtime/error.h"

typedef struct exporter {
    const olk_origin *origin;
    const olk_lm *lm;
    olk_dtype dtype;
    bool staged; /* on rank 0, once there is a folder to discard */
    olk_staging staging;
    olk_safetensors_writer *writer; /* NULL on the other ranks */
    olk_lm_piece_buffer buffer;
} exporter;

static const char *torch_name(olk_dtype dtype) {
    return dtype == OLK_F32    ? "float32"
           : dtype == OLK_BF16 ? "bfloat16"
           : dtype == OLK_F16  ? "float16"
                               : NULL;
}

static olk_status declare_weights(exporter *out, olk_error *error) {
    char path[PATH_MAX];
    if (olk_folder_path(path, out->staging.fresh, OLK_WEIGHTS_FILE, error) == OLK_OK)
        out->writer = olk_safetensors_writer_create(path, out->dtype, error);
    const olk_lm_layout *layout = &out->lm->source->layout;
    olk_status status = out->writer ? OLK_OK : OLK_ERROR_IO;
    for (int i = 0; i < layout->count && status == OLK_OK; i++)
        status = olk_safetensors_writer_add(out->writer, layout->tensors[i].name,
                                            olk_lm_stored_shape(&layout->tensors[i]), error);
    return status;
}

static void report_progress(void *job) {
    olk_report_progress(job);
}

/* Everything but the weights' values. */
static olk_status begin_folder(exporter *out, const char *folder, olk_error *error) {
    const olk_lm *lm = out->lm;
    bool drawn = lm->source->random_weights && !lm->options.zero_weights;
    olk_lm_description description = {.source = lm->source,
                                      .trained_on_bytes = lm->options.trained_on_bytes ||
                                                          (lm->source->trained_on_bytes && !drawn),
                                      .dtype = torch_name(out->dtype),
                                      .progress = {report_progress, lm->job}};
    olk_status status = olk_staging_begin(&out->staging, folder, error);
    out->staged = status == OLK_OK;
    if (status == OLK_OK)
        status = olk_lm_description_write(&description, out->staging.fresh, error);
    return status == OLK_OK ? declare_weights(out, error) : status;
}

static olk_status write_piece(exporter *out, int index, const olk_lm_piece *piece, olk_error *error) {
    olk_lm_transpose(out->buffer.stored, out->buffer.values, piece->run_length, piece->runs);
    olk_status status = OLK_OK;
    for (int64_t run = 0; run < piece->runs && status == OLK_OK; run++) {
        status = olk_safetensors_writer_write(
            out->writer, index, piece->stored_first + run * piece->stored_stride, piece->run_length,
            out->buffer.stored + run * piece->run_length, error);
        olk_report_progress(out->lm->job);
    }
    return status;
}

/* Returns the job's status. */
static olk_status save_tensor(exporter *out, int index) {
    const olk_lm_tensor *tensor = &out->lm->source->layout.tensors[index];
    olk_status status = OLK_OK;
    for (olk_lm_piece piece = {0}; status == OLK_OK && olk_lm_next_piece(tensor, &piece);) {
        olk_parameter *parameter = olk_lm_parameter(out->lm, tensor, piece.part);
        status = olk_parameter_read_at(OLK_SITE_OF(out->origin), parameter, piece.first, piece.count,
                                       out->buffer.values);
        olk_error error;
        if (status == OLK_OK && out->writer && write_piece(out, index, &piece, &error) != OLK_OK)
            status = olk_lm_raise(out->origin, out->lm->job, &error);
    }
    return status;
}

/* A failure becomes the job's. */
static void save(exporter *out, const char *folder) {
    olk_job *job = out->lm->job;
    olk_error error;
    olk_status status = olk_save_begin_at(OLK_SITE_OF(out->origin), job);
    if (status == OLK_OK && olk_job_rank(job, OLK_AXIS_WORLD) == 0 &&
        begin_folder(out, folder, &error) != OLK_OK)
        status = olk_lm_raise(out->origin, job, &error);
    for (int i = 0; i < out->lm->source->layout.count && status == OLK_OK; i++)
        status = save_tensor(out, i);
    if (status == OLK_OK && out->writer && olk_safetensors_writer_finish(out->writer, &error) != OLK_OK)
        olk_lm_raise(out->origin, job, &error);
    olk_safetensors_writer_destroy(out->writer);
    /* Nothing is replaced if any rank has failed. */
    status = olk_barrier_at(OLK_SITE_OF(out->origin), job, OLK_AXIS_WORLD);
    if (out->staged && status != OLK_OK)
        olk_staging_discard(&out->staging);
    else if (out->staged && olk_staging_commit(&out->staging, &error) != OLK_OK)
        olk_lm_raise(out->origin, job, &error);
}

static olk_status check_arguments(const olk_lm *lm, const char *folder, olk_dtype dtype, olk_error *error) {
    if (!folder)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "folder is NULL");
    if (!torch_name(dtype))
        return olk_error_set(error, OLK_ERROR_DTYPE, "weights are saved as f32, bf16 or f16, not %s",
                             olk_dtype_name(dtype));
    if (olk_lm_is_on_meta(lm))
        return olk_error_set(error, OLK_ERROR_DEVICE, "a model on the meta device has no weights to save");
    return OLK_OK;
}

olk_status olk_lm_save_at(OLK_SITE, olk_lm *lm, const char *folder, olk_dtype dtype) {
    const olk_origin origin = {"olk_lm_save", file, line};
    if (!lm)
        return OLK_ERROR_ARGUMENT;
    olk_error error;
    if (check_arguments(lm, folder, dtype, &error) != OLK_OK)
        return olk_lm_raise(&origin, lm->job, &error);
    exporter *out = calloc(1, sizeof *out);
    if (!out) {
        olk_error_no_host_memory(&error);
        return olk_lm_raise(&origin, lm->job, &error);
    }
    out->origin = &origin;
    out->lm = lm;
    out->dtype = dtype;
    save(out, folder);
    free(out);
    return olk_barrier_at(file, line, lm->job, OLK_AXIS_WORLD);
}
