/* Pairs ranks in rounds, first within each host and then across hosts. */
#include "tools/cli/topo/measure_rounds.h"

#include <stdint.h>
#include <stdlib.h>

#include "runtime/core/arithmetic.h"

static int rounds_among(int members) {
    return members < 2 ? 0 : members - 1 + members % 2;
}

/* This is the circle method of a round-robin tournament. Members whose numbers sum to twice the round are
 * paired. The one that would be paired with itself gets the last member if the count is even, and otherwise
 * sits the round out, which gives -1. */
static int partner_of(int member, int members, int round) {
    int circle = rounds_among(members);
    if (round >= circle)
        return -1;
    int partner = (2 * round + circle - member) % circle;
    if (member == circle)
        partner = round;
    else if (member == round)
        partner = circle;
    return partner < members ? partner : -1;
}

/* The ranks in the order of their hosts. */
typedef struct roster {
    int *ranks;
    int *start, *size; /* for each host, indexed by its lowest rank */
    int largest;
} roster;

static roster sort_by_host(const int *hosts, int ranks, int *zeros) {
    roster sorted = {.ranks = zeros, .start = zeros + ranks, .size = zeros + 2 * ranks};
    for (int rank = 0; rank < ranks; rank++)
        sorted.size[hosts[rank]]++;
    for (int host = 0, next = 0; host < ranks; host++) {
        sorted.start[host] = next;
        next += sorted.size[host];
        sorted.largest = (int)olk_max_i64(sorted.largest, sorted.size[host]);
        sorted.size[host] = 0;
    }
    for (int rank = 0; rank < ranks; rank++)
        sorted.ranks[sorted.start[hosts[rank]] + sorted.size[hosts[rank]]++] = rank;
    return sorted;
}

static int pair_within_hosts(const roster *sorted, int ranks, int round, pairing *pairings) {
    int count = 0;
    for (int host = 0; host < ranks; host++) {
        const int *members = sorted->ranks + sorted->start[host];
        for (int member = 0; member < sorted->size[host]; member++) {
            int partner = partner_of(member, sorted->size[host], round);
            if (partner > member)
                pairings[count++] = (pairing){round, members[member], members[partner]};
        }
    }
    return count;
}

pairing *schedule_pairings(const int *hosts, int ranks, int *count) {
    int *scratch = calloc(3 * (size_t)ranks, sizeof *scratch);
    if (!scratch)
        return NULL;
    roster sorted = sort_by_host(hosts, ranks, scratch);
    int within = rounds_among(sorted.largest), all = rounds_among(ranks);
    int across = (int)olk_min_i64(all, MOST_ROUNDS_ACROSS_HOSTS);
    pairing *pairings = calloc((size_t)(within + across) * (ranks / 2) + 1, sizeof *pairings);
    *count = 0;
    for (int round = 0; pairings && round < within; round++)
        *count += pair_within_hosts(&sorted, ranks, round, pairings + *count);
    for (int sample = 0; pairings && sample < across; sample++)
        for (int rank = 0; rank < ranks; rank++) {
            int partner = partner_of(rank, ranks, (int)((int64_t)sample * all / across));
            if (partner > rank && hosts[partner] != hosts[rank])
                pairings[(*count)++] = (pairing){within + sample, rank, partner};
        }
    free(scratch);
    return pairings;
}
