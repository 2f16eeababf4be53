/* Gathers what each of a host's ranks has, computes their affinities on its first rank, and applies them. */
#include "comm/affinity.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "comm/comm.h"
#include "comm/embedded.h"
#include "runtime/core/arithmetic.h"
#include "runtime/hardware/affinity/binding.h"
#include "runtime/hardware/cgroup.h"
#include "runtime/tensor/random.h"

static olk_affinity_request my_request(const olk_job *job, const olk_job_options *options,
                                       const olk_gpu_view *gpus) {
    bool keeps_binding = options->keep_binding || options->alone || job->embedded || olk_user_keeps_binding();
    olk_cpu_set given = olk_given_cpus(), cpus = keeps_binding ? olk_current_cpus() : given;
    int neighbours = olk_host_neighbours(job).count;
    return (olk_affinity_request){
        .rank = job->rank[OLK_AXIS_WORLD],
        .tensor_group = job->rank[OLK_AXIS_PIPELINE] * job->ranks[OLK_AXIS_DATA] + job->rank[OLK_AXIS_DATA],
        .threads = olk_threads_asked_for(options->threads),
        .most_threads = olk_threads_in_quota(neighbours),
        .other_processes = neighbours - job->ranks[OLK_GROUP_HOST],
        .chose_gpu = gpus->is_chosen,
        .keeps_binding = keeps_binding,
        .was_narrowed = !olk_cpu_sets_equal(&cpus, &given),
        .cpus = cpus,
        .gpu_count = (int)olk_min_i64(gpus->count, OLK_MAX_GPUS),
    };
}

/* The UUID tells apart the MIG instances of a GPU, which share a PCI address. */
static uint64_t gpu_identity(const olk_device_info *info) {
    uint64_t halves[2];
    memcpy(halves, info->uuid, sizeof halves);
    return olk_key_with_text(olk_key_with_number(halves[0], halves[1]), info->pci);
}

static bool describe_gpu(const olk_call *call, const olk_gpu_view *gpus, int gpu, olk_device_info *info) {
    return olk_ok(call) &&
           olk_check(call, gpus->table->describe(&call->job->device, gpus->first + gpu, info));
}

/* All-gathers the GPUs that each of the host's ranks sees, and points each request at its part. The caller
 * frees the result. */
static olk_seen_gpu *gather_gpus(const olk_call *call, const olk_gpu_view *gpus,
                                 olk_affinity_request *requests) {
    const olk_job *job = call->job;
    int ranks = job->ranks[OLK_GROUP_HOST], most = 0;
    for (int rank = 0; rank < ranks; rank++)
        most = (int)olk_max_i64(most, requests[rank].gpu_count);
    olk_seen_gpu mine[OLK_MAX_GPUS] = {0};
    olk_seen_gpu *all = most ? olk_host_allocate(call, (size_t)ranks * most, sizeof *all) : NULL;
    if (!all)
        return NULL;
    olk_device_info info;
    for (int gpu = 0; gpu < gpus->count && gpu < most && describe_gpu(call, gpus, gpu, &info); gpu++) {
        mine[gpu].identity = gpu_identity(&info);
        snprintf(mine[gpu].pci, sizeof mine[gpu].pci, "%s", info.pci);
    }
    olk_host_gather(call, OLK_GROUP_HOST, mine, all, (size_t)most * sizeof *mine);
    for (int rank = 0; rank < ranks; rank++)
        requests[rank].gpus = all + (size_t)rank * most;
    return all;
}

static void assign_host(const olk_call *call, olk_affinity_request *requests, olk_seating *seating) {
    int ranks = call->job->ranks[OLK_GROUP_HOST];
    olk_cpu_set requested = {0};
    for (int rank = 0; rank < ranks; rank++)
        olk_cpu_set_include(&requested, &requests[rank].cpus);
    olk_error error;
    /* NVML is slow to start, and matters only where there are links to choose among. */
    bool with_nvml = ranks > 1 && requests[0].gpu_count > 2;
    olk_topology *topology = olk_topology_read(NULL, with_nvml, &requested, &error);
    if (!topology) {
        olk_fail_with(call, &error);
        return;
    }
    /* If hwloc's environment variables describe another machine, this host's bindings mean nothing there. */
    for (int rank = 0; rank < ranks && !topology->is_this_host; rank++)
        requests[rank].cpus = topology->info.cpus;
    if (!olk_assign_affinities(topology, requests, ranks, seating)) {
        olk_error_no_host_memory(&error);
        olk_fail_with(call, &error);
    }
    olk_topology_close(topology);
}

static void warn_of_split_group(const olk_job *job, olk_seating *seating) {
    const olk_seat *mine = &seating->assignments[job->rank[OLK_GROUP_HOST]].seat;
    int here = 0, size = job->ranks[OLK_AXIS_TENSOR];
    for (int i = 0; i < seating->count; i++)
        if (seating->assignments[i].seat.tensor_group == mine->tensor_group)
            here++;
    if (here < size)
        olk_warn(seating, OLK_WARN_SPLIT_GROUP,
                 "the tensor-parallel group of rank %d spans hosts, since its host has %d rank%s; choose a "
                 "tensor-parallel size that divides every host's ranks, or start a multiple of %d on each "
                 "with mpirun "
                 "--map-by ppr:N:node or srun --ntasks-per-node",
                 mine->rank, seating->count, seating->count == 1 ? "" : "s", size);
}

/* Lists the libraries and their versions, separated by commas. */
static void name_libraries(const olk_gpu_view *gpus, char *text, size_t size) {
    char mpi[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(mpi, &length);
    snprintf(text, size, "Oarlock %s, %.*s, %s", olk_version(), (int)strcspn(mpi, ",\n"), mpi,
             gpus->libraries);
}

static void warn_of_mixed_libraries(olk_seating *seating, int rank, const char *mine, const char *first) {
    size_t start = 0;
    for (size_t i = 0; mine[i] && mine[i] == first[i]; i++)
        if (mine[i] == ',')
            start = i + 2;
    olk_warn(seating, OLK_WARN_MIXED_LIBRARIES,
             "rank %d has %.*s, but rank 0 has %.*s; give all ranks the same with mpirun -x LD_LIBRARY_PATH, "
             "or leave the host out with sbatch --exclude",
             rank, (int)strcspn(mine + start, ","), mine + start, (int)strcspn(first + start, ","),
             first + start);
}

static void warn_of_mixed_ranks(const olk_call *call, const olk_gpu_view *gpus, olk_seating *seating) {
    const olk_assignment *assignment = &seating->assignments[call->job->rank[OLK_GROUP_HOST]];
    struct {
        char gpu[128], libraries[384];
    } mine = {0}, first;
    olk_device_info info;
    if (assignment->gpu >= 0 && describe_gpu(call, gpus, assignment->gpu, &info))
        snprintf(mine.gpu, sizeof mine.gpu, "%s", info.name);
    name_libraries(gpus, mine.libraries, sizeof mine.libraries);
    first = mine;
    if (!olk_host_broadcast(call, OLK_AXIS_WORLD, &first, sizeof first, 0))
        return;
    if (strcmp(mine.gpu, first.gpu) != 0)
        olk_warn_of_mixed_gpus(seating, assignment->seat.rank, mine.gpu, first.gpu);
    if (strcmp(mine.libraries, first.libraries) != 0)
        warn_of_mixed_libraries(seating, assignment->seat.rank, mine.libraries, first.libraries);
}

/* For each kind of warning, every rank takes the text of the lowest rank that has one. */
static void share_warnings(const olk_call *call, olk_seating *seating) {
    int32_t sources[OLK_WARNING_KINDS];
    for (int kind = 0; kind < OLK_WARNING_KINDS; kind++)
        sources[kind] = seating->warnings[kind][0] ? call->job->rank[OLK_AXIS_WORLD] : INT32_MAX;
    olk_host_reduce(call, OLK_AXIS_WORLD, sources, OLK_I32, OLK_WARNING_KINDS, OLK_MIN);
    for (int kind = 0; kind < OLK_WARNING_KINDS; kind++)
        if (sources[kind] != INT32_MAX)
            olk_host_broadcast(call, OLK_AXIS_WORLD, seating->warnings[kind], sizeof seating->warnings[kind],
                               sources[kind]);
}

olk_seating *olk_compute_affinities(const olk_call *call, const olk_job_options *options,
                                    const olk_gpu_view *gpus) {
    const olk_job *job = call->job;
    int ranks = job->ranks[OLK_GROUP_HOST];
    olk_affinity_request mine = my_request(job, options, gpus);
    olk_affinity_request *requests = olk_host_allocate(call, (size_t)ranks, sizeof *requests);
    olk_seating *seating = olk_host_allocate(call, 1, olk_seating_bytes(ranks));
    if (requests && seating && olk_host_gather(call, OLK_GROUP_HOST, &mine, requests, sizeof mine)) {
        olk_seen_gpu *seen = gather_gpus(call, gpus, requests);
        if (olk_ok(call) && job->rank[OLK_GROUP_HOST] == 0)
            assign_host(call, requests, seating);
        free(seen);
    }
    free(requests);
    if (seating && olk_host_broadcast(call, OLK_GROUP_HOST, seating, olk_seating_bytes(ranks), 0)) {
        warn_of_split_group(job, seating);
        if (job->ranks[OLK_AXIS_WORLD] > 1)
            warn_of_mixed_ranks(call, gpus, seating);
        share_warnings(call, seating);
    }
    if (olk_ok(call))
        return seating;
    free(seating);
    return NULL;
}

/* NCCL refuses two ranks on one GPU unless each claims to be on a host of its own. It then connects them by
 * sockets. */
static void let_nccl_share_gpus(const olk_job *job) {
    char host_id[96];
    snprintf(host_id, sizeof host_id, "%s-rank%d", job->host, job->rank[OLK_AXIS_WORLD]);
    setenv("NCCL_HOSTID", host_id, 1);
    setenv("NCCL_MNNVL_ENABLE", "0", 0);
    setenv("NCCL_NVLS_ENABLE", "0", 0);
    if (job->info.hosts == 1) {
        setenv("NCCL_NET", "Socket", 0);
        setenv("NCCL_SOCKET_IFNAME", "lo", 0);
        setenv("NCCL_IB_DISABLE", "1", 0);
    }
}

static void check_sharing(const olk_call *call, const olk_assignment *assignment, int gpus) {
    const olk_job *job = call->job;
    const char *setting = getenv("OARLOCK_SHARE_GPU");
    bool allowed = setting && strcmp(setting, "1") == 0;
    if (!allowed && assignment->gpu_users > 1)
        olk_fail(call, OLK_ERROR_DEVICE,
                 "%d ranks would share the GPU at %s: this host has %d ranks, and this one sees %d GPUs. "
                 "Start one rank for each GPU%s, or set OARLOCK_SHARE_GPU=1 for a slow test",
                 assignment->gpu_users, assignment->seat.gpu, job->ranks[OLK_GROUP_HOST], gpus,
                 job->embedded ? " and give each its own in any cudaSetDevice" : "");
    else if (!allowed && assignment->bus_users > 1)
        olk_fail(call, OLK_ERROR_DEVICE,
                 "%d ranks would use MIG slices of the GPU at %s, which NCCL takes for one GPU and refuses. "
                 "Start one rank for each whole GPU, or set OARLOCK_SHARE_GPU=1 for a slow test",
                 assignment->bus_users, assignment->seat.gpu);
    if (!olk_host_barrier(call, OLK_AXIS_WORLD))
        return;
    if (job->seating->warnings[OLK_WARN_SHARED_GPU][0] && !job->embedded)
        let_nccl_share_gpus(job);
}

/* Kernels' scratch memory depends on the thread count, so meta assumes the threads that a cpu job of one rank
 * would have. */
static void choose_threads_on_meta(olk_job *job) {
    int threads = olk_threads_asked_for(job->options.threads);
    if (threads == 0) {
        olk_cpu_set cpus = olk_given_cpus();
        int cores = olk_count_cores(&cpus), quota = olk_threads_in_quota(1);
        threads = (int)olk_clamp(cores, 1, quota);
    }
    job->device.threads = job->info.threads = threads;
    job->info.hosts = 1;
}

static void bind_process(const olk_call *call, const olk_seat *seat) {
    olk_job *job = call->job;
    olk_cpu_set now = olk_current_cpus();
    bool is_bound_already = olk_cpu_sets_equal(&now, &seat->cpus) && olk_cpu_sets_equal(&now, &seat->given);
    if (is_bound_already)
        return;
    job->binding = olk_bind(&seat->cpus);
    if (job->binding)
        return;
    olk_error error;
    olk_error_no_host_memory(&error);
    olk_fail_with(call, &error);
}

static olk_gpu_view narrowed_if_embedded(const olk_call *call, olk_gpu_view gpus) {
    int chosen = olk_embedded_choose_gpu(call, gpus.table, gpus.count);
    if (chosen >= 0) {
        gpus.is_chosen = true;
        gpus.first = chosen;
        gpus.count = 1;
    }
    return gpus;
}

int olk_apply_affinity(const olk_call *call, const olk_gpu_view *seen) {
    olk_job *job = call->job;
    const olk_gpu_view gpus = narrowed_if_embedded(call, *seen);
    if (job->info.device == OLK_DEVICE_META)
        choose_threads_on_meta(job);
    else
        job->seating = olk_compute_affinities(call, &job->options, &gpus);
    if (!job->seating)
        return 1;
    const olk_assignment *assignment = &job->seating->assignments[job->rank[OLK_GROUP_HOST]];
    const char *warning = olk_seating_warning(job->seating, 0);
    snprintf(job->info.warning, sizeof job->info.warning, "%s", warning ? warning : "");
    job->device.threads = job->info.threads = assignment->seat.threads;
    int32_t hosts = job->rank[OLK_GROUP_HOST] == 0 ? 1 : 0;
    olk_host_reduce(call, OLK_AXIS_WORLD, &hosts, OLK_I32, 1, OLK_SUM);
    job->info.hosts = hosts;
    if (assignment->binds)
        bind_process(call, &assignment->seat);
    if (assignment->gpu < 0)
        return olk_host_neighbours(job).count;
    job->device.index = gpus.first + assignment->gpu;
    check_sharing(call, assignment, seen->count);
    return assignment->gpu_users;
}

void olk_release_affinity(olk_job *job) {
    olk_unbind(job->binding);
    free(job->seating);
    job->binding = NULL;
    job->seating = NULL;
}

const olk_seating *olk_job_seating(const olk_job *job) {
    return job ? job->seating : NULL;
}
