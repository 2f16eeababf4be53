#include "scheduler/model/drift_report.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "comm/comm.h"

#define MOST_RANKS_LISTED 8
#define ADVICE                                                                                               \
    "Suspect the memory or the device there, or code that treats the ranks differently. Continue from the "  \
    "last checkpoint"

typedef struct copy {
    uint64_t hash;
    int shard; /* -1 on a rank that has none */
    int coordinates[OLK_MESH_AXES];
} copy;

/* One shard's copies, among those of all ranks. */
typedef struct replica_set {
    const copy *copies;
    int ranks, shard;
    uint64_t usual; /* the majority's hash if there is one, and else the first copy's */
} replica_set;

/* Whether a copy has the usual hash. */
typedef enum side {
    USUAL,
    ODD
} side;

static bool is_on_side(const replica_set *of, int rank, side wanted) {
    side actual = of->copies[rank].hash == of->usual ? USUAL : ODD;
    return of->copies[rank].shard == of->shard && actual == wanted;
}

static int count_side(const replica_set *of, side wanted) {
    int count = 0;
    for (int rank = 0; rank < of->ranks; rank++)
        if (is_on_side(of, rank, wanted))
            count++;
    return count;
}

/* The Boyer-Moore majority algorithm. Returns whether there is a majority. */
static bool choose_usual(replica_set *of) {
    int lead = 0, first = -1;
    for (int rank = 0; rank < of->ranks; rank++) {
        if (of->copies[rank].shard != of->shard)
            continue;
        if (first < 0)
            first = rank;
        if (lead == 0)
            of->usual = of->copies[rank].hash;
        lead += of->copies[rank].hash == of->usual ? 1 : -1;
    }
    if (count_side(of, USUAL) > count_side(of, ODD))
        return true;
    of->usual = of->copies[first].hash;
    return false;
}

typedef struct rank_list {
    char text[160];
} rank_list;

static const char *separator_before(int number, int count) {
    if (number == 1)
        return "";
    return number == count ? " and" : ",";
}

/* As "rank 2", "ranks 0, 1 and 3", or with "and 56 more". */
static rank_list list_side(const replica_set *of, side wanted) {
    int count = count_side(of, wanted), listed = 0;
    rank_list list;
    int length = sprintf(list.text, count == 1 ? "rank" : "ranks");
    for (int rank = 0; rank < of->ranks && listed < MOST_RANKS_LISTED; rank++) {
        if (!is_on_side(of, rank, wanted))
            continue;
        listed++;
        length += sprintf(list.text + length, "%s %d", separator_before(listed, count), rank);
    }
    if (listed < count)
        sprintf(list.text + length, " and %d more", count - listed);
    return list;
}

/* The axis along which the nearest of the usual copies lies. */
static olk_axis axis_from(const replica_set *of, const copy *odd) {
    olk_axis nearest = OLK_AXIS_DATA;
    for (int rank = 0, least = OLK_MESH_AXES + 1; rank < of->ranks; rank++) {
        olk_axis last = OLK_AXIS_DATA;
        int distance = 0;
        for (olk_axis axis = 0; axis < OLK_MESH_AXES; axis++) {
            if (of->copies[rank].coordinates[axis] != odd->coordinates[axis]) {
                distance++;
                last = axis;
            }
        }
        if (is_on_side(of, rank, USUAL) && distance < least) {
            least = distance;
            nearest = last;
        }
    }
    return nearest;
}

/* Only the lowest of the odd ranks raises the error, so that the error's rank does not depend on who is
 * quickest. */
static bool is_first_odd(const replica_set *of, int rank) {
    int first = 0;
    while (first < of->ranks && !is_on_side(of, first, ODD))
        first++;
    return first == rank;
}

void olk_drift_report_replicas(const olk_call *call, const char *what, const char *parameter, olk_replica own,
                               uint64_t hash) {
    const olk_job *job = call->job;
    copy mine = {hash, .shard = own.count > 0 ? own.shard : -1};
    memcpy(mine.coordinates, job->rank, sizeof mine.coordinates);
    copy *copies = olk_host_allocate(call, (size_t)job->ranks[OLK_AXIS_WORLD], sizeof mine);
    if (copies && olk_host_gather(call, OLK_AXIS_WORLD, &mine, copies, sizeof mine) && own.count > 0) {
        replica_set of = {copies, job->ranks[OLK_AXIS_WORLD], .shard = own.shard};
        bool has_majority = choose_usual(&of);
        if (is_first_odd(&of, job->rank[OLK_AXIS_WORLD]))
            olk_fail(
                call, OLK_ERROR_MISMATCH,
                has_majority
                    ? "the replicas of %.200s differ along the %s axis: %s have drifted on %s, and agree on "
                      "%s. " ADVICE
                    : "the replicas of %.200s differ along the %s axis: %s on %s are not those on %s, and "
                      "no majority says which are right. " ADVICE,
                parameter, olk_axis_name(axis_from(&of, &mine)), what, list_side(&of, ODD).text,
                list_side(&of, USUAL).text);
    }
    free(copies);
}

void olk_drift_report_masters(const olk_call *call, const char *parameter) {
    olk_fail(call, OLK_ERROR_MISMATCH,
             "the master weights of %.200s have drifted on rank %d, and no longer match its weights. " ADVICE,
             parameter, call->job->rank[OLK_AXIS_WORLD]);
}
