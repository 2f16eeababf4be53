/* Spreading an error, and settling on one. docs/contributing/protocol.pml is a model of this file, and
 * changes with it.
 *
 * A rank's peers are those 1, 2, 4... places after it. An alarm floods along those edges. Then in round j a
 * rank sends the least error and the least count of votes that it knows of to its j-th peer, once it has
 * heard all the earlier rounds. After the last round every rank has, at first or second hand, heard from
 * every other. */
#include <string.h>

#include "comm/monitor/state.h"

/* A lost rank takes no part in rounds, so a fatal error counts as settled once no better one has come for a
 * while. */
#define FATAL_QUIET_SECONDS 0.1

static int round_count(const olk_monitor *monitor) {
    int rounds = 0;
    while ((int64_t)1 << rounds < monitor->ranks)
        rounds++;
    return rounds;
}

static int peer_in_round(const olk_monitor *monitor, int round) {
    return (int)((monitor->rank + ((int64_t)1 << round)) % monitor->ranks);
}

/* Tells the peers that are not yet `told`, as far as the mailbox has room. */
static void flood(olk_monitor *monitor, olk_message_kind kind, const olk_error *error, bool *told) {
    for (int round = 0; round < round_count(monitor); round++)
        if (!told[round])
            told[round] = olk_mailbox_post(
                monitor, peer_in_round(monitor, round),
                (olk_message){.kind = kind, .epoch = monitor->epoch.number, .record = *error});
}

/* Any total order would agree. This one prefers the lowest rank. */
static bool comes_before(const olk_error *a, const olk_error *b) {
    if (b->kind == OLK_OK || a->rank != b->rank)
        return b->kind == OLK_OK || a->rank < b->rank;
    return a->kind != b->kind ? a->kind < b->kind : strcmp(a->message, b->message) < 0;
}

static void merge_error(olk_monitor *monitor, const olk_error *error) {
    if (comes_before(error, &monitor->epoch.chosen))
        monitor->epoch.chosen = *error;
    monitor->epoch.alarmed = true;
    monitor->alarmed = true;
}

static void merge_fatal_error(olk_monitor *monitor, const olk_error *error) {
    if (!monitor->fatality.settled && comes_before(error, &monitor->fatality.chosen))
        monitor->fatality = (olk_fatality){.chosen = *error};
    monitor->alarmed = true;
}

/* A rank that knows of an error adds none of its own: that could reach some ranks only after they had
 * settled, and is as likely an effect as a cause. */
void olk_agreement_learn(olk_monitor *monitor, const olk_error *error) {
    if (error->fatal && monitor->fatality.chosen.kind == OLK_OK)
        merge_fatal_error(monitor, error);
    else if (!error->fatal && !monitor->epoch.alarmed)
        merge_error(monitor, error);
}

void olk_agreement_hear(olk_monitor *monitor, const olk_message *message) {
    olk_epoch *epoch = &monitor->epoch;
    if (message->kind == OLK_MESSAGE_FATAL) {
        merge_fatal_error(monitor, &message->record);
        return;
    }
    if (message->epoch != epoch->number)
        return;
    merge_error(monitor, &message->record);
    if (message->kind == OLK_MESSAGE_ROUND) {
        epoch->round_heard[message->round.number] = true;
        if (message->round.least_votes < epoch->votes)
            epoch->votes = message->round.least_votes;
    }
}

static void advance_rounds(olk_monitor *monitor) {
    olk_epoch *epoch = &monitor->epoch;
    flood(monitor, OLK_MESSAGE_ALARM, &epoch->chosen, epoch->told);
    while (epoch->rounds_sent == 0 || epoch->round_heard[epoch->rounds_sent - 1]) {
        if (epoch->rounds_sent == round_count(monitor)) {
            epoch->settled = true;
            return;
        }
        olk_message message = {.kind = OLK_MESSAGE_ROUND,
                               .epoch = epoch->number,
                               .round = {epoch->rounds_sent, epoch->votes},
                               .record = epoch->chosen};
        if (!olk_mailbox_post(monitor, peer_in_round(monitor, epoch->rounds_sent), message))
            return;
        epoch->rounds_sent++;
    }
}

void olk_agreement_advance(olk_monitor *monitor) {
    olk_fatality *fatality = &monitor->fatality;
    if (fatality->chosen.kind != OLK_OK) {
        if (!fatality->spreading)
            fatality->spread_at = monitor->clock;
        fatality->spreading = true;
        flood(monitor, OLK_MESSAGE_FATAL, &fatality->chosen, fatality->told);
        fatality->settled |=
            monitor->ranks == 1 || monitor->clock - fatality->spread_at >= FATAL_QUIET_SECONDS;
    } else if (monitor->epoch.alarmed && !monitor->epoch.settled) {
        advance_rounds(monitor);
    }
}
