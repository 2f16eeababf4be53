/* Divides a host's cores among its ranks. Ranks that want the same cores form a group, and split all that the
 * group gets. No core is held back, so a small job is never pinned to the first few cores, where another
 * small job would be pinned too. */
#include <stdlib.h>

#include "runtime/core/arithmetic.h"
#include "runtime/hardware/affinity/assignment.h"

/* This is added to a sum of fractions, so that three thirds round down to one. */
#define SLACK 1e-6

/* One rank's cores. These sets hold cores, not CPUs. */
typedef struct core_demand {
    olk_cpu_set given, wanted, taken;
    int group;    /* the first rank that wants the same cores, which leads the group */
    int members;  /* the group's size in its leader, and 0 in other ranks */
    double share; /* how many cores' worth of time the rank gets */
} core_demand;

typedef struct host_cores {
    const olk_topology *topology;
    const olk_affinity_request *requests;
    olk_seating *seating;
    int ranks;
    core_demand *demands;
    int *users; /* for each core, how many ranks want it and have not been served yet */
    olk_cpu_set unused;
} host_cores;

static olk_cpu_set near_cores(const host_cores *host, int rank) {
    olk_cpu_set near = *olk_cpus_near(host->topology, host->seating->assignments[rank].seat.gpu);
    olk_cpu_set_restrict(&near, &host->requests[rank].cpus);
    return olk_cpu_set_count(&near) > 0 ? olk_cores_of(host->topology, &near) : host->demands[rank].given;
}

static void form_groups(host_cores *host) {
    for (int core = 0; core < host->topology->info.cores; core++)
        host->users[core] = 0;
    for (int rank = 0; rank < host->ranks; rank++) {
        core_demand *mine = &host->demands[rank];
        mine->members = mine->group = 0;
        while (mine->group < rank && (host->demands[mine->group].members == 0 ||
                                      !olk_cpu_sets_equal(&host->demands[mine->group].wanted, &mine->wanted)))
            mine->group++;
        host->demands[mine->group].members++;
        OLK_EACH_MEMBER(core, &mine->wanted) {
            host->users[core]++;
        }
    }
}

/* A rank is better off with a far core of its own than with a near one that it shares. */
static void widen_crowded_demands(host_cores *host) {
    for (int rank = host->ranks - 1; rank >= 0; rank--) {
        core_demand *mine = &host->demands[rank], *group = &host->demands[mine->group];
        if (group->members > olk_cpu_set_count(&mine->wanted)) {
            group->members--;
            mine->wanted = mine->given;
        }
    }
    form_groups(host);
}

static double share_of(const host_cores *host, const olk_cpu_set *cores) {
    double share = SLACK;
    OLK_EACH_MEMBER(core, cores) {
        share += 1.0 / host->users[core];
    }
    return share;
}

/* Takes the group's part of the unused cores that it wants, starting with those that the fewest other ranks
 * want. */
static olk_cpu_set take_cores(host_cores *host, const core_demand *group) {
    olk_cpu_set open = group->wanted, taken = {0};
    olk_cpu_set_restrict(&open, &host->unused);
    int due = (int)olk_max_i64((int)(group->members * share_of(host, &open)), group->members);
    for (int users = group->members; users <= host->ranks && due > 0; users++) {
        OLK_EACH_MEMBER(core, &open) {
            if (host->users[core] == users && due > 0) {
                olk_cpu_set_add(&taken, core);
                due--;
            }
        }
    }
    OLK_EACH_MEMBER(core, &group->wanted) {
        host->users[core] -= group->members;
    }
    for (int i = 0; i < OLK_MAX_CPUS / 64; i++)
        host->unused.words[i] &= ~taken.words[i];
    return taken;
}

/* Each member gets a run of neighbouring cores. All get the same number of threads, so that they add up
 * floats in the same order. */
static bool serve_group(host_cores *host, int group) {
    int members = host->demands[group].members;
    olk_cpu_set taken = take_cores(host, &host->demands[group]);
    int count = olk_cpu_set_count(&taken), each = count / members, dealt = 0, core = -1;
    for (int rank = group, member = 0; rank < host->ranks; rank++) {
        if (host->demands[rank].group != group)
            continue;
        bool computes_on_cpu = host->seating->assignments[rank].gpu < 0;
        if (each == 0 || (computes_on_cpu && host->requests[rank].threads > each))
            return false;
        host->demands[rank].share = each;
        member++;
        for (; dealt < member * count / members; dealt++) {
            core = olk_cpu_set_next(&taken, core);
            olk_cpu_set_add(&host->demands[rank].taken, core);
        }
    }
    return true;
}

/* The groups with the least choice go first. Returns false unless every rank gets enough cores of its own. */
static bool divide(host_cores *host) {
    for (int rank = 0; rank < host->ranks; rank++) {
        if (host->requests[rank].keeps_binding)
            return false;
        host->demands[rank].wanted = near_cores(host, rank);
    }
    form_groups(host);
    widen_crowded_demands(host);
    for (int size = 1; size <= host->topology->info.cores; size++)
        for (int group = 0; group < host->ranks; group++)
            if (host->demands[group].members > 0 && olk_cpu_set_count(&host->demands[group].wanted) == size &&
                !serve_group(host, group))
                return false;
    return true;
}

/* Returns whether keeping every rank near its GPU would leave no core more crowded than the average. */
static bool nearness_is_free(host_cores *host) {
    olk_cpu_set given = {0};
    for (int rank = 0; rank < host->ranks; rank++) {
        if (host->requests[rank].keeps_binding)
            return false;
        host->demands[rank].wanted = near_cores(host, rank);
        olk_cpu_set_include(&given, &host->demands[rank].given);
    }
    form_groups(host);
    for (int group = 0; group < host->ranks; group++)
        if (host->demands[group].members > 0 &&
            share_of(host, &host->demands[group].wanted) < (double)olk_cpu_set_count(&given) / host->ranks)
            return false;
    return true;
}

/* When there are too few cores, the system's scheduler spreads the ranks better than a fixed binding can. */
static void leave_shared(host_cores *host) {
    if (!nearness_is_free(host)) {
        for (int rank = 0; rank < host->ranks; rank++)
            host->demands[rank].wanted = host->demands[rank].given;
        form_groups(host);
    }
    for (int rank = 0; rank < host->ranks; rank++) {
        core_demand *mine = &host->demands[rank];
        mine->taken = mine->wanted;
        mine->share = mine->group == rank ? share_of(host, &mine->wanted) : host->demands[mine->group].share;
    }
}

static void warn_of_sharing(const host_cores *host, int rank) {
    const olk_seat *seat = &host->seating->assignments[rank].seat;
    int sharers = 0;
    for (int other = 0; other < host->ranks; other++)
        if (olk_cpu_sets_meet(&host->demands[other].taken, &host->demands[rank].taken))
            sharers++;
    const char *plural = seat->cores == 1 ? "" : "s";
    if (host->demands[rank].share >= 1)
        olk_warn(host->seating, OLK_WARN_SHARED_CORES,
                 "%d ranks share %d core%s, and rank %d has %d threads; set the job's threads or "
                 "OMP_NUM_THREADS to %d",
                 sharers, seat->cores, plural, seat->rank, seat->threads, (int)host->demands[rank].share);
    else if (host->topology->info.cores >= host->ranks)
        olk_warn(host->seating, OLK_WARN_SHARED_CORES,
                 "%d ranks, such as rank %d, are bound to the same %d core%s of their host's %d; give mpirun "
                 "--bind-to none, or srun --cpus-per-task with --hint=nomultithread",
                 sharers, seat->rank, seat->cores, plural, host->topology->info.cores);
    else
        olk_warn(host->seating, OLK_WARN_SHARED_CORES,
                 "%d ranks, such as rank %d, share %d core%s; start fewer on a host with mpirun -np or "
                 "--map-by ppr:%d:node, or ask for more cores with srun --cpus-per-task",
                 sharers, seat->rank, seat->cores, plural, host->topology->info.cores);
}

static int thread_count(const olk_affinity_request *request, double share) {
    if (request->threads)
        return request->threads;
    int cores = (int)olk_max_i64((int)share, 1);
    return request->most_threads > 0 ? (int)olk_min_i64(cores, request->most_threads) : cores;
}

static void fill_assignment(const host_cores *host, int rank, bool divided) {
    const olk_affinity_request *request = &host->requests[rank];
    const core_demand *mine = &host->demands[rank];
    olk_assignment *assignment = &host->seating->assignments[rank];
    olk_seat *seat = &assignment->seat;
    seat->own_cores = true;
    OLK_EACH_MEMBER(core, &mine->taken) {
        olk_cpu_set_include(&seat->cpus, &host->topology->cores[core].cpus);
        seat->own_cores &= divided || host->users[core] == 1;
    }
    olk_cpu_set_restrict(&seat->cpus, &request->cpus);
    seat->cores = olk_cpu_set_count(&mine->taken);
    seat->threads = thread_count(request, mine->share);
    int busy_threads = assignment->gpu < 0 ? seat->threads : 1;
    if (!seat->own_cores && busy_threads > mine->share && !host->seating->warnings[OLK_WARN_SHARED_CORES][0])
        warn_of_sharing(host, rank);
}

bool olk_assign_cores(const olk_topology *topology, const olk_affinity_request *requests,
                      olk_seating *seating) {
    host_cores host = {.topology = topology,
                       .requests = requests,
                       .seating = seating,
                       .ranks = seating->count,
                       .demands = calloc((size_t)seating->count, sizeof(core_demand)),
                       .users = calloc((size_t)topology->info.cores, sizeof(int)),
                       .unused = olk_cores_of(topology, &topology->info.cpus)};
    bool allocated = host.demands && host.users;
    if (allocated) {
        for (int rank = 0; rank < host.ranks; rank++)
            host.demands[rank].given = olk_cores_of(topology, &requests[rank].cpus);
        bool divided = divide(&host);
        if (!divided)
            leave_shared(&host);
        for (int rank = 0; rank < host.ranks; rank++)
            fill_assignment(&host, rank, divided);
    }
    free(host.demands);
    free(host.users);
    return allocated;
}
