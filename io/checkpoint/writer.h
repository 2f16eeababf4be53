/* Writing a checkpoint. It grows in a draft folder beside its place, and one rename makes it appear. */
#ifndef OLK_IO_CHECKPOINT_DRAFT_H
#define OLK_IO_CHECKPOINT_DRAFT_H

#include "io/checkpoint/format.h"

/* In a draft, for the added files until the manifest lists them. They are thus told from anyone else's. */
#define OLK_ADDED_FOLDER OLK_OWN_PREFIX "added"

typedef struct olk_draft {
    olk_path target, folder;
} olk_draft;

olk_status olk_draft_name(olk_draft *draft, const char *target, olk_error *error);

/* These four are for one rank. Creating replaces a draft that was left behind, but no other folder of that
 * name. Other people's files in a discarded draft are kept, in a folder TARGET.kept-N. */
olk_status olk_draft_create(const olk_draft *draft, olk_progress progress, olk_error *error);
olk_status olk_draft_discard(const olk_draft *draft, olk_progress progress, olk_error *error);
/* Makes the folder for the added files. The draft is private until it is published, and then takes that
 * folder's mode. */
olk_status olk_draft_make_added(const olk_draft *draft, olk_path *added, olk_error *error);
/* Once all `shards` are on disk, adds their pieces and the other files to `manifest`, and publishes the
 * folder. */
olk_status olk_draft_publish(const olk_draft *draft, json_t *manifest, int shards, olk_progress progress,
                             olk_error *error);

typedef struct olk_shard_piece {
    const char *tensor;
    olk_box box;
    olk_array_set arrays;
    bool must_be_finite;
} olk_shard_piece;

/* One rank's part. */
typedef struct olk_shard {
    int number;
    const olk_shard_piece *pieces;
    int count;
    /* Gives an array's values until it is next called, in the order of the pieces; or NULL to stop. */
    const float *(*fetch)(void *context, int piece, olk_array array);
    void *context;
} olk_shard;

/* Returns once the shard, and the list of its pieces, are on disk. */
olk_status olk_shard_write(const olk_draft *draft, const olk_shard *shard, olk_error *error);

#endif
