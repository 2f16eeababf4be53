/* Reads CPU and memory limits from cgroups of version 1 or 2. */
#include "runtime/hardware/cgroup.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Where one version of cgroups keeps a limit. */
typedef struct controller {
    const char *label; /* what precedes the group's name in /proc/self/cgroup */
    const char *mount, *limit;
    /* These keys of memory.stat count against the limit, and are not caches that could be dropped. */
    const char *uses[2];
} controller;

static const controller cpu_v2 = {.label = "0::", .mount = "", .limit = "cpu.max"};
static const controller memory_v2 = {
    .label = "0::", .mount = "", .limit = "memory.max", .uses = {"anon ", "shmem "}};
static const controller memory_v1 = {.label = ":memory:",
                                     .mount = "/memory",
                                     .limit = "memory.limit_in_bytes",
                                     .uses = {"total_rss ", "total_shmem "}};

/* Copies what follows `label` in the first line of the file that starts with it, or "" if none does. A label
 * that starts with a colon may have a number before it. */
static void read_line(const char *folder, const char *name, const char *label, char *rest, size_t size) {
    char line[2 * PATH_MAX + 64];
    snprintf(line, sizeof line, "%s/%s", folder, name);
    rest[0] = '\0';
    FILE *file = fopen(line, "re");
    if (!file)
        return;
    while (fgets(line, sizeof line, file)) {
        const char *start = label[0] == ':' ? line + strspn(line, "0123456789") : line;
        if (strncmp(start, label, strlen(label)) == 0) {
            line[strcspn(line, "\n")] = '\0';
            snprintf(rest, size, "%.*s", (int)size - 1, start + strlen(label));
            break;
        }
    }
    fclose(file);
}

/* A limit is "max", a number, or a number and its divisor. */
static double room_in(const char *folder, const controller *kind) {
    char text[64], *end;
    read_line(folder, kind->limit, "", text, sizeof text);
    double room = strtod(text, &end), divisor = strtod(end, NULL);
    if (!(room > 0))
        return INFINITY;
    for (int i = 0; i < 2 && kind->uses[i]; i++) {
        read_line(folder, "memory.stat", kind->uses[i], text, sizeof text);
        room -= strtod(text, NULL);
    }
    return divisor > 0 ? room / divisor : fmax(room, 0);
}

/* Returns the least room in this process's cgroup and those above it. */
static double room_in_groups(const char *root, const controller *kind) {
    char group[PATH_MAX], folder[2 * PATH_MAX];
    read_line(root, "proc/self/cgroup", kind->label, group, sizeof group);
    double least = INFINITY;
    for (;;) {
        snprintf(folder, sizeof folder, "%s/sys/fs/cgroup%s%s", root, kind->mount, group);
        least = fmin(least, room_in(folder, kind));
        char *slash = strrchr(group, '/');
        if (!slash)
            return least;
        *slash = '\0';
    }
}

int64_t olk_memory_available_under(const char *root) {
    char kibibytes[64];
    read_line(root, "proc/meminfo", "MemAvailable:", kibibytes, sizeof kibibytes);
    double available = kibibytes[0] ? 1024 * strtod(kibibytes, NULL) : 0x1p60;
    return (int64_t)fmin(available, fmin(room_in_groups(root, &memory_v2), room_in_groups(root, &memory_v1)));
}

int64_t olk_host_memory_available(void) {
    return olk_memory_available_under("");
}

double olk_cpu_quota(void) {
    return room_in_groups("", &cpu_v2);
}

int olk_threads_in_quota(int ranks) {
    return (int)fmin(INT32_MAX, fmax(1, olk_cpu_quota() / ranks));
}
