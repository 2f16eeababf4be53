/* Runs the timed matmuls and exchanges, at sizes that suit the hardware. */
#include "tools/cli/topo/measure.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/core/arithmetic.h"
#include "tools/cli/common/benchmark_job.h"
#include "tools/cli/topo/measure_rounds.h"

/* The work grows until the fastest rank takes this long, so that launch overhead and latency do not
 * matter. */
#define ENOUGH_SECONDS 0.004
#define LEAST_SIDE 64
#define MOST_SIDE 8192
#define LEAST_BYTES ((int64_t)64 << 10)
#define MOST_BYTES ((int64_t)256 << 20)
#define TRIES 3
#define DISTURBING_SHARE 0.05

typedef struct bench {
    olk_job *job;
    int rank;
    measurement *taken;
    olk_tensor *matrix, *message;
} bench;

static bool all_reduce(olk_job *job, void *values, olk_dtype dtype, int64_t count, olk_reduction reduction) {
    return olk_all_reduce_host(job, values, dtype, count, OLK_AXIS_WORLD, reduction) == OLK_OK;
}

/* Fills in the other ranks' entries of an array that has one for each. */
static bool all_gather(const bench *run, void *entries, int64_t entry_bytes) {
    return olk_all_gather_host(run->job, (char *)entries + run->rank * entry_bytes, entries, entry_bytes,
                               OLK_AXIS_WORLD) == OLK_OK;
}

/* Returns how long this thread has been runnable with no core to run on, or 0 if the kernel does not count
 * that. */
static double seconds_kept_waiting(void) {
    char line[96] = "";
    FILE *file = fopen("/proc/thread-self/schedstat", "re");
    const char *second_field = file && fgets(line, sizeof line, file) ? strchr(line, ' ') : NULL;
    if (file)
        fclose(file);
    return second_field ? strtod(second_field, NULL) / 1e9 : 0;
}

/* This is two doubles, so that the ranks can all-reduce it. */
typedef struct duration {
    double seconds;
    double share_kept_waiting;
} duration;

static olk_tensor *run_once(const bench *run, int partner) {
    if (partner < 0)
        return olk_linear(run->matrix, run->matrix, NULL);
    return olk_send_receive(run->message, OLK_AXIS_WORLD, partner, partner);
}

/* Returns the best of a few runs after a warm-up. It times the exchange with `partner`, or the matmul if that
 * is -1. */
static duration best_run(const bench *run, int partner) {
    duration best = {INFINITY, 0};
    for (int attempt = 0; attempt <= TRIES; attempt++) {
        double waited = seconds_kept_waiting(), start = benchmark_clock(run->job);
        olk_release(run_once(run, partner));
        double seconds = benchmark_clock(run->job) - start;
        if (attempt > 0 && seconds < best.seconds)
            best = (duration){seconds, (seconds_kept_waiting() - waited) / seconds};
    }
    return best;
}

static double rate_of(const measurement *taken, const timing *what, double seconds) {
    return (what->second < 0 ? 2 * pow((double)taken->matmul_side, 3) : (double)taken->pair_bytes) / seconds;
}

/* Returns zeros if this rank is neither of the two. A pair's time is the longer of its two ranks' times. */
static duration own_part(const bench *run, int first, int second) {
    if (run->rank != first && run->rank != second)
        return (duration){0};
    return best_run(run, run->rank == first ? second : first);
}

static retiming retime(void *context, const timing *what) {
    const bench *run = context;
    duration took = own_part(run, what->first, what->second);
    if (!all_reduce(run->job, &took, OLK_F64, 2, OLK_MAX))
        return (retiming){0};
    return (retiming){.rate = rate_of(run->taken, what, took.seconds),
                      .disturbed = took.share_kept_waiting > DISTURBING_SHARE};
}

static bool is_long_enough(const bench *run, double own) {
    double fastest = own > 0 ? own : INFINITY;
    return !all_reduce(run->job, &fastest, OLK_F64, 1, OLK_MIN) || fastest >= ENOUGH_SECONDS;
}

static void choose_matrix(bench *run) {
    for (int64_t side = LEAST_SIDE;; side *= 2) {
        olk_release(run->matrix);
        run->matrix = benchmark_random_matrix(run->job, run->taken->dtype, side, side);
        run->taken->matmul_side = side;
        if (side == MOST_SIDE || is_long_enough(run, best_run(run, -1).seconds))
            return;
    }
}

/* The message size is chosen by timing the pairs of the first round. */
static void choose_message(bench *run, const pairing *pairings) {
    pairing own = {.first = -1, .second = -1};
    for (int i = 0; i < run->taken->pair_count && pairings[i].round == pairings[0].round; i++)
        if (pairings[i].first == run->rank || pairings[i].second == run->rank)
            own = pairings[i];
    for (int64_t bytes = LEAST_BYTES;; bytes *= 4) {
        olk_release(run->message);
        run->message = olk_zeros(run->job, OLK_F32, OLK_SHAPE(bytes / 4));
        run->taken->pair_bytes = bytes;
        if (bytes == MOST_BYTES || is_long_enough(run, own_part(run, own.first, own.second).seconds))
            return;
    }
}

static bool time_matmuls(bench *run, const int *classes) {
    measurement *taken = run->taken;
    double *seconds = benchmark_allocate(run->job, taken->ranks, sizeof *seconds);
    taken->matmuls = benchmark_allocate(run->job, taken->ranks, sizeof *taken->matmuls);
    choose_matrix(run);
    bool done = seconds && taken->matmuls && olk_barrier(run->job, OLK_AXIS_WORLD) == OLK_OK;
    if (done)
        seconds[run->rank] = best_run(run, -1).seconds;
    done = done && all_gather(run, seconds, sizeof *seconds);
    for (int rank = 0; done && rank < taken->ranks; rank++) {
        timing *matmul = &taken->matmuls[rank];
        *matmul = (timing){.first = rank, .second = -1, .hardware_class = classes[rank]};
        matmul->rate = rate_of(taken, matmul, seconds[rank]);
    }
    free(seconds);
    return done && judge_timings(taken->matmuls, taken->ranks, retime, run);
}

typedef char link_name[LINK_NAME_SIZE];

/* Two GPUs of a host are connected as the topology's matrix says, and cpu ranks within a socket or across
 * sockets. */
static void name_link(const olk_topology *topology, const measured_rank *a, const measured_rank *b,
                      link_name name) {
    olk_link link =
        olk_topology_link(topology, olk_topology_find(topology, a->gpu), olk_topology_find(topology, b->gpu));
    const char *text;
    if (a->lowest_on_host != b->lowest_on_host)
        text = "network";
    else if (link.kind != OLK_LINK_NONE)
        text = link.name;
    else if (a->package < 0 || b->package < 0 || a->gpu[0])
        text = "host";
    else
        text = a->package == b->package ? "socket" : "sockets";
    snprintf(name, sizeof(link_name), "%s", text);
}

static void run_pairings(const bench *run, const olk_topology *topology, const pairing *pairings,
                         double *seconds, link_name *links) {
    const measurement *taken = run->taken;
    for (int i = 0; i < taken->pair_count; i++) {
        const pairing *pair = &pairings[i];
        if (i == 0 || pair->round != pairings[i - 1].round)
            olk_barrier(run->job, OLK_AXIS_WORLD);
        seconds[i] = own_part(run, pair->first, pair->second).seconds;
        if (pair->first == run->rank)
            name_link(topology, &taken->members[pair->first], &taken->members[pair->second], links[i]);
    }
}

static bool time_pairings(bench *run, const olk_topology *topology, const int *classes,
                          const pairing *pairings) {
    measurement *taken = run->taken;
    int count = taken->pair_count;
    double *seconds = benchmark_allocate(run->job, count, sizeof *seconds);
    link_name *links = benchmark_allocate(run->job, count, sizeof *links);
    taken->pairs = benchmark_allocate(run->job, count, sizeof *taken->pairs);
    bool done = seconds && links && taken->pairs;
    if (done && count > 0) {
        choose_message(run, pairings);
        run_pairings(run, topology, pairings, seconds, links);
    }
    done = done && all_reduce(run->job, seconds, OLK_F64, count, OLK_MAX) &&
           all_reduce(run->job, links, OLK_U8, (int64_t)(count * sizeof *links), OLK_MAX);
    for (int i = 0; done && i < count; i++) {
        int64_t a = classes[pairings[i].first], b = classes[pairings[i].second];
        timing *pair = &taken->pairs[i];
        *pair = (timing){.first = pairings[i].first, .second = pairings[i].second};
        pair->hardware_class = olk_min_i64(a, b) * taken->ranks + olk_max_i64(a, b);
        memcpy(pair->link, links[i], sizeof pair->link);
        pair->rate = rate_of(taken, pair, seconds[i]);
    }
    free(seconds);
    free(links);
    return done && judge_timings(taken->pairs, count, retime, run);
}

static bool time_pairs(bench *run, const olk_topology *topology, const int *classes) {
    pairing *pairings = schedule_pairings(run->taken->hosts, run->taken->ranks, &run->taken->pair_count);
    if (!pairings)
        benchmark_raise_no_memory(run->job);
    bool done = pairings && time_pairings(run, topology, classes, pairings);
    free(pairings);
    return done;
}

static int package_of(const olk_topology *topology, const olk_cpu_set *cpus) {
    const olk_cpu_group *package;
    for (int index = 0; (package = olk_topology_package(topology, index)); index++) {
        uint64_t outside = 0;
        for (int word = 0; word < COUNT_OF(cpus->words); word++)
            outside |= cpus->words[word] & ~package->cpus.words[word];
        if (!outside)
            return index;
    }
    return -1;
}

static void describe_rank(const bench *run, const olk_topology *topology, measured_rank *member) {
    olk_job_info info = OLK_JOB_INFO_INIT;
    olk_job_describe(run->job, &info);
    run->taken->dtype = info.fast_bf16 ? OLK_BF16 : OLK_F32;
    gethostname(member->host, sizeof member->host - 1);
    snprintf(member->device, sizeof member->device, "%s", info.device_name);
    member->threads = info.device == OLK_DEVICE_CPU ? info.threads : 0;
    member->lowest_on_host = run->rank;
    const olk_seat *seat;
    for (int index = 0; (seat = olk_seating_seat(olk_job_seating(run->job), index)); index++) {
        member->lowest_on_host = (int)olk_min_i64(member->lowest_on_host, seat->rank);
        if (seat->rank != run->rank)
            continue;
        snprintf(member->gpu, sizeof member->gpu, "%s", seat->gpu);
        member->package = package_of(topology, &seat->cpus);
    }
}

/* Gathers every rank's description. A rank's hardware class is the lowest rank that has the same device and
 * thread count. */
static bool gather_ranks(const bench *run, const olk_topology *topology, int *classes) {
    measurement *taken = run->taken;
    taken->members = benchmark_allocate(run->job, taken->ranks, sizeof *taken->members);
    taken->hosts = benchmark_allocate(run->job, taken->ranks, sizeof *taken->hosts);
    measured_rank *members = taken->members;
    if (!members || !taken->hosts)
        return false;
    describe_rank(run, topology, &members[run->rank]);
    if (!all_gather(run, members, sizeof *members))
        return false;
    for (int rank = 0; rank < taken->ranks; rank++) {
        taken->hosts[rank] = members[rank].lowest_on_host;
        while (members[classes[rank]].threads != members[rank].threads ||
               strcmp(members[classes[rank]].device, members[rank].device) != 0)
            classes[rank]++;
    }
    return true;
}

bool measurement_take(measurement *taken, olk_job *job) {
    *taken = (measurement){.ranks = olk_job_ranks(job, OLK_AXIS_WORLD)};
    bench run = {.job = job, .rank = olk_job_rank(job, OLK_AXIS_WORLD), .taken = taken};
    olk_error error;
    olk_topology *topology = olk_topology_open(NULL, &error);
    if (!topology)
        olk_raise(job, &error);
    int *classes = benchmark_allocate(job, taken->ranks, sizeof *classes);
    bool done = topology && classes && gather_ranks(&run, topology, classes);
    if (done)
        done = time_matmuls(&run, classes);
    if (done)
        done = time_pairs(&run, topology, classes);
    free(classes);
    olk_topology_close(topology);
    return done;
}

void measurement_free(measurement *taken) {
    free(taken->members);
    free(taken->hosts);
    free(taken->matmuls);
    free(taken->pairs);
    *taken = (measurement){0};
}
