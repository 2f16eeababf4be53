/* A model of the protocol in docs/contributing/protocol.md, for spin. tools/dev/check-protocol.sh runs it.
 *
 * Three ranks each have a job's thread and a monitor. The threads run STEPS steps and a last barrier, and recover
 * whenever a call fails. In each of the first GENERATIONS generations, any of the RAISERS may meet an error at any
 * moment. With FATAL, one rank may also die or meet a fatal error at any moment. Each BUG_* macro injects a bug.
 *
 * A d_step is what the code does under the monitor's lock, or in one poll. Messages arrive in any order and after
 * any delay. An error record is identified by the rank that raised it. */

#ifndef STEPS
#define STEPS 2
#endif
#ifndef GENERATIONS
#define GENERATIONS 2
#endif
#ifndef RAISERS
#define RAISERS 7 /* a bit for each rank */
#endif
#ifndef LATE
#define LATE 0 /* a bit for each of the six links on which an alarm may linger into later generations */
#endif

#define RANKS 3
#define ROUNDS 2
#define CHUNKS 2 /* of an update */
#define NONE 0   /* records are rank + 1 */

#define PEER(j) ((me + (1 << j)) % RANKS)
#define SLOT(rank, j) (rank * ROUNDS + j)
#define ALL(array, least) (array[0] >= least && array[1] >= least && array[2] >= least)
#define BETTER(a, b) (b == NONE || a < b)

typedef Message {
    unsigned record : 2; /* NONE if the slot is free */
    unsigned generation : 2;
    unsigned votes : 4
}

typedef Monitor {
    unsigned generation : 2;
    unsigned votes : 4;
    unsigned chosen : 2; /* NONE until it is alarmed */
    unsigned rounds_sent : 2;
    unsigned round_heard : 2; /* a bit for each round */
    bit agreed;
    unsigned fatal : 2;
    bit dead
}

Monitor monitors[RANKS];
#define my monitors[me]
#define ALARMED (my.chosen != NONE || my.fatal != NONE)
#define IS_DOWN(rank) (monitors[rank].dead || monitors[rank].fatal != NONE)

/* In flight, by receiver and round. */
Message alarms[RANKS * ROUNDS], rounds[RANKS * ROUNDS];
byte fatals[RANKS];

bool draining[RANKS];
byte barriers[RANKS]; /* of drains, entered so far */
byte steps_done[RANKS];

/* What has been sent since the last drain. A vote's parts go up a tree to rank 0, and its result comes down. The
 * tree here is the chain 0, 1, 2, so that one rank depends on an inner one. */
byte signatures[RANKS], parts[RANKS], results[RANKS];

/* ---- The checks, and the variables that only they use ---- */

byte updates[RANKS * CHUNKS]; /* how often each chunk was applied */
byte agreed_record, agreed_votes, agreed_ranks;
byte agreed_step, recovered_ranks;
byte fatal_record, ended_ranks, finished_ranks;

inline check_consensus() {
    assert(agreed_ranks == 0 || (agreed_record == my.chosen && agreed_votes == my.votes));
    agreed_ranks = (agreed_ranks + 1) % RANKS;
    agreed_record = (agreed_ranks -> my.chosen : NONE);
    agreed_votes = (agreed_ranks -> my.votes : 0)
}

inline check_all_or_none() {
    assert(steps_done[0] == steps_done[1] && steps_done[1] == steps_done[2])
}

inline check_updated_once() {
    assert(updates[me * CHUNKS] == steps_done[me] && updates[me * CHUNKS + 1] == steps_done[me])
}

inline check_same_next_step() {
    assert(recovered_ranks == 0 || agreed_step == steps_done[me]);
    recovered_ranks = (recovered_ranks + 1) % RANKS;
    agreed_step = (recovered_ranks -> steps_done[me] : 0)
}

/* ---- The monitor: comm/monitor/consensus.c ---- */

inline clear(message) {
    message.record = NONE;
    message.generation = 0;
    message.votes = 0
}

inline post(message, count) {
    assert(message.record == NONE);
    message.record = my.chosen;
    message.generation = my.generation;
    message.votes = count
}

inline forget_error() {
    my.votes = 0;
    my.chosen = NONE;
    my.rounds_sent = 0;
    my.round_heard = 0;
    my.agreed = false
}

/* To keep the search small, a message is taken off the network as soon as it can no longer change anything. That
 * relies on the test of its generation, which the LATE links are there to check. */
#define RECEIVER monitors[slot / ROUNDS]
hidden byte slot;
inline drop_idle_messages() {
    for (slot : 0 .. RANKS * ROUNDS - 1) {
        if
        :: IS_DOWN(slot / ROUNDS) ->
            clear(alarms[slot]);
            clear(rounds[slot]);
            fatals[slot / ROUNDS] = NONE
        :: !IS_DOWN(slot / ROUNDS) && !(LATE & (1 << slot)) && alarms[slot].generation == RECEIVER.generation &&
           !BETTER(alarms[slot].record, RECEIVER.chosen) ->
            clear(alarms[slot])
        :: else
        fi
    }
    skip
}

/* The mailbox allows one alarm in flight to a peer, and one from an earlier generation may still be. */
inline post_alarm(j) {
    if
    :: alarms[SLOT(PEER(j), j)].record == NONE -> post(alarms[SLOT(PEER(j), j)], 0)
    :: else
    fi
}

#ifdef BUG_AGREE_EARLY
#define ROUND_IS_OVER (my.rounds_sent != 1 || (my.round_heard & 1))
#else
#define ROUND_IS_OVER (my.rounds_sent == 0 || (my.round_heard & (1 << (my.rounds_sent - 1))))
#endif
#define CAN_ADVANCE (my.chosen != NONE && !my.agreed && ROUND_IS_OVER)

inline advance_rounds() {
    if
    :: CAN_ADVANCE && my.rounds_sent == 0 -> post_alarm(0); post_alarm(1)
    :: else
    fi;
    do
    :: CAN_ADVANCE && my.rounds_sent < ROUNDS ->
        post(rounds[SLOT(PEER(my.rounds_sent), my.rounds_sent)], my.votes);
        my.rounds_sent++
    :: CAN_ADVANCE && my.rounds_sent == ROUNDS ->
        my.agreed = true;
        check_consensus()
    :: else -> break
    od;
    drop_idle_messages()
}

#ifdef BUG_IGNORE_GENERATION
#define IS_CURRENT(message) true
#else
#define IS_CURRENT(message) (message.generation == my.generation)
#endif

inline hear(message, round_bit) {
    if
    :: IS_CURRENT(message) ->
        assert(my.generation < GENERATIONS); /* or this is an error that nobody raised */
        assert(!my.agreed || !BETTER(message.record, my.chosen));
        my.chosen = (BETTER(message.record, my.chosen) -> message.record : my.chosen);
        my.round_heard = my.round_heard | round_bit;
        my.votes = (round_bit && message.votes < my.votes -> message.votes : my.votes)
    :: else
    fi;
    clear(message);
    advance_rounds()
}

/* The rounds stop, so what they had gathered no longer matters. */
inline learn_fatal(record) {
    my.fatal = record;
    forget_error();
    fatals[PEER(0)] = my.fatal;
    fatals[PEER(1)] = my.fatal;
    drop_idle_messages()
}

/* This error stands for any that the job's thread or a deadlock probe can raise. Neither raises one in a drain. */
#define MEETS_ERROR (my.generation < GENERATIONS && (RAISERS & (1 << me)) && !draining[me] && !IS_DOWN(me))

proctype monitor(byte me) {
end:
    do
#ifdef BUG_RAISE_AFTER_ALARM
    :: d_step { MEETS_ERROR && !my.agreed && BETTER(me + 1, my.chosen) -> my.chosen = me + 1 }
#else
    :: d_step { MEETS_ERROR && !ALARMED -> my.chosen = me + 1 }
#endif
    :: d_step { CAN_ADVANCE -> advance_rounds() }
    :: d_step { alarms[SLOT(me, 0)].record != NONE -> hear(alarms[SLOT(me, 0)], 0) }
    :: d_step { alarms[SLOT(me, 1)].record != NONE -> hear(alarms[SLOT(me, 1)], 0) }
    :: d_step { rounds[SLOT(me, 0)].record != NONE -> hear(rounds[SLOT(me, 0)], 1) }
    :: d_step { rounds[SLOT(me, 1)].record != NONE -> hear(rounds[SLOT(me, 1)], 2) }
#ifdef FATAL
    :: d_step { fatal_record == NONE -> fatal_record = me + 1; learn_fatal(fatal_record) }
    :: d_step { fatal_record == NONE -> fatal_record = me + 1; my.dead = true; forget_error(); drop_idle_messages() }
#ifndef BUG_NO_HEARTBEAT
    :: d_step { monitors[(me + RANKS - 1) % RANKS].dead && !IS_DOWN(me) -> learn_fatal(fatal_record) }
#endif
    :: d_step { fatals[me] != NONE -> learn_fatal(fatals[me]) }
#endif
    od
}

/* ---- The job's thread: comm/mpi/host_transfer.c, comm/comm.c, job/recover.c, scheduler/optim/optimizer.c ----
 *
 * A thread that notices an alarm does nothing more until the error is agreed. To the rest of the model that is the
 * same as staying where it is, so here it leaves for recovery only then. Until then it may also go on, like a thread
 * that has not noticed yet. In the same way, it may end at any time once a fatal error is known. */

#ifdef BUG_VOTE_AFTER_ALARM
#define VOTES_NO (my.agreed || my.fatal != NONE)
#else
#define VOTES_NO ALARMED
#endif

#ifdef BUG_LEAVE_VOTE
#define VOTE_IS_LOST my.agreed
#else
#define VOTE_IS_LOST (my.agreed && my.votes < parts[me])
#endif

#define RUNS(guard) (!my.dead && (guard))
#define REDUCTION_ENDS (me == 0 -> ALL(parts, parts[me]) : results[me - 1] >= parts[me])

inline next_generation() {
    my.generation++;
    forget_error()
}

proctype job(byte me) {
    bool recovering;
    byte owed; /* chunks of the update that are still to do */

    /* continue_update, and then the next call, which posts its signature. */
work:
    do
    :: d_step { RUNS(owed > 0) -> owed--; updates[me * CHUNKS + owed]++ }
    :: atomic { RUNS(owed == 0) -> signatures[me]++; break }
    :: atomic { my.agreed -> goto recover }
    :: atomic { IS_DOWN(me) -> goto done }
    od;

    /* run_vote, once the signature has passed. */
    if
    :: atomic { RUNS(ALL(signatures, signatures[me]) && !VOTES_NO) -> my.votes++; parts[me]++ }
    :: atomic { my.agreed -> goto recover }
    :: atomic { IS_DOWN(me) -> goto done }
    fi;

    /* vote_decided. The vote was recovery's, a step's, or the last barrier's. */
    if
    :: atomic { VOTE_IS_LOST -> goto recover }
    :: atomic { IS_DOWN(me) -> goto done }
    :: atomic {
        RUNS(REDUCTION_ENDS) ->
        results[me] = parts[me];
        check_updated_once();
        if
        :: recovering -> check_same_next_step(); recovering = false; goto work
        :: !recovering && steps_done[me] < STEPS -> steps_done[me]++; owed = CHUNKS; goto work
        :: else -> finished_ranks++; goto done
        fi
    }
    fi;

    /* olk_recover. Its first vote is left out, since a job that has an error posts no signature and casts no vote. */
recover:
    atomic {
        recovering = true;
        draining[me] = true;
#ifndef BUG_GENERATION_AFTER_DRAIN
        next_generation();
#endif
        barriers[me]++
    }
    /* Until the first barrier completes, a rank discards what it is sent. */
    if
    :: d_step {
        RUNS(ALL(barriers, barriers[me])) ->
        check_all_or_none();
        signatures[me] = 0;
        parts[me] = 0;
        results[me] = 0;
        barriers[me]++
    }
    :: atomic { IS_DOWN(me) -> goto done }
    fi;
    if
    :: atomic {
        RUNS(ALL(barriers, barriers[me])) ->
#ifdef BUG_GENERATION_AFTER_DRAIN
        next_generation();
#endif
#ifdef BUG_RESTART_UPDATE
        owed = (owed -> CHUNKS : 0);
#endif
        draining[me] = false;
        goto work
    }
    :: atomic { IS_DOWN(me) -> goto done }
    fi;

done:
    atomic {
        owed = 0;
        recovering = false;
        ended_ranks++;
        assert(ended_ranks < RANKS || fatal_record != NONE || finished_ranks == RANKS)
    }
}

init {
    atomic {
        run job(0); run job(1); run job(2);
        run monitor(0); run monitor(1); run monitor(2)
    }
}
