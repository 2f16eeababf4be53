/* How one rank's error becomes every rank's.
 *
 * Each rank says one last word to all the others: the first error that it learns of, or that it is leaving
 * with none. Once it has heard from all, every rank holds the same set of errors, and picks the lowest
 * rank's. */
#ifndef OLK_COMM_ALARM_H
#define OLK_COMM_ALARM_H

#include <mpi.h>

#include "runtime/call.h"

typedef struct olk_alarm {
    MPI_Comm comm;
    MPI_Request *sends; /* by rank; allocated beforehand, since the error may be a lack of memory */
    MPI_Request receive;
    olk_error said, arriving, chosen;
    bool spoken, settled;
    int unheard;
} olk_alarm;

/* Collective. Fails only on this rank. */
olk_status olk_alarm_open(olk_job *job, olk_error *error);

/* Hears what has arrived, without waiting. */
void olk_alarm_listen(olk_job *job);

/* Says this rank's last word, unless it has. */
void olk_alarm_speak(olk_job *job);

/* Speaks, waits for every rank's word, and makes the chosen error the job's. */
void olk_alarm_settle(olk_job *job);

/* After settling. */
void olk_alarm_close(olk_job *job);

#endif
