/* A run's model and optimizer, alive in a job. */
#ifndef OLK_TRAIN_MODEL_SESSION_H
#define OLK_TRAIN_MODEL_SESSION_H

#include "train/run.h"

typedef struct train_session {
    const train_run *run;
    olk_job *job;
    olk_model *model;
    olk_optimizer *optimizer; /* NULL for a model that is only evaluated */
    int64_t resting_bytes;    /* the most tensor memory that a rank has before its first step */
} train_session;

/* Each makes the model on every rank, or returns false on every rank with `error`. The caller closes the
 * session either way, and then ends the job. Opening is collective. */
bool session_open_to_train(train_session *session, const train_run *run, olk_job *job, olk_error *error);
bool session_open_to_evaluate(train_session *session, const train_run *run, olk_job *job, olk_error *error);
void session_close(train_session *session);

/* Sends an event that has the session's job, model and optimizer. Every rank must send it. */
void session_send(const train_session *session, olk_event event);

/* How many weights a parameter has. */
int64_t parameter_values(const olk_parameter *parameter);

#endif
