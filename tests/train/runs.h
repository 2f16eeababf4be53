/* Whole runs of the toy on all ranks of a program that starts MPI itself, in a folder of their own. */
#ifndef OLK_TESTS_TRAIN_RUNS_H
#define OLK_TESTS_TRAIN_RUNS_H

#include "oarlock/mpi.h"
#include "tests/train/toy.h"

extern int rank;

/* The first starts MPI and enters a new folder. The second removes that, ends MPI and returns `failures`. */
void runs_begin(void);
int runs_end(int failures);

/* A trainer with the toy's model and data. */
void open_toy(toy *work, const char *out);

void train_and_close(toy *work, olk_run_outcome outcome);
void expect_failure_and_close(toy *work, olk_run_outcome outcome, olk_status kind, const char *text);

/* Looks once all ranks have got here. */
bool exists(const char *path);

/* A run that nothing disturbs, and that writes nothing. */
toy plain_run(void);
void expect_near_plain_run(const toy *work);

#endif
