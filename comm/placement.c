#include "comm/placement.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "comm/comm.h"
#include "runtime/quota.h"
#include "runtime/random.h"

#define MAX_THREADS 1024

static int count_marked(const int32_t cores[OLK_MAX_CPUS]) {
    int count = 0;
    for (int i = 0; i < OLK_MAX_CPUS; i++)
        count += cores[i] != 0;
    return count;
}

static int threads_asked_for(const olk_job *job) {
    const char *text = getenv("OMP_NUM_THREADS");
    long threads = job->options.threads ? job->options.threads : text ? strtol(text, NULL, 10) : 0;
    return threads < 0 ? 0 : threads > MAX_THREADS ? MAX_THREADS : (int)threads;
}

/* Every rank takes the warning of the lowest rank that has one. */
static void share_warning(const olk_call *call) {
    olk_job *job = call->job;
    int32_t speaker = job->info.warning[0] ? job->rank[OLK_AXIS_WORLD] : INT32_MAX;
    if (olk_host_reduce(call, OLK_AXIS_WORLD, &speaker, OLK_I32, 1, OLK_MIN) && speaker != INT32_MAX)
        olk_host_broadcast(call, OLK_AXIS_WORLD, job->info.warning, sizeof job->info.warning, speaker);
}

void olk_place_threads(const olk_call *call, const olk_topology *topology) {
    olk_job *job = call->job;
    int32_t *mine = olk_host_allocate(call, 2 * OLK_MAX_CPUS, sizeof *mine);
    if (!mine)
        return;
    int32_t *users = mine + OLK_MAX_CPUS;
    olk_topology_mark_bound(topology, mine);
    olk_topology_mark_bound(topology, users);
    olk_host_reduce(call, OLK_GROUP_HOST, users, OLK_I32, OLK_MAX_CPUS, OLK_SUM);

    double quota = fmax(1, olk_cpu_quota() / job->ranks[OLK_GROUP_HOST]);
    int asked = threads_asked_for(job);
    job->device.threads = job->info.threads = asked ? asked : (int)fmin(olk_share_cores(mine, users), quota);

    int cores = olk_topology_cores(topology), idle = cores - count_marked(users);
    if (count_marked(mine) == 1 && idle > 0 && asked != 1)
        snprintf(job->info.warning, sizeof job->info.warning,
                 "rank %d is bound to one core, while %d of its host's %d are idle; give mpirun --bind-to "
                 "none, or "
                 "srun --cpus-per-task",
                 job->rank[OLK_AXIS_WORLD], idle, cores);
    free(mine);
    share_warning(call);

    int32_t hosts = job->rank[OLK_GROUP_HOST] == 0;
    olk_host_reduce(call, OLK_AXIS_WORLD, &hosts, OLK_I32, 1, OLK_SUM);
    job->info.hosts = hosts;
}

/* The UUID tells apart the instances of a GPU that is partitioned, which share a PCI address. */
static uint64_t gpu_identity(const olk_device_info *info) {
    uint64_t halves[2];
    memcpy(halves, info->uuid, sizeof halves);
    return olk_key_with_text(olk_key_with_number(halves[0], halves[1]), info->pci);
}

static int count_equal(const uint64_t *values, int count, uint64_t wanted) {
    int equal = 0;
    for (int i = 0; i < count; i++)
        equal += values[i] == wanted;
    return equal;
}

/* Ranks that see the same GPUs share them out. Slurm's --gpus-per-task shows each rank its own. */
static int choose_gpu(const olk_call *call, const olk_topology *topology, int gpus, uint64_t *gathered) {
    olk_job *job = call->job;
    int ranks = job->ranks[OLK_GROUP_HOST];
    uint64_t view = 0, near = 0, *views = gathered, *nears = gathered + ranks;
    for (int gpu = 0; gpu < gpus; gpu++) {
        olk_device_info info;
        if (!OLK_DEVICE(call, describe, gpu, &info))
            return 0;
        view = olk_key_with_number(view, gpu_identity(&info));
        near |= (uint64_t)olk_topology_is_near(topology, info.pci) << gpu;
    }
    if (!olk_host_gather(call, OLK_GROUP_HOST, &view, views, sizeof view) ||
        !olk_host_gather(call, OLK_GROUP_HOST, &near, nears, sizeof near))
        return 0;
    int alike = 0;
    for (int rank = 0; rank < ranks; rank++)
        if (views[rank] == view)
            nears[alike++] = nears[rank];
    return olk_assign_gpu(nears, alike, gpus, count_equal(views, job->rank[OLK_GROUP_HOST], view));
}

/* NCCL refuses two ranks on one GPU unless each claims a host of its own, and then reaches them by sockets.
 */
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

static void check_sharing(const olk_call *call, int users, int gpus) {
    const olk_job *job = call->job;
    const char *allowed = getenv("OARLOCK_SHARE_GPU");
    int32_t most_users = users;
    if (users > 1 && !(allowed && strcmp(allowed, "1") == 0))
        olk_fail(call, OLK_ERROR_DEVICE,
                 "%d ranks would share the GPU at %s: this host has %d ranks, and this one sees %d GPUs. "
                 "Start one "
                 "rank for each GPU, or set OARLOCK_SHARE_GPU=1 for a slow test",
                 users, job->device_info.pci, job->ranks[OLK_GROUP_HOST], gpus);
    if (olk_host_reduce(call, OLK_AXIS_WORLD, &most_users, OLK_I32, 1, OLK_MAX) && most_users > 1)
        let_nccl_share_gpus(job);
}

int olk_place_gpu(const olk_call *call, const olk_topology *topology, int gpus) {
    olk_job *job = call->job;
    int ranks = job->ranks[OLK_GROUP_HOST], users = 1;
    uint64_t *gathered = olk_host_allocate(call, 2 * (size_t)ranks, sizeof *gathered);
    if (!gathered)
        return users;
    job->device.index = choose_gpu(call, topology, gpus < OLK_MAX_GPUS ? gpus : OLK_MAX_GPUS, gathered);
    if (OLK_DEVICE(call, describe, job->device.index, &job->device_info)) {
        uint64_t mine = gpu_identity(&job->device_info);
        if (olk_host_gather(call, OLK_GROUP_HOST, &mine, gathered, sizeof mine))
            users = count_equal(gathered, ranks, mine);
    }
    free(gathered);
    check_sharing(call, users, gpus);
    return users;
}
