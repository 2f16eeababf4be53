/* Draws a case's inputs, and compares results within a tolerance that is derived from the op's roundings. */
#include "tests/ops/problem.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* Half a unit in the last place, relative to the value, at most. */
#define F32_ROUNDING 0x1p-24
#define BF16_ROUNDING 0x1p-8
#define TOO_FEW_TO_TELL 3

/* An element may be wrong by `own` times itself plus `shared` times the size of those around it. */
typedef struct error_bound {
    double own, shared, cancelled, scale_limit;
} error_bound;

int complaints;

static array random_array(op_problem *problem, olk_shape shape, double amplitude, double offset) {
    array values = array_new(shape);
    for (int64_t i = 0; i < values.count; i++)
        values.at[i] = round_to(problem->dtype, offset + amplitude * test_random_real(&problem->random));
    return values;
}

double amplitude_of(const operand_spec *operand) {
    return operand->amplitude != 0 ? operand->amplitude : 1;
}

array reference_with(const op_problem *problem, int index, array changed) {
    op_problem moved = *problem;
    moved.unperturbed = problem;
    moved.operands[index] = changed;
    for (int i = 1; i < problem->params->uses; i++)
        moved.operands[i] = moved.operands[0];
    return problem->params->op->reference(&moved);
}

op_problem make_problem(olk_job *job, const op_case *params, olk_dtype dtype, array *expected) {
    op_problem problem = {.params = params, .job = job, .dtype = dtype, .random = 1};
    for (int i = 0; i < MAX_OPERANDS; i++) {
        const operand_spec *operand = &params->operands[i];
        if (operand->present)
            problem.operands[i] =
                random_array(&problem, operand->shape, amplitude_of(operand), operand->offset);
        else if (i < params->uses)
            problem.operands[i] = problem.operands[0];
    }
    if (params->op->prepare)
        params->op->prepare(&problem);
    *expected = reference_with(&problem, 0, problem.operands[0]);
    problem.output_gradient = random_array(&problem, expected->shape, 1, 0);
    if (params->op->is_loss)
        problem.output_gradient.at[0] = -0.625;
    return problem;
}

/* f32 arithmetic: some tens of roundings for functions such as exp, and a sum's error, which grows as the
 * root of its length. No sum here is longer than a row or a column of an operand, or than the indexes. */
static double f32_noise(const op_problem *problem) {
    double longest = (double)problem->indexes.count;
    for (int i = 0; i < MAX_OPERANDS; i++)
        longest = fmax(longest, fmax(array_columns(problem->operands[i]), array_rows(problem->operands[i])));
    return F32_ROUNDING * (32 + 2 * sqrt(longest)) * fmax(1, problem->params->conditioning);
}

/* Intermediate roundings are independent, each with a standard deviation under half of BF16_ROUNDING. This
 * allows five standard deviations. */
static double bf16_noise(int roundings) {
    return 2.5 * BF16_ROUNDING * sqrt(roundings);
}

static error_bound tolerance_for(const op_problem *problem, olk_dtype dtype, int own_roundings,
                                 int inner_roundings) {
    double noise = f32_noise(problem);
    if (dtype == OLK_F32)
        return (error_bound){noise, noise, problem->params->cancelled, problem->scale_limit};
    return (error_bound){noise + own_roundings * BF16_ROUNDING, noise + bf16_noise(inner_roundings),
                         problem->params->cancelled, problem->scale_limit};
}

static double root_mean_square(const double *values, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += isfinite(values[i]) ? values[i] * values[i] : 0;
    return count ? sqrt(sum / (double)count) : 0;
}

static array allowed_errors(array expected, error_bound tolerance) {
    array allowed = array_new(expected.shape);
    int64_t columns = array_columns(expected);
    double overall = fmax(tolerance.cancelled, root_mean_square(expected.at, expected.count));
    for (int64_t first = 0; first < expected.count; first += columns) {
        double around = fmax(overall, root_mean_square(expected.at + first, columns));
        around = tolerance.scale_limit > 0 ? fmin(around, tolerance.scale_limit) : around;
        for (int64_t i = first; i < first + columns; i++)
            allowed.at[i] = tolerance.own * fabs(expected.at[i]) + tolerance.shared * around;
    }
    return allowed;
}

array allowed_f32_errors(const op_problem *problem, array expected) {
    return allowed_errors(expected, tolerance_for(problem, OLK_F32, 0, 0));
}

/* The count is exact, the sum is f32, and the errors of its terms are independent. */
static array allowed_loss_errors(const op_problem *problem, olk_dtype dtype, array loss) {
    array allowed = array_new(loss.shape);
    double sum = fmax(fabs(loss.at[0]), problem->params->cancelled);
    allowed.at[0] = f32_noise(problem) * sum;
    if (dtype == OLK_BF16 && loss.at[1] > 0)
        allowed.at[0] += bf16_noise(problem->params->op->forward_roundings) / 2 * sum / sqrt(loss.at[1]);
    return allowed;
}

static bool is_near(double actual, double expected, double allowed) {
    if (isfinite(expected))
        return fabs(actual - expected) <= allowed;
    return isnan(expected) ? isnan(actual) : actual == expected;
}

/* Compares `actual` with `factor` times `expected`, and describes the first element that is wrong. */
static void compare(const char *what, array actual, array expected, array allowed, double factor) {
    if (!shapes_equal(actual.shape, expected.shape))
        fail_msg("%s has the wrong shape", what);
    int64_t wrong = 0, first = 0;
    for (int64_t i = 0; i < expected.count; i++)
        if (!is_near(actual.at[i] / factor, expected.at[i], allowed.at[i]) && wrong++ == 0)
            first = i;
    if (!wrong)
        return;
    complaints++;
    print_error("%s: %lld of %lld wrong; [%lld, %lld] is %.9g, not within %.3g of %.9g\n", what,
                (long long)wrong, (long long)expected.count, (long long)(first / array_columns(expected)),
                (long long)(first % array_columns(expected)), actual.at[first],
                fabs(factor) * allowed.at[first], factor * expected.at[first]);
}

/* Each rank rounds its term of a partial sum. The terms are about as large as the sums around them; where
 * there are too few of those to tell, as large as the operands. */
static error_bound with_partial_sums(error_bound tolerance, olk_dtype dtype, const arrival *how,
                                     array expected) {
    if (!how->placed || dtype != OLK_BF16)
        return tolerance;
    tolerance.shared = hypot(tolerance.shared, bf16_noise(1));
    if (expected.count <= TOO_FEW_TO_TELL)
        tolerance.cancelled = fmax(tolerance.cancelled, 1);
    return tolerance;
}

void check_outcome(const op_problem *problem, olk_dtype dtype, const arrival *how, const op_outcome *actual,
                   const op_outcome *expected) {
    const op_spec *op = problem->params->op;
    double factor = how->twice ? 2 : 1;
    char what[512];
    snprintf(what, sizeof what, "%s, %s: the output", olk_dtype_name(dtype), how->name);
    error_bound of_output = tolerance_for(problem, dtype, 1, op->forward_roundings);
    array allowed = op->is_loss ? allowed_loss_errors(problem, dtype, expected->output)
                                : allowed_errors(expected->output,
                                                 with_partial_sums(of_output, dtype, how, expected->output));
    if (op->integer_result)
        compare(what, actual->output, expected->output, array_new(allowed.shape), 1);
    else
        compare(what, actual->output, expected->output, allowed, factor);

    if (how->as_loss)
        factor /= problem->output_gradient.at[0];
    /* A gradient is rounded again for each use that adds to it. */
    int inner_roundings = op->backward_roundings + problem->params->uses;
    error_bound tolerance = tolerance_for(problem, dtype, how->twice ? 2 : 1, inner_roundings);
    tolerance.cancelled = fmax(tolerance.cancelled, op->backward_cancelled);
    for (int i = 0; i < MAX_OPERANDS; i++) {
        if (!actual->gradients[i].at)
            continue;
        snprintf(what, sizeof what, "%s, %s: operand %d's gradient", olk_dtype_name(dtype), how->name, i);
        array gradient = expected->gradients[i];
        allowed = allowed_errors(gradient, with_partial_sums(tolerance, dtype, how, gradient));
        compare(what, actual->gradients[i], gradient, allowed, factor);
    }
}

/* Such as "matmul [5,7] [7,3] note". The caller frees it. */
static char *case_name(const op_case *params) {
    char *name = NULL;
    size_t length;
    FILE *text = open_memstream(&name, &length);
    fputs(params->op->name, text);
    for (const operand_spec *operand = params->operands; operand < params->operands + MAX_OPERANDS;
         operand++) {
        if (!operand->present)
            continue;
        fputs(" [", text);
        for (int d = 0; d < operand->shape.dims; d++)
            fprintf(text, "%s%lld", d ? "," : "", (long long)operand->shape.size[d]);
        fputs("]", text);
    }
    fprintf(text, "%s%s", *params->note ? " " : "", params->note);
    fclose(text);
    return name;
}

bool is_simulated(void) {
    return getenv("OARLOCK_SIM_ORDER") != NULL;
}

int run_cases(const char *group, const op_case *const *rows, size_t count, CMUnitTestFunction test,
              CMFixtureFunction teardown) {
    struct CMUnitTest *tests = calloc(count + 1, sizeof *tests);
    if (!tests)
        abort();
    for (size_t i = 0; i < count; i++)
        tests[i] = (struct CMUnitTest){case_name(rows[i]), test, NULL, NULL, (void *)rows[i]};
    int failed = _cmocka_run_group_tests(group, tests, count, NULL, teardown);
    for (size_t i = 0; i < count; i++)
        free((char *)tests[i].name);
    free(tests);
    return failed;
}

int run_each_case(const char *group, case_size largest, CMUnitTestFunction test, CMFixtureFunction teardown) {
    const op_case *rows[MAX_CASES];
    size_t count = 0;
    for (const op_table *const *table = op_tables; *table; table++) {
        assert_true(count + (size_t)(*table)->count <= MAX_CASES);
        for (int i = 0; i < (*table)->count; i++)
            if ((*table)->cases[i].size <= largest)
                rows[count++] = &(*table)->cases[i];
    }
    return run_cases(group, rows, count, test, teardown);
}
