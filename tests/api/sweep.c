/* Usage: test_sweep [FUNCTION_PATTERN]
 *
 * Finds a call of each public function that succeeds, and then spoils its arguments in turn. A pattern picks
 * functions, and has each call printed before it is made. */
#include "tests/api/sweep.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/io/scratch.h"

#define SECONDS_A_CALL 30
#define MOST_VALUES_READ 4096

typedef enum setting {
    IN_SCOPE,
    OUTSIDE_SCOPES, /* where bad tensors lead to no job */
    AFTER_AN_ERROR
} setting;

typedef struct test_call {
    const function *function;
    int choices[MAX_ARGUMENTS];
    setting setting;
    verdict verdict;
    bool succeeded;
    olk_tensor *result;
} test_call;

static test_call current;
static char description[2048];
static bool prints_calls;
static int complaints, calls;

static const value *chosen(const test_call *call, int index) {
    return &call->function->arguments[index].values[call->choices[index]];
}

static void describe(const test_call *call) {
    static const char *const settings[] = {"", " outside any scope", " after an error"};
    FILE *stream = fmemopen(description, sizeof description, "w");
    fprintf(stream, "%s(", call->function->name);
    for (int i = 0; i < call->function->count; i++)
        fprintf(stream, "%s%s: %s", i ? ", " : "", call->function->arguments[i].name, chosen(call, i)->text);
    fprintf(stream, ")%s\n", settings[call->setting]);
    fclose(stream);
}

static void complain(const char *what, const olk_error *error) {
    print_error("%s  %s %s\n", description, what, error ? error->message : "");
    complaints++;
}

static void report_hang(int signal_number) {
    (void)signal_number;
    _exit(write(STDERR_FILENO, description, strlen(description)) > 0 ? 1 : 2);
}

void about_to_call(void) {
    assert_job_ok(the_job());
    if (current.setting == AFTER_AN_ERROR)
        olk_raise(the_job(), &(olk_error){.kind = OLK_ERROR_USER, .message = "raised before the call"});
}

outcome tensor_outcome(olk_tensor *result) {
    if (!result && strncmp(current.function->name, "olk_block_", strlen("olk_block_")) == 0)
        return UNTOLD; /* for a field or a parameter that is left out */
    if (!result)
        complain("returned NULL for a tensor", NULL);
    if (olk_tensor_failed(result))
        return FAILED_TENSOR;
    static double values[MOST_VALUES_READ];
    olk_shape shape = olk_tensor_shape(result);
    double count = 1;
    for (int i = 0; i < shape.dims; i++)
        count *= (double)shape.size[i];
    if (!jobs_error() && count <= MOST_VALUES_READ &&
        olk_tensor_read(result, values, OLK_F64, (int64_t)count) != OLK_OK)
        complain("returned a tensor that cannot be read:", jobs_error());
    current.result = result;
    return SUCCEEDED;
}

static bool takes_error_record(const test_call *call) {
    int last = call->function->count - 1;
    return last >= 0 && strcmp(call->function->arguments[last].type, "olk_error *") == 0 &&
           chosen(call, last)->verdict == VALID;
}

static void check_is_callers(const olk_error *error) {
    if (error && (!error->message[0] || error->fatal || error->kind == OLK_ERROR_INTERNAL ||
                  error->kind == OLK_ERROR_BACKEND))
        complain("should give a caller's error with a message, not:", error);
}

static void call_and_judge(void) {
    outcome result = current.function->call(current.choices);
    const olk_error *error = error_record()->kind != OLK_OK ? error_record() : jobs_error();
    bool failed = result == FAILED || result == FAILED_TENSOR || (result == AS_THE_JOB && error);
    current.succeeded = !failed && !error;
    check_is_callers(error);
    if (current.setting != IN_SCOPE)
        return;
    if (current.verdict == BAD && !failed && result != UNTOLD)
        complain("was not refused", NULL);
    if (result == SUCCEEDED && error)
        complain("succeeded, yet left an error:", error);
    if (failed && !error && takes_error_record(&current))
        complain("failed without filling its error", NULL);
    if (result == FAILED_TENSOR && !error)
        complain("returned a failed tensor, yet the job has no error", NULL);
    if (current.result && !error) {
        olk_backward_from(current.result, current.result);
        olk_barrier(the_job(), OLK_AXIS_WORLD);
        check_is_callers(jobs_error());
    }
}

static bool attempt(test_call call) {
    current = call;
    describe(&call);
    if (prints_calls)
        print_error("%s", description);
    calls++;
    alarm(SECONDS_A_CALL);
    fixtures_begin(call.setting != OUTSIDE_SCOPES);
    const char *first_type = call.function->count > 0 ? call.function->arguments[0].type : "";
    if (strcmp(first_type, "olk_block *") == 0)
        run_in_block(call_and_judge);
    else if (strcmp(first_type, "olk_lm_output *") == 0)
        run_in_head(call_and_judge);
    else
        call_and_judge();
    fixtures_end();
    return current.succeeded;
}

/* Tries the mixes of valid values for the arguments from `index` on, and leaves the one that succeeds. */
static bool find_valid_call(test_call *call, int index) {
    if (index == call->function->count)
        return attempt(*call);
    for (int choice = 0; choice < call->function->arguments[index].count; choice++) {
        call->choices[index] = choice;
        if (chosen(call, index)->verdict == VALID && find_valid_call(call, index + 1))
            return true;
    }
    for (call->choices[index] = 0; chosen(call, index)->verdict != VALID;)
        call->choices[index]++;
    return false;
}

/* One argument's value in all arguments of its type, which takes it past checks that they agree. */
static test_call with_all_alike(test_call call, int index) {
    const argument *arguments = call.function->arguments;
    for (int i = 0; i < call.function->count; i++)
        if (strcmp(arguments[i].type, arguments[index].type) == 0)
            for (int choice = 0; choice < arguments[i].count; choice++)
                if (strcmp(arguments[i].values[choice].text, chosen(&call, index)->text) == 0)
                    call.choices[i] = choice;
    call.verdict = DOUBTFUL;
    return call;
}

static void spoil(const test_call *valid, int index) {
    for (int choice = 0; choice < valid->function->arguments[index].count; choice++) {
        if (choice == valid->choices[index])
            continue;
        test_call call = *valid;
        call.choices[index] = choice;
        call.verdict = chosen(&call, index)->verdict;
        attempt(call);
        test_call alike = with_all_alike(call, index);
        if (memcmp(alike.choices, call.choices, sizeof call.choices) != 0)
            attempt(alike);
        alike.setting = OUTSIDE_SCOPES;
        if (call.verdict == BAD || strcmp(chosen(&call, index)->text, "NULL") == 0)
            attempt(alike);
    }
}

static void test_function(void **state) {
    test_call call = {.function = *state};
    complaints = 0;
    description[0] = '\0';
    if (call.function->obstacle)
        fail_msg("%s is not swept: %s", call.function->name, call.function->obstacle);
    if (find_valid_call(&call, 0) == call.function->always_fails)
        complain("No mix of valid values in tests/api/values.py succeeds, or one does that should not", NULL);
    for (int i = 0; i < call.function->count; i++)
        spoil(&call, i);
    call.setting = AFTER_AN_ERROR;
    attempt(call);
    description[0] = '\0';
    assert_int_equal(complaints, 0);
}

/* cmocka comes here after a crash or a failed assertion too. */
static int after_function(void **state) {
    (void)state;
    if (description[0]) {
        print_error("It was in %s", description);
        fixtures_abandon();
    }
    alarm(0);
    return 0;
}

int main(int argc, char **argv) {
    prints_calls = argc > 1;
    if (prints_calls)
        cmocka_set_test_filter(argv[1]);
    signal(SIGALRM, report_hang);
    struct CMUnitTest *tests = calloc((size_t)function_count, sizeof *tests);
    for (int i = 0; i < function_count; i++)
        tests[i] = (struct CMUnitTest){functions[i].name, test_function, NULL, after_function,
                                       (void *)&functions[i]};
    void *folder;
    scratch_enter(&folder);
    int failures = _cmocka_run_group_tests("sweep", tests, (size_t)function_count, NULL, NULL);
    fixtures_close();
    scratch_leave(&folder);
    print_message("%d calls\n", calls);
    free(tests);
    return failures != 0;
}
