/* Decides which measured rates are slow, and which ranks are the stragglers behind them. Every rank reaches
 * the same answer. */
#ifndef OLK_TOOLS_CLI_TOPO_MEASURE_JUDGE_H
#define OLK_TOOLS_CLI_TOPO_MEASURE_JUDGE_H

#include <stdbool.h>
#include <stdint.h>

/* A rate is slow if it is at most this fraction of its peers' rate. */
#define SLOW_SHARE 0.8
/* A suspect is timed again up to RETIMINGS times before it is called slow. After MOST_CONFIRMED suspects, the
 * first timing of the rest is believed. */
#define RETIMINGS 5
#define MOST_CONFIRMED 32

#define LINK_NAME_SIZE 8

/* One rank's matmul, or one pair's exchange. Timings with the same `hardware_class` and `link` are of one
 * kind, and are each other's peers. */
typedef struct timing {
    int first, second; /* ranks; `second` is -1 for a matmul */
    int64_t hardware_class;
    char link[LINK_NAME_SIZE];
    double rate;

    /* judge_timings sets these. */
    double peer_rate; /* the upper quartile of its kind, or 0 if it has no peers */
    bool slow;
    bool disturbed; /* it seemed slow, but never had its cores to itself */
} timing;

typedef struct retiming {
    double rate;    /* 0 after a failure */
    bool disturbed; /* other processes kept one of its ranks waiting */
} retiming;

/* Repeats a timing while all other ranks are idle. */
typedef retiming retime_function(void *context, const timing *what);

/* Sorts the timings by kind and then by rate, and judges them. Noise only ever slows things down, so a
 * suspect's best run is compared with the best of a peer whose runs are interleaved with its own. Returns
 * false after a failure. */
bool judge_timings(timing *timings, int count, retime_function *retime, void *context);

/* Counts the timings at the start of the array that are of the first one's kind. */
int count_peers(const timing *timings, int count);

/* The counts of the timings that were not slow, by outcome. */
typedef struct tally {
    int healthy, alone, disturbed;
} tally;
tally tally_timings(const timing *timings, int count);

/* How one rank's pairs fared, either within its host or across hosts. */
typedef struct rank_record {
    int pairs, slow_pairs; /* counting only pairs that have peers */
    double slow_shares;    /* the sum, over the slow pairs, of each one's rate divided by its peers' */
} rank_record;

/* Each rank has two records: records[2 * rank] for pairs within its host, and the next for pairs across
 * hosts. Returns the index of the one that counts its pair with `partner`. */
int record_index(const int *hosts, int rank, int partner);

/* Adds the pairs to their ranks' records. */
void record_pairs(const timing *pairs, int count, const int *hosts, rank_record *records);

/* Returns whether most of a rank's pairs are slow, which makes that rank their likely cause. */
bool is_straggler(const rank_record *record);

#endif
