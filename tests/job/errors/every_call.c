/* test_every_call RANK PATTERN LAYOUT fails, in turn, each call that this one of two ranks makes to the
 * simulated CUDA, cuBLASLt and NCCL in a short run. The run recovers from any error once it has a job, and
 * must end with the weights of a clean one. */
#include <stdlib.h>
#include <string.h>

#include "tests/job/errors/mlp.h"

#define STEPS 2

static int failing;
static learner_weights expected;

typedef struct outcome {
    int errors;
    olk_error last;
    learner_weights weights;
} outcome;

static void note_error(outcome *run, const olk_error *error) {
    assert_non_null(error);
    assert_shared(error, error->kind, "");
    if (error->kind == OLK_ERROR_USER)
        return;
    assert_int_equal(error->rank, failing);
    run->errors++;
    run->last = *error;
}

static olk_status pass_round(olk_job *job) {
    int32_t mine = rank, theirs = -1;
    olk_scope_begin(job);
    olk_tensor *sent = olk_tensor_from(job, &mine, OLK_I32, OLK_SHAPE(1), OLK_LOCAL);
    olk_tensor_read(olk_send_receive(sent, OLK_AXIS_WORLD, 1 - rank, 1 - rank), &theirs, OLK_I32, 1);
    olk_scope_end(job);
    olk_status status = olk_barrier(job, OLK_AXIS_WORLD);
    assert_true(theirs == 1 - rank || (theirs == -1 && status != OLK_OK));
    return status;
}

typedef enum stage {
    OPEN,
    FIRST_STEP,
    RAISE,
    SECOND_STEP,
    EXCHANGE,
    READ,
    STAGES
} stage;

/* Each ends in a vote, so that the ranks go on alike. */
static olk_status run_stage(stage current, learner *self, outcome *run) {
    switch (current) {
    case OPEN:
        learner_close(self);
        return mlp_open(self, self->job);
    case RAISE:
        return olk_barrier(self->job, OLK_AXIS_WORLD) == OLK_OK ? raise_own_error(self->job)
                                                                : olk_job_status(self->job);
    case EXCHANGE:
        return pass_round(self->job);
    case READ:
        return learner_read(self, &run->weights);
    default:
        return learner_step(self, current == FIRST_STEP ? 1 : STEPS);
    }
}

static void train_and_destroy(olk_job *job, outcome *run) {
    learner self = {.job = job};
    olk_error error;
    for (stage current = OPEN; current < STAGES;) {
        olk_status status = run_stage(current, &self, run);
        if (status == OLK_OK || status == OLK_ERROR_USER)
            current++;
        while (status != OLK_OK) {
            note_error(run, olk_job_error(job));
            status = olk_recover(job, NULL);
        }
    }
    learner_close(&self);
    olk_status status = olk_job_destroy(job, &error);
    assert_true(is_same_everywhere(&status, sizeof status));
    if (status != OLK_OK)
        note_error(run, &error);
    assert_memory_equal(&run->weights, &expected, sizeof expected);
}

static outcome run_through_errors(void) {
    outcome run = {0};
    olk_job_options options = layout_job_options(tested_layout);
    options.deterministic = true;
    olk_error error;
    olk_job *job = olk_job_create(&options, &error);
    job ? train_and_destroy(job, &run) : note_error(&run, &error);
    assert_int_equal(simulator->live_resources(), 0);
    return run;
}

/* Releases have nobody to tell, and an allocation is tried again once the cache is empty. */
static bool may_be_harmless(const char *call) {
    return strstr(call, "Free") || strstr(call, "Destroy") || strcmp(call, "ncclCommAbort") == 0 ||
           strcmp(call, "ncclGroupEnd") == 0 || strcmp(call, "cudaMalloc") == 0 || strstr(call, "cuMem") ||
           strcmp(call, "cudaDeviceSynchronize") == 0;
}

static void check_report(const outcome *run, const char *call) {
    if (run->errors == 0 && may_be_harmless(call))
        return;
    if (run->errors != 1)
        fail_msg("a failure of %s gave %d errors", call, run->errors);
    const char *reported = strcmp(call, "ncclGroupEnd") == 0 ? "ncclSend and ncclRecv" : call;
    if (!strstr(run->last.message, reported))
        fail_msg("a failure of %s was reported as: %s", call, run->last.message);
}

static void each_numbered_call_fails_in_a_run_of_its_own(void **state) {
    (void)state;
    int64_t number = 0;
    for (bool injected = true; injected;) {
        simulator->fail_call(NULL, rank == failing ? number + 1 : 0);
        outcome run = run_through_errors();
        const char *call = simulator->failed_call();
        if (call)
            check_report(&run, call);
        injected = sum_over_ranks(call != NULL);
        if (injected)
            number++;
    }
    print_message("the run has %d numbered calls\n", (int)number);
    assert_true(number > 100);
}

/* That leaves the polls, and what only an error leads to. Here failures follow each other within a run, each
 * at a call stack that has had none, until a whole run finds no such stack. */
static void each_other_call_stack_fails_once(void **state) {
    (void)state;
    int errors = 0;
    for (bool injected = true; injected;) {
        if (rank == failing)
            simulator->fail_new_stacks();
        errors += run_through_errors().errors;
        injected = sum_over_ranks(simulator->failed_call() != NULL);
    }
    print_message("other call stacks gave %d errors\n", errors);
    assert_true(errors > 20);
}

int main(int argc, char **argv) {
    harness_start();
    assert_true(argc == 4 && ranks == 2 && simulator);
    failing = (int)strtol(argv[1], NULL, 10);
    cmocka_set_test_filter(argv[2]);
    tested_layout = layout_parse(argv[3]);
    expected = undisturbed_weights(STEPS);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_numbered_call_fails_in_a_run_of_its_own),
        cmocka_unit_test(each_other_call_stack_fails_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
