/* The checks cannot be switched off, so their cost is added up from its parts.
 *
 * Each kind of check is counted in real steps, and priced by the whole time of the smallest public call that
 * makes one. All processor time of the library's threads is taken to come out of the step, though they also
 * move MPI's data and may have a core to spare. Both overstate the cost. */
#include <stdio.h>
#include <stdlib.h>

#include "tools/bench/errors/benchmarks.h"
#include "tools/bench/errors/counters.h"
#include "tools/bench/errors/timing.h"

#define WARM_UP_STEPS 2
#define PRICING_ROUNDS 21
#define CALLS_A_ROUND 100

/* One rank's. The greatest of each over the ranks is reported. */
typedef struct costs {
    double step_seconds;        /* the median */
    double thread_share;        /* processor seconds a second */
    double checks[CHECK_KINDS]; /* in a step */
    double price[CHECK_KINDS];  /* seconds for one */
    double thread_seconds;      /* of processor time, since the threads started */
} costs;

static void reduce_one_number(olk_job *job) {
    float sum;
    olk_tensor *number = olk_zeros(job, OLK_F32, OLK_SHAPE(1));
    olk_tensor_read(olk_all_reduce(number, OLK_AXIS_WORLD, OLK_SUM), &sum, OLK_F32, 1);
}

static void meet(olk_job *job) {
    olk_barrier(job, OLK_AXIS_WORLD);
}

static void add_one_number(olk_job *job) {
    olk_tensor *number = olk_zeros(job, OLK_F32, OLK_SHAPE(1));
    olk_add(number, number);
}

static const struct {
    const char *name, *priced_as;
    void (*call)(olk_job *job);
} kinds[CHECK_KINDS] = {
    [CHECK_SIGNATURE] = {"signature exchanges", "an all-reduce of one number", reduce_one_number},
    [CHECK_VOTE] = {"votes", "a barrier", meet},
    [CHECK_NOTE] = {"notes of kernels and waits", "an op on one number", add_one_number},
};

static double price_of(olk_job *job, check_kind kind) {
    double prices[PRICING_ROUNDS];
    for (int round = 0; round < PRICING_ROUNDS; round++) {
        meet(job);
        int64_t before = counters_read().checks[kind];
        double start = now();
        for (int i = 0; i < CALLS_A_ROUND; i++) {
            olk_scope_begin(job);
            kinds[kind].call(job);
            olk_scope_end(job);
        }
        double seconds = now() - start;
        prices[round] = seconds / (double)(counters_read().checks[kind] - before);
    }
    return spread_of(prices, PRICING_ROUNDS).median;
}

static double time_step(const workload *work, const olk_batch *batch) {
    double start = now();
    olk_forward_backward(work->model, batch);
    olk_optimizer_step(work->optimizer);
    return now() - start;
}

static void measure_steps(const workload *work, const int32_t *ids, costs *found) {
    static double seconds[MOST_ROUNDS];
    olk_batch batch = OLK_BATCH_INIT;
    batch.rows = work->batch_size;
    batch.fields[OLK_FIELD_TOKENS] = (olk_field){ids, OLK_I32, OLK_SHAPE(work->seq_len), true};
    batch.fields[OLK_FIELD_LABELS] = (olk_field){ids + 1, OLK_I32, OLK_SHAPE(work->seq_len), true};
    for (int step = 0; step < WARM_UP_STEPS; step++)
        time_step(work, &batch);

    counters before = counters_read();
    double start = now();
    for (int step = 0; step < work->rounds; step++)
        seconds[step] = time_step(work, &batch);
    counters after = counters_read();
    found->thread_share = (after.thread_seconds - before.thread_seconds) / (now() - start);
    found->thread_seconds = after.thread_seconds;
    found->step_seconds = spread_of(seconds, work->rounds).median;
    for (int kind = 0; kind < CHECK_KINDS; kind++)
        found->checks[kind] = (double)(after.checks[kind] - before.checks[kind]) / work->rounds;
}

/* This rank's tokens and one more, for the last label; NULL if there is no memory. */
static int32_t *draw_ids(const workload *work) {
    int64_t rows;
    olk_job_share(work->job, work->batch_size, NULL, &rows);
    int64_t count = rows * work->seq_len + 1;
    int32_t *ids = calloc(count, sizeof *ids);
    unsigned seed = olk_job_rank(work->job, OLK_AXIS_WORLD);
    for (int64_t i = 0; ids && i < count; i++)
        ids[i] = (int32_t)(rand_r(&seed) % work->vocabulary);
    return ids;
}

/* A change in the library could leave a counter behind, and its cost would then pass for zero. The
 * threads' time is taken from their start, because they may sleep through a few short steps. */
static bool saw_every_part(const costs *found) {
    bool saw = found->thread_seconds > 0;
    for (int kind = 0; kind < CHECK_KINDS; kind++)
        saw = saw && found->checks[kind] > 0;
    return saw;
}

static void print_share(const char *what, double seconds, const costs *found) {
    printf("%-28s %9.3f ms %8.4f%%", what, 1e3 * seconds, 100 * seconds / found->step_seconds);
}

static void print_costs(const workload *work, const costs *found) {
    printf("a step of %d sequences of %d tokens takes %.1f ms (median of %d)\n\n", work->batch_size,
           work->seq_len, 1e3 * found->step_seconds, work->rounds);
    printf("%-28s %12s %9s\n", "", "a step", "share");
    double total = found->thread_share * found->step_seconds;
    print_share("monitor and watchdog", total, found);
    printf("   %.2f ms of processor time a second\n", 1e3 * found->thread_share);
    for (int kind = 0; kind < CHECK_KINDS; kind++) {
        double seconds = found->checks[kind] * found->price[kind];
        print_share(kinds[kind].name, seconds, found);
        printf("   %.0f at %.2f us, as in %s\n", found->checks[kind], 1e6 * found->price[kind],
               kinds[kind].priced_as);
        total += seconds;
    }
    print_share("in all", total, found);
    printf("\n");
}

olk_status bench_overhead(const workload *work) {
    olk_error error;
    int32_t *ids = draw_ids(work);
    if (!ids) {
        olk_error_set(&error, OLK_ERROR_OUT_OF_MEMORY, "the host has no room for a batch: lower --batch");
        return olk_raise(work->job, &error);
    }
    costs found;
    measure_steps(work, ids, &found);
    free(ids);
    for (int kind = 0; kind < CHECK_KINDS; kind++)
        found.price[kind] = price_of(work->job, kind);
    if (olk_all_reduce_host(work->job, &found, OLK_F64, sizeof found / sizeof(double), OLK_AXIS_WORLD,
                            OLK_MAX) != OLK_OK)
        return olk_job_status(work->job);
    if (!saw_every_part(&found)) {
        olk_error_set(&error, OLK_ERROR_INTERNAL,
                      "a counter stood still: counters.c no longer fits the library");
        return olk_raise(work->job, &error);
    }
    if (work->prints)
        print_costs(work, &found);
    return OLK_OK;
}
