/* Compares each rate with its peers', and times suspects again before calling them slow. */
#include "tools/cli/topo/measure_judge.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

static int compare_kinds(const timing *a, const timing *b) {
    return a->hardware_class != b->hardware_class ? ORDER(a->hardware_class, b->hardware_class)
                                                  : strcmp(a->link, b->link);
}

static int compare_timings(const void *left, const void *right) {
    const timing *a = left, *b = right;
    int by_kind = compare_kinds(a, b);
    if (by_kind)
        return by_kind;
    if (a->rate != b->rate)
        return ORDER(a->rate, b->rate);
    return a->first != b->first ? ORDER(a->first, b->first) : ORDER(a->second, b->second);
}

int count_peers(const timing *timings, int count) {
    int peers = 0;
    while (peers < count && compare_kinds(timings, timings + peers) == 0)
        peers++;
    return peers;
}

static bool is_slow(const timing *suspect) {
    return suspect->rate <= SLOW_SHARE * suspect->peer_rate;
}

static bool try_again(timing *suspect, const timing *peer, retime_function *retime, void *context) {
    suspect->disturbed = true;
    for (int attempt = 0; attempt < RETIMINGS && is_slow(suspect); attempt++) {
        retiming own = retime(context, suspect), peers = retime(context, peer);
        if (own.rate == 0 || peers.rate == 0)
            return false;
        suspect->rate = fmax(suspect->rate, own.rate);
        suspect->peer_rate = fmax(suspect->peer_rate, peers.rate);
        suspect->disturbed &= own.disturbed;
    }
    return true;
}

/* Timings are compared with the upper quartile. The median would not do, because one bad host of three is in
 * two thirds of the pairs. */
static bool judge_kind(timing *timings, int count, retime_function *retime, void *context) {
    const timing *peer = &timings[3 * (int64_t)count / 4];
    int confirmed = 0, disturbed = 0;
    for (timing *each = timings; each < timings + count; each++) {
        each->peer_rate = count > 1 ? peer->rate : 0;
        each->disturbed = disturbed > confirmed;
        if (is_slow(each) && confirmed + disturbed < MOST_CONFIRMED &&
            !try_again(each, peer, retime, context))
            return false;
        each->disturbed &= is_slow(each);
        each->slow = is_slow(each) && !each->disturbed;
        if (each->slow)
            confirmed++;
        if (each->disturbed)
            disturbed++;
    }
    return true;
}

bool judge_timings(timing *timings, int count, retime_function *retime, void *context) {
    qsort(timings, count, sizeof *timings, compare_timings);
    for (int first = 0, peers; first < count; first += peers) {
        peers = count_peers(timings + first, count - first);
        if (!judge_kind(timings + first, peers, retime, context))
            return false;
    }
    qsort(timings, count, sizeof *timings, compare_timings);
    return true;
}

tally tally_timings(const timing *timings, int count) {
    tally counts = {0};
    for (const timing *each = timings; each < timings + count; each++) {
        if (each->peer_rate == 0)
            counts.alone++;
        else if (!is_slow(each))
            counts.healthy++;
        if (each->disturbed)
            counts.disturbed++;
    }
    return counts;
}

int record_index(const int *hosts, int rank, int partner) {
    return hosts[rank] == hosts[partner] ? 2 * rank : 2 * rank + 1;
}

static void record_pair(const timing *pair, rank_record *record) {
    record->pairs++;
    if (pair->slow) {
        record->slow_pairs++;
        record->slow_shares += pair->rate / pair->peer_rate;
    }
}

void record_pairs(const timing *pairs, int count, const int *hosts, rank_record *records) {
    for (const timing *pair = pairs; pair < pairs + count; pair++) {
        if (pair->peer_rate > 0) {
            record_pair(pair, &records[record_index(hosts, pair->first, pair->second)]);
            record_pair(pair, &records[record_index(hosts, pair->second, pair->first)]);
        }
    }
}

bool is_straggler(const rank_record *record) {
    return record->slow_pairs > 1 && 2 * record->slow_pairs > record->pairs;
}
