#include "runtime/memory/guards.h"

#include <inttypes.h>
#include <string.h>

#include "runtime/core/job.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(memory, bytes) ((void)(memory), (void)(bytes))
#define ASAN_UNPOISON_MEMORY_REGION(memory, bytes) ((void)(memory), (void)(bytes))
#endif

#define POISON 0xff /* NaN in every float type, and -1 in every integer */
/* Not the poison, which arithmetic on what lies out of bounds would only write back. */
#define GUARD 0xfb
#define GUARD_BYTES 4096

static bool is_on_cpu(const olk_job *job) {
    return job->info.device == OLK_DEVICE_CPU;
}

static int64_t guard_bytes(const olk_job *job) {
    return job->pool.guarded && is_on_cpu(job) ? GUARD_BYTES : 0;
}

int64_t olk_guarded_bytes(const olk_job *job, int64_t bytes) {
    return job->pool.guarded ? bytes + 2 * guard_bytes(job) : olk_round_to_class(bytes);
}

void olk_guards_install(const olk_call *call, olk_storage *storage, int64_t bytes) {
    olk_job *job = call->job;
    olk_extent *extent = storage->pooled.extent;
    storage->memory = extent->start + guard_bytes(job);
    if (is_on_cpu(job)) {
        ASAN_UNPOISON_MEMORY_REGION(extent->start, (size_t)extent->bytes);
        if (job->pool.guarded) {
            memset(extent->start, GUARD, GUARD_BYTES);
            memset((char *)storage->memory + bytes, GUARD, GUARD_BYTES);
            olk_extent_push(&job->pool.between_guards, extent);
        }
        ASAN_POISON_MEMORY_REGION(extent->start, (size_t)extent->bytes);
        ASAN_UNPOISON_MEMORY_REGION(storage->memory, (size_t)bytes);
    }
    if (job->pool.guarded) {
        storage->pooled.origin = call->origin;
        OLK_ENQUEUE(call, fill, storage->memory, POISON, (size_t)bytes);
    }
}

static bool is_intact(const char *guard) {
    ASAN_UNPOISON_MEMORY_REGION(guard, GUARD_BYTES);
    bool intact = guard[0] == (char)GUARD && memcmp(guard, guard + 1, GUARD_BYTES - 1) == 0;
    ASAN_POISON_MEMORY_REGION(guard, GUARD_BYTES);
    return intact;
}

static int64_t bytes_between_guards(const olk_extent *extent) {
    return extent->bytes - 2 * (int64_t)GUARD_BYTES;
}

static void check_extent(const olk_call *call, const olk_extent *extent, const char *writer,
                         const char *whose) {
    bool before = !is_intact(extent->start), after = !is_intact(extent->start + extent->bytes - GUARD_BYTES);
    if (before || after)
        olk_fail(call, OLK_ERROR_INTERNAL, "%s wrote %s of %" PRId64 " bytes%s", writer,
                 after ? "past the end" : "before the start", bytes_between_guards(extent), whose);
}

void olk_guards_check(const olk_call *call, const char *writer) {
    for (const olk_extent *extent = call->job->pool.between_guards; extent; extent = extent->next)
        check_extent(call, extent, writer, "");
}

void olk_guards_remove(olk_job *job, const olk_storage *storage) {
    if (!is_on_cpu(job))
        return;
    olk_extent *extent = storage->pooled.extent;
    if (job->pool.guarded) {
        check_extent(&(olk_call){.job = job, .origin = storage->pooled.origin}, extent, "a kernel",
                     " that this call allocated");
        memset(storage->memory, POISON, (size_t)bytes_between_guards(extent));
        olk_extent_unlink(extent);
    }
    ASAN_POISON_MEMORY_REGION(extent->start, (size_t)extent->bytes);
}

void olk_guards_forget(void *memory, size_t bytes) {
    ASAN_UNPOISON_MEMORY_REGION(memory, bytes);
}
