/* Runs the table. Outputs are held against the reference. Gradients take two steps, since finite differences
 * along a direction are sharp only in f32: the f32 gradients are held against them, and then every element of
 * every other run, bf16 too, against those gradients. */
#include "tests/ops/arrival.h"
#include "tests/ops/suites.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Half a unit in the last place, relative to the value, at most. */
#define F32_ROUNDING 0x1p-24
#define BF16_ROUNDING 0x1p-8
/* Up to this many elements in all operands, each has a finite difference of its own. */
#define FEW_ELEMENTS 400

/* An element may be wrong by `own` times itself plus `shared` times the size of those around it. */
typedef struct error_bound {
    double own, shared, cancelled;
} error_bound;

static const arrival direct = {.name = "parameters"};

/* Large cases take only the first FEW_ARRIVALS. */
#define FEW_ARRIVALS 2
static const arrival arrivals[] = {
    {"intermediates used twice", .intermediate = true, .twice = true, .wide_indexes = true},
    {"misaligned", MISALIGNED, .read_first = true},
    {"intermediates", .intermediate = true, .read_first = true, .local = true},
    {"parameters used twice", .twice = true, .read_first = true},
    {"padded columns", PADDED_COLUMNS, .wide_indexes = true},
    {"padded rows of intermediates", PADDED_ROWS, .intermediate = true},
    {"last axes swapped", LAST_AXES_SWAPPED},
    {"first axes of intermediates swapped, used twice", FIRST_AXES_SWAPPED, .intermediate = true,
     .twice = true},
    {"constants", .constant = ~0U, .local = true},
};
static const arrival loss_arrivals[] = {
    {"a loss", .as_loss = true, .local = true},
    {"a loss read first", .as_loss = true, .read_first = true, .intermediate = true},
    {"a sum of losses", .as_loss = true, .twice = true, .local = true},
};

static int complaints;

static array random_array(op_problem *problem, olk_shape shape, double amplitude, double offset) {
    array values = array_new(shape);
    for (int64_t i = 0; i < values.count; i++)
        values.at[i] = round_to(problem->dtype, offset + amplitude * test_random_real(&problem->random));
    return values;
}

static double amplitude_of(const operand_spec *operand) {
    return operand->amplitude != 0 ? operand->amplitude : 1;
}

/* The reference, with `changed` in place of one operand. */
static array reference_with(const op_problem *problem, int index, array changed) {
    op_problem moved = *problem;
    moved.unmoved = problem;
    moved.operands[index] = changed;
    for (int i = 1; i < problem->row->uses; i++)
        moved.operands[i] = moved.operands[0];
    return problem->row->op->reference(&moved);
}

static op_problem make_problem(olk_job *job, const op_case *row, olk_dtype dtype, array *expected) {
    op_problem problem = {.row = row, .job = job, .dtype = dtype, .random = 1};
    for (int i = 0; i < MAX_OPERANDS; i++) {
        const operand_spec *operand = &row->operands[i];
        if (operand->present)
            problem.operands[i] =
                random_array(&problem, operand->shape, amplitude_of(operand), operand->offset);
        else if (i < row->uses)
            problem.operands[i] = problem.operands[0];
    }
    if (row->op->prepare)
        row->op->prepare(&problem);
    *expected = reference_with(&problem, 0, problem.operands[0]);
    problem.output_gradient = random_array(&problem, expected->shape, 1, 0);
    if (row->op->is_loss)
        problem.output_gradient.at[0] = -0.625;
    return problem;
}

/* f32 arithmetic: some tens of roundings for functions such as exp, and a sum's error, which grows as the
 * root of its length. No sum here is longer than a row or a column of an operand, or than the indexes. */
static double f32_noise(const op_problem *problem) {
    double longest = (double)problem->indexes.count;
    for (int i = 0; i < MAX_OPERANDS; i++)
        longest = fmax(longest, fmax(array_width(problem->operands[i]), array_rows(problem->operands[i])));
    return F32_ROUNDING * (32 + 2 * sqrt(longest)) * fmax(1, problem->row->conditioning);
}

/* Roundings on the way are independent, each with a deviation under half of BF16_ROUNDING: this is five. */
static double bf16_noise(int roundings) {
    return 2.5 * BF16_ROUNDING * sqrt(roundings);
}

static error_bound tolerance_for(const op_problem *problem, olk_dtype dtype, int own_roundings,
                                 int inner_roundings) {
    double noise = f32_noise(problem);
    if (dtype == OLK_F32)
        return (error_bound){noise, noise, problem->row->cancelled};
    return (error_bound){noise + own_roundings * BF16_ROUNDING, noise + bf16_noise(inner_roundings),
                         problem->row->cancelled};
}

static double root_mean_square(const double *values, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += values[i] * values[i];
    return count ? sqrt(sum / (double)count) : 0;
}

static array allowed_errors(array expected, error_bound tolerance) {
    array allowed = array_new(expected.shape);
    int64_t width = array_width(expected);
    double overall = fmax(tolerance.cancelled, root_mean_square(expected.at, expected.count));
    for (int64_t first = 0; first < expected.count; first += width) {
        double around = fmax(overall, root_mean_square(expected.at + first, width));
        for (int64_t i = first; i < first + width; i++)
            allowed.at[i] = tolerance.own * fabs(expected.at[i]) + tolerance.shared * around;
    }
    return allowed;
}

/* The count is exact, the sum is f32, and the errors of its terms are independent. */
static array allowed_loss_errors(const op_problem *problem, olk_dtype dtype, array loss) {
    array allowed = array_new(loss.shape);
    double sum = fmax(loss.at[0], problem->row->cancelled);
    allowed.at[0] = f32_noise(problem) * sum;
    if (dtype == OLK_BF16 && loss.at[1] > 0)
        allowed.at[0] += bf16_noise(problem->row->op->forward_roundings) / 2 * sum / sqrt(loss.at[1]);
    return allowed;
}

/* Holds `actual` against `factor` times `expected`, and describes the first element that is wrong. */
static void compare(const char *what, array actual, array expected, array allowed, double factor) {
    if (!shapes_equal(actual.shape, expected.shape))
        fail_msg("%s has the wrong shape", what);
    int64_t wrong = 0, first = 0;
    for (int64_t i = 0; i < expected.count; i++)
        if (!(fabs(actual.at[i] / factor - expected.at[i]) <= allowed.at[i]) && wrong++ == 0)
            first = i;
    if (!wrong)
        return;
    complaints++;
    print_error("%s: %lld of %lld wrong; [%lld, %lld] is %.9g, not within %.3g of %.9g\n", what,
                (long long)wrong, (long long)expected.count, (long long)(first / array_width(expected)),
                (long long)(first % array_width(expected)), actual.at[first],
                fabs(factor) * allowed.at[first], factor * expected.at[first]);
}

static void check_outcome(const op_problem *problem, olk_dtype dtype, const arrival *how,
                          const op_outcome *actual, const op_outcome *expected) {
    const op_spec *op = problem->row->op;
    double factor = how->twice ? 2 : 1;
    char what[160];
    snprintf(what, sizeof what, "%s, %s: the output", olk_dtype_name(dtype), how->name);
    array allowed = op->is_loss ? allowed_loss_errors(problem, dtype, expected->output)
                                : allowed_errors(expected->output,
                                                 tolerance_for(problem, dtype, 1, op->forward_roundings));
    compare(what, actual->output, expected->output, allowed, factor);

    if (how->as_loss)
        factor /= problem->output_gradient.at[0];
    /* A gradient is rounded again for each use that adds to it. */
    int inner_roundings = op->backward_roundings + problem->row->uses;
    error_bound tolerance = tolerance_for(problem, dtype, how->twice ? 2 : 1, inner_roundings);
    tolerance.cancelled = fmax(tolerance.cancelled, op->backward_cancelled);
    for (int i = 0; i < MAX_OPERANDS; i++) {
        if (!actual->gradients[i].at)
            continue;
        snprintf(what, sizeof what, "%s, %s: operand %d's gradient", olk_dtype_name(dtype), how->name, i);
        compare(what, actual->gradients[i], expected->gradients[i],
                allowed_errors(expected->gradients[i], tolerance), factor);
    }
}

/* Holds the gradient along `direction` against a central difference of the reference. */
static bool slope_agrees(const op_problem *problem, int index, array direction, array gradient, array allowed,
                         const char *along) {
    double step = 0x1p-15 * fmin(1, amplitude_of(&problem->row->operands[index]));
    array above = array_copy(problem->operands[index]), below = array_copy(above);
    double claimed = 0, variance = 0, slope = 0, own_error = 0;
    for (int64_t i = 0; i < direction.count; i++) {
        above.at[i] += step * direction.at[i];
        below.at[i] -= step * direction.at[i];
        claimed += gradient.at[i] * direction.at[i];
        variance += allowed.at[i] * direction.at[i] * allowed.at[i] * direction.at[i];
    }
    array high = reference_with(problem, index, above), low = reference_with(problem, index, below);
    for (int64_t i = 0; i < high.count; i++) {
        slope += problem->output_gradient.at[i] * (high.at[i] - low.at[i]) / (2 * step);
        own_error += high.at[i] != low.at[i] ? 4 * DBL_EPSILON * fabs(high.at[i]) / step : 0;
    }
    if (fabs(claimed - slope) <= sqrt(variance) + own_error)
        return true;
    complaints++;
    print_error("f32 on %s values: operand %d's gradient along %s is %.9g, not within %.3g of %.9g\n",
                olk_dtype_name(problem->dtype), index, along, claimed, sqrt(variance) + own_error, slope);
    return false;
}

static bool element_agrees(const op_problem *problem, int index, int64_t element, array gradient,
                           array allowed) {
    char along[48];
    snprintf(along, sizeof along, "element %lld", (long long)element);
    array direction = array_new(gradient.shape);
    direction.at[element] = 1;
    return slope_agrees(problem, index, direction, gradient, allowed, along);
}

static void check_by_differences(op_problem *problem, int index, array gradient) {
    array allowed = allowed_errors(gradient, tolerance_for(problem, OLK_F32, 0, 0));
    int64_t elements = 0;
    for (int i = 0; i < MAX_OPERANDS; i++)
        elements += problem->operands[i].count;
    if (elements <= FEW_ELEMENTS || gradient.count == 0) {
        for (int64_t i = 0; i < gradient.count; i++)
            if (!element_agrees(problem, index, i, gradient, allowed))
                return;
        return;
    }
    /* No component is near zero, so any one element shows if it is wrong by a thousandth of the usual size.
     */
    array direction = array_new(gradient.shape);
    for (int64_t i = 0; i < direction.count; i++) {
        double draw = test_random_real(&problem->random);
        direction.at[i] = (draw + copysign(1, draw)) / 2;
    }
    slope_agrees(problem, index, direction, gradient, allowed, "a random direction");
    int64_t sample =
        problem->dtype == OLK_F32 ? gradient.count - 1 : test_random_below(&problem->random, gradient.count);
    element_agrees(problem, index, sample, gradient, allowed);
}

static op_outcome check_arrival(olk_job *job, const op_problem *problem, const arrival *how,
                                const op_outcome *expected) {
    op_outcome actual = run_op(job, problem, problem->dtype, how);
    check_outcome(problem, problem->dtype, how, &actual, expected);
    return actual;
}

/* Each operand as the only one with no gradient, and as the only one with one. */
static void check_partly_trained(olk_job *job, const op_problem *problem, const op_outcome *expected) {
    for (int i = 0; i < MAX_OPERANDS && problem->row->operands[1].present; i++) {
        if (!problem->row->operands[i].present)
            continue;
        char name[48];
        snprintf(name, sizeof name, "operand %d frozen", i);
        check_arrival(job, problem, &(arrival){name, .frozen = 1U << i}, expected);
        if (problem->row->unused_output)
            continue;
        snprintf(name, sizeof name, "constants but for operand %d", i);
        check_arrival(job, problem, &(arrival){name, .constant = ~(1U << i), .intermediate = true}, expected);
    }
}

static bool same_bits(array a, array b) {
    return !a.at || memcmp(a.at, b.at, (size_t)a.count * sizeof(double)) == 0;
}

static void check_repeats(olk_job *deterministic, const op_problem *problem, const op_outcome *expected) {
    const arrival how = {.name = "deterministic"};
    op_outcome first = check_arrival(deterministic, problem, &how, expected);
    op_outcome second = run_op(deterministic, problem, problem->dtype, &how);
    assert_true(same_bits(first.output, second.output));
    for (int i = 0; i < MAX_OPERANDS; i++)
        assert_true(same_bits(first.gradients[i], second.gradients[i]));
}

static void check_dtype(olk_job *job, olk_job *deterministic, const op_case *row, olk_dtype dtype) {
    array expected_output;
    op_problem problem = make_problem(job, row, dtype, &expected_output);
    op_outcome in_f32 = run_op(job, &problem, OLK_F32, &direct), expected = in_f32;
    expected.output = expected_output;
    check_outcome(&problem, OLK_F32, &direct, &in_f32, &expected);
    for (int i = 0; i < MAX_OPERANDS; i++)
        if (in_f32.gradients[i].at)
            check_by_differences(&problem, i, in_f32.gradients[i]);
    if (complaints)
        return;

    check_repeats(deterministic, &problem, &expected);
    for (int i = 0; i < (row->size == SIZE_SMALL ? COUNT_OF(arrivals) : FEW_ARRIVALS); i++)
        check_arrival(job, &problem, &arrivals[i], &expected);
    for (int i = 0; row->op->is_loss && i < (row->size == SIZE_SMALL ? COUNT_OF(loss_arrivals) : 1); i++)
        check_arrival(job, &problem, &loss_arrivals[i], &expected);
    if (row->size == SIZE_SMALL)
        check_partly_trained(job, &problem, &expected);
}

/* Cases that pass hand their jobs on, which is quicker and leaves garbage in the memory pool. */
static struct {
    olk_job *usual, *deterministic;
    int64_t chunk_bytes;
    bool reusable;
} jobs;

static void test_case(void **state) {
    const op_case *row = *state;
    if (!jobs.reusable || jobs.chunk_bytes != row->chunk_bytes) {
        end_test(NULL);
        olk_job_options options = lone_job_options();
        options.logits_chunk_bytes = jobs.chunk_bytes = row->chunk_bytes;
        jobs.usual = job_for_test(&options);
        options.deterministic = true;
        jobs.deterministic = job_for_test(&options);
    }
    jobs.reusable = false;
    complaints = 0;
    for (olk_dtype dtype = OLK_F32; dtype <= OLK_BF16 && !complaints; dtype++) {
        check_dtype(jobs.usual, jobs.deterministic, row, dtype);
        arena_free();
    }
    if (complaints)
        fail();
    jobs.reusable = true;
}

/* Such as "matmul [5,7] [7,3] note". The caller frees it. */
static char *case_name(const op_case *row) {
    char *name = NULL;
    size_t length;
    FILE *text = open_memstream(&name, &length);
    fputs(row->op->name, text);
    for (const operand_spec *operand = row->operands; operand < row->operands + MAX_OPERANDS; operand++) {
        if (!operand->present)
            continue;
        fputs(" [", text);
        for (int d = 0; d < operand->shape.dims; d++)
            fprintf(text, "%s%lld", d ? "," : "", (long long)operand->shape.size[d]);
        fputs("]", text);
    }
    fprintf(text, "%s%s", *row->note ? " " : "", row->note);
    fclose(text);
    return name;
}

int test_op_table(void) {
    bool simulated = getenv("OARLOCK_SIM_ORDER") != NULL;
    struct CMUnitTest tests[op_case_count];
    size_t count = 0;
    for (const op_case *row = op_cases; row < op_cases + op_case_count; row++)
        if (row->size != SIZE_HUGE || !simulated)
            tests[count++] = (struct CMUnitTest){case_name(row), test_case, NULL, NULL, (void *)row};
    int failed = _cmocka_run_group_tests("op table", tests, count, NULL, end_test);
    for (size_t i = 0; i < count; i++)
        free((char *)tests[i].name);
    return failed;
}
