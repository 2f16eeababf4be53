/* The state that the monitor's files share.
 *
 * One lock guards everything that two threads touch. It is never held across an MPI call: handlers only put
 * messages in the outbox, and the monitor's thread sends them after it has released the lock. */
#ifndef OLK_COMM_MONITOR_STATE_H
#define OLK_COMM_MONITOR_STATE_H

#include <pthread.h>
#include <stdatomic.h>

#include "comm/monitor/monitor.h"
#include "comm/mpi/drain.h"
#include "runtime/fs/io_watch.h"

/* consensus.c handles the first three kinds, and detection.c the rest. */
typedef enum olk_message_kind {
    OLK_MESSAGE_ALARM, /* floods a recoverable error */
    OLK_MESSAGE_ROUND, /* is one round of the consensus on that error */
    OLK_MESSAGE_FATAL, /* floods a fatal error */
    OLK_MESSAGE_HEARTBEAT,
    OLK_MESSAGE_DEADLOCK_PROBE,
    OLK_MESSAGE_LIVENESS_PROBE
} olk_message_kind;

typedef struct olk_message {
    olk_message_kind kind;
    int from;
    int64_t generation;
    union {
        struct {
            int number;
            int64_t least_votes;
        } round;
        struct {
            /* The origin's `edges` in a deadlock probe, and its `progress` in a liveness probe. */
            uint64_t stamp;
            int hops, tag;
            int64_t index;
            bool saw_progress;
        } probe;
    };
    olk_error record; /* the error, or the rank and call that a heartbeat or probe came from */
} olk_message;

#define OLK_MAX_ROUNDS 31

/* A message to a frozen rank keeps its slot for ever, so each kind has a quota and cannot starve the others.
 * Each kind of probe may have this many in flight in all, and every other kind one to each peer. */
#define OLK_PROBE_QUOTA 32
#define OLK_OUTBOX_SLOTS (3 * OLK_MAX_ROUNDS + 1 + 2 * OLK_PROBE_QUOTA)

typedef struct olk_envelope {
    int to;
    bool unsent;
    olk_message message;
} olk_envelope;

/* Only the monitor's thread touches the mailbox. */
typedef struct olk_mailbox {
    MPI_Comm comm;
    olk_envelope outgoing[OLK_OUTBOX_SLOTS];
    MPI_Request sends[OLK_OUTBOX_SLOTS];
    int used; /* slots from here on are free */
    olk_message incoming;
    MPI_Request receive;
    olk_drain drain;
} olk_mailbox;

/* The state of the consensus on one recoverable error. Recovering from that error starts the next
 * generation. */
typedef struct olk_generation {
    int64_t number;
    int64_t votes; /* this rank's yes votes; once alarmed, the lowest count heard of from any rank */
    bool alarmed, agreed;
    olk_error chosen;
    bool told[OLK_MAX_ROUNDS]; /* for each peer, whether the alarm has been posted */
    int rounds_sent;
    bool round_heard[OLK_MAX_ROUNDS];
} olk_generation;

typedef struct olk_fatal_state {
    olk_error chosen; /* its kind is OLK_OK until there is a fatal error */
    bool told[OLK_MAX_ROUNDS];
    bool spreading, agreed;
    bool collected; /* the job's thread has fetched the error, and can tell the user */
    double spread_at;
} olk_fatal_state;

/* What the job's thread last reported about itself. */
typedef struct olk_watch {
    olk_origin origin;
    int64_t step;
    olk_activity activity;
    olk_origin expecting; /* the call that needs a message from `peer` */
    int peer, tag;
    int64_t index;
    uint64_t edges; /* how many times this wait-for edge has been set */
    int64_t *sent;  /* counts of messages sent, [ranks, OLK_MONITOR_TAGS] */
    uint64_t progress;
} olk_watch;

typedef struct olk_detector {
    uint64_t progress_seen, edges_seen;
    double progress_at, edge_at, deadlock_probe_at, liveness_probe_at, heartbeat_sent_at, heartbeat_heard_at;
    olk_error before; /* the latest heartbeat from the previous rank in the ring */
    olk_io_watch io;
} olk_detector;

struct olk_monitor {
    int rank, ranks;
    char host[64];
    olk_timeouts timeouts;
    double grace;

    pthread_mutex_t lock;
    pthread_cond_t wake;
    pthread_t thread, watchdog;
    bool started, stopping, halting, stopped, ended;
    atomic_bool alarmed;
    /* The seconds for which the monitor has been running. This clock stops while the process is suspended, so
     * that suspending and resuming a whole job causes no timeout. */
    double clock, woke_at;
    uint64_t iterations;

    olk_generation generation;
    olk_fatal_state fatal_state;
    olk_watch watch;
    olk_detector detector;
    olk_mailbox mailbox;
};

/* These are in mailbox.c. Posting makes no MPI call, and returns false if the quota is full. The others must
 * be called without the lock, and return MPI's code. */
void olk_mailbox_open(olk_mailbox *mailbox, MPI_Comm comm);
bool olk_mailbox_post(olk_monitor *monitor, int to, olk_message message);
int olk_mailbox_flush(olk_mailbox *mailbox);
int olk_mailbox_receive(olk_mailbox *mailbox, olk_message *message, bool *arrived);
void olk_mailbox_begin_drain(olk_mailbox *mailbox);

/* These are in consensus.c and detection.c, and need the lock. */
void olk_consensus_raise(olk_monitor *monitor, const olk_error *error);
void olk_consensus_receive(olk_monitor *monitor, const olk_message *message);
void olk_consensus_advance(olk_monitor *monitor);
void olk_detection_receive(olk_monitor *monitor, const olk_message *message);
void olk_detection_advance(olk_monitor *monitor);
bool olk_detection_is_probing_liveness(const olk_monitor *monitor);

/* Raises a fatal error at this rank's last call, unless a fatal error is already known. */
void olk_detection_raise_fatal(olk_monitor *monitor, olk_status kind, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* The body of the watchdog's thread. Its context is the monitor. */
void *olk_watchdog_run(void *context);

/* Releases the lock until `seconds` have passed or `wake` is signalled. Returns
 * olk_seconds_awake(woke_at). */
double olk_monitor_sleep(olk_monitor *monitor, double seconds, double *woke_at);

#endif
