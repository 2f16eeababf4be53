/* One rank's state. The layers above the runtime hang theirs on it without the runtime knowing their types.
 */
#ifndef OLK_RUNTIME_CORE_JOB_H
#define OLK_RUNTIME_CORE_JOB_H

#include "runtime/core/fault.h"
#include "runtime/device/run_ahead.h"
#include "runtime/memory/external.h"
#include "runtime/memory/pinned.h"
#include "runtime/memory/pool.h"
#include "runtime/tensor/handles.h"
#include "runtime/tensor/tape.h"

/* What the runtime needs from the layer that talks to other ranks. */
typedef struct olk_peer_hooks {
    void (*progress)(olk_job *job); /* advances collectives and hears of errors, without waiting */
    void (*announce)(olk_job *job, const olk_error *error); /* tells the other ranks */
    void (*watch)(olk_job *job, const olk_origin *origin, olk_activity activity);
    olk_result (*calls_match)(olk_job *job, void *unused); /* a condition: no collective is still unchecked */
    olk_result (*transfers_enqueued)(olk_job *job,
                                     void *unused); /* one too: all are on the device's stream */
} olk_peer_hooks;

/* A model or optimizer, which has its own part to play in recovery. */
typedef struct olk_member {
    void (*recover)(const olk_call *call, struct olk_member *member);
    struct olk_member *next;
} olk_member;

/* How many of each mode the caller has begun and not ended. */
typedef struct olk_modes {
    int64_t no_grad, inference;
} olk_modes;

/* For connecting the GPUs, which may rightly show no progress for longer than the timeout. Waits count as
 * progress until then, and end the job after it. */
typedef struct olk_deadline {
    double at, seconds; /* by olk_now; and how long that was from the start */
    const char *work;   /* NULL if there is no deadline */
} olk_deadline;

#define OLK_GROUPS (OLK_AXIS_WORLD + 2)
/* Besides the public axes, the ranks that share a host. */
#define OLK_GROUP_HOST ((olk_axis)(OLK_AXIS_WORLD + 1))

struct olk_job {
    olk_job_options options;
    olk_job_info info;
    bool guest; /* on a caller's communicator: it binds nothing, sets no variable, and keeps the ranks' order
                 */
    char host[64];
    int rank[OLK_GROUPS], ranks[OLK_GROUPS];

    bool failed;
    bool settled; /* every rank has the same `error` */
    olk_error error;
    olk_deadline deadline;
    olk_faults faults;
    olk_job *next_abandoned;
    olk_member *members; /* the newest first */
    int64_t commits;     /* votes before which the device had finished its work */

    const olk_device_table *devices;
    const struct olk_kernel_table *kernels;
    olk_device device;
    olk_device_info device_info;

    const olk_peer_hooks *peers;
    struct olk_comm *comm;
    struct olk_seating *seating;       /* NULL on meta */
    struct olk_binding *binding;       /* NULL unless the job has bound the process */
    struct olk_cost_model *cost_model; /* NULL unless the planner is running a step on meta */

    olk_pool pool;
    olk_run_ahead run_ahead[2]; /* by olk_stream */
    olk_pinned_buffers staging;
    olk_handles handles;
    olk_tape tape;
    struct olk_timeline *timeline; /* NULL unless steps are timed or traced */
    bool tracing;                  /* it wants every kernel, block and transfer */
    olk_modes modes;
    olk_loans loans;

    /* Where training stands. Random numbers depend on these, never on the order of calls. */
    int64_t steps_done;
    bool stepping; /* errors name a step once the first has begun */
    int block;     /* from 1; 0 outside any block */
    int64_t first_row;
    bool evaluating;
    olk_value totals; /* f64 [OLK_TOTALS], of this rank's part of the step; absent until needed */
};

enum {
    OLK_TOTAL_LOSS,
    OLK_TOTAL_COUNT,
    OLK_TOTAL_SQUARES,
    OLK_TOTALS
};

/* Part `index` of `parts` nearly equal parts of `total` things. */
void olk_split(int64_t total, int parts, int index, int64_t *first, int64_t *count);

/* The step that an error would name. */
int64_t olk_current_step(const olk_job *job);

/* For a job with an error: waits until that is settled, and tells whether it is fatal. */
bool olk_settles_fatal(olk_job *job);

/* On meta: runs work that belongs to another rank, so that it counts toward neither this rank's memory nor
 * its estimated time. The work must release all that it allocates. */
void olk_run_unmeasured(const olk_call *call, void (*work)(const olk_call *call, void *context),
                        void *context);

void olk_member_join(olk_job *job, olk_member *member);
void olk_member_leave(olk_job *job, olk_member *member);

#endif
