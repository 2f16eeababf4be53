#ifndef OLK_OPS_JOB_H
#define OLK_OPS_JOB_H

#include "runtime/call.h"

/* Opens the device's own channels, if it has any, and sends a first word down each. Collective. */
void olk_job_connect(const olk_call *call);

#endif
