/* Places ranks in the mesh, and creates an MPI communicator for each of its axes. */
#include "comm/mesh.h"

#include <stdio.h>
#include <string.h>

#include "comm/comm.h"
#include "runtime/tensor/sharding.h"

static void take_position(olk_job *job, int position) {
    for (int axis = 0; axis < OLK_MESH_AXES; axis++)
        job->rank[axis] = position / olk_mesh_stride(job, axis) % job->ranks[axis];
}

bool olk_mesh_init(olk_job *job, int rank, int ranks) {
    int tensor = job->options.tensor_ranks ? job->options.tensor_ranks : 1;
    int pipeline = job->options.pipeline_ranks ? job->options.pipeline_ranks : 1;
    bool fits = tensor > 0 && pipeline > 0 && ranks % tensor == 0 && ranks / tensor % pipeline == 0;
    job->ranks[OLK_AXIS_TENSOR] = fits ? tensor : 1;
    job->ranks[OLK_AXIS_PIPELINE] = fits ? pipeline : 1;
    job->ranks[OLK_AXIS_DATA] = fits ? ranks / tensor / pipeline : ranks;
    job->ranks[OLK_AXIS_WORLD] = ranks;
    job->ranks[OLK_GROUP_HOST] = 1;
    job->rank[OLK_AXIS_WORLD] = rank;
    job->rank[OLK_GROUP_HOST] = 0;
    take_position(job, rank);
    return fits;
}

void olk_mesh_reject_options(const olk_call *call, const olk_job_options *asked) {
    int ranks = call->job->ranks[OLK_AXIS_WORLD];
    const size_t reserve = 40; /* room for one more mesh */
    char meshes[768] = "1 x 1";
    size_t used = strlen(meshes);
    for (int product = 2; product <= ranks; product++) {
        if (ranks % product != 0)
            continue;
        for (int tensor = product; tensor >= 1; tensor--) {
            if (product % tensor != 0 || used >= sizeof meshes - reserve)
                continue;
            used +=
                (size_t)snprintf(meshes + used, sizeof meshes - used, ", %d x %d", tensor, product / tensor);
        }
    }
    olk_fail(call, OLK_ERROR_ARGUMENT,
             "%d tensor-parallel ranks times %d pipeline stages do not divide %d ranks; these do: %s%s",
             asked->tensor_ranks ? asked->tensor_ranks : 1, asked->pipeline_ranks ? asked->pipeline_ranks : 1,
             ranks, meshes, used >= sizeof meshes - reserve ? ", ..." : "");
}

bool olk_is_whole_world(const olk_job *job, olk_axis group) {
    return job->ranks[group] == job->ranks[OLK_AXIS_WORLD];
}

bool olk_check_mesh_axis(const olk_call *call, olk_axis axis) {
    if ((unsigned)axis > OLK_AXIS_WORLD)
        return olk_fail(call, OLK_ERROR_AXIS, "%d is not an axis of the mesh", (int)axis);
    return olk_ok(call);
}

bool olk_check_rank(const olk_call *call, olk_axis axis, int rank, const char *name) {
    if (olk_check_mesh_axis(call, axis) && (rank < 0 || rank >= call->job->ranks[axis]))
        olk_fail(call, OLK_ERROR_ARGUMENT, "%s is %d, but the axis has ranks 0 to %d", name, rank,
                 call->job->ranks[axis] - 1);
    return olk_ok(call);
}

int olk_job_world_rank(const olk_job *job, int pipeline, int data, int tensor) {
    const int indexes[] = {
        [OLK_AXIS_DATA] = data, [OLK_AXIS_TENSOR] = tensor, [OLK_AXIS_PIPELINE] = pipeline};
    int position = 0;
    for (int axis = 0; axis < OLK_MESH_AXES; axis++) {
        if (!job || indexes[axis] < 0 || indexes[axis] >= job->ranks[axis])
            return -1;
        position += indexes[axis] * olk_mesh_stride(job, axis);
    }
    return job->comm->regrouped ? job->comm->mesh_members[position] : position;
}

int olk_world_rank_of(const olk_job *job, olk_axis group, int member) {
    if (group == OLK_AXIS_WORLD)
        return member;
    if (group == OLK_GROUP_HOST)
        return job->comm->host_members[member];
    int at[] = {job->rank[0], job->rank[1], job->rank[2]};
    at[group] = member;
    return olk_job_world_rank(job, at[OLK_AXIS_PIPELINE], at[OLK_AXIS_DATA], at[OLK_AXIS_TENSOR]);
}

/* Ranks with different meshes would create different communicators, and wait for each other for ever. One
 * maximum over the sizes and their negations gives both bounds. */
static bool ranks_agree(const olk_job *job, MPI_Comm world) {
    int tensor = job->ranks[OLK_AXIS_TENSOR], pipeline = job->ranks[OLK_AXIS_PIPELINE];
    int bounds[] = {tensor, pipeline, -tensor, -pipeline};
    MPI_Allreduce(MPI_IN_PLACE, bounds, 4, MPI_INT, MPI_MAX, world);
    return bounds[0] == -bounds[2] && bounds[1] == -bounds[3];
}

/* An axis that holds every rank shares the world's channels, and must therefore keep the world's order. */
static bool may_regroup(const olk_job *job) {
    for (int axis = 0; axis < OLK_MESH_AXES; axis++)
        if (olk_is_whole_world(job, axis))
            return false;
    return !job->embedded && !olk_is_whole_world(job, OLK_GROUP_HOST);
}

/* Fills the mesh host by host, in the order of the hosts' first ranks, so that tensor-parallel groups stay
 * within a host however the launcher numbered the ranks. */
static void regroup(olk_job *job, MPI_Comm world) {
    olk_comm *comm = job->comm;
    MPI_Comm by_host;
    int position;
    MPI_Comm_split(world, 0, comm->host_members[0], &by_host);
    MPI_Comm_rank(by_host, &position);
    MPI_Allgather(&job->rank[OLK_AXIS_WORLD], 1, MPI_INT, comm->mesh_members, 1, MPI_INT, by_host);
    MPI_Comm_free(&by_host);
    comm->regrouped = true;
    take_position(job, position);
}

bool olk_mesh_split(olk_job *job) {
    MPI_Comm *groups = job->comm->groups, world = groups[OLK_AXIS_WORLD];
    int rank = job->rank[OLK_AXIS_WORLD];
    bool agreed = ranks_agree(job, world);
    if (!agreed) {
        job->options.tensor_ranks = job->options.pipeline_ranks = 1;
        olk_mesh_init(job, rank, job->ranks[OLK_AXIS_WORLD]);
    }
    MPI_Comm_split_type(world, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &groups[OLK_GROUP_HOST]);
    MPI_Comm_rank(groups[OLK_GROUP_HOST], &job->rank[OLK_GROUP_HOST]);
    MPI_Comm_size(groups[OLK_GROUP_HOST], &job->ranks[OLK_GROUP_HOST]);
    MPI_Allgather(&rank, 1, MPI_INT, job->comm->host_members, 1, MPI_INT, groups[OLK_GROUP_HOST]);
    if (may_regroup(job))
        regroup(job, world);
    for (int axis = 0; axis < OLK_MESH_AXES; axis++)
        if (job->ranks[axis] > 1 && !olk_is_whole_world(job, axis))
            MPI_Comm_split(world, olk_world_rank_of(job, axis, 0), job->rank[axis], &groups[axis]);
    return agreed;
}
