/* Each rank in turn raises an error while the others wait for it in an all-reduce, and then all recover. */
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "tools/bench/errors/benchmarks.h"
#include "tools/bench/errors/timing.h"

#define REDUCED_FLOATS 65536

/* The pause before an error lets the others fall asleep in their wait. Its length varies, so that errors come
 * at every point between the monitors' polls. */
#define SHORTEST_PAUSE_SECONDS 0.02
#define PAUSE_RANGE_SECONDS 0.02
#define GOLDEN_RATIO 1.618033988749895

/* What a rank notes in a round. The greatest of each over the ranks is the job's. */
enum {
    RAISED_AT,
    AGREED_AT,
    RECOVERY_SECONDS,
    TIMES
};

static void raise_after_pause(olk_job *job, int round, double *raised_at) {
    double pause = SHORTEST_PAUSE_SECONDS + PAUSE_RANGE_SECONDS * fmod(round * GOLDEN_RATIO, 1);
    usleep((useconds_t)(1e6 * pause));
    olk_error error;
    olk_error_set(&error, OLK_ERROR_USER, "round %d", round);
    *raised_at = now();
    olk_raise(job, &error);
}

static void wait_in_collective(olk_job *job) {
    static float sums[REDUCED_FLOATS];
    olk_scope_begin(job);
    olk_tensor *terms = olk_zeros(job, OLK_F32, OLK_SHAPE(REDUCED_FLOATS));
    olk_tensor_read(olk_all_reduce(terms, OLK_AXIS_WORLD, OLK_SUM), sums, OLK_F32, REDUCED_FLOATS);
    olk_scope_end(job);
}

static bool run_round(olk_job *job, int round, double times[TIMES]) {
    int raiser = round % olk_job_ranks(job, OLK_AXIS_WORLD);
    if (olk_job_rank(job, OLK_AXIS_WORLD) == raiser)
        raise_after_pause(job, round, &times[RAISED_AT]);
    else
        wait_in_collective(job);
    const olk_error *error = olk_job_error(job);
    times[AGREED_AT] = now();
    if (!error || error->kind != OLK_ERROR_USER || error->rank != raiser || olk_recover(job, NULL) != OLK_OK)
        return false;
    times[RECOVERY_SECONDS] = now() - times[AGREED_AT];
    return olk_all_reduce_host(job, times, OLK_F64, TIMES, OLK_AXIS_WORLD, OLK_MAX) == OLK_OK;
}

static void print_spread(const char *what, double *seconds, int count) {
    spread found = spread_of(seconds, count);
    printf("%-48s %7.1f ms %7.1f ms\n", what, 1e3 * found.median, 1e3 * found.worst);
}

olk_status bench_recovery(const workload *work) {
    static double agreeing[MOST_ROUNDS], recovering[MOST_ROUNDS];
    olk_error error;
    olk_job_info info = OLK_JOB_INFO_INIT;
    olk_job_describe(work->job, &info);
    if (info.hosts > 1) {
        olk_error_set(&error, OLK_ERROR_ARGUMENT, "the ranks must share a clock, but are on %d hosts",
                      info.hosts);
        return olk_raise(work->job, &error);
    }
    for (int round = 0; round < work->rounds; round++) {
        double times[TIMES] = {0};
        if (!run_round(work->job, round, times)) {
            olk_error_set(&error, OLK_ERROR_INTERNAL, "this rank never had the error of round %d", round);
            return olk_raise(work->job, &error);
        }
        agreeing[round] = times[AGREED_AT] - times[RAISED_AT];
        recovering[round] = times[RECOVERY_SECONDS];
    }
    if (work->prints) {
        printf("%d errors, raised by each rank in turn while the others wait in an all-reduce\n\n",
               work->rounds);
        printf("%-48s %10s %10s\n", "", "median", "worst");
        print_spread("from olk_raise until settled on every rank", agreeing, work->rounds);
        print_spread("olk_recover, on the rank where it takes longest", recovering, work->rounds);
    }
    return OLK_OK;
}
