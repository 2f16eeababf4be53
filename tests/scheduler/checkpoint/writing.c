/* Asynchronous saving, and all that can stop it. */
#include <math.h>
#include <semaphore.h>
#include <stdio.h>

#include "tests/scheduler/checkpoint/fixture.h"

static olk_status add_when_told(const char *folder, void *signal, olk_error *error) {
    (void)error;
    char path[256];
    snprintf(path, sizeof path, "%s/notes.txt", folder);
    sem_wait(signal);
    FILE *file = fopen(path, "w");
    return file && fputs("mine", file) >= 0 && fclose(file) == 0 ? OLK_OK : OLK_ERROR_IO;
}

static void training_goes_on_while_it_is_written(void **state) {
    (void)state;
    learner *tested = create_learner((layout){.zero = 1});
    checked_step(tested, 1);
    learner_weights saved = weights_of(tested);
    sem_t signal;
    sem_init(&signal, 0, 0);
    olk_checkpoint_contents contents = contents_of(tested);
    contents.add_files = add_when_told;
    contents.context = &signal;
    olk_checkpoint_writer *writer = olk_checkpoint_begin(tested->job, "behind", &contents);
    checked_step(tested, 2);
    assert_true(world_rank > 0 || !olk_checkpoint_written(writer));
    assert_false(scratch_exists("behind"));

    /* An error in training does not harm it. */
    olk_error error;
    olk_error_set(&error, OLK_ERROR_USER, "in training");
    if (world_rank == world_ranks - 1)
        olk_raise(tested->job, &error);
    assert_refused(tested->job, olk_checkpoint_finish(writer), OLK_ERROR_USER, "in training");
    sem_post(&signal);
    assert_int_equal(olk_checkpoint_finish(writer), OLK_OK);
    olk_checkpoint_writer_destroy(writer);
    scratch_assert_holds("behind/notes.txt", "mine");
    assert_false(scratch_exists("behind.partial"));
    checked_load(tested, "behind");
    learner_weights loaded = weights_of(tested);
    assert_memory_equal(&loaded, &saved, sizeof saved);

    /* With no room for a copy it is written at once. A later rank may have nothing to copy. */
    contents = contents_of(tested);
    contents.copy_limit = 1;
    writer = olk_checkpoint_begin(tested->job, "at-once", &contents);
    assert_true(writer && (world_rank > 0 || olk_checkpoint_written(writer)));
    checked_step(tested, 2);
    assert_int_equal(olk_checkpoint_finish(writer), OLK_OK);
    olk_checkpoint_writer_destroy(writer);
    checked_load(tested, "at-once");
    loaded = weights_of(tested);
    assert_memory_equal(&loaded, &saved, sizeof saved);
    destroy_learner(tested);
}

static void a_deferred_one_waits_in_memory(void **state) {
    (void)state;
    learner *tested = create_learner((layout){.zero = 3});
    checked_step(tested, 1);
    learner_weights saved = weights_of(tested);
    olk_checkpoint_contents contents = contents_of(tested);
    contents.deferred = true;
    olk_checkpoint_writer_destroy(olk_checkpoint_begin(tested->job, "unneeded", &contents));
    olk_checkpoint_writer *writer = olk_checkpoint_begin(tested->job, "deferred", &contents);
    checked_step(tested, 2);
    assert_false(scratch_exists("unneeded") || scratch_exists("deferred") ||
                 scratch_exists("deferred.partial"));

    /* A full disk does not cost the copy. */
    if (world_rank == (world_ranks > 1))
        scratch_limit_file_size(200);
    olk_status status = olk_checkpoint_finish(writer);
    scratch_limit_file_size(-1);
    assert_refused(tested->job, status, OLK_ERROR_IO, "File too large");
    assert_int_equal(olk_checkpoint_finish(writer), OLK_OK);
    assert_int_equal(olk_checkpoint_finish(writer), OLK_OK);
    olk_checkpoint_writer_destroy(writer);
    checked_load(tested, "deferred");
    learner_weights loaded = weights_of(tested);
    assert_memory_equal(&loaded, &saved, sizeof saved);

    /* One rank with no room for its copy is enough. */
    contents.copy_limit = world_rank == 0;
    writer = olk_checkpoint_begin(tested->job, "no-room", &contents);
    assert_true(scratch_exists("no-room"));
    assert_int_equal(olk_checkpoint_finish(writer), OLK_OK);
    olk_checkpoint_writer_destroy(writer);
    checked_load(tested, "no-room");
    destroy_learner(tested);
}

static void an_optimizer_may_be_older_than_the_step(void **state) {
    (void)state;
    learner *tested = create_learner((layout){0});
    checked_save(tested, "start");
    checked_step(tested, 1);
    olk_checkpoint *start = open_checkpoint("start");
    assert_int_equal(olk_checkpoint_load(start, tested->model, NULL), OLK_OK);
    olk_checkpoint_close(start);
    checked_save(tested, "rewound");
    checked_load(tested, "rewound");
    destroy_learner(tested);
}

static void a_full_disk_is_every_ranks_error(void **state) {
    (void)state;
    learner *tested = create_learner((layout){.zero = 3});
    olk_checkpoint_contents contents = contents_of(tested);
    int limited = world_ranks > 1;
    if (world_rank == limited)
        scratch_limit_file_size(200);
    olk_status status = olk_checkpoint_save(tested->job, "full", &contents);
    scratch_limit_file_size(-1);
    char text[96];
    snprintf(text, sizeof text, "full.partial/shard-0000%d.safetensors: File too large", limited);
    assert_int_equal(olk_job_error(tested->job)->rank, limited);
    assert_refused(tested->job, status, OLK_ERROR_IO, text);
    assert_false(scratch_exists("full") || scratch_exists("full.partial"));
    checked_save(tested, "full");
    destroy_learner(tested);
}

static void refusals_to_save(void **state) {
    (void)state;
    learner *tested = create_learner((layout){.zero = 2});
    olk_job *job = tested->job;
    olk_checkpoint_contents contents = contents_of(tested);
    checked_save(tested, "taken");
    assert_refused(job, olk_checkpoint_save(job, "taken", &contents), OLK_ERROR_IO, "taken: File exists");
    assert_refused(job, olk_checkpoint_save(job, "no/parent", &contents), OLK_ERROR_IO, "No such file");
    assert_refused(job, olk_checkpoint_save(job, NULL, &contents), OLK_ERROR_ARGUMENT, "path");
    assert_refused(job, olk_checkpoint_save(job, "new", NULL), OLK_ERROR_ARGUMENT, "NULL");
    contents.state = "\xff";
    assert_refused(job, olk_checkpoint_save(job, "new", &contents), OLK_ERROR_ARGUMENT, "UTF-8");

    olk_named_tensor named = {"gain", olk_zeros(job, OLK_F32, OLK_SHAPE(2))};
    contents =
        (olk_checkpoint_contents){sizeof contents, tested->model, .tensors = &named, .tensor_count = 1};
    assert_refused(job, olk_checkpoint_save(job, "new", &contents), OLK_ERROR_ARGUMENT, "named gain");
    named = (olk_named_tensor){"own", olk_tensor_from(job, NULL, OLK_F32, OLK_SHAPE(0), OLK_LOCAL)};
    assert_refused(job, olk_checkpoint_save(job, "new", &contents), OLK_ERROR_PLACEMENT, "own is local");

    contents = contents_of(tested);
    olk_parameter_write(olk_model_parameter(tested->model, UP), 139, 1, &(float){NAN});
    assert_refused(job, olk_checkpoint_save(job, "new", &contents), OLK_ERROR_NON_FINITE, "up is not finite");
    assert_false(scratch_exists("new") || scratch_exists("new.partial"));
    olk_checkpoint_close(open_checkpoint("taken"));
    destroy_learner(tested);
}

static olk_status load_into(olk_job *job, olk_checkpoint *checkpoint, const char *name, olk_shape shape) {
    olk_model *model = olk_model_create(job, OLK_F32);
    olk_model_add_parameter(model, name, shape, NULL);
    olk_model_build(model, OLK_WEIGHTS_ZERO);
    olk_status status = olk_checkpoint_load(checkpoint, model, NULL);
    olk_model_destroy(model);
    return status;
}

static void refusals_to_load(void **state) {
    (void)state;
    learner *tested = create_learner((layout){0});
    olk_job *job = tested->job;
    checked_save(tested, "first");
    checked_step(tested, 1);
    checked_save(tested, "second");
    olk_checkpoint *checkpoint = open_checkpoint("first"),
                   *mixed = open_checkpoint(world_rank == 1 ? "second" : "first");
    assert_refused(job, load_into(job, checkpoint, "other", OLK_SHAPE(10)), OLK_ERROR_ARGUMENT,
                   "has no other");
    assert_refused(job, load_into(job, checkpoint, "gain", OLK_SHAPE(11)), OLK_ERROR_SHAPE,
                   "gain is [11], but [10]");
    assert_refused(job, load_into(job, checkpoint, "gain", OLK_SHAPE(10)), OLK_ERROR_ARGUMENT,
                   "table, which the model lacks");
    assert_refused(job, olk_checkpoint_load(NULL, tested->model, NULL), OLK_ERROR_ARGUMENT, "NULL");
    if (world_ranks > 1)
        assert_refused(job, olk_checkpoint_load(mixed, tested->model, NULL), OLK_ERROR_MISMATCH,
                       "steps 0 and 1");
    olk_optimizer_options sgd = OLK_OPTIMIZER_OPTIONS_INIT;
    sgd.kind = OLK_SGD;
    olk_optimizer *other = olk_optimizer_create(tested->model, &sgd);
    assert_refused(job, olk_checkpoint_load(checkpoint, tested->model, other), OLK_ERROR_ARGUMENT,
                   "is sgd, but");
    olk_optimizer_destroy(other);
    olk_checkpoint_close(mixed);
    olk_checkpoint_close(checkpoint);
    destroy_learner(tested);
}

int test_writing(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(training_goes_on_while_it_is_written),
        cmocka_unit_test(a_deferred_one_waits_in_memory),
        cmocka_unit_test(an_optimizer_may_be_older_than_the_step),
        cmocka_unit_test(a_full_disk_is_every_ranks_error),
        cmocka_unit_test(refusals_to_save),
        cmocka_unit_test(refusals_to_load),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
