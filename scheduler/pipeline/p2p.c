/* Blocks may return any tensors, so the hosts first tell each other what is coming. That involves no device,
 * and so never waits for one. */
#include "scheduler/pipeline/p2p.h"

#include <string.h>

#include "comm/comm.h"
#include "ops/op.h"
#include "scheduler/pipeline/meta_neighbors.h"

typedef struct label {
    bool present, wants_gradient, has_bounds;
    olk_dtype dtype;
    olk_shape shape;
    olk_placements placements;
    int64_t lowest, highest;
} label;

typedef struct manifest {
    bool sends, receives;
    int count;
    label labels[OLK_MAX_BLOCK_OUTPUTS];
} manifest;

static void describe(const olk_activations *outgoing, manifest *contents) {
    contents->count = outgoing->count;
    for (int i = 0; i < outgoing->count; i++) {
        const olk_value *value = &outgoing->values[i];
        if (value->storage)
            contents->labels[i] = (label){true,
                                          outgoing->wants_gradient[i],
                                          value->storage->contents.ids.known,
                                          value->dtype,
                                          value->shape,
                                          value->placements,
                                          value->storage->contents.ids.lowest,
                                          value->storage->contents.ids.highest};
    }
}

static void prepare(const olk_call *call, const manifest *contents, olk_activations *incoming) {
    for (incoming->count = 0; incoming->count < contents->count; incoming->count++) {
        const label *about = &contents->labels[incoming->count];
        olk_value value = about->present ? olk_owned_value(call, about->dtype, about->shape) : OLK_NO_VALUE;
        if (value.storage) {
            value.placements = about->placements;
            value.storage->contents.ids.known = about->has_bounds;
            value.storage->contents.ids.lowest = about->lowest;
            value.storage->contents.ids.highest = about->highest;
        }
        incoming->values[incoming->count] = value;
        incoming->wants_gradient[incoming->count] = about->wants_gradient;
    }
}

static olk_value value_at(const olk_activations *activations, int index) {
    return activations && index < activations->count ? activations->values[index] : OLK_NO_VALUE;
}

static int64_t bytes_in(const olk_value *value) {
    return value->storage ? olk_value_bytes(value) : 0;
}

static void swap_values(const olk_call *whole, int peer, olk_value out, olk_value in) {
    olk_call call = olk_call_nested(whole);
    out = olk_dense(&call, out);
    int64_t sent = bytes_in(&out), received = bytes_in(&in);
    olk_transfer transfer = {OLK_EXCHANGE,
                             OLK_U8,
                             .send = olk_value_data(&out),
                             .receive = olk_value_data(&in),
                             .count = sent,
                             .receive_count = received,
                             .to = sent ? peer : -1,
                             .from = received ? peer : -1};
    if (sent || received)
        olk_await(&call, olk_post(&call, OLK_AXIS_PIPELINE, transfer, OLK_SHAPE(sent + received), out.storage,
                                  in.storage));
    olk_call_end(&call);
}

void olk_p2p(const olk_call *call, int peer, olk_activations *outgoing, olk_activations *incoming) {
    manifest contents;
    memset(&contents, 0, sizeof contents); /* its padding travels too */
    contents.sends = outgoing != NULL;
    contents.receives = incoming != NULL;
    if (outgoing)
        describe(outgoing, &contents);
    if (olk_host_swap(call, OLK_AXIS_PIPELINE, peer, &contents, sizeof contents) &&
        !olk_has_meta_neighbors(call->job)) {
        if (contents.sends != (incoming != NULL) || contents.receives != (outgoing != NULL))
            olk_fail(call, OLK_ERROR_MISMATCH,
                     "stages %d and %d are out of step: their batches must have the same rows and micro_rows",
                     call->job->rank[OLK_AXIS_PIPELINE], peer);
        else if (incoming)
            prepare(call, &contents, incoming);
    }
    for (int i = 0; i < OLK_MAX_BLOCK_OUTPUTS; i++)
        swap_values(call, peer, value_at(outgoing, i), value_at(incoming, i));
    if (outgoing)
        olk_activations_release(call->job, outgoing);
}
