#include "io/checkpoint/writer.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/fs/file.h"
#include "oarlock/checkpoint.h"
#include "oarlock/safetensors.h"
#include "runtime/core/error.h"
#include "runtime/core/progress.h"
#include "runtime/fs/atomic_write.h"
#include "runtime/fs/folder.h"
#include "runtime/fs/permissions.h"
#include "runtime/tensor/shape.h"

/* Each rank lists its chunks in this file, until rank 0 merges the lists into the manifest. */
#define LIST_FILE "shard-%05d.json"

olk_status olk_partial_name(olk_partial_checkpoint *partial, const char *target, olk_error *error) {
    olk_status status = olk_checkpoint_path(&partial->target, target, error);
    if (status == OLK_OK)
        snprintf(partial->folder.text, sizeof partial->folder.text, "%.*s.partial", OLK_MAX_CHECKPOINT_PATH,
                 partial->target.text);
    return status;
}

olk_status olk_partial_create(const olk_partial_checkpoint *partial, olk_progress progress,
                              olk_error *error) {
    struct stat about;
    if (lstat(partial->target.text, &about) == 0) {
        errno = EEXIST;
        return olk_error_from_errno(error, "make a checkpoint at", partial->target.text);
    }
    olk_status status = olk_partial_discard(partial, progress, error);
    if (status == OLK_OK && mkdir(partial->folder.text, 0700) != 0)
        return olk_error_from_errno(error, "create", partial->folder.text);
    return status;
}

olk_status olk_partial_make_added(const olk_partial_checkpoint *partial, olk_path *added, olk_error *error) {
    *added = olk_path_in(partial->folder.text, OLK_ADDED_FOLDER);
    return mkdir(added->text, 0777) == 0 ? OLK_OK : olk_error_from_errno(error, "create", added->text);
}

/* Sets `checksum` unless that is NULL. */
static olk_status write_json(const char *path, const json_t *value, olk_hex *checksum, olk_error *error) {
    char *text = json_dumps(value, JSON_COMPACT);
    if (!text)
        return olk_error_no_host_memory(error);
    int64_t bytes = (int64_t)strlen(text);
    if (checksum)
        *checksum = olk_checksum(text, bytes);
    olk_status status;
    if (bytes > OLK_MAX_MANIFEST_BYTES)
        status = olk_error_set(error, OLK_ERROR_OVERFLOW, "%s would have %lld bytes, and the limit is %lld",
                               path, (long long)bytes, (long long)OLK_MAX_MANIFEST_BYTES);
    else
        status = olk_file_create(path, text, bytes, error);
    free(text);
    return status;
}

static olk_status declare_chunk(olk_safetensors_writer *writer, const olk_shard_chunk *chunk,
                                olk_error *error) {
    OLK_FOR_EACH_ARRAY (array, chunk->arrays) {
        char *key = olk_array_key(chunk->tensor, &chunk->slice, array);
        if (!key)
            return olk_error_no_host_memory(error);
        olk_status status = olk_safetensors_writer_add(writer, key, chunk->slice.shape, error);
        free(key);
        if (status != OLK_OK)
            return status;
    }
    return OLK_OK;
}

/* The loop has no early exit, so that it vectorises. */
static bool all_finite(const float *values, int64_t count) {
    int finite = 1;
    for (int64_t i = 0; i < count; i++)
        finite &= fabsf(values[i]) < INFINITY;
    return finite;
}

/* Appends the chunk's entry to `list`. `written` counts the file's arrays. */
static olk_status write_chunk(olk_safetensors_writer *writer, const olk_checkpoint_shard *shard, int index,
                              int *written, json_t *list, olk_error *error) {
    const olk_shard_chunk *chunk = &shard->chunks[index];
    const olk_shape *shape = &chunk->slice.shape;
    int64_t count = olk_shape_count(*shape);
    json_t *checksums = json_array();
    if (json_array_append_new(list, json_pack("[s {si so so so}]", chunk->tensor, "shard", shard->number,
                                              "start", olk_json_sizes(chunk->slice.start, shape->dims),
                                              "shape", olk_json_sizes(shape->size, shape->dims), "checksums",
                                              checksums)) != 0)
        return olk_error_no_host_memory(error);
    OLK_FOR_EACH_ARRAY (array, chunk->arrays) {
        const float *values = shard->fetch(shard->context, index, array);
        if (!values)
            return olk_error_set(error, OLK_ERROR_IO, "the checkpoint was abandoned");
        if (chunk->must_be_finite && !all_finite(values, count))
            return olk_error_set(
                error, OLK_ERROR_NON_FINITE, "no checkpoint was written, since %s%.200s is not finite",
                array == OLK_ARRAY_VALUES ? "" : "the optimizer's state for ", chunk->tensor);
        if (json_array_append_new(
                checksums, json_string(olk_checksum(values, count * (int64_t)sizeof *values).text)) != 0)
            return olk_error_no_host_memory(error);
        olk_status status = olk_safetensors_writer_write(writer, *written, 0, count, values, error);
        *written += 1;
        if (status != OLK_OK)
            return status;
    }
    return OLK_OK;
}

static olk_status write_chunks(const olk_partial_checkpoint *partial, const olk_checkpoint_shard *shard,
                               json_t *list, olk_error *error) {
    olk_safetensors_writer *writer = olk_safetensors_writer_create(
        olk_path_in(partial->folder.text, OLK_SHARD_FILE, shard->number).text, OLK_F32, error);
    olk_status status = writer ? OLK_OK : OLK_ERROR_IO;
    for (int i = 0; i < shard->count && status == OLK_OK; i++)
        status = declare_chunk(writer, &shard->chunks[i], error);
    for (int i = 0, written = 0; i < shard->count && status == OLK_OK; i++)
        status = write_chunk(writer, shard, i, &written, list, error);
    if (status == OLK_OK)
        status = olk_safetensors_writer_finish(writer, error);
    olk_safetensors_writer_destroy(writer);
    return status;
}

olk_status olk_checkpoint_shard_write(const olk_partial_checkpoint *partial,
                                      const olk_checkpoint_shard *shard, olk_error *error) {
    json_t *list = json_array();
    olk_status status = shard->count > 0 ? write_chunks(partial, shard, list, error) : OLK_OK;
    if (status == OLK_OK)
        status =
            write_json(olk_path_in(partial->folder.text, LIST_FILE, shard->number).text, list, NULL, error);
    json_decref(list);
    return status;
}

static olk_status merge_list(const char *path, json_t *tensors, olk_error *error) {
    json_error_t problem;
    json_t *list = json_load_file(path, 0, &problem), *entry;
    if (!list)
        return olk_error_set(error, OLK_ERROR_IO, "cannot read %s: %s; all ranks must see the folder", path,
                             problem.text);
    olk_status status = OLK_OK;
    size_t index;
    json_array_foreach(list, index, entry) {
        const char *name = json_string_value(json_array_get(entry, 0));
        if (json_array_append(json_object_get(json_object_get(tensors, name), "pieces"),
                              json_array_get(entry, 1)) != 0)
            status = olk_error_set(error, OLK_ERROR_MISMATCH,
                                   "%s has a chunk of %.200s, which rank 0 is not saving", path, name);
    }
    json_decref(list);
    if (status == OLK_OK && unlink(path) != 0)
        return olk_error_from_errno(error, "remove", path);
    return status;
}

static olk_status list_added_file(const char *path, const char *name, json_t *files, olk_error *error) {
    olk_hex checksum;
    olk_status status = olk_checksum_file(path, &checksum, error);
    if (status == OLK_OK && json_object_set_new(files, name, json_string(checksum.text)) != 0)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "%s needs a name in UTF-8", path);
    return status;
}

/* `inner` is "", or the path of a folder within `folder` and a slash. */
static olk_status list_added_files(const char *folder, const char *inner, json_t *files,
                                   olk_progress progress, olk_error *error) {
    olk_path path = olk_path_in(folder, "%s", inner);
    DIR *listing = opendir(path.text);
    if (!listing)
        return olk_error_from_errno(error, "list", path.text);
    olk_status status = OLK_OK;
    for (const struct dirent *entry = readdir(listing); entry && status == OLK_OK; entry = readdir(listing)) {
        olk_progress_report(progress);
        if (olk_is_dots(entry->d_name))
            continue;
        char name[NAME_MAX + 1];
        struct stat about;
        bool is_folder = fstatat(dirfd(listing), entry->d_name, &about, AT_SYMLINK_NOFOLLOW) == 0 &&
                         S_ISDIR(about.st_mode);
        if (snprintf(name, sizeof name, "%s%s%s", inner, entry->d_name, is_folder ? "/" : "") > NAME_MAX)
            status = olk_error_set(error, OLK_ERROR_ARGUMENT,
                                   "%s%s is added to a checkpoint, where a path has at most %d bytes", inner,
                                   entry->d_name, NAME_MAX);
        else if (is_folder)
            status = list_added_files(folder, name, files, progress, error);
        else
            status = list_added_file(olk_path_in(folder, "%s", name).text, name, files, error);
    }
    closedir(listing);
    return status;
}

static olk_status move_added_file(const char *added, const char *folder, const char *name, olk_error *error) {
    olk_path target = olk_path_in(folder, "%s", name);
    if (olk_path_exists(target.text))
        errno = EEXIST;
    else if (rename(olk_path_in(added, "%s", name).text, target.text) == 0)
        return OLK_OK;
    return olk_error_from_errno(error, "create", target.text);
}

static olk_status move_added_files(const char *added, const char *folder, olk_error *error) {
    struct dirent **entries;
    int count = scandir(added, &entries, NULL, NULL);
    if (count < 0)
        return olk_error_from_errno(error, "list", added);
    olk_status status = OLK_OK;
    for (int i = 0; i < count; i++) {
        if (status == OLK_OK && !olk_is_dots(entries[i]->d_name))
            status = move_added_file(added, folder, entries[i]->d_name, error);
        free(entries[i]);
    }
    free(entries);
    return status;
}

/* Makes the checkpoint as private as the caller made the folder of added files. A failure is ignored: a file
 * system without permissions may refuse chmod, and has no privacy to lose. */
static void copy_permissions(const char *added, const char *folder, int shards) {
    olk_readers readers = {0};
    olk_readers_limit(&readers, added);
    for (int i = 0; i < shards; i++)
        olk_readers_enforce(readers, olk_path_in(folder, OLK_SHARD_FILE, i).text);
    olk_readers_enforce(readers, olk_path_in(folder, OLK_MANIFEST_FILE).text);
    olk_readers_enforce(readers, olk_path_in(folder, OLK_MANIFEST_CHECKSUM_FILE).text);
    struct stat about;
    if (stat(added, &about) == 0)
        chmod(folder, about.st_mode & ALLPERMS);
}

olk_status olk_partial_commit(const olk_partial_checkpoint *partial, json_t *manifest, int shards,
                              olk_progress progress, olk_error *error) {
    const char *folder = partial->folder.text;
    olk_path added = olk_path_in(folder, OLK_ADDED_FOLDER);
    olk_status status = OLK_OK;
    for (int i = 0; i < shards && status == OLK_OK; i++) {
        status =
            merge_list(olk_path_in(folder, LIST_FILE, i).text, json_object_get(manifest, "tensors"), error);
        olk_progress_report(progress);
    }
    olk_hex checksum;
    if (status == OLK_OK)
        status = list_added_files(added.text, "", json_object_get(manifest, "files"), progress, error);
    if (status == OLK_OK)
        status = write_json(olk_path_in(folder, OLK_MANIFEST_FILE).text, manifest, &checksum, error);
    if (status == OLK_OK)
        status = move_added_files(added.text, folder, error);
    olk_progress_report(progress);
    if (status == OLK_OK)
        status = olk_file_create(olk_path_in(folder, OLK_MANIFEST_CHECKSUM_FILE).text, checksum.text,
                                 (int64_t)strlen(checksum.text), error);
    if (status == OLK_OK) {
        copy_permissions(added.text, folder, shards);
        rmdir(added.text);
    }
    olk_progress_report(progress);
    return status == OLK_OK ? olk_folder_commit(folder, partial->target.text, progress, error) : status;
}
