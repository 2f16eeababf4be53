/* Checks the monitor's logic at rank counts that no test machine could launch. One thread plays every
 * monitor, and also their clock and network. */
#include <stdlib.h>

#include "comm/monitor/state.h"
#include "tests/support/support.h"

#define MOST_RANKS 300
#define TIMEOUT 8.0
#define TICK 0.02

static struct {
    olk_monitor *monitors[MOST_RANKS];
    int ranks, frozen;
    int64_t delivered[OLK_MESSAGE_LIVENESS_PROBE + 1];
} world;

static const olk_origin call = {.op = "olk_all_reduce"};

static int end_world(void **state) {
    (void)state;
    while (world.ranks > 0)
        olk_monitor_destroy(world.monitors[--world.ranks]);
    return 0;
}

static void begin_world(int ranks) {
    end_world(NULL);
    world = (__typeof__(world)){.ranks = ranks, .frozen = -1};
    static olk_job job = {.options = {.timeout = TIMEOUT}};
    job.ranks[OLK_AXIS_WORLD] = ranks;
    for (int rank = 0; rank < ranks; rank++) {
        job.rank[OLK_AXIS_WORLD] = rank;
        assert_non_null(world.monitors[rank] = olk_monitor_create(&job));
        olk_mailbox_open(&world.monitors[rank]->mailbox, MPI_COMM_NULL);
    }
}

static bool deliver(olk_envelope *envelope) {
    if (!envelope->unsent || envelope->to == world.frozen)
        return false;
    olk_message message = envelope->message;
    olk_monitor *monitor = world.monitors[envelope->to];
    envelope->unsent = false;
    world.delivered[message.kind]++;
    if (message.kind <= OLK_MESSAGE_FATAL)
        olk_consensus_receive(monitor, &message);
    else
        olk_detection_receive(monitor, &message);
    olk_consensus_advance(monitor);
    return true;
}

static void deliver_all(void) {
    for (bool moving = true; moving;) {
        moving = false;
        for (int rank = 0; rank < world.ranks; rank++)
            for (int slot = 0; slot < world.monitors[rank]->mailbox.used; slot++)
                moving |= deliver(&world.monitors[rank]->mailbox.outgoing[slot]);
    }
}

/* The first `reporting` ranks report progress all the while. */
static void run_for(double seconds, int reporting) {
    for (int tick = 0; tick < (int)(seconds / TICK); tick++) {
        for (int rank = 0; rank < world.ranks; rank++) {
            if (rank == world.frozen)
                continue;
            if (rank < reporting)
                olk_monitor_note_progress(world.monitors[rank]);
            world.monitors[rank]->clock += TICK;
            olk_detection_advance(world.monitors[rank]);
            olk_consensus_advance(world.monitors[rank]);
        }
        deliver_all();
    }
}

static void wait_for(int rank, int peer) {
    olk_monitor_watch(world.monitors[rank], &call, OLK_WAITING, 1);
    olk_monitor_expect(world.monitors[rank], &call, peer, 0, 0);
}

static void raise_on(int rank) {
    olk_monitor_raise(world.monitors[rank], &(olk_error){.kind = OLK_ERROR_USER, .rank = rank});
}

static void raise_fatal_on(int rank) {
    olk_monitor_raise(world.monitors[rank],
                      &(olk_error){.kind = OLK_ERROR_USER, .rank = rank, .fatal = true});
}

static void check_consensus(olk_status kind, int blamed, const char *text) {
    for (int rank = 0; rank < world.ranks; rank++) {
        olk_consensus consensus;
        olk_monitor_consensus(world.monitors[rank], &consensus);
        if (rank == world.frozen)
            continue;
        assert_error(&consensus.error, kind, text);
        assert_int_equal(consensus.error.rank, blamed);
        assert_true(consensus.agreed);
    }
}

static void check_no_alarm(void) {
    for (int rank = 0; rank < world.ranks; rank++)
        assert_false(olk_monitor_alarmed(world.monitors[rank]));
}

/* Ranks vote and fail at random while messages arrive in any order, some of them generations late. */
static void play_generation(uint64_t *seed) {
    int64_t votes[MOST_RANKS] = {0}, least_votes = INT64_MAX;
    int lowest = world.ranks;
    for (int agreed = 0, move = 0; agreed < world.ranks; move++) {
        assert_in_range(move, 0, 10000 * world.ranks);
        int rank = (int)test_random_below(seed, world.ranks);
        olk_monitor *monitor = world.monitors[rank];
        if (!olk_monitor_alarmed(monitor) && move > 3 * world.ranks && test_random_below(seed, 4) == 0) {
            raise_on(rank);
            lowest = rank < lowest ? rank : lowest;
        }
        if (olk_monitor_vote(monitor) > 0)
            votes[rank]++;
        olk_consensus_advance(monitor);
        deliver(&monitor->mailbox.outgoing[test_random_below(seed, monitor->mailbox.used + 1)]);
        while (agreed < world.ranks && world.monitors[agreed]->generation.agreed)
            agreed++;
    }
    check_consensus(OLK_ERROR_USER, lowest, "");
    for (int rank = 0; rank < world.ranks; rank++)
        least_votes = votes[rank] < least_votes ? votes[rank] : least_votes;
    for (int rank = 0; rank < world.ranks; rank++) {
        assert_int_equal(world.monitors[rank]->generation.votes, least_votes);
        olk_monitor_next_generation(world.monitors[rank]);
    }
}

static void ranks_agree_on_one_error_and_one_count_of_votes(void **state) {
    (void)state;
    static const int sizes[] = {1, 2, 3, 4, 5, 7, 8, 9, 31, 33, 257};
    uint64_t seed = 1;
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        begin_world(sizes[i]);
        for (int generation = 0; generation < 20; generation++)
            play_generation(&seed);
        deliver_all();
        check_no_alarm();
    }
}

static void deadlock_probes_to_a_frozen_rank_do_not_block_the_senders_heartbeats(void **state) {
    (void)state;
    begin_world(MOST_RANKS);
    int holder = MOST_RANKS - 2, frozen = 100;
    for (int rank = 0; rank < MOST_RANKS; rank++)
        if (rank != frozen)
            wait_for(rank, rank == holder ? frozen : holder);
    run_for(0.5, MOST_RANKS);
    world.frozen = frozen;
    run_for(TIMEOUT - 1, MOST_RANKS);
    const olk_monitor *listener = world.monitors[holder + 1];
    assert_near(listener->detector.heartbeat_heard_at, listener->clock, 1 + TICK);
    check_no_alarm();
    run_for(2, MOST_RANKS);
    check_consensus(OLK_ERROR_RANK_LOST, frozen, "has sent no heartbeat");
}

static void a_deadlock_is_found_in_linear_traffic_though_progress_is_reported(void **state) {
    (void)state;
    begin_world(MOST_RANKS);
    for (int rank = 0; rank < MOST_RANKS; rank++)
        wait_for(rank, (rank + MOST_RANKS - 1) % MOST_RANKS);
    run_for(1.5, MOST_RANKS);
    check_consensus(OLK_ERROR_MISMATCH, 0, "rank 0 waits for rank 299 in olk_all_reduce");
    assert_in_range(world.delivered[OLK_MESSAGE_DEADLOCK_PROBE], MOST_RANKS, 2 * MOST_RANKS);
}

static void a_message_on_its_way_is_no_deadlock(void **state) {
    (void)state;
    begin_world(3);
    for (int rank = 0; rank < 3; rank++)
        wait_for(rank, (rank + 1) % 3);
    olk_monitor_count_sent(world.monitors[2], 1, 0);
    run_for(TIMEOUT - 1, 0);
    check_no_alarm();
    run_for(2, 0);
    check_consensus(OLK_ERROR_TIMEOUT, 2, "every rank has been waiting");
}

static void a_slow_rank_is_blamed_only_once_it_falls_silent(void **state) {
    (void)state;
    begin_world(MOST_RANKS);
    for (int rank = 1; rank < MOST_RANKS; rank++)
        wait_for(rank, rank - 1);
    run_for(2 * TIMEOUT, 1);
    check_no_alarm();
    assert_in_range(world.delivered[OLK_MESSAGE_LIVENESS_PROBE], MOST_RANKS,
                    2 * MOST_RANKS * (int)(TIMEOUT + 1));
    run_for(TIMEOUT + 1.5, 0);
    check_consensus(OLK_ERROR_TIMEOUT, 0, "has been silent");
}

static void a_fatal_error_is_not_displaced_by_one_that_it_causes(void **state) {
    (void)state;
    begin_world(5);
    raise_fatal_on(3);
    run_for(2 * TICK, 0);
    raise_fatal_on(0);
    run_for(0.5, 0);
    check_consensus(OLK_ERROR_USER, 3, "");
}

static void fatal_errors_on_every_rank_become_one_though_a_rank_is_frozen(void **state) {
    (void)state;
    begin_world(MOST_RANKS);
    world.frozen = 0;
    for (int rank = 1; rank < MOST_RANKS; rank++)
        raise_fatal_on(rank);
    run_for(0.5, 0);
    check_consensus(OLK_ERROR_USER, 1, "");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_agree_on_one_error_and_one_count_of_votes),
        cmocka_unit_test(deadlock_probes_to_a_frozen_rank_do_not_block_the_senders_heartbeats),
        cmocka_unit_test(a_deadlock_is_found_in_linear_traffic_though_progress_is_reported),
        cmocka_unit_test(a_message_on_its_way_is_no_deadlock),
        cmocka_unit_test(a_slow_rank_is_blamed_only_once_it_falls_silent),
        cmocka_unit_test(a_fatal_error_is_not_displaced_by_one_that_it_causes),
        cmocka_unit_test(fatal_errors_on_every_rank_become_one_though_a_rank_is_frozen),
    };
    return cmocka_run_group_tests(tests, NULL, end_world);
}
