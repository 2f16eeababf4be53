/* Creates and destroys a job. This is where the layers below are wired together: communication, affinity, the
 * device, its kernels and the memory pool. */
#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "comm/affinity.h"
#include "comm/comm.h"
#include "comm/embedded.h"
#include "comm/tracing.h"
#include "job/plugin.h"
#include "oarlock/mpi.h"
#include "ops/autograd/training.h"
#include "ops/op.h"
#include "runtime/core/error.h"
#include "runtime/core/sized.h"
#include "runtime/device/host_devices.h"
#include "runtime/trace/trace.h"

static void check_options(const olk_call *call, const olk_job_options *options) {
    if ((unsigned)options->device > OLK_DEVICE_META)
        olk_fail(call, OLK_ERROR_ARGUMENT, "%d is not a kind of device", (int)options->device);
    if (options->threads < 0 || options->memory_limit < 0 || options->logits_chunk_bytes < 0)
        olk_fail(call, OLK_ERROR_ARGUMENT,
                 "threads (%d), memory_limit (%" PRId64 ") and logits_chunk_bytes (%" PRId64
                 ") cannot be negative",
                 options->threads, options->memory_limit, options->logits_chunk_bytes);
    if (!(options->timeout >= 0 && options->grace >= 0))
        olk_fail(call, OLK_ERROR_ARGUMENT, "timeout (%g) and grace (%g) must be seconds, from 0",
                 options->timeout, options->grace);
    olk_error error;
    if (olk_timeouts_check(&error) != OLK_OK)
        olk_fail_with(call, &error);
}

/* Returns the cuda back end, or NULL for the host's. If one rank has a GPU, every rank must have one. */
static const olk_backend *choose_backend(const olk_call *call, olk_device_kind asked, olk_gpu_view *gpus) {
    olk_error absence;
    olk_error_set(&absence, OLK_ERROR_DEVICE, "this rank asks for cpu, while another is on cuda");
    const olk_backend *cuda = NULL;
    if (olk_ok(call) && (asked == OLK_DEVICE_AUTO || asked == OLK_DEVICE_CUDA))
        cuda = olk_find_gpus(call, &gpus->count, &absence);
    int32_t needs_gpu = cuda || asked == OLK_DEVICE_CUDA;
    olk_host_reduce(call, OLK_AXIS_WORLD, &needs_gpu, OLK_I32, 1, OLK_MAX);
    if (needs_gpu && !cuda)
        olk_fail_with(call, &absence);
    if (cuda) {
        gpus->table = cuda->device;
        cuda->name_libraries(gpus->libraries, sizeof gpus->libraries);
    }
    return cuda;
}

static void open_host_device(const olk_call *call) {
    olk_job *job = call->job;
    bool meta = job->info.device == OLK_DEVICE_META;
    const char *isa;
    job->devices = meta ? &olk_meta_device : &olk_cpu_device;
    OLK_DEVICE(call, describe, 0, &job->device_info);
    job->kernels = olk_cpu_kernels(&isa, &job->device_info.fast_bf16);
    snprintf(job->device_info.name, sizeof job->device_info.name, "%.100s (%s)",
             meta ? "meta" : job->seating->processor, isa);
    if (meta)
        return;
    if (olk_check(call, job->devices->open(&job->device)))
        olk_check(call, job->kernels->open(&job->device));
}

static void open_gpu(const olk_call *call, const olk_backend *cuda) {
    olk_job *job = call->job;
    job->devices = cuda->device;
    job->comm->device.table = cuda->channels;
    if (!OLK_DEVICE(call, describe, job->device.index, &job->device_info))
        return;
    if (!olk_check(call, job->devices->open(&job->device)))
        return;
    job->kernels = cuda->kernels;
    olk_check(call, job->kernels->open(&job->device));
}

static void inject_startup_faults(const olk_call *call) {
    olk_job *job = call->job;
    if (job->faults.count == 0)
        return;
    olk_fault_write(call, OLK_AT_INIT);
    olk_storage_release(job, olk_storage_create(call, 1));
}

static void set_memory_limit(const olk_call *call, int users) {
    olk_job *job = call->job;
    int64_t free_bytes = 0;
    /* Ranks that share memory must all have measured it before any takes its part. */
    OLK_DEVICE(call, free_memory, &free_bytes);
    olk_host_barrier(call, OLK_GROUP_HOST);
    if (job->options.memory_limit) {
        job->pool.usage.limit = job->options.memory_limit;
        job->pool.most_reserved = job->options.memory_limit;
        return;
    }
    /* The margin that is left free has room for the fragmentation of a step that fills the limit. */
    int64_t limit = olk_memory_less_margin(free_bytes) / users;
    job->pool.usage.limit = limit;
    job->pool.most_reserved = limit + limit / OLK_HOLES_SHARE;
}

static void open_device(const olk_call *call) {
    olk_job *job = call->job;
    olk_device_kind asked = job->options.device;
    olk_gpu_view gpus = {0};
    const olk_backend *cuda = choose_backend(call, asked, &gpus);
    if (cuda)
        job->info.device = OLK_DEVICE_CUDA;
    else
        job->info.device = asked == OLK_DEVICE_META ? OLK_DEVICE_META : OLK_DEVICE_CPU;
    if (!olk_ok(call))
        return;
    int users = olk_apply_affinity(call, &gpus);
    if (!olk_ok(call))
        return;
    job->device.deterministic = job->options.deterministic;
    if (cuda) {
        job->faults.inject_fault = cuda->inject_fault;
        open_gpu(call, cuda);
    } else {
        job->faults.inject_fault = olk_cpu_inject_fault;
        open_host_device(call);
    }

    olk_run_ahead_open(call);
    olk_pool_open(call);
    olk_pinned_buffers_open(call);
    inject_startup_faults(call);
    olk_comm_connect_device(call);
    job->pool.usage.peak = 0;
    set_memory_limit(call, users);
    snprintf(job->info.device_name, sizeof job->info.device_name, "%s", job->device_info.name);
    uint8_t fast_bf16 = job->device_info.fast_bf16;
    olk_host_reduce(call, OLK_AXIS_WORLD, &fast_bf16, OLK_U8, 1, OLK_MIN);
    job->info.fast_bf16 = fast_bf16;
}

/* After a fatal error, MPI or the device may still be writing to the job's memory, and asking them to stop
 * may hang. The job is therefore never freed. It goes on a list, so that leak checkers still find it
 * reachable. */
static void abandon(olk_job *job) {
    static _Atomic(olk_job *) abandoned;
    job->next_abandoned = atomic_exchange(&abandoned, job);
}

/* If a rank of an embedded job returned early over bad options, the others would wait for it for ever. It
 * therefore goes on with the defaults, and raises `refusal` once it can tell them. */
static void resolve_embedded_options(olk_job *job, olk_error *refusal) {
    olk_job_options *options = &job->options;
    if (options->alone || options->device == OLK_DEVICE_META) {
        olk_error_set(refusal, OLK_ERROR_ARGUMENT,
                      "a job that is %s has no use for a communicator; olk_job_create makes one",
                      options->alone ? "alone" : "on meta");
        *options = (olk_job_options)OLK_JOB_OPTIONS_INIT;
    }
    if (options->timeout == 0)
        options->timeout = INFINITY;
    job->device.always_restores = true;
}

static olk_status connect_to_peers(olk_job *job, MPI_Comm callers, const olk_job_options *options,
                                   olk_error *failure) {
    olk_status status = olk_sized_read(&job->options, options, failure);
    if (job->embedded)
        resolve_embedded_options(job, failure);
    else if (status != OLK_OK)
        return status;
    return olk_comm_open(job, callers, failure);
}

static olk_job *create_job(MPI_Comm callers, const olk_job_options *options, olk_error *error) {
    olk_job *job = calloc(1, sizeof *job);
    if (!job) {
        olk_error_no_host_memory(error);
        return NULL;
    }
    job->options = (olk_job_options)OLK_JOB_OPTIONS_INIT;
    job->info = (olk_job_info)OLK_JOB_INFO_INIT;
    job->pool = OLK_POOL_INIT;
    job->embedded = callers != MPI_COMM_NULL;
    olk_error failure = {.kind = OLK_OK};
    if (connect_to_peers(job, callers, options, &failure) != OLK_OK) {
        if (error)
            *error = failure;
        if (failure.fatal)
            abandon(job);
        else
            free(job);
        return NULL;
    }
    olk_call call = {.job = job, .origin = {.op = "olk_job_create"}};
    if (failure.kind != OLK_OK)
        olk_fail_with(&call, &failure);
    check_options(&call, &job->options);
    if (job->options.device != OLK_DEVICE_META && !job->options.alone)
        olk_faults_read(&call);
    olk_handles_open(&call);
    olk_training_open(&call);
    open_device(&call);
    olk_timeline_open_for_profiler(&call);
    if (olk_commit(&call))
        return job;
    olk_job_destroy(job, error);
    return NULL;
}

olk_job *olk_job_create(const olk_job_options *options, olk_error *error) {
    return create_job(MPI_COMM_NULL, options, error);
}

olk_job *olk_job_create_on_family(const char *family, const void *comm, const olk_job_options *options,
                                  olk_error *error) {
    MPI_Comm callers;
    if (olk_embedded_read_comm(family, comm, &callers, error) != OLK_OK)
        return NULL;
    return create_job(callers, options, error);
}

olk_job *olk_job_create_on_fortran(int comm, const olk_job_options *options, olk_error *error) {
    MPI_Comm callers;
    if (olk_embedded_read_fortran(comm, &callers, error) != OLK_OK)
        return NULL;
    return create_job(callers, options, error);
}

olk_seating *olk_job_survey_at(OLK_SITE, olk_job *job, const olk_job_options *options) {
    olk_call call = OLK_CALL(job, "olk_job_survey");
    olk_job_options asked = OLK_JOB_OPTIONS_INIT;
    if (!olk_ok(&call) || !olk_read_options(&call, &asked, options))
        return NULL;
    check_options(&call, &asked);
    if (job->info.device == OLK_DEVICE_META || asked.device == OLK_DEVICE_META)
        olk_fail(&call, OLK_ERROR_ARGUMENT, "ranks on meta have no affinity to survey; use cpu or cuda");
    olk_gpu_view gpus = {0};
    choose_backend(&call, asked.device, &gpus);
    return olk_ok(&call) ? olk_compute_affinities(&call, &asked, &gpus) : NULL;
}

/* Ends the work that the ranks share, and puts the job's last error in `last`. Returns false if that error is
 * fatal. */
static bool leave_together(const olk_call *call, olk_error *last) {
    olk_job *job = call->job;
    olk_commit(call);
    olk_comm_disconnect_device(call);
    if (olk_job_status(job) == OLK_OK)
        return true;
    *last = job->error;
    if (last->fatal || !olk_comm_reset(call))
        return false;
    if (olk_host_barrier(call, OLK_AXIS_WORLD))
        return true;
    olk_error split;
    olk_error_set(&split, OLK_ERROR_MISMATCH,
                  "this rank is leaving the job while others try to recover from: %.1000s", last->message);
    split.fatal = true;
    return olk_fail_with(call, &split);
}

static void close_device(const olk_call *call) {
    olk_job *job = call->job;
    if (!job->devices)
        return;
    olk_watch_device(call, OLK_WAITING);
    olk_timeline_close(job);
    olk_queue_close(job);
    olk_external_close(call);
    olk_pool_close(job);
    olk_run_ahead_close(job);
    olk_pinned_buffers_close(job);
    if (job->kernels && job->info.device != OLK_DEVICE_META)
        job->kernels->close(&job->device);
    job->devices->close(&job->device);
    olk_watch_device(call, OLK_WORKING);
}

olk_status olk_job_destroy(olk_job *job, olk_error *error) {
    if (!job)
        return OLK_OK;
    olk_call call = {.job = job, .origin = {.op = "olk_job_destroy"}};
    olk_handles_close(job);
    olk_tape_close(job);
    olk_training_close(job);
    /* Collectives end before the device closes, since freeing a GPU's memory waits for them. The monitor ends
     * after the device, in case that hangs all the same. */
    olk_error last = {.kind = OLK_OK};
    olk_trace_leave(job);
    bool closed = leave_together(&call, &last);
    if (closed) {
        olk_trace_finish(job);
        close_device(&call);
        closed = olk_comm_close(&call);
    }
    olk_release_affinity(job);
    if (closed) {
        free(job->faults.pending);
        free(job);
    } else {
        olk_agreed_error_is_fatal(job);
        last = job->error;
        abandon(job);
    }
    if (last.kind != OLK_OK && error)
        *error = last;
    return last.kind;
}
