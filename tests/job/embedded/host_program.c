/* The MPI calls that the embedding program makes for itself. */
#include "tests/job/embedded/embedded.h"

int world_rank(void) {
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    return rank;
}

MPI_Comm split_world(void) {
    MPI_Comm half;
    MPI_Comm_split(MPI_COMM_WORLD, world_rank() % 2, -world_rank(), &half);
    return half;
}

olk_job *embedded_job_on(MPI_Comm comm, const olk_job_options *options) {
    olk_job_options defaults = test_job_options();
    olk_error error;
    olk_job *job = olk_job_create_on(comm, options ? options : &defaults, &error);
    if (!job)
        fail_msg("no job: %s", error.message);
    return job;
}
