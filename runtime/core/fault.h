/* Fault injection, for our tests and for users' own. OARLOCK_FAULT lists the faults, and
 * docs/reference/errors.md has the syntax. */
#ifndef OLK_RUNTIME_CORE_FAULT_H
#define OLK_RUNTIME_CORE_FAULT_H

#include "runtime/core/call.h"

typedef enum olk_fault_place {
    OLK_AT_NOTHING,
    OLK_AT_INIT,
    OLK_AT_FORWARD,
    OLK_AT_BACKWARD,
    OLK_AT_COLLECTIVE,
    OLK_AT_OPTIMIZER,
    OLK_AT_SAVE,
    OLK_AT_WEIGHTS, /* these three are in memory, after an update */
    OLK_AT_MASTERS,
    OLK_AT_MOMENTS
} olk_fault_place;

typedef enum olk_fault_kind {
    OLK_FAULT_NONE = 0,
    OLK_FAULT_OOM = 1,
    OLK_FAULT_IO = 2,
    OLK_FAULT_LAUNCH = 4,
    OLK_FAULT_STICKY = 8,
    OLK_FAULT_NAN = 16,
    OLK_FAULT_MISMATCH = 32,
    OLK_FAULT_STALL = 64,
    OLK_FAULT_KILL = 128,
    OLK_FAULT_DRIFT = 256
} olk_fault_kind;

typedef struct olk_fault {
    int64_t rank, step;
    int64_t skip; /* chances to let pass first */
    olk_fault_place place;
    olk_fault_kind kind; /* OLK_FAULT_NONE once it has been triggered */
} olk_fault;

typedef struct olk_faults {
    olk_fault *pending; /* this rank's */
    int count, capacity;
    bool suspended; /* while the channels are warmed up, which is no part of a step */
    olk_inject_fault_function *inject_fault;
} olk_faults;

/* Reads OARLOCK_FAULT. Every rank refuses a bad one, whichever rank it names. */
bool olk_faults_read(const olk_call *call);

/* Returns the fault, of one of `kinds`, that is due here and that the caller must now cause. A stall or a
 * kill happens inside. */
olk_fault_kind olk_fault_due(const olk_call *call, olk_fault_place place, unsigned kinds);

/* The same for an allocation, a launch or a loss, whose place follows from what the job is doing: starting
 * up, or a forward or backward pass. */
olk_fault_kind olk_fault_due_now(const olk_call *call, unsigned kinds);

/* Makes the device fail as OLK_FAULT_LAUNCH or OLK_FAULT_STICKY asks; any other kind does nothing. */
void olk_fault_device(const olk_call *call, olk_fault_kind kind);

/* Causes an OLK_FAULT_IO that is due here, by writing to a device that is always full. */
void olk_fault_write(const olk_call *call, olk_fault_place place);

#endif
