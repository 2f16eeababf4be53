/* Judges whether each file of a folder is an unchanged export of ours, which may be replaced. An export's
 * record of checksums decides; without one, the files' content and times do. */
#include "models/export/ownership.h"

#include <stdlib.h>
#include <string.h>

#include "io/fs/checksum.h"
#include "io/fs/file.h"
#include "oarlock/model_folders.h"
#include "runtime/core/error.h"

const olk_model_file *olk_model_files_find(const olk_model_files *files, olk_file_state least) {
    for (int i = 0; i < files->count; i++)
        if (files->all[i].state >= least)
            return &files->all[i];
    return NULL;
}

static olk_status checksum_of(const char *folder, const char *name, olk_hex *checksum, olk_error *error) {
    char path[PATH_MAX];
    olk_status status = olk_folder_path(path, folder, name, error);
    return status == OLK_OK ? olk_checksum_file(path, checksum, error) : status;
}

/* Returns an object that the caller releases, or NULL if the file is absent or is not a JSON object. */
static json_t *read_json(const char *folder, const char *name) {
    char path[PATH_MAX];
    olk_error ignored;
    return olk_folder_read_json(path, folder, name, &ignored);
}

olk_status olk_record_write(const char *folder, olk_error *error) {
    olk_model_files files;
    json_t *record = json_object();
    olk_status status = olk_model_files_list(&files, folder, error);
    for (int i = 0; i < files.count && status == OLK_OK; i++) {
        olk_hex checksum;
        status = checksum_of(folder, files.all[i].name, &checksum, error);
        if (status == OLK_OK &&
            json_object_set_new(record, files.all[i].name, json_string(checksum.text)) != 0)
            status = olk_error_set(error, OLK_ERROR_ARGUMENT, "%s needs a name in UTF-8", files.all[i].name);
    }
    char *text = json_dumps(record, JSON_INDENT(2));
    if (status == OLK_OK && !text)
        status = olk_error_no_host_memory(error);
    else if (status == OLK_OK)
        status =
            olk_file_create(olk_path_in(folder, OLK_RECORD_FILE).text, text, (int64_t)strlen(text), error);
    free(text);
    json_decref(record);
    olk_model_files_free(&files);
    return status;
}

bool olk_records_match(const char *folder, const char *other_folder) {
    json_t *record = read_json(folder, OLK_RECORD_FILE), *other = read_json(other_folder, OLK_RECORD_FILE);
    bool same = json_equal(record, other);
    json_decref(record);
    json_decref(other);
    return same;
}

/* What a folder's files are judged by. */
typedef struct evidence {
    const char *folder;
    const olk_model_files *files;
    const olk_lm_source *source;
    json_t *record;
    /* With no record: */
    json_t *config;
    bool has_our_config, has_our_weights, has_other_weights;
} evidence;

/* transformers writes one of these keys, and Oarlock both. */
static bool is_our_config(const json_t *config) {
    return json_is_string(json_object_get(config, "dtype")) &&
           json_equal(json_object_get(config, "dtype"), json_object_get(config, "torch_dtype"));
}

/* Oarlock stores one type in the order of the layers, and the safetensors library sorts by type and name. */
static bool is_in_our_order(const olk_safetensors *weights) {
    olk_safetensors_entry last = OLK_SAFETENSORS_ENTRY_INIT, next = last;
    bool sorted = true;
    for (int i = 0; i < olk_safetensors_count(weights); i++, last = next) {
        olk_safetensors_describe(weights, i, &next);
        if (i > 0 && strcmp(last.type, next.type) != 0)
            return false;
        if (i > 0 && strcmp(last.name, next.name) >= 0)
            sorted = false;
    }
    return !sorted;
}

/* The caller closes it. */
static olk_safetensors *open_weights(const char *folder) {
    char path[PATH_MAX];
    olk_error ignored;
    if (olk_folder_path(path, folder, OLK_WEIGHTS_FILE, NULL) != OLK_OK)
        return NULL;
    return olk_safetensors_open(path, &ignored);
}

/* The caller releases the record and the config. */
static evidence gather(const char *folder, const olk_model_files *files, const olk_lm_source *source) {
    evidence found = {
        .folder = folder, .files = files, .source = source, .record = read_json(folder, OLK_RECORD_FILE)};
    if (found.record)
        return found;
    found.config = read_json(folder, OLK_CONFIG_FILE);
    found.has_our_config = is_our_config(found.config);
    olk_safetensors *weights = open_weights(folder);
    found.has_our_weights = weights && is_in_our_order(weights);
    found.has_other_weights =
        (weights && !found.has_our_weights) || olk_model_files_named(files, OLK_INDEX_FILE);
    olk_safetensors_close(weights);
    return found;
}

/* People edit the JSON files and the templates by hand, and nothing else. */
static olk_file_state judge_change(const char *folder, const olk_model_file *file) {
    if (strcmp(file->name, OLK_WEIGHTS_FILE) == 0) {
        olk_safetensors *weights = open_weights(folder);
        olk_file_state state = weights ? OLK_FILE_DAMAGED : OLK_FILE_TRUNCATED;
        olk_safetensors_close(weights);
        return state;
    }
    if (olk_matches_any(file->name, olk_template_patterns))
        return file->about.st_size > 0 ? OLK_FILE_EDITED : OLK_FILE_DAMAGED;
    json_t *parsed = read_json(folder, file->name);
    olk_file_state state = parsed ? OLK_FILE_EDITED : OLK_FILE_DAMAGED;
    json_decref(parsed);
    return state;
}

static bool has_checksum(const char *folder, const char *name, const char *expected) {
    olk_hex found;
    return checksum_of(folder, name, &found, NULL) == OLK_OK && strcmp(found.text, expected) == 0;
}

static olk_file_state judge_by_record(const evidence *known, const olk_model_file *file) {
    const char *checksum = json_string_value(json_object_get(known->record, file->name));
    if (!checksum)
        return OLK_FILE_FOREIGN;
    if (!known->source || has_checksum(known->folder, file->name, checksum))
        return OLK_FILE_OURS;
    return judge_change(known->folder, file);
}

static bool is_later(struct timespec a, struct timespec b) {
    return a.tv_sec != b.tv_sec ? a.tv_sec > b.tv_sec : a.tv_nsec > b.tv_nsec;
}

/* An export writes its config first, and its weights last. */
static bool was_written_with_export(const evidence *known, const olk_model_file *file) {
    const olk_model_file *config = olk_model_files_named(known->files, OLK_CONFIG_FILE);
    const olk_model_file *weights = olk_model_files_named(known->files, OLK_WEIGHTS_FILE);
    return config && weights && !is_later(config->about.st_mtim, file->about.st_mtim) &&
           !is_later(file->about.st_mtim, weights->about.st_mtim);
}

static bool differs_only_in_dtype(const json_t *config, json_t *original) {
    json_t *expected = json_copy(original);
    json_object_set(expected, "dtype", json_object_get(config, "dtype"));
    json_object_set(expected, "torch_dtype", json_object_get(config, "dtype"));
    bool same = json_equal(expected, config);
    json_decref(expected);
    return same;
}

/* Nothing is lost with a file that the source has too. Its config may have gained end tokens since it was
 * read. */
static bool is_same_as_in_source(const evidence *known, const olk_model_file *file) {
    olk_hex original;
    if (strcmp(file->name, OLK_CONFIG_FILE) != 0)
        return known->source->folder[0] &&
               checksum_of(known->source->folder, file->name, &original, NULL) == OLK_OK &&
               has_checksum(known->folder, file->name, original.text);
    json_t *as_read = known->source->folder[0] ? read_json(known->source->folder, OLK_CONFIG_FILE) : NULL;
    bool same = differs_only_in_dtype(known->config, known->source->json) ||
                differs_only_in_dtype(known->config, as_read);
    json_decref(as_read);
    return same;
}

/* Judges a file without a record, as in the exports of earlier versions and in copies that left the hidden
 * record behind. A doubtful file counts as changed, and a changed file is never deleted. */
static olk_file_state judge_by_content(const evidence *known, const olk_model_file *file) {
    bool is_weights = strcmp(file->name, OLK_WEIGHTS_FILE) == 0;
    bool is_export =
        known->config ? known->has_our_config && !known->has_other_weights : known->has_our_weights;
    bool is_sidecar = strchr(file->name, '/') || olk_matches_any(file->name, olk_sidecar_patterns);
    bool is_exported_name = is_weights || is_sidecar || strcmp(file->name, OLK_CONFIG_FILE) == 0;
    if (!is_export || !is_exported_name)
        return OLK_FILE_FOREIGN;
    if (!known->source)
        return OLK_FILE_OURS;
    if (is_weights && known->has_our_config && known->has_our_weights)
        return OLK_FILE_OURS;
    olk_file_state changed = judge_change(known->folder, file);
    if (is_weights || !known->has_our_config)
        return changed;
    bool is_broken =
        changed == OLK_FILE_DAMAGED &&
        (file->about.st_size == 0 || olk_matches_any(file->name, (const char *[]){"*.json", NULL}));
    if (!is_broken && was_written_with_export(known, file))
        return OLK_FILE_OURS;
    return is_same_as_in_source(known, file) ? OLK_FILE_OURS : changed;
}

static olk_file_state judge(const evidence *known, const olk_model_file *file) {
    if (strcmp(file->name, OLK_RECORD_FILE) == 0)
        return OLK_FILE_OURS;
    return known->record ? judge_by_record(known, file) : judge_by_content(known, file);
}

static bool is_untouched(const olk_model_file *now, const olk_model_file *before) {
    return before && now->about.st_ino == before->about.st_ino &&
           now->about.st_size == before->about.st_size &&
           !is_later(now->about.st_ctim, before->about.st_ctim);
}

olk_status olk_model_files_judge(olk_model_files *files, const char *folder, const olk_lm_source *source,
                                 const olk_model_files *earlier, olk_error *error) {
    olk_status status = olk_model_files_list(files, folder, error);
    if (status != OLK_OK)
        return status;
    evidence known = gather(folder, files, source);
    for (olk_model_file *file = files->all; file && file < files->all + files->count; file++) {
        const olk_model_file *before = olk_model_files_named(earlier, file->name);
        if (!S_ISREG(file->about.st_mode))
            file->state = OLK_FILE_FOREIGN;
        else
            file->state = is_untouched(file, before) ? before->state : judge(&known, file);
    }
    json_decref(known.config);
    json_decref(known.record);
    return OLK_OK;
}

/* With no record, an export should have these, and the sidecars that it was copied from. */
static const char *find_missing(const evidence *known) {
    const char *name;
    json_t *checksum;
    json_object_foreach(known->record, name, checksum) {
        if (!olk_model_files_named(known->files, name))
            return name;
    }
    const olk_sidecars *sidecars = &known->source->sidecars;
    for (int i = 0; !known->record && i < sidecars->count; i++)
        if (olk_folder_has(known->source->folder, sidecars->all[i].name) &&
            !olk_model_files_named(known->files, sidecars->all[i].name))
            return sidecars->all[i].name;
    if (!olk_model_files_named(known->files, OLK_CONFIG_FILE))
        return OLK_CONFIG_FILE;
    return olk_model_files_named(known->files, OLK_WEIGHTS_FILE) ? NULL : OLK_WEIGHTS_FILE;
}

/* A link that leads to the right bytes will do, and a file that someone has added is no damage. */
static olk_status check_complete(const evidence *known, olk_error *error) {
    const char *missing = find_missing(known);
    if (missing)
        return olk_error_set(error, OLK_ERROR_PARSE, "%.700s/%.300s is missing", known->folder, missing);
    for (int i = 0; i < known->files->count; i++) {
        const olk_model_file *file = &known->files->all[i];
        olk_file_state state = judge(known, file);
        if (state == OLK_FILE_TRUNCATED || state == OLK_FILE_DAMAGED ||
            (state == OLK_FILE_FOREIGN && strcmp(file->name, OLK_WEIGHTS_FILE) == 0))
            return olk_error_set(error, OLK_ERROR_PARSE, "%.700s/%s is not as it was written", known->folder,
                                 file->name);
    }
    return OLK_OK;
}

olk_status olk_lm_check_export(const olk_lm_source *source, const char *folder, olk_error *error) {
    if (!source || !folder)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "%s is NULL", source ? "folder" : "source");
    olk_model_files files;
    olk_status status = olk_model_files_list(&files, folder, error);
    if (status == OLK_OK) {
        evidence known = gather(folder, &files, source);
        status = check_complete(&known, error);
        json_decref(known.config);
        json_decref(known.record);
    }
    olk_model_files_free(&files);
    return status;
}
