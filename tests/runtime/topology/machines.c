/* Generates hwloc's XML from a short description of a machine. */
#include "tests/runtime/topology/machines.h"

#include <stdio.h>
#include <string.h>

#include "tests/support/support.h"

#define FIRST_PART_INDEX 1000
#define INTERFACE(name, type) "<object type=\"OSDev\" name=\"" name "\" osdev_type=\"" #type "\"/>"

static const test_part server_parts[] = {
    {0, "aabab", "0000:04:00.0", TEST_V100, TEST_NVML("V100", "GPU-aa00")},
    {0, "aabac", "0000:05:00.0", TEST_V100, TEST_NVML("V100", "GPU-aa11")},
    {0, "aabad", "0000:06:00.0", TEST_INFINIBAND, INTERFACE("ib0", 2) TEST_RDMA("mlx5_0", "4")},
    {0, "aabad", "0000:06:00.1", "0207 [15b3:1018]", NULL},
    {0, "aac", "0000:07:00.0", TEST_V100, TEST_NVML("V100", "GPU-bb22")},
    {0, "ab", "0000:08:00.0", TEST_V100, TEST_NVML("V100", "GPU-cc33")},
    {0, "ba", "0000:10:00.0", "0200 [8086:1521]", INTERFACE("eth0", 2)},
    {0, "bb", "0000:11:00.0", "0300 [1a03:2000]", INTERFACE("card0", 1)},
    {0, "bc", "0000:12:00.0", "0300 [1002:515e]", INTERFACE("renderD128", 1)},
    {1, "aa", "0000:40:00.0", TEST_V100, TEST_NVML("V100", "GPU-dd44")},
    {2, "aaa", "0000:80:00.0", TEST_V100, TEST_NVML("V100", "GPU-ee55")},
    {2, "aab", "0000:81:00.0", TEST_V100, TEST_NVML("V100", "GPU-ff66")},
    {2, "aac", "0000:82:00.0", TEST_INFINIBAND, TEST_RDMA("mlx5_1", "1")},
    {2, "ba", "0000:90:00.0", TEST_INFINIBAND, TEST_RDMA("mlx5_10", "4")},
    {3, "aa", "0035:04:00.0", "0300 [10de:2204]", TEST_NVML("&lt;script&gt;&amp;&#10;", "GPU-0077")},
    {0},
};

const test_machine test_server = {.packages = 2,
                                  .nodes_each = 2,
                                  .cores_each = 4,
                                  .threads_each = 2,
                                  .host = "server",
                                  .parts = server_parts,
                                  .matrix = "NVLinkBandwidth",
                                  .wires = (const test_wire[]){{0, 10, 50000}, {1, 11, 25000}, {0}}};

static int core_count(const test_machine *machine) {
    return machine->packages * machine->nodes_each * machine->cores_each;
}

static unsigned cpus_of(const test_machine *machine, int first_core, int cores) {
    unsigned cpus = 0;
    for (int thread = 0; thread < machine->threads_each; thread++)
        cpus |= ((1u << cores) - 1) << (first_core + thread * core_count(machine));
    return cpus;
}

static void open_object(FILE *file, const test_machine *machine, const char *type, int number, unsigned cpus,
                        unsigned nodes) {
    unsigned online = cpus & ~machine->offline;
    fprintf(file,
            "<object type=\"%s\" os_index=\"%d\" cpuset=\"0x%x\" complete_cpuset=\"0x%x\" "
            "allowed_cpuset=\"0x%x\" "
            "nodeset=\"0x%x\" complete_nodeset=\"0x%x\" allowed_nodeset=\"0x%x\"%s>\n",
            type, number, online, cpus, online & ~machine->disallowed, nodes, nodes, nodes,
            strcmp(type, "NUMANode") == 0 ? " local_memory=\"1073741824\"" : "");
}

static void close_objects(FILE *file, int count) {
    while (count-- > 0)
        fputs("</object>\n", file);
}

static void write_parts(FILE *file, const test_machine *machine, int node) {
    const char *open = "";
    for (const test_part *part = machine->parts; part && part->pci; part++) {
        if (part->node != node)
            continue;
        int depth = 0;
        while (open[depth] && open[depth] == part->bridges[depth])
            depth++;
        close_objects(file, (int)strlen(open) - depth);
        for (open = part->bridges; open[depth]; depth++)
            fprintf(file,
                    "<object type=\"Bridge\" bridge_type=\"%d-1\" depth=\"%d\" bridge_pci=\"%.4s:[00-ff]\" "
                    "pci_busid=\"%s\" pci_type=\"0604 [10b5:9781] [0000:0000] 00\">\n",
                    depth > 0, depth, part->pci, part->pci);
        fprintf(file,
                "<object type=\"PCIDev\" gp_index=\"%d\" pci_busid=\"%s\" pci_type=\"%s [0000:0000] "
                "00\"%s>%s</object>\n",
                FIRST_PART_INDEX * (int)(part - machine->parts + 1), part->pci, part->type,
                strncmp(part->type, "0680", 4) == 0 ? " subtype=\"NVSwitch\"" : "",
                part->interfaces ? part->interfaces : "");
    }
    close_objects(file, (int)strlen(open));
}

/* In version 1 of the XML a NUMA node contains its cores. In later versions it is their sibling. */
static void write_node(FILE *file, const test_machine *machine, int node) {
    unsigned cpus = cpus_of(machine, node * machine->cores_each, machine->cores_each);
    if (machine->version != 1)
        open_object(file, machine, "Group", node, cpus, 1u << node);
    open_object(file, machine, "NUMANode", node, cpus, 1u << node);
    if (machine->version != 1)
        close_objects(file, 1);
    for (int core = node * machine->cores_each; core < (node + 1) * machine->cores_each; core++) {
        if (!(cpus_of(machine, core, 1) & ~machine->offline))
            continue;
        open_object(file, machine, "Core", core, cpus_of(machine, core, 1), 1u << node);
        for (int cpu = core; cpu < machine->threads_each * core_count(machine); cpu += core_count(machine)) {
            if (machine->offline >> cpu & 1)
                continue;
            open_object(file, machine, "PU", cpu, 1u << cpu, 1u << node);
            close_objects(file, 1);
        }
        close_objects(file, 1);
    }
    write_parts(file, machine, node);
    close_objects(file, 1);
}

static void write_element(FILE *file, const char *tag, const char *prefix, int value) {
    fprintf(file, "<%s length=\"%d\">%s%d </%s>\n", tag, snprintf(NULL, 0, "%s%d ", prefix, value), prefix,
            value, tag);
}

static int rate_between(const test_machine *machine, int a, int b) {
    for (const test_wire *wire = machine->wires; wire->rate; wire++)
        if ((wire->from == a && wire->to == b) || (wire->from == b && wire->to == a))
            return wire->rate;
    return a == b ? 1000000 : 0;
}

static void write_matrix(FILE *file, const test_machine *machine) {
    int members[64], count = 0;
    for (int part = 0; machine->parts[part].pci; part++) {
        bool is_wired = false;
        for (const test_wire *wire = machine->wires; wire->rate; wire++)
            is_wired |= wire->from == part || wire->to == part;
        if (is_wired)
            members[count++] = part;
    }
    fprintf(file, "<distances2hetero nbobjs=\"%d\" kind=\"25\" name=\"%s\">\n", count, machine->matrix);
    for (int i = 0; i < count; i++)
        write_element(file, "indexes", "PCIDev:", FIRST_PART_INDEX * (members[i] + 1));
    for (int i = 0; i < count * count; i++)
        write_element(file, "u64values", "", rate_between(machine, members[i / count], members[i % count]));
    fputs("</distances2hetero>\n", file);
}

void test_machine_write(const test_machine *machine, const char *path) {
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fprintf(file, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<!DOCTYPE topology SYSTEM \"hwloc%s.dtd\">\n",
            machine->version == 1 ? "" : "2");
    fprintf(file, machine->version == 1 ? "<topology>\n" : "<topology version=\"%d.0\">\n",
            machine->version ? machine->version : 2);
    int nodes = machine->nodes_each, cores = nodes * machine->cores_each;
    open_object(file, machine, "Machine", 0, cpus_of(machine, 0, core_count(machine)),
                (1u << machine->packages * nodes) - 1);
    if (machine->host)
        fprintf(file, "<info name=\"HostName\" value=\"%s\"/>\n", machine->host);
    for (int package = 0; package < machine->packages; package++) {
        open_object(file, machine, machine->version == 1 ? "Socket" : "Package", package,
                    cpus_of(machine, package * cores, cores), ((1u << nodes) - 1) << package * nodes);
        for (int node = package * nodes; node < (package + 1) * nodes; node++)
            write_node(file, machine, node);
        close_objects(file, 1);
    }
    close_objects(file, 1);
    if (machine->matrix)
        write_matrix(file, machine);
    fputs("</topology>\n", file);
    assert_int_equal(fclose(file), 0);
}
