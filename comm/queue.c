/* Posts transfers, starts each once the one before it is done, and orders the streams around them with
 * events. */
#include "comm/queue.h"

#include <math.h>
#include <stdlib.h>

#include "comm/comm.h"
#include "comm/tracing.h"
#include "runtime/core/wait.h"
#include "runtime/tensor/shape.h"
#include "runtime/trace/cost_model.h"
#include "runtime/trace/trace.h"

/* A transfer puts five calls on the communication stream: a wait, an event, and NCCL's kernel with a wait and
 * an event of its own. */
#define CALLS_IN_A_TRANSFER 5

struct olk_request {
    int64_t ticket;
    int64_t signature; /* the number of the signature that must pass before it starts */
    olk_origin origin;
    olk_axis axis;
    olk_channel *channel;
    olk_transfer transfer;
    olk_storage *held[2];
    olk_device_event *inputs_ready, *finished;
    bool started;
    olk_request *next;
};

static olk_request *spare_request(const olk_call *call, olk_queue *queue) {
    if (!queue->spare) {
        queue->spare = olk_host_allocate(call, 1, sizeof(olk_request));
        if (!queue->spare)
            return NULL;
    }
    olk_request *request = queue->spare;
    if (!request->inputs_ready && !OLK_DEVICE(call, event_create, &request->inputs_ready))
        return NULL;
    if (!request->finished && !OLK_DEVICE(call, event_create, &request->finished))
        return NULL;
    return request;
}

static const olk_channel_set *tensor_channels(const olk_comm *comm) {
    return comm->device.table ? &comm->device : &comm->host_tensors;
}

/* Injects the fault that OARLOCK_FAULT asks for, if one is due. A transfer of one element is spared because
 * it cannot be shortened, and so is a rank that has peers but none on this axis. To fail a launch, NCCL is
 * given a root that it will refuse. MPI may have been built without such checks, so on the host the device is
 * made to fail instead. */
static void inject_due_fault(const olk_call *call, olk_axis axis, olk_transfer *transfer, olk_shape *shape) {
    const olk_job *job = call->job;
    if (transfer->count < 2 || (job->ranks[axis] == 1 && job->ranks[OLK_AXIS_WORLD] > 1))
        return;
    olk_fault_kind kind =
        olk_fault_due(call, OLK_AT_COLLECTIVE, OLK_FAULT_LAUNCH | OLK_FAULT_STICKY | OLK_FAULT_MISMATCH);
    if (kind == OLK_FAULT_MISMATCH) {
        transfer->count--;
        *shape = OLK_SHAPE(transfer->count);
    } else if (kind == OLK_FAULT_LAUNCH && job->comm->device.of_group[axis]) {
        transfer->kind = OLK_BROADCAST;
        transfer->from = job->ranks[axis];
    } else {
        olk_fault_device(call, kind);
    }
}

/* Charges the planner's cost model for the bytes that one rank sends in the ring algorithm. */
static int64_t post_to_cost_model(const olk_call *call, olk_axis axis, const olk_transfer *transfer) {
    int others = call->job->ranks[axis] - 1;
    double bytes = fmax((double)transfer->count, (double)transfer->receive_count) *
                   (double)olk_dtype_size(transfer->dtype);
    if (others == 0 || bytes == 0)
        return 0;
    switch (transfer->kind) {
    case OLK_ALL_REDUCE:
        return olk_cost_model_post(call, axis, 2 * bytes * others / (others + 1), 2 * others);
    case OLK_BROADCAST:
        return olk_cost_model_post(call, axis, bytes, others);
    case OLK_EXCHANGE:
        return olk_cost_model_post(call, axis, bytes, 2); /* the hosts first exchange the shapes */
    default:
        return olk_cost_model_post(call, axis, bytes * others, others);
    }
}

int64_t olk_post(const olk_call *call, olk_axis axis, olk_transfer transfer, olk_shape shape,
                 olk_storage *sent, olk_storage *received) {
    if (!olk_run_ahead_wait(call))
        return 0;
    if (call->job->cost_model)
        return post_to_cost_model(call, axis, &transfer);
    olk_comm *comm = call->job->comm;
    olk_queue *queue = &comm->queue;
    const olk_transfer meant = transfer;
    inject_due_fault(call, axis, &transfer, &shape);
    int64_t signature = olk_signature_post(call, axis, &meant, shape);
    olk_channel *channel = tensor_channels(comm)->of_group[axis];
    if (!olk_ok(call) || !channel || olk_shape_count(shape) == 0)
        return 0;
    olk_request *request = spare_request(call, queue);
    if (!request || !OLK_DEVICE(call, event_record, request->inputs_ready, OLK_STREAM_COMPUTE))
        return 0;
    queue->spare = request->next;
    /* A GPU starts the transfer at once to stay busy, and its result is held back until the signature has
     * passed. The host gains nothing by that, since no data moves until the peers have arrived. An embedded
     * job also waits for the signature first: its program may keep this rank long after the call, while a
     * peer needs the signature to read the result. */
    bool starts_at_once = comm->device.table && !call->job->embedded;
    *request = (olk_request){.ticket = ++queue->posted,
                             .signature = starts_at_once ? 0 : signature,
                             .origin = call->origin,
                             .axis = axis,
                             .channel = channel,
                             .transfer = transfer,
                             .held = {sent, received},
                             .inputs_ready = request->inputs_ready,
                             .finished = request->finished};
    olk_storage_retain(sent);
    olk_storage_retain(received);
    if (queue->first)
        queue->last->next = request;
    else
        queue->first = request;
    queue->last = request;
    if (!queue->current)
        queue->current = request;
    call->job->peers->progress(call->job);
    return queue->posted;
}

static bool advance_request(olk_job *job, olk_request *request) {
    const olk_channel_table *table = tensor_channels(job->comm)->table;
    olk_call call = {.job = job, .origin = request->origin};
    olk_result result;
    if (request->started) {
        result = table->poll(&job->device, request->channel);
    } else {
        if (job->comm->signatures.checked < request->signature)
            return false;
        if (!olk_run_ahead_try(&call, OLK_STREAM_COMM, CALLS_IN_A_TRANSFER))
            return false;
        if (!OLK_DEVICE(&call, stream_wait, OLK_STREAM_COMM, request->inputs_ready))
            return false;
        request->started = true;
        OLK_TRACED(job, collective(&call, request->axis, &request->transfer));
        result = table->start(&job->device, request->channel, &request->transfer);
    }
    if (!olk_check(&call, result) || result != OLK_DONE)
        return false;
    OLK_TRACED(job, transfer_end(job));
    return OLK_DEVICE(&call, event_record, request->finished, OLK_STREAM_COMM);
}

void olk_queue_advance(olk_job *job) {
    olk_comm *comm = job->comm;
    olk_queue *queue = &comm->queue;
    while (!job->failed && queue->current && advance_request(job, queue->current))
        queue->current = queue->current->next;

    /* A transfer that was enqueued can still fail, and only its channel would know. */
    for (int i = 0; comm->device_connected && i < comm->device.count && !job->failed; i++) {
        olk_channel *channel = comm->device.distinct[i];
        if (queue->current && queue->current->channel == channel)
            continue;
        if (comm->device.table->poll(&job->device, channel) == OLK_FAILED)
            olk_check(&(olk_call){.job = job, .origin = {.op = "an earlier collective"}}, OLK_FAILED);
    }
}

static olk_result ticket_done(olk_job *job, void *ticket) {
    const olk_request *current = job->comm->queue.current;
    return !current || current->ticket > *(int64_t *)ticket ? OLK_DONE : OLK_PENDING;
}

olk_result olk_queue_done(olk_job *job, void *unused) {
    (void)unused;
    return ticket_done(job, &job->comm->queue.posted);
}

static void retire_first(olk_job *job, olk_queue *queue) {
    olk_request *request = queue->first;
    queue->first = request->next;
    olk_storage_release(job, request->held[0]);
    olk_storage_release(job, request->held[1]);
    request->next = queue->spare;
    queue->spare = request;
}

bool olk_await(const olk_call *call, int64_t ticket) {
    if (call->job->cost_model)
        olk_cost_model_await(call->job->cost_model, ticket);
    if (!olk_wait(call, ticket_done, &ticket))
        return false;
    olk_queue *queue = &call->job->comm->queue;
    while (queue->first && queue->first->ticket <= ticket) {
        OLK_TIMED(call->job, stall_begin(call));
        bool ordered = OLK_ENQUEUE(call, stream_wait, OLK_STREAM_COMPUTE, queue->first->finished);
        OLK_TIMED(call->job, stall_end(call->job));
        if (!ordered)
            return false;
        retire_first(call->job, queue);
    }
    return true;
}

void olk_queue_clear(olk_job *job) {
    olk_queue *queue = &job->comm->queue;
    queue->current = NULL;
    while (queue->first)
        retire_first(job, queue);
}

void olk_queue_close(olk_job *job) {
    olk_queue *queue = &job->comm->queue;
    olk_queue_clear(job);
    while (queue->spare) {
        olk_request *request = queue->spare;
        queue->spare = request->next;
        if (request->inputs_ready)
            job->devices->event_destroy(&job->device, request->inputs_ready);
        if (request->finished)
            job->devices->event_destroy(&job->device, request->finished);
        free(request);
    }
}
