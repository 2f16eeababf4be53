/* Reads the launcher's environment variables, and sends it PMI's finalize message. */
#include "comm/process/launcher.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "runtime/core/arithmetic.h"

static int number_in_environment(const char *name) {
    const char *text = getenv(name);
    return text ? (int)strtol(text, NULL, 10) : 0;
}

olk_launch olk_launch_find(void) {
    static const struct {
        const char *size, *rank, *name;
    } launchers[] = {
        {"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "Open MPI's mpirun"},
        {"PMI_SIZE", "PMI_RANK", "MPICH's mpiexec, or srun with PMI,"},
        {"SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "srun"},
    };
    for (int i = 0; i < COUNT_OF(launchers); i++) {
        int tasks = number_in_environment(launchers[i].size);
        if (tasks > 0)
            return (olk_launch){.launcher = launchers[i].name,
                                .task = number_in_environment(launchers[i].rank),
                                .tasks = tasks};
    }
    return (olk_launch){.tasks = 1};
}

/* Open MPI and srun --mpi=pmix use PMIx, whose library MPI has loaded. MPICH uses PMI-1, which is lines of
 * text on a socket. Its answer is left unread, because the thread that has hung may be reading too. */
void olk_launcher_send_finalize(void) {
    static const char finalize[] = "cmd=finalize\n";
    void *pmix = dlopen("libpmix.so.2", RTLD_LAZY | RTLD_NOLOAD);
    int (*pmix_finalize)(const void *info, size_t count) = pmix ? dlsym(pmix, "PMIx_Finalize") : NULL;
    int socket = number_in_environment("PMI_FD");
    if (pmix_finalize)
        pmix_finalize(NULL, 0);
    if (socket > 0)
        send(socket, finalize, sizeof finalize - 1, MSG_NOSIGNAL);
}
