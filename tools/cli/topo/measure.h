/* `oarlock topo --measure` times a matmul on each rank and an exchange between each pair of ranks. It finds
 * stragglers by comparing each with its peers. */
#ifndef OLK_TOOLS_CLI_TOPO_MEASURE_H
#define OLK_TOOLS_CLI_TOPO_MEASURE_H

#include <jansson.h>

#include "oarlock.h"
#include "tools/cli/topo/measure_judge.h"

typedef struct measured_rank {
    char host[64];
    char device[128];
    char gpu[32]; /* its PCI address, or "" */
    int threads;  /* 0 on a GPU */
    int package;  /* the socket that holds all of its CPUs, or -1 */
    int lowest_on_host;
} measured_rank;

/* Every rank has the same measurement. Rates are in FLOP/s, or in bytes a second each way. */
typedef struct measurement {
    int ranks;
    measured_rank *members;
    int *hosts; /* each rank's `lowest_on_host` */
    olk_dtype dtype;
    int64_t matmul_side;
    int64_t pair_bytes;
    timing *matmuls; /* one for each rank */
    timing *pairs;
    int pair_count;
} measurement;

/* Returns false if the job has an error. The caller frees the measurement in either case. Collective. */
bool measurement_take(measurement *taken, olk_job *job);
void measurement_free(measurement *taken);

/* These two return a new reference, or NULL if memory has run out. */

/* Returns an array of the slow ranks and pairs, each with its `host`, `subject` and `detail`. */
json_t *measurement_stragglers(const measurement *taken);
json_t *measurement_to_json(const measurement *taken, json_t *stragglers);

void measurement_print(const measurement *taken, json_t *stragglers);

#endif
