/* test_fatal SCENARIO is one rank of a job that meets a fatal error; fatal.sh runs and judges it.
 *
 * A rank that is given the error checks it, prints it as the library would, and then sticks outside the
 * library, which must end it. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/job/errors/harness.h"

static olk_job_options impatient_options(void) {
    olk_job_options options = test_job_options();
    options.timeout = short_timeout();
    options.grace = short_timeout() / 2;
    return options;
}

static olk_job *create_job(void) {
    olk_job_options options = impatient_options();
    meet();
    return test_job_create(&options);
}

static _Noreturn void stick(void) {
    for (;;)
        pause();
}

static void report(const olk_error *error) {
    assert_true(error->fatal);
    char text[OLK_ERROR_TEXT_SIZE];
    olk_error_format(error, text, sizeof text);
    fprintf(stderr, "oarlock: %s\nchecked\n", text);
}

/* After a fatal error no call may wait. */
static void leave(olk_job *job, olk_status kind, const char *text, int culprit) {
    olk_error error;
    assert_int_equal(olk_recover(job, NULL), kind);
    assert_int_equal(olk_job_destroy(job, &error), kind);
    assert_error(&error, kind, text);
    assert_int_equal(error.rank, culprit);
    char host[sizeof error.host] = "";
    gethostname(host, sizeof host - 1);
    assert_string_equal(error.host, host);
    report(&error);
}

static olk_status read_a_sum(olk_job *job) {
    float sum;
    olk_tensor *values = olk_zeros(job, OLK_F32, OLK_SHAPE(1));
    return olk_tensor_read(olk_all_reduce(values, OLK_AXIS_WORLD, OLK_SUM), &sum, OLK_F32, 1);
}

static void one_falls_silent(void) {
    olk_job *job = create_job();
    char last_call[128];
    snprintf(last_call, sizeof last_call, "its last call, olk_gelu at %s:%d", __FILE__, __LINE__ + 1);
    olk_gelu(olk_zeros(job, OLK_F32, OLK_SHAPE(1)));
    if (rank == 1)
        stick();
    assert_int_equal(read_a_sum(job), OLK_ERROR_TIMEOUT);
    assert_error(olk_job_error(job), OLK_ERROR_TIMEOUT, "waits in olk_");
    leave(job, OLK_ERROR_TIMEOUT, last_call, 1);
}

static void one_is_stopped(int stopped) {
    olk_job *job = create_job();
    /* Time for a first heartbeat, which says where the rank is. */
    sleep_for(0.1);
    if (rank == stopped) {
        raise(SIGSTOP);
        stick();
    }
    assert_int_equal(read_a_sum(job), OLK_ERROR_RANK_LOST);
    leave(job, OLK_ERROR_RANK_LOST, "no heartbeat", stopped);
}

static void one_leaves_while_the_others_recover(void) {
    olk_job *job = create_job();
    raise_own_error(job);
    if (rank == 1) {
        olk_error error;
        assert_int_equal(olk_job_destroy(job, &error), OLK_ERROR_MISMATCH);
        report(&error);
        return;
    }
    assert_int_equal(olk_recover(job, NULL), OLK_ERROR_MISMATCH);
    leave(job, OLK_ERROR_MISMATCH, "leaving the job while others try to recover", 1);
}

/* There is no job, and so nothing to end the processes: they are left to exit, as any caller would. */
static int one_never_creates_the_job(void) {
    olk_job_options options = impatient_options();
    olk_error error;
    if (rank == 1) {
        raise(SIGSTOP);
        _exit(1); /* MPI_Finalize would wait for the others, until the launcher ended this rank */
    }
    assert_null(olk_job_create(&options, &error));
    assert_error(&error, OLK_ERROR_TIMEOUT, "not called olk_job_create");
    report(&error);
    return 1;
}

int main(int argc, char **argv) {
    harness_start();
    const char *scenario = argc == 2 ? argv[1] : "";
    if (strcmp(scenario, "absent") == 0)
        return one_never_creates_the_job();
    if (strcmp(scenario, "silent") == 0)
        one_falls_silent();
    else if (strcmp(scenario, "stopped_0") == 0)
        one_is_stopped(0);
    else if (strcmp(scenario, "stopped_1") == 0)
        one_is_stopped(1);
    else if (strcmp(scenario, "split") == 0)
        one_leaves_while_the_others_recover();
    else
        fail_msg("there is no scenario named '%s'", scenario);
    stick();
}
