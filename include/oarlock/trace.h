/* Seeing where a job's time goes: a few metrics for each step, or a timeline of everything for Perfetto.
 *
 * On cuda both use the device's own clock, and neither makes the host wait for it within a step. */
#ifndef OARLOCK_TRACE_H
#define OARLOCK_TRACE_H

#include "oarlock/job.h"

/* Time is charged to the innermost span that has a phase, except that evaluating and saving include all that
 * happens inside them. The library marks its own forward and backward passes, updates and waits. */
typedef enum olk_phase {
    OLK_PHASE_OTHER = 0,      /* as a span's phase: that of the span around it */
    OLK_PHASE_DATA = 1,       /* getting a batch */
    OLK_PHASE_FORWARD = 2,    /* the forward pass */
    OLK_PHASE_BACKWARD = 3,   /* the backward pass */
    OLK_PHASE_OPTIMIZER = 4,  /* the update */
    OLK_PHASE_WAITING = 5,    /* for other ranks, and for communication that is not overlapped */
    OLK_PHASE_EVALUATING = 6, /* validation */
    OLK_PHASE_SAVING = 7      /* checkpoints and exports */
} olk_phase;

/* "other", "data" and so on, as a static string; NULL for a value that is no phase. Local. */
OLK_API const char *olk_phase_name(olk_phase phase);

/* Mark a span of the caller's own work, such as reading a batch. Spans nest, up to 16 deep with the library's
 * own, and deeper ones are left out. The name's first 63 bytes are copied. They do nothing in a job that is
 * neither timed nor traced, and nor does an end with no beginning. Local. */
#define olk_span_begin(...) olk_span_begin_at(OLK_HERE, __VA_ARGS__)
OLK_API void olk_span_begin_at(OLK_SITE, olk_job *job, const char *name, olk_phase phase);
OLK_API void olk_span_end(olk_job *job);

/* From now on the ranks exchange their timings in the vote of each olk_optimizer_step. Returns OLK_OK on
 * every rank or the job's error on every rank. Collective. */
#define olk_timing_start(...) olk_timing_start_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_timing_start_at(OLK_SITE, olk_job *job);

/* Timings of the last step, in seconds, from the vote before it (or the start of timing) to its own vote. The
 * first function gives the mean over all ranks of the time in a phase. The second gives the time that one
 * rank of the world spent waiting: the rank that waits least is the straggler. They are the same on every
 * rank, and NaN for a bad argument or until a step has been timed. Local. */
OLK_API double olk_timing_mean(const olk_job *job, olk_phase phase);
OLK_API double olk_timing_waited(const olk_job *job, int rank);

/* For olk_trace_start. */
typedef struct olk_trace_options {
    size_t size;
    /* A rank's part of the file, in which its newest events replace its oldest; from 64 KiB to 1 GiB. 0 means
     * 16 MiB, or with over 16 ranks a share of 256 MiB that is at least 1 MiB. */
    int64_t rank_bytes;
} olk_trace_options;
#define OLK_TRACE_OPTIONS_INIT OLK_INIT(olk_trace_options)

/* Starts timing, and a timeline of all ranks' steps, spans, blocks, ops, collectives, waits and errors, in
 * the JSON of the Trace Event Format. On cuda the same names become NVTX ranges. All ranks write to the one
 * file, so they must all see it, and it stays valid however the job ends. It replaces an earlier trace, but
 * any other file is refused. NULL options mean the defaults. Returns OLK_OK on every rank or the job's error
 * on every rank. Collective. */
#define olk_trace_start(...) olk_trace_start_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_trace_start_at(OLK_SITE, olk_job *job, const char *path,
                                      const olk_trace_options *options);

/* Ends the trace, if there is one, and removes the unused space from its file, as olk_job_destroy would.
 * Timing goes on. A write that fails never disturbs the job until here, where it is an OLK_ERROR_IO. Returns
 * OLK_OK on every rank or the job's error on every rank. Collective. */
#define olk_trace_stop(...) olk_trace_stop_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_trace_stop_at(OLK_SITE, olk_job *job);

#endif
