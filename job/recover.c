/* Recovers a job from an error. docs/contributing/protocol.md explains the order of the steps. */
#include "comm/comm.h"
#include "ops/autograd/training.h"
#include "ops/op.h"

/* What an aborted collective left on the communication stream must end before its memory is used again. */
static void join_streams(const olk_call *call) {
    olk_device_event *event = call->job->pinned.finished;
    OLK_DEVICE(call, event_record, event, OLK_STREAM_COMM);
    OLK_DEVICE(call, stream_wait, OLK_STREAM_COMPUTE, event);
}

static bool recover(const olk_call *call) {
    olk_job *job = call->job;
    if (olk_agreed_error_is_fatal(job))
        return false;
    olk_tape_drop(job, 0);
    olk_handles_drop_uncommitted(job);
    if (!olk_comm_reset(call))
        return false;

    join_streams(call);
    olk_comm_connect_device(call);
    for (olk_member *member = job->members; member; member = member->next)
        member->recover(call, member);
    olk_discard_totals(call);
    return olk_commit(call);
}

olk_status olk_recover_at(OLK_SITE, olk_job *job, int64_t *next_step) {
    olk_call call = OLK_CALL(job, "olk_recover");
    if (!job)
        return OLK_ERROR_ARGUMENT;
    if (olk_in_block(job)) {
        olk_fail(&call, OLK_ERROR_ARGUMENT, "a block cannot recover: return from it first");
        return olk_call_status(&call);
    }
    /* This rank may not have heard of the error yet. A vote either finds it or shows that there is none. */
    bool healthy = olk_commit(&call);
    if (!healthy)
        healthy = recover(&call);
    if (next_step)
        *next_step = olk_steps_done(job) + 1;
    return olk_vote_status(&call, healthy);
}

olk_status olk_save_begin_at(OLK_SITE, olk_job *job) {
    olk_call call = OLK_CALL(job, "olk_save_begin");
    olk_fault_write(&call, OLK_AT_SAVE);
    return olk_vote_status(&call, olk_commit(&call));
}
