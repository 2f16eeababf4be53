/* The channel table for host memory, on MPI's point-to-point messages.
 *
 * A transfer has one or two phases: an all-reduce, for example, is a reduce-scatter and then an all-gather. A
 * phase is a sequence of rounds. In each round a rank sends one chunk to the rank `shift` places after it,
 * and receives one from the rank as many places before it. All ranks take the rounds in the same order, so
 * limiting the rounds in flight cannot cause a deadlock.
 *
 * A reduction gives each rank one shard of the data, which that rank alone sums, in rank order. The result
 * therefore has the same bits on every rank, and does not depend on where an element lies in its buffer. */
#include "comm/mpi/host_channel.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "comm/comm.h"
#include "comm/mpi/host_reduce.h"
#include "runtime/core/arithmetic.h"

#define ROUNDS_IN_FLIGHT 32
#define BUFFERED_CHUNKS 8 /* from each rank, waiting to be summed */
#define BUFFER_BYTES ((int64_t)16 << 20)
#define LARGEST_CHUNK ((int64_t)256 << 10)
#define SMALLEST_CHUNK ((int64_t)1 << 10)
_Static_assert(BUFFER_BYTES / 2 >= LARGEST_CHUNK, "a drain discards whole chunks into the buffer");

typedef enum phase_kind {
    IDLE,
    REDUCE_SCATTER, /* sums every rank's values for this rank's shard */
    SCATTER,        /* receives this rank's shard from the root */
    ALL_GATHER,
    ALL_TO_ALL,
    EXCHANGE, /* has one peer each way */
    DRAIN
} phase_kind;

struct olk_channel {
    MPI_Comm comm;
    int rank, ranks;
    int64_t reduce_chunk_bytes;
    char *buffer;       /* [BUFFERED_CHUNKS, ranks, reduce_chunk_bytes] */
    const void **parts; /* [ranks] */

    olk_transfer transfer;
    phase_kind phase;
    int64_t rounds, begun, retired;
    MPI_Request sends[ROUNDS_IN_FLIGHT], receives[ROUNDS_IN_FLIGHT];
    olk_drain drain;
};

typedef struct span {
    int64_t offset, bytes;
} span;

static int64_t element_bytes(const olk_channel *channel) {
    return (int64_t)olk_dtype_size(channel->transfer.dtype);
}

/* Returns where a rank's shard lies in the full buffer. */
static span shard_of(const olk_channel *channel, int rank) {
    const olk_transfer *transfer = &channel->transfer;
    int64_t first = rank * transfer->count, count = transfer->count;
    if (transfer->kind == OLK_ALL_REDUCE || transfer->kind == OLK_BROADCAST)
        olk_split(transfer->count, channel->ranks, rank, &first, &count);
    return (span){first * element_bytes(channel), count * element_bytes(channel)};
}

/* Only the chunks of a reduction are buffered, so only they shrink as the ranks grow. */
static int64_t chunk_bytes(const olk_channel *channel) {
    return channel->phase == REDUCE_SCATTER ? channel->reduce_chunk_bytes : LARGEST_CHUNK;
}

/* A chunk beyond the shard's end is empty. */
static span chunk_of(const olk_channel *channel, span shard, int64_t chunk) {
    int64_t skipped = chunk * chunk_bytes(channel), left = shard.bytes - skipped;
    if (left <= 0)
        return (span){0, 0};
    return (span){shard.offset + skipped, olk_min_i64(left, chunk_bytes(channel))};
}

static char *buffered(const olk_channel *channel, int64_t chunk, int rank) {
    return channel->buffer + (chunk % BUFFERED_CHUNKS * channel->ranks + rank) * channel->reduce_chunk_bytes;
}

static span exchanged(const olk_channel *channel, int peer, int64_t count) {
    return (span){0, peer < 0 ? 0 : count * element_bytes(channel)};
}

static int peers_in_phase(const olk_channel *channel) {
    return channel->phase != EXCHANGE && channel->ranks > 2 ? channel->ranks - 1 : 1;
}

static void begin_phase(olk_channel *channel, phase_kind phase) {
    const olk_transfer *transfer = &channel->transfer;
    int64_t longest = shard_of(channel, 0).bytes;
    if (phase == EXCHANGE) {
        int64_t out = exchanged(channel, transfer->to, transfer->count).bytes;
        int64_t in = exchanged(channel, transfer->from, transfer->receive_count).bytes;
        longest = olk_max_i64(out, in);
    }
    channel->phase = phase;
    channel->begun = channel->retired = 0;
    channel->rounds = olk_divide_up(longest, chunk_bytes(channel)) * peers_in_phase(channel);
}

typedef struct round_messages {
    int to, from;
    const char *source;
    char *target;
    span out, in;
} round_messages;

static round_messages messages_of_round(const olk_channel *channel, int64_t round) {
    const olk_transfer *transfer = &channel->transfer;
    int me = channel->rank, ranks = channel->ranks, shift = 1 + (int)(round % peers_in_phase(channel));
    int64_t chunk = round / peers_in_phase(channel);
    round_messages messages = {.to = (me + shift) % ranks,
                               .from = (me + ranks - shift) % ranks,
                               .source = transfer->send,
                               .target = transfer->receive};
    span none = {0, 0}, out = shard_of(channel, messages.to), in = shard_of(channel, messages.from);
    switch (channel->phase) {
    case REDUCE_SCATTER:
        in = shard_of(channel, me);
        break;
    case SCATTER:
        if (me != transfer->from)
            out = none;
        in = messages.from == transfer->from ? shard_of(channel, me) : none;
        break;
    case ALL_GATHER: {
        int root = transfer->kind == OLK_BROADCAST ? transfer->from : -1;
        messages.source = transfer->receive;
        out = messages.to == root ? none : shard_of(channel, me);
        if (me == root)
            in = none;
        break;
    }
    case EXCHANGE:
        messages.to = transfer->to;
        messages.from = transfer->from;
        out = exchanged(channel, messages.to, transfer->count);
        in = exchanged(channel, messages.from, transfer->receive_count);
        break;
    default:
        break;
    }
    messages.out = chunk_of(channel, out, chunk);
    messages.in = chunk_of(channel, in, chunk);
    if (channel->phase == REDUCE_SCATTER) {
        messages.target = buffered(channel, chunk, messages.from);
        messages.in.offset = 0;
    }
    return messages;
}

/* Sends use synchronous mode, so that a completed send has been received and a drain leaves nothing
 * behind. */
static olk_result begin_round(olk_device *device, olk_channel *channel) {
    round_messages messages = messages_of_round(channel, channel->begun);
    int slot = (int)(channel->begun++ % ROUNDS_IN_FLIGHT);
    if (messages.in.bytes &&
        OLK_MPI(device, MPI_Irecv, messages.target + messages.in.offset, (int)messages.in.bytes, MPI_BYTE,
                messages.from, 0, channel->comm, &channel->receives[slot]) == OLK_FAILED)
        return OLK_FAILED;
    if (!messages.out.bytes)
        return OLK_DONE;
    return OLK_MPI(device, MPI_Issend, messages.source + messages.out.offset, (int)messages.out.bytes,
                   MPI_BYTE, messages.to, 0, channel->comm, &channel->sends[slot]);
}

static void reduce_chunk(olk_channel *channel, int64_t chunk) {
    const olk_transfer *transfer = &channel->transfer;
    span shard = shard_of(channel, channel->rank), mine = chunk_of(channel, shard, chunk);
    if (mine.bytes == 0)
        return;
    for (int rank = 0; rank < channel->ranks; rank++)
        channel->parts[rank] = buffered(channel, chunk, rank);
    channel->parts[channel->rank] = (const char *)transfer->send + mine.offset;
    int64_t offset = transfer->kind == OLK_ALL_REDUCE ? mine.offset : mine.offset - shard.offset;
    olk_reduce_parts((char *)transfer->receive + offset, channel->parts, channel->ranks,
                     mine.bytes / element_bytes(channel), transfer->dtype, transfer->reduction);
}

static olk_result test_request(olk_device *device, MPI_Request *request) {
    int finished;
    if (OLK_MPI(device, MPI_Test, request, &finished, MPI_STATUS_IGNORE) == OLK_FAILED)
        return OLK_FAILED;
    return finished ? OLK_DONE : OLK_PENDING;
}

static olk_result retire_round(olk_device *device, olk_channel *channel) {
    int slot = (int)(channel->retired % ROUNDS_IN_FLIGHT), peers = peers_in_phase(channel);
    olk_result result = test_request(device, &channel->receives[slot]);
    if (result == OLK_DONE)
        result = test_request(device, &channel->sends[slot]);
    if (result != OLK_DONE)
        return result;
    device->advances++;
    channel->retired++;
    if (channel->phase == REDUCE_SCATTER && channel->retired % peers == 0)
        reduce_chunk(channel, channel->retired / peers - 1);
    return OLK_DONE;
}

static bool may_begin_round(const olk_channel *channel) {
    int peers = peers_in_phase(channel);
    bool has_buffer = channel->phase != REDUCE_SCATTER ||
                      channel->begun / peers < channel->retired / peers + BUFFERED_CHUNKS;
    return channel->begun < channel->rounds && channel->begun < channel->retired + ROUNDS_IN_FLIGHT &&
           has_buffer;
}

static olk_result advance_phase(olk_device *device, olk_channel *channel) {
    olk_result result = OLK_DONE;
    while (result == OLK_DONE && channel->retired < channel->rounds) {
        if (may_begin_round(channel))
            result = begin_round(device, channel);
        else
            result = retire_round(device, channel);
    }
    return result;
}

static olk_result poll_channel(olk_device *device, olk_channel *channel) {
    if (channel->phase == DRAIN) {
        if (olk_drain_poll(&channel->drain) == OLK_PENDING)
            return OLK_PENDING;
        channel->phase = IDLE;
    }
    while (channel->phase != IDLE) {
        olk_result result = advance_phase(device, channel);
        if (result != OLK_DONE)
            return result;
        if (channel->phase == SCATTER ||
            (channel->phase == REDUCE_SCATTER && channel->transfer.kind == OLK_ALL_REDUCE))
            begin_phase(channel, ALL_GATHER);
        else
            channel->phase = IDLE;
    }
    return OLK_DONE;
}

static void copy_unless_in_place(void *to, const void *from, int64_t bytes) {
    if (to != from)
        memcpy(to, from, (size_t)bytes);
}

static olk_result start_transfer(olk_device *device, olk_channel *channel, const olk_transfer *transfer) {
    static const phase_kind first_phases[] = {
        [OLK_ALL_REDUCE] = REDUCE_SCATTER, [OLK_REDUCE_SCATTER] = REDUCE_SCATTER,
        [OLK_ALL_GATHER] = ALL_GATHER,     [OLK_BROADCAST] = SCATTER,
        [OLK_ALL_TO_ALL] = ALL_TO_ALL,     [OLK_EXCHANGE] = EXCHANGE,
    };
    channel->transfer = *transfer;
    span mine = shard_of(channel, channel->rank);
    char *receive = transfer->receive;
    const char *send = transfer->send;
    if (transfer->kind == OLK_ALL_GATHER)
        copy_unless_in_place(receive + mine.offset, send, mine.bytes);
    else if (transfer->kind == OLK_ALL_TO_ALL)
        copy_unless_in_place(receive + mine.offset, send + mine.offset, mine.bytes);
    else if (transfer->kind == OLK_BROADCAST && transfer->from == channel->rank)
        copy_unless_in_place(receive, send, transfer->count * element_bytes(channel));
    begin_phase(channel, first_phases[transfer->kind]);
    return poll_channel(device, channel);
}

static olk_result finish_channel(olk_device *device, olk_channel *channel) {
    (void)device;
    channel->phase = DRAIN;
    channel->drain = (olk_drain){.comm = channel->comm,
                                 .sends = channel->sends,
                                 .send_count = ROUNDS_IN_FLIGHT,
                                 .receives = channel->receives,
                                 .receive_count = ROUNDS_IN_FLIGHT,
                                 .scratch = channel->buffer,
                                 .scratch_bytes = (int)LARGEST_CHUNK};
    olk_drain_begin(&channel->drain);
    return OLK_PENDING;
}

static olk_result make_id(olk_device *device, char id[OLK_CHANNEL_ID_BYTES]) {
    (void)device;
    memset(id, 0, OLK_CHANNEL_ID_BYTES);
    return OLK_DONE;
}

static olk_result open_channel(olk_device *device, const olk_channel_setup *setup, olk_channel **opened) {
    MPI_Comm comm;
    if (OLK_MPI(device, MPI_Comm_dup, *(const MPI_Comm *)setup->mpi_comm, &comm) == OLK_FAILED)
        return OLK_FAILED;
    int64_t chunk = LARGEST_CHUNK;
    while (chunk > SMALLEST_CHUNK && chunk * BUFFERED_CHUNKS * setup->ranks > BUFFER_BYTES)
        chunk /= 2;
    size_t parts_bytes = (size_t)setup->ranks * sizeof(void *);
    olk_channel *channel =
        malloc(sizeof *channel + parts_bytes + (size_t)(chunk * BUFFERED_CHUNKS * setup->ranks));
    if (!channel) {
        device->error = (olk_device_error){.kind = OLK_ERROR_OUT_OF_MEMORY, .stage = OLK_STAGE_INITIALISE};
        snprintf(device->error.text, sizeof device->error.text, "the host has no memory for a channel");
        return OLK_FAILED;
    }
    *channel = (olk_channel){.comm = comm,
                             .rank = setup->rank,
                             .ranks = setup->ranks,
                             .reduce_chunk_bytes = chunk,
                             .parts = (const void **)(channel + 1),
                             .buffer = (char *)(channel + 1) + parts_bytes};
    for (int i = 0; i < ROUNDS_IN_FLIGHT; i++)
        channel->sends[i] = channel->receives[i] = MPI_REQUEST_NULL;
    *opened = channel;
    return OLK_DONE;
}

static void close_channels(olk_device *device, olk_channel *const *channels, int count, bool abandon) {
    (void)device;
    (void)abandon;
    for (int i = 0; i < count; i++) {
        MPI_Comm_free(&channels[i]->comm);
        free(channels[i]);
    }
}

const olk_channel_table olk_host_channels = {
    .make_id = make_id,
    .open = open_channel,
    .start = start_transfer,
    .poll = poll_channel,
    .finish = finish_channel,
    .close = close_channels,
};

olk_transfer olk_host_send(const void *data, int64_t bytes, int to) {
    return (olk_transfer){
        .kind = OLK_EXCHANGE, .dtype = OLK_U8, .send = data, .count = bytes, .to = to, .from = -1};
}

olk_transfer olk_host_receive(void *data, int64_t bytes, int from) {
    return (olk_transfer){.kind = OLK_EXCHANGE,
                          .dtype = OLK_U8,
                          .receive = data,
                          .receive_count = bytes,
                          .to = -1,
                          .from = from};
}
