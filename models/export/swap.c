/* The steps of swapping a folder's model, and recovery after a kill. swap.h describes the protocol. */
#include "models/export/swap.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "io/fs/file.h"
#include "models/export/model_files.h"
#include "runtime/core/error.h"
#include "runtime/fs/atomic_write.h"

#define COMMITTED_STAGE OLK_OWN_PREFIX "ready"
#define KEPT_NAME_FILE "kept-name" /* in a stage */

int olk_stage_lock(const char *stage, olk_lock_mode mode) {
    int descriptor = open(stage, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (descriptor < 0)
        return -1;
    int operation = mode == OLK_LOCK_OR_WAIT ? LOCK_EX : LOCK_EX | LOCK_NB;
    /* Any failure but EWOULDBLOCK means a file system with no locks. */
    if (flock(descriptor, operation) == 0 || errno != EWOULDBLOCK)
        return descriptor;
    close(descriptor);
    errno = EWOULDBLOCK;
    return -1;
}

void olk_stage_remove(const char *stage) {
    olk_model_files files;
    olk_model_files_list(&files, stage, NULL);
    for (int i = 0; i < files.count; i++)
        unlink(olk_path_in(stage, "%s", files.all[i].name).text);
    olk_model_files_free(&files);
    unlink(olk_path_in(stage, KEPT_NAME_FILE).text);
    rmdir(olk_path_in(stage, OLK_TEMPLATES_FOLDER).text);
    rmdir(stage);
}

/* A file that has gone was moved by another process that is recovering too. */
static olk_status move_file(const char *from, const char *to, const char *name, olk_error *error) {
    olk_path source = olk_path_in(from, "%s", name), place = olk_path_in(to, "%s", name);
    olk_path templates = olk_path_in(to, OLK_TEMPLATES_FOLDER);
    if (strchr(name, '/') && mkdir(templates.text, 0777) == 0)
        olk_copy_attributes(olk_path_in(from, OLK_TEMPLATES_FOLDER).text, templates.text, NULL);
    if (olk_path_exists(place.text) && olk_path_exists(source.text))
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "%.500s is in the way of %.500s: move one of them away", place.text,
                             source.text);
    if (rename(source.text, place.text) != 0 && errno != ENOENT)
        return olk_error_from_errno(error, "move", source.text);
    return OLK_OK;
}

typedef enum move_order {
    WEIGHTS_LAST,
    WEIGHTS_FIRST
} move_order;

static olk_status move_model(const char *from, const char *to, move_order order, olk_error *error) {
    olk_model_files files;
    olk_status status = olk_model_files_list(&files, from, error);
    for (int i = 0; i < files.count && status == OLK_OK; i++)
        status = move_file(from, to, files.all[order == WEIGHTS_FIRST ? files.count - 1 - i : i].name, error);
    if (status == OLK_OK && files.count > 0) {
        rmdir(olk_path_in(from, OLK_TEMPLATES_FOLDER).text);
        status = olk_folder_sync(to, error);
    }
    olk_model_files_free(&files);
    return status;
}

/* Makes relative links absolute. One such as the hub's cache has, to ../../blobs, would dangle at another
 * depth. */
static void anchor_links(const char *old, const char *folder) {
    char home[PATH_MAX], text[PATH_MAX], anchored[3 * PATH_MAX];
    olk_model_files files = {0};
    if (realpath(folder, home))
        olk_model_files_list(&files, old, NULL);
    for (int i = 0; i < files.count; i++) {
        const char *name = files.all[i].name;
        olk_path link = olk_path_in(old, "%s", name), draft = olk_path_in(old, "../" OLK_OWN_PREFIX "link");
        ssize_t length = readlink(link.text, text, sizeof text);
        if (length <= 0 || text[0] == '/')
            continue;
        snprintf(anchored, sizeof anchored, "%s/%s%.*s", home,
                 strchr(name, '/') ? OLK_TEMPLATES_FOLDER "/" : "", (int)length, text);
        unlink(draft.text);
        if (symlink(anchored, draft.text) == 0)
            rename(draft.text, link.text);
    }
    olk_model_files_free(&files);
}

static bool rename_to_new(const char *from, const char *to) {
    return !olk_path_exists(to) && rename(from, to) == 0;
}

static olk_status keep_old_model(const char *old, const char *folder, const char *kept_name, char *kept,
                                 olk_error *error) {
    anchor_links(old, folder);
    olk_copy_attributes(folder, old, NULL);
    olk_path place = olk_path_in(folder, "../%s", kept_name);
    if (kept_name[0])
        mkdir(olk_path_parent(place.text).text, 0777);
    if (!kept_name[0] || !rename_to_new(old, place.text)) {
        place = olk_path_first_free(olk_path_in(folder, "previous-").text, "");
        if (rename(old, place.text) != 0)
            return errno == ENOENT ? OLK_OK : olk_error_from_errno(error, "move", old);
    }
    memcpy(kept, place.text, PATH_MAX);
    return olk_parent_sync(kept, error);
}

/* NFS leaves a stand-in for a deleted file that is open, as a source's weights are. In the stage it would
 * block the next swap. */
static void delete_old_model(const char *old, const char *folder) {
    olk_path outside = olk_path_in(folder, OLK_OWN_PREFIX "deleted");
    rename(olk_path_in(old, OLK_WEIGHTS_FILE).text, outside.text);
    unlink(outside.text);
    olk_stage_remove(old);
}

/* Returns false if the old model is not to be kept. */
static bool read_kept_name(const char *stage, char name[NAME_MAX + 1]) {
    memset(name, 0, NAME_MAX + 1);
    FILE *file = fopen(olk_path_in(stage, KEPT_NAME_FILE).text, "re");
    if (!file)
        return errno != ENOENT;
    if (!fgets(name, OLK_MAX_KEPT_NAME + 1, file) || strstr(name, ".."))
        name[0] = '\0';
    fclose(file);
    return true;
}

static olk_status roll_forward(const char *folder, char *kept, olk_error *error) {
    olk_path stage = olk_path_in(folder, COMMITTED_STAGE), old = olk_path_in(stage.text, OLK_STAGE_OLD_MODEL);
    char kept_name[NAME_MAX + 1];
    olk_status status = move_model(stage.text, folder, WEIGHTS_LAST, error);
    if (status != OLK_OK)
        return status;
    if (!read_kept_name(stage.text, kept_name))
        delete_old_model(old.text, folder);
    else if (olk_path_exists(old.text))
        status = keep_old_model(old.text, folder, kept_name, kept, error);
    if (status == OLK_OK)
        olk_stage_remove(stage.text);
    return status;
}

static olk_status roll_back(const char *folder, olk_error *error) {
    olk_path old = olk_path_in(folder, OLK_STAGE "/" OLK_STAGE_OLD_MODEL);
    olk_status status = move_model(old.text, folder, WEIGHTS_LAST, error);
    if (status == OLK_OK)
        rmdir(old.text);
    return status;
}

static olk_status write_kept_name(const char *stage, const char *kept_name, olk_error *error) {
    olk_path path = olk_path_in(stage, KEPT_NAME_FILE);
    return olk_file_create(path.text, kept_name, (int64_t)strlen(kept_name), error);
}

olk_status olk_swap_models(const char *folder, const char *kept_name, char *kept, olk_error *error) {
    olk_path stage = olk_path_in(folder, OLK_STAGE), old = olk_path_in(stage.text, OLK_STAGE_OLD_MODEL);
    olk_path committed = olk_path_in(folder, COMMITTED_STAGE);
    kept[0] = '\0';
    olk_status status = kept_name ? write_kept_name(stage.text, kept_name, error) : OLK_OK;
    if (status == OLK_OK && mkdir(old.text, 0777) != 0)
        status = olk_error_from_errno(error, "create", old.text);
    if (status == OLK_OK)
        status = olk_folder_sync(stage.text, error);
    if (status == OLK_OK)
        status = move_model(folder, old.text, WEIGHTS_FIRST, error);
    if (status == OLK_OK && rename(stage.text, committed.text) != 0)
        status = olk_error_from_errno(error, "rename", stage.text);
    if (status != OLK_OK) {
        roll_back(folder, NULL);
        unlink(olk_path_in(stage.text, KEPT_NAME_FILE).text);
        return status;
    }
    status = olk_folder_sync(folder, error);
    return status == OLK_OK ? roll_forward(folder, kept, error) : status;
}

/* Earlier versions renamed the whole folder, and could be killed before they had put the new one there. */
static void restore_renamed(const char *folder) {
    char end[PATH_MAX], renamed[PATH_MAX + 16];
    if (!olk_follow_links(end, folder))
        return;
    snprintf(renamed, sizeof renamed, "%s.oarlock-old", end);
    rename_to_new(renamed, end);
}

/* A stage that is locked has a live writer, which will finish by itself, so this waits for the lock. */
olk_status olk_swap_recover(const char *folder, olk_error *error) {
    if (strlen(folder) > OLK_MAX_MODEL_PATH)
        return OLK_OK;
    restore_renamed(folder);
    char kept[PATH_MAX];
    olk_status status = OLK_OK;
    int lock = -1;
    if (olk_path_exists(olk_path_in(folder, OLK_STAGE "/" OLK_STAGE_OLD_MODEL).text))
        lock = olk_stage_lock(olk_path_in(folder, OLK_STAGE).text, OLK_LOCK_OR_WAIT);
    if (lock >= 0) {
        status = roll_back(folder, error);
        close(lock);
    }
    if (status != OLK_OK)
        return status;
    lock = olk_stage_lock(olk_path_in(folder, COMMITTED_STAGE).text, OLK_LOCK_OR_WAIT);
    if (lock >= 0) {
        status = roll_forward(folder, kept, error);
        close(lock);
    }
    return status;
}
