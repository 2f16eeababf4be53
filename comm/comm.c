/* Opens a job's communication, resets it after an error, and closes it.
 *
 * MPI creates communicators with blocking collectives, so all are created at the very start, before anything
 * that might fail on one rank and keep it from arriving. Recovery drains them, and never creates new ones. */
#include "comm/comm.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "comm/mpi/host_channel.h"
#include "comm/peers.h"
#include "comm/process/lifeline.h"
#include "comm/process/process_watch.h"
#include "comm/process/shutdown.h"
#include "comm/world.h"
#include "runtime/core/error.h"
#include "runtime/core/wait.h"

/* The world comes first, since other groups may share its channel. */
static const olk_axis group_order[OLK_GROUPS] = {OLK_AXIS_WORLD, OLK_AXIS_DATA, OLK_AXIS_TENSOR,
                                                 OLK_AXIS_PIPELINE, OLK_GROUP_HOST};

static bool shares_channel(const olk_job *job, olk_axis group) {
    return group != OLK_AXIS_WORLD && olk_is_whole_world(job, group);
}

/* Begins to open the group's channel, or lets it share the world's. */
static olk_result open_channel(olk_job *job, olk_channel_set *set, olk_axis group, olk_channel_setup *setup) {
    if (shares_channel(job, group)) {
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

/* A rank that lacks a channel could not even drain the others, so a failure here is fatal. */
static void open_host_channels(const olk_call *call, olk_channel_set *set) {
    olk_job *job = call->job;
    set->table = &olk_host_channels;
    for (int i = 0; i < OLK_GROUPS && !job->error.fatal; i++) {
        if (job->ranks[group_order[i]] == 1)
            continue;
        if (open_channel(job, set, group_order[i], &(olk_channel_setup){0}) == OLK_FAILED) {
            job->device.error.sticky = true;
            olk_check(call, OLK_FAILED);
        }
    }
}

typedef struct arrival {
    MPI_Request request;
    double polled_at, silence, timeout;
    int arrived;
} arrival;

static olk_result all_arrived(olk_job *job, void *context) {
    (void)job;
    arrival *waiting = context;
    MPI_Test(&waiting->request, &waiting->arrived, MPI_STATUS_IGNORE);
    if (olk_lifeline_busy_at() > waiting->polled_at)
        waiting->silence = 0;
    waiting->silence += olk_seconds_awake(&waiting->polled_at);
    return waiting->arrived || waiting->silence > waiting->timeout ? OLK_DONE : OLK_PENDING;
}

/* Creates the monitor's communicator. This is the one wait that the monitor cannot watch, so it keeps its own
 * timeout. */
static olk_status create_monitor_comm(const olk_call *call, MPI_Comm parent, MPI_Comm *first,
                                      olk_error *error) {
    double timeout = olk_timeouts_of(call->job).silence;
    arrival waiting = {.polled_at = olk_now(), .timeout = timeout};
    olk_shutdown_count_job(1);
    if (OLK_MPI(&call->job->device, MPI_Comm_idup, parent, first, &waiting.request) == OLK_FAILED)
        return olk_error_set(error, OLK_ERROR_BACKEND, "%s", call->job->device.error.text);
    olk_wait(call, all_arrived, &waiting);
    if (!waiting.arrived)
        return olk_error_set(error, OLK_ERROR_TIMEOUT,
                             "after %g s, some ranks have still not called olk_job_create", timeout);
    MPI_Comm_set_errhandler(*first, MPI_ERRORS_RETURN);
    return OLK_OK;
}

static olk_status start_monitor(const olk_call *call, MPI_Comm parent, olk_error *error) {
    olk_job *job = call->job;
    olk_comm *comm = job->comm;
    MPI_Comm monitor_comm = MPI_COMM_NULL;
    if (job->ranks[OLK_AXIS_WORLD] > 1 && create_monitor_comm(call, parent, &monitor_comm, error) != OLK_OK)
        return error->kind;
    comm->host_members = calloc((size_t)job->ranks[OLK_AXIS_WORLD], sizeof *comm->host_members);
    comm->mesh_members = calloc((size_t)job->ranks[OLK_AXIS_WORLD], sizeof *comm->mesh_members);
    if (!comm->host_members || !comm->mesh_members || !olk_signatures_open(job))
        return olk_error_no_host_memory(error);
    comm->monitor = olk_monitor_create(job);
    if (!comm->monitor)
        return olk_error_no_host_memory(error);
    int code = olk_monitor_start(comm->monitor, monitor_comm);
    if (code != 0)
        return olk_error_set(error, OLK_ERROR_BACKEND, "cannot start the monitor's threads: %s",
                             strerror(code));
    olk_process_count_monitor(1);
    return OLK_OK;
}

static void join_world(const olk_call *call, MPI_Comm parent) {
    olk_comm *comm = call->job->comm;
    olk_watch_call(call, OLK_WAITING);
    olk_world_guard_job(call->job);
    MPI_Comm_dup(parent, &comm->groups[OLK_AXIS_WORLD]);
    bool agreed = olk_mesh_split(call->job);
    for (int group = 0; group < OLK_GROUPS; group++)
        if (comm->groups[group] != MPI_COMM_NULL)
            MPI_Comm_set_errhandler(comm->groups[group], MPI_ERRORS_RETURN);
    MPI_Comm_dup(comm->groups[OLK_AXIS_WORLD], &comm->signatures.comm);
    open_host_channels(call, &comm->host);
    open_host_channels(call, &comm->host_tensors);
    olk_watch_call(call, OLK_WORKING);
    if (!agreed)
        olk_fail(call, OLK_ERROR_MISMATCH, "the ranks ask for different tensor_ranks or pipeline_ranks");
}

static olk_status find_rank(const olk_job_options *options, MPI_Comm callers, int *rank, int *ranks,
                            olk_error *error) {
    *rank = 0;
    *ranks = 1;
    if (callers != MPI_COMM_NULL) {
        MPI_Comm_rank(callers, rank);
        MPI_Comm_size(callers, ranks);
        return OLK_OK;
    }
    if (options->device != OLK_DEVICE_META && options->alone)
        return OLK_OK;
    if (options->device != OLK_DEVICE_META) {
        olk_process_watch_follow(options->timeout);
        return olk_world_start(rank, ranks, error);
    }
    *rank = options->meta_rank;
    *ranks = options->meta_ranks ? options->meta_ranks : 1;
    if (*rank < 0 || *rank >= *ranks)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "meta_rank %d is not one of %d meta_ranks", *rank,
                             *ranks);
    return OLK_OK;
}

olk_status olk_comm_open(olk_job *job, MPI_Comm callers, olk_error *error) {
    int rank, ranks;
    olk_status status = find_rank(&job->options, callers, &rank, &ranks, error);
    if (status != OLK_OK)
        return status;
    olk_comm *comm = job->comm = calloc(1, sizeof *comm);
    if (!comm)
        return olk_error_no_host_memory(error);
    for (int group = 0; group < OLK_GROUPS; group++)
        comm->groups[group] = MPI_COMM_NULL;
    comm->signatures.comm = MPI_COMM_NULL;
    job->peers = &olk_peers;
    gethostname(job->host, sizeof job->host - 1);

    const olk_job_options asked = job->options;
    bool fits = olk_mesh_init(job, rank, ranks);
    olk_call call = {.job = job, .origin = {.op = "olk_job_create"}};
    if (asked.device != OLK_DEVICE_META) {
        MPI_Comm parent = job->embedded ? callers : MPI_COMM_WORLD;
        status = start_monitor(&call, parent, error);
        if (status != OLK_OK) {
            error->fatal = true;
            olk_error_locate(error, &call.origin, -1, job->host, 0);
            return status;
        }
        if (ranks > 1)
            join_world(&call, parent);
    }
    if (!fits)
        olk_mesh_reject_options(&call, &asked);
    return OLK_OK;
}

bool olk_comm_open_device_channels(const olk_call *call) {
    olk_job *job = call->job;
    olk_channel_set *channels = &job->comm->device;
    for (int i = 0; channels->table && i < OLK_GROUPS && olk_ok(call); i++) {
        olk_axis group = group_order[i];
        if (job->ranks[group] == 1 || group == OLK_GROUP_HOST)
            continue;
        olk_channel_setup setup = {0};
        if (!shares_channel(job, group)) {
            if (job->rank[group] == 0)
                olk_check(call, channels->table->make_id(&job->device, setup.id));
            if (!olk_host_broadcast(call, group, setup.id, sizeof setup.id, 0))
                break;
        }
        olk_watch_call(call, OLK_WAITING);
        olk_result begun = open_channel(job, channels, group, &setup);
        olk_channel_wait(call, channels, channels->of_group[group], begun);
        olk_watch_call(call, OLK_WORKING);
    }
    job->comm->device_connected = olk_ok(call);
    return job->comm->device_connected;
}

void olk_comm_disconnect_device(const olk_call *call) {
    olk_job *job = call->job;
    olk_channel_set *channels = &job->comm->device;
    job->comm->device_connected = false;
    if (channels->count == 0)
        return;
    for (int i = 0; i < channels->count && olk_ok(call); i++)
        olk_channel_wait(call, channels, channels->distinct[i],
                         channels->table->finish(&job->device, channels->distinct[i]));
    /* If a rank aborted its channels before the error was agreed, its peers could raise errors of their
     * own. */
    bool finished = olk_host_barrier(call, OLK_AXIS_WORLD);
    if (!finished && olk_agreed_error_is_fatal(job))
        return;
    olk_watch_call(call, OLK_WAITING);
    bool abandon = !finished;
    channels->table->close(&job->device, channels->distinct, channels->count, abandon);
    olk_watch_call(call, OLK_WORKING);
    *channels = (olk_channel_set){.table = channels->table};
}

static bool drain_channels(const olk_call *call, const olk_channel_set *set) {
    for (int i = 0; i < set->count; i++) {
        set->table->finish(&call->job->device, set->distinct[i]);
        if (!olk_wait_despite_error(call, olk_channel_done,
                                    &(olk_polled_channel){set->table, set->distinct[i]}))
            return false;
    }
    return true;
}

static bool drain_all(const olk_call *call) {
    olk_comm *comm = call->job->comm;
    return drain_channels(call, &comm->host_tensors) && drain_channels(call, &comm->host) &&
           olk_signatures_reset(call);
}

bool olk_comm_reset(const olk_call *call) {
    olk_job *job = call->job;
    olk_comm_disconnect_device(call);
    /* The drain is a barrier, so whoever raises the next error will find every monitor in the new
     * generation. */
    if (job->comm->monitor)
        olk_monitor_next_generation(job->comm->monitor);
    if (job->error.fatal || !drain_all(call))
        return false;
    if (job->error.fatal) /* one may have arrived as the drain ended */
        return false;
    olk_queue_clear(job);
    job->failed = job->error_agreed = false;
    job->error = (olk_error){0};
    return true;
}

static olk_result monitor_stopped(olk_job *job, void *monitor) {
    (void)job;
    return olk_monitor_stopped(monitor) ? OLK_DONE : OLK_PENDING;
}

static void free_communicators(olk_job *job) {
    olk_comm *comm = job->comm;
    /* The monitor has stopped, and can no longer find a rank that hangs here. */
    olk_process_enter_mpi("MPI_Comm_free");
    if (comm->monitor) {
        olk_world_unguard_job(job);
        olk_monitor_destroy(comm->monitor);
        olk_process_count_monitor(-1);
    }
    const bool abandon = false; /* they have been drained */
    olk_host_channels.close(&job->device, comm->host_tensors.distinct, comm->host_tensors.count, abandon);
    olk_host_channels.close(&job->device, comm->host.distinct, comm->host.count, abandon);
    olk_signatures_close(job);
    if (comm->groups[OLK_AXIS_WORLD] != MPI_COMM_NULL)
        olk_shutdown_count_job(-1);
    for (int group = 0; group < OLK_GROUPS; group++)
        if (comm->groups[group] != MPI_COMM_NULL)
            MPI_Comm_free(&comm->groups[group]);
    olk_process_leave_mpi();
}

bool olk_comm_close(const olk_call *call) {
    olk_job *job = call->job;
    olk_comm *comm = job->comm;
    if (!drain_all(call))
        return false;
    if (comm->monitor) {
        olk_monitor_stop(comm->monitor);
        if (!olk_wait_despite_error(call, monitor_stopped, comm->monitor))
            return false;
    }
    free_communicators(job);
    free(comm->host_members);
    free(comm->mesh_members);
    free(comm->host_buffer);
    free(comm);
    job->comm = NULL;
    return true;
}
