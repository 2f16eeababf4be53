/* How a value lies on the mesh. Shards' bounds are computed, never kept by rank. */
#ifndef OLK_RUNTIME_TENSOR_SHARDING_H
#define OLK_RUNTIME_TENSOR_SHARDING_H

#include "oarlock/sharding.h"
#include "runtime/core/call.h"

#define OLK_MESH_AXES OLK_AXIS_WORLD

typedef struct olk_axis_placement {
    olk_placement placement;
    int dim; /* if sharded, the whole has `units` times `unit` indexes along it; else all three are 0 */
    int64_t unit, units;
} olk_axis_placement;

typedef struct olk_placements {
    olk_axis_placement along[OLK_MESH_AXES];
} olk_placements;

#define OLK_UNSHARDED(how) ((olk_axis_placement){.placement = (how)})

bool olk_axis_placement_equal(olk_axis_placement a, olk_axis_placement b);

/* Checks a caller's sharding of a tensor whose whole has this shape. */
bool olk_read_sharding(const olk_call *call, olk_sharding sharding, olk_shape whole,
                       olk_axis_placement *along);

/* The axis that cuts a dimension, or -1. */
int olk_axis_sharding_dim(const olk_placements *placements, int dim);

/* Whether other ranks compute the same values as this one. In a block, other stages never do. */
bool olk_has_replicas(const olk_job *job, const olk_placements *placements);

/* Fails if `to` cuts a dimension that another axis than `axis` cuts. */
bool olk_check_dim_is_unsharded(const olk_call *call, const olk_placements *placements, olk_axis axis,
                                olk_axis_placement to);

typedef struct olk_range {
    int64_t first, count;
} olk_range;

/* The indexes that rank `rank` of `ranks` has of a cut dimension; and those of this rank. */
olk_range olk_shard_of(olk_axis_placement cut, int ranks, int rank);
olk_range olk_own_shard(const olk_job *job, olk_axis axis, olk_axis_placement cut);

/* What two ranges share: perhaps nothing. */
olk_range olk_overlap(olk_range a, olk_range b);

/* The whole's index of this rank's first along a dimension, cut or not. */
int64_t olk_first_index(const olk_job *job, const olk_placements *placements, int dim);

const char *olk_placement_name(olk_placement placement);
const char *olk_axis_name(olk_axis axis);

/* OLK_PLACEMENT_TEXT(along) is "partial" or "sharded along dimension 1", valid until the end of the full
 * expression. */
typedef struct olk_placement_text {
    char text[96];
} olk_placement_text;
olk_placement_text olk_placement_format(olk_axis_placement along);
#define OLK_PLACEMENT_TEXT(along) (olk_placement_format(along).text)

#endif
