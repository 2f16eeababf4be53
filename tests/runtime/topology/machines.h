/* Writes synthetic machines in hwloc's XML. Core c has CPU c and, with two threads, also CPU c plus the
 * number of cores. */
#ifndef OLK_TESTS_RUNTIME_TOPOLOGY_MACHINES_H
#define OLK_TESTS_RUNTIME_TOPOLOGY_MACHINES_H

#include <stdbool.h>

typedef struct test_part {
    int node;
    const char *bridges; /* a letter for each from the host bridge down; neighbours in the list share them */
    const char *pci, *type;
    const char *interfaces; /* XML, or NULL */
} test_part;

/* MB/s between two parts. */
typedef struct test_wire {
    int from, to, rate;
} test_wire;

typedef struct test_machine {
    int packages, nodes_each, cores_each, threads_each; /* 32 CPUs at most */
    unsigned offline, disallowed;
    int version; /* of the XML; 0 means 2 */
    const char *host;
    const test_part *parts; /* up to one with no `pci` */
    const char *matrix;     /* its name, or NULL */
    const test_wire *wires; /* up to one with no `rate` */
} test_machine;

void test_machine_write(const test_machine *machine, const char *path);

#define TEST_V100 "0302 [10de:1db1]"
#define TEST_INFINIBAND "0207 [15b3:1017]"
#define TEST_RDMA(name, state)                                                                               \
    "<object type=\"OSDev\" name=\"" name "\" osdev_type=\"3\"><info name=\"Port1State\" value=\"" state     \
    "\"/></object>"
#define TEST_NVML(model, uuid)                                                                               \
    "<object type=\"OSDev\" name=\"nvml\" osdev_type=\"1\"><info name=\"GPUModel\" value=\"" model           \
    "\"/><info name=\"NVIDIAUUID\" value=\"" uuid "\"/></object>"

/* This server has two packages, each with two NUMA nodes of four two-thread cores. It has 8 GPUs and 4 NICs,
 * connected in every way, and some other devices. GPUs 0 to 3 are on node 0, GPU 4 on node 1, GPUs 5 and 6 on
 * node 2, and GPU 7 on node 3. Two NVLinks join GPUs 0 and 5, and one joins 1 and 6. */
extern const test_machine test_server;

#endif
