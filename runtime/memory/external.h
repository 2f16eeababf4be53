/* External memory: device memory that is shared with another library, as through DLPack.
 *
 * Exported storage is ours, and another library is using it. Imported storage is another library's. */
#ifndef OLK_RUNTIME_MEMORY_EXTERNAL_H
#define OLK_RUNTIME_MEMORY_EXTERNAL_H

#include "runtime/memory/pool.h"

/* Another library's reference to one of our storages. */
typedef struct olk_exported olk_exported;

typedef struct olk_external_memory {
    olk_exported *exported;
    olk_exported *_Atomic returned; /* by any thread, for the job's own thread to collect */
    olk_storage *unused;            /* imported, and waiting for the compute stream to be done with it */
    int unused_count;
    olk_device_event *event; /* NULL until it is needed */
} olk_external_memory;

/* Makes the compute stream wait for what another library's stream has queued. It does nothing on the host's
 * devices, or for the stream -1. */
bool olk_follow_stream(const olk_call *call, void *stream);

/* Keeps the storage until olk_exported_end, which any thread may call, even after the job is gone. `stream`
 * is the other library's. Returns NULL with the job's error. */
olk_exported *olk_exported_begin(const olk_call *call, olk_storage *storage, void *stream);
void olk_exported_end(olk_exported *exported);

/* Releases the storage that other libraries have returned. */
void olk_external_collect(const olk_call *call);

/* Storage on another library's memory, with one reference. `deleter` is called with `context` once the
 * storage is no longer used. On failure the memory stays the caller's. */
olk_storage *olk_storage_import(const olk_call *call, void *memory, void (*deleter)(void *), void *context);

/* For imported storage with no references left: calls its deleter, once no queued work can be reading it. */
void olk_imported_release(olk_job *job, olk_storage *storage);

/* Calls the deleters of `newest` and of all older unused storage. The compute stream must have finished the
 * work that it had when `newest` became unused. */
void olk_imported_return(olk_job *job, const olk_storage *newest);

/* Comes before the pool is closed. Storage that is still exported keeps its memory. */
void olk_external_close(const olk_call *call);

#endif
