#include "runtime/tensor/tape.h"

#include <stdlib.h>

#include "runtime/core/job.h"

static bool wants_gradient(const olk_node *node) {
    for (int i = 0; i < OLK_NODE_INPUTS; i++)
        if (node->inputs[i])
            return true;
    return false;
}

bool olk_tape_record(const olk_call *call, const olk_node *node, olk_value *output) {
    output->gradient = NULL;
    if (!olk_ok(call) || call->job->tape.paused || !wants_gradient(node))
        return false;
    olk_tape *tape = &call->job->tape;
    if (!tape->spare)
        tape->spare = olk_host_allocate(call, 1, sizeof *node);
    olk_gradient *gradient = olk_gradient_create(call, output);
    if (!gradient)
        return false;

    olk_node *kept = tape->spare;
    tape->spare = kept->previous;
    *kept = *node;
    for (int i = 0; i < OLK_NODE_INPUTS; i++)
        if (kept->inputs[i])
            kept->inputs[i]->references++;
    for (int i = 0; i < OLK_NODE_SAVED; i++) {
        kept->saved[i].gradient = NULL;
        olk_storage_retain(kept->saved[i].storage);
    }
    if (kept->compute) {
        kept->deferred = output->storage;
        kept->deferred->contents.deferred = kept;
        olk_storage_retain(kept->deferred);
    }
    kept->output = gradient;
    output->gradient = gradient;
    gradient->maker = kept->rematerialize ? kept : NULL;
    kept->segment = tape->entered;
    kept->origin = call->origin;
    kept->previous = tape->last;
    tape->last = kept;
    tape->length++;
    call->job->step.has_begun = true;
    return true;
}

void olk_node_computed(olk_job *job, olk_node *node) {
    if (!node->deferred)
        return;
    node->deferred->contents.deferred = NULL;
    node->deferred->contents.made_in = job->commits;
    olk_storage_release(job, node->deferred);
    node->deferred = NULL;
}

void olk_node_compute(olk_job *job, olk_node *node) {
    olk_call call = {.job = job, .origin = node->origin};
    if (olk_ok(&call))
        node->compute(&call, node);
    olk_call_end(&call);
    olk_node_computed(job, node);
}

static void release_node(olk_job *job, olk_node *node) {
    if (node->deferred && node->deferred->references > 1)
        olk_node_compute(job, node);
    olk_node_computed(job, node);
    for (int i = 0; i < OLK_NODE_INPUTS; i++)
        olk_gradient_release(job, node->inputs[i]);
    for (int i = 0; i < OLK_NODE_SAVED; i++)
        olk_storage_release(job, node->saved[i].storage);
    if (node->attachment)
        node->attachment->release(job, node->attachment);
    /* A handle on the output may outlive the node, and must not hold its gradient's memory. */
    if (node->output->role != OLK_GRADIENT_OF_TRACKED)
        olk_value_release(job, &node->output->sum);
    node->output->access = OLK_GRADIENT_CLOSED;
    node->output->maker = NULL;
    olk_gradient_release(job, node->output);
}

static void swap_nodes(olk_tape *tape, olk_tape_segment *segment) {
    olk_tape_segment taken = {.last = tape->last, .length = tape->length};
    tape->last = segment->last;
    tape->length = segment->length;
    *segment = taken;
}

void olk_tape_enter(olk_job *job, olk_tape_segment *segment) {
    swap_nodes(&job->tape, segment);
    job->tape.entered = segment;
}

void olk_tape_leave(olk_job *job) {
    swap_nodes(&job->tape, job->tape.entered);
    job->tape.entered = NULL;
}

void olk_tape_drop(olk_job *job, int64_t length) {
    olk_tape *tape = &job->tape;
    for (; tape->length > length; tape->length--) {
        olk_node *node = tape->last;
        tape->last = node->previous;
        release_node(job, node);
        node->previous = tape->spare;
        tape->spare = node;
    }
}

void olk_tape_close(olk_job *job) {
    olk_tape_drop(job, 0);
    while (job->tape.spare) {
        olk_node *node = job->tape.spare;
        job->tape.spare = node->previous;
        free(node);
    }
}
