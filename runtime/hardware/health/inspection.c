/* Records the findings of health checks, and reads the sysfs files that the checks need. */
#include "runtime/hardware/health/inspection.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/core/job.h"

void olk_note(olk_inspection *host, olk_health_outcome outcome, const char *check, const char *subject,
              const char *format, ...) {
    olk_health *health = &host->health;
    if (!olk_host_grow(host->call, &health->findings, &health->capacity, health->count,
                       sizeof *health->findings))
        return;
    olk_health_finding *finding = &health->findings[health->count++];
    *finding = (olk_health_finding){.outcome = outcome};
    snprintf(finding->host, sizeof finding->host, "%s", host->call->job->host);
    snprintf(finding->check, sizeof finding->check, "%s", check);
    snprintf(finding->subject, sizeof finding->subject, "%s", subject);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(finding->detail, sizeof finding->detail, format, arguments);
    va_end(arguments);
}

olk_sysfs_text olk_sysfs_path(const olk_inspection *host, const char *format, ...) {
    olk_sysfs_text path;
    int length = snprintf(path.text, sizeof path.text, "%.*s/", PATH_MAX / 2, host->options.root);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path.text + length, sizeof path.text - length, format, arguments);
    va_end(arguments);
    return path;
}

static olk_sysfs_text join(const char *folder, const char *name) {
    olk_sysfs_text path;
    snprintf(path.text, sizeof path.text, "%.*s/%.*s", PATH_MAX - NAME_MAX - 2, folder, NAME_MAX, name);
    return path;
}

bool olk_sysfs_visit(const char *folder, void (*visit)(void *context, const char *path), void *context) {
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, versionsort);
    for (int i = 0; i < count; i++) {
        if (entries[i]->d_name[0] != '.')
            visit(context, join(folder, entries[i]->d_name).text);
        free(entries[i]);
    }
    free(entries);
    return count >= 0;
}

bool olk_sysfs_has(const char *folder, const char *name) {
    return access(join(folder, name).text, F_OK) == 0;
}

olk_sysfs_text olk_sysfs_read(const char *folder, const char *name) {
    olk_sysfs_text content = {""};
    FILE *file = fopen(join(folder, name).text, "re");
    if (!file)
        return content;
    size_t length = fread(content.text, 1, sizeof content.text - 1, file);
    fclose(file);
    if (length > 0 && content.text[length - 1] == '\n')
        content.text[length - 1] = '\0';
    return content;
}

long olk_sysfs_number(const char *folder, const char *name) {
    olk_sysfs_text content = olk_sysfs_read(folder, name);
    char *end;
    long number = strtol(content.text, &end, 0);
    return end == content.text ? -1 : number;
}

olk_sysfs_text olk_sysfs_resolve(const char *folder, const char *name) {
    olk_sysfs_text path;
    if (!realpath(join(folder, name).text, path.text))
        path.text[0] = '\0';
    return path;
}
