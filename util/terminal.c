/* A rank's own descriptors say nothing about the user. Open MPI and MPICH give it a pipe for standard error
 * even at a terminal, and Open MPI a pseudo-terminal for standard output even when that goes to a file. Both
 * copy those to the launcher's own streams, so these are the ones to look at, through /proc. */
#include "util/terminal.h"

#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/core/arithmetic.h"
#include "runtime/fs/path.h"

static int columns_of(int descriptor) {
    struct winsize size;
    if (!isatty(descriptor))
        return 0;
    return ioctl(descriptor, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col
                                                                        : USUAL_TERMINAL_COLUMNS;
}

typedef struct process {
    pid_t id, parent;
    char name[64];
    struct stat stderr_file;
} process;

typedef struct stream_path {
    char text[48];
} stream_path;

static stream_path path_of(const process *owner, int stream) {
    stream_path path;
    snprintf(path.text, sizeof path.text, "/proc/%d/fd/%d", (int)owner->id, stream);
    return path;
}

static bool inspect(pid_t id, process *found) {
    char path[48], line[128];
    *found = (process){.id = id};
    snprintf(path, sizeof path, "/proc/%d/status", (int)id);
    FILE *status = fopen(path, "re");
    if (!status)
        return false;
    while (fgets(line, sizeof line, status))
        if (sscanf(line, "Name: %63s", found->name) != 1 && strncmp(line, "PPid:", 5) == 0)
            found->parent = (pid_t)strtol(line + 5, NULL, 10);
    fclose(status);
    return stat(path_of(found, STDERR_FILENO).text, &found->stderr_file) == 0;
}

/* By prefix, for the likes of mpirun.openmpi and mpiexec.hydra. */
static bool is_launcher(const process *candidate) {
    static const char *const names[] = {"mpirun", "mpiexec", "orterun", "prterun"};
    for (int i = 0; i < COUNT_OF(names); i++)
        if (strncmp(candidate->name, names[i], strlen(names[i])) == 0)
            return true;
    return false;
}

/* Between us and the launcher may stand MPICH's proxy, and wrappers that share our pipe. Anything else, such
 * as a shell that made the pipe for `tee` or a daemon on another host, ends the search. */
static bool find_launcher(process *ancestor) {
    struct stat ours;
    if (fstat(STDERR_FILENO, &ours) != 0 || !S_ISFIFO(ours.st_mode))
        return false;
    for (pid_t id = getppid(); inspect(id, ancestor); id = ancestor->parent) {
        if (is_launcher(ancestor))
            return true;
        bool shares_pipe = olk_is_same_file(&ancestor->stderr_file, &ours);
        if (!shares_pipe && strcmp(ancestor->name, "hydra_pmi_proxy") != 0)
            break;
    }
    return false;
}

static int launcher_columns(const process *launcher, int stream) {
    stream_path path = path_of(launcher, stream);
    struct stat file;
    if (stat(path.text, &file) != 0 || !S_ISCHR(file.st_mode))
        return 0;
    int descriptor = open(path.text, O_WRONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0)
        return 0;
    int columns = columns_of(descriptor);
    close(descriptor);
    return columns;
}

int terminal_columns(void) {
    const char *kind = getenv("TERM");
    if (kind && strcmp(kind, "dumb") == 0)
        return 0;
    process launcher;
    return find_launcher(&launcher) ? launcher_columns(&launcher, STDERR_FILENO) : columns_of(STDERR_FILENO);
}

/* srun, or a launcher on another host. */
static bool has_unseen_launcher(void) {
    return getenv("SLURM_STEP_ID") || getenv("PMI_RANK") || getenv("OMPI_COMM_WORLD_RANK");
}

bool terminal_may_show_results(void) {
    struct stat ours;
    process launcher;
    if (fstat(STDOUT_FILENO, &ours) == 0 && S_ISREG(ours.st_mode))
        return false;
    if (find_launcher(&launcher))
        return launcher_columns(&launcher, STDOUT_FILENO) > 0;
    return isatty(STDOUT_FILENO) || has_unseen_launcher();
}

bool terminal_is_redirected_to(const struct stat *file) {
    static _Thread_local struct stat ends[4];
    static _Thread_local int count = -1;
    if (count < 0) {
        process launcher;
        bool has_launcher = find_launcher(&launcher);
        count = 0;
        for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++) {
            if (fstat(stream, &ends[count]) == 0)
                count++;
            if (has_launcher && stat(path_of(&launcher, stream).text, &ends[count]) == 0)
                count++;
        }
    }
    for (int i = 0; i < count; i++)
        if (olk_is_same_file(&ends[i], file))
            return true;
    return false;
}
