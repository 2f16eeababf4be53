/* Assigns affinities to a host's ranks, and warns of those that will be slow. */
#include "runtime/hardware/affinity/assignment.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/arithmetic.h"
#include "runtime/core/error.h"
#include "runtime/core/sized.h"
#include "runtime/hardware/affinity/binding.h"
#include "runtime/hardware/cgroup.h"

#define MAX_RANKS 4096

size_t olk_seating_bytes(int ranks) {
    return sizeof(olk_seating) + (size_t)ranks * sizeof(olk_assignment);
}

void olk_warn(olk_seating *seating, olk_warning_kind kind, const char *format, ...) {
    if (seating->warnings[kind][0])
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(seating->warnings[kind], sizeof seating->warnings[kind], format, arguments);
    va_end(arguments);
}

void olk_warn_of_mixed_gpus(olk_seating *seating, int rank, const char *its_gpu, const char *first_gpu) {
    olk_warn(
        seating, OLK_WARN_MIXED_GPUS,
        "rank %d has a %.48s and rank 0 a %.48s, so the slower sets the pace; choose identical GPUs with "
        "CUDA_VISIBLE_DEVICES, or sbatch --constraint",
        rank, its_gpu, first_gpu);
}

const olk_cpu_set *olk_cpus_near(const olk_topology *topology, const char *gpu) {
    const olk_pci_device *device = olk_topology_device(topology, olk_topology_find(topology, gpu));
    return device ? &device->cpus : &topology->info.cpus;
}

static void warn_of_one_core(const olk_topology *topology, const olk_affinity_request *requests,
                             olk_seating *seating) {
    olk_cpu_set busy = {0};
    for (int rank = 0; rank < seating->count; rank++)
        olk_cpu_set_include(&busy, &requests[rank].cpus);
    busy = olk_cores_of(topology, &busy);
    int idle = topology->info.cores - olk_cpu_set_count(&busy);
    for (int rank = 0; rank < seating->count && idle > 0; rank++) {
        olk_cpu_set given = olk_cores_of(topology, &requests[rank].cpus);
        if (olk_cpu_set_count(&given) == 1 && requests[rank].threads != 1 && !requests[rank].was_narrowed &&
            !requests[rank].other_processes)
            olk_warn(
                seating, OLK_WARN_ONE_CORE,
                "rank %d is bound to one core, while %d of its host's %d are idle; give mpirun --bind-to "
                "none, or srun --cpus-per-task",
                requests[rank].rank, idle, topology->info.cores);
    }
}

static bool sees(const olk_affinity_request *request, uint64_t identity) {
    for (int i = 0; i < request->gpu_count; i++)
        if (request->gpus[i].identity == identity)
            return true;
    return false;
}

static void warn_of_gpu(const olk_topology *topology, const olk_affinity_request *requests, int rank,
                        olk_seating *seating) {
    const olk_assignment *assignment = &seating->assignments[rank];
    const olk_seat *seat = &assignment->seat;
    if (assignment->gpu_users > 1)
        olk_warn(
            seating, OLK_WARN_SHARED_GPU,
            "%d ranks, such as rank %d, share the GPU at %s: their host has %d ranks, and that one sees %d "
            "GPU%s; start one rank for each, with mpirun --map-by ppr:N:node or srun --ntasks-per-node",
            assignment->gpu_users, seat->rank, seat->gpu, seating->count, requests[rank].gpu_count,
            requests[rank].gpu_count == 1 ? "" : "s");
    else if (assignment->bus_users > 1)
        olk_warn(seating, OLK_WARN_SHARED_GPU,
                 "%d ranks, such as rank %d, use MIG slices of the GPU at %s, which NCCL takes for one GPU; "
                 "start one rank for each whole GPU",
                 assignment->bus_users, seat->rank, seat->gpu);
    const olk_cpu_set *near = olk_cpus_near(topology, seat->gpu);
    if (!olk_cpu_sets_meet(near, &seat->cpus))
        olk_warn(
            seating, OLK_WARN_FAR_GPU, "rank %d runs on cores far from its GPU at %s; %s", seat->rank,
            seat->gpu,
            olk_cpu_set_count(near) > 0 && !olk_cpu_sets_meet(near, &seat->given)
                ? "give mpirun --bind-to none, or srun --cpu-bind=none"
                : "too few near it are allocated: give sbatch --gres-flags=enforce-binding or --exclusive");
    /* With the settings that launchers make, a GPU that is hidden from any rank is hidden from the next rank
     * too, so only that one is checked. */
    int next = (rank + 1) % seating->count;
    if (requests[next].gpu_count > 0 && !requests[next].chose_gpu &&
        !sees(&requests[next], requests[rank].gpus[assignment->gpu].identity) &&
        strcmp(seat->gpu, seating->assignments[next].seat.gpu) != 0)
        olk_warn(
            seating, OLK_WARN_HIDDEN_GPUS,
            "rank %d cannot see the GPU of rank %d on its host, which can keep NCCL from copying between "
            "them; give Slurm --gpus-per-node, not --gpus-per-task, and all ranks one CUDA_VISIBLE_DEVICES",
            requests[next].rank, seat->rank);
}

bool olk_assign_affinities(const olk_topology *topology, olk_affinity_request *requests, int ranks,
                           olk_seating *seating) {
    seating->count = ranks;
    memcpy(seating->processor, topology->info.processor, sizeof seating->processor);
    for (int rank = 0; rank < ranks; rank++) {
        olk_affinity_request *request = &requests[rank];
        olk_cpu_set_restrict(&request->cpus, &topology->info.cpus);
        if (olk_cpu_set_count(&request->cpus) == 0)
            request->cpus = topology->info.cpus;
        int fair = topology->info.cores / (ranks + request->other_processes);
        if (request->other_processes > 0 && fair < request->most_threads)
            request->most_threads = (int)olk_max_i64(fair, 1);
        seating->assignments[rank].binds = topology->is_this_host && !request->keeps_binding;
        seating->assignments[rank].seat =
            (olk_seat){.rank = request->rank, .tensor_group = request->tensor_group, .given = request->cpus};
    }
    if (!olk_assign_gpus(topology, requests, seating) || !olk_assign_cores(topology, requests, seating))
        return false;
    olk_assign_nics(topology, seating);
    warn_of_one_core(topology, requests, seating);
    for (int rank = 0; rank < ranks; rank++)
        if (seating->assignments[rank].gpu >= 0)
            warn_of_gpu(topology, requests, rank, seating);
    return true;
}

static olk_status check_options(olk_seating_options *options, olk_error *error) {
    if (options->ranks == 0)
        options->ranks = 1;
    if (options->tensor_ranks == 0)
        options->tensor_ranks = 1;
    if (options->ranks < 0 || options->ranks > MAX_RANKS || options->threads < 0)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "ranks (%d) must be from 1 to %d, and threads (%d) from 0", options->ranks,
                             MAX_RANKS, options->threads);
    if (options->tensor_ranks < 0 || options->ranks % options->tensor_ranks != 0)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "%d tensor-parallel ranks do not divide the host's %d ranks",
                             options->tensor_ranks, options->ranks);
    return OLK_OK;
}

static void compare_gpus(const olk_topology *topology, olk_seating *seating) {
    const olk_pci_device *first = NULL;
    for (int rank = 0; rank < seating->count; rank++) {
        const olk_pci_device *gpu =
            olk_topology_device(topology, olk_topology_find(topology, seating->assignments[rank].seat.gpu));
        if (!first)
            first = gpu;
        if (gpu && strcmp(gpu->name, first->name) != 0)
            olk_warn_of_mixed_gpus(seating, rank, gpu->name, first->name);
    }
}

static bool assign_identical_ranks(const olk_topology *topology, const olk_seating_options *options,
                                   olk_affinity_request *requests, olk_seating *seating) {
    olk_seen_gpu gpus[OLK_MAX_GPUS];
    olk_affinity_request request = {.threads = options->threads, .cpus = topology->info.cpus, .gpus = gpus};
    if (!options->without_gpus)
        request.gpu_count = olk_list_visible_gpus(topology, options->visible_gpus, gpus, seating);
    if (topology->is_this_host) {
        request.cpus = olk_given_cpus();
        request.threads = olk_threads_asked_for(options->threads);
        request.most_threads = olk_threads_in_quota(options->ranks);
        request.keeps_binding = olk_user_keeps_binding();
    }
    for (int rank = 0; rank < options->ranks; rank++) {
        requests[rank] = request;
        requests[rank].rank = rank;
        requests[rank].tensor_group = rank / options->tensor_ranks;
    }
    if (!olk_assign_affinities(topology, requests, options->ranks, seating))
        return false;
    compare_gpus(topology, seating);
    return true;
}

olk_seating *olk_seating_create(const olk_topology *topology, const olk_seating_options *options,
                                olk_error *error) {
    olk_seating_options asked = OLK_SEATING_OPTIONS_INIT;
    if (!topology) {
        olk_error_set(error, OLK_ERROR_ARGUMENT, "the topology is NULL");
        return NULL;
    }
    if (olk_sized_read(&asked, options, error) != OLK_OK || check_options(&asked, error) != OLK_OK)
        return NULL;
    olk_seating *seating = calloc(1, olk_seating_bytes(asked.ranks));
    olk_affinity_request *requests = calloc((size_t)asked.ranks, sizeof *requests);
    if (!seating || !requests || !assign_identical_ranks(topology, &asked, requests, seating)) {
        olk_error_no_host_memory(error);
        free(seating);
        seating = NULL;
    }
    free(requests);
    return seating;
}

void olk_seating_destroy(olk_seating *seating) {
    free(seating);
}

const olk_seat *olk_seating_seat(const olk_seating *seating, int index) {
    return seating && index >= 0 && index < seating->count ? &seating->assignments[index].seat : NULL;
}

const char *olk_seating_warning(const olk_seating *seating, int index) {
    for (int kind = 0; seating && index >= 0 && kind < OLK_WARNING_KINDS; kind++) {
        if (!seating->warnings[kind][0])
            continue;
        if (index == 0)
            return seating->warnings[kind];
        index--;
    }
    return NULL;
}
