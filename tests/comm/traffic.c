/* Preloaded into a rank of the command, this counts the rank's MPI messages. As MPI ends, it appends them to
 * the file TRAFFIC as a line of JSON. */
#include <dlfcn.h>
#include <mpi.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "comm/monitor/state.h"
#include "oarlock.h"

#define MOST_RANKS 1024

#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

static _Thread_local bool is_jobs_thread;
static long messages;                /* that the job's thread has sent or received */
static long bytes_sent;              /* by that thread */
static atomic_long monitor_messages; /* except deadlock probes, which only a wait of over a second starts */
static atomic_bool is_peer[MOST_RANKS];
static double began;

static struct { long step_messages, peers, export_bytes; } seen;

__attribute__((constructor)) static void note_thread(void) {
    is_jobs_thread = true;
}

static void note_message(MPI_Comm comm, int peer) {
    MPI_Group group, world;
    int world_rank;
    MPI_Comm_group(comm, &group);
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_translate_ranks(group, 1, &peer, world, &world_rank);
    MPI_Group_free(&group);
    MPI_Group_free(&world);
    is_peer[world_rank % MOST_RANKS] = true;
    if (is_jobs_thread)
        messages++;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
/* This is the library's only kind of send, since no other can be drained. All of its counts are in bytes. */
int MPI_Issend(const void *data, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm,
               MPI_Request *request) {
    note_message(comm, to);
    if (is_jobs_thread)
        bytes_sent += count;
    else if (count > 0 && ((const olk_message *)data)->kind != OLK_MESSAGE_DEADLOCK_PROBE)
        monitor_messages++;
    return PMPI_Issend(data, count, type, to, tag, comm, request);
}

int MPI_Irecv(void *data, int count, MPI_Datatype type, int from, int tag, MPI_Comm comm,
              MPI_Request *request) {
    if (from != MPI_ANY_SOURCE)
        note_message(comm, from);
    return PMPI_Irecv(data, count, type, from, tag, comm, request);
}

int MPI_Init_thread(int *argc, char ***argv, int required, int *provided) {
    int code = PMPI_Init_thread(argc, argv, required, provided);
    began = MPI_Wtime();
    return code;
}

int MPI_Finalize(void) {
    FILE *file = fopen(getenv("TRAFFIC"), "ae");
    if (file) {
        fprintf(file,
                "{\"step_messages\": %ld, \"peers\": %ld, \"export_bytes\": %ld, "
                "\"monitor_messages\": %ld, \"seconds\": %.3f, \"open_files\": %ld}\n",
                seen.step_messages, seen.peers, seen.export_bytes, (long)monitor_messages,
                MPI_Wtime() - began, sysconf(_SC_OPEN_MAX));
        fclose(file);
    }
    return PMPI_Finalize();
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

/* One iteration of the training loop runs from the end of one step to the end of the next. The last one's
 * count is kept. */
olk_status olk_optimizer_step_at(OLK_SITE, olk_optimizer *optimizer) {
    olk_status status = REAL(olk_optimizer_step_at)(file, line, optimizer);
    seen.step_messages = messages;
    messages = 0;
    return status;
}

/* The peers are those of start-up, the steps and the checkpoints. */
olk_status olk_lm_save_keeping_at(OLK_SITE, olk_lm *lm, const char *folder, olk_dtype dtype,
                                  const char *kept_name) {
    for (int rank = 0; rank < MOST_RANKS; rank++)
        seen.peers += is_peer[rank];
    bytes_sent = 0;
    olk_status status = REAL(olk_lm_save_keeping_at)(file, line, lm, folder, dtype, kept_name);
    seen.export_bytes = bytes_sent;
    return status;
}
