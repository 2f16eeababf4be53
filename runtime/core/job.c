/* What a rank can do with its job without the other ranks' help. */
#include "runtime/core/job.h"

#include "runtime/core/arithmetic.h"
#include "runtime/core/sized.h"
#include "runtime/core/wait.h"
#include "runtime/trace/trace.h"

static bool is_axis(olk_axis axis) {
    return (unsigned)axis <= OLK_AXIS_WORLD;
}

int olk_job_rank(const olk_job *job, olk_axis axis) {
    return job && is_axis(axis) ? job->rank[axis] : -1;
}

int olk_job_ranks(const olk_job *job, olk_axis axis) {
    return job && is_axis(axis) ? job->ranks[axis] : -1;
}

olk_status olk_job_describe(const olk_job *job, olk_job_info *info) {
    return job ? olk_sized_write(info, &job->info) : OLK_ERROR_ARGUMENT;
}

olk_status olk_job_memory(const olk_job *job, olk_memory_info *info) {
    return job ? olk_sized_write(info, &job->pool.usage) : OLK_ERROR_ARGUMENT;
}

const char *olk_job_warning(const olk_job *job, int index) {
    return job && index >= 0 && index < job->device.warning_count ? job->device.warnings[index] : NULL;
}

void olk_split(int64_t total, int parts, int index, int64_t *first, int64_t *count) {
    int64_t each = total / parts, extra = total % parts;
    *first = index * each + olk_min_i64(index, extra);
    *count = index < extra ? each + 1 : each;
}

void olk_job_share(const olk_job *job, int64_t rows, int64_t *first, int64_t *count) {
    int64_t my_first = 0, my_count = 0;
    if (job && rows > 0)
        olk_split(rows, job->ranks[OLK_AXIS_DATA], job->rank[OLK_AXIS_DATA], &my_first, &my_count);
    if (first)
        *first = my_first;
    if (count)
        *count = my_count;
}

int64_t olk_current_step(const olk_job *job) {
    return job->step.has_begun ? job->step.index + 1 : 0;
}

olk_phase olk_phase_begin(const olk_call *call, olk_phase phase, int64_t micro_batch) {
    olk_phase outer = call->job->step.phase;
    call->job->step.phase = phase;
    OLK_TIMED(call->job, phase(call, phase, micro_batch));
    return outer;
}

void olk_phase_end(const olk_call *call, olk_phase outer) {
    OLK_TIMED(call->job, end(call->job));
    call->job->step.phase = outer;
}

/* The library opens a scope of its own around each block's function, and around nothing else. */
bool olk_in_block(const olk_job *job) {
    return job->handles.library_depth > 0;
}

void olk_member_join(olk_job *job, olk_member *member) {
    member->next = job->members;
    job->members = member;
}

void olk_member_leave(olk_job *job, olk_member *member) {
    olk_member **link = &job->members;
    while (*link != member)
        link = &(*link)->next;
    *link = member->next;
}

static olk_result error_is_agreed(olk_job *job, void *unused) {
    (void)unused;
    return job->error_agreed ? OLK_DONE : OLK_PENDING;
}

bool olk_agreed_error_is_fatal(olk_job *job) {
    olk_wait_despite_error(&(olk_call){.job = job, .origin = {.op = "olk_job_status"}}, error_is_agreed,
                           NULL);
    OLK_TRACED(job, tick(job));
    return job->error.fatal;
}

olk_status olk_job_status(olk_job *job) {
    if (!job)
        return OLK_ERROR_ARGUMENT;
    job->peers->progress(job);
    if (!job->failed)
        return OLK_OK;
    olk_agreed_error_is_fatal(job);
    return job->error.kind;
}

const olk_error *olk_job_error(olk_job *job) {
    return job && olk_job_status(job) != OLK_OK ? &job->error : NULL;
}
