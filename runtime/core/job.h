/* One rank's state. The layers above the runtime hang theirs on it, through pointers whose types the runtime
 * does not know. */
#ifndef OLK_RUNTIME_CORE_JOB_H
#define OLK_RUNTIME_CORE_JOB_H

#include "oarlock/trace.h"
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
    /* Conditions for olk_wait: that every collective is known to match the other ranks', and that every
     * transfer is on the device's stream. */
    olk_result (*calls_match)(olk_job *job, void *unused);
    olk_result (*transfers_enqueued)(olk_job *job, void *unused);
} olk_peer_hooks;

/* A model or an optimizer, which has state of its own to repair when the job recovers from an error. */
typedef struct olk_member {
    void (*recover)(const olk_call *call, struct olk_member *member);
    struct olk_member *next;
} olk_member;

/* A time limit for connecting the GPUs, which may rightly show no progress for longer than the timeout. Waits
 * count as progress until the deadline, and end the job after it. */
typedef struct olk_deadline {
    double at, seconds; /* by olk_now; and how long that was from the start */
    const char *work;   /* NULL if there is no deadline */
} olk_deadline;

/* The point in training that errors, traces and OARLOCK_FAULT name. */
typedef struct olk_step_label {
    int64_t index;   /* of the step that is under way or comes next, from 0 */
    bool has_begun;  /* errors name no step until the first one has begun */
    olk_phase phase; /* the innermost that the library has begun, or OLK_PHASE_OTHER */
} olk_step_label;

#define OLK_GROUPS (OLK_AXIS_WORLD + 2)
/* Besides the public axes, the ranks that share a host. */
#define OLK_GROUP_HOST ((olk_axis)(OLK_AXIS_WORLD + 1))

struct olk_job {
    olk_job_options options;
    olk_job_info info;
    /* It runs on a caller's communicator, and therefore binds no cores, sets no environment variables, and
     * keeps the ranks' order. */
    bool embedded;
    char host[64];
    int rank[OLK_GROUPS], ranks[OLK_GROUPS];

    /* Errors and recovery. */
    bool failed;
    bool error_agreed; /* every rank has the same `error` */
    olk_error error;
    olk_step_label step;
    olk_deadline deadline;
    olk_faults faults;
    olk_job *next_abandoned;
    olk_member *members; /* the newest first */
    int64_t commits;     /* votes before which the device had finished its work; the first ends creation */

    /* The back end. */
    const olk_device_table *devices;
    const struct olk_kernel_table *kernels;
    olk_device device;
    olk_device_info device_info;
    olk_run_ahead run_ahead[2]; /* by olk_stream */

    /* Memory and tensors. */
    olk_pool pool;
    olk_pinned_buffers pinned;
    olk_external_memory external;
    olk_handles handles;
    olk_tape tape;

    /* Observers. */
    struct olk_timeline *timeline;     /* NULL unless steps are timed or traced */
    bool tracing;                      /* the timeline wants every kernel, block and transfer */
    struct olk_cost_model *cost_model; /* NULL unless the planner is running a step on meta */

    /* Other parts' state. */
    struct olk_seating *seating; /* NULL on meta */
    struct olk_binding *binding; /* NULL unless the job has bound the process to cores */
    const olk_peer_hooks *peers;
    struct olk_comm *comm;         /* comm/comm.h */
    struct olk_training *training; /* ops/autograd/training.h */
};

/* Part `index` of `parts` nearly equal parts of `total` things. */
void olk_split(int64_t total, int parts, int index, int64_t *first, int64_t *count);

/* The step that an error would name: from 1, or 0 before the first has begun. */
int64_t olk_current_step(const olk_job *job);

/* Begins a phase of the step, and a span for it if there is a timeline. `micro_batch` may be -1 for none.
 * Returns the phase around it, for olk_phase_end. */
olk_phase olk_phase_begin(const olk_call *call, olk_phase phase, int64_t micro_batch);
void olk_phase_end(const olk_call *call, olk_phase outer);

/* Whether the caller is inside a block's function, where calls that involve the whole model are refused. */
bool olk_in_block(const olk_job *job);

/* For a job with an error: waits until the ranks agree on it, and tells whether it is fatal. */
bool olk_agreed_error_is_fatal(olk_job *job);

void olk_member_join(olk_job *job, olk_member *member);
void olk_member_leave(olk_job *job, olk_member *member);

#endif
