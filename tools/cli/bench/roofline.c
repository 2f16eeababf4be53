#include "tools/cli/bench/roofline.h"

#include <math.h>

#include "tools/cli/common/benchmark_job.h"

/* Work grows until one launch takes this long, which on cpu puts an addition's arrays beyond the caches. */
#define ENOUGH_SECONDS 0.01
#define TRIES 5
#define LEAST_SIDE 48
#define MOST_SIDE 6144
#define LEAST_ELEMENTS ((int64_t)1 << 12)
#define MOST_ELEMENTS ((int64_t)1 << 28)
/* Of the memory limit, for each operand. */
#define SHARE_OF_MEMORY 8

typedef struct work {
    double flops, bytes, seconds;
} work;

static void add_launch(const olk_launch_info *launch, void *context) {
    work *sum = context;
    *sum = (work){sum->flops + launch->flops, sum->bytes + launch->bytes, sum->seconds + launch->seconds};
}

typedef olk_tensor *binary_op(olk_tensor *first, olk_tensor *second);

static olk_tensor *matmul(olk_tensor *first, olk_tensor *second) {
    return olk_linear(first, second, NULL);
}

static olk_tensor *add(olk_tensor *first, olk_tensor *second) {
    return olk_add(first, second);
}

/* The fastest of a few runs of an op. Releases the operands. */
static work fastest_of(olk_job *job, binary_op *op, olk_tensor *first, olk_tensor *second) {
    work best = {.seconds = INFINITY};
    for (int attempt = 0; attempt < TRIES; attempt++) {
        work taken = {0};
        olk_profile_start(job);
        olk_release(op(first, second));
        if (olk_profile_stop(job, add_launch, &taken) == OLK_OK && taken.seconds < best.seconds)
            best = taken;
    }
    olk_release(first);
    olk_release(second);
    return best;
}

/* The same answer on every rank. */
static bool may_grow(olk_job *job, const work *last, int64_t next_elements) {
    olk_memory_info memory = OLK_MEMORY_INFO_INIT;
    olk_job_memory(job, &memory);
    int64_t grows = last->seconds < ENOUGH_SECONDS &&
                    next_elements * (int64_t)sizeof(float) <= memory.limit / SHARE_OF_MEMORY;
    return olk_all_reduce_host(job, &grows, OLK_I64, 1, OLK_AXIS_WORLD, OLK_MIN) == OLK_OK && grows;
}

double measure_matmul_rate(olk_job *job, olk_dtype dtype) {
    double rate = 0;
    /* Rows of a power of two would fall into few sets of a processor's cache. */
    for (int64_t side = LEAST_SIDE;; side *= 2) {
        work best = fastest_of(job, matmul, benchmark_random_matrix(job, dtype, side, side),
                               benchmark_random_matrix(job, dtype, side, side));
        rate = fmax(rate, best.flops / best.seconds);
        if (side == MOST_SIDE || !may_grow(job, &best, 4 * side * side))
            return rate;
    }
}

double measure_bandwidth(olk_job *job) {
    for (int64_t count = LEAST_ELEMENTS;; count *= 2) {
        work best = fastest_of(job, add, olk_zeros(job, OLK_F32, OLK_SHAPE(count)),
                               olk_zeros(job, OLK_F32, OLK_SHAPE(count)));
        if (count == MOST_ELEMENTS || !may_grow(job, &best, 2 * count))
            return best.bytes / best.seconds;
    }
}
