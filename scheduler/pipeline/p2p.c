/* Blocks may return any tensors, so the two hosts first exchange a header that says what is coming. That
 * involves no device, and therefore never waits for one. */
#include "scheduler/pipeline/p2p.h"

#include <string.h>

#include "comm/comm.h"
#include "ops/op.h"
#include "scheduler/pipeline/meta_neighbors.h"

#define NO_PEER (-1)

typedef struct tensor_header {
    bool present, wants_gradient, has_bounds;
    olk_dtype dtype;
    olk_shape shape;
    olk_placements placements;
    int64_t lowest, highest;
} tensor_header;

typedef struct p2p_header {
    bool sends, receives;
    int count;
    tensor_header tensors[OLK_MAX_BLOCK_OUTPUTS];
} p2p_header;

static void describe(const olk_activations *outgoing, p2p_header *header) {
    header->count = outgoing->count;
    for (int i = 0; i < outgoing->count; i++) {
        const olk_value *value = &outgoing->values[i];
        if (!value->storage)
            continue;
        const olk_id_bounds *ids = &value->storage->contents.ids;
        header->tensors[i] = (tensor_header){.present = true,
                                             .wants_gradient = outgoing->wants_gradient[i],
                                             .has_bounds = ids->known,
                                             .dtype = value->dtype,
                                             .shape = value->shape,
                                             .placements = value->placements,
                                             .lowest = ids->lowest,
                                             .highest = ids->highest};
    }
}

static olk_value allocate_described(const olk_call *call, const tensor_header *tensor) {
    if (!tensor->present)
        return OLK_NO_VALUE;
    olk_value value = olk_owned_value(call, tensor->dtype, tensor->shape);
    if (!value.storage)
        return value;
    value.placements = tensor->placements;
    value.storage->contents.ids =
        (olk_id_bounds){.known = tensor->has_bounds, .lowest = tensor->lowest, .highest = tensor->highest};
    return value;
}

/* Tells the peer what is coming, and allocates what the peer is about to send. */
static void exchange_headers(const olk_call *call, int peer, const olk_activations *outgoing,
                             olk_activations *incoming) {
    p2p_header header;
    memset(&header, 0, sizeof header); /* its padding is sent too */
    header.sends = outgoing != NULL;
    header.receives = incoming != NULL;
    if (outgoing)
        describe(outgoing, &header);
    if (!olk_host_swap(call, OLK_AXIS_PIPELINE, peer, &header, sizeof header) ||
        olk_has_meta_neighbors(call->job))
        return;
    if (header.sends != (incoming != NULL) || header.receives != (outgoing != NULL)) {
        olk_fail(call, OLK_ERROR_MISMATCH,
                 "stages %d and %d are out of step: their batches must have the same rows and micro_rows",
                 call->job->rank[OLK_AXIS_PIPELINE], peer);
        return;
    }
    if (!incoming)
        return;
    incoming->count = header.count;
    for (int i = 0; i < header.count; i++) {
        incoming->values[i] = allocate_described(call, &header.tensors[i]);
        incoming->wants_gradient[i] = header.tensors[i].wants_gradient;
    }
}

static olk_value value_at(const olk_activations *activations, int index) {
    return activations && index < activations->count ? activations->values[index] : OLK_NO_VALUE;
}

static int64_t bytes_in(const olk_value *value) {
    return value->storage ? olk_value_bytes(value) : 0;
}

static void exchange_values(const olk_call *outer, int peer, olk_value out, olk_value in) {
    olk_call call = olk_call_nested(outer);
    out = olk_dense(&call, out);
    int64_t sent = bytes_in(&out), received = bytes_in(&in);
    olk_transfer transfer = {.kind = OLK_EXCHANGE,
                             .dtype = OLK_U8,
                             .send = olk_value_data(&out),
                             .receive = olk_value_data(&in),
                             .count = sent,
                             .receive_count = received,
                             .to = sent ? peer : NO_PEER,
                             .from = received ? peer : NO_PEER};
    if (sent || received)
        olk_await(&call, olk_post(&call, OLK_AXIS_PIPELINE, transfer, OLK_SHAPE(sent + received), out.storage,
                                  in.storage));
    olk_call_end(&call);
}

void olk_p2p(const olk_call *call, int peer, olk_activations *outgoing, olk_activations *incoming) {
    exchange_headers(call, peer, outgoing, incoming);
    for (int i = 0; i < OLK_MAX_BLOCK_OUTPUTS; i++)
        exchange_values(call, peer, value_at(outgoing, i), value_at(incoming, i));
    if (outgoing)
        olk_activations_release(call->job, outgoing);
}
