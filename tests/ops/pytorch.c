/* Compares outputs and gradients with PyTorch's, which the scripts in pytorch/ have recorded. */
#include "tests/ops/problem.h"
#include "tests/ops/suites.h"

#include <string.h>

static olk_job *job;

static array array_of(olk_shape shape, const double *values) {
    if (!values)
        return (array){0};
    array copy = array_new(shape);
    memcpy(copy.at, values, (size_t)copy.count * sizeof *values);
    return copy;
}

static void test_case(void **state) {
    const pytorch_case *known = *state; /* which starts with its op_case */
    if (!job || olk_job_status(job) != OLK_OK) {
        end_test(NULL);
        job = job_for_test(NULL);
    }
    op_problem problem = {.params = &known->params,
                          .job = job,
                          .indexes = array_of(known->index_shape, known->indexes),
                          .output_gradient = array_of(known->output_shape, known->output_gradient),
                          .scale_limit = 4};
    op_outcome expected = {.output = array_of(known->output_shape, known->output)};
    for (int i = 0; i < MAX_OPERANDS; i++) {
        problem.operands[i] = array_of(known->params.operands[i].shape, known->operands[i]);
        expected.gradients[i] = array_of(known->params.operands[i].shape, known->gradients[i]);
    }
    complaints = 0;
    const arrival how = {.name = "against PyTorch"};
    for (problem.dtype = OLK_F32; problem.dtype <= OLK_BF16; problem.dtype++) {
        op_outcome actual = run_op(job, &problem, problem.dtype, &how);
        check_outcome(&problem, problem.dtype, &how, &actual, &expected);
    }
    assert_int_equal(complaints, 0);
}

int test_against_pytorch(void) {
    const op_case *rows[MAX_CASES];
    size_t count = 0;
    for (const pytorch_table *const *table = pytorch_tables; *table; table++) {
        assert_true(count + (size_t)(*table)->count <= MAX_CASES);
        for (int i = 0; i < (*table)->count; i++)
            rows[count++] = &(*table)->cases[i].params;
    }
    return run_cases("PyTorch", rows, count, test_case, end_test);
}
