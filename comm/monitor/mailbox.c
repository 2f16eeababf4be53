/* Sends and receives the monitor's messages. Sends use MPI's synchronous mode, so that the communicator can
 * be drained, and the monitor never waits for one. */
#include "comm/monitor/state.h"

void olk_mailbox_open(olk_mailbox *mailbox, MPI_Comm comm) {
    mailbox->comm = comm;
    mailbox->receive = MPI_REQUEST_NULL;
    for (int i = 0; i < OLK_OUTBOX_SLOTS; i++)
        mailbox->sends[i] = MPI_REQUEST_NULL;
}

static bool is_free(const olk_mailbox *mailbox, int slot) {
    return !mailbox->outgoing[slot].unsent && mailbox->sends[slot] == MPI_REQUEST_NULL;
}

static bool is_quota_full(const olk_mailbox *mailbox, int to, olk_message_kind kind) {
    bool is_probe = kind == OLK_MESSAGE_DEADLOCK_PROBE || kind == OLK_MESSAGE_LIVENESS_PROBE;
    int in_flight = 0;
    for (int i = 0; i < mailbox->used; i++) {
        const olk_envelope *envelope = &mailbox->outgoing[i];
        if (!is_free(mailbox, i) && envelope->message.kind == kind && (is_probe || envelope->to == to))
            in_flight++;
    }
    return in_flight >= (is_probe ? OLK_PROBE_QUOTA : 1);
}

bool olk_mailbox_post(olk_monitor *monitor, int to, olk_message message) {
    olk_mailbox *mailbox = &monitor->mailbox;
    if (is_quota_full(mailbox, to, message.kind))
        return false;
    int slot = 0;
    while (!is_free(mailbox, slot))
        slot++;
    message.from = monitor->rank;
    mailbox->outgoing[slot] = (olk_envelope){.to = to, .unsent = true, .message = message};
    if (slot >= mailbox->used)
        mailbox->used = slot + 1;
    return true;
}

static int advance_send(olk_mailbox *mailbox, int slot) {
    olk_envelope *envelope = &mailbox->outgoing[slot];
    MPI_Request *send = &mailbox->sends[slot];
    int finished;
    if (!envelope->unsent)
        return *send == MPI_REQUEST_NULL ? MPI_SUCCESS : MPI_Test(send, &finished, MPI_STATUS_IGNORE);
    envelope->unsent = false;
    int code =
        MPI_Issend(&envelope->message, sizeof(olk_message), MPI_BYTE, envelope->to, 0, mailbox->comm, send);
    if (code != MPI_SUCCESS)
        *send = MPI_REQUEST_NULL;
    return code;
}

/* Every send is tried even if one fails, so that the other peers still hear of the failure. */
int olk_mailbox_flush(olk_mailbox *mailbox) {
    int failure = MPI_SUCCESS;
    for (int i = 0; i < mailbox->used; i++) {
        int code = advance_send(mailbox, i);
        if (code != MPI_SUCCESS)
            failure = code;
    }
    while (mailbox->used > 0 && is_free(mailbox, mailbox->used - 1))
        mailbox->used--;
    return failure;
}

int olk_mailbox_receive(olk_mailbox *mailbox, olk_message *message, bool *arrived) {
    int code = MPI_SUCCESS, finished = 0;
    if (mailbox->receive == MPI_REQUEST_NULL)
        code = MPI_Irecv(&mailbox->incoming, sizeof(olk_message), MPI_BYTE, MPI_ANY_SOURCE, 0, mailbox->comm,
                         &mailbox->receive);
    if (code == MPI_SUCCESS)
        code = MPI_Test(&mailbox->receive, &finished, MPI_STATUS_IGNORE);
    *arrived = code == MPI_SUCCESS && finished;
    if (*arrived)
        *message = mailbox->incoming;
    return code;
}

void olk_mailbox_begin_drain(olk_mailbox *mailbox) {
    mailbox->drain = (olk_drain){.comm = mailbox->comm,
                                 .sends = mailbox->sends,
                                 .send_count = OLK_OUTBOX_SLOTS,
                                 .receives = &mailbox->receive,
                                 .receive_count = 1,
                                 .scratch = &mailbox->incoming,
                                 .scratch_bytes = sizeof(olk_message)};
    olk_drain_begin(&mailbox->drain);
}
