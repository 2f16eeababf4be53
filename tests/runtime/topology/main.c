/* Usage: test_topology [FILE]. With a file, it only writes test_server there. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/runtime/topology/suites.h"

static olk_topology *open_file(const char *path) {
    olk_error error;
    olk_topology *topology = olk_topology_open(path, &error);
    if (!topology)
        fail_msg("%s", error.message);
    return topology;
}

olk_topology *open_machine(const test_machine *machine) {
    test_machine_write(machine, "machine.xml");
    return open_file("machine.xml");
}

olk_topology *open_recorded(const char *name) {
    char path[4096];
    snprintf(path, sizeof path, "%s/data/hwloc/%s", getenv("OARLOCK_SHARED") ?: ".", name);
    if (access(path, R_OK) != 0) {
        print_message("%s is absent\n", path);
        skip();
    }
    return open_file(path);
}

const char *text_of(const olk_cpu_set *cpus) {
    static char text[1024];
    olk_cpu_set_format(cpus, text, sizeof text);
    return text;
}

int main(int argc, char **argv) {
    if (argc < 2)
        return run_reading() + run_affinity();
    test_machine_write(&test_server, argv[1]);
    return 0;
}
