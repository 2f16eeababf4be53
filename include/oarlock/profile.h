/* A kernel profiler: the time, FLOPs and memory traffic of each kernel launch. */
#ifndef OARLOCK_PROFILE_H
#define OARLOCK_PROFILE_H

#include "oarlock/trace.h"

/* One launch. Its strings are static. */
typedef struct olk_launch_info {
    size_t size;
    const char *kernel; /* such as "matmul"; "callback" for an op of the caller's, whose work is unknown */
    const char *op;     /* the function that launched it */
    olk_phase phase;    /* of the innermost span */
    double seconds;     /* on the device's own clock */
    double flops;       /* of the matmuls that the result needs; 0 for a kernel with none */
    double bytes;       /* if each input were read once, and each output written once */
    int64_t sizes[3];   /* a matmul's m, n and k; attention's keys, heads and head dim; else zeros */
    bool transposed[2]; /* whether a matmul's first and second operands are transposed */
} olk_launch_info;
#define OLK_LAUNCH_INFO_INIT OLK_INIT(olk_launch_info)

/* Receives one launch, whose record is valid during the call. It must not use the job. */
typedef void olk_launch_function(const olk_launch_info *launch, void *context);

/* Starts recording this rank's launches, and forgets any so far. Each takes about 100 bytes of the host's
 * memory until the job is destroyed, and on cuda two events. Returns the job's status. Local. */
#define olk_profile_start(...) olk_profile_start_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_profile_start_at(OLK_SITE, olk_job *job);

/* Stops, waits for the device, and gives `function` each launch in order, unless the job has an error.
 * Returns the job's status. Local. */
#define olk_profile_stop(...) olk_profile_stop_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_profile_stop_at(OLK_SITE, olk_job *job, olk_launch_function *function, void *context);

#endif
