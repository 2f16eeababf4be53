/* The pool's policy: when the allocator grows and shrinks. The limit is on the bytes in use, which do not
 * depend on fragmentation, so a step that fits in the planner's dry run also fits on the device. */
#include "runtime/memory/pool.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/arithmetic.h"
#include "runtime/core/job.h"
#include "runtime/core/wait.h"
#include "runtime/memory/guards.h"

/* As the peak rises, the arena is kept this many hundredths above it. A later step with other sizes and no
 * higher peak leaves other holes, and this is the room for them. */
#define LEAST_HEADROOM 7
#define MOST_HEADROOM 9

/* An allocator that holds this much beyond twice the peak gives back what is free before it grows. */
#define HOARD_SLACK ((int64_t)256 << 20)

#define MARGIN_SHARE 32
#define MARGIN_BYTES ((int64_t)256 << 20)

int64_t olk_memory_less_margin(int64_t free_bytes) {
    return free_bytes - free_bytes / MARGIN_SHARE -
           (free_bytes > 4 * MARGIN_BYTES ? MARGIN_BYTES : free_bytes / 4);
}

bool olk_pool_open(const olk_call *call) {
    olk_job *job = call->job;
    const char *given = getenv("OARLOCK_ALLOCATOR"), *name = given && *given ? given : "arena";
    bool guarded = strcmp(name, "guarded") == 0, cached = strcmp(name, "cache") == 0;
    if (!guarded && !cached && strcmp(name, "arena") != 0)
        return olk_fail(call, OLK_ERROR_ARGUMENT,
                        "OARLOCK_ALLOCATOR is \"%.40s\", but must be arena, cache or guarded", name);
    /* Meta has no memory to guard. */
    job->pool.guarded = guarded && !job->device_info.shapes_only;
    bool wants_arena = !cached && !job->pool.guarded;

    olk_paging paging = {0};
    if (olk_ok(call) && wants_arena)
        olk_check(call, job->devices->paging->measure(&job->device, &paging));
    if (!olk_ok(call))
        return false;
    if (paging.page_bytes > 0)
        job->pool.allocator = olk_arena_create(job->devices, paging);
    else
        job->pool.allocator = olk_size_cache_create(job->devices);
    if (!job->pool.allocator)
        return olk_check(call, olk_device_lacks_host_memory(&job->device));
    return true;
}

/* Guards the allocators of jobs that are closing or gone. */
static pthread_mutex_t orphans_lock = PTHREAD_MUTEX_INITIALIZER;

static void wind_down(olk_allocator *allocator, olk_device *device) {
    allocator->table->shrink(allocator, device, 0);
    if (allocator->closed && allocator->reserved == 0)
        allocator->table->destroy(allocator, device);
}

void olk_pool_close(olk_job *job) {
    olk_pool *pool = &job->pool;
    while (pool->unused) {
        olk_storage *storage = pool->unused;
        pool->unused = storage->next_unused;
        free(storage);
    }
    if (!pool->allocator)
        return;
    pthread_mutex_lock(&orphans_lock);
    pool->allocator->closed = true;
    wind_down(pool->allocator, &job->device);
    pthread_mutex_unlock(&orphans_lock);
}

void olk_orphan_release(olk_extent *extent, int device_index) {
    olk_allocator *allocator = extent->allocator;
    pthread_mutex_lock(&orphans_lock);
    allocator->table->put_back(allocator, extent);
    wind_down(allocator, &(olk_device){.index = device_index});
    pthread_mutex_unlock(&orphans_lock);
}

static void leave_driver(const olk_call *call) {
    olk_pool *pool = &call->job->pool;
    pool->usage.reserved = pool->allocator->reserved;
    pool->usage.device_allocations = pool->allocator->device_calls;
    olk_watch_device(call, OLK_WORKING);
}

/* Mapping a GPU's memory or giving it back may wait for its collectives, for ever if a peer has failed. The
 * pool therefore waits for them first, in a loop that an error can interrupt. */
static void finish_transfers(const olk_call *call) {
    if (olk_ok(call) && call->job->info.device == OLK_DEVICE_CUDA)
        olk_wait_for_transfers(call);
}

static bool enter_driver(const olk_call *call) {
    if (!olk_ok(call))
        return false;
    olk_watch_device(call, OLK_WAITING);
    return true;
}

static bool shrink(const olk_call *call, int64_t target) {
    olk_job *job = call->job;
    olk_allocator *allocator = job->pool.allocator;
    finish_transfers(call);
    if (!enter_driver(call))
        return false;
    allocator->table->shrink(allocator, &job->device, target);
    leave_driver(call);
    return true;
}

bool olk_pool_trim(const olk_call *call) {
    return shrink(call, 0);
}

static olk_result grow(const olk_call *call, int64_t bytes, int64_t room) {
    olk_allocator *allocator = call->job->pool.allocator;
    if (allocator->page_bytes > 0)
        finish_transfers(call);
    if (!enter_driver(call))
        return OLK_DONE;
    olk_result result = allocator->table->grow(allocator, &call->job->device, bytes, room);
    leave_driver(call);
    return result;
}

static void *fail_for_memory(const olk_call *call, int64_t bytes, const char *reason) {
    const olk_memory_info *usage = &call->job->pool.usage;
    const olk_memory_split *split = &usage->split;
    olk_fail(call, OLK_ERROR_OUT_OF_MEMORY,
             "asked for %" PRId64 " bytes with %" PRId64 " in use, under a limit of %" PRId64
             "%s%s; weights have %" PRId64 ", gradients %" PRId64 ", the optimizer %" PRId64
             " and activations %" PRId64,
             bytes, usage->in_use, usage->limit, reason[0] ? ": " : "", reason, split->weights,
             split->gradients, split->optimizer, split->activations);
    return NULL;
}

static bool is_out_of_memory(const olk_job *job, olk_result result) {
    return result == OLK_FAILED && job->device.error.kind == OLK_ERROR_OUT_OF_MEMORY;
}

/* At the limit, no more is given back than the request needs. If the device itself has no room, all is. */
static olk_extent *take_from_device(const olk_call *call, int64_t bytes) {
    olk_job *job = call->job;
    const olk_memory_info *usage = &job->pool.usage;
    if (usage->reserved - HOARD_SLACK > 2 * usage->peak)
        olk_pool_trim(call);
    int64_t most = job->pool.most_reserved, reserved = usage->reserved;
    olk_result result = grow(call, bytes, most - reserved);
    if (result == OLK_PENDING && shrink(call, most - bytes)) {
        job->pool.given_back += reserved - usage->reserved;
        result = grow(call, bytes, INT64_MAX);
    }
    if (is_out_of_memory(job, result) && olk_pool_trim(call))
        result = grow(call, bytes, INT64_MAX);
    if (is_out_of_memory(job, result))
        return fail_for_memory(call, bytes, job->device.error.text);
    if (!olk_check(call, result))
        return NULL;
    olk_extent *extent = job->pool.allocator->table->take(job->pool.allocator, bytes);
    if (!extent)
        fail_for_memory(call, bytes, "the host has no memory");
    return extent;
}

static void keep_headroom(const olk_call *call) {
    olk_job *job = call->job;
    olk_allocator *allocator = job->pool.allocator;
    const olk_memory_info *usage = &job->pool.usage;
    int64_t hundredth = usage->peak / 100, wanted = usage->peak + MOST_HEADROOM * hundredth;
    int64_t most = olk_min_i64(job->pool.most_reserved, usage->limit);
    int64_t more = olk_min_i64(wanted, most) - usage->reserved;
    if (allocator->page_bytes == 0 || more < allocator->page_bytes ||
        usage->reserved >= usage->peak + LEAST_HEADROOM * hundredth)
        return;
    finish_transfers(call);
    if (!enter_driver(call))
        return;
    olk_result result = allocator->table->grow_ahead(allocator, &job->device, more);
    leave_driver(call);
    if (!is_out_of_memory(job, result))
        olk_check(call, result);
}

/* An injected lack of memory is the real refusal, under a limit with no room. */
static void inject_out_of_memory(const olk_call *call, int64_t bytes) {
    olk_memory_info *usage = &call->job->pool.usage;
    int64_t limit = usage->limit;
    usage->limit = usage->in_use;
    fail_for_memory(call, bytes, "");
    usage->limit = limit;
}

static void count_bytes(olk_memory_info *usage, olk_use use, int64_t change) {
    olk_memory_split *split = &usage->split;
    int64_t *const of_use[] = {&split->activations, &split->weights, &split->gradients, &split->optimizer};
    *of_use[use] += change;
    usage->in_use += change;
    if (usage->in_use >= usage->peak) {
        usage->peak = usage->in_use;
        usage->peak_split = *split;
    }
}

static bool give_memory(const olk_call *call, olk_storage *storage, int64_t bytes) {
    olk_pool *pool = &call->job->pool;
    int64_t counted = olk_round_to_class(bytes), needed = olk_guarded_bytes(call->job, bytes);
    if (counted > pool->usage.limit - pool->usage.in_use)
        return fail_for_memory(call, counted, "");
    storage->pooled.extent = pool->allocator->table->take(pool->allocator, needed);
    if (!storage->pooled.extent)
        storage->pooled.extent = take_from_device(call, needed);
    if (!storage->pooled.extent)
        return false;
    storage->pooled.bytes = counted;
    olk_guards_install(call, storage, bytes);
    int64_t peak = pool->usage.peak;
    count_bytes(&pool->usage, storage->pooled.use, counted);
    if (pool->usage.peak > peak)
        keep_headroom(call);
    return olk_ok(call);
}

static olk_storage *take_record(const olk_call *call) {
    olk_pool *pool = &call->job->pool;
    olk_storage *record = pool->unused;
    if (!record)
        return olk_host_allocate(call, 1, sizeof *record);
    pool->unused = record->next_unused;
    return record;
}

olk_storage *olk_storage_create(const olk_call *call, int64_t bytes) {
    if (olk_ok(call) && call->job->external.returned)
        olk_external_collect(call);
    if (olk_ok(call) && bytes > 0 && olk_fault_due_now(call, OLK_FAULT_OOM))
        inject_out_of_memory(call, bytes);
    if (!olk_ok(call))
        return NULL;
    olk_job *job = call->job;
    olk_storage *storage = take_record(call);
    if (!storage)
        return NULL;
    *storage = (olk_storage){.references = 1, .kind = OLK_STORAGE_POOLED, .contents.made_in = job->commits};
    if (bytes == 0 || give_memory(call, storage, bytes))
        return storage;
    olk_storage_release(job, storage);
    return NULL;
}

void olk_storage_count_as(olk_job *job, olk_storage *storage, olk_use use) {
    if (!storage || storage->kind != OLK_STORAGE_POOLED || storage->pooled.use != OLK_FOR_ACTIVATIONS)
        return;
    count_bytes(&job->pool.usage, storage->pooled.use, -storage->pooled.bytes);
    storage->pooled.use = use;
    count_bytes(&job->pool.usage, use, storage->pooled.bytes);
}

bool olk_storage_is_private(const olk_storage *storage) {
    if (!storage || storage->references > 1)
        return false;
    return storage->kind == OLK_STORAGE_POOLED || storage->kind == OLK_STORAGE_SLICE;
}

void olk_storage_retain(olk_storage *storage) {
    if (storage)
        storage->references++;
}

static void return_to_pool(olk_job *job, olk_storage *storage) {
    olk_extent *extent = storage->pooled.extent;
    count_bytes(&job->pool.usage, storage->pooled.use, -storage->pooled.bytes);
    olk_guards_remove(job, storage);
    extent->allocator->table->put_back(extent->allocator, extent);
    storage->next_unused = job->pool.unused;
    job->pool.unused = storage;
}

void olk_storage_release(olk_job *job, olk_storage *storage) {
    if (!storage || --storage->references > 0)
        return;
    if (storage->kind == OLK_STORAGE_SLICE)
        olk_storage_release(job, storage->parent);
    if (storage->kind == OLK_STORAGE_IMPORTED)
        olk_imported_release(job, storage);
    else if (storage->kind == OLK_STORAGE_POOLED && storage->pooled.extent)
        return_to_pool(job, storage);
    else
        free(storage);
}
