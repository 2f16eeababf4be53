/* Runs the table of cases. Outputs are compared with the reference. Gradients take two steps, because a
 * directional finite difference is precise enough only in f32: the f32 gradients are checked against finite
 * differences, and then every element of every other run, bf16 too, against those gradients. */
#include "tests/ops/problem.h"
#include "tests/ops/suites.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* Up to this many elements in all operands, each has a finite difference of its own. */
#define FEW_ELEMENTS 400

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

/* Compares the gradient along `direction` with a central difference of the reference. */
static bool derivative_agrees(const op_problem *problem, int index, array direction, array gradient,
                              array allowed, const char *along) {
    double step = 0x1p-15 * fmin(1, amplitude_of(&problem->params->operands[index]));
    array above = array_copy(problem->operands[index]), below = array_copy(above);
    double claimed = 0, variance = 0, measured = 0, own_error = 0;
    for (int64_t i = 0; i < direction.count; i++) {
        above.at[i] += step * direction.at[i];
        below.at[i] -= step * direction.at[i];
        claimed += gradient.at[i] * direction.at[i];
        variance += allowed.at[i] * direction.at[i] * allowed.at[i] * direction.at[i];
    }
    array high = reference_with(problem, index, above), low = reference_with(problem, index, below);
    for (int64_t i = 0; i < high.count; i++) {
        measured += problem->output_gradient.at[i] * (high.at[i] - low.at[i]) / (2 * step);
        own_error += high.at[i] != low.at[i] ? 4 * DBL_EPSILON * fabs(high.at[i]) / step : 0;
    }
    if (fabs(claimed - measured) <= sqrt(variance) + own_error)
        return true;
    complaints++;
    print_error("f32 on %s values: operand %d's gradient along %s is %.9g, not within %.3g of %.9g\n",
                olk_dtype_name(problem->dtype), index, along, claimed, sqrt(variance) + own_error, measured);
    return false;
}

static bool element_agrees(const op_problem *problem, int index, int64_t element, array gradient,
                           array allowed) {
    char along[48];
    snprintf(along, sizeof along, "element %lld", (long long)element);
    array direction = array_new(gradient.shape);
    direction.at[element] = 1;
    return derivative_agrees(problem, index, direction, gradient, allowed, along);
}

static void check_by_differences(op_problem *problem, int index, array gradient) {
    array allowed = allowed_f32_errors(problem, gradient);
    int64_t elements = 0;
    for (int i = 0; i < MAX_OPERANDS; i++)
        elements += problem->operands[i].count;
    if (elements <= FEW_ELEMENTS || gradient.count == 0) {
        for (int64_t i = 0; i < gradient.count; i++)
            if (!element_agrees(problem, index, i, gradient, allowed))
                return;
        return;
    }
    /* No component is near zero. Any one element therefore shows if it is wrong by a thousandth of the usual
     * size. */
    array direction = array_new(gradient.shape);
    for (int64_t i = 0; i < direction.count; i++) {
        double draw = test_random_real(&problem->random);
        direction.at[i] = (draw + copysign(1, draw)) / 2;
    }
    derivative_agrees(problem, index, direction, gradient, allowed, "a random direction");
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

/* Runs each operand as the only one without a gradient, and as the only one with a gradient. */
static void check_partly_trained(olk_job *job, const op_problem *problem, const op_outcome *expected) {
    for (int i = 0; i < MAX_OPERANDS && problem->params->operands[1].present; i++) {
        if (!problem->params->operands[i].present)
            continue;
        char name[48];
        snprintf(name, sizeof name, "operand %d frozen", i);
        check_arrival(job, problem, &(arrival){name, .frozen = 1U << i}, expected);
        if (problem->params->unused_output)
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

static void check_dtype(olk_job *job, olk_job *deterministic, const op_case *params, olk_dtype dtype) {
    array expected_output;
    op_problem problem = make_problem(job, params, dtype, &expected_output);
    op_outcome in_f32 = run_op(job, &problem, OLK_F32, &direct), expected = in_f32;
    expected.output = expected_output;
    check_outcome(&problem, OLK_F32, &direct, &in_f32, &expected);
    for (int i = 0; i < MAX_OPERANDS; i++)
        if (in_f32.gradients[i].at)
            check_by_differences(&problem, i, in_f32.gradients[i]);
    if (complaints)
        return;

    check_repeats(deterministic, &problem, &expected);
    for (int i = 0; i < (params->size == SIZE_SMALL ? COUNT_OF(arrivals) : FEW_ARRIVALS); i++)
        check_arrival(job, &problem, &arrivals[i], &expected);
    for (int i = 0; params->op->is_loss && i < (params->size == SIZE_SMALL ? COUNT_OF(loss_arrivals) : 1);
         i++)
        check_arrival(job, &problem, &loss_arrivals[i], &expected);
    if (params->size == SIZE_SMALL)
        check_partly_trained(job, &problem, &expected);
}

/* Cases that pass reuse their jobs, which is quicker and leaves garbage in the memory pool. */
static struct {
    olk_job *usual, *deterministic;
    int64_t chunk_bytes;
    bool reusable;
} jobs;

static void test_case(void **state) {
    const op_case *params = *state;
    if (!jobs.reusable || jobs.chunk_bytes != params->chunk_bytes) {
        end_test(NULL);
        olk_job_options options = lone_job_options();
        options.logits_chunk_bytes = jobs.chunk_bytes = params->chunk_bytes;
        jobs.usual = job_for_test(&options);
        options.deterministic = true;
        jobs.deterministic = job_for_test(&options);
    }
    jobs.reusable = false;
    complaints = 0;
    for (olk_dtype dtype = OLK_F32; dtype <= OLK_BF16 && !complaints; dtype++) {
        check_dtype(jobs.usual, jobs.deterministic, params, dtype);
        arena_free();
    }
    if (complaints)
        fail();
    jobs.reusable = true;
}

int test_op_table(void) {
    return run_each_case("op table", is_simulated() ? SIZE_LARGE : SIZE_HUGE, test_case, end_test);
}
