/* What the monitor's files share.
 *
 * One lock guards all that two threads touch. It is never held across a call to MPI: handlers only put
 * messages in the outbox, and the monitor's thread sends them after it has let go. */
#ifndef OLK_COMM_MONITOR_STATE_H
#define OLK_COMM_MONITOR_STATE_H

#include <pthread.h>
#include <stdatomic.h>

#include "comm/drain.h"
#include "comm/monitor.h"

typedef enum olk_message_kind {
    OLK_MESSAGE_ALARM,
    OLK_MESSAGE_ROUND,
    OLK_MESSAGE_FATAL,
    OLK_MESSAGE_HEARTBEAT,
    OLK_MESSAGE_CHASE,
    OLK_MESSAGE_SWEEP
} olk_message_kind;

typedef struct olk_message {
    olk_message_kind kind;
    int from;
    int64_t epoch;
    union {
        struct {
            int number;
            int64_t least_votes;
        } round;
        struct {
            uint64_t progress; /* the waiter's, when it sent the probe */
            int hops, tag;
            int64_t index;
            bool saw_progress;
        } probe;
    };
    olk_error record; /* the error; or who sent a heartbeat or began a probe, and from what call */
} olk_message;

/* An error's messages number under 100 a rank. The rest leave room for them, and are sent again later. */
#define OLK_OUTBOX_SLOTS 256
#define OLK_OUTBOX_SPARE_SLOTS 32

/* The monitor's thread's alone. */
typedef struct olk_mailbox {
    MPI_Comm comm;
    olk_message outgoing[OLK_OUTBOX_SLOTS];
    MPI_Request sends[OLK_OUTBOX_SLOTS];
    int unsent_to[OLK_OUTBOX_SLOTS]; /* -1 unless the slot's message has yet to be sent */
    int used;                        /* slots from here on are free */
    olk_message incoming;
    MPI_Request receive;
    olk_drain drain;
} olk_mailbox;

#define OLK_MAX_ROUNDS 31

/* The ranks' agreement on one recoverable error. An epoch ends with recovery from it. */
typedef struct olk_epoch {
    int64_t number;
    int64_t votes; /* this rank's yeses; once alarmed, the least of any rank that it has heard of */
    bool alarmed, alarm_sent, settled;
    olk_error chosen;
    int rounds_sent;
    bool round_heard[OLK_MAX_ROUNDS];
} olk_epoch;

typedef struct olk_fatality {
    olk_error chosen; /* of kind OLK_OK until there is one */
    bool sent, settled;
    bool collected; /* by the job's thread, which can then tell the user */
    double changed_at;
} olk_fatality;

/* What the job's thread last told of itself. */
typedef struct olk_watch {
    olk_origin origin;
    int64_t step;
    olk_activity activity;
    olk_origin expecting; /* the call that needs a message from `peer` */
    int peer, tag;
    int64_t index;
    int64_t *sent; /* [ranks, OLK_MONITOR_TAGS] */
    uint64_t progress;
} olk_watch;

typedef struct olk_detector {
    uint64_t progress_seen;
    double progress_at, probed_at, beat_at, heard_at;
    olk_error before; /* the latest heartbeat from the rank before this one */
} olk_detector;

struct olk_monitor {
    int rank, ranks;
    char host[64];
    double timeout, heartbeat_timeout, grace;

    pthread_mutex_t lock;
    pthread_cond_t wake;
    pthread_t thread, watchdog;
    bool started, stopping, stopped, ended;
    atomic_bool alarmed;
    /* Seconds for which the monitor has been running. It stands still while the process is suspended, so that
     * a job that is suspended whole and resumed blames nobody. */
    double clock;
    uint64_t turns;

    olk_epoch epoch;
    olk_fatality fatality;
    olk_watch watch;
    olk_detector detector;
    olk_mailbox mailbox;
};

/* mailbox.c. Posting needs no MPI; the others return an MPI code, and must be called without the lock. */
void olk_mailbox_open(olk_mailbox *mailbox, MPI_Comm comm);
void olk_mailbox_post(olk_monitor *monitor, int to, olk_message message);
int olk_mailbox_flush(olk_mailbox *mailbox);
int olk_mailbox_receive(olk_mailbox *mailbox, olk_message *message, bool *arrived);
void olk_mailbox_begin_drain(olk_mailbox *mailbox);

/* agreement.c and detection.c, with the lock held. */
void olk_agreement_learn(olk_monitor *monitor, const olk_error *error);
void olk_agreement_hear(olk_monitor *monitor, const olk_message *message);
void olk_agreement_advance(olk_monitor *monitor);
void olk_detection_hear(olk_monitor *monitor, const olk_message *message);
void olk_detection_advance(olk_monitor *monitor);

/* Raises a fatal error that is located at this rank's last call. */
void olk_detection_give_up(olk_monitor *monitor, olk_status kind, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* watchdog.c: the body of its thread, given the monitor. */
void *olk_watchdog_run(void *context);

/* Lets go of the lock until that long has passed or `wake` is signalled. Returns the seconds that passed,
 * less any for which the process seems to have been suspended. */
double olk_monitor_sleep(olk_monitor *monitor, double seconds);

#endif
