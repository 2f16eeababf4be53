#include "runtime/fs/path.h"

#include <errno.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    MAX_LINKS = 40 /* Linux has the same limit. */
};

olk_path olk_path_in(const char *folder, const char *format, ...) {
    olk_path path;
    size_t used = (size_t)snprintf(path.text, sizeof path.text, "%s/", folder);
    if (used < sizeof path.text) {
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(path.text + used, sizeof path.text - used, format, arguments);
        va_end(arguments);
    }
    return path;
}

olk_path olk_path_parent(const char *path) {
    olk_path copy, parent;
    snprintf(copy.text, sizeof copy.text, "%s", path);
    snprintf(parent.text, sizeof parent.text, "%s", dirname(copy.text));
    return parent;
}

const char *olk_path_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

olk_path olk_path_first_free(const char *prefix, const char *suffix) {
    olk_path path;
    for (int number = 1;; number++) {
        int length = snprintf(path.text, sizeof path.text, "%s%d%s", prefix, number, suffix);
        /* A truncated path may be the same for every number. */
        if (length >= PATH_MAX || !olk_path_exists(path.text))
            return path;
    }
}

bool olk_path_exists(const char *path) {
    struct stat about;
    return lstat(path, &about) == 0;
}

bool olk_is_dots(const char *name) {
    return strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
}

bool olk_is_same_file(const struct stat *one, const struct stat *other) {
    return one->st_dev == other->st_dev && one->st_ino == other->st_ino;
}

bool olk_paths_are_same_file(const char *one, const char *other) {
    struct stat about_one, about_other;
    if (!one || !other || stat(one, &about_one) != 0 || stat(other, &about_other) != 0)
        return false;
    return olk_is_same_file(&about_one, &about_other);
}

static bool fail_with(int code) {
    errno = code;
    return false;
}

bool olk_follow_links(char *end, const char *path) {
    if (!path[0])
        return fail_with(ENOENT);
    if (snprintf(end, PATH_MAX, "%s", path) >= PATH_MAX)
        return fail_with(ENAMETOOLONG);
    for (int links = 0; links < MAX_LINKS; links++) {
        for (size_t length = strlen(end); length > 1 && end[length - 1] == '/'; length--)
            end[length - 1] = '\0';
        char link[PATH_MAX];
        ssize_t length = readlink(end, link, sizeof link - 1);
        if (length < 0)
            return errno == EINVAL || errno == ENOENT; /* It is not a link, or it does not exist. */
        link[length] = '\0';
        /* A relative link replaces only the last name. */
        ssize_t kept = link[0] == '/' ? 0 : olk_path_name(end) - end;
        if (kept + length >= PATH_MAX)
            return fail_with(ENAMETOOLONG);
        memcpy(end + kept, link, (size_t)length + 1);
    }
    return fail_with(ELOOP);
}
