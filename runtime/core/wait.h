/* The one loop in which the library waits. It polls, so that an error on any rank can end it. */
#ifndef OLK_RUNTIME_CORE_WAIT_H
#define OLK_RUNTIME_CORE_WAIT_H

#include "runtime/core/call.h"

/* Something to wait for. A condition that returns OLK_FAILED leaves the cause in the device's error. */
typedef olk_result olk_condition(olk_job *job, void *context);

/* Waits until the condition is OLK_DONE, or returns false as soon as the job has an error. */
bool olk_wait(const olk_call *call, olk_condition *condition, void *context);

/* Waits during a vote or after an error. Only a fatal error ends it early, once the ranks have agreed on
 * that. */
bool olk_wait_despite_error(const olk_call *call, olk_condition *condition, void *context);

bool olk_wait_for_event(const olk_call *call, olk_device_event *event);

/* Waits until the GPU has finished every posted transfer. Each must still be passed to olk_await. */
bool olk_wait_for_transfers(const olk_call *call);

/* Returns the seconds on a monotonic clock. */
double olk_now(void);

/* Returns the seconds since `polled_at`, and sets that to now. It is for loops that poll several times a
 * second: a long gap counts as only a short one, so that a job which is suspended and resumed does not time
 * out. */
double olk_seconds_awake(double *polled_at);

#endif
