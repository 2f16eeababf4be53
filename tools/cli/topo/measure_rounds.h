/* Schedules which pairs of ranks are timed together. In a round, each rank has at most one partner. */
#ifndef OLK_TOOLS_CLI_TOPO_MEASURE_ROUNDS_H
#define OLK_TOOLS_CLI_TOPO_MEASURE_ROUNDS_H

#include <stdbool.h>

/* In a job with at most one more rank than this, every pair is timed. In a larger job each rank is paired
 * with all on its host and with at most this many others, so that the time does not grow with the job. */
#define MOST_ROUNDS_ACROSS_HOSTS 63

typedef struct pairing {
    int round;
    int first, second; /* the lower rank first */
} pairing;

/* hosts[r] is the lowest rank on the host of rank r. Returns the pairings in the order of their rounds, or
 * NULL if memory has run out. The caller frees them. */
pairing *schedule_pairings(const int *hosts, int ranks, int *count);

#endif
