#include "runtime/quota.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Copies the rest of the file's first line that starts with `prefix`; "" if there is none. */
static void read_line(const char *path, const char *prefix, char *rest, size_t size) {
    rest[0] = '\0';
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
        if (strncmp(line, prefix, strlen(prefix)) == 0) {
            line[strcspn(line, "\n")] = '\0';
            snprintf(rest, size, "%.*s", (int)size - 1, line + strlen(prefix));
            break;
        }
    }
    fclose(file);
}

/* The least value of a cgroup v2 file, over this process's group and those above it. A file holds "max", a
 * number, or a number and its divisor. */
static double group_limit(const char *name) {
    char group[PATH_MAX], path[PATH_MAX + 64], text[64];
    read_line("/proc/self/cgroup", "0::", group, sizeof group);
    double least = INFINITY;
    for (;;) {
        snprintf(path, sizeof path, "/sys/fs/cgroup%s/%s", group, name);
        read_line(path, "", text, sizeof text);
        char *end;
        double amount = strtod(text, &end), divisor = strtod(end, NULL);
        if (amount > 0)
            least = fmin(least, divisor > 0 ? amount / divisor : amount);
        char *slash = strrchr(group, '/');
        if (!slash)
            return least;
        *slash = '\0';
    }
}

int64_t olk_host_memory_available(void) {
    char kibibytes[64];
    read_line("/proc/meminfo", "MemAvailable:", kibibytes, sizeof kibibytes);
    double available = kibibytes[0] ? 1024 * strtod(kibibytes, NULL) : 0x1p60;
    return (int64_t)fmin(available, group_limit("memory.max"));
}

double olk_cpu_quota(void) {
    return group_limit("cpu.max");
}
