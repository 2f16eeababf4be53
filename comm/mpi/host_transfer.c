/* Blocking collectives on host memory, for votes, start-up and the user's metrics. */
#include "comm/mpi/host_transfer.h"

#include <stdlib.h>
#include <string.h>

#include "comm/comm.h"
#include "comm/mpi/host_channel.h"
#include "comm/mpi/host_reduce.h"
#include "comm/mpi/tree.h"
#include "runtime/core/wait.h"
#include "runtime/tensor/random.h"
#include "runtime/tensor/scalar.h"

olk_result olk_channel_done(olk_job *job, void *polled_channel) {
    const olk_polled_channel *polled = polled_channel;
    return polled->table->poll(&job->device, polled->channel);
}

bool olk_channel_wait(const olk_call *call, const olk_channel_set *set, olk_channel *channel,
                      olk_result begun) {
    if (begun != OLK_PENDING)
        return olk_check(call, begun);
    return olk_wait(call, olk_channel_done, &(olk_polled_channel){set->table, channel});
}

/* Transfers use the job's own buffer, because MPI may go on holding it after an error. */
static char *host_buffer(const olk_call *call, int64_t wanted) {
    olk_comm *comm = call->job->comm;
    size_t bytes = wanted > 0 ? (size_t)wanted : 1;
    if (comm->host_buffer_bytes < bytes) {
        free(comm->host_buffer);
        comm->host_buffer = olk_host_allocate(call, bytes, 1);
        comm->host_buffer_bytes = comm->host_buffer ? bytes : 0;
    }
    return comm->host_buffer;
}

/* Either pointer may be NULL if there are no bytes. */
static void copy_bytes(void *to, const void *from, int64_t bytes) {
    if (bytes > 0)
        memmove(to, from, (size_t)bytes);
}

static bool compare_calls(const olk_call *call, olk_axis group, olk_transfer transfer, uint64_t parts) {
    if (olk_ok(call))
        olk_signature_post_parts(call, group, &transfer, OLK_SHAPE(transfer.count), parts);
    return olk_wait(call, olk_signatures_checked, NULL);
}

/* The tree has no channel if the group has one rank, or on meta. */
static olk_tree tree_of(const olk_job *job, olk_axis group) {
    return (olk_tree){
        .channel = job->comm->host.of_group[group], .rank = job->rank[group], .ranks = job->ranks[group]};
}

static olk_result tree_done(olk_job *job, void *tree) {
    return olk_tree_poll(&job->device, tree);
}

static bool exchange(const olk_call *call, olk_axis group, olk_transfer transfer) {
    const olk_channel_set *host = &call->job->comm->host;
    olk_channel *channel = host->of_group[group];
    return olk_channel_wait(call, host, channel, host->table->start(&call->job->device, channel, &transfer));
}

typedef struct vote {
    olk_tree *tree;
    int64_t number;
    bool passed;
} vote;

/* The reduction can finish only if every rank has said yes. If an error comes first, the monitors find out
 * whether all ranks had. If they had, all are in this wait or past it, and the reduction will finish. */
static olk_result vote_decided(olk_job *job, void *context) {
    vote *my = context;
    if (job->error_agreed && job->comm->votes_committed < my->number)
        return OLK_DONE;
    olk_result result = olk_tree_poll(&job->device, my->tree);
    my->passed = result == OLK_DONE;
    if (result == OLK_FAILED)
        job->device.error.sticky = true; /* this rank can no longer learn what the others will do */
    return result;
}

static bool run_vote(const olk_call *call, olk_tree *tree) {
    olk_job *job = call->job;
    vote my = {.tree = tree, .number = olk_monitor_vote(job->comm->monitor)};
    if (my.number == 0) {
        job->peers->progress(job);
        return false;
    }
    olk_wait_despite_error(call, vote_decided, &my);
    return my.passed;
}

/* 16-bit floats travel as f32, so that their sum is rounded only once. */
static olk_dtype dtype_in_head(const olk_host_array *array) {
    return array->dtype == OLK_BF16 || array->dtype == OLK_F16 ? OLK_F32 : array->dtype;
}

/* Returns an array's offset in the payload's head. Each array is aligned for any dtype, and takes at least
 * one word. */
static int64_t offset_in_head(const olk_host_payload *payload, int index) {
    int64_t offset = 0, word = sizeof(int64_t);
    for (int i = 0; i < index; i++) {
        const olk_host_array *array = &payload->arrays[i];
        offset += (array->count * (int64_t)olk_dtype_size(dtype_in_head(array)) / word + 1) * word;
    }
    return offset;
}

static void reduce_heads(void *head, const void *from_later_ranks, const void *its_payload) {
    const olk_host_payload *payload = its_payload;
    for (int i = 0; i < payload->array_count; i++) {
        const olk_host_array *array = &payload->arrays[i];
        int64_t offset = offset_in_head(payload, i);
        const void *parts[] = {(char *)head + offset, (const char *)from_later_ranks + offset};
        olk_reduce_parts((char *)head + offset, parts, 2, array->count, dtype_in_head(array),
                         array->reduction);
    }
}

static void convert(void *to, olk_dtype to_dtype, const void *from, olk_dtype from_dtype, int64_t count) {
    if (to_dtype == from_dtype) {
        copy_bytes(to, from, count * (int64_t)olk_dtype_size(to_dtype));
        return;
    }
    for (int64_t i = 0; i < count; i++)
        olk_convert(to, to_dtype, i, from, from_dtype, i);
}

static int64_t entry_offset(const olk_host_payload *payload, int rank) {
    return payload->offsets ? payload->offsets[rank] : rank * payload->entry_bytes;
}

static uint64_t hash_of_parts(const olk_host_payload *payload, int ranks) {
    uint64_t hash = olk_key_with_number((uint64_t)offset_in_head(payload, payload->array_count),
                                        (uint64_t)payload->entry_bytes);
    for (int rank = 0; payload->offsets && rank < ranks; rank++)
        hash = olk_key_with_number(hash, (uint64_t)payload->offsets[rank]);
    return hash;
}

static bool rendezvous_to_gather(const olk_call *call, olk_axis group, const olk_host_payload *payload,
                                 int root) {
    int ranks = call->job->ranks[group];
    int64_t bytes = payload->offsets ? payload->offsets[ranks] : payload->entry_bytes;
    return compare_calls(call, group, (olk_transfer){OLK_ALL_GATHER, OLK_U8, .count = bytes, .from = root},
                         hash_of_parts(payload, ranks));
}

bool olk_host_rendezvous(const olk_call *call, olk_axis group, const olk_host_payload *payload) {
    if (!olk_ok(call))
        return false;
    if (payload->array_count == 0)
        return rendezvous_to_gather(call, group, payload, OLK_EVERY_RANK);
    const olk_host_array *first = payload->arrays;
    return compare_calls(
        call, group, (olk_transfer){OLK_ALL_REDUCE, first->dtype, first->reduction, .count = first->count},
        hash_of_parts(payload, call->job->ranks[group]));
}

bool olk_host_combine(const olk_call *call, olk_axis group, const olk_host_payload *payload) {
    if (!olk_ok(call))
        return false;
    olk_tree tree = tree_of(call->job, group);
    int64_t own_offset = entry_offset(payload, tree.rank);
    int64_t own_bytes = entry_offset(payload, tree.rank + 1) - own_offset;
    if (!tree.channel) {
        if (own_bytes > 0)
            copy_bytes((char *)payload->all + own_offset, payload->mine, own_bytes);
        return true;
    }
    /* A vote must cross every edge of the tree even if it carries no data, so the head is never empty. */
    tree.head_bytes = payload->array_count ? offset_in_head(payload, payload->array_count) : 1;
    tree.reduce = reduce_heads;
    tree.context = payload;
    tree.offsets = payload->offsets;
    tree.entry_bytes = payload->entry_bytes;
    int64_t words = olk_tree_bytes(&tree) / (int64_t)sizeof(int64_t) + 1;
    tree.payload = host_buffer(call, 2 * words * (int64_t)sizeof(int64_t));
    if (!tree.payload)
        return false;
    tree.arrival = tree.payload + words * sizeof(int64_t);

    for (int i = 0; i < payload->array_count; i++) {
        const olk_host_array *array = &payload->arrays[i];
        convert(tree.payload + offset_in_head(payload, i), dtype_in_head(array), array->values, array->dtype,
                array->count);
    }
    copy_bytes(tree.payload + tree.head_bytes, payload->mine, own_bytes);
    bool finished;
    if (olk_is_whole_world(call->job, group))
        finished = run_vote(call, &tree);
    else
        finished = olk_wait(call, tree_done, &tree);
    if (!finished)
        return false;
    for (int i = 0; i < payload->array_count; i++) {
        const olk_host_array *array = &payload->arrays[i];
        convert(array->values, array->dtype, tree.payload + offset_in_head(payload, i), dtype_in_head(array),
                array->count);
    }
    copy_bytes(payload->all, tree.payload + tree.head_bytes, entry_offset(payload, tree.ranks));
    return true;
}

static bool rendezvous_and_combine(const olk_call *call, olk_axis group, olk_host_payload payload) {
    return olk_host_rendezvous(call, group, &payload) && olk_host_combine(call, group, &payload);
}

bool olk_host_reduce(const olk_call *call, olk_axis group, void *values, olk_dtype dtype, int64_t count,
                     olk_reduction reduction) {
    const olk_host_array array = {values, dtype, count, reduction};
    return rendezvous_and_combine(call, group, (olk_host_payload){.arrays = &array, .array_count = 1});
}

bool olk_host_gather(const olk_call *call, olk_axis group, const void *mine, void *all, size_t bytes) {
    return rendezvous_and_combine(
        call, group, (olk_host_payload){.mine = mine, .all = all, .entry_bytes = (int64_t)bytes});
}

static bool send_to_root(const olk_call *call, olk_axis group, const void *mine, int64_t bytes, int root) {
    char *buffer = host_buffer(call, bytes);
    if (!buffer)
        return false;
    copy_bytes(buffer, mine, bytes);
    return exchange(call, group, olk_host_send(buffer, bytes, root));
}

static bool receive_at_root(const olk_call *call, olk_axis group, void *data, int64_t bytes, int from) {
    char *buffer = host_buffer(call, bytes);
    if (!buffer || !exchange(call, group, olk_host_receive(buffer, bytes, from)))
        return false;
    copy_bytes(data, buffer, bytes);
    return true;
}

bool olk_host_gather_uneven(const olk_call *call, olk_axis group, const void *mine, void *all,
                            const int64_t *offsets, int root) {
    olk_host_payload payload = {.mine = mine, .all = all, .offsets = offsets};
    if (root == OLK_EVERY_RANK)
        return rendezvous_and_combine(call, group, payload);
    if (!olk_ok(call) || !rendezvous_to_gather(call, group, &payload, root))
        return false;
    int me = call->job->rank[group];
    bool connected = call->job->comm->host.of_group[group] != NULL;
    if (me != root)
        return !connected || send_to_root(call, group, mine, offsets[me + 1] - offsets[me], root);
    for (int rank = 0; rank < call->job->ranks[group]; rank++) {
        char *entry = (char *)all + offsets[rank];
        int64_t bytes = offsets[rank + 1] - offsets[rank];
        if (rank == me)
            copy_bytes(entry, mine, bytes);
        else if (connected && bytes > 0 && !receive_at_root(call, group, entry, bytes, rank))
            return false;
    }
    return true;
}

bool olk_host_broadcast(const olk_call *call, olk_axis group, void *data, size_t bytes, int root) {
    if (!compare_calls(call, group,
                       (olk_transfer){OLK_BROADCAST, OLK_U8, .count = (int64_t)bytes, .from = root}, 0))
        return false;
    olk_tree tree = tree_of(call->job, group);
    if (!tree.channel)
        return true;
    tree.root = root;
    tree.only_down = true;
    tree.head_bytes = (int64_t)bytes;
    tree.payload = host_buffer(call, tree.head_bytes);
    if (!tree.payload)
        return false;
    if (tree.rank == root)
        copy_bytes(tree.payload, data, tree.head_bytes);
    if (!olk_wait(call, tree_done, &tree))
        return false;
    copy_bytes(data, tree.payload, tree.head_bytes);
    return true;
}

bool olk_host_swap(const olk_call *call, olk_axis group, int peer, void *data, size_t bytes) {
    int64_t count = (int64_t)bytes;
    olk_transfer transfer = {.kind = OLK_EXCHANGE,
                             .dtype = OLK_U8,
                             .count = count,
                             .receive_count = count,
                             .to = peer,
                             .from = peer};
    if (!compare_calls(call, group, transfer, 0))
        return false;
    if (!call->job->comm->host.of_group[group])
        return true;
    char *buffer = host_buffer(call, 2 * count);
    if (!buffer)
        return false;
    memcpy(buffer + bytes, data, bytes);
    transfer.send = buffer + bytes;
    transfer.receive = buffer;
    if (!exchange(call, group, transfer))
        return false;
    memcpy(data, buffer, bytes);
    return true;
}

bool olk_host_barrier(const olk_call *call, olk_axis group) {
    return olk_host_reduce(call, group, NULL, OLK_U8, 0, OLK_MAX);
}

bool olk_commit(const olk_call *call) {
    if (!olk_synchronise(call) || !olk_host_barrier(call, OLK_AXIS_WORLD))
        return false;
    call->job->commits++;
    return true;
}

olk_status olk_vote_status(olk_call *call, bool passed) {
    olk_call_end(call);
    return passed ? OLK_OK : olk_job_status(call->job);
}
