/* What a trainer's callback may do, and several trainers in one process. It runs on two ranks. */
#include <pthread.h>
#include <string.h>

#include "tests/train/runs.h"

/* The kinds are those that the trainer would recover from, were they its own. */
static void a_raised_error_fails_the_run(void **state) {
    (void)state;
    static const struct {
        olk_event_kind in;
        olk_status as;
    } cases[] = {{OLK_EVENT_STEP, OLK_ERROR_IO},
                 {OLK_EVENT_STEP, OLK_ERROR_BACKEND},
                 {OLK_EVENT_VALIDATION, OLK_ERROR_IO},
                 {OLK_EVENT_CHECKPOINT, OLK_ERROR_IO},
                 {OLK_EVENT_CHECKPOINT, OLK_ERROR_BACKEND}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        toy work;
        open_toy(&work, "objected");
        olk_trainer_set(work.trainer, "restart", "true");
        olk_trainer_set(work.trainer, "save_every", "2");
        work.raise_at_step = 2;
        work.raise_in = cases[i].in;
        work.raise_as = cases[i].as;
        expect_failure_and_close(&work, OLK_RUN_FAILED, cases[i].as, "the callback objects");
        assert_int_equal(work.events[OLK_EVENT_RECOVERY], 0);
        assert_true(exists("objected/error.json") && exists("objected/checkpoints/step-2"));
    }
}

static void fail_and_object(const olk_event *event, void *context) {
    (void)context;
    if (event->kind != OLK_EVENT_STEP || event->step != 2 || event->rank != 1)
        return;
    olk_error error;
    olk_error_set(&error, OLK_ERROR_BACKEND, "a passing fault");
    olk_raise(event->job, &error);
    olk_error_set(&error, OLK_ERROR_USER, "the callback objects");
    olk_trainer_raise(event->trainer, &error);
}

static void a_raised_error_outlasts_a_recovery(void **state) {
    (void)state;
    toy work;
    open_toy(&work, "");
    work.also_call = fail_and_object;
    expect_failure_and_close(&work, OLK_RUN_FAILED, OLK_ERROR_USER, "the callback objects");
    assert_int_equal(work.events[OLK_EVENT_RECOVERY], 1);
}

/* The last layer learns at half of the rate, and the first is frozen from step 5 on. */
static void tune(const olk_event *event, void *context) {
    toy *work = context;
    if (event->kind == OLK_EVENT_START) {
        olk_optimizer_options slower = OLK_OPTIMIZER_OPTIONS_INIT;
        slower.learning_rate = 0.05;
        olk_optimizer_add_group(event->optimizer, &work->last, 1, &slower);
    }
    if (event->kind == OLK_EVENT_START || event->kind == OLK_EVENT_STEP)
        olk_parameter_set_frozen(work->first, event->step >= 4);
    if (event->job) {
        int32_t ranks = 1;
        olk_all_reduce_host(event->job, &ranks, OLK_I32, 1, OLK_AXIS_WORLD, OLK_SUM);
        assert_int_equal(ranks, 2);
    }
}

static toy tuned_run(const char *out, int64_t stop_at_step) {
    toy work;
    open_toy(&work, out);
    work.also_call = tune;
    work.stop_at_step = stop_at_step;
    train_and_close(&work, stop_at_step ? OLK_RUN_STOPPED : OLK_RUN_FINISHED);
    return work;
}

static void groups_and_frozen_parameters_resume(void **state) {
    (void)state;
    toy plain = plain_run(), unbroken = tuned_run("", 0);
    assert_memory_not_equal(unbroken.weights, plain.weights, sizeof plain.weights);
    tuned_run("tuned", 2);
    tuned_run("tuned", 5);
    toy resumed = tuned_run("tuned", 0);
    assert_int_equal(resumed.start_step, 5);
    assert_memory_equal(resumed.weights, unbroken.weights, sizeof unbroken.weights);
}

static void train_another(const olk_event *event, void *context) {
    (void)context;
    if (event->kind != OLK_EVENT_STEP || event->step != 3)
        return;
    toy inner;
    open_toy(&inner, "inner");
    train_and_close(&inner, OLK_RUN_FINISHED);
    assert_int_equal(inner.events[OLK_EVENT_STEP], 6);
}

static void a_callback_runs_another_trainer(void **state) {
    (void)state;
    toy outer;
    open_toy(&outer, "outer");
    outer.also_call = train_another;
    train_and_close(&outer, OLK_RUN_FINISHED);
    assert_true(exists("inner/model") && exists("outer/model"));
    assert_true(outer.events[OLK_EVENT_STEP] == 6 && !strstr(outer.messages, "inner"));
    expect_near_plain_run(&outer);
}

static olk_job *create_on(const olk_job_options *options, void *comm, olk_error *error) {
    return olk_job_create_on(*(MPI_Comm *)comm, options, error);
}

static void *train_on_thread(void *work) {
    olk_trainer_train(((toy *)work)->trainer);
    return NULL;
}

static void two_threads_run_a_trainer_each(void **state) {
    (void)state;
    const char *const outs[] = {"thread-0", "thread-1"};
    MPI_Comm comms[2];
    toy works[2];
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) {
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
        olk_trainer_setup setup = OLK_TRAINER_SETUP_INIT;
        setup.create_job = create_on;
        setup.context = (void *)&comms[i];
        toy_open(&works[i], &setup, outs[i]);
        toy_use_model(&works[i]);
        toy_use_data(&works[i]);
    }
    for (int i = 0; i < 2; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, train_on_thread, &works[i]), 0);
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < 2; i++) {
        if (olk_trainer_error(works[i].trainer))
            fail_msg("%s", olk_trainer_error(works[i].trainer)->message);
        assert_true(works[i].events[OLK_EVENT_STEP] == 6 && !strstr(works[i].messages, outs[1 - i]));
        expect_near_plain_run(&works[i]);
        olk_trainer_destroy(works[i].trainer);
        MPI_Comm_free(&comms[i]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_raised_error_fails_the_run),
        cmocka_unit_test(a_raised_error_outlasts_a_recovery),
        cmocka_unit_test(groups_and_frozen_parameters_resume),
        cmocka_unit_test(a_callback_runs_another_trainer),
        cmocka_unit_test(two_threads_run_a_trainer_each),
    };
    runs_begin();
    return runs_end(cmocka_run_group_tests(tests, NULL, NULL));
}
