/* Builds the JSON description of a host, and looks things up in it. */
#include "tools/cli/topo/facts.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/arithmetic.h"
#include "util/json.h"

const link_style link_styles[LINK_STYLES] = {
    {"nvswitch", "NV#", "# NVLinks, through NVSwitches", "#74c476", OLK_LINK_NVSWITCH},
    {"nvlink", "NV#", "# NVLinks", "#a1d99b", OLK_LINK_NVLINK},
    {"xgmi", "XGMI", "AMD's Infinity Fabric", "#a1d99b", OLK_LINK_XGMI},
    {"pcie_switch", "PIX", "at most one PCIe switch", "#7fb8dd", OLK_LINK_PCIE_SWITCH},
    {"pcie_switches", "PXB", "several PCIe switches, and no host bridge", "#c6dbef", OLK_LINK_PCIE_SWITCHES},
    {"host_bridge", "PHB", "a PCIe host bridge", "#dadaeb", OLK_LINK_HOST_BRIDGE},
    {"host_bridges", "NODE", "host bridges of one NUMA node", "#fff3b0", OLK_LINK_HOST_BRIDGES},
    {"numa_nodes", "SYS", "across NUMA nodes of one socket", "#fdd9b5", OLK_LINK_NUMA_NODES},
    {"packages", "SYS", "across sockets", "#fcb29b", OLK_LINK_PACKAGES},
};

/* These two take ownership of the item. If either argument is NULL, they release both and return NULL. */
static json_t *appended(json_t *array, json_t *item) {
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

static json_t *with(json_t *object, const char *key, json_t *item) {
    if (json_object_set_new(object, key, item) == 0)
        return object;
    json_decref(object);
    return NULL;
}

static json_t *with_cpus(json_t *object, const char *array_key, const char *text_key,
                         const olk_cpu_set *set) {
    json_t *cpus = json_array();
    for (int cpu = olk_cpu_set_next(set, -1); cpu >= 0; cpu = olk_cpu_set_next(set, cpu))
        cpus = appended(cpus, json_integer(cpu));
    char text[5 * OLK_MAX_CPUS];
    olk_cpu_set_format(set, text, sizeof text);
    return with(with(object, array_key, cpus), text_key, json_string(text));
}

static json_t *number_or_null(int64_t number, bool known) {
    return known ? json_integer(number) : json_null();
}

static const char *text_or_null(const char *text) {
    return text[0] ? text : NULL;
}

static json_t *groups_of(const olk_topology *topology,
                         const olk_cpu_group *(*part)(const olk_topology *, int)) {
    json_t *groups = json_array();
    const olk_cpu_group *group;
    for (int i = 0; (group = part(topology, i)); i++) {
        json_t *facts = json_pack("{si so}", "number", group->number, "package",
                                  number_or_null(group->package, group->package >= 0));
        if (part != olk_topology_core)
            facts = with(with(facts, "cores", json_integer(group->cores)), "memory_bytes",
                         json_integer(group->memory_bytes));
        groups = appended(groups, with_cpus(facts, "cpus", "cpu_list", &group->cpus));
    }
    return groups;
}

typedef enum device_kind {
    GPUS,
    NICS
} device_kind;

static json_t *devices_of(const olk_topology *topology, int first, int count, device_kind kind) {
    json_t *devices = json_array();
    for (int i = first; i < first + count; i++) {
        const olk_pci_device *device = olk_topology_device(topology, i);
        json_t *facts = json_pack("{ss ss so so}", "pci", device->pci, "name", device->name, "package",
                                  number_or_null(device->package, device->package >= 0), "numa_node",
                                  number_or_null(device->numa_node, device->numa_node >= 0));
        if (kind == GPUS) {
            facts = with(facts, "withheld", json_boolean(device->withheld));
            facts = with(facts, "uuid", json_from_bytes(text_or_null(device->uuid)));
            facts =
                with(facts, "memory_bytes", number_or_null(device->memory_bytes, device->memory_bytes > 0));
        } else {
            facts = with(facts, "interface", json_from_bytes(text_or_null(device->interface)));
            facts = with(with(facts, "rdma", json_boolean(device->rdma)), "down", json_boolean(device->down));
        }
        devices = appended(devices, with_cpus(facts, "cpus", "cpu_list", &device->cpus));
    }
    return devices;
}

static const char *kind_of(olk_link link) {
    int style = 0;
    while (style < LINK_STYLES - 1 && link_styles[style].value != link.kind)
        style++;
    return link_styles[style].kind;
}

/* A PCIe link slows down while it is idle, so the rate that was read for it would mislead and is left out. */
static json_t *links_of(const olk_topology *topology, int devices) {
    json_t *links = json_array();
    for (int a = 0; a < devices; a++) {
        for (int b = a + 1; b < devices; b++) {
            olk_link link = olk_topology_link(topology, a, b);
            bool is_rated = link.kind >= OLK_LINK_XGMI && link.bytes_per_second > 0;
            links = appended(links,
                             json_pack("{ss ss ss ss si so}", "from", olk_topology_device(topology, a)->pci,
                                       "to", olk_topology_device(topology, b)->pci, "link", link.name, "kind",
                                       kind_of(link), "nvlinks", link.nvlinks, "bytes_per_second",
                                       is_rated ? json_real(link.bytes_per_second) : json_null()));
        }
    }
    return links;
}

static json_t *affinities_of(const olk_seating *seating, const char *host) {
    json_t *affinities = json_array();
    const olk_seat *seat;
    for (int i = 0; (seat = olk_seating_seat(seating, i)); i++) {
        json_t *facts =
            json_pack("{si ss si ss? ss? si si sb}", "rank", seat->rank, "host", host, "tensor_group",
                      seat->tensor_group, "gpu", text_or_null(seat->gpu), "nic", text_or_null(seat->nic),
                      "cores", seat->cores, "threads", seat->threads, "own_cores", seat->own_cores);
        facts = with_cpus(facts, "cpus", "cpu_list", &seat->cpus);
        affinities = appended(affinities, with_cpus(facts, "given_cpus", "given_cpu_list", &seat->given));
    }
    return affinities;
}

json_t *facts_of_host(const olk_topology *topology, const olk_seating *seating) {
    olk_topology_info info = OLK_TOPOLOGY_INFO_INIT;
    olk_topology_describe(topology, &info);
    json_t *machine =
        json_pack("{ss sI}", "processor", info.processor, "memory_bytes", (json_int_t)info.memory_bytes);
    machine = with(machine, "packages", groups_of(topology, olk_topology_package));
    machine = with(machine, "numa_nodes", groups_of(topology, olk_topology_numa_node));
    machine = with(machine, "cores", groups_of(topology, olk_topology_core));
    machine = with(machine, "gpus", devices_of(topology, 0, info.gpus, GPUS));
    machine = with(machine, "nics", devices_of(topology, info.gpus, info.nics, NICS));
    machine = with(machine, "nvswitches", json_integer(info.nvswitches));
    machine = with(machine, "nvlinks_known", json_boolean(info.nvlinks_are_known));
    machine = with(machine, "links", links_of(topology, info.gpus + info.nics));
    return json_pack("{ss so so}", "host", info.host, "machine",
                     with_cpus(machine, "cpus", "cpu_list", &info.cpus), "affinities",
                     affinities_of(seating, info.host));
}

/* Removes what differs between identical hosts. Memory is rounded to GiB, because the kernel keeps a slightly
 * different amount for itself on each. */
static void forget_particulars(json_t *facts) {
    static const char *const particulars[] = {"host", "uuid", "rank", "tensor_group"};
    for (int i = 0; i < COUNT_OF(particulars); i++)
        json_object_del(facts, particulars[i]);
    json_t *item = json_object_get(facts, "memory_bytes");
    json_integer_set(item, (json_integer_value(item) / (1 << 29) + 1) / 2);
    size_t index;
    const char *key;
    json_array_foreach(facts, index, item) {
        forget_particulars(item);
    }
    json_object_foreach(facts, key, item) {
        forget_particulars(item);
    }
}

json_t *facts_fold(json_t *hosts) {
    json_t *kinds = json_array(), *by_likeness = json_object(), *host;
    size_t index;
    json_array_foreach(hosts, index, host) {
        json_t *copy = json_deep_copy(host);
        forget_particulars(copy);
        char *likeness = json_dumps(copy, JSON_COMPACT);
        json_decref(copy);
        if (likeness && !json_object_get(by_likeness, likeness)) {
            json_object_set_new(by_likeness, likeness, json_array());
            kinds = appended(kinds, json_incref(json_object_get(by_likeness, likeness)));
        }
        if (json_array_append(json_object_get(by_likeness, likeness), host) != 0)
            kinds = appended(kinds, NULL);
        free(likeness);
    }
    json_decref(by_likeness);
    return kinds;
}

const char *text_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

int64_t number_at(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

static int gpu_count(const json_t *machine) {
    return (int)json_array_size(json_object_get(machine, "gpus"));
}

int device_count(const json_t *machine) {
    return gpu_count(machine) + (int)json_array_size(json_object_get(machine, "nics"));
}

json_t *device_at(const json_t *machine, int index) {
    int gpus = gpu_count(machine);
    if (index < gpus)
        return json_array_get(json_object_get(machine, "gpus"), index);
    return json_array_get(json_object_get(machine, "nics"), index - gpus);
}

device_label label_of(const json_t *machine, const char *pci) {
    device_label label = {"-"};
    for (int i = 0, gpus = gpu_count(machine); i < device_count(machine); i++) {
        if (strcmp(text_at(device_at(machine, i), "pci"), pci) != 0)
            continue;
        if (i < gpus)
            snprintf(label.text, sizeof label.text, "GPU%d", i);
        else
            snprintf(label.text, sizeof label.text, "NIC%d", i - gpus);
    }
    return label;
}

json_t *link_between(const json_t *machine, int first, int second) {
    /* The array holds the upper triangle of the matrix, row by row. */
    int low = (int)olk_min_i64(first, second), high = (int)olk_max_i64(first, second);
    int before = low * device_count(machine) - low * (low + 1) / 2;
    return low == high ? NULL : json_array_get(json_object_get(machine, "links"), before + high - low - 1);
}

bool has_link_of_kind(const json_t *machine, const char *kind) {
    size_t index;
    const json_t *link;
    json_array_foreach(json_object_get(machine, "links"), index, link) {
        if (strcmp(text_at(link, "kind"), kind) == 0)
            return true;
    }
    return false;
}
