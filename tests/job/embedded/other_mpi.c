/* This program is built with a different MPI from the library's. Every way of creating a job must refuse it,
 * and not crash. */
#include <stdio.h>
#include <string.h>

#include "oarlock/mpi.h"

static bool was_refused(const olk_job *job, const olk_error *error) {
    puts(job ? "there is a job" : error->message);
    return !job && error->kind == OLK_ERROR_UNSUPPORTED && strstr(error->message, "build both with one MPI");
}

int main(void) {
    olk_error error;
    int refusals = was_refused(olk_job_create_on(MPI_COMM_WORLD, NULL, &error), &error);
    refusals += was_refused(olk_job_create_on_fortran(0, NULL, &error), &error);
    refusals += was_refused(olk_job_create(NULL, &error), &error);
    /* A call of its own keeps the program's MPI among the libraries that it links. */
    int initialized;
    MPI_Initialized(&initialized);
    return refusals == 3 && !initialized ? 0 : 1;
}
