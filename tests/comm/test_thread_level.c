/* Checks the error for an MPI that grants less than the MPI_THREAD_MULTIPLE that Oarlock asks for. */
#include <mpi.h>
#include <string.h>

#include "tests/support/support.h"

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
__attribute__((visibility("default"))) int MPI_Init_thread(int *argc, char ***argv, int required,
                                                           int *provided) {
    assert_int_equal(required, MPI_THREAD_MULTIPLE);
    return PMPI_Init_thread(argc, argv, MPI_THREAD_SERIALIZED, provided);
}

static void assert_names_the_remedies(const olk_error *error) {
    assert_error(error, OLK_ERROR_UNSUPPORTED, "grants only MPI_THREAD_SERIALIZED");
    assert_error(error, OLK_ERROR_UNSUPPORTED, "MV2_ENABLE_AFFINITY=0");
    assert_error(error, OLK_ERROR_UNSUPPORTED, "MPICH_MAX_THREAD_SAFETY=multiple");
    assert_null(strstr(error->message, "MPI_Init_thread"));
}

/* The second call finds MPI running already. */
static void the_user_is_not_told_to_do_what_oarlock_did(void **state) {
    (void)state;
    olk_error error;
    assert_int_equal(olk_world_start(NULL, NULL, &error), OLK_ERROR_UNSUPPORTED);
    assert_names_the_remedies(&error);
    assert_null(olk_job_create(NULL, &error));
    assert_names_the_remedies(&error);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_user_is_not_told_to_do_what_oarlock_did)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
