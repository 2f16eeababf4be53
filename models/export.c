/* Saves a model as a Hugging Face folder. All ranks read each piece of the weights, and rank 0 writes it. */
#include <stdlib.h>
#include <unistd.h>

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

static json_t *make_config(const olk_lm *lm, olk_dtype dtype) {
    const olk_lm_source *source = lm->source;
    const olk_lm_family *family = source->config.family;
    json_t *config = json_deep_copy(source->json);
    /* transformers renamed torch_dtype to dtype in 4.56. */
    json_t *changes = json_pack("{s:[s], s:s, s:s}", "architectures", family->architecture, "dtype",
                                torch_name(dtype), "torch_dtype", torch_name(dtype));
    bool made = json_object_update_new(config, changes) == 0 &&
                (!family->rotary || olk_rope_settings_write(&source->config.rope, config));
    json_object_del(config, OLK_TRAINED_ON_BYTES_KEY);
    if (lm->options.trained_on_bytes || (source->trained_on_bytes && !source->random_weights))
        made = made && json_object_set_new(config, OLK_TRAINED_ON_BYTES_KEY, json_true()) == 0;
    if (made)
        return config;
    json_decref(config);
    return NULL;
}

static FILE *create_file(char *path, const exporter *out, const char *name, olk_error *error) {
    if (olk_folder_path(path, out->staging.fresh, name, error) != OLK_OK)
        return NULL;
    olk_report_progress(out->lm->job);
    FILE *file = fopen(path, "wbxe");
    if (!file)
        olk_error_from_errno(error, "create", path);
    return file;
}

/* Syncs and closes a file. If it was not `written`, errno has the reason. */
static olk_status finish_file(FILE *file, const char *path, bool written, olk_error *error) {
    olk_status status = OLK_OK;
    if (!written || fflush(file) != 0 || fsync(fileno(file)) != 0)
        status = olk_error_from_errno(error, "write", path);
    if (fclose(file) != 0 && status == OLK_OK)
        status = olk_error_from_errno(error, "close", path);
    return status;
}

static olk_status write_config(const exporter *out, olk_error *error) {
    json_t *config = make_config(out->lm, out->dtype);
    if (!config)
        return olk_error_no_host_memory(error);
    char path[PATH_MAX];
    FILE *file = create_file(path, out, OLK_CONFIG_FILE, error);
    olk_status status = OLK_ERROR_IO;
    if (file) {
        bool written =
            json_dumpf(config, file, JSON_INDENT(2) | JSON_SORT_KEYS) == 0 && fputc('\n', file) != EOF;
        status = finish_file(file, path, written, error);
    }
    json_decref(config);
    return status;
}

static olk_status copy_companion(const exporter *out, FILE *from, const char *name, olk_error *error) {
    char path[PATH_MAX], chunk[BUFSIZ];
    FILE *file = create_file(path, out, name, error);
    if (!file)
        return OLK_ERROR_IO;
    rewind(from);
    bool written = true;
    for (size_t bytes; written && (bytes = fread(chunk, 1, sizeof chunk, from)) > 0;) {
        written = fwrite(chunk, 1, bytes, file) == bytes;
        olk_report_progress(out->lm->job);
    }
    if (!ferror(from))
        return finish_file(file, path, written, error);
    olk_error_from_errno(error, "read the source's", name);
    fclose(file);
    return OLK_ERROR_IO;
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

/* Everything but the weights' values. */
static olk_status begin_folder(exporter *out, const char *folder, olk_error *error) {
    olk_status status = olk_staging_begin(&out->staging, folder, error);
    out->staged = status == OLK_OK;
    if (status == OLK_OK)
        status = write_config(out, error);
    FILE *const *companions = out->lm->source->companions;
    for (int i = 0; i < OLK_COMPANION_COUNT && status == OLK_OK; i++)
        if (companions[i])
            status = copy_companion(out, companions[i], olk_companion_files[i], error);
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
