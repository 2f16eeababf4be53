/* The mesh, and the opening and closing of its groups' channels.
 *
 * MPI makes communicators with blocking collectives, so all are made at the very start, before anything that
 * might fail on one rank and keep it from arriving. */
#include <stdlib.h>
#include <unistd.h>

#include "comm/comm.h"
#include "comm/host_channel.h"
#include "comm/world.h"
#include "runtime/error.h"
#include "runtime/wait.h"

static void progress(olk_job *job) {
    olk_alarm_listen(job);
    olk_queue_advance(job);
}

static const olk_peer_hooks hooks = {progress, olk_alarm_speak, olk_alarm_settle};

/* The world comes first, since other groups may share its channel. */
static const olk_axis group_order[OLK_GROUPS] = {OLK_AXIS_WORLD, OLK_AXIS_DATA, OLK_AXIS_TENSOR,
                                                 OLK_AXIS_PIPELINE, OLK_GROUP_HOST};

static bool is_whole_world(const olk_job *job, olk_axis group) {
    return group != OLK_AXIS_WORLD && job->ranks[group] == job->ranks[OLK_AXIS_WORLD];
}

/* Returns whether the options describe a mesh of this many ranks. If not, all ranks lie along the data axis.
 */
static bool lay_out_mesh(olk_job *job, int rank, int ranks) {
    int tensor = job->options.tensor_ranks ? job->options.tensor_ranks : 1;
    int pipeline = job->options.pipeline_ranks ? job->options.pipeline_ranks : 1;
    bool fits = tensor > 0 && pipeline > 0 && ranks % tensor == 0 && ranks / tensor % pipeline == 0;
    if (!fits)
        tensor = pipeline = 1;
    int data = ranks / tensor / pipeline;
    const int sizes[] = {data, tensor, pipeline, ranks, 1}, strides[] = {tensor, 1, tensor * data, 1, 1};
    for (int group = 0; group < OLK_GROUPS; group++) {
        job->ranks[group] = sizes[group];
        job->rank[group] = rank / strides[group] % sizes[group];
    }
    return fits;
}

/* The ranks along an axis differ in that axis alone, so the other two name the group. */
static int group_colour(const olk_job *job, olk_axis axis) {
    int colour = 0;
    for (int other = 0; other < OLK_MESH_AXES; other++)
        if (other != (int)axis)
            colour = colour * job->ranks[other] + job->rank[other];
    return colour;
}

static void split_world(olk_job *job) {
    MPI_Comm *groups = job->comm->groups, world = groups[OLK_AXIS_WORLD];
    int rank = job->rank[OLK_AXIS_WORLD];
    for (int axis = 0; axis < OLK_MESH_AXES; axis++)
        if (job->ranks[axis] > 1 && !is_whole_world(job, axis))
            MPI_Comm_split(world, group_colour(job, axis), rank, &groups[axis]);
    MPI_Comm_split_type(world, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &groups[OLK_GROUP_HOST]);
    MPI_Comm_rank(groups[OLK_GROUP_HOST], &job->rank[OLK_GROUP_HOST]);
    MPI_Comm_size(groups[OLK_GROUP_HOST], &job->ranks[OLK_GROUP_HOST]);
}

/* Begins to open the group's channel, or lets it share the world's. */
static olk_result open_channel(olk_job *job, olk_channel_set *set, olk_axis group, olk_channel_setup *setup) {
    if (is_whole_world(job, group)) {
        set->of_group[group] = set->of_group[OLK_AXIS_WORLD];
        return OLK_DONE;
    }
    setup->rank = job->rank[group];
    setup->ranks = job->ranks[group];
    setup->mpi_comm = &job->comm->groups[group];
    olk_result result = set->table->open(&job->device, setup, &set->of_group[group]);
    if (set->of_group[group])
        set->distinct[set->count++] = set->of_group[group];
    return result;
}

static olk_status open_host_channels(olk_job *job, olk_channel_set *set, olk_error *error) {
    set->table = &olk_host_channels;
    for (int i = 0; i < OLK_GROUPS; i++)
        if (job->ranks[group_order[i]] > 1 &&
            open_channel(job, set, group_order[i], &(olk_channel_setup){0}) == OLK_FAILED)
            return olk_error_set(error, job->device.error.kind, "%s", job->device.error.text);
    return OLK_OK;
}

/* Ranks with different meshes would make different communicators, and wait for each other. */
static bool ranks_agree_on_mesh(const olk_job *job) {
    int tensor = job->ranks[OLK_AXIS_TENSOR], pipeline = job->ranks[OLK_AXIS_PIPELINE];
    int bounds[] = {tensor, pipeline, -tensor, -pipeline};
    MPI_Allreduce(MPI_IN_PLACE, bounds, 4, MPI_INT, MPI_MAX, job->comm->groups[OLK_AXIS_WORLD]);
    return bounds[0] == -bounds[2] && bounds[1] == -bounds[3];
}

static olk_status join_world(olk_job *job, bool *agreed, olk_error *error) {
    olk_comm *comm = job->comm;
    olk_world_count_job(1);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm->groups[OLK_AXIS_WORLD]);
    *agreed = ranks_agree_on_mesh(job);
    if (!*agreed) {
        job->options.tensor_ranks = job->options.pipeline_ranks = 1;
        lay_out_mesh(job, job->rank[OLK_AXIS_WORLD], job->ranks[OLK_AXIS_WORLD]);
    }
    split_world(job);
    for (int group = 0; group < OLK_GROUPS; group++)
        if (comm->groups[group] != MPI_COMM_NULL)
            MPI_Comm_set_errhandler(comm->groups[group], MPI_ERRORS_RETURN);
    olk_status status = olk_alarm_open(job, error);
    if (status == OLK_OK)
        status = open_host_channels(job, &comm->host, error);
    return status == OLK_OK ? open_host_channels(job, &comm->host_tensors, error) : status;
}

static olk_status find_place(const olk_job_options *options, int *rank, int *ranks, olk_error *error) {
    *rank = 0;
    *ranks = 1;
    if (options->device != OLK_DEVICE_META)
        return options->alone ? OLK_OK : olk_world_start(rank, ranks, error);
    *rank = options->meta_rank;
    *ranks = options->meta_ranks ? options->meta_ranks : 1;
    if (*rank < 0 || *rank >= *ranks)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "meta_rank %d is not one of %d meta_ranks", *rank,
                             *ranks);
    return OLK_OK;
}

olk_status olk_comm_open(olk_job *job, olk_error *error) {
    int rank, ranks;
    olk_status status = find_place(&job->options, &rank, &ranks, error);
    if (status != OLK_OK)
        return status;
    olk_comm *comm = job->comm = calloc(1, sizeof *comm);
    if (!comm)
        return olk_error_no_host_memory(error);
    for (int group = 0; group < OLK_GROUPS; group++)
        comm->groups[group] = MPI_COMM_NULL;
    comm->tensors = &comm->host_tensors;
    job->peers = &hooks;
    gethostname(job->host, sizeof job->host - 1);

    const olk_job_options asked = job->options;
    bool fits = lay_out_mesh(job, rank, ranks), agreed = true;
    if (ranks > 1 && asked.device != OLK_DEVICE_META &&
        (status = join_world(job, &agreed, error)) != OLK_OK) {
        free(comm);
        return status;
    }
    olk_call call = {.job = job, .origin = {.op = "olk_job_create"}};
    if (!fits)
        olk_fail(&call, OLK_ERROR_ARGUMENT, "%d tensor ranks times %d pipeline ranks do not divide %d ranks",
                 asked.tensor_ranks, asked.pipeline_ranks, ranks);
    if (!agreed)
        olk_fail(&call, OLK_ERROR_MISMATCH, "the ranks ask for different tensor_ranks or pipeline_ranks");
    return OLK_OK;
}

bool olk_comm_connect_device(const olk_call *call, const olk_channel_table *table) {
    olk_job *job = call->job;
    olk_channel_set *own = &job->comm->own;
    own->table = table;
    for (int i = 0; i < OLK_GROUPS && olk_ok(call); i++) {
        olk_axis group = group_order[i];
        if (job->ranks[group] == 1 || group == OLK_GROUP_HOST)
            continue;
        olk_channel_setup setup = {0};
        if (!is_whole_world(job, group)) {
            if (job->rank[group] == 0)
                olk_check(call, table->make_id(&job->device, setup.id));
            if (!olk_host_broadcast(call, group, setup.id, sizeof setup.id, 0))
                break;
        }
        olk_result begun = open_channel(job, own, group, &setup);
        olk_channel_wait(call, own, own->of_group[group], begun);
    }
    if (olk_ok(call))
        job->comm->tensors = own;
    return olk_ok(call);
}

static void close_host_channels(const olk_call *call, olk_channel_set *set) {
    olk_device *device = &call->job->device;
    for (int i = 0; i < set->count; i++)
        if (set->table->finish(device, set->distinct[i]) == OLK_PENDING)
            olk_wait_despite_error(call, olk_channel_done,
                                   &(olk_polled_channel){set->table, set->distinct[i]});
    if (set->count > 0)
        set->table->close(device, set->distinct, set->count, false);
}

void olk_comm_close(const olk_call *call) {
    static const olk_channel_set no_channels;
    olk_job *job = call->job;
    olk_comm *comm = job->comm;
    olk_channel_set *own = &comm->own;
    if (job->staging.finished)
        olk_synchronise(call);
    olk_host_barrier(call, OLK_AXIS_WORLD);
    comm->tensors = &no_channels;
    for (int i = 0; i < own->count && olk_ok(call); i++)
        olk_channel_wait(call, own, own->distinct[i], own->table->finish(&job->device, own->distinct[i]));
    olk_alarm_settle(job);

    if (own->count > 0)
        own->table->close(&job->device, own->distinct, own->count, job->failed);
    close_host_channels(call, &comm->host_tensors);
    close_host_channels(call, &comm->host);
    olk_queue_close(job);
    olk_alarm_close(job);
    if (comm->groups[OLK_AXIS_WORLD] != MPI_COMM_NULL)
        olk_world_count_job(-1);
    for (int group = 0; group < OLK_GROUPS; group++)
        if (comm->groups[group] != MPI_COMM_NULL)
            MPI_Comm_free(&comm->groups[group]);
    free(comm->host_buffer);
    free(comm);
    job->comm = NULL;
}
