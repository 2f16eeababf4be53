/* Sets of CPUs. The same type serves for sets of cores, by their indexes in a topology. */
#ifndef OLK_RUNTIME_HARDWARE_AFFINITY_CPU_SET_H
#define OLK_RUNTIME_HARDWARE_AFFINITY_CPU_SET_H

#include "oarlock/topology.h"

#define OLK_EACH_MEMBER(member, set)                                                                         \
    for (int(member) = olk_cpu_set_next(set, -1); (member) >= 0; (member) = olk_cpu_set_next(set, member))

void olk_cpu_set_add(olk_cpu_set *set, int cpu);
int olk_cpu_set_count(const olk_cpu_set *set);
bool olk_cpu_sets_equal(const olk_cpu_set *a, const olk_cpu_set *b);
bool olk_cpu_sets_meet(const olk_cpu_set *a, const olk_cpu_set *b);

/* These compute the union and the intersection, in place. */
void olk_cpu_set_include(olk_cpu_set *set, const olk_cpu_set *more);
void olk_cpu_set_restrict(olk_cpu_set *set, const olk_cpu_set *kept);

#endif
