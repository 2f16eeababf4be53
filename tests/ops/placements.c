/* test_op_placements TENSOR_PARALLEL DRAWS [PATTERN] runs the table of cases with sharded and partial
 * operands.
 *
 * Each small case gets DRAWS seeded draws of its operands' placements, and a large case gets one. If DRAWS is
 * 0, every third small case gets one. From EVERY_PLACEMENT_FROM draws on, each operand also takes each of its
 * placements in turn. Ranks beyond TENSOR_PARALLEL form a data-parallel axis, which shards operands too.
 *
 * Outputs are compared with the reference. Gradients are compared with those of one cpu rank in f32, which
 * table.c checks against finite differences. */
#include "tests/ops/problem.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    EVERY_PLACEMENT_FROM = 4,
    INDEXES = MAX_OPERANDS, /* the last of an op's inputs */
    INPUTS,
    MAX_CHOICES = 2 + 3 * OLK_MAX_DIMS
};

static int tensor_ranks, draws, results_checked, refusals_checked;
static olk_job *job, *alone;

typedef struct placement_choices {
    olk_sharding at[MAX_CHOICES];
    int count;
} placement_choices;

/* The choices are replicated, partial, and sharded along each dimension in three units: 1, the smallest
 * larger divisor, and the dimension's size. */
static placement_choices choices_for(olk_shape shape, bool may_be_partial) {
    placement_choices choices = {.count = 1};
    if (may_be_partial)
        choices.at[choices.count++] = OLK_PLACED(OLK_PARTIAL);
    for (int dim = 0; dim < shape.dims; dim++) {
        int64_t size = shape.size[dim], unit = 2;
        while (size % unit != 0 && unit < size)
            unit++;
        choices.at[choices.count++] = OLK_CUT(dim);
        if (unit < size)
            choices.at[choices.count++] = OLK_CUT_IN(dim, unit);
        if (size > 1)
            choices.at[choices.count++] = OLK_CUT_IN(dim, size);
    }
    return choices;
}

static bool has_input(const op_problem *problem, int input) {
    return input == INDEXES ? problem->indexes.at != NULL : problem->params->operands[input].present;
}

static array input_values(const op_problem *problem, int input) {
    return input == INDEXES ? problem->indexes : problem->operands[input];
}

static tensor_placement *placement_of(op_placements *placements, int input) {
    return input == INDEXES ? &placements->indexes : &placements->operands[input];
}

/* Whether a dimension, counted from the last, is of size 1 here and another size in some other input. */
static bool is_broadcast(const op_problem *problem, int input, int from_last) {
    olk_shape own = input_values(problem, input).shape;
    for (int other = 0; other < INPUTS && own.size[own.dims - from_last] == 1; other++) {
        olk_shape shape = input_values(problem, other).shape;
        if (has_input(problem, other) && shape.dims >= from_last && shape.size[shape.dims - from_last] != 1)
            return true;
    }
    return false;
}

/* Returns the letter of an input's dimension, or 0 if the op needs that dimension in full. */
static char letter_of(const op_problem *problem, int input, int dim) {
    const op_spec *op = problem->params->op;
    const char *letters = input == INDEXES ? op->index_letters : op->letters[input];
    letters = letters ? letters : "abcdef";
    int dims = input_values(problem, input).shape.dims;
    if (op->gathers_axis && dim == (problem->params->axis + dims) % dims)
        return 0;
    if (op->broadcasts && is_broadcast(problem, input, dims - dim))
        return 0;
    char letter = letters[(int)strlen(letters) - dims + dim];
    return letter == '_' ? 0 : letter;
}

typedef struct sharded_letter {
    char letter; /* 0 for none */
    int64_t units;
} sharded_letter;

/* If both mesh axes shard one letter, the data-parallel axis keeps it. */
static sharded_letter sharded_letter_of(const op_problem *problem, op_placements *placements, int input,
                                        olk_axis axis, char taken) {
    olk_sharding sharding = placement_of(placements, input)->along[axis];
    if (sharding.placement != OLK_SHARDED || letter_of(problem, input, sharding.dim) == taken)
        return (sharded_letter){0};
    return (sharded_letter){letter_of(problem, input, sharding.dim),
                            input_values(problem, input).shape.size[sharding.dim] / sharding.unit};
}

/* Only attention has a letter with two sizes: with GQA, the query heads may divide into a number of units
 * that the KV heads do not. */
static bool all_can_follow(const op_problem *problem, sharded_letter sharded) {
    for (int input = 0; input < INPUTS; input++) {
        olk_shape shape = input_values(problem, input).shape;
        for (int dim = 0; has_input(problem, input) && dim < shape.dims; dim++) {
            int64_t size = shape.size[dim];
            bool divides =
                size == 0 || sharded.units == 0 ? size == sharded.units : size % sharded.units == 0;
            if (letter_of(problem, input, dim) == sharded.letter && !divides)
                return false;
        }
    }
    return true;
}

static bool must_be_refused(const op_problem *problem, op_placements *placements) {
    const op_spec *op = problem->params->op;
    sharded_letter leading = {0};
    for (olk_axis axis = 0; axis < PLACED_AXES && op->refuses_mismatched_shardings; axis++) {
        char taken = leading.letter;
        leading = op->weight_decides_sharding ? sharded_letter_of(problem, placements, 1, axis, taken)
                                              : (sharded_letter){0};
        if (leading.letter)
            continue;
        for (int input = 0; input < INPUTS; input++) {
            sharded_letter sharded = sharded_letter_of(problem, placements, input, axis, taken);
            if (!leading.letter)
                leading = sharded;
            else if (sharded.letter && (sharded.letter != leading.letter || sharded.units != leading.units))
                return true;
        }
        if (leading.letter && !all_can_follow(problem, leading))
            return true;
    }
    return false;
}

static void describe_sharding(FILE *text, olk_sharding sharding) {
    if (sharding.placement == OLK_SHARDED)
        fprintf(text, "sharded on %d in %lld", sharding.dim, (long long)sharding.unit);
    else
        fputs(sharding.placement == OLK_PARTIAL ? "partial" : "replicated", text);
}

/* Returns a text such as "(replicated, sharded on 1 in 2) (replicated, partial) misaligned", which lasts
 * until the next call. */
static const char *describe(const op_problem *problem, op_placements *placements, const char *way) {
    static char name[400];
    FILE *text = fmemopen(name, sizeof name, "w");
    for (int input = 0; input < INPUTS; input++) {
        for (olk_axis axis = 0; axis < PLACED_AXES && has_input(problem, input); axis++) {
            fputs(axis == 0 ? "(" : ", ", text);
            describe_sharding(text, placement_of(placements, input)->along[axis]);
            fputs(axis == 0 ? "" : ") ", text);
        }
    }
    fputs(way, text);
    fclose(text);
    return name;
}

static int placements_in(const char *message) {
    const char *const words[] = {" is sharded", " is replicated", " is partial"};
    int count = 0;
    for (int i = 0; i < COUNT_OF(words); i++)
        for (const char *at = message; (at = strstr(at, words[i])); at++)
            count++;
    return count;
}

/* This runs on meta, where an error needs no recovery. */
static void check_refused(const op_problem *problem, op_placements *placements) {
    olk_job_options options = OLK_JOB_OPTIONS_INIT;
    options.device = OLK_DEVICE_META;
    options.tensor_ranks = tensor_ranks;
    options.meta_rank = olk_job_rank(job, OLK_AXIS_WORLD);
    options.meta_ranks = olk_job_ranks(job, OLK_AXIS_WORLD);
    op_inputs in = {.params = problem->params, .job = test_job_create(&options)};
    for (int input = 0; input < INPUTS; input++) {
        if (!has_input(problem, input))
            continue;
        array values = input_values(problem, input);
        olk_tensor *tensor =
            array_upload(in.job, values, input == INDEXES ? OLK_I32 : OLK_F32, OLK_REPLICATED);
        tensor = redistribute_to(in.job, tensor, values, *placement_of(placements, input));
        if (input == INDEXES)
            in.indexes = tensor;
        else
            in.operands[input] = tensor;
    }
    for (int i = 1; i < problem->params->uses; i++)
        in.operands[i] = in.operands[0];
    assert_job_ok(in.job);
    bool failed = olk_tensor_failed(problem->params->op->call(&in));
    olk_error error = {0};
    olk_job_destroy(in.job, &error);
    if (!failed || error.kind != OLK_ERROR_PLACEMENT || placements_in(error.message) != 2) {
        print_error("%s: not refused with both placements: \"%s\"\n", describe(problem, placements, ""),
                    error.message);
        complaints++;
    }
    refusals_checked++;
}

static const arrival ways[] = {
    {"parameters"},
    {"parameters used twice", .twice = true, .read_first = true, .wide_indexes = true},
    {"intermediates", .intermediate = true, .read_first = true},
    {"misaligned", MISALIGNED},
    {"padded columns of intermediates", PADDED_COLUMNS, .intermediate = true},
    {"first axes swapped", FIRST_AXES_SWAPPED},
    {"first operand frozen", .frozen = 1},
    {"constants but for the first operand", .constant = ~1U},
};

/* A case in one dtype. Every rank draws the same from `problem.random`. */
typedef struct case_run {
    op_problem problem;
    op_outcome expected;
} case_run;

static int draw_below(case_run *test, int bound) {
    return (int)test_random_below(&test->problem.random, bound);
}

static olk_sharding draw_placement(case_run *test, olk_shape shape, bool may_be_partial) {
    placement_choices choices = choices_for(shape, may_be_partial);
    return choices.at[draw_below(test, choices.count)];
}

static void check_placements(case_run *test, op_placements *placements) {
    const op_problem *problem = &test->problem;
    if (must_be_refused(problem, placements)) {
        check_refused(problem, placements);
        return;
    }
    arrival how = ways[draw_below(test, COUNT_OF(ways))];
    how.as_loss = problem->params->op->is_loss && draw_below(test, 2);
    how.placed = placements;
    how.name = describe(problem, placements, how.name);
    placements->parameters_are_sharded = how.storage == DENSE && draw_below(test, 4) > 0;
    placements->output_gradient = draw_placement(test, test->expected.output.shape, /*may_be_partial=*/true);
    op_outcome actual = run_op(job, problem, problem->dtype, &how);
    check_outcome(problem, problem->dtype, &how, &actual, &test->expected);
    results_checked++;
}

static op_placements draw_placements(case_run *test) {
    op_placements placements = {0};
    for (int input = 0; input < INPUTS; input++) {
        if (!has_input(&test->problem, input))
            continue;
        olk_shape shape = input_values(&test->problem, input).shape;
        olk_sharding *along = placement_of(&placements, input)->along;
        along[OLK_AXIS_TENSOR] = draw_placement(test, shape, input != INDEXES);
        if (olk_job_ranks(job, OLK_AXIS_DATA) == 1)
            continue;
        olk_sharding data = draw_placement(test, shape, /*may_be_partial=*/false);
        if (along[OLK_AXIS_TENSOR].placement != OLK_SHARDED || along[OLK_AXIS_TENSOR].dim != data.dim)
            along[OLK_AXIS_DATA] = data;
    }
    return placements;
}

/* Some ops refuse most draws. This goes on until `count` were accepted. */
static void check_drawn_placements(case_run *test, int count) {
    for (int goal = results_checked + count; results_checked < goal;) {
        op_placements placements = draw_placements(test);
        check_placements(test, &placements);
    }
}

/* Tries each placement of each input. The other operands are replicated, or take the same placement if they
 * have the same shape. */
static void check_every_placement(case_run *test) {
    for (int input = 0; input < INPUTS; input++) {
        if (!has_input(&test->problem, input))
            continue;
        olk_shape shape = input_values(&test->problem, input).shape;
        placement_choices choices = choices_for(shape, input != INDEXES);
        for (int choice = 1; choice < choices.count; choice++) {
            op_placements placements = {0};
            placement_of(&placements, input)->along[OLK_AXIS_TENSOR] = choices.at[choice];
            for (int other = input + 1; other < MAX_OPERANDS; other++)
                if (has_input(&test->problem, other) &&
                    shapes_equal(test->problem.operands[other].shape, shape) && draw_below(test, 2))
                    placements.operands[other] = placements.operands[input];
            check_placements(test, &placements);
        }
    }
}

static int destroy_job(void **state) {
    (void)state;
    olk_job *ending = job;
    job = NULL;
    return olk_job_destroy(ending, NULL);
}

/* Cases reuse the job, which is quicker and leaves garbage in the memory pool. */
static void prepare_job(int64_t chunk_bytes) {
    static int64_t jobs_chunk_bytes;
    if (job && jobs_chunk_bytes == chunk_bytes)
        return;
    assert_int_equal(destroy_job(NULL), OLK_OK);
    olk_job_options options = test_job_options();
    options.tensor_ranks = tensor_ranks;
    options.logits_chunk_bytes = jobs_chunk_bytes = chunk_bytes;
    job = test_job_create(&options);
}

static case_run make_case_run(const op_case *params, olk_dtype dtype) {
    array output;
    case_run test = {.problem = make_problem(alone, params, dtype, &output)};
    test.expected = run_op(alone, &test.problem, OLK_F32, &ways[0]);
    test.expected.output = output;
    /* This keeps any two cases, dtypes or meshes from getting the same draws. */
    test.problem.random +=
        (uint64_t)((case_number(params) * 2 + dtype) * 64 + olk_job_ranks(job, OLK_AXIS_WORLD));
    return test;
}

static void test_case(void **state) {
    const op_case *params = *state;
    int number = case_number(params);
    if (draws == 0 && number % 3 != 0)
        return;
    prepare_job(params->chunk_bytes);
    complaints = 0;
    int count = params->size == SIZE_SMALL && draws > 0 ? draws : 1;
    /* f32 reveals smaller errors, and gets three quarters of the draws. */
    int in_bf16 = (count + number % 4) / 4;
    case_run test = make_case_run(params, OLK_F32);
    if (count >= EVERY_PLACEMENT_FROM)
        check_every_placement(&test);
    check_drawn_placements(&test, count - in_bf16);
    if (in_bf16 > 0) {
        test = make_case_run(params, OLK_BF16);
        check_drawn_placements(&test, in_bf16);
    }
    arena_free();
    assert_int_equal(complaints, 0);
}

int main(int argc, char **argv) {
    if (argc < 3) {
        fputs("usage: test_op_placements TENSOR_PARALLEL DRAWS [PATTERN]\n", stderr);
        return 2;
    }
    tensor_ranks = (int)strtol(argv[1], NULL, 10);
    draws = (int)strtol(argv[2], NULL, 10);
    if (argc > 3)
        cmocka_set_test_filter(argv[3]);
    olk_job_options options = OLK_JOB_OPTIONS_INIT;
    options.device = OLK_DEVICE_CPU;
    options.alone = true;
    options.threads = 1;
    alone = test_job_create(&options);
    int failed = run_each_case("placements", draws > 0 ? SIZE_LARGE : SIZE_SMALL, test_case, destroy_job);
    test_job_destroy(alone);
    printf("%d results and %d refusals were checked\n", results_checked, refusals_checked);
    return failed != 0 || results_checked == 0;
}
