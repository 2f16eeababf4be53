#include "util/files.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

olk_path nearest_folder(const char *name) {
    olk_path above = olk_path_parent(name);
    while (!olk_path_exists(above.text) && strcmp(above.text, ".") != 0)
        above = olk_path_parent(above.text);
    return above;
}

bool is_regular_file(const char *name) {
    struct stat about;
    return name && stat(name, &about) == 0 && S_ISREG(about.st_mode);
}

bool matches_any(const char *const *patterns, const char *name, int flags) {
    while (*patterns && fnmatch(*patterns, name, flags) != 0)
        patterns++;
    return *patterns;
}

bool file_begins_with(const char *name, const char *text) {
    FILE *file = is_regular_file(name) ? fopen(name, "re") : NULL;
    if (!file)
        return false;
    while (*text && getc(file) == (unsigned char)*text)
        text++;
    bool matches = !*text || feof(file);
    fclose(file);
    return matches;
}

olk_status refuse_to_replace(const char *name, const char *kind, olk_error *error) {
    return olk_error_set(error, OLK_ERROR_ARGUMENT,
                         "%.900s is there already, and is not %s that Oarlock wrote: name another file", name,
                         kind);
}
