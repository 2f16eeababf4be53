/* What takes longer than the timeout, and is no error. */
#include "tests/job/errors/suites.h"

#include <signal.h>
#include <time.h>

#define LONG_SECONDS (1.5 * short_timeout())
#define PIECES 30

static olk_job *create_impatient_job(void) {
    olk_job_options options = test_job_options();
    options.timeout = short_timeout();
    meet();
    return test_job_create(&options);
}

/* Rank 3 waits for rank 2, which waits for rank 0: a chain, but no cycle. */
static void slow_work_is_neither_a_timeout_nor_a_deadlock(void **state) {
    (void)state;
    olk_job *job = create_impatient_job();
    float value = rank == 0 ? 42 : 0;
    olk_tensor *token = olk_tensor_from(job, &value, OLK_F32, OLK_SHAPE(1), OLK_LOCAL);
    for (int i = 0; rank < 2 && i < PIECES; i++) {
        sleep_for(LONG_SECONDS / PIECES);
        rank == 0 ? olk_report_progress(job) : olk_release(olk_gelu(token));
    }
    if (rank >= 2)
        token = olk_receive(job, OLK_F32, OLK_SHAPE(1), OLK_AXIS_WORLD, rank == 2 ? 0 : 2);
    if (rank % 2 == 0)
        olk_send(token, OLK_AXIS_WORLD, rank == 0 ? 2 : 3);
    olk_tensor_read(token, &value, OLK_F32, 1);
    test_job_destroy(job);
    assert_true(value == (rank == 1 ? 0 : 42));
}

static void sync_slowly(int slow_rank) {
    int ticket = olk_io_begin("sync", "results.txt", -1);
    sleep_for(rank == slow_rank ? LONG_SECONDS : 0);
    olk_io_end(ticket);
}

static void a_file_call_is_work_in_a_job_and_between_jobs(void **state) {
    (void)state;
    olk_job *job = create_impatient_job();
    sync_slowly(2);
    test_job_destroy(job);

    sync_slowly(1);
    olk_job_options options = test_job_options();
    options.timeout = short_timeout();
    test_job_destroy(test_job_create(&options));
}

/* The kernel's timers run while the process is stopped. */
static timer_t signal_after(int signal, double seconds) {
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = signal};
    assert_int_equal(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
    int64_t nanoseconds = (int64_t)(1e9 * seconds);
    struct itimerspec when = {.it_value = {nanoseconds / 1000000000, nanoseconds % 1000000000}};
    assert_int_equal(timer_settime(timer, 0, &when, NULL), 0);
    return timer;
}

/* The others are in a vote, and rank 0 outside the library, when a scheduler takes the machine away. */
static void a_job_that_is_suspended_whole_blames_nobody(void **state) {
    (void)state;
    olk_job *job = create_impatient_job();
    meet();
    time_t start = time(NULL);
    timer_t resume = signal_after(SIGCONT, LONG_SECONDS + 0.03 * rank), stop = signal_after(SIGSTOP, 0.05);
    for (int i = 0; rank == 0 && i < 10; i++)
        sleep_for(0.05);
    olk_barrier(job, OLK_AXIS_WORLD);
    test_job_destroy(job);
    assert_true(difftime(time(NULL), start) >= short_timeout());
    timer_delete(stop);
    timer_delete(resume);
}

static void nor_does_one_that_is_suspended_as_it_starts(void **state) {
    (void)state;
    olk_job_options options = test_job_options();
    options.timeout = short_timeout();
    meet();
    timer_t resume = signal_after(SIGCONT, LONG_SECONDS + (rank == 0 ? 0.1 : 0));
    timer_t stop = signal_after(SIGSTOP, 0.1);
    if (rank == 0)
        sleep_for(0.2);
    test_job_destroy(test_job_create(&options));
    timer_delete(stop);
    timer_delete(resume);
}

int test_patience(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(slow_work_is_neither_a_timeout_nor_a_deadlock),
        cmocka_unit_test(a_file_call_is_work_in_a_job_and_between_jobs),
        cmocka_unit_test(a_job_that_is_suspended_whole_blames_nobody),
        cmocka_unit_test(nor_does_one_that_is_suspended_as_it_starts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
