/* olk_trainer through its public API, on two ranks of a program that starts MPI itself. */
#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/train/runs.h"

#define SEQ_LEN 8

static void trains_a_custom_model(void **state) {
    (void)state;
    toy work;
    open_toy(&work, "custom");
    olk_trainer_set_number(work.trainer, "eval_every", 3);
    assert_int_equal(olk_trainer_train(work.trainer), OLK_OK);
    olk_trainer_info result = toy_result(&work);
    assert_true(result.step == 6 && result.loss < work.first_loss / 2 &&
                result.val_loss < work.first_loss / 2);
    assert_true(work.events[OLK_EVENT_START] == 1 && work.events[OLK_EVENT_STEP] == 6);
    assert_true(work.events[OLK_EVENT_VALIDATION] == 3 && work.events[OLK_EVENT_CHECKPOINT] == 1);
    assert_int_equal(work.events[OLK_EVENT_END], 1);
    assert_true(exists("custom/model/weights") && exists("custom/run.json") &&
                exists("custom/checkpoints/step-6"));

    /* The one epoch was shuffled, and read each sample once over all ranks. */
    MPI_Allreduce(MPI_IN_PLACE, work.times_read, TOY_SAMPLES, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < TOY_SAMPLES; i++)
        assert_int_equal(work.times_read[i], 1);
    assert_int_not_equal(work.first_read, 4 * rank);

    /* The same trainer finds the run complete, then extends it, and then starts it again. */
    assert_int_equal(olk_trainer_train(work.trainer), OLK_OK);
    assert_int_equal(work.events[OLK_EVENT_STEP], 6);
    olk_trainer_set(work.trainer, "steps", "8");
    assert_int_equal(olk_trainer_train(work.trainer), OLK_OK);
    assert_true(work.start_step == 6 && exists("custom/finished-step-6/weights") &&
                exists("custom/model/weights"));
    olk_trainer_set(work.trainer, "restart", "true");
    train_and_close(&work, OLK_RUN_FINISHED);
    assert_true(work.start_step == 0 && exists("custom/previous-1/model/weights"));
}

static void stops_and_resumes_to_the_same_bits(void **state) {
    (void)state;
    toy work, plain = plain_run();
    open_toy(&work, "stopped");
    work.stop_at_step = 2;
    train_and_close(&work, OLK_RUN_STOPPED);
    assert_true(work.events[OLK_EVENT_STEP] == 2 && exists("stopped/checkpoints/step-2") &&
                !exists("stopped/model"));

    open_toy(&work, "stopped");
    olk_trainer_set(work.trainer, "min_lr", "0.001");
    expect_failure_and_close(&work, OLK_RUN_REFUSED, OLK_ERROR_ARGUMENT, "min_lr was 0.0, and is now 0.001");
    open_toy(&work, "stopped");
    olk_batch_source other = toy_source(&work);
    other.fingerprint = 1;
    olk_trainer_set_data(work.trainer, &other);
    expect_failure_and_close(&work, OLK_RUN_REFUSED, OLK_ERROR_ARGUMENT, "has another fingerprint");

    open_toy(&work, "stopped");
    train_and_close(&work, OLK_RUN_FINISHED);
    assert_int_equal(work.start_step, 2);
    assert_memory_equal(work.weights, plain.weights, sizeof work.weights);
}

static void halves_the_micro_batch_and_recovers(void **state) {
    (void)state;
    toy work;
    open_toy(&work, "");
    olk_trainer_set(work.trainer, "micro_batch", "4");
    work.most_samples_at_once = 1;
    work.fails_once_in_backend = true;
    train_and_close(&work, OLK_RUN_FINISHED);
    assert_true(work.events[OLK_EVENT_RECOVERY] == 3 && work.events[OLK_EVENT_STEP] == 6);
    assert_true(rank != 0 || strstr(work.messages, "the micro-batch is now 1 sample"));
    expect_near_plain_run(&work);
}

static void one_ranks_failure_is_everyones(void **state) {
    (void)state;
    toy work;
    open_toy(&work, "unreadable");
    work.fail_at_read = 10;
    expect_failure_and_close(&work, OLK_RUN_FAILED, OLK_ERROR_PARSE, "this sample is unreadable");

    open_toy(&work, "mistyped");
    if (rank == 1)
        assert_int_equal(olk_trainer_set(work.trainer, "min-lr", "0"), OLK_ERROR_ARGUMENT);
    expect_failure_and_close(&work, OLK_RUN_REFUSED, OLK_ERROR_ARGUMENT, "'min-lr' is not an option");
    assert_false(exists("mistyped"));
}

static void refuses_options_by_name(void **state) {
    (void)state;
    static const struct {
        const char *name, *value, *message;
    } cases[] = {
        {"dropout", "0.1", "`dropout` does not apply to a model of your own"},
        {"seq_len", "8", "`seq_len` does not apply to a batch source of your own"},
        {"min_lr", "1", "`min_lr` 1 is above the peak rate, `lr` 0.1"},
        {"zero", "{lr}", "`zero` takes a whole number from 0 to 3, not '{lr}'"},
        {"pp", "3", "`pp` 3 is more stages than the model's 2 blocks"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        toy work;
        open_toy(&work, "");
        olk_trainer_set(work.trainer, cases[i].name, cases[i].value);
        expect_failure_and_close(&work, OLK_RUN_REFUSED, OLK_ERROR_ARGUMENT, cases[i].message);
    }
}

static void evaluates_the_weights_that_were_trained(void **state) {
    (void)state;
    toy work;
    open_toy(&work, "evaluated");
    olk_batch_source data = toy_source(&work);
    olk_trainer_set_val_data(work.trainer, &data);
    assert_int_equal(olk_trainer_evaluate(work.trainer), OLK_ERROR_ARGUMENT);
    assert_error(olk_trainer_error(work.trainer), OLK_ERROR_ARGUMENT, "no checkpoint");

    /* The last checkpoint is written even so, since nothing else could bring these weights back. */
    olk_trainer_set(work.trainer, "save_every", "0");
    assert_int_equal(olk_trainer_train(work.trainer), OLK_OK);
    double val_loss = toy_result(&work).val_loss;
    assert_true(val_loss < work.first_loss / 2);
    olk_trainer_set(work.trainer, "pp", "2");
    assert_int_equal(olk_trainer_evaluate(work.trainer), OLK_OK);
    assert_near(toy_result(&work).loss, val_loss, 1e-6);
    assert_int_equal(toy_result(&work).step, 6);

    olk_trainer_set(work.trainer, "out", "");
    assert_int_equal(olk_trainer_evaluate(work.trainer), OLK_ERROR_ARGUMENT);
    olk_trainer_set(work.trainer, "checkpoint", "evaluated/checkpoints/step-6");
    assert_int_equal(olk_trainer_evaluate(work.trainer), OLK_OK);
    assert_near(toy_result(&work).loss, val_loss, 1e-6);

    olk_trainer_set(work.trainer, "out", "exported");
    assert_int_equal(olk_trainer_export(work.trainer), OLK_ERROR_ARGUMENT);
    assert_error(olk_trainer_error(work.trainer), OLK_ERROR_ARGUMENT, "olk_checkpoint_read");
    olk_trainer_destroy(work.trainer);
}

static olk_status read_nans(int64_t first, int64_t count, void *const *fields, void *context,
                            olk_error *error) {
    (void)first, (void)context, (void)error;
    for (int64_t i = 0; i < count * TOY_FEATURES; i++)
        ((float *)fields[0])[i] = NAN;
    memset(fields[1], 0, count * sizeof(int32_t));
    return OLK_OK;
}

static void explains_the_callers_mistakes(void **state) {
    (void)state;
    toy work;
    open_toy(&work, "");
    work.ignores_options = true;
    olk_trainer_set(work.trainer, "zero", "3");
    expect_failure_and_close(&work, OLK_RUN_REFUSED, OLK_ERROR_ARGUMENT, "to olk_model_configure");

    open_toy(&work, "");
    work.is_transposed = true;
    expect_failure_and_close(&work, OLK_RUN_FAILED, OLK_ERROR_SHAPE, "in the planner's dry run");

    open_toy(&work, "");
    olk_batch_source nans = toy_source(&work);
    nans.read = read_nans;
    olk_trainer_set_val_data(work.trainer, &nans);
    expect_failure_and_close(&work, OLK_RUN_FAILED, OLK_ERROR_NON_FINITE,
                             "check that the validation samples");
    assert_int_equal(work.events[OLK_EVENT_STEP], 0);
}

static void takes_fewer_samples_than_ranks(void **state) {
    (void)state;
    toy work;
    open_toy(&work, "one-sample");
    olk_batch_source data = toy_source(&work);
    data.samples = 1;
    olk_trainer_set_data(work.trainer, &data);
    olk_trainer_set_val_data(work.trainer, &data);
    olk_trainer_set(work.trainer, "batch", NULL);
    assert_int_equal(olk_trainer_train(work.trainer), OLK_OK);
    double val_loss = toy_result(&work).val_loss;
    assert_true(val_loss < work.first_loss / 2 && (work.reads == 0) == (rank == 1));
    assert_int_equal(olk_trainer_evaluate(work.trainer), OLK_OK);
    assert_near(toy_result(&work).loss, val_loss, 1e-6);
    olk_trainer_destroy(work.trainer);
}

/* A regression with one weight, whose loss is the squared error plus a constant. */
typedef struct regression {
    olk_parameter *mean;
    float center, constant; /* the targets lie about 100 to either side of the center */
} regression;

static void run_regression(olk_block *block, void *context) {
    const regression *fit = context;
    olk_tensor *residual = olk_subtract(olk_block_field(block, 0), olk_block_parameter(block, fit->mean));
    olk_tensor *terms = olk_add(olk_multiply(residual, residual), olk_block_field(block, 1));
    olk_block_return(block, olk_loss_from(terms, NULL));
}

static olk_model *make_regression(olk_job *job, const olk_model_options *options, void *context) {
    regression *fit = context;
    olk_model *model = olk_model_create(job, OLK_F32);
    olk_model_configure(model, options);
    fit->mean = olk_model_add_parameter(model, "mean", OLK_SHAPE(1), NULL);
    olk_model_add_block(model, run_regression, fit, &fit->mean, 1);
    olk_model_build(model, OLK_WEIGHTS_RANDOM);
    return model;
}

static olk_status read_noise(int64_t first, int64_t count, void *const *fields, void *context,
                             olk_error *error) {
    (void)error;
    const regression *fit = context;
    for (int64_t i = 0; i < count; i++) {
        ((float *)fields[0])[i] = fit->center + ((first + i) % 2 ? 100.01f : -100);
        ((float *)fields[1])[i] = fit->constant;
    }
    return OLK_OK;
}

/* The weight starts at 0, and each step moves it by `lr`. A run of several steps validates after each. */
static bool regression_gets_worse(regression fit, int steps, double lr) {
    olk_model_source model = OLK_MODEL_SOURCE_INIT;
    model.make = make_regression;
    model.context = &fit;
    olk_batch_source data = OLK_BATCH_SOURCE_INIT;
    data.samples = 8;
    data.fields[0] = data.fields[1] = (olk_field){.dtype = OLK_F32, .present = true};
    data.read = read_noise;
    data.context = &fit;
    toy work;
    toy_open(&work, NULL, "");
    olk_trainer_set_model(work.trainer, &model);
    olk_trainer_set_data(work.trainer, &data);
    olk_trainer_set_val_data(work.trainer, steps > 1 ? &data : NULL);
    olk_trainer_set(work.trainer, "schedule", "constant");
    olk_trainer_set_number(work.trainer, "steps", steps);
    olk_trainer_set_number(work.trainer, "lr", lr);
    assert_int_equal(olk_trainer_train(work.trainer), OLK_OK);
    bool got_worse = strstr(toy_result(&work).json, "\"got_worse\": true") != NULL;
    olk_trainer_destroy(work.trainer);
    return got_worse;
}

static void judges_a_custom_loss_on_its_own_scale(void **state) {
    (void)state;
    /* From 10,000 or -10,000, the loss rises by the square of the rate. */
    const regression positive = {.constant = 0}, negative = {.constant = -20000};
    assert_false(regression_gets_worse(positive, 1, 2));
    assert_false(regression_gets_worse(negative, 1, 2));
    assert_true(regression_gets_worse(positive, 1, 50));
    assert_true(regression_gets_worse(negative, 1, 50));

    /* From a million it falls to 26,900 and ends at 35,600; or falls to 12,500 and ends at 190,000. */
    const regression distant = {.center = 1000};
    assert_false(regression_gets_worse(distant, 4, 290));
    assert_true(regression_gets_worse(distant, 3, 475));
}

static void other_actions_take_a_custom_model(void **state) {
    (void)state;
    toy work;
    open_toy(&work, "");
    olk_trainer_set(work.trainer, "pp", "2");
    assert_int_equal(olk_trainer_verify(work.trainer), OLK_OK);
    olk_trainer_set(work.trainer, "ranks", "4");
    olk_trainer_set(work.trainer, "device", NULL);
    olk_trainer_set(work.trainer, "gpu", "h100");
    assert_int_equal(olk_trainer_plan(work.trainer), OLK_OK);
    assert_non_null(strstr(toy_result(&work).json, "\"pp\": 2, \"data_ranks\": 2"));
    olk_trainer_destroy(work.trainer);
}

static olk_status read_counting(int64_t first, int64_t count, void *const *fields, void *context,
                                olk_error *error) {
    (void)context, (void)error;
    int32_t *tokens = fields[OLK_FIELD_TOKENS], *labels = fields[OLK_FIELD_LABELS];
    for (int64_t i = 0; i < count * SEQ_LEN; i++) {
        tokens[i] = (int32_t)((first + i / SEQ_LEN + i % SEQ_LEN) % 5);
        labels[i] = (tokens[i] + 1) % 5;
    }
    return OLK_OK;
}

static olk_tensor *counted_head(olk_block *block, olk_lm_output *output, void *calls) {
    *(int *)calls += 1;
    return olk_lm_cross_entropy(output, olk_block_field(block, OLK_FIELD_LABELS));
}

static void open_counting(toy *work, const char *out, const olk_lm_options *options) {
    toy_open(work, NULL, out);
    olk_batch_source source = OLK_BATCH_SOURCE_INIT;
    source.samples = 20;
    source.fields[OLK_FIELD_TOKENS] =
        (olk_field){.dtype = OLK_I32, .row_shape = OLK_SHAPE(SEQ_LEN), .present = true};
    source.fields[OLK_FIELD_LABELS] = source.fields[OLK_FIELD_TOKENS];
    source.read = read_counting;
    olk_trainer_set_data(work->trainer, &source);
    olk_trainer_set_lm_options(work->trainer, options);
    olk_trainer_set(work->trainer, "model", FIXTURES "/llama-tied");
    olk_trainer_set(work->trainer, "lr", "0.02");
}

static void trains_a_language_model_on_a_custom_source(void **state) {
    (void)state;
    int head_calls = 0;
    olk_lm_options options = OLK_LM_OPTIONS_INIT;
    options.head = counted_head;
    options.head_context = &head_calls;
    toy work;
    open_counting(&work, "counting", &options);
    work.stop_at_step = 3;
    assert_int_equal(olk_trainer_train(work.trainer), OLK_OK);
    assert_int_equal(olk_trainer_train(work.trainer), OLK_OK);
    assert_true(work.start_step == 3 && toy_result(&work).loss < work.first_loss / 2 && head_calls >= 6);
    assert_true(exists("counting/model/model.safetensors"));
    olk_trainer_destroy(work.trainer);
}

/* The data has taught the model that 1 follows 0. */
static void generate_at_the_end(const olk_event *event, void *context) {
    (void)context;
    if (event->kind != OLK_EVENT_END)
        return;
    assert_ptr_equal(olk_lm_model(event->lm), event->model);
    olk_sampling greedy = OLK_SAMPLING_INIT;
    greedy.temperature = 0;
    int32_t token = 0;
    olk_lm_sequence *sequence = olk_lm_sequence_create(event->lm);
    olk_lm_sequence_append(sequence, &token, 1);
    olk_lm_sequence_sample(sequence, &greedy, &token);
    olk_lm_sequence_destroy(sequence);
    assert_int_equal(token, 1);
}

static void a_callback_generates(void **state) {
    (void)state;
    toy work;
    open_counting(&work, "", NULL);
    olk_trainer_set(work.trainer, "steps", "20");
    work.also_call = generate_at_the_end;
    train_and_close(&work, OLK_RUN_FINISHED);
    assert_int_equal(work.events[OLK_EVENT_END], 1);
}

static void the_head_is_part_of_the_run(void **state) {
    (void)state;
    int head_calls = 0;
    olk_lm_options options = OLK_LM_OPTIONS_INIT;
    options.head = counted_head;
    options.head_context = &head_calls;
    toy work;
    open_counting(&work, "with-head", &options);
    train_and_close(&work, OLK_RUN_FINISHED);
    open_counting(&work, "with-head", NULL);
    expect_failure_and_close(&work, OLK_RUN_REFUSED, OLK_ERROR_ARGUMENT, "was that of a custom head");

    open_counting(&work, "without-head", NULL);
    train_and_close(&work, OLK_RUN_FINISHED);
    open_counting(&work, "without-head", &options);
    expect_failure_and_close(&work, OLK_RUN_REFUSED, OLK_ERROR_ARGUMENT, "is now that of a custom head");

    open_counting(&work, "", rank == 1 ? &options : NULL);
    expect_failure_and_close(&work, OLK_RUN_REFUSED, OLK_ERROR_ARGUMENT, "the use of a custom head");
    open_toy(&work, "");
    olk_trainer_set_lm_options(work.trainer, &options);
    expect_failure_and_close(&work, OLK_RUN_REFUSED, OLK_ERROR_ARGUMENT,
                             "does not apply to a model of your own");
}

static void add_classifier(olk_model *model, void *weight) {
    *(olk_parameter **)weight = olk_model_add_parameter(model, "score.weight", OLK_SHAPE(5, 24), NULL);
}

static olk_tensor *classifier_head(olk_block *block, olk_lm_output *output, void *weight) {
    return olk_linear_cross_entropy(olk_lm_hidden_states(output),
                                    olk_block_parameter(block, *(olk_parameter **)weight),
                                    olk_block_field(block, OLK_FIELD_LABELS));
}

static void trains_only_the_head_of_a_frozen_model(void **state) {
    (void)state;
    olk_parameter *weight;
    olk_lm_options options = OLK_LM_OPTIONS_INIT;
    options.frozen = true;
    toy work;
    open_counting(&work, "frozen", &options);
    expect_failure_and_close(&work, OLK_RUN_REFUSED, OLK_ERROR_ARGUMENT, "nothing to train");

    options.head = classifier_head;
    options.head_setup = add_classifier;
    options.head_context = (void *)&weight;
    open_counting(&work, "frozen", &options);
    olk_trainer_set(work.trainer, "dtype", "f32"); /* Frozen weights are kept only in the compute dtype. */
    olk_trainer_set(work.trainer, "layout", "auto");
    work.stop_at_step = 3;
    assert_int_equal(olk_trainer_train(work.trainer), OLK_OK);
    assert_int_equal(olk_trainer_train(work.trainer), OLK_OK);
    assert_true(work.start_step == 3 && toy_result(&work).loss < work.first_loss);
    /* A new head has zeros for weights, and only guesses. */
    assert_int_equal(olk_trainer_evaluate(work.trainer), OLK_OK);
    assert_true(toy_result(&work).loss < log(5) - 0.1);
    olk_trainer_destroy(work.trainer);

    olk_lm_source *original = olk_lm_source_open(FIXTURES "/llama-tied", NULL, NULL);
    olk_checkpoint *trained = olk_checkpoint_open("frozen/checkpoints/step-6", NULL);
    assert_int_equal(olk_lm_source_compare_weights(original, trained, (olk_progress){0}, NULL), OLK_OK);
    olk_checkpoint_close(trained);
    olk_lm_source_close(original);
}

static void run_bigram(olk_block *block, void *table) {
    olk_tensor *weights = olk_block_parameter(block, *(olk_parameter **)table);
    olk_tensor *logits = olk_embedding(weights, olk_block_field(block, OLK_FIELD_TOKENS));
    olk_block_return(block, olk_cross_entropy(logits, olk_block_field(block, OLK_FIELD_LABELS)));
}

static olk_model *make_bigram(olk_job *job, const olk_model_options *options, void *context) {
    olk_parameter **table = context;
    olk_model *model = olk_model_create(job, OLK_F32);
    olk_model_configure(model, options);
    *table = olk_model_add_parameter(model, "table", OLK_SHAPE(256, 256), NULL);
    olk_model_add_block(model, run_bigram, table, table, 1);
    olk_model_build(model, OLK_WEIGHTS_RANDOM);
    return model;
}

static void trains_a_custom_model_on_files(void **state) {
    (void)state;
    if (rank == 0) {
        FILE *file = fopen("text.txt", "we");
        assert_non_null(file);
        for (int i = 0; i < 200; i++)
            fputs("row ", file);
        fclose(file);
    }
    assert_true(exists("text.txt"));
    toy work;
    toy_open(&work, NULL, "bigram");
    olk_parameter *table;
    olk_model_source model = OLK_MODEL_SOURCE_INIT;
    model.make = make_bigram;
    model.context = &table;
    olk_trainer_set_model(work.trainer, &model);
    olk_trainer_set(work.trainer, "data", "*.txt");
    assert_int_equal(olk_trainer_train(work.trainer), OLK_ERROR_ARGUMENT);
    assert_error(olk_trainer_error(work.trainer), OLK_ERROR_ARGUMENT, "`seq_len` is missing");
    olk_trainer_set_number(work.trainer, "seq_len", SEQ_LEN);
    olk_trainer_set_number(work.trainer, "lr", 1);
    assert_int_equal(olk_trainer_train(work.trainer), OLK_OK);
    assert_true(toy_result(&work).loss < work.first_loss / 2);
    assert_true(exists("bigram/checkpoints/step-6") && !exists("bigram/model"));
    olk_trainer_destroy(work.trainer);
}

static olk_job *create_alone(const olk_job_options *options, void *context, olk_error *error) {
    (void)context;
    return olk_job_create_on(MPI_COMM_SELF, options, error);
}

static void runs_on_a_communicator(void **state) {
    (void)state;
    olk_trainer_setup setup = OLK_TRAINER_SETUP_INIT;
    setup.create_job = create_alone;
    toy work;
    toy_open(&work, &setup, rank == 0 ? "left" : "right");
    toy_use_model(&work);
    toy_use_data(&work);
    train_and_close(&work, OLK_RUN_FINISHED);
    assert_non_null(strstr(work.messages, "1 rank on 1 host"));
    assert_true(exists("left/model") && exists("right/model"));
    expect_near_plain_run(&work);
}

static void prints_nothing_and_leaves_signals_alone(void **state) {
    (void)state;
    toy work;
    open_toy(&work, "quiet");
    work.raise_at_step = 3;
    work.raise_in = OLK_EVENT_STEP;
    work.raise_as = OLK_ERROR_IO;
    struct sigaction before, after;
    sigaction(SIGTERM, NULL, &before);
    fflush(NULL);
    int out = dup(STDOUT_FILENO), err = dup(STDERR_FILENO);
    int capture = open("printed", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    dup2(capture, STDOUT_FILENO);
    dup2(capture, STDERR_FILENO);
    olk_status failed = olk_trainer_train(work.trainer), resumed = olk_trainer_train(work.trainer);
    fflush(NULL);
    dup2(out, STDOUT_FILENO);
    dup2(err, STDERR_FILENO);
    assert_true(failed == OLK_ERROR_IO && resumed == OLK_OK);
    assert_int_equal(lseek(capture, 0, SEEK_END), 0);
    sigaction(SIGTERM, NULL, &after);
    assert_true(before.sa_handler == after.sa_handler);
    close(capture);
    close(out);
    close(err);
    olk_trainer_destroy(work.trainer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(trains_a_custom_model),
        cmocka_unit_test(stops_and_resumes_to_the_same_bits),
        cmocka_unit_test(halves_the_micro_batch_and_recovers),
        cmocka_unit_test(one_ranks_failure_is_everyones),
        cmocka_unit_test(refuses_options_by_name),
        cmocka_unit_test(evaluates_the_weights_that_were_trained),
        cmocka_unit_test(explains_the_callers_mistakes),
        cmocka_unit_test(takes_fewer_samples_than_ranks),
        cmocka_unit_test(judges_a_custom_loss_on_its_own_scale),
        cmocka_unit_test(other_actions_take_a_custom_model),
        cmocka_unit_test(trains_a_language_model_on_a_custom_source),
        cmocka_unit_test(a_callback_generates),
        cmocka_unit_test(the_head_is_part_of_the_run),
        cmocka_unit_test(trains_only_the_head_of_a_frozen_model),
        cmocka_unit_test(trains_a_custom_model_on_files),
        cmocka_unit_test(runs_on_a_communicator),
        cmocka_unit_test(prints_nothing_and_leaves_signals_alone),
    };
    runs_begin();
    return runs_end(cmocka_run_group_tests(tests, NULL, NULL));
}
