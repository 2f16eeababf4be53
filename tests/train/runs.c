#include "tests/train/runs.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int rank;
static char folder[] = "/tmp/oarlock-trainer-XXXXXX";

void runs_begin(void) {
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0)
        assert_non_null(mkdtemp(folder));
    MPI_Bcast(folder, sizeof folder, MPI_CHAR, 0, MPI_COMM_WORLD);
    assert_int_equal(chdir(folder), 0);
}

static int remove_entry(const char *name, const struct stat *about, int kind, struct FTW *place) {
    (void)about, (void)kind, (void)place;
    return remove(name);
}

int runs_end(int failures) {
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
        nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    MPI_Finalize();
    return failures;
}

void open_toy(toy *work, const char *out) {
    toy_open(work, NULL, out);
    toy_use_model(work);
    toy_use_data(work);
}

void train_and_close(toy *work, olk_run_outcome outcome) {
    olk_status status = olk_trainer_train(work->trainer);
    if (status != OLK_OK)
        fail_msg("%s", olk_trainer_error(work->trainer)->message);
    assert_int_equal(toy_result(work).outcome, outcome);
    olk_trainer_destroy(work->trainer);
}

void expect_failure_and_close(toy *work, olk_run_outcome outcome, olk_status kind, const char *text) {
    assert_int_equal(olk_trainer_train(work->trainer), kind);
    assert_error(olk_trainer_error(work->trainer), kind, text);
    assert_int_equal(toy_result(work).outcome, outcome);
    assert_int_equal(work->events[OLK_EVENT_FAILURE], 1);
    assert_int_equal(strstr(work->messages, text) != NULL, rank == 0);
    olk_trainer_destroy(work->trainer);
}

bool exists(const char *path) {
    MPI_Barrier(MPI_COMM_WORLD);
    return access(path, F_OK) == 0;
}

toy plain_run(void) {
    toy work;
    open_toy(&work, "");
    train_and_close(&work, OLK_RUN_FINISHED);
    return work;
}

void expect_near_plain_run(const toy *work) {
    toy plain = plain_run();
    for (int i = 0; i < TOY_WEIGHTS; i++)
        assert_near(work->weights[i], plain.weights[i], 1e-5);
}
