/* The limits that Linux puts on this process and that hwloc does not show: cgroup quotas and free memory. */
#ifndef OLK_RUNTIME_HARDWARE_CGROUP_H
#define OLK_RUNTIME_HARDWARE_CGROUP_H

#include <stdint.h>

/* Returns the bytes that can be allocated without swapping or exceeding the limits of the process's
 * cgroups. */
int64_t olk_host_memory_available(void);

/* Does the same, but reads proc/ and sys/ under `root`. */
int64_t olk_memory_available_under(const char *root);

/* Returns how many cores' worth of time the cgroup may use, or infinity if it has no quota. */
double olk_cpu_quota(void);

/* Returns how many threads, at least one, each of these ranks can keep busy within that quota. */
int olk_threads_in_quota(int ranks);

#endif
