/* Tensors that are sharded along an axis of the device mesh, as PyTorch's DTensors are.
 * docs/reference/ops.md has each op's rule.
 *
 * A sharded tensor has its global shape, and every op treats it as that global tensor: the result does not
 * depend on the placements, beyond rounding. An axis of one rank follows the same rules at no cost, so a
 * program needs no branch on the layout. The tensors that are returned here belong to the innermost open
 * scope, and gradients flow through all of them. */
#ifndef OARLOCK_SHARDING_H
#define OARLOCK_SHARDING_H

#include "oarlock/tensor.h"

/* A placement along one axis. A zeroed one is replicated. */
typedef struct olk_sharding {
    olk_placement placement; /* replicated, sharded, partial or local */
    int dim;                 /* with OLK_SHARDED: the sharded dimension; a negative one counts from the end */
    int64_t unit; /* how many indexes stay together, such as a head dim; divides the size; 0 means 1 */
} olk_sharding;

/* OLK_CUT(1) shards dimension 1, like DTensor's Shard(1). OLK_CUT_IN(0, 64) shards dimension 0 in units of
 * 64, and OLK_PLACED(OLK_PARTIAL) is a placement with no dimension. */
#ifdef __cplusplus
#define OLK_CUT_IN(dim, unit) (olk_sharding{OLK_SHARDED, static_cast<int>(dim), static_cast<int64_t>(unit)})
#define OLK_PLACED(placement) (olk_sharding{placement, 0, 0})
#else
#define OLK_CUT_IN(dim, unit) ((olk_sharding){OLK_SHARDED, dim, unit})
#define OLK_PLACED(placement) ((olk_sharding){placement, 0, 0})
#endif
#define OLK_CUT(dim) OLK_CUT_IN(dim, 1)

/* This rank's indexes of a dimension of `size`. Shards follow each other in rank order and differ by at most
 * one unit, the larger ones first; some may be empty. Either pointer may be NULL. Fails, without making that
 * the job's error, unless `axis` is one of the mesh's three and `unit` divides `size`. Local. */
OLK_API olk_status olk_shard_range(const olk_job *job, olk_axis axis, int64_t size, int64_t unit,
                                   int64_t *first, int64_t *count);

/* A tensor's placement along an axis, with `dim` from 0 and `unit` from 1 if it is sharded. Local. */
OLK_API olk_sharding olk_tensor_sharding(const olk_tensor *tensor, olk_axis axis);

/* The same tensor with another placement along an axis: replicated, sharded or partial. A local tensor is not
 * part of a global one, and is refused. Two axes cannot shard the same dimension. Collective over the axis,
 * in backward too. */
#define olk_redistribute(...) olk_redistribute_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_redistribute_at(OLK_SITE, olk_tensor *input, olk_axis axis, olk_sharding to);

/* All-gathers the shards and all-reduces the partial sums along every axis. Collective over those axes. */
#define olk_replicate(...) olk_replicate_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_replicate_at(OLK_SITE, olk_tensor *input);

/* This rank's shard, sharing its memory, like DTensor's to_local. It is OLK_LOCAL along each axis where the
 * input is sharded or partial. Local. */
#define olk_local_shard(...) olk_local_shard_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_local_shard_at(OLK_SITE, olk_tensor *input);

/* The reverse for one axis, like DTensor's from_local: it makes a global tensor that no rank ever holds in
 * full. `shard` is local or replicated along the axis, and becomes this rank's shard of a tensor whose
 * placement is `sharding`. If that is sharded, `size` is the global size of the sharded dimension, of which
 * the shard has the indexes of olk_shard_range. Local. */
#define olk_from_shard(...) olk_from_shard_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_from_shard_at(OLK_SITE, olk_tensor *shard, olk_axis axis, olk_sharding sharding,
                                      int64_t size);

#endif
