/* Derives each timeout from the job's, and reads the environment variables that override them. */
#include "comm/timeouts.h"

#include <math.h>
#include <stdlib.h>

#include "runtime/core/arithmetic.h"
#include "runtime/core/decimal.h"

#define DEFAULT_TIMEOUT 60.0

/* A busy file server can take minutes over one sync and then recover. */
#define IO_TIMEOUTS 10
#define LEAST_IO_SECONDS 60.0

/* A launcher starts the ranks at different times, and MPI then exchanges every rank's address. */
#define MPI_TIMEOUTS 2
#define MPI_BASE_SECONDS 10.0
#define MPI_SECONDS_A_RANK 0.25

/* NCCL has been seen to take a minute on one host, and several on thousands of GPUs. */
#define LEAST_CONNECT_SECONDS 600.0

enum {
    IO,
    MPI,
    CONNECT
};
static const char *const variables[] = {"OARLOCK_IO_TIMEOUT", "OARLOCK_MPI_TIMEOUT",
                                        "OARLOCK_CONNECT_TIMEOUT"};

/* Leaves `seconds` unchanged if the variable is unset or invalid. */
static olk_status read_seconds(const char *variable, double *seconds, olk_error *error) {
    const char *text = getenv(variable);
    if (!text || !*text)
        return OLK_OK;
    char *end;
    double given = olk_read_decimal(text, &end);
    if (*end || !(given > 0))
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "%s is \"%.40s\", but must be a number of seconds above 0", variable, text);
    *seconds = given;
    return OLK_OK;
}

static double mpi_seconds(double timeout, int ranks) {
    return MPI_BASE_SECONDS + MPI_TIMEOUTS * timeout + floor(MPI_SECONDS_A_RANK * ranks);
}

olk_timeouts olk_timeouts_for(double timeout, int ranks) {
    double silence = timeout > 0 ? timeout : DEFAULT_TIMEOUT;
    double heartbeat = isinf(silence) ? DEFAULT_TIMEOUT : silence;
    olk_timeouts timeouts = {.silence = silence,
                             .heartbeat = heartbeat,
                             .io = fmax(IO_TIMEOUTS * silence, LEAST_IO_SECONDS),
                             .mpi_start = mpi_seconds(silence, ranks),
                             .mpi = mpi_seconds(heartbeat, ranks),
                             .connect = fmax(silence, LEAST_CONNECT_SECONDS)};
    read_seconds(variables[IO], &timeouts.io, NULL);
    read_seconds(variables[MPI], &timeouts.mpi_start, NULL);
    read_seconds(variables[MPI], &timeouts.mpi, NULL);
    read_seconds(variables[CONNECT], &timeouts.connect, NULL);
    return timeouts;
}

olk_status olk_timeouts_check(olk_error *error) {
    olk_status status = OLK_OK;
    for (int i = 0; i < COUNT_OF(variables) && status == OLK_OK; i++)
        status = read_seconds(variables[i], &(double){0}, error);
    return status;
}
