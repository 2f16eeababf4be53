/* Puts olk_io_begin and olk_io_end around every file call of the library and of the command, so that no
 * caller can forget them.
 *
 * The linker's --wrap sends our own calls of a function here, and leaves those of the user's program and of
 * other libraries alone. cmake/IoWrappers.cmake reads the names from the lines below that start with WRAP. To
 * use another function that may wait for a disk, add its line: tests/runtime/file_calls.sh asks for it. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "oarlock/job.h"

#define ON_PATH(action, path) olk_io_begin(action, path, -1)
#define ON_FILE(action, descriptor) olk_io_begin(action, NULL, descriptor)
#define ON_STREAM(action, stream) olk_io_begin(action, NULL, descriptor_of(stream))
#define ON_LISTING(action, listing) olk_io_begin(action, NULL, dirfd(listing))

/* A stream in memory has no descriptor, and asking for one sets errno. */
static int descriptor_of(FILE *stream) {
    int code = errno, descriptor = fileno(stream ? stream : stdout);
    errno = code;
    return descriptor;
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define WRAP(name, type, begin, parameters, arguments)                                                       \
    type __real_##name parameters;                                                                           \
    type __wrap_##name parameters {                                                                          \
        int ticket = begin;                                                                                  \
        type result = __real_##name arguments;                                                               \
        olk_io_end(ticket);                                                                                  \
        return result;                                                                                       \
    }

/* For the forms of open, whose mode is there only if the flags ask for it. */
#define WRAP_OPEN(name, parameters, ...)                                                                     \
    int __real_##name parameters;                                                                            \
    int __wrap_##name parameters {                                                                           \
        va_list rest;                                                                                        \
        va_start(rest, flags);                                                                               \
        mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;        \
        va_end(rest);                                                                                        \
        int ticket = ON_PATH("open", path), result = __real_##name(__VA_ARGS__, mode);                       \
        olk_io_end(ticket);                                                                                  \
        return result;                                                                                       \
    }

/* For the forms of fprintf, each of which passes `rest` to its vfprintf. */
#define WRAP_PRINT(name, parameters, call)                                                                   \
    int __wrap_##name parameters {                                                                           \
        va_list rest;                                                                                        \
        va_start(rest, format);                                                                              \
        int result = call;                                                                                   \
        va_end(rest);                                                                                        \
        return result;                                                                                       \
    }
// NOLINTEND(bugprone-macro-parentheses)

typedef const char *text;
typedef int entry_filter(const struct dirent *);
typedef int entry_order(const struct dirent **, const struct dirent **);
typedef int tree_visitor(text, const struct stat *, int, struct FTW *);

// clang-format off
WRAP_OPEN(open, (text path, int flags, ...), path, flags)
WRAP_OPEN(openat, (int at, text path, int flags, ...), at, path, flags)
WRAP(mkstemp, int, ON_PATH("create", path), (char *path), (path))
WRAP(mkostemp, int, ON_PATH("create", path), (char *path, int flags), (path, flags))
WRAP(close, int, ON_FILE("close", file), (int file), (file))
WRAP(read, ssize_t, ON_FILE("read", file), (int file, void *to, size_t size), (file, to, size))
WRAP(pread, ssize_t, ON_FILE("read", file), (int file, void *to, size_t size, off_t at), (file, to, size, at))
WRAP(write, ssize_t, ON_FILE("write", file), (int file, const void *from, size_t size), (file, from, size))
WRAP(pwrite, ssize_t, ON_FILE("write", file), (int file, const void *from, size_t size, off_t at),
     (file, from, size, at))
WRAP(lseek, off_t, ON_FILE("seek in", file), (int file, off_t at, int whence), (file, at, whence))
WRAP(fsync, int, ON_FILE("sync", file), (int file), (file))
WRAP(fdatasync, int, ON_FILE("sync", file), (int file), (file))
WRAP(flock, int, ON_FILE("lock", file), (int file, int how), (file, how))
WRAP(ftruncate, int, ON_FILE("resize", file), (int file, off_t size), (file, size))
WRAP(truncate, int, ON_PATH("resize", path), (text path, off_t size), (path, size))

WRAP(access, int, ON_PATH("examine", path), (text path, int how), (path, how))
WRAP(stat, int, ON_PATH("examine", path), (text path, struct stat *about), (path, about))
WRAP(lstat, int, ON_PATH("examine", path), (text path, struct stat *about), (path, about))
WRAP(fstat, int, ON_FILE("examine", file), (int file, struct stat *about), (file, about))
WRAP(fstatat, int, ON_PATH("examine", path), (int at, text path, struct stat *about, int flags),
     (at, path, about, flags))
WRAP(statx, int, ON_PATH("examine", path), (int at, text path, int flags, unsigned wanted, struct statx *about),
     (at, path, flags, wanted, about))
WRAP(statvfs, int, ON_PATH("examine", path), (text path, struct statvfs *about), (path, about))
WRAP(realpath, char *, ON_PATH("examine", path), (text path, char *to), (path, to))
WRAP(readlink, ssize_t, ON_PATH("examine", path), (text path, char *to, size_t size), (path, to, size))
WRAP(chmod, int, ON_PATH("set the mode of", path), (text path, mode_t mode), (path, mode))
WRAP(fchmod, int, ON_FILE("set the mode of", file), (int file, mode_t mode), (file, mode))
WRAP(chown, int, ON_PATH("set the owner of", path), (text path, uid_t user, gid_t group), (path, user, group))
WRAP(fchown, int, ON_FILE("set the owner of", file), (int file, uid_t user, gid_t group), (file, user, group))
WRAP(listxattr, ssize_t, ON_PATH("examine", path), (text path, char *to, size_t size), (path, to, size))
WRAP(getxattr, ssize_t, ON_PATH("examine", path), (text path, text name, void *to, size_t size), (path, name, to, size))
WRAP(setxattr, int, ON_PATH("set an attribute of", path), (text path, text name, const void *from, size_t size, int flags),
     (path, name, from, size, flags))
WRAP(removexattr, int, ON_PATH("set an attribute of", path), (text path, text name), (path, name))

WRAP(mkdir, int, ON_PATH("create", path), (text path, mode_t mode), (path, mode))
WRAP(mkdtemp, char *, ON_PATH("create", path), (char *path), (path))
WRAP(link, int, ON_PATH("create", to), (text from, text to), (from, to))
WRAP(symlink, int, ON_PATH("create", to), (text from, text to), (from, to))
WRAP(rename, int, ON_PATH("rename", from), (text from, text to), (from, to))
WRAP(renameat, int, ON_PATH("rename", from), (int from_at, text from, int to_at, text to),
     (from_at, from, to_at, to))
WRAP(renameat2, int, ON_PATH("rename", from), (int from_at, text from, int to_at, text to, unsigned flags),
     (from_at, from, to_at, to, flags))
WRAP(remove, int, ON_PATH("remove", path), (text path), (path))
WRAP(rmdir, int, ON_PATH("remove", path), (text path), (path))
WRAP(unlink, int, ON_PATH("remove", path), (text path), (path))
WRAP(unlinkat, int, ON_PATH("remove", path), (int at, text path, int flags), (at, path, flags))

WRAP(opendir, DIR *, ON_PATH("list", path), (text path), (path))
WRAP(fdopendir, DIR *, ON_FILE("list", file), (int file), (file))
WRAP(readdir, struct dirent *, ON_LISTING("list", listing), (DIR *listing), (listing))
WRAP(closedir, int, ON_LISTING("close", listing), (DIR *listing), (listing))
WRAP(scandir, int, ON_PATH("list", path), (text path, struct dirent ***to, entry_filter *keep, entry_order *order),
     (path, to, keep, order))
WRAP(nftw, int, ON_PATH("list", path), (text path, tree_visitor *visit, int files, int flags),
     (path, visit, files, flags))
WRAP(glob, int, ON_PATH("list", path), (text path, int flags, int (*failed)(text, int), glob_t *to),
     (path, flags, failed, to))

WRAP(fopen, FILE *, ON_PATH("open", path), (text path, text mode), (path, mode))
WRAP(fclose, int, ON_STREAM("close", to), (FILE *to), (to))
WRAP(fflush, int, ON_STREAM("write", to), (FILE *to), (to))
WRAP(fseeko, int, ON_STREAM("seek in", in), (FILE *in, off_t at, int whence), (in, at, whence))
WRAP(fputc, int, ON_STREAM("write", to), (int byte, FILE *to), (byte, to))
WRAP(putc, int, ON_STREAM("write", to), (int byte, FILE *to), (byte, to))
WRAP(fputs, int, ON_STREAM("write", to), (text from, FILE *to), (from, to))
WRAP(fwrite, size_t, ON_STREAM("write", to), (const void *from, size_t size, size_t count, FILE *to),
     (from, size, count, to))
WRAP(vfprintf, int, ON_STREAM("write", to), (FILE *to, text format, va_list rest), (to, format, rest))
WRAP_PRINT(fprintf, (FILE *to, text format, ...), __wrap_vfprintf(to, format, rest))
WRAP(fread, size_t, ON_STREAM("read", from), (void *to, size_t size, size_t count, FILE *from),
     (to, size, count, from))
WRAP(getc, int, ON_STREAM("read", from), (FILE *from), (from))
WRAP(fgets, char *, ON_STREAM("read", from), (char *to, int size, FILE *from), (to, size, from))
WRAP(getline, ssize_t, ON_STREAM("read", from), (char **to, size_t *room, FILE *from), (to, room, from))

WRAP(json_load_file, json_t *, ON_PATH("read", path), (text path, size_t flags, json_error_t *error),
     (path, flags, error))
WRAP(json_loadf, json_t *, ON_STREAM("read", from), (FILE *from, size_t flags, json_error_t *error),
     (from, flags, error))
WRAP(json_dump_file, int, ON_PATH("write", path), (const json_t *value, text path, size_t flags),
     (value, path, flags))
WRAP(json_dumpf, int, ON_STREAM("write", to), (const json_t *value, FILE *to, size_t flags), (value, to, flags))

/* What glibc's headers turn some of the above into, when they optimise or under _FORTIFY_SOURCE. */
WRAP(__getdelim, ssize_t, ON_STREAM("read", from), (char **to, size_t *room, int end, FILE *from),
     (to, room, end, from))
WRAP(__open_2, int, ON_PATH("open", path), (text path, int flags), (path, flags))
WRAP(__openat_2, int, ON_PATH("open", path), (int at, text path, int flags), (at, path, flags))
WRAP(__read_chk, ssize_t, ON_FILE("read", file), (int file, void *to, size_t size, size_t room),
     (file, to, size, room))
WRAP(__pread_chk, ssize_t, ON_FILE("read", file), (int file, void *to, size_t size, off_t at, size_t room),
     (file, to, size, at, room))
WRAP(__fread_chk, size_t, ON_STREAM("read", from), (void *to, size_t room, size_t size, size_t count, FILE *from),
     (to, room, size, count, from))
WRAP(__fgets_chk, char *, ON_STREAM("read", from), (char *to, size_t room, int size, FILE *from),
     (to, room, size, from))
WRAP(__realpath_chk, char *, ON_PATH("examine", path), (text path, char *to, size_t room), (path, to, room))
WRAP(__readlink_chk, ssize_t, ON_PATH("examine", path), (text path, char *to, size_t size, size_t room),
     (path, to, size, room))
WRAP(__vfprintf_chk, int, ON_STREAM("write", to), (FILE *to, int level, text format, va_list rest),
     (to, level, format, rest))
WRAP_PRINT(__fprintf_chk, (FILE *to, int level, text format, ...), __wrap___vfprintf_chk(to, level, format, rest))
// clang-format on
