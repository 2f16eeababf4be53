/* Writes an export in a staging folder, checks that it would destroy nothing, and then moves it
 * into place. */
#include "models/export/staging.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "models/export/swap.h"
#include "oarlock/model_folders.h"
#include "runtime/core/error.h"
#include "runtime/fs/atomic_write.h"

/* Where the first model of a folder is written, so that the folder appears whole. */
static olk_path stage_beside_target(const olk_staging *staging) {
    olk_path path;
    snprintf(path.text, sizeof path.text, "%.*s" OLK_STAGE, OLK_MAX_MODEL_PATH, staging->target.text);
    return path;
}

static bool target_exists(const olk_staging *staging) {
    return access(staging->target.text, F_OK) == 0;
}

/* Links are followed, so that the model lands on the disk that they lead to. */
static olk_status resolve_target(olk_staging *staging, olk_error *error) {
    struct stat about;
    if (!staging->given)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "folder is NULL");
    if (stat(staging->given, &about) == 0 && !S_ISDIR(about.st_mode))
        return olk_error_set(error, OLK_ERROR_IO, "%s is a file, where the model's folder should go",
                             staging->given);
    if (!olk_follow_links(staging->target.text, staging->given))
        return olk_error_from_errno(error, "use", staging->given);
    size_t length = strlen(staging->given);
    while (length > 1 && staging->given[length - 1] == '/')
        length--;
    staging->is_link =
        strlen(staging->target.text) != length || strncmp(staging->target.text, staging->given, length) != 0;
    errno = ENAMETOOLONG;
    if (length > OLK_MAX_MODEL_PATH || strlen(staging->target.text) > OLK_MAX_MODEL_PATH)
        return olk_error_from_errno(error, "use", staging->given);
    if (olk_folder_has(staging->target.text, OLK_CHECKPOINT_MARK))
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "%s is a checkpoint, which a model would replace: name another folder",
                             staging->given);
    return OLK_OK;
}

static bool is_sources_folder(const olk_staging *staging) {
    return staging->source && olk_paths_are_same_file(staging->target.text, staging->source->folder);
}

/* Judges the target's files afresh, and refuses any that would be lost. With no `source` it reads
 * no weights. */
static olk_status check_target(olk_staging *staging, const olk_lm_source *source, olk_error *error) {
    olk_model_files earlier = staging->found;
    olk_status status = olk_model_files_judge(&staging->found, staging->target.text, source, &earlier, error);
    olk_model_files_free(&earlier);
    const olk_model_file *obstacle =
        olk_model_files_find(&staging->found, staging->kept_name ? OLK_FILE_FOREIGN : OLK_FILE_EDITED);
    if (status != OLK_OK || !obstacle || (!staging->kept_name && is_sources_folder(staging)))
        return status;
    return olk_error_set(error, OLK_ERROR_ARGUMENT,
                         "%.600s/%s %s, and is in the way of the model: move it away, or name another folder",
                         staging->given, obstacle->name,
                         obstacle->state == OLK_FILE_FOREIGN ? "was not written by Oarlock"
                                                             : "has changed since Oarlock wrote it");
}

/* Finds the target, recovers an interrupted export there, and checks that its files may be replaced. */
static olk_status inspect_target(olk_staging *staging, const olk_lm_source *source, olk_error *error) {
    const char *kept_name = staging->kept_name;
    if (kept_name &&
        (strlen(kept_name) > OLK_MAX_KEPT_NAME || strstr(kept_name, "..") || kept_name[0] == '/'))
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "kept_name must be a relative path of at most %d bytes, with no ..",
                             OLK_MAX_KEPT_NAME);
    olk_status status = resolve_target(staging, error);
    if (status == OLK_OK)
        status = olk_swap_recover(staging->target.text, error);
    return status == OLK_OK ? check_target(staging, source, error) : status;
}

olk_status olk_lm_check_destination(const olk_lm_source *source, const char *folder, bool keeping,
                                    olk_error *error) {
    if (!source)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "source is NULL");
    olk_staging staging = {folder, source, .kept_name = keeping ? "" : NULL};
    olk_status status = inspect_target(&staging, keeping ? NULL : source, error);
    olk_model_files_free(&staging.found);
    /* The caller may still be going to make the folders above, but not those at the end of a link. */
    if (status != OLK_OK || !(target_exists(&staging) || staging.is_link))
        return status;
    olk_path written = target_exists(&staging) ? staging.target : olk_path_parent(staging.target.text);
    if (access(written.text, W_OK | X_OK) != 0)
        return olk_error_from_errno(error, "write in", folder);
    return status;
}

bool olk_lm_has_export(const char *folder) {
    olk_error ignored;
    olk_staging staging = {folder, .kept_name = ""};
    bool found = inspect_target(&staging, NULL, &ignored) == OLK_OK && staging.found.count > 0;
    olk_model_files_free(&staging.found);
    return found;
}

static olk_status remove_abandoned(const olk_staging *staging, const char *stage, olk_error *error) {
    int lock = olk_stage_lock(stage, OLK_LOCK_OR_FAIL);
    if (lock < 0 && errno == EWOULDBLOCK)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "another export is writing %s: wait for it",
                             staging->given);
    if (lock < 0)
        return OLK_OK;
    olk_stage_remove(stage);
    close(lock);
    return OLK_OK;
}

static olk_status make_stage(olk_staging *staging, olk_error *error) {
    olk_path inner = olk_path_in(staging->target.text, OLK_STAGE), outer = stage_beside_target(staging);
    olk_status status = remove_abandoned(staging, inner.text, error);
    if (status == OLK_OK)
        status = remove_abandoned(staging, outer.text, error);
    if (status != OLK_OK)
        return status;
    bool replaces = target_exists(staging);
    staging->fresh = replaces ? inner : outer;
    if (mkdir(staging->fresh.text, replaces ? 0700 : 0777) != 0 && errno != EEXIST)
        return olk_error_from_errno(error, "create", staging->fresh.text);
    staging->lock = olk_stage_lock(staging->fresh.text, OLK_LOCK_OR_FAIL);
    if (staging->lock < 0)
        return olk_error_from_errno(error, "create", staging->fresh.text);
    if (staging->source)
        olk_readers_enforce(staging->source->readers, staging->fresh.text);
    return OLK_OK;
}

olk_status olk_staging_begin(olk_staging *staging, olk_error *error) {
    olk_status status = inspect_target(staging, staging->source, error);
    if (status == OLK_OK)
        status = make_stage(staging, error);
    if (status != OLK_OK)
        olk_model_files_free(&staging->found);
    return status;
}

static void end(olk_staging *staging) {
    close(staging->lock);
    olk_model_files_free(&staging->found);
}

void olk_staging_discard(olk_staging *staging) {
    olk_stage_remove(staging->fresh.text);
    end(staging);
}

/* A file gets the attributes of the one that it replaces, and is made as private as the source unless the
 * folder already is. A file with a new name is as private as the old weights. */
static olk_status set_permissions(const olk_staging *staging, olk_error *error) {
    olk_readers of_folder = {0}, of_old_names = staging->source->readers, of_new_names = of_old_names;
    olk_readers_limit(&of_folder, staging->target.text);
    if (of_folder.limited && (of_folder.group == 0 || of_folder.group == of_old_names.group))
        of_old_names = (olk_readers){0};
    olk_readers_limit(&of_new_names, olk_path_in(staging->target.text, OLK_WEIGHTS_FILE).text);
    olk_model_files files;
    olk_status status = olk_model_files_list(&files, staging->fresh.text, error);
    for (int i = 0; i < files.count && status == OLK_OK; i++) {
        olk_path old = olk_path_in(staging->target.text, "%s", files.all[i].name);
        olk_path new = olk_path_in(staging->fresh.text, "%s", files.all[i].name);
        bool replaces = access(old.text, F_OK) == 0;
        if (replaces)
            status = olk_copy_attributes(old.text, new.text, error);
        olk_readers_enforce(replaces ? of_old_names : of_new_names, new.text);
    }
    olk_model_files_free(&files);
    return status;
}

/* Returns the `kept_name` for olk_swap_models. */
static const char *where_to_keep(const olk_staging *staging) {
    bool changed = olk_model_files_find(&staging->found, OLK_FILE_EDITED);
    const olk_model_file *weights = olk_model_files_named(&staging->found, OLK_WEIGHTS_FILE);
    bool has_weights_to_keep = staging->keeps_weights && weights && weights->state != OLK_FILE_TRUNCATED;
    if (!staging->kept_name)
        return changed || has_weights_to_keep ? "" : NULL;
    if (staging->found.count == 0 ||
        (!changed && olk_records_match(staging->target.text, staging->fresh.text)))
        return NULL;
    return staging->is_link ? "" : staging->kept_name;
}

/* The link lets the old model be found where the caller asked for it. Nothing is lost if it cannot
 * be made. */
static void link_to_kept(const olk_staging *staging, const char *kept) {
    olk_path link = olk_path_in(olk_path_parent(staging->given).text, "%s", staging->kept_name);
    mkdir(olk_path_parent(link.text).text, 0777);
    olk_path real;
    if (realpath(kept, real.text) && symlink(real.text, link.text) == 0)
        olk_parent_sync(link.text, NULL);
}

static olk_status swap(const olk_staging *staging, olk_error *error) {
    olk_path kept;
    olk_status status = olk_swap_models(staging->target.text, where_to_keep(staging), kept.text, error);
    if (status == OLK_OK && staging->kept_name && staging->kept_name[0] && kept.text[0])
        link_to_kept(staging, kept.text);
    return status;
}

static olk_status place(olk_staging *staging, olk_error *error) {
    olk_status status = check_target(staging, staging->source, error);
    if (status == OLK_OK)
        status = set_permissions(staging, error);
    if (status == OLK_OK)
        status = olk_folder_sync(staging->fresh.text, error);
    if (status != OLK_OK)
        return status;
    if (!target_exists(staging))
        return olk_rename_durably(staging->fresh.text, staging->target.text, error);
    /* The folder may have appeared since the stage was made. */
    olk_path inner = olk_path_in(staging->target.text, OLK_STAGE);
    if (strcmp(inner.text, staging->fresh.text) != 0 && rename(staging->fresh.text, inner.text) != 0)
        return olk_error_from_errno(error, "move", staging->fresh.text);
    staging->fresh = inner;
    return swap(staging, error);
}

/* Moves a finished model out of the stage, which the next export would delete, and adds its place to the
 * error. */
static void rescue(const olk_staging *staging, olk_error *error) {
    if (access(staging->fresh.text, F_OK) != 0)
        return;
    olk_path folder = olk_path_parent(staging->fresh.text);
    olk_path spare = olk_path_first_free(olk_path_in(folder.text, "model-").text, "");
    bool holds_old_model = olk_folder_has(staging->fresh.text, OLK_STAGE_OLD_MODEL);
    if (holds_old_model || rename(staging->fresh.text, spare.text) != 0)
        spare = staging->fresh;
    size_t used = strlen(error->message);
    snprintf(error->message + used, sizeof error->message - used, "; the new model is in %.400s", spare.text);
}

olk_status olk_staging_commit(olk_staging *staging, olk_error *error) {
    olk_status status = olk_record_write(staging->fresh.text, error);
    if (status == OLK_OK)
        status = place(staging, error);
    if (status != OLK_OK)
        rescue(staging, error);
    end(staging);
    return status;
}

olk_status olk_lm_move_export(const char *folder, const char *kept_name, olk_error *error) {
    olk_staging staging = {folder, .kept_name = kept_name ? kept_name : ""};
    olk_status status = inspect_target(&staging, NULL, error);
    bool has_export = staging.found.count > 0;
    if (status == OLK_OK && has_export)
        status = make_stage(&staging, error);
    if (status != OLK_OK || !has_export) {
        olk_model_files_free(&staging.found);
        return status;
    }
    status = swap(&staging, error);
    olk_staging_discard(&staging);
    return status;
}

olk_status olk_lm_source_limit_readers(olk_lm_source *source, const char *path, olk_error *error) {
    if (!source || !path)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "%s is NULL", source ? "path" : "source");
    olk_readers_limit(&source->readers, path);
    return OLK_OK;
}

olk_status olk_lm_source_protect(const olk_lm_source *source, const char *path, olk_error *error) {
    if (!source || !path)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "%s is NULL", source ? "path" : "source");
    olk_readers_enforce(source->readers, path);
    return OLK_OK;
}
