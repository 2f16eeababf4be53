/* Times and traces a small model on three ranks, of which one is a straggler and one has a clock of its
 * own. */
#include <dlfcn.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "tests/sim/probe.h"
#include "tests/support/learner.h"

#define SLOW_RANK 1
#define DELAY_SECONDS 0.2
#define OTHER_HOSTS_RANK 2
#define CLOCK_SECONDS_APART 20

static _Thread_local int clock_ahead;

/* This replaces the C library's function, for the library under test too. */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
__attribute__((visibility("default"))) int clock_gettime(clockid_t clock, struct timespec *now) {
    int result = (int)syscall(SYS_clock_gettime, clock, now);
    now->tv_sec += clock == CLOCK_MONOTONIC ? clock_ahead : 0;
    return result;
}

typedef struct toy_model {
    olk_job *job;
    int rank;
    learner learner;
    char path[64];
} toy_model;

static bool is_straggler;

static void first_block(olk_block *block, void *model) {
    if (is_straggler)
        usleep((useconds_t)(1e6 * DELAY_SECONDS));
    olk_block_return(block,
                     olk_linear(olk_block_field(block, 0), block_weight(block, model, "hidden"), NULL));
}

static void last_block(olk_block *block, void *model) {
    olk_tensor *logits = olk_linear(olk_block_input(block, 0), block_weight(block, model, "output"), NULL);
    olk_block_return(block, olk_cross_entropy(logits, olk_block_field(block, 1)));
}

static void describe(olk_model *model) {
    olk_parameter *hidden = olk_model_add_parameter(model, "hidden", OLK_SHAPE(8, 4), NULL);
    olk_parameter *output = olk_model_add_parameter(model, "output", OLK_SHAPE(4, 8), NULL);
    olk_model_add_block(model, first_block, model, &hidden, 1);
    olk_model_add_block(model, last_block, model, &output, 1);
}

static olk_status run_batch(const learner *self, int64_t step) {
    (void)step;
    static const float inputs[4] = {1, 2, 3, 4};
    static const int32_t label = 1;
    olk_batch batch = OLK_BATCH_INIT;
    batch.rows = olk_job_ranks(self->job, OLK_AXIS_WORLD);
    batch.fields[0] = (olk_field){inputs, OLK_F32, OLK_SHAPE(4), .present = true};
    batch.fields[1] = (olk_field){&label, OLK_I32, .present = true};
    return olk_forward_backward(self->model, &batch);
}

static int open_toy_model(void **state) {
    toy_model *toy = *state = calloc(1, sizeof *toy);
    toy->job = test_job_create(NULL);
    toy->rank = olk_job_rank(toy->job, OLK_AXIS_WORLD);
    static const learner_task task = {.describe = describe, .run_batch = run_batch};
    toy->learner = learner_describe(&task, toy->job, OLK_F32, NULL);
    learner_build(&toy->learner);
    strcpy(toy->path, "/tmp/oarlock-trace-XXXXXX");
    if (toy->rank == 0)
        close(mkstemp(toy->path));
    return olk_broadcast_host(toy->job, toy->path, sizeof toy->path, OLK_AXIS_WORLD, 0);
}

static int close_toy_model(void **state) {
    toy_model *toy = *state;
    assert_int_equal(olk_barrier(toy->job, OLK_AXIS_WORLD), OLK_OK);
    learner_close(&toy->learner);
    test_job_destroy(toy->job);
    if (toy->rank == 0)
        remove(toy->path);
    free(toy);
    clock_ahead = 0;
    is_straggler = false;
    return 0;
}

static olk_status try_step(const toy_model *toy) {
    return learner_step(&toy->learner, 1);
}

static void take_steps(const toy_model *toy, int count) {
    for (int i = 0; i < count; i++)
        assert_int_equal(try_step(toy), OLK_OK);
}

static json_t *read_events(const toy_model *toy) {
    json_error_t error;
    json_t *trace = json_load_file(toy->path, JSON_REJECT_DUPLICATES, &error);
    if (!trace)
        fail_msg("%s, at byte %d", error.text, error.position);
    json_t *events = json_incref(json_object_get(trace, "traceEvents"));
    json_decref(trace);
    return events;
}

static double number_in(const json_t *event, const char *key) {
    return json_number_value(json_object_get(event, key));
}

static bool has(const json_t *event, const char *key, const char *text) {
    const char *found = json_string_value(json_object_get(event, key));
    return found && strcmp(found, text) == 0;
}

static double end_of(const json_t *event) {
    return number_in(event, "ts") + number_in(event, "dur");
}

static double track_named(const json_t *events, int rank, const char *name) {
    size_t i;
    const json_t *event;
    json_array_foreach(events, i, event) {
        if (has(event, "name", "thread_name") && number_in(event, "pid") == rank &&
            has(json_object_get(event, "args"), "name", name))
            return number_in(event, "tid");
    }
    return -1;
}

static const json_t *find(const json_t *events, int rank, const char *track, const char *name) {
    double thread = track_named(events, rank, track);
    size_t i;
    const json_t *event;
    json_array_foreach(events, i, event) {
        if (has(event, "name", name) && number_in(event, "tid") == thread)
            return event;
    }
    return NULL;
}

static bool is_on_gpu(void) {
    return test_job_options().device == OLK_DEVICE_CUDA;
}

static const char *host_track(void) {
    return is_on_gpu() ? "host" : "compute";
}

static const char *compute_track(void) {
    return is_on_gpu() ? "compute stream" : "compute";
}

/* Viewers drop a span that only partly overlaps another on its track. */
static void assert_spans_nest(const json_t *events, int rank) {
    size_t i, j;
    const json_t *outer, *inner;
    json_array_foreach(events, i, outer) {
        if (!has(outer, "ph", "X") || number_in(outer, "pid") != rank)
            continue;
        assert_true(number_in(outer, "ts") >= 0 && number_in(outer, "dur") > 0);
        json_array_foreach(events, j, inner) {
            if (number_in(inner, "tid") == number_in(outer, "tid") && i != j &&
                number_in(inner, "ts") >= number_in(outer, "ts") && number_in(inner, "ts") <= end_of(outer))
                assert_true(end_of(inner) < end_of(outer));
        }
    }
}

static void the_slow_rank_waits_least(void **state) {
    toy_model *toy = *state;
    take_steps(toy, 1);
    assert_true(isnan(olk_timing_mean(toy->job, OLK_PHASE_FORWARD)));
    assert_int_equal(olk_timing_start(toy->job), OLK_OK);
    is_straggler = toy->rank == SLOW_RANK;
    double waited[3] = {0}, forward = 0;
    for (int step = 0; step < 2; step++) {
        take_steps(toy, 1);
        for (int rank = 0; rank < 3; rank++)
            waited[rank] += olk_timing_waited(toy->job, rank);
        forward += olk_timing_mean(toy->job, OLK_PHASE_FORWARD);
    }
    assert_true(isnan(olk_timing_waited(toy->job, 3)));
    /* A simulator that defers work has its device stand idle at other times than a real one would. */
    if (is_on_gpu() && getenv("OARLOCK_SIM_ORDER") && strcmp(getenv("OARLOCK_SIM_ORDER"), "eager") != 0)
        return;
    assert_true(waited[SLOW_RANK] < waited[0] && waited[SLOW_RANK] < waited[2]);
    assert_true(3 * forward >= 2 * DELAY_SECONDS);
}

static void a_trace_has_every_rank_on_one_clock(void **state) {
    toy_model *toy = *state;
    clock_ahead = toy->rank == OTHER_HOSTS_RANK ? CLOCK_SECONDS_APART : 0;
    assert_int_equal(olk_trace_start(toy->job, toy->path, NULL), OLK_OK);
    olk_span_end(toy->job);
    olk_span_begin(toy->job, "a \"batch\"\\\n\x01\xff", OLK_PHASE_DATA);
    for (int i = 0; i < 40; i++)
        olk_span_begin(toy->job, "deep", OLK_PHASE_OTHER);
    for (int i = 0; i < 40; i++)
        olk_span_end(toy->job);
    olk_span_end(toy->job);
    take_steps(toy, 1);
    assert_true(olk_timing_mean(toy->job, OLK_PHASE_DATA) > 0);
    clock_ahead = 0; /* as if it had drifted */
    take_steps(toy, 3);
    assert_int_equal(olk_trace_stop(toy->job), OLK_OK);

    json_t *events = read_events(toy);
    const char *const computed[] = {
        "a \"batch\"\\\n \xef\xbf\xbd", "forward", "backward", "optimizer", "block 1", "olk_linear (matmul)"};
    for (int i = 0; i < COUNT_OF(computed); i++)
        assert_non_null(find(events, toy->rank, compute_track(), computed[i]));
    const json_t *sum =
        find(events, toy->rank, is_on_gpu() ? "communication stream" : "communication", "all-reduce (data)");
    assert_true(number_in(json_object_get(sum, "args"), "bytes") >= 4 * 32);
    assert_spans_nest(events, toy->rank);
    for (int i = 0; i < 2; i++) {
        const char *name = i ? "step 4" : "step 1";
        const json_t *mine = find(events, toy->rank, "steps", name), *first = find(events, 0, "steps", name);
        assert_true(mine && first);
        assert_true(end_of(mine) > number_in(first, "ts"));
        assert_near(end_of(mine), end_of(first), 1e6 * CLOCK_SECONDS_APART / 4);
    }
    json_decref(events);
    struct stat file;
    assert_int_equal(stat(toy->path, &file), 0);
    assert_true(file.st_size < 1 << 20);
}

static void a_long_trace_keeps_what_led_to_its_error(void **state) {
    toy_model *toy = *state;
    olk_trace_options options = OLK_TRACE_OPTIONS_INIT;
    options.rank_bytes = 64 << 10;
    assert_int_equal(olk_trace_start(toy->job, toy->path, &options), OLK_OK);
    take_steps(toy, 1);
    /* These are more than the timestamps that a stream can have outstanding. */
    for (int i = 0; i < 5000; i++) {
        olk_span_begin(toy->job, "filler", OLK_PHASE_OTHER);
        olk_span_end(toy->job);
    }
    take_steps(toy, 2);
    olk_span_begin(toy->job, "doomed", OLK_PHASE_OTHER);
    olk_error error;
    olk_error_set(&error, OLK_ERROR_USER, "the \"last\" straw");
    if (toy->rank == 1)
        olk_raise(toy->job, &error);
    assert_int_equal(try_step(toy), OLK_ERROR_USER);
    assert_int_equal(olk_recover(toy->job, NULL), OLK_OK);

    /* The trace has not been stopped, just as in a job that was killed. */
    json_t *events = read_events(toy);
    assert_null(find(events, toy->rank, "steps", "step 1"));
    assert_non_null(find(events, toy->rank, "steps", "step 3"));
    assert_true(json_is_true(json_object_get(
        json_object_get(find(events, toy->rank, host_track(), "doomed"), "args"), "unfinished")));
    const json_t *details = json_object_get(find(events, toy->rank, host_track(), "error: user"), "args");
    assert_int_equal(number_in(details, "rank"), 1);
    assert_non_null(strstr(json_string_value(json_object_get(details, "message")), error.message));
    assert_spans_nest(events, toy->rank);
    json_decref(events);
    struct stat file;
    assert_int_equal(stat(toy->path, &file), 0);
    assert_true(file.st_size <= 3 * options.rank_bytes + 4);
}

static void a_span_that_has_ended_is_not_also_unfinished(void **state) {
    toy_model *toy = *state;
    assert_int_equal(olk_trace_start(toy->job, toy->path, NULL), OLK_OK);
    olk_span_begin(toy->job, "around a step", OLK_PHASE_OTHER);
    take_steps(toy, 1);
    olk_span_end(toy->job);
    /* Enough to be written before the next flush is due. */
    for (int i = 0; i < 100; i++) {
        olk_span_begin(toy->job, "filler", OLK_PHASE_OTHER);
        olk_span_end(toy->job);
    }
    assert_int_equal(olk_barrier(toy->job, OLK_AXIS_WORLD), OLK_OK);
    json_t *events = read_events(toy);
    assert_spans_nest(events, toy->rank);
    json_decref(events);
}

static void expect_refusal(const toy_model *toy, const char *path, int64_t rank_bytes, const char *text) {
    olk_trace_options options = {sizeof options, rank_bytes};
    assert_int_equal(olk_trace_start(toy->job, path, &options), OLK_ERROR_ARGUMENT);
    assert_error(olk_job_error(toy->job), OLK_ERROR_ARGUMENT, text);
    assert_int_equal(olk_recover(toy->job, NULL), OLK_OK);
}

static void bad_traces_are_refused_on_every_rank(void **state) {
    toy_model *toy = *state;
    char missing[96];
    snprintf(missing, sizeof missing, "%s.d/trace.json", toy->path);
    expect_refusal(toy, missing, 0, "cannot create the trace");
    expect_refusal(toy, toy->path, 100, "from 64 KiB to 1 GiB");
    expect_refusal(toy, toy->rank == 2 ? missing : toy->path, 64 << 10, "rank 2 cannot open the trace");
    if (toy->rank == 0) {
        FILE *notes = fopen(toy->path, "wxe");
        assert_true(notes && fputs("{\"traceEvents\": []}", notes) >= 0 && fclose(notes) == 0);
    }
    expect_refusal(toy, toy->path, 0, "is not a trace");
    json_t *events = read_events(toy);
    assert_true(json_is_array(events) && json_array_size(events) == 0);
    json_decref(events);
    assert_int_equal(olk_trace_stop(toy->job), OLK_OK);
}

static void tracing_adds_no_wait_for_the_device(void **state) {
    toy_model *toy = *state;
    void *plugin = is_on_gpu() ? dlopen(getenv("OARLOCK_CUDA_PLUGIN"), RTLD_NOW) : NULL;
    const olk_sim_probe *probe = plugin ? dlsym(plugin, OLK_SIM_PROBE) : NULL;
    if (!probe) {
        skip();
        return;
    }
    int64_t waits[2];
    for (int traced = 0; traced < 2; traced++) {
        if (traced)
            assert_int_equal(olk_trace_start(toy->job, toy->path,
                                             &(olk_trace_options){sizeof(olk_trace_options), 64 << 10}),
                             OLK_OK);
        take_steps(toy, 1);
        probe->start();
        take_steps(toy, 2);
        waits[traced] = probe->stop().host_waits;
    }
    assert_int_equal(waits[1], waits[0]);
}

#define WITH_TOY_MODEL(test) cmocka_unit_test_setup_teardown(test, open_toy_model, close_toy_model)

int main(void) {
    const struct CMUnitTest tests[] = {WITH_TOY_MODEL(the_slow_rank_waits_least),
                                       WITH_TOY_MODEL(a_trace_has_every_rank_on_one_clock),
                                       WITH_TOY_MODEL(a_long_trace_keeps_what_led_to_its_error),
                                       WITH_TOY_MODEL(a_span_that_has_ended_is_not_also_unfinished),
                                       WITH_TOY_MODEL(bad_traces_are_refused_on_every_rank),
                                       WITH_TOY_MODEL(tracing_adds_no_wait_for_the_device)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
