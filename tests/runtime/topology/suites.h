/* The suites of test_topology, and what they share. Each returns its number of failures. */
#ifndef OLK_TESTS_RUNTIME_TOPOLOGY_SUITES_H
#define OLK_TESTS_RUNTIME_TOPOLOGY_SUITES_H

#include "tests/io/scratch.h"
#include "tests/runtime/topology/machines.h"

int run_reading(void);
int run_affinity(void);

/* The caller closes these. The second skips the test if the file of that name is absent. */
olk_topology *open_machine(const test_machine *machine);
olk_topology *open_recorded(const char *name);

/* Returns text such as "0-3,16-19", which is valid until the next call. */
const char *text_of(const olk_cpu_set *cpus);

#endif
