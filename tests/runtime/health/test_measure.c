/* Checks how `topo --measure` pairs ranks, and how it finds stragglers among given rates. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/support.h"
#include "tools/cli/topo/measure.h"
#include "tools/cli/topo/measure_rounds.h"

#define MOST_RANKS 1024

static int hosts[MOST_RANKS];

typedef enum rank_mapping {
    IN_BLOCKS,
    ROUND_ROBIN /* as under mpirun --map-by node */
} rank_mapping;

static void map_ranks(int ranks, int per_host, rank_mapping mapping) {
    int host_count = (ranks + per_host - 1) / per_host;
    for (int rank = 0; rank < ranks; rank++)
        hosts[rank] = mapping == ROUND_ROBIN ? rank % host_count : rank / per_host * per_host;
}

/* Checks that no rank is in two pairs at once and that no pair is timed twice. Returns the number of
 * rounds. */
static int count_rounds(int ranks, int *within, int *across) {
    static bool met[MOST_RANKS][MOST_RANKS];
    int count, rounds = 0, last_round[MOST_RANKS] = {0};
    memset(met, 0, ranks * sizeof *met);
    pairing *pairings = schedule_pairings(hosts, ranks, &count);
    *within = *across = 0;
    for (const pairing *each = pairings; each < pairings + count; each++) {
        rounds += each == pairings || each->round != each[-1].round;
        assert_true(each == pairings || each->round >= each[-1].round);
        assert_true(0 <= each->first && each->first < each->second && each->second < ranks);
        assert_false(met[each->first][each->second]);
        assert_true(last_round[each->first] < rounds && last_round[each->second] < rounds);
        met[each->first][each->second] = true;
        last_round[each->first] = last_round[each->second] = rounds;
        if (hosts[each->first] == hosts[each->second])
            ++*within;
        else
            ++*across;
    }
    free(pairings);
    return rounds;
}

static void every_pair_is_timed_once(void **state) {
    (void)state;
    int within, across;
    for (int ranks = 1; ranks <= MOST_ROUNDS_ACROSS_HOSTS + 1; ranks++)
        for (int per_host = 1; per_host <= ranks; per_host += 1 + per_host / 2) {
            map_ranks(ranks, per_host, ranks % 3 == 0 ? ROUND_ROBIN : IN_BLOCKS);
            assert_true(count_rounds(ranks, &within, &across) <= ranks + per_host);
            assert_int_equal(within + across, ranks * (ranks - 1) / 2);
        }
    map_ranks(8, 8, IN_BLOCKS);
    assert_int_equal(count_rounds(8, &within, &across), 7);
}

static void large_jobs_take_no_more_rounds(void **state) {
    (void)state;
    int within, across;
    map_ranks(MOST_RANKS, 8, IN_BLOCKS);
    assert_int_equal(count_rounds(MOST_RANKS, &within, &across), 7 + MOST_ROUNDS_ACROSS_HOSTS);
    assert_int_equal(within, MOST_RANKS / 8 * 28);
    assert_true(across > MOST_RANKS / 2 * 60);
}

/* A machine whose true rates are known. */
typedef struct machine {
    double share[MOST_RANKS]; /* of the usual rate that a rank's matmul, and its pairs across hosts, reach */
    int bad_pair[2];          /* runs at half the rate */
    int disturbances;         /* how many more timings of rank 0 lose half their rate */
    bool crowded;             /* other processes are always in the way */
    int retimings;
    measurement taken;
} machine;

static double true_rate(machine *made, const timing *what) {
    double share = made->share[what->first];
    if (what->first == 0 && made->disturbances-- > 0)
        share /= 2;
    if (what->second < 0)
        return 100e9 * share;
    if (what->first == made->bad_pair[0] && what->second == made->bad_pair[1])
        return 100e9;
    double other = made->share[what->second];
    return hosts[what->first] == hosts[what->second] ? 200e9 : 25e9 * (share < other ? share : other);
}

static retiming retime(void *context, const timing *what) {
    machine *made = context;
    made->retimings++;
    return (retiming){true_rate(made, what), made->crowded};
}

static machine *make_machine(int ranks, int per_host) {
    machine *made = calloc(1, sizeof *made);
    map_ranks(ranks, per_host, IN_BLOCKS);
    made->taken = (measurement){.ranks = ranks, .hosts = hosts};
    made->taken.members = calloc(ranks, sizeof(measured_rank));
    made->taken.matmuls = calloc(ranks, sizeof(timing));
    pairing *pairings = schedule_pairings(hosts, ranks, &made->taken.pair_count);
    made->taken.pairs = calloc(made->taken.pair_count + 1, sizeof(timing));
    for (int rank = 0; rank < ranks; rank++) {
        made->share[rank] = 1;
        made->taken.matmuls[rank] = (timing){.first = rank, .second = -1};
        snprintf(made->taken.members[rank].host, sizeof made->taken.members->host, "node%d", rank / per_host);
    }
    for (int i = 0; i < made->taken.pair_count; i++) {
        timing *pair = &made->taken.pairs[i];
        *pair = (timing){.first = pairings[i].first, .second = pairings[i].second};
        snprintf(pair->link, sizeof pair->link,
                 hosts[pair->first] == hosts[pair->second] ? "NV18" : "network");
    }
    free(pairings);
    return made;
}

static void time_and_judge(machine *made, timing *timings, int count) {
    for (int i = 0; i < count; i++)
        timings[i].rate = true_rate(made, &timings[i]);
    made->retimings = 0;
    assert_true(judge_timings(timings, count, retime, made));
}

/* Checks the number of stragglers and the first of them, and then frees the machine. */
static void expect_stragglers(machine *made, size_t count, const char *host, const char *subject,
                              const char *detail) {
    json_t *stragglers = measurement_stragglers(&made->taken), *first = json_array_get(stragglers, 0);
    assert_int_equal(json_array_size(stragglers), count);
    if (count > 0) {
        assert_string_equal(json_string_value(json_object_get(first, "host")), host);
        assert_string_equal(json_string_value(json_object_get(first, "subject")), subject);
        assert_string_equal(json_string_value(json_object_get(first, "detail")), detail);
    }
    json_decref(stragglers);
    free(made->taken.members);
    free(made->taken.matmuls);
    free(made->taken.pairs);
    free(made);
}

static void a_fifth_below_is_slow(void **state) {
    (void)state;
    for (int ranks = 2; ranks <= 8; ranks++) {
        machine *made = make_machine(ranks, 8);
        made->share[1] = 0.8;
        made->share[0] = ranks > 2 ? 0.81 : 1;
        time_and_judge(made, made->taken.matmuls, ranks);
        expect_stragglers(made, 1, "node0", "rank 1",
                          "it multiplies at 80.0 GFLOP/s, 20% below its peers' 100.0");
    }
}

static void noise_is_not_blamed(void **state) {
    (void)state;
    machine *made = make_machine(4, 4);
    made->disturbances = RETIMINGS;
    time_and_judge(made, made->taken.matmuls, 4);
    assert_int_equal(made->retimings, 2 * RETIMINGS);
    assert_int_equal(tally_timings(made->taken.matmuls, 4).healthy, 4);
    expect_stragglers(made, 0, NULL, NULL, NULL);

    made = make_machine(100, 4);
    made->crowded = true;
    for (int rank = 0; rank < 40; rank++)
        made->share[rank] = 0.5;
    time_and_judge(made, made->taken.matmuls, 100);
    tally counts = tally_timings(made->taken.matmuls, 100);
    assert_true(counts.disturbed == 40 && counts.healthy == 60);
    expect_stragglers(made, 0, NULL, NULL, NULL);
}

static void only_identical_hardware_is_compared(void **state) {
    (void)state;
    machine *made = make_machine(4, 2);
    made->share[3] = 0.1;
    made->taken.matmuls[3].hardware_class = 3;
    time_and_judge(made, made->taken.matmuls, 4);
    assert_true(made->taken.matmuls[3].first == 3 && made->taken.matmuls[3].peer_rate == 0);
    made->share[3] = 1;
    time_and_judge(made, made->taken.pairs, 6);
    assert_int_equal(made->retimings, 0);
    expect_stragglers(made, 0, NULL, NULL, NULL);
}

static void a_slow_link_names_its_pair(void **state) {
    (void)state;
    machine *made = make_machine(16, 8);
    made->bad_pair[0] = 9;
    made->bad_pair[1] = 12;
    time_and_judge(made, made->taken.pairs, made->taken.pair_count);
    expect_stragglers(made, 1, "node1", "rank 9",
                      "with rank 12 of node1 (NV18) it moves 100.00 GB/s, 50% below its peers' 200.00");
}

static void a_slow_nic_names_its_rank(void **state) {
    (void)state;
    machine *made = make_machine(16, 8);
    made->share[11] = 0.5;
    time_and_judge(made, made->taken.pairs, made->taken.pair_count);
    expect_stragglers(made, 1, "node1", "rank 11",
                      "8 of its 8 pairs across hosts are slow, on average 50% below their peers");

    /* Two thirds of the pairs across hosts are then slow. */
    made = make_machine(24, 8);
    for (int rank = 8; rank < 16; rank++)
        made->share[rank] = 0.7;
    time_and_judge(made, made->taken.pairs, made->taken.pair_count);
    assert_int_equal(made->retimings, 2 * RETIMINGS * MOST_CONFIRMED);
    expect_stragglers(made, 8, "node1", "rank 8",
                      "16 of its 16 pairs across hosts are slow, on average 30% below their peers");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_pair_is_timed_once),
                                       cmocka_unit_test(large_jobs_take_no_more_rounds),
                                       cmocka_unit_test(a_fifth_below_is_slow),
                                       cmocka_unit_test(noise_is_not_blamed),
                                       cmocka_unit_test(only_identical_hardware_is_compared),
                                       cmocka_unit_test(a_slow_link_names_its_pair),
                                       cmocka_unit_test(a_slow_nic_names_its_rank)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
