/* How a tensor is placed on each axis of the mesh: replicated, sharded or partial, as in PyTorch's DTensor.
 * The bounds of a shard are always computed, and never stored for each rank. */
#ifndef OLK_RUNTIME_TENSOR_SHARDING_H
#define OLK_RUNTIME_TENSOR_SHARDING_H

#include "oarlock/sharding.h"
#include "runtime/core/call.h"

#define OLK_MESH_AXES OLK_AXIS_WORLD

/* Returns how far apart in the mesh the neighbours along an axis are. The tensor axis is the innermost. */
int olk_mesh_stride(const olk_job *job, olk_axis axis);

typedef struct olk_axis_placement {
    olk_placement placement;
    /* A sharded tensor is split along `dim`, whose global size is `units` times `unit`, and no unit is split.
     * For other placements all three are 0. */
    int dim;
    int64_t unit, units;
} olk_axis_placement;

typedef struct olk_placements {
    olk_axis_placement along[OLK_MESH_AXES];
} olk_placements;

#define OLK_UNSHARDED(how) ((olk_axis_placement){.placement = (how)})

bool olk_axis_placement_equal(olk_axis_placement a, olk_axis_placement b);

/* Checks a caller's sharding of a tensor that has this global shape, and converts it to `along`. */
bool olk_read_sharding(const olk_call *call, olk_sharding sharding, olk_shape global,
                       olk_axis_placement *along);

/* Returns the mesh axis along which a dimension is sharded, or -1. */
int olk_axis_sharding_dim(const olk_placements *placements, int dim);

/* Returns whether other ranks compute the same values as this one. Inside a block, other pipeline stages
 * never do. */
bool olk_has_replicas(const olk_job *job, const olk_placements *placements);

/* Fails if `to` would shard a dimension that is already sharded along an axis other than `axis`. */
bool olk_check_dim_is_unsharded(const olk_call *call, const olk_placements *placements, olk_axis axis,
                                olk_axis_placement to);

typedef struct olk_range {
    int64_t first, count;
} olk_range;

/* These return the indexes of a sharded dimension that belong to rank `rank` of `ranks`, and to this rank. */
olk_range olk_shard_of(olk_axis_placement sharded, int ranks, int rank);
olk_range olk_own_shard(const olk_job *job, olk_axis axis, olk_axis_placement sharded);

/* Returns the intersection of two ranges, which may be empty. */
olk_range olk_overlap(olk_range a, olk_range b);

/* Returns the global index of this rank's first element along a dimension, whether that is sharded or not. */
int64_t olk_first_index(const olk_job *job, const olk_placements *placements, int dim);

const char *olk_placement_name(olk_placement placement);
const char *olk_axis_name(olk_axis axis);

/* OLK_PLACEMENT_TEXT(along) gives text such as "partial" or "sharded along dimension 1", which is valid until
 * the end of the full expression. */
typedef struct olk_placement_text {
    char text[96];
} olk_placement_text;
olk_placement_text olk_placement_format(olk_axis_placement along);
#define OLK_PLACEMENT_TEXT(along) (olk_placement_format(along).text)

#endif
