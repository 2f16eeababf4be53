/* Advances communication whenever the runtime polls, and passes errors between the job and its monitor. */
#include "comm/peers.h"

#include "comm/comm.h"
#include "runtime/fs/io_watch.h"

/* Until the ranks reach consensus, the job's error is only the best that the monitor has heard of. */
static void adopt_consensus(olk_job *job) {
    olk_comm *comm = job->comm;
    if (!comm->monitor || !olk_monitor_alarmed(comm->monitor))
        return;
    olk_consensus consensus;
    olk_monitor_consensus(comm->monitor, &consensus);
    job->error = consensus.error;
    job->failed = true;
    job->error_agreed = consensus.agreed;
    comm->votes_committed = consensus.votes_committed;
}

static void progress(olk_job *job) {
    olk_comm *comm = job->comm;
    adopt_consensus(job);
    olk_signatures_advance(job);
    olk_queue_advance(job);
    /* A transfer that is slow, but moving, is no reason to time out. */
    if (comm->monitor && comm->advances_seen != job->device.advances) {
        comm->advances_seen = job->device.advances;
        olk_monitor_note_progress(comm->monitor);
    }
}

static void announce(olk_job *job, const olk_error *error) {
    if (job->comm->monitor)
        olk_monitor_raise(job->comm->monitor, error);
    else
        job->error_agreed = true;
}

static void watch(olk_job *job, const olk_origin *origin, olk_activity activity) {
    if (job->comm->monitor)
        olk_monitor_watch(job->comm->monitor, origin, activity, olk_current_step(job));
}

const olk_peer_hooks olk_peers = {
    .progress = progress,
    .announce = announce,
    .watch = watch,
    .calls_match = olk_signatures_checked,
    .transfers_enqueued = olk_queue_done,
};

void olk_report_progress(olk_job *job) {
    olk_io_renew();
    if (job && job->comm->monitor)
        olk_monitor_note_progress(job->comm->monitor);
}

static void report_progress(void *job) {
    olk_report_progress(job);
}

olk_progress olk_job_progress(olk_job *job) {
    return (olk_progress){report_progress, job};
}
