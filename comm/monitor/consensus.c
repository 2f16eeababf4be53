/* Spreads an error to every rank, and brings the ranks to consensus on one error and one count of votes.
 * docs/contributing/protocol.pml models this file, so change the two together.
 *
 * A rank's peers are the ranks 1, 2, 4... places after it. An alarm floods along those edges. The ranks then
 * run a dissemination all-reduce: once a rank has heard all earlier rounds, it sends its j-th peer the
 * first-ranked error and the lowest count of votes that it knows of. After the last round every rank has
 * heard from every other, directly or indirectly. */
#include <string.h>

#include "comm/monitor/state.h"
#include "comm/mpi/tree.h"

/* A lost rank cannot take part in the rounds, so a fatal error counts as agreed once no better one has
 * arrived for this long. */
#define FATAL_QUIET_SECONDS 0.1

static int round_count(const olk_monitor *monitor) {
    return olk_tree_levels(monitor->ranks);
}

static int peer_in_round(const olk_monitor *monitor, int round) {
    return (int)((monitor->rank + ((int64_t)1 << round)) % monitor->ranks);
}

/* Sends the error to each peer that has not been `told` yet, as far as the mailbox has room. */
static void flood(olk_monitor *monitor, olk_message_kind kind, const olk_error *error, bool *told) {
    for (int round = 0; round < round_count(monitor); round++)
        if (!told[round])
            told[round] = olk_mailbox_post(
                monitor, peer_in_round(monitor, round),
                (olk_message){.kind = kind, .generation = monitor->generation.number, .record = *error});
}

/* Orders errors so that every rank picks the same one. Any total order would do; this one prefers the lowest
 * rank. */
static bool comes_before(const olk_error *a, const olk_error *b) {
    if (b->kind == OLK_OK)
        return true;
    if (a->rank != b->rank)
        return a->rank < b->rank;
    if (a->kind != b->kind)
        return a->kind < b->kind;
    return strcmp(a->message, b->message) < 0;
}

static void merge_error(olk_monitor *monitor, const olk_error *error) {
    if (comes_before(error, &monitor->generation.chosen))
        monitor->generation.chosen = *error;
    monitor->generation.alarmed = true;
    monitor->alarmed = true;
}

static void merge_fatal_error(olk_monitor *monitor, const olk_error *error) {
    if (!monitor->fatal_state.agreed && comes_before(error, &monitor->fatal_state.chosen))
        monitor->fatal_state = (olk_fatal_state){.chosen = *error};
    monitor->alarmed = true;
}

/* A rank that already knows of an error adds none of its own. The new error could reach some ranks only after
 * they had agreed, and it is as likely to be an effect as a cause. */
void olk_consensus_raise(olk_monitor *monitor, const olk_error *error) {
    if (error->fatal && monitor->fatal_state.chosen.kind == OLK_OK)
        merge_fatal_error(monitor, error);
    else if (!error->fatal && !monitor->generation.alarmed)
        merge_error(monitor, error);
}

void olk_consensus_receive(olk_monitor *monitor, const olk_message *message) {
    olk_generation *generation = &monitor->generation;
    if (message->kind == OLK_MESSAGE_FATAL) {
        merge_fatal_error(monitor, &message->record);
        return;
    }
    if (message->generation != generation->number)
        return;
    merge_error(monitor, &message->record);
    if (message->kind == OLK_MESSAGE_ROUND) {
        generation->round_heard[message->round.number] = true;
        if (message->round.least_votes < generation->votes)
            generation->votes = message->round.least_votes;
    }
}

static void advance_rounds(olk_monitor *monitor) {
    olk_generation *generation = &monitor->generation;
    flood(monitor, OLK_MESSAGE_ALARM, &generation->chosen, generation->told);
    while (generation->rounds_sent == 0 || generation->round_heard[generation->rounds_sent - 1]) {
        if (generation->rounds_sent == round_count(monitor)) {
            generation->agreed = true;
            return;
        }
        olk_message message = {.kind = OLK_MESSAGE_ROUND,
                               .generation = generation->number,
                               .round = {.number = generation->rounds_sent, .least_votes = generation->votes},
                               .record = generation->chosen};
        if (!olk_mailbox_post(monitor, peer_in_round(monitor, generation->rounds_sent), message))
            return;
        generation->rounds_sent++;
    }
}

void olk_consensus_advance(olk_monitor *monitor) {
    olk_fatal_state *fatal_state = &monitor->fatal_state;
    if (fatal_state->chosen.kind != OLK_OK) {
        if (!fatal_state->spreading)
            fatal_state->spread_at = monitor->clock;
        fatal_state->spreading = true;
        flood(monitor, OLK_MESSAGE_FATAL, &fatal_state->chosen, fatal_state->told);
        if (monitor->ranks == 1 || monitor->clock - fatal_state->spread_at >= FATAL_QUIET_SECONDS)
            fatal_state->agreed = true;
    } else if (monitor->generation.alarmed && !monitor->generation.agreed) {
        advance_rounds(monitor);
    }
}
