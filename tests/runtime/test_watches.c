/* Checks that the threads which watch a process do not harm a healthy one. */
#include <math.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "comm/timeouts.h"
#include "runtime/core/thread.h"
#include "tests/support/support.h"

static void make_a_call(void) {
    olk_io_end(olk_io_begin("read", "data.txt", -1));
}

static void *make_calls(void *finished) {
    while (!*(atomic_bool *)finished)
        make_a_call();
    return NULL;
}

/* The workers of a Python data loader are forked in this way. */
static void a_forked_child_can_make_file_calls(void **state) {
    (void)state;
    atomic_bool finished = false;
    pthread_t thread;
    assert_int_equal(olk_thread_start(&thread, make_calls, &finished), 0);
    int status = 0;
    for (int i = 0; i < 50 && status == 0; i++) {
        pid_t child = fork();
        if (child == 0) {
            alarm(10);
            make_a_call();
            _exit(0);
        }
        if (child < 0 || waitpid(child, &status, 0) != child)
            status = -1;
    }
    finished = true;
    pthread_join(thread, NULL);
    assert_int_equal(status, 0);
}

/* A rank that has not reached MPI may be at work, whereas one that does not answer at the end is frozen. */
static void with_no_timeout_only_the_end_of_mpi_has_a_limit(void **state) {
    (void)state;
    olk_timeouts usual = olk_timeouts_for(0, 1024), patient = olk_timeouts_for(INFINITY, 1024);
    assert_true(usual.mpi_start == 386 && usual.mpi == 386);
    assert_true(isinf(patient.mpi_start) && patient.mpi == 386);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_forked_child_can_make_file_calls),
                                       cmocka_unit_test(with_no_timeout_only_the_end_of_mpi_has_a_limit)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
