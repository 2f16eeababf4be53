/* From a command line to a model that is ready for its first step, and back: what `train` and `verify` share.
 * Those that return an exit status have reported any failure, and return the same on every rank. */
#ifndef OLK_TOOLS_CLI_TRAIN_SESSION_H
#define OLK_TOOLS_CLI_TRAIN_SESSION_H

#include "tools/cli/train/failure.h"

typedef struct train_session {
    olk_job *job;
    const train_plan *plan;
    olk_lm *lm;
    olk_optimizer *optimizer;
    int64_t resting_bytes; /* the most tensor memory that a rank has before its first step */
} train_session;

/* Opens the plan, and has the ranks agree on it. `bad_options` is why this rank, perhaps alone, could not
 * read its options; or NULL. Collective. */
exit_status session_check_input(train_plan *plan, const olk_error *bad_options, failure_reporter *reporter);

olk_job_options session_job_options(const train_options *given);

olk_optimizer_options session_optimizer_options(const train_options *given);
olk_lm_options session_model_options(const train_plan *plan, const olk_model_options *layout);

bool session_trains_on_bytes(const train_plan *plan);

/* Creates the model and its optimizer in `job`, on every rank, or returns false on every rank with `error`.
 * The caller closes the session either way, and then ends the job. Opening is collective. */
bool session_open(train_session *session, olk_job *job, const train_plan *plan, olk_error *error);
void session_close(train_session *session);

/* Reports an error from starting a job or, with `read_input`, from opening a session. Either may be for the
 * user to mend in the command. */
exit_status session_report_start(failure_reporter *reporter, const olk_error *error, bool read_input);

/* Destroys the job, whose work ended with `status`. Collective. */
exit_status session_end_job(olk_job *job, const train_plan *plan, exit_status status,
                            failure_reporter *reporter);

#endif
