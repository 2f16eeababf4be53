/* Swapping the model in a folder for another, so that a kill at any point loses neither.
 *
 * The folder itself stays, with its permissions and everyone's other files: it may be a mount point, or a
 * shell's working folder. The new model waits in OLK_STAGE inside it, and then:
 *  1. The old files move to a subfolder of the stage, the weights first, so that no mixture ever loads.
 *  2. The stage is renamed. This is the commit.
 *  3. The new files move in, the weights last. The old ones are then deleted or kept.
 * Recovery undoes step 1, or finishes step 3. */
#ifndef OLK_MODELS_EXPORT_SWAP_H
#define OLK_MODELS_EXPORT_SWAP_H

#include "runtime/fs/folder.h"

#define OLK_STAGE OLK_STAGING_SUFFIX
#define OLK_STAGE_OLD_MODEL "old"
/* These leave room in a path for the names inside. */
#define OLK_MAX_MODEL_PATH (PATH_MAX - 2 * NAME_MAX)
#define OLK_MAX_KEPT_NAME 200

/* `kept_name` says where the old model goes: NULL for nowhere, "" for a subfolder previous-N, or else a path
 * from the folder's parent, with that subfolder as the fallback. Sets `kept`, of PATH_MAX bytes, to where it
 * went. A failure before the commit leaves the folder and the stage as they were. */
olk_status olk_swap_models(const char *folder, const char *kept_name, char *kept, olk_error *error);

/* Undoes or finishes a swap that was killed, if there is one. Several processes may call it at once. */
olk_status olk_swap_recover(const char *folder, olk_error *error);

/* Deletes a stage, or another folder that holds only our own model files. */
void olk_stage_remove(const char *stage);

typedef enum olk_lock_mode {
    OLK_LOCK_OR_FAIL,
    OLK_LOCK_OR_WAIT
} olk_lock_mode;

/* Opens and locks a stage, for as long as its writer works. Returns -1, with errno, if it cannot be opened,
 * or if OLK_LOCK_OR_FAIL finds it locked. */
int olk_stage_lock(const char *stage, olk_lock_mode mode);

#endif
