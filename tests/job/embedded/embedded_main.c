/* Runs the tests of embedded jobs, as a program that has its own MPI. */
#include <string.h>

#include "tests/job/embedded/embedded.h"

int main(int argc, char **argv) {
    bool single_thread = argc > 1 && strcmp(argv[1], "--single-thread") == 0;
    if (argc > 1 && !single_thread)
        cmocka_set_test_filter(argv[1]);
    int failures = run_before_mpi(), provided;
    MPI_Init_thread(&argc, &argv, single_thread ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, &provided);
    if (single_thread)
        failures += run_without_threads();
    else
        failures += run_process_state() || run_starting() || run_side_by_side() || run_independent_ranks() ||
                    run_finalizing();
    int finalized;
    MPI_Finalized(&finalized);
    if (!finalized)
        MPI_Finalize();
    return failures != 0;
}
