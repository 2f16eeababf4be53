/* The monitor's messages. Sends are synchronous, so that the communicator can be drained, and never waited
 * for. */
#include "comm/monitor/state.h"

void olk_mailbox_open(olk_mailbox *mailbox, MPI_Comm comm) {
    mailbox->comm = comm;
    mailbox->receive = MPI_REQUEST_NULL;
    for (int i = 0; i < OLK_OUTBOX_SLOTS; i++) {
        mailbox->sends[i] = MPI_REQUEST_NULL;
        mailbox->unsent_to[i] = -1;
    }
}

static bool is_free(const olk_mailbox *mailbox, int slot) {
    return mailbox->unsent_to[slot] < 0 && mailbox->sends[slot] == MPI_REQUEST_NULL;
}

void olk_mailbox_post(olk_monitor *monitor, int to, olk_message message) {
    olk_mailbox *mailbox = &monitor->mailbox;
    int slots = message.kind <= OLK_MESSAGE_FATAL ? OLK_OUTBOX_SLOTS : OLK_OUTBOX_SPARE_SLOTS, slot = 0;
    while (slot < slots && !is_free(mailbox, slot))
        slot++;
    if (slot == slots)
        return;
    message.from = monitor->rank;
    mailbox->outgoing[slot] = message;
    mailbox->unsent_to[slot] = to;
    mailbox->used = slot < mailbox->used ? mailbox->used : slot + 1;
}

/* A failure to reach one peer must not keep word of it from the others. */
int olk_mailbox_flush(olk_mailbox *mailbox) {
    int failure = MPI_SUCCESS;
    for (int i = 0; i < mailbox->used; i++) {
        int code = MPI_SUCCESS, finished;
        if (mailbox->unsent_to[i] >= 0)
            code = MPI_Issend(&mailbox->outgoing[i], sizeof(olk_message), MPI_BYTE, mailbox->unsent_to[i], 0,
                              mailbox->comm, &mailbox->sends[i]);
        else if (mailbox->sends[i] != MPI_REQUEST_NULL)
            code = MPI_Test(&mailbox->sends[i], &finished, MPI_STATUS_IGNORE);
        mailbox->unsent_to[i] = -1;
        failure = code == MPI_SUCCESS ? failure : code;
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
                                 .junk = &mailbox->incoming,
                                 .junk_bytes = sizeof(olk_message)};
    olk_drain_begin(&mailbox->drain);
}
