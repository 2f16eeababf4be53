/* Talks to the launcher (mpirun, mpiexec or srun) directly, for the moments when MPI cannot be asked. */
#ifndef OLK_COMM_PROCESS_LAUNCHER_H
#define OLK_COMM_PROCESS_LAUNCHER_H

/* What the launcher tells its tasks through the environment. Without a launcher there is one task, and
 * `launcher` is NULL. */
typedef struct olk_launch {
    const char *launcher;
    int task, tasks;
} olk_launch;
olk_launch olk_launch_find(void);

/* Sends the launcher the finalize message that a hung MPI_Finalize never got to. A launcher counts an exit
 * without that message as a failure, whatever the status. This may block, and the process must end right
 * afterwards. */
void olk_launcher_send_finalize(void);

#endif
