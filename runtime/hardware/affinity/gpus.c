/* Assigns a host's GPUs to its ranks. A bipartite matching first gives as many ranks as possible a GPU of
 * their own. A local search then moves and swaps ranks while that improves the score. This is repeated from
 * several starts, and the first of the best results is kept. */
#include <stdlib.h>
#include <string.h>

#include "runtime/core/arithmetic.h"
#include "runtime/hardware/affinity/assignment.h"

#define MAX_STARTS 16
#define ANY_NVLINK 100000

/* The criteria of a score, which are compared in this order. */
enum {
    OWN_ADDRESS, /* no other rank is on a MIG slice of the same GPU */
    TENSOR_LINKS,
    NEAR_BINDING, /* the rank was given CPUs near the GPU */
    NEAR_CORE,    /* there is a core near the GPU for it */
    OTHER_LINKS,
    IN_ORDER, /* rank r has the r-th GPU that it sees, or one close to that */
    CRITERIA
};

typedef struct score {
    int64_t of[CRITERIA];
} score;

/* The GPUs are those that any rank sees, numbered in the order in which they were first seen. */
typedef struct gpu_problem {
    const olk_affinity_request *requests;
    int ranks, gpus;
    const olk_seen_gpu *seen[OLK_MAX_GPUS];
    int address[OLK_MAX_GPUS];    /* the first GPU that has the same PCI address */
    int locality[OLK_MAX_GPUS];   /* the first GPU that has the same CPUs near it */
    int near_cores[OLK_MAX_GPUS]; /* how many of the cores near it were given to any rank */
    int link[OLK_MAX_GPUS][OLK_MAX_GPUS];
    /* These are indexed by rank and then GPU. A GPU's position in the rank's list counts from 1, and is 0 if
     * the rank does not see it. */
    int position[OLK_MAX_GPUS][OLK_MAX_GPUS];
    bool near[OLK_MAX_GPUS][OLK_MAX_GPUS];
} gpu_problem;

typedef struct gpu_solution {
    int gpu_of[OLK_MAX_GPUS], rank_on[OLK_MAX_GPUS]; /* -1 for none */
} gpu_solution;

static int number_of(const gpu_problem *problem, const olk_seen_gpu *gpu) {
    for (int i = 0; i < problem->gpus; i++)
        if (problem->seen[i]->identity == gpu->identity)
            return i;
    return -1;
}

static bool have_one_address(const olk_seen_gpu *a, const olk_seen_gpu *b) {
    return a->identity == b->identity || (a->pci[0] && strcmp(a->pci, b->pci) == 0);
}

static int link_score(const olk_topology *topology, const char *first, const char *second) {
    olk_link link =
        olk_topology_link(topology, olk_topology_find(topology, first), olk_topology_find(topology, second));
    bool is_direct = link.kind >= OLK_LINK_XGMI && link.kind != OLK_LINK_SELF;
    int rate = link.bytes_per_second < 1e13 ? (int)(link.bytes_per_second / 1e9) : 10000;
    return is_direct ? ANY_NVLINK + link.nvlinks + rate : (int)link.kind;
}

static void build_problem(gpu_problem *problem, const olk_topology *topology) {
    olk_cpu_set given = {0};
    for (int rank = 0; rank < problem->ranks; rank++) {
        const olk_affinity_request *request = &problem->requests[rank];
        olk_cpu_set_include(&given, &request->cpus);
        for (const olk_seen_gpu *seen = request->gpus; seen && seen < request->gpus + request->gpu_count;
             seen++) {
            if (number_of(problem, seen) < 0 && problem->gpus < OLK_MAX_GPUS)
                problem->seen[problem->gpus++] = seen;
            int gpu = number_of(problem, seen);
            if (gpu < 0)
                continue;
            problem->position[rank][gpu] = (int)(seen - request->gpus) + 1;
            problem->near[rank][gpu] = olk_cpu_sets_meet(&request->cpus, olk_cpus_near(topology, seen->pci));
        }
    }
    for (int gpu = 0; gpu < problem->gpus; gpu++) {
        const olk_cpu_set *near = olk_cpus_near(topology, problem->seen[gpu]->pci);
        olk_cpu_set cores = *near;
        olk_cpu_set_restrict(&cores, &given);
        cores = olk_cores_of(topology, &cores);
        problem->near_cores[gpu] = olk_cpu_set_count(&cores);
        for (int other = problem->gpus - 1; other >= 0; other--) {
            problem->link[gpu][other] =
                link_score(topology, problem->seen[gpu]->pci, problem->seen[other]->pci);
            if (olk_cpu_sets_equal(near, olk_cpus_near(topology, problem->seen[other]->pci)))
                problem->locality[gpu] = other;
            if (have_one_address(problem->seen[gpu], problem->seen[other]))
                problem->address[gpu] = other;
        }
    }
}

/* Finds an augmenting path. The first lap takes a free GPU if there is one, beginning at index `start` of the
 * rank's list. The second lap tries to move another rank out of the way. */
static bool match(const gpu_problem *problem, gpu_solution *answer, int rank, int start,
                  bool tried[OLK_MAX_GPUS]) {
    const olk_affinity_request *request = &problem->requests[rank];
    for (int i = 0; i < 2 * request->gpu_count; i++) {
        int gpu = number_of(problem, &request->gpus[(start + i) % request->gpu_count]);
        bool is_first_lap = i < request->gpu_count;
        if (gpu < 0 || tried[gpu] || (is_first_lap && answer->rank_on[gpu] >= 0))
            continue;
        tried[gpu] = true;
        if (answer->rank_on[gpu] < 0 || match(problem, answer, answer->rank_on[gpu], start, tried)) {
            answer->rank_on[gpu] = rank;
            answer->gpu_of[rank] = gpu;
            return true;
        }
    }
    return false;
}

/* Puts a rank that has no GPU on one, and adds the gain to `total`. The gains of all ranks add up to the same
 * score in any order. */
static void put(const gpu_problem *problem, gpu_solution *answer, int rank, int gpu, score *total) {
    int neighbours = 0;
    for (int other = 0; other < problem->ranks; other++) {
        int theirs = answer->gpu_of[other];
        if (theirs < 0)
            continue;
        if (problem->address[theirs] == problem->address[gpu])
            total->of[OWN_ADDRESS]--;
        bool same_group = problem->requests[other].tensor_group == problem->requests[rank].tensor_group;
        int criterion = same_group ? TENSOR_LINKS : OTHER_LINKS;
        total->of[criterion] += problem->link[gpu][theirs];
        if (problem->locality[theirs] == problem->locality[gpu])
            neighbours++;
    }
    if (problem->near[rank][gpu])
        total->of[NEAR_BINDING]++;
    if (neighbours < problem->near_cores[gpu])
        total->of[NEAR_CORE]++;
    int out_of_order = problem->position[rank][gpu] - 1 - rank;
    total->of[IN_ORDER] -= out_of_order * out_of_order;
    answer->gpu_of[rank] = gpu;
    answer->rank_on[gpu] = rank;
}

static bool is_better(score a, score b) {
    for (int i = 0; i < CRITERIA; i++)
        if (a.of[i] != b.of[i])
            return a.of[i] > b.of[i];
    return false;
}

/* Gives `rank` the GPU `first`, and gives `other`, unless it is -1, the GPU `second`. Returns what the two
 * add to the score. */
static score rearrange(const gpu_problem *problem, gpu_solution *answer, int rank, int other, int first,
                       int second) {
    score total = {0};
    answer->rank_on[first] = answer->rank_on[second] = answer->gpu_of[rank] = -1;
    if (other >= 0) {
        answer->gpu_of[other] = -1;
        put(problem, answer, other, second, &total);
    }
    put(problem, answer, rank, first, &total);
    return total;
}

static bool try_move(const gpu_problem *problem, gpu_solution *answer, int rank, int gpu) {
    int old = answer->gpu_of[rank], other = answer->rank_on[gpu];
    if (old < 0 || old == gpu || !problem->position[rank][gpu] ||
        (other >= 0 && !problem->position[other][old]))
        return false;
    score moved = rearrange(problem, answer, rank, other, gpu, old);
    if (!is_better(moved, rearrange(problem, answer, rank, other, old, gpu)))
        return false;
    rearrange(problem, answer, rank, other, gpu, old);
    return true;
}

static score solve_from(const gpu_problem *problem, int start, gpu_solution *answer) {
    memset(answer, -1, sizeof *answer);
    for (int rank = 0; rank < problem->ranks; rank++)
        match(problem, answer, rank, start, (bool[OLK_MAX_GPUS]){false});
    for (bool improved = true; improved;) {
        improved = false;
        for (int rank = 0; rank < problem->ranks; rank++)
            for (int gpu = 0; gpu < problem->gpus; gpu++)
                improved |= try_move(problem, answer, rank, gpu);
    }
    gpu_solution rebuilt;
    score total = {0};
    memset(&rebuilt, -1, sizeof rebuilt);
    for (int rank = 0; rank < problem->ranks; rank++)
        if (answer->gpu_of[rank] >= 0)
            put(problem, &rebuilt, rank, answer->gpu_of[rank], &total);
    return total;
}

static gpu_solution solve(const gpu_problem *problem) {
    gpu_solution best, answer;
    score best_score = solve_from(problem, 0, &best);
    for (int start = 1; start < problem->gpus && start < MAX_STARTS; start++) {
        score found = solve_from(problem, start, &answer);
        if (is_better(found, best_score)) {
            best = answer;
            best_score = found;
        }
    }
    return best;
}

static void count_users(const olk_affinity_request *requests, olk_seating *seating, int rank) {
    olk_assignment *assignment = &seating->assignments[rank];
    const olk_seen_gpu *mine = &requests[rank].gpus[assignment->gpu];
    for (int other = 0; other < seating->count; other++) {
        if (seating->assignments[other].gpu < 0)
            continue;
        const olk_seen_gpu *theirs = &requests[other].gpus[seating->assignments[other].gpu];
        if (theirs->identity == mine->identity)
            assignment->gpu_users++;
        if (have_one_address(theirs, mine))
            assignment->bus_users++;
    }
}

bool olk_assign_gpus(const olk_topology *topology, const olk_affinity_request *requests,
                     olk_seating *seating) {
    gpu_problem *problem = calloc(1, sizeof *problem);
    if (!problem)
        return false;
    problem->requests = requests;
    problem->ranks = (int)olk_min_i64(seating->count, OLK_MAX_GPUS);
    build_problem(problem, topology);
    gpu_solution best = solve(problem);
    for (int rank = 0, left_over = 0; rank < seating->count; rank++) {
        const olk_affinity_request *request = &requests[rank];
        olk_assignment *assignment = &seating->assignments[rank];
        int gpu = rank < problem->ranks ? best.gpu_of[rank] : -1;
        assignment->gpu = -1;
        if (gpu < 0 && request->gpu_count > 0) /* it must share one */
            assignment->gpu = left_over++ % request->gpu_count;
        for (int i = 0; gpu >= 0 && i < request->gpu_count; i++)
            if (request->gpus[i].identity == problem->seen[gpu]->identity)
                assignment->gpu = i;
        if (assignment->gpu >= 0 && request->gpus)
            memcpy(assignment->seat.gpu, request->gpus[assignment->gpu].pci, sizeof assignment->seat.gpu);
    }
    free(problem);
    for (int rank = 0; rank < seating->count; rank++)
        if (seating->assignments[rank].gpu >= 0)
            count_users(requests, seating, rank);
    return true;
}
