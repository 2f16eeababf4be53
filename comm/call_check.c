/* Exchanges and compares the signatures of collective calls, without ever blocking. */
#include "comm/call_check.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "comm/comm.h"
#include "runtime/core/error.h"
#include "runtime/core/wait.h"
#include "runtime/tensor/shape.h"

enum {
    TAG_COLLECTIVE,
    TAG_SENDER,
    TAG_RECEIVER
};

bool olk_signatures_open(olk_job *job) {
    olk_signatures *signatures = &job->comm->signatures;
    signatures->receives[0] = signatures->receives[1] = MPI_REQUEST_NULL;
    for (int i = 0; i < OLK_SIGNATURE_SENDS; i++)
        signatures->sends[i] = MPI_REQUEST_NULL;
    signatures->received = calloc((size_t)job->ranks[OLK_AXIS_WORLD] * OLK_MONITOR_TAGS, sizeof(int64_t));
    return signatures->received != NULL;
}

void olk_signatures_close(olk_job *job) {
    olk_signatures *signatures = &job->comm->signatures;
    if (signatures->comm != MPI_COMM_NULL)
        MPI_Comm_free(&signatures->comm);
    free(signatures->received);
    free(signatures->queue);
}

int64_t olk_signature_post(const olk_call *call, olk_axis group, const olk_transfer *transfer,
                           olk_shape shape) {
    return olk_signature_post_parts(call, group, transfer, shape, 0);
}

int64_t olk_signature_post_parts(const olk_call *call, olk_axis group, const olk_transfer *transfer,
                                 olk_shape shape, uint64_t parts) {
    olk_job *job = call->job;
    olk_signatures *signatures = &job->comm->signatures;
    if (signatures->comm == MPI_COMM_NULL || job->ranks[group] == 1)
        return 0;
    if (signatures->first > signatures->count / 2) {
        signatures->count -= signatures->first;
        memmove(signatures->queue, signatures->queue + signatures->first,
                (size_t)signatures->count * sizeof *signatures->queue);
        signatures->first = 0;
    }
    if (!olk_host_grow(call, &signatures->queue, &signatures->capacity, signatures->count,
                       sizeof *signatures->queue))
        return 0;
    olk_posted_signature *posted = &signatures->queue[signatures->count++];
    olk_signature *signature = &posted->signature;
    memset(posted, 0, sizeof *posted); /* the padding is sent too */
    posted->origin = call->origin;
    snprintf(signature->op, sizeof signature->op, "%s", call->origin.op);
    olk_copy_path_end(signature->file, sizeof signature->file, call->origin.file);
    signature->line = call->origin.line;
    signature->rank = job->rank[OLK_AXIS_WORLD];
    signature->group = olk_is_whole_world(job, group) ? OLK_AXIS_WORLD : group;
    signature->kind = transfer->kind;
    signature->dtype = transfer->dtype;
    signature->reduction = transfer->reduction;
    signature->shape = shape;
    signature->from = transfer->from;
    signature->parts = parts;
    signature->to = transfer->to;
    olk_watch_call(call, OLK_WORKING);
    return ++signatures->posted;
}

/* A send pairs with a receive, whichever functions they come from. */
static bool agree(const olk_signature *a, const olk_signature *b) {
    return a->group == b->group && a->kind == b->kind && a->dtype == b->dtype &&
           olk_shape_equal(a->shape, b->shape) &&
           (a->kind == OLK_EXCHANGE ||
            (strcmp(a->op, b->op) == 0 && a->reduction == b->reduction && a->from == b->from));
}

static void describe(const olk_signature *signature, char *text, size_t size) {
    static const char *const kinds[] = {"all-reduce", "reduce-scatter", "all-gather",
                                        "broadcast",  "all-to-all",     "message"};
    static const char *const reductions[] = {" (sum)", " (max)", " (min)"};
    static const char *const groups[] = {"the data axis", "the tensor axis", "the pipeline axis", "all ranks",
                                         "the host's ranks"};
    bool is_gather = signature->kind == OLK_ALL_GATHER && signature->parts && signature->from >= 0;
    char detail[32] = "";
    if (signature->kind == OLK_ALL_REDUCE || signature->kind == OLK_REDUCE_SCATTER)
        snprintf(detail, sizeof detail, "%s", reductions[signature->reduction]);
    else if (signature->kind == OLK_BROADCAST || is_gather)
        snprintf(detail, sizeof detail, " (root %d)", signature->from);
    snprintf(text, size, "rank %d in %s: %s%s of %s %s over %s", signature->rank,
             OLK_CALL_TEXT(signature->op, signature->file, signature->line),
             is_gather ? "gather" : kinds[signature->kind], detail, olk_dtype_name(signature->dtype),
             OLK_SHAPE_TEXT(signature->shape), groups[signature->group]);
}

static bool compare(const olk_call *call, const olk_signature *mine, const olk_signature *theirs) {
    bool same_call = agree(mine, theirs);
    if (same_call && mine->parts == theirs->parts)
        return true;
    /* The lower rank comes first, so that both ranks write the same message. */
    bool is_lower = mine->rank < theirs->rank;
    char first[544], second[544];
    describe(is_lower ? mine : theirs, first, sizeof first);
    describe(is_lower ? theirs : mine, second, sizeof second);
    return olk_fail(call, OLK_ERROR_MISMATCH, "the ranks made different calls:\n  %s\n  %s%s", first, second,
                    same_call ? "\n  They differ in which rank gives which part." : "");
}

static int test_sends(olk_signatures *signatures, int count, bool *all_free) {
    *all_free = true;
    for (int i = 0; i < count; i++) {
        MPI_Request *send = &signatures->sends[(signatures->next_send + i) % OLK_SIGNATURE_SENDS];
        if (*send == MPI_REQUEST_NULL)
            continue;
        int finished = 0;
        int code = MPI_Test(send, &finished, MPI_STATUS_IGNORE);
        if (code != MPI_SUCCESS)
            return code;
        *all_free = *all_free && finished;
    }
    return MPI_SUCCESS;
}

static void swap_with(const olk_call *call, const olk_signature *mine, int to, int to_tag, int from,
                      int from_tag) {
    olk_job *job = call->job;
    olk_signatures *signatures = &job->comm->signatures;
    int slot = signatures->next_send, arrival = signatures->awaited++;
    signatures->next_send = (slot + 1) % OLK_SIGNATURE_SENDS;
    memcpy(&signatures->outgoing[slot], mine, sizeof *mine);
    from = olk_world_rank_of(job, mine->group, from);
    signatures->peers[arrival] = from;
    signatures->tags[arrival] = from_tag;
    to = olk_world_rank_of(job, mine->group, to);
    olk_monitor_count_sent(job->comm->monitor, to, to_tag);
    olk_check(call, OLK_MPI(&job->device, MPI_Irecv, &signatures->arrivals[arrival], sizeof *mine, MPI_BYTE,
                            from, from_tag, signatures->comm, &signatures->receives[arrival]));
    olk_check(call, OLK_MPI(&job->device, MPI_Issend, &signatures->outgoing[slot], sizeof *mine, MPI_BYTE, to,
                            to_tag, signatures->comm, &signatures->sends[slot]));
}

static void tell_monitor(const olk_call *call) {
    olk_job *job = call->job;
    const olk_signatures *signatures = &job->comm->signatures;
    int peer = -1, tag = 0;
    if (signatures->heard < signatures->awaited) {
        peer = signatures->peers[signatures->heard];
        tag = signatures->tags[signatures->heard];
    }
    olk_monitor_expect(job->comm->monitor, &call->origin, peer, tag,
                       peer < 0 ? 0 : signatures->received[peer * OLK_MONITOR_TAGS + tag]);
}

/* In round j a rank compares its signature with that of the rank 2^j places before it. It enters a round only
 * after passing the previous one, so passing all rounds means that the whole group agrees. */
static bool begin_round(const olk_call *call, const olk_signature *mine) {
    olk_job *job = call->job;
    olk_signatures *signatures = &job->comm->signatures;
    bool has_room;
    olk_result tested = olk_mpi_result(&job->device, test_sends(signatures, 2, &has_room), "MPI_Test");
    if (!olk_check(call, tested) || !has_room)
        return false;
    int rank = job->rank[mine->group], ranks = job->ranks[mine->group], shift = 1 << signatures->round;
    if (mine->kind != OLK_EXCHANGE)
        swap_with(call, mine, (rank + shift) % ranks, TAG_COLLECTIVE, (rank + ranks - shift) % ranks,
                  TAG_COLLECTIVE);
    if (mine->kind == OLK_EXCHANGE && mine->to >= 0)
        swap_with(call, mine, mine->to, TAG_SENDER, mine->to, TAG_RECEIVER);
    if (mine->kind == OLK_EXCHANGE && mine->from >= 0)
        swap_with(call, mine, mine->from, TAG_RECEIVER, mine->from, TAG_SENDER);
    tell_monitor(call);
    return olk_ok(call);
}

static bool end_round(const olk_call *call, const olk_signature *mine) {
    olk_job *job = call->job;
    olk_signatures *signatures = &job->comm->signatures;
    while (signatures->heard < signatures->awaited) {
        int i = signatures->heard, arrived = 0;
        olk_result tested =
            OLK_MPI(&job->device, MPI_Test, &signatures->receives[i], &arrived, MPI_STATUS_IGNORE);
        if (!olk_check(call, tested) || !arrived)
            return false;
        if (!compare(call, mine, &signatures->arrivals[i]))
            return false;
        signatures->received[signatures->peers[i] * OLK_MONITOR_TAGS + signatures->tags[i]]++;
        signatures->heard++;
        tell_monitor(call);
    }
    signatures->heard = signatures->awaited = 0;
    return true;
}

void olk_signatures_advance(olk_job *job) {
    olk_signatures *signatures = &job->comm->signatures;
    while (!job->failed && signatures->first < signatures->count) {
        const olk_posted_signature *posted = &signatures->queue[signatures->first];
        const olk_signature *mine = &posted->signature;
        olk_call call = {.job = job, .origin = posted->origin};
        if (signatures->awaited == 0 && !begin_round(&call, mine))
            return;
        if (!end_round(&call, mine))
            return;
        signatures->round++;
        if (mine->kind == OLK_EXCHANGE || (int64_t)1 << signatures->round >= job->ranks[mine->group]) {
            signatures->round = 0;
            signatures->first++;
            signatures->checked++;
        }
    }
}

olk_result olk_signatures_checked(olk_job *job, void *unused) {
    (void)unused;
    return job->comm->signatures.checked == job->comm->signatures.posted ? OLK_DONE : OLK_PENDING;
}

static olk_result drained(olk_job *job, void *drain) {
    (void)job;
    return olk_drain_poll(drain);
}

bool olk_signatures_reset(const olk_call *call) {
    olk_signatures *signatures = &call->job->comm->signatures;
    if (signatures->comm == MPI_COMM_NULL)
        return true;
    signatures->first = signatures->count = signatures->round = signatures->awaited = signatures->heard = 0;
    signatures->checked = signatures->posted;
    memset(signatures->received, 0,
           (size_t)call->job->ranks[OLK_AXIS_WORLD] * OLK_MONITOR_TAGS * sizeof(int64_t));
    signatures->drain = (olk_drain){.comm = signatures->comm,
                                    .sends = signatures->sends,
                                    .send_count = OLK_SIGNATURE_SENDS,
                                    .receives = signatures->receives,
                                    .receive_count = 2,
                                    .scratch = signatures->arrivals,
                                    .scratch_bytes = sizeof(olk_signature)};
    olk_drain_begin(&signatures->drain);
    return olk_wait_despite_error(call, drained, &signatures->drain);
}
