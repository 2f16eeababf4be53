/* Copies between the caller's memory and the device's, through pinned buffers where the device needs them. */
#ifndef OLK_RUNTIME_MEMORY_PINNED_H
#define OLK_RUNTIME_MEMORY_PINNED_H

#include "runtime/core/call.h"

/* Uploads fill one buffer while the other's copies finish, so that a step's inputs cost no wait. */
typedef struct olk_pinned_buffers {
    void *uploads[2];
    olk_device_event *emptied[2];
    bool in_flight[2];
    int current;
    size_t used;
    void *download;
    olk_device_event *finished;
} olk_pinned_buffers;

bool olk_pinned_buffers_open(const olk_call *call);
void olk_pinned_buffers_close(olk_job *job);

/* `from` may be reused as soon as this returns. */
bool olk_upload(const olk_call *call, void *to, const void *from, size_t bytes);

/* These wait for the compute stream, and until the collectives that fed it are known to have matched. */
bool olk_download(const olk_call *call, void *to, const void *from, size_t bytes);
bool olk_synchronise(const olk_call *call);

#endif
