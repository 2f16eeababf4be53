#include "comm/mesh.h"

#include <stdio.h>
#include <string.h>

#include "comm/comm.h"

static int stride_of(const olk_job *job, olk_axis axis) {
    int tensor = job->ranks[OLK_AXIS_TENSOR];
    return axis == OLK_AXIS_DATA       ? tensor
           : axis == OLK_AXIS_PIPELINE ? tensor * job->ranks[OLK_AXIS_DATA]
                                       : 1;
}

bool olk_mesh_lay_out(olk_job *job, int rank, int ranks) {
    int tensor = job->options.tensor_ranks ? job->options.tensor_ranks : 1;
    int pipeline = job->options.pipeline_ranks ? job->options.pipeline_ranks : 1;
    bool fits = tensor > 0 && pipeline > 0 && ranks % tensor == 0 && ranks / tensor % pipeline == 0;
    job->ranks[OLK_AXIS_TENSOR] = fits ? tensor : 1;
    job->ranks[OLK_AXIS_PIPELINE] = fits ? pipeline : 1;
    job->ranks[OLK_AXIS_DATA] = fits ? ranks / tensor / pipeline : ranks;
    job->ranks[OLK_AXIS_WORLD] = ranks;
    job->ranks[OLK_GROUP_HOST] = 1;
    for (int group = 0; group < OLK_GROUPS; group++)
        job->rank[group] = rank / stride_of(job, group) % job->ranks[group];
    return fits;
}

void olk_mesh_refuse(const olk_call *call, const olk_job_options *asked) {
    int ranks = call->job->ranks[OLK_AXIS_WORLD];
    char meshes[768] = "1 x 1";
    size_t used = strlen(meshes);
    for (int both = 2; both <= ranks; both++) {
        for (int tensor = both; ranks % both == 0 && tensor >= 1; tensor--) {
            if (both % tensor != 0 || used >= sizeof meshes - 40)
                continue;
            used += (size_t)snprintf(meshes + used, sizeof meshes - used, ", %d x %d", tensor, both / tensor);
        }
    }
    olk_fail(call, OLK_ERROR_ARGUMENT,
             "%d tensor ranks times %d pipeline ranks do not divide %d ranks; these do: %s%s",
             asked->tensor_ranks ? asked->tensor_ranks : 1, asked->pipeline_ranks ? asked->pipeline_ranks : 1,
             ranks, meshes, used >= sizeof meshes - 40 ? ", ..." : "");
}

bool olk_is_whole_world(const olk_job *job, olk_axis group) {
    return job->ranks[group] == job->ranks[OLK_AXIS_WORLD];
}

int olk_world_rank_of(const olk_job *job, olk_axis group, int member) {
    if (group == OLK_GROUP_HOST)
        return job->comm->host_members[member];
    return job->rank[OLK_AXIS_WORLD] + (member - job->rank[group]) * stride_of(job, group);
}

/* Ranks with different meshes would make different communicators, and wait for each other. */
static bool ranks_agree(const olk_job *job, MPI_Comm world) {
    int tensor = job->ranks[OLK_AXIS_TENSOR], pipeline = job->ranks[OLK_AXIS_PIPELINE];
    int bounds[] = {tensor, pipeline, -tensor, -pipeline};
    MPI_Allreduce(MPI_IN_PLACE, bounds, 4, MPI_INT, MPI_MAX, world);
    return bounds[0] == -bounds[2] && bounds[1] == -bounds[3];
}

bool olk_mesh_split(olk_job *job) {
    MPI_Comm *groups = job->comm->groups, world = groups[OLK_AXIS_WORLD];
    int rank = job->rank[OLK_AXIS_WORLD];
    bool agreed = ranks_agree(job, world);
    if (!agreed) {
        job->options.tensor_ranks = job->options.pipeline_ranks = 1;
        olk_mesh_lay_out(job, rank, job->ranks[OLK_AXIS_WORLD]);
    }
    for (int axis = 0; axis < OLK_MESH_AXES; axis++)
        if (job->ranks[axis] > 1 && !olk_is_whole_world(job, axis))
            MPI_Comm_split(world, olk_world_rank_of(job, axis, 0), rank, &groups[axis]);
    MPI_Comm_split_type(world, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &groups[OLK_GROUP_HOST]);
    MPI_Comm_rank(groups[OLK_GROUP_HOST], &job->rank[OLK_GROUP_HOST]);
    MPI_Comm_size(groups[OLK_GROUP_HOST], &job->ranks[OLK_GROUP_HOST]);
    MPI_Allgather(&rank, 1, MPI_INT, job->comm->host_members, 1, MPI_INT, groups[OLK_GROUP_HOST]);
    return agreed;
}
