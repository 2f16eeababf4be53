/* A job: the ranks that work together, each with one device, and the error that they share. */
#ifndef OARLOCK_JOB_H
#define OARLOCK_JOB_H

#include "oarlock/error.h"

typedef struct olk_job olk_job; /* This rank's handle on a job. */

/* What a job computes on. */
typedef enum olk_device_kind {
    OLK_DEVICE_AUTO = 0, /* cuda where a GPU is visible, else cpu; a GPU that is unusable is an error */
    OLK_DEVICE_CPU = 1,  /* the host's cores */
    OLK_DEVICE_CUDA = 2, /* an NVIDIA GPU for each rank */
    OLK_DEVICE_META = 3  /* shapes and memory use as on cpu, with no data: values read as zero */
} olk_device_kind;

/* The ranks form a device mesh of pipeline x data x tensor, the last varying fastest. They fill it host by
 * host, which is in rank order unless the launcher assigned them to the hosts round-robin. */
typedef enum olk_axis {
    OLK_AXIS_DATA = 0,     /* data parallel (DP): the ranks split the batch */
    OLK_AXIS_TENSOR = 1,   /* tensor parallel (TP): the ranks shard each layer */
    OLK_AXIS_PIPELINE = 2, /* pipeline parallel (PP): the ranks are stages of consecutive blocks */
    OLK_AXIS_WORLD = 3     /* all ranks */
} olk_axis;

/* For olk_job_create. */
typedef struct olk_job_options {
    size_t size;
    olk_device_kind device;     /* OLK_DEVICE_AUTO by default */
    int threads;                /* for cpu kernels; 0: OMP_NUM_THREADS, or this rank's share of its cores */
    uint64_t seed;              /* of random weights and dropout */
    int64_t memory_limit;       /* bytes of tensor memory on this rank; 0: what is free, less a margin */
    int64_t logits_chunk_bytes; /* the largest chunk of logits, or im2col buffer; 0: the device's default */
    int tensor_ranks;           /* the TP size, 0 meaning 1; the DP size is what the other axes leave */
    int pipeline_ranks;         /* the PP size, which is the number of stages; 0 means 1 */
    int meta_rank;              /* on meta, act as this rank of `meta_ranks` (0 meaning 1), with no MPI */
    int meta_ranks;             /* the size of the job that `meta_rank` is in */
    bool deterministic; /* on cuda, give up speed for the same bits on every run; cpu always gives them */
    bool alone;         /* a job of this process only, whatever the launcher started */
    /* Seconds for which ranks wait for one that is silent; 0 means 60. With INFINITY they wait for ever for
     * one that is alive, and still 60 s for its heartbeat. */
    double timeout;
    double grace; /* seconds from a fatal error until the process is ended; 0 means 10 */
    /* Leave every thread's affinity as it is, as OARLOCK_BIND=0 does. Otherwise the process is bound to cores
     * of its own, near its GPU, until the job is destroyed. */
    bool keep_binding;
} olk_job_options;
#define OLK_JOB_OPTIONS_INIT OLK_INIT(olk_job_options)

/* What olk_job_describe fills. */
typedef struct olk_job_info {
    size_t size;
    olk_device_kind device; /* never OLK_DEVICE_AUTO */
    int threads;            /* of this rank's cpu kernels */
    int hosts;              /* how many hosts the ranks are on */
    bool fast_bf16;         /* every rank's hardware multiplies bf16 faster than f32 */
    char device_name[128];  /* the processor or GPU */
    char warning[256];      /* the first affinity warning, the same on all ranks; or "" */
} olk_job_info;
#define OLK_JOB_INFO_INIT OLK_INIT(olk_job_info)

/* A breakdown of tensor memory, in bytes. */
typedef struct olk_memory_split {
    int64_t weights;     /* in the compute dtype, including those that ZeRO 3 has gathered */
    int64_t gradients;   /* of the parameters */
    int64_t optimizer;   /* optimizer state, and the f32 master weights of mixed precision */
    int64_t activations; /* all the rest, with scratch memory */
} olk_memory_split;

/* Bytes of tensor memory on this rank. */
typedef struct olk_memory_info {
    size_t size;
    int64_t in_use;              /* now */
    int64_t peak;                /* the most in use so far */
    int64_t reserved;            /* in use, or held for reuse */
    int64_t limit;               /* beyond which an allocation fails */
    int64_t device_allocations;  /* how often the device was asked for more */
    olk_memory_split split;      /* of `in_use` */
    olk_memory_split peak_split; /* of `peak` */
} olk_memory_info;
#define OLK_MEMORY_INFO_INIT OLK_INIT(olk_memory_info)

/* Starts MPI unless it is running, and gives this process's rank and the world size; either pointer may be
 * NULL. olk_job_create does this too: call it to know who prints before there is a job. MPI that was started
 * here is finalized at exit. Fails with OLK_ERROR_ARGUMENT if a launcher started several tasks but MPI sees
 * one; `rank` is then the launcher's number for the task. Collective. */
OLK_API olk_status olk_world_start(int *rank, int *ranks, olk_error *error);

/* If Oarlock starts MPI, a process that hangs outside any job, as in MPI's start or end, is ended with a
 * message after a limit that follows from this timeout (see docs/reference/mpi.md). Call it before
 * olk_world_start. 0 means 60 s. Without it, the newest job's timeout counts. Local. */
OLK_API void olk_world_set_timeout(double seconds);

/* Does now what is otherwise done at exit, for a process that is about to exit with `status`: waits for the
 * other ranks to finish, and finalizes MPI. On several ranks the process is then ended with that status
 * if its exit handlers outlast the limit for MPI; without this call they may take any time. It leaves MPI
 * alone if the program started that, or has a job open. Collective. */
OLK_API void olk_world_end(int status);

/* Returns a job that the caller destroys, or NULL on every rank with the same error. NULL options mean the
 * defaults. Collective. */
OLK_API olk_job *olk_job_create(const olk_job_options *options, olk_error *error);

/* Frees the job and its tensors; destroy its optimizers and models first. Returns the job's error, even one
 * that another rank met at the very end, and copies it to `error`. After a fatal error it returns at once and
 * frees nothing, and the caller should exit. NULL is allowed. Collective. */
OLK_API olk_status olk_job_destroy(olk_job *job, olk_error *error);

/* This rank's index along an axis, and the axis's size; -1 for a bad argument. Local. */
OLK_API int olk_job_rank(const olk_job *job, olk_axis axis);
OLK_API int olk_job_ranks(const olk_job *job, olk_axis axis);

/* The index along OLK_AXIS_WORLD of the rank at a place in the mesh; -1 for a bad argument. Local. */
OLK_API int olk_job_world_rank(const olk_job *job, int pipeline, int data, int tensor);

/* Fill a struct that was set with its initialiser. Local. */
OLK_API olk_status olk_job_describe(const olk_job *job, olk_job_info *info);
OLK_API olk_status olk_job_memory(const olk_job *job, olk_memory_info *info);

/* This rank's warnings from kernels, such as that a fast path failed its self-test and fell back. Returns the
 * warning with this index, from 0 in the order in which they arose, or NULL past the last. The job owns the
 * text. Local. */
OLK_API const char *olk_job_warning(const olk_job *job, int index);

/* This data-parallel rank's share of a global batch of `rows` samples. Shares are consecutive, in rank order,
 * and may be empty. Local. */
OLK_API void olk_job_share(const olk_job *job, int64_t rows, int64_t *first, int64_t *count);

/* Sets the index in the global batch of this rank's first sample, on which dropout depends. Only loops that
 * call olk_backward themselves need it. Local. */
OLK_API void olk_job_set_first_row(olk_job *job, int64_t row);

/* The first error on any rank becomes the job's. Until it is cleared, ops launch nothing and waits return at
 * once.
 *
 * olk_job_status returns its kind, or OLK_OK if this rank knows of none. It is local, but once there is an
 * error it waits until the ranks agree on one record, as does any function that returns the job's status.
 * olk_job_error returns that record, which the job owns, or NULL. */
OLK_API olk_status olk_job_status(olk_job *job);
OLK_API const olk_error *olk_job_error(olk_job *job);

/* Makes `error` the job's, unless it has one, and returns the job's status. Any one rank may call it.
 * If `error` names no step, it gets the one in progress. */
#define olk_raise(...) olk_raise_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_raise_at(OLK_SITE, olk_job *job, const olk_error *error);

/* Clears a recoverable error: stops what is in flight, reconnects the ranks, and finishes the step if its
 * vote passed, or drops it otherwise. Tensors that ops computed since the last step, olk_barrier over all
 * ranks, olk_model_build, olk_save_begin or olk_recover become failed, and an olk_parameter_write since then
 * must be repeated. Sets `next_step`, unless it is NULL, to the number of the step to run next, from 1.
 * Returns OLK_OK on every rank or an error on every rank: the fatal one, or a new one, after which it may be
 * called again. With no error it changes nothing. Collective. */
#define olk_recover(...) olk_recover_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_recover_at(OLK_SITE, olk_job *job, int64_t *next_step);

/* Tells ranks that are waiting for this one that it is busy, not stuck. Ops do so themselves; other long work
 * calls this more often than the timeout. Local, and any thread may call it at any time.
 */
OLK_API void olk_report_progress(olk_job *job);

/* The same as an olk_progress, for work that has no job. It is valid as long as the job. Local. */
OLK_API olk_progress olk_job_progress(olk_job *job);

/* Put these around a call of your own that may wait for a disk, a pipe or a terminal, as Oarlock does around
 * its own. The rank counts as working meanwhile. If the call outlasts ten timeouts (60 s at least, or
 * OARLOCK_IO_TIMEOUT), the job ends with an error that names it; olk_report_progress from the same thread
 * restarts that limit. `action` is a verb such as "write", or NULL. The file is `path`, or `descriptor` if
 * that is NULL. olk_io_end takes what olk_io_begin returned on the same thread. Both keep errno, need no job,
 * and may nest. Local, and for any thread. */
OLK_API int olk_io_begin(const char *action, const char *path, int descriptor);
OLK_API void olk_io_end(int ticket);

/* Call this before writing a job's state anywhere. Returns OLK_OK on every rank if all work so far has
 * finished without an error or a mismatch, and else the error on every rank. OARLOCK_FAULT's `save` fault is
 * injected here. Collective. */
#define olk_save_begin(...) olk_save_begin_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_save_begin_at(OLK_SITE, olk_job *job);

#endif
