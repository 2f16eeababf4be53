/* The device mesh, which arranges the ranks as [pipeline stage][data-parallel rank][tensor-parallel rank]. */
#ifndef OLK_COMM_MESH_H
#define OLK_COMM_MESH_H

#include "runtime/core/job.h"

/* Sets the mesh's sizes and this rank's position. Returns false if the options describe no mesh of this many
 * ranks, in which case all ranks lie along the data axis. */
bool olk_mesh_init(olk_job *job, int rank, int ranks);

/* Fails for options that describe no mesh of the job's ranks, and lists those that do. */
void olk_mesh_reject_options(const olk_call *call, const olk_job_options *asked);

/* Returns whether the group holds every rank of the job. */
bool olk_is_whole_world(const olk_job *job, olk_axis group);

/* Returns the world rank of a member of this rank's group. */
int olk_world_rank_of(const olk_job *job, olk_axis group, int member);

/* Splits the world's communicator into those of the groups, with MPI's blocking collectives. Returns false if
 * the ranks ask for different meshes, in which case all lie along the data axis. */
bool olk_mesh_split(olk_job *job);

/* These check a caller's arguments. `name` is what messages call the rank, such as "the root". */
bool olk_check_mesh_axis(const olk_call *call, olk_axis axis);
bool olk_check_rank(const olk_call *call, olk_axis axis, int rank, const char *name);

#endif
