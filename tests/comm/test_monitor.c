/* The monitors' logic at rank counts that no test machine could launch. One thread plays all of them, and
 * their clock and network too. */
#include <stdlib.h>

#include "comm/monitor/state.h"
#include "tests/support/support.h"

#define MOST_RANKS 300
#define TIMEOUT 8.0
#define TICK 0.02

static struct {
    olk_monitor *monitors[MOST_RANKS];
    int ranks, frozen;
    int64_t delivered[OLK_MESSAGE_SWEEP + 1];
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
    (message.kind <= OLK_MESSAGE_FATAL ? olk_agreement_hear : olk_detection_hear)(monitor, &message);
    olk_agreement_advance(monitor);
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
            olk_agreement_advance(world.monitors[rank]);
        }
        deliver_all();
    }
}

static void wait_for(int rank, int peer) {
    olk_monitor_watch(world.monitors[rank], &call, OLK_WAITING, 1);
    olk_monitor_expect(world.monitors[rank], &call, peer, 0, 0);
}

static void raise_on(int rank, bool fatal) {
    olk_monitor_raise(world.monitors[rank],
                      &(olk_error){.kind = OLK_ERROR_USER, .rank = rank, .fatal = fatal});
}

static void check_verdicts(olk_status kind, int blamed, const char *text) {
    for (int rank = 0; rank < world.ranks; rank++) {
        olk_verdict verdict;
        olk_monitor_verdict(world.monitors[rank], &verdict);
        if (rank == world.frozen)
            continue;
        assert_error(&verdict.error, kind, text);
        assert_int_equal(verdict.error.rank, blamed);
        assert_true(verdict.settled);
    }
}

static void check_no_alarm(void) {
    for (int rank = 0; rank < world.ranks; rank++)
        assert_false(olk_monitor_alarmed(world.monitors[rank]));
}

/* Ranks vote and fail at random while messages arrive in any order, some of them epochs late. */
static void play_epoch(uint64_t *seed) {
    int64_t votes[MOST_RANKS] = {0}, least_votes = INT64_MAX;
    int lowest = world.ranks;
    for (int settled = 0, turn = 0; settled < world.ranks; turn++) {
        assert_in_range(turn, 0, 10000 * world.ranks);
        int rank = (int)test_random_below(seed, world.ranks);
        olk_monitor *monitor = world.monitors[rank];
        if (!olk_monitor_alarmed(monitor) && turn > 3 * world.ranks && test_random_below(seed, 4) == 0) {
            raise_on(rank, false);
            lowest = rank < lowest ? rank : lowest;
        }
        votes[rank] += olk_monitor_vote(monitor) > 0;
        olk_agreement_advance(monitor);
        deliver(&monitor->mailbox.outgoing[test_random_below(seed, monitor->mailbox.used + 1)]);
        while (settled < world.ranks && world.monitors[settled]->epoch.settled)
            settled++;
    }
    check_verdicts(OLK_ERROR_USER, lowest, "");
    for (int rank = 0; rank < world.ranks; rank++)
        least_votes = votes[rank] < least_votes ? votes[rank] : least_votes;
    for (int rank = 0; rank < world.ranks; rank++) {
        assert_int_equal(world.monitors[rank]->epoch.votes, least_votes);
        olk_monitor_next_epoch(world.monitors[rank]);
    }
}

static void ranks_settle_on_one_record_and_one_count_of_votes(void **state) {
    (void)state;
    static const int sizes[] = {1, 2, 3, 4, 5, 7, 8, 9, 31, 33, 257};
    uint64_t seed = 1;
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        begin_world(sizes[i]);
        for (int epoch = 0; epoch < 20; epoch++)
            play_epoch(&seed);
        deliver_all();
        check_no_alarm();
    }
}

static void chases_to_a_frozen_rank_do_not_silence_the_rank_that_holds_them(void **state) {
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
    assert_near(listener->detector.heard_at, listener->clock, 1 + TICK);
    check_no_alarm();
    run_for(2, MOST_RANKS);
    check_verdicts(OLK_ERROR_RANK_LOST, frozen, "has sent no heartbeat");
}

static void a_deadlock_is_found_in_linear_traffic_though_progress_is_reported(void **state) {
    (void)state;
    begin_world(MOST_RANKS);
    for (int rank = 0; rank < MOST_RANKS; rank++)
        wait_for(rank, (rank + MOST_RANKS - 1) % MOST_RANKS);
    run_for(1.5, MOST_RANKS);
    check_verdicts(OLK_ERROR_MISMATCH, 0, "rank 0 waits for rank 299 in olk_all_reduce");
    assert_in_range(world.delivered[OLK_MESSAGE_CHASE], MOST_RANKS, 2 * MOST_RANKS);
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
    check_verdicts(OLK_ERROR_TIMEOUT, 2, "every rank has been waiting");
}

static void a_slow_rank_is_blamed_only_once_it_falls_silent(void **state) {
    (void)state;
    begin_world(MOST_RANKS);
    for (int rank = 1; rank < MOST_RANKS; rank++)
        wait_for(rank, rank - 1);
    run_for(2 * TIMEOUT, 1);
    check_no_alarm();
    assert_in_range(world.delivered[OLK_MESSAGE_SWEEP], MOST_RANKS, 2 * MOST_RANKS * (int)(TIMEOUT + 1));
    run_for(TIMEOUT + 1.5, 0);
    check_verdicts(OLK_ERROR_TIMEOUT, 0, "has been silent");
}

static void a_fatal_error_is_not_displaced_by_one_that_it_causes(void **state) {
    (void)state;
    begin_world(5);
    raise_on(3, true);
    run_for(2 * TICK, 0);
    raise_on(0, true);
    run_for(0.5, 0);
    check_verdicts(OLK_ERROR_USER, 3, "");
}

static void fatal_errors_on_every_rank_become_one_though_a_rank_is_frozen(void **state) {
    (void)state;
    begin_world(MOST_RANKS);
    world.frozen = 0;
    for (int rank = 1; rank < MOST_RANKS; rank++)
        raise_on(rank, true);
    run_for(0.5, 0);
    check_verdicts(OLK_ERROR_USER, 1, "");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_settle_on_one_record_and_one_count_of_votes),
        cmocka_unit_test(chases_to_a_frozen_rank_do_not_silence_the_rank_that_holds_them),
        cmocka_unit_test(a_deadlock_is_found_in_linear_traffic_though_progress_is_reported),
        cmocka_unit_test(a_message_on_its_way_is_no_deadlock),
        cmocka_unit_test(a_slow_rank_is_blamed_only_once_it_falls_silent),
        cmocka_unit_test(a_fatal_error_is_not_displaced_by_one_that_it_causes),
        cmocka_unit_test(fatal_errors_on_every_rank_become_one_though_a_rank_is_frozen),
    };
    return cmocka_run_group_tests(tests, NULL, end_world);
}
