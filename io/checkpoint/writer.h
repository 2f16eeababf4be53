/* Writing a checkpoint atomically. The ranks write into a folder TARGET.partial, and then one rank commits it
 * by renaming it to TARGET. */
#ifndef OLK_IO_CHECKPOINT_WRITER_H
#define OLK_IO_CHECKPOINT_WRITER_H

#include "io/checkpoint/format.h"

/* The caller's own files wait in this subfolder until the manifest lists them, which tells them apart from
 * files that someone else has put there. */
#define OLK_ADDED_FOLDER OLK_OWN_PREFIX "added"

typedef struct olk_partial_checkpoint {
    olk_path target, folder;
} olk_partial_checkpoint;

/* Only fills in the two paths. */
olk_status olk_partial_name(olk_partial_checkpoint *partial, const char *target, olk_error *error);

/* Only one rank calls the next four functions. */

/* Creates the folder. It replaces a partial checkpoint that was left behind, but no other folder of that
 * name. */
olk_status olk_partial_create(const olk_partial_checkpoint *partial, olk_progress progress, olk_error *error);

/* Deletes the folder. Any files in it that Oarlock did not write are kept, in TARGET.kept-N. */
olk_status olk_partial_discard(const olk_partial_checkpoint *partial, olk_progress progress,
                               olk_error *error);

/* Creates the subfolder for added files. A partial checkpoint is private until it is committed, and then
 * takes this subfolder's mode. */
olk_status olk_partial_make_added(const olk_partial_checkpoint *partial, olk_path *added, olk_error *error);

/* Once all `shards` are on disk, adds their chunks and the added files to `manifest`, writes that, and
 * renames the folder. */
olk_status olk_partial_commit(const olk_partial_checkpoint *partial, json_t *manifest, int shards,
                              olk_progress progress, olk_error *error);

typedef struct olk_shard_chunk {
    const char *tensor;
    olk_tensor_slice slice;
    olk_array_set arrays;
    bool must_be_finite;
} olk_shard_chunk;

/* The chunks that one rank saves. */
typedef struct olk_checkpoint_shard {
    int number;
    const olk_shard_chunk *chunks;
    int count;
    /* Returns an array's values, which stay valid until the next call, or NULL to stop. It is called in the
     * order of the chunks. */
    const float *(*fetch)(void *context, int chunk, olk_array array);
    void *context;
} olk_checkpoint_shard;

/* Returns once the shard, and the list of its chunks, are on disk. */
olk_status olk_checkpoint_shard_write(const olk_partial_checkpoint *partial,
                                      const olk_checkpoint_shard *shard, olk_error *error);

#endif
