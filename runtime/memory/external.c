#include "runtime/memory/external.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "runtime/core/job.h"
#include "runtime/core/wait.h"

/* A loop that never waits for the device is made to, once this many imported storages are unused. */
#define MOST_UNUSED 64

struct olk_exported {
    olk_external_memory *of_job; /* NULL once that is gone */
    olk_storage *storage;
    void *stream;
    int device_index;
    olk_exported *next, **link;
};

/* Guards every job's lists of exported storage, and the references of storage whose job is gone. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

bool olk_follow_stream(const olk_call *call, void *stream) {
    olk_device_event **event = &call->job->external.event;
    if (call->job->device_info.host_memory || (intptr_t)stream == -1)
        return olk_ok(call);
    if (!*event)
        OLK_DEVICE(call, event_create, event);
    OLK_DEVICE(call, event_record_foreign, *event, stream);
    return olk_ok(call) && OLK_ENQUEUE(call, stream_wait, OLK_STREAM_COMPUTE, *event);
}

olk_exported *olk_exported_begin(const olk_call *call, olk_storage *storage, void *stream) {
    olk_exported *exported = olk_host_allocate(call, 1, sizeof *exported);
    if (!exported)
        return NULL;
    olk_job *job = call->job;
    olk_storage_retain(storage);
    pthread_mutex_lock(&lock);
    *exported = (olk_exported){.of_job = &job->external,
                               .storage = storage,
                               .stream = stream,
                               .device_index = job->device.index,
                               .next = job->external.exported,
                               .link = &job->external.exported};
    if (exported->next)
        exported->next->link = &exported->next;
    job->external.exported = exported;
    pthread_mutex_unlock(&lock);
    return exported;
}

static void call_deleter(olk_storage *storage) {
    storage->imported.function(storage->imported.context);
    free(storage);
}

static void free_without_job(olk_storage *storage, int device_index) {
    if (storage->kind == OLK_STORAGE_IMPORTED) {
        call_deleter(storage);
        return;
    }
    if (storage->kind == OLK_STORAGE_POOLED && storage->pooled.extent)
        olk_orphan_release(storage->pooled.extent, device_index);
    free(storage);
}

static void release_without_job(olk_storage *storage, int device_index) {
    while (storage) {
        pthread_mutex_lock(&lock);
        bool last = --storage->references == 0;
        pthread_mutex_unlock(&lock);
        if (!last)
            return;
        olk_storage *parent = storage->kind == OLK_STORAGE_SLICE ? storage->parent : NULL;
        free_without_job(storage, device_index);
        storage = parent;
    }
}

void olk_exported_end(olk_exported *exported) {
    pthread_mutex_lock(&lock);
    olk_external_memory *external = exported->of_job;
    if (external) {
        *exported->link = exported->next;
        if (exported->next)
            exported->next->link = exported->link;
        exported->next = external->returned;
        external->returned = exported;
    }
    pthread_mutex_unlock(&lock);
    if (!external) {
        release_without_job(exported->storage, exported->device_index);
        free(exported);
    }
}

static olk_exported *take_returned(olk_external_memory *external) {
    pthread_mutex_lock(&lock);
    olk_exported *returned = atomic_exchange(&external->returned, NULL);
    pthread_mutex_unlock(&lock);
    return returned;
}

/* If nothing has been returned, then in the same moment all that is still exported stops being the job's. */
static olk_exported *take_returned_or_disown(olk_external_memory *external) {
    pthread_mutex_lock(&lock);
    olk_exported *returned = atomic_exchange(&external->returned, NULL);
    for (olk_exported *exported = external->exported; !returned && exported; exported = exported->next)
        exported->of_job = NULL;
    pthread_mutex_unlock(&lock);
    return returned;
}

static void release_returned(const olk_call *call, olk_exported *exported) {
    for (olk_exported *next; exported; exported = next) {
        next = exported->next;
        olk_follow_stream(call, exported->stream);
        olk_storage_release(call->job, exported->storage);
        free(exported);
    }
}

void olk_external_collect(const olk_call *call) {
    release_returned(call, take_returned(&call->job->external));
}

olk_storage *olk_storage_import(const olk_call *call, void *memory, void (*deleter)(void *), void *context) {
    if (olk_ok(call) && call->job->external.unused_count >= MOST_UNUSED)
        olk_synchronise(call);
    olk_storage *storage = olk_host_allocate(call, 1, sizeof *storage);
    if (storage)
        *storage = (olk_storage){.references = 1,
                                 .memory = memory,
                                 .kind = OLK_STORAGE_IMPORTED,
                                 .imported = {.function = deleter, .context = context},
                                 .contents.made_in = OLK_DURABLE};
    return storage;
}

void olk_imported_release(olk_job *job, olk_storage *storage) {
    if (job->device_info.host_memory) {
        call_deleter(storage);
        return;
    }
    storage->next_unused = job->external.unused;
    job->external.unused = storage;
    job->external.unused_count++;
}

void olk_imported_return(olk_job *job, const olk_storage *newest) {
    olk_storage **link = &job->external.unused;
    while (*link != newest)
        link = &(*link)->next_unused;
    while (*link) {
        olk_storage *storage = *link;
        job->external.unused_count--;
        *link = storage->next_unused;
        call_deleter(storage);
    }
}

/* Imported memory may be what this job has exported, and the reverse, so returning one can
 * return the other. */
void olk_external_close(const olk_call *call) {
    olk_job *job = call->job;
    olk_exported *returned;
    do {
        if (job->external.unused && OLK_DEVICE(call, event_record, job->pinned.finished, OLK_STREAM_COMPUTE))
            olk_wait_for_event(call, job->pinned.finished);
        olk_imported_return(job, job->external.unused);
        returned = take_returned_or_disown(&job->external);
        release_returned(call, returned);
    } while (returned);
    if (job->external.event)
        job->devices->event_destroy(&job->device, job->external.event);
}
