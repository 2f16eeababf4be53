/* What goes into a checkpoint: every tensor, for the manifest, and this rank's pieces. Each element is saved
 * by one rank, and ranks that hold the same share the work along the data axis. */
#ifndef OLK_SCHEDULER_CHECKPOINT_MANIFEST_H
#define OLK_SCHEDULER_CHECKPOINT_MANIFEST_H

#include "io/checkpoint/draft.h"
#include "oarlock/checkpoint.h"
#include "runtime/tensor/value.h"

typedef struct olk_inventory {
    json_t *manifest; /* with no pieces or files yet; it owns the pieces' names */
    olk_shard_piece *pieces;
    int count, capacity;
    olk_value *arrays; /* of the pieces, in order; each with a reference */
    int array_count, array_capacity;
    int64_t elements; /* in all of them */
} olk_inventory;

/* Fills a zeroed inventory, which the caller frees whatever the result. */
bool olk_inventory_take(const olk_call *call, const olk_checkpoint_contents *contents,
                        olk_inventory *inventory);
void olk_inventory_release_arrays(olk_job *job, olk_inventory *inventory);
void olk_inventory_free(olk_job *job, olk_inventory *inventory);

#endif
