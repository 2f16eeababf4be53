#include "comm/alarm.h"

#include <stdlib.h>

#include "comm/comm.h"
#include "runtime/error.h"
#include "runtime/wait.h"

static void expect_word(olk_alarm *alarm) {
    MPI_Irecv(&alarm->arriving, sizeof(olk_error), MPI_BYTE, MPI_ANY_SOURCE, 0, alarm->comm, &alarm->receive);
}

olk_status olk_alarm_open(olk_job *job, olk_error *error) {
    olk_alarm *alarm = &job->comm->alarm;
    if (job->comm->groups[OLK_AXIS_WORLD] == MPI_COMM_NULL)
        return OLK_OK;
    MPI_Comm_dup(job->comm->groups[OLK_AXIS_WORLD], &alarm->comm);
    /* If errors cannot travel, only the launcher can end the job. */
    MPI_Comm_set_errhandler(alarm->comm, MPI_ERRORS_ARE_FATAL);
    alarm->sends = calloc((size_t)job->ranks[OLK_AXIS_WORLD], sizeof(MPI_Request));
    if (!alarm->sends)
        return olk_error_no_host_memory(error);
    alarm->unheard = job->ranks[OLK_AXIS_WORLD] - 1;
    expect_word(alarm);
    return OLK_OK;
}

static void consider(olk_alarm *alarm, const olk_error *word) {
    if (word->kind != OLK_OK && (alarm->chosen.kind == OLK_OK || word->rank < alarm->chosen.rank))
        alarm->chosen = *word;
}

void olk_alarm_speak(olk_job *job) {
    olk_alarm *alarm = &job->comm->alarm;
    if (alarm->spoken || !alarm->sends)
        return;
    alarm->spoken = true;
    alarm->said = job->error;
    consider(alarm, &alarm->said);
    for (int peer = 0; peer < job->ranks[OLK_AXIS_WORLD]; peer++) {
        alarm->sends[peer] = MPI_REQUEST_NULL;
        if (peer != job->rank[OLK_AXIS_WORLD])
            MPI_Isend(&alarm->said, sizeof(olk_error), MPI_BYTE, peer, 0, alarm->comm, &alarm->sends[peer]);
    }
}

void olk_alarm_listen(olk_job *job) {
    olk_alarm *alarm = &job->comm->alarm;
    while (alarm->unheard > 0) {
        int arrived;
        MPI_Test(&alarm->receive, &arrived, MPI_STATUS_IGNORE);
        if (!arrived)
            return;
        consider(alarm, &alarm->arriving);
        if (alarm->chosen.kind != OLK_OK && !job->failed) {
            job->error = alarm->chosen;
            job->failed = true;
            olk_alarm_speak(job);
        }
        if (--alarm->unheard > 0)
            expect_word(alarm);
    }
}

static olk_result all_have_spoken(olk_job *job, void *context) {
    olk_alarm *alarm = context;
    int sent;
    MPI_Testall(job->ranks[OLK_AXIS_WORLD], alarm->sends, &sent, MPI_STATUSES_IGNORE);
    return sent && alarm->unheard == 0 ? OLK_DONE : OLK_PENDING;
}

void olk_alarm_settle(olk_job *job) {
    olk_alarm *alarm = &job->comm->alarm;
    if (alarm->settled || !alarm->sends)
        return;
    olk_alarm_speak(job);
    olk_wait_despite_error(&(olk_call){.job = job, .origin = {.op = "olk_job_status"}}, all_have_spoken,
                           alarm);
    if (alarm->chosen.kind != OLK_OK)
        job->error = alarm->chosen;
    alarm->settled = true;
}

void olk_alarm_close(olk_job *job) {
    olk_alarm *alarm = &job->comm->alarm;
    if (alarm->sends)
        MPI_Comm_free(&alarm->comm);
    free(alarm->sends);
    alarm->sends = NULL;
}
