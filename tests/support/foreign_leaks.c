/* Linked into the library in AddressSanitizer builds, to keep other libraries' leaks out of the report.
 *
 * MPI and hwloc leak what they allocate as they start, from modules that they later unload. Naming those in
 * lsan.supp would need full stacks for every allocation, which makes the tests several times slower. */
#include <mpi.h>
#include <sanitizer/lsan_interface.h>

/* MPI's profiling interface lets a program define these. */
int MPI_Init_thread(int *argc, char ***argv, int required, int *provided) {
    __lsan_disable();
    int code = PMPI_Init_thread(argc, argv, required, provided);
    __lsan_enable();
    return code;
}

int MPI_Finalize(void) {
    __lsan_disable();
    int code = PMPI_Finalize();
    __lsan_enable();
    return code;
}

/* Open MPI 4.1 leaks a short string here. */
int MPI_Intercomm_create(MPI_Comm own, int leader, MPI_Comm bridge, int other_leader, int tag,
                         MPI_Comm *made) {
    __lsan_disable();
    int code = PMPI_Intercomm_create(own, leader, bridge, other_leader, tag, made);
    __lsan_enable();
    return code;
}

/* A module that stays loaded keeps what its static variables point to reachable, and its name in a stack. */
__attribute__((visibility("default"))) int dlclose(void *module);
int dlclose(void *module) {
    (void)module;
    return 0;
}
