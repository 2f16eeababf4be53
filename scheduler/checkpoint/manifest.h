/* What goes into a checkpoint: the manifest, which lists every tensor, and this rank's chunks of them.
 *
 * A chunk is the file format's unit: a rectangular slice of a global tensor, which knows nothing of the
 * layout that saved it. Each element is saved by one rank, and data-parallel replicas divide the work. */
#ifndef OLK_SCHEDULER_CHECKPOINT_MANIFEST_H
#define OLK_SCHEDULER_CHECKPOINT_MANIFEST_H

#include "io/checkpoint/writer.h"
#include "oarlock/checkpoint.h"
#include "runtime/tensor/value.h"

typedef struct olk_manifest {
    json_t *json; /* with no chunks or files yet; it owns the chunks' names */
    olk_shard_chunk *chunks;
    int count, capacity;
    olk_value *arrays; /* of the chunks, in order, each with a reference */
    int array_count, array_capacity;
    int64_t elements; /* in all of the arrays */
} olk_manifest;

/* Fills a zeroed manifest, which the caller frees whatever the result. */
bool olk_manifest_create(const olk_call *call, const olk_checkpoint_contents *contents,
                         olk_manifest *manifest);
void olk_manifest_release_arrays(olk_job *job, olk_manifest *manifest);
void olk_manifest_free(olk_job *job, olk_manifest *manifest);

#endif
