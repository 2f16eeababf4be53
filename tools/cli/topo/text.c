/* Writes the tables of `oarlock topo`: processors, devices, links and affinities. */
#include "tools/cli/topo/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tools/cli/common/console.h"
#include "tools/cli/topo/facts.h"

static int64_t count_at(const json_t *object, const char *key) {
    return (int64_t)json_array_size(json_object_get(object, key));
}

long_text title_of(const json_t *kind) {
    long_text title = {0};
    const char *name = text_at(json_array_get(kind, 0), "host");
    text_append(&title, "%s", name[0] ? name : "unnamed host");
    if (json_array_size(kind) > 1)
        text_append(&title, " and %zu alike", json_array_size(kind) - 1);
    return title;
}

long_text summary_of(const json_t *machine) {
    long_text summary = {0};
    text_append(&summary, "%s, %s, %s (%s), %s, %s, %s",
                format_counted(count_at(machine, "packages"), "package").text,
                format_counted(count_at(machine, "numa_nodes"), "NUMA node").text,
                format_counted(count_at(machine, "cores"), "core").text,
                format_counted(count_at(machine, "cpus"), "CPU").text,
                format_size(number_at(machine, "memory_bytes")).text,
                format_counted(count_at(machine, "gpus"), "GPU").text,
                format_counted(count_at(machine, "nics"), "NIC").text);
    int switches = (int)number_at(machine, "nvswitches");
    if (switches > 0)
        text_append(&summary, ", %d NVSwitch%s", switches, switches > 1 ? "es" : "");
    return summary;
}

long_text description_of(const json_t *device) {
    long_text text = {0};
    if (text_at(device, "interface")[0])
        text_append(&text, "%s%s%s, ", text_at(device, "interface"),
                    json_is_true(json_object_get(device, "rdma")) ? ", RDMA" : "",
                    json_is_true(json_object_get(device, "down")) ? ", down" : "");
    text_append(&text, "%s%s", json_is_true(json_object_get(device, "withheld")) ? "withheld, " : "",
                text_at(device, "name"));
    if (number_at(device, "memory_bytes") > 0)
        text_append(&text, ", %s", format_size(number_at(device, "memory_bytes")).text);
    return text;
}

const char *caveat_of(const json_t *machine) {
    bool is_silent =
        !json_is_true(json_object_get(machine, "nvlinks_known")) && !has_link_of_kind(machine, "xgmi");
    return is_silent && count_at(machine, "gpus") > 1
               ? "NVLinks, if there are any, are not shown: neither NVML nor the file tells of them."
               : NULL;
}

static short_text number_or_dash(const json_t *object, const char *key) {
    return json_is_integer(json_object_get(object, key)) ? format_count(number_at(object, key))
                                                         : (short_text){"-"};
}

static const char *cpus_or_dash(const json_t *object) {
    return text_at(object, "cpu_list")[0] ? text_at(object, "cpu_list") : "-";
}

static int widest(const json_t *array, const char *key, int least) {
    for (size_t i = 0; i < json_array_size(array); i++)
        if ((int)strlen(text_at(json_array_get(array, i), key)) > least)
            least = (int)strlen(text_at(json_array_get(array, i), key));
    return least;
}

static void write_groups(FILE *out, const char *label, const json_t *groups) {
    size_t index;
    const json_t *group;
    json_array_foreach(groups, index, group) {
        fprintf(out, "%-10s%-4d%8s%7d%12s  %s\n", label, (int)number_at(group, "number"),
                number_or_dash(group, "package").text, (int)number_at(group, "cores"),
                format_size(number_at(group, "memory_bytes")).text, cpus_or_dash(group));
    }
}

static void write_processors(FILE *out, const json_t *machine) {
    fprintf(out, "\n%-14s%8s%7s%12s  %s\n", "", "package", "cores", "memory", "CPUs");
    write_groups(out, "package", json_object_get(machine, "packages"));
    write_groups(out, "NUMA node", json_object_get(machine, "numa_nodes"));
}

static device_label label_at(const json_t *machine, int index) {
    return label_of(machine, text_at(device_at(machine, index), "pci"));
}

static void write_devices(FILE *out, const json_t *machine) {
    int width = widest(json_object_get(machine, "gpus"), "cpu_list",
                       widest(json_object_get(machine, "nics"), "cpu_list", (int)strlen("near CPUs")));
    fprintf(out, "\n%-7s%-14s%4s  %s\n", "", "PCI", "NUMA", "near CPUs");
    for (int i = 0; i < device_count(machine); i++) {
        const json_t *device = device_at(machine, i);
        fprintf(out, "%-7s%-14s%4s  %-*s  %s\n", label_at(machine, i).text, text_at(device, "pci"),
                number_or_dash(device, "numa_node").text, width, cpus_or_dash(device),
                description_of(device).text);
    }
}

static void write_matrix(FILE *out, const json_t *machine) {
    int count = device_count(machine), width = count > 100 ? 7 : 6;
    fprintf(out, "\n%*s", width, "");
    for (int column = 0; column < count; column++)
        fprintf(out, "%*s", width, label_at(machine, column).text);
    for (int row = 0; row < count; row++) {
        fprintf(out, "\n%-*s", width, label_at(machine, row).text);
        for (int column = 0; column < count; column++)
            fprintf(out, "%*s", width,
                    row == column ? "X" : text_at(link_between(machine, row, column), "link"));
    }
    fputs("\n\n", out);
    for (const link_style *style = link_styles; style < link_styles + LINK_STYLES; style++)
        if (has_link_of_kind(machine, style->kind))
            fprintf(out, "  %-6s%s\n", style->name, style->meaning);
    if (caveat_of(machine))
        fprintf(out, "  %s\n", caveat_of(machine));
}

static void write_hosts(FILE *out, const json_t *kind) {
    size_t index, i;
    const json_t *host, *affinity;
    fputc('\n', out);
    json_array_foreach(kind, index, host) {
        fprintf(out, "%-*s  rank%s", widest(kind, "host", 0), text_at(host, "host"),
                count_at(host, "affinities") > 1 ? "s" : "");
        json_array_foreach(json_object_get(host, "affinities"), i, affinity) {
            fprintf(out, " %d", (int)number_at(affinity, "rank"));
        }
        fputc('\n', out);
    }
    fputs("Each host's ranks, in that order, have the same affinities as the first host's:\n", out);
}

static void write_affinities(FILE *out, const json_t *machine, const json_t *affinities) {
    int width = widest(affinities, "cpu_list", (int)strlen("CPUs"));
    fprintf(out, "\n%4s%10s  %-7s%-7s%-11s%7s  %-*s  %s\n", "rank", "tp group", "GPU", "NIC", "cores",
            "threads", width, "CPUs", "given");
    size_t index;
    const json_t *affinity;
    json_array_foreach(affinities, index, affinity) {
        device_label gpu = label_of(machine, text_at(affinity, "gpu"));
        char cores[32];
        snprintf(cores, sizeof cores, "%d %s", (int)number_at(affinity, "cores"),
                 json_is_true(json_object_get(affinity, "own_cores")) ? "own" : "shared");
        fprintf(out, "%4d%10d  %-6s %-7s%-11s%7d  %-*s  %s\n", (int)number_at(affinity, "rank"),
                (int)number_at(affinity, "tensor_group"),
                gpu.text[0] == '-' && text_at(affinity, "gpu")[0] ? text_at(affinity, "gpu") : gpu.text,
                label_of(machine, text_at(affinity, "nic")).text, cores, (int)number_at(affinity, "threads"),
                width, text_at(affinity, "cpu_list"), text_at(affinity, "given_cpu_list"));
    }
}

static void write_kind(FILE *out, const json_t *kind) {
    const json_t *first = json_array_get(kind, 0), *machine = json_object_get(first, "machine");
    fprintf(out, "%s: %s\n%s\n", title_of(kind).text, text_at(machine, "processor"),
            summary_of(machine).text);
    write_processors(out, machine);
    if (device_count(machine) > 0)
        write_devices(out, machine);
    if (device_count(machine) > 1)
        write_matrix(out, machine);
    if (json_array_size(kind) > 1)
        write_hosts(out, kind);
    if (count_at(first, "affinities") > 0)
        write_affinities(out, machine, json_object_get(first, "affinities"));
}

bool print_kinds(const json_t *kinds) {
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        return false;
    for (size_t i = 0; i < json_array_size(kinds); i++) {
        fputs(i > 0 ? "\n" : "", out);
        write_kind(out, json_array_get(kinds, i));
    }
    bool written = fclose(out) == 0;
    if (written && size > 0)
        console_result("%.*s", (int)size - 1, text);
    free(text);
    return written;
}
