/* The collectives that are timed: their sizes and bandwidths, by nccl-tests' definitions, and their values.
 */
#ifndef OLK_TOOLS_CLI_BENCH_COLLECTIVE_CASES_H
#define OLK_TOOLS_CLI_BENCH_COLLECTIVE_CASES_H

#include "oarlock.h"

typedef enum collective {
    ALL_REDUCE,
    ALL_GATHER,
    REDUCE_SCATTER,
    BROADCAST, /* from rank 0 */
    ALL_TO_ALL,
    SEND_RECEIVE, /* round a ring */
    COLLECTIVES
} collective;

/* One collective at one size, on one rank. */
typedef struct collective_case {
    collective kind;
    int rank, ranks;
    int64_t count; /* as NCCL's function takes it: one rank's shard, if the array is sharded */
    int64_t inputs, outputs;
    int64_t bytes; /* of the larger of those two */
} collective_case;

/* The largest that is within `bytes`. Its count is 0 if there is none. */
collective_case case_within(collective kind, int64_t bytes, olk_dtype dtype, int rank, int ranks);

bool case_sums(const collective_case *shape);

/* Bus bandwidth over algorithm bandwidth. */
double case_bus_factor(const collective_case *shape);

/* Small whole numbers that depend on the rank, the place and the seed, and whose sums bf16 holds exactly. */
void case_fill(const collective_case *shape, int seed, int8_t *inputs);

/* How many of a result's elements are not what those inputs must give. */
int64_t case_count_wrong(const collective_case *shape, int seed, const float *outputs);

#endif
