/* One call into the library: whose it is, where it came from, and the temporaries that it holds.
 *
 * Once the job has an error, every function that takes a call does nothing and returns false or an absent
 * value. Code can therefore run straight through, and needs a check only before it reads a result on the
 * host. */
#ifndef OLK_RUNTIME_CORE_CALL_H
#define OLK_RUNTIME_CORE_CALL_H

#include "runtime/core/error.h"
#include "runtime/device/device.h"

#define OLK_MAX_TEMPORARIES 24

typedef struct olk_call {
    olk_job *job; /* NULL if no argument led to one */
    olk_origin origin;
    int temporary_count;
    struct olk_storage *temporaries[OLK_MAX_TEMPORARIES];
} olk_call;

/* For a function whose parameters start with OLK_SITE. */
#define OLK_CALL(its_job, name) ((olk_call){.job = (its_job), .origin = {name, file, line}})

/* A call with the same origin and temporaries of its own, such as for one iteration of a loop. */
olk_call olk_call_nested(const olk_call *call);

/* Releases the temporaries. */
void olk_call_end(olk_call *call);

/* Ends the call and returns the job's status. */
olk_status olk_call_status(olk_call *call);

/* Whether the call has a job, and the job has no error. */
bool olk_ok(const olk_call *call);

/* Both give the job an error and return false. The first error is kept, unless a later one is fatal.
 * olk_fail_with fills in the rank, host and step, and the op and site if the record has none. */
bool olk_fail(const olk_call *call, olk_status kind, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
bool olk_fail_with(const olk_call *call, const olk_error *error);

typedef enum olk_activity {
    OLK_WORKING,
    OLK_WAITING /* for another rank or a device, in our loop or inside a library */
} olk_activity;

/* Tells the monitor that the job has reached this call, and what it is about to do there. */
void olk_watch_call(const olk_call *call, olk_activity activity);

/* The same before and after a call to a GPU's driver, which may block behind a collective that has hung. */
void olk_watch_device(const olk_call *call, olk_activity activity);

/* Turns a back end's OLK_FAILED into the job's error. Returns olk_ok. */
bool olk_check(const olk_call *call, olk_result result);

/* Calls an entry of the device table, unless the job has failed. */
#define OLK_DEVICE(call, entry, ...)                                                                         \
    olk_check(call, olk_ok(call) ? (call)->job->devices->entry(&(call)->job->device, __VA_ARGS__) : OLK_DONE)

/* Zeroed host memory that the caller frees, or NULL with the job's error. */
void *olk_host_allocate(const olk_call *call, size_t count, size_t size);

/* Makes room in a malloc'd array for an element at index `count`. `array` is the address of its pointer. */
bool olk_host_grow(const olk_call *call, void *array, int *capacity, int count, size_t size);

/* Lays a caller's sized struct over the defaults in `ours`. */
bool olk_read_options(const olk_call *call, void *ours, const void *callers);

#endif
