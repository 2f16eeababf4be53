/* A case's values, and how near to the reference its results must come. */
#ifndef OLK_TESTS_OPS_PROBLEM_H
#define OLK_TESTS_OPS_PROBLEM_H

#include "tests/ops/arrival.h"

/* Counts the results that were wrong, each of which has been described. */
extern int complaints;

/* Draws values that `dtype` holds, and sets `expected` to the reference's output. */
op_problem make_problem(olk_job *job, const op_case *params, olk_dtype dtype, array *expected);
double amplitude_of(const operand_spec *operand);
/* The reference, with `changed` in place of one operand. */
array reference_with(const op_problem *problem, int index, array changed);

array allowed_f32_errors(const op_problem *problem, array expected);
/* Complains of an output or a gradient that is not within the tolerance. */
void check_outcome(const op_problem *problem, olk_dtype dtype, const arrival *how, const op_outcome *actual,
                   const op_outcome *expected);

bool is_simulated(void);

#define MAX_CASES 4096

/* These run a test for each of the given cases, or for each case in the tables up to a size, with the case as
 * its state. They return the number that failed. */
int run_cases(const char *group, const op_case *const *rows, size_t count, CMUnitTestFunction test,
              CMFixtureFunction teardown);
int run_each_case(const char *group, case_size largest, CMUnitTestFunction test, CMFixtureFunction teardown);

#endif
