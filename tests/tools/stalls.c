/* Preloaded into a rank, this holds up some of its calls to files and to MPI.
 *
 * STALLS="CALL TEXT HOW;..." holds up the first call of each name on a path that has TEXT. For calls with no
 * path, TEXT is `-`. HOW is a number of seconds, or `stop` for SIGSTOP. Each stall is noted in the file
 * `stalled`. The calls `first_handler` and `last_handler` are exit handlers. */
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <mpi.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define MOST_STALLS 16
#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

static void hold(const char *call, const char *how) {
    int notes = open("stalled", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    dprintf(notes, "%s\n", call);
    close(notes);
    if (strcmp(how, "stop") == 0)
        raise(SIGSTOP);
    double seconds = strtod(how, NULL);
    struct timespec left = {(time_t)seconds, (long)(1e9 * (seconds - (double)(time_t)seconds))};
    while (nanosleep(&left, &left) != 0)
        continue;
}

static void stall_path(const char *call, const char *path) {
    static atomic_bool done[MOST_STALLS];
    const char *rest = getenv("STALLS");
    char name[32], text[64], how[16];
    for (int i = 0, length;
         rest && i < MOST_STALLS && sscanf(rest, " %31s %63s %15[^;]%n", name, text, how, &length) == 3;
         i++) {
        if (strcmp(name, call) == 0 && strstr(path, text) && !atomic_exchange(&done[i], 1))
            hold(call, how);
        rest += length + (rest[length] == ';');
    }
}

static void stall(const char *call) {
    stall_path(call, "-");
}

static void stall_file(const char *call, int descriptor) {
    char link[64], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (readlink(link, path, sizeof path - 1) > 0)
        stall_path(call, path);
}

static void first_handler(void) {
    stall("first_handler");
}

static void last_handler(int status, void *unused) {
    (void)status, (void)unused;
    stall("last_handler");
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,bugprone-macro-parentheses)
#define STALLING(name, type, stalling, parameters, arguments)                                                \
    type name parameters {                                                                                   \
        stalling;                                                                                            \
        return REAL(name) arguments;                                                                         \
    }

// clang-format off
STALLING(fsync, int, stall_file("fsync", file), (int file), (file))
STALLING(pread, ssize_t, stall_file("pread", file), (int file, void *to, size_t size, off_t at), (file, to, size, at))
STALLING(pwrite, ssize_t, stall_file("pwrite", file), (int file, const void *from, size_t size, off_t at),
         (file, from, size, at))
STALLING(fflush, int, stall_path("fflush", to == stdout ? "stdout" : ""), (FILE *to), (to))
STALLING(mkdir, int, stall_path("mkdir", path), (const char *path, mode_t mode), (path, mode))
STALLING(rename, int, stall_path("rename", from), (const char *from, const char *to), (from, to))
STALLING(MPI_Comm_dup, int, stall("MPI_Comm_dup"), (MPI_Comm comm, MPI_Comm *made), (comm, made))
STALLING(MPI_Comm_free, int, stall("MPI_Comm_free"), (MPI_Comm *comm), (comm))
STALLING(MPI_Finalize, int, stall("MPI_Finalize"), (void), ())
// clang-format on

/* Handlers run in the reverse order of their registration, and Oarlock's comes between these two. */
int MPI_Init_thread(int *count, char ***words, int required, int *provided) {
    stall("MPI_Init_thread");
    on_exit(last_handler, NULL);
    return REAL(MPI_Init_thread)(count, words, required, provided);
}

int MPI_Comm_idup(MPI_Comm comm, MPI_Comm *made, MPI_Request *request) {
    stall("MPI_Comm_idup");
    atexit(first_handler);
    return REAL(MPI_Comm_idup)(comm, made, request);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name,bugprone-macro-parentheses)
