/* Checks that the ranks make the same collective calls, so that a mismatch is an error and not a hang.
 *
 * Each call posts a signature (its op, group, dtype, shape and so on) and goes on. Signatures are compared
 * one at a time in the order posted, whatever their group. Any wait for another rank therefore shows up as
 * the first signature waiting for one message from one peer, which is this rank's edge in the monitor's
 * wait-for graph. */
#ifndef OLK_COMM_CALL_CHECK_H
#define OLK_COMM_CALL_CHECK_H

#include "comm/channel.h"
#include "comm/mpi/drain.h"
#include "runtime/core/call.h"

typedef struct olk_signature {
    /* The ranks compare these members. */
    char op[40];
    olk_axis group;
    olk_transfer_kind kind;
    olk_dtype dtype;
    olk_reduction reduction;
    olk_shape shape;
    int from;       /* the root; in an exchange it and `to` are the peers, and are not compared */
    uint64_t parts; /* a hash of the sizes of the ranks' parts, where the shape does not determine them */
    /* These members are only for error messages. */
    int to, rank, line;
    char file[120];
} olk_signature;

typedef struct olk_posted_signature {
    olk_signature signature;
    olk_origin origin;
} olk_posted_signature;

#define OLK_SIGNATURE_SENDS 128

typedef struct olk_signatures {
    MPI_Comm comm; /* spans all ranks; MPI_COMM_NULL if there is nobody to compare with */
    olk_posted_signature *queue;
    int first, count, capacity;
    int64_t posted, checked;

    /* The state of the first signature's comparison. A round has one or two messages each way. */
    int round, awaited, heard;
    int peers[2], tags[2];
    olk_signature arrivals[2];
    MPI_Request receives[2];
    int64_t *received; /* counts of messages, [ranks, OLK_MONITOR_TAGS] */

    olk_signature outgoing[OLK_SIGNATURE_SENDS];
    MPI_Request sends[OLK_SIGNATURE_SENDS];
    int next_send;
    olk_drain drain;
} olk_signatures;

/* Opening returns false if there is no memory. The caller sets `comm` separately, and closing frees it. */
bool olk_signatures_open(olk_job *job);
void olk_signatures_close(olk_job *job);

/* Posts the signature of a transfer of this shape. The signature has passed once `checked` reaches the number
 * returned. */
int64_t olk_signature_post(const olk_call *call, olk_axis group, const olk_transfer *transfer,
                           olk_shape shape);
/* Does the same, and also sets `parts`. */
int64_t olk_signature_post_parts(const olk_call *call, olk_axis group, const olk_transfer *transfer,
                                 olk_shape shape, uint64_t parts);

void olk_signatures_advance(olk_job *job);

/* An olk_condition that is done once every posted signature has passed. */
olk_result olk_signatures_checked(olk_job *job, void *unused);

/* Forgets what was posted, and drains the communicator. Collective. */
bool olk_signatures_reset(const olk_call *call);

#endif
