/* Reads and sets the CPUs that this process may run on. None of this needs hwloc. */
#ifndef OLK_RUNTIME_HARDWARE_AFFINITY_BINDING_H
#define OLK_RUNTIME_HARDWARE_AFFINITY_BINDING_H

#include "runtime/hardware/affinity/cpu_set.h"

typedef struct olk_binding olk_binding;

/* These return where the calling thread and its OpenMP threads may run now, and where they could run before
 * any job bound them. */
olk_cpu_set olk_current_cpus(void);
olk_cpu_set olk_given_cpus(void);

/* Returns whether OARLOCK_BIND is 0, or OpenMP has been told to place its threads itself. */
bool olk_user_keeps_binding(void);

/* Returns `threads` unless that is 0, or else OMP_NUM_THREADS, or else 0. */
int olk_threads_asked_for(int threads);

/* Counts the physical cores that these CPUs of this host belong to. */
int olk_count_cores(const olk_cpu_set *cpus);

/* Moves every thread that has the caller's affinity to `cpus`. A thread with a binding of its own stays where
 * it is. If memory has run out, it does nothing and returns NULL. */
olk_binding *olk_bind(const olk_cpu_set *cpus);

/* Moves those threads, and any that they have started since, back to the newest remaining binding or to their
 * original CPUs. NULL is allowed. */
void olk_unbind(olk_binding *binding);

#endif
