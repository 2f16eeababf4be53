/* The sweep's jobs, buffers and tensors. */
#include "tests/api/fixtures.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/io/scratch.h"

#define BUFFER_BYTES ((size_t)16384)
#define MOST_OWNED 64

static olk_job *jobs[2];
static olk_tensor *failed, *of_ended_job;
static olk_error record;
static char home[4096];

static struct {
    void *object;
    void (*free_object)(void *);
} owned[MOST_OWNED];
static int owned_count;

void *own(void *object, void (*free_object)(void *)) {
    assert_true(owned_count < MOST_OWNED);
    owned[owned_count].object = object;
    owned[owned_count++].free_object = free_object;
    return object;
}

void disown(const void *object) {
    for (int i = 0; i < owned_count; i++)
        if (owned[i].object == object)
            owned[i].object = NULL;
}

olk_job_options job_options(void) {
    olk_job_options options = test_job_options();
    options.threads = 1;
    options.memory_limit = 256 << 20;
    return options;
}

static void create_jobs(void) {
    olk_job_options options = job_options();
    jobs[0] = test_job_create(&options);
    options.device = OLK_DEVICE_META;
    jobs[1] = test_job_create(&options);
    olk_job *ended = test_job_create(&options);
    of_ended_job = olk_zeros(ended, OLK_F32, OLK_SHAPE(2, 2));
    test_job_destroy(ended);
    failed = olk_zeros(jobs[0], OLK_F32, OLK_SHAPE(-1));
    assert_int_equal(olk_recover(jobs[0], NULL), OLK_OK);
}

static void empty_directory(void) {
    assert_int_equal(chdir(home), 0);
    scratch_remove("call");
}

void fixtures_begin(bool in_scope) {
    if (!jobs[0])
        create_jobs();
    assert_true(home[0] || getcwd(home, sizeof home));
    assert_true(mkdir("call", 0777) == 0 && chdir("call") == 0);
    record = (olk_error){0};
    olk_scope_begin(jobs[1]);
    olk_scope_begin(jobs[0]);
    if (!in_scope)
        olk_scope_end(jobs[0]);
}

/* A call may have begun or ended a scope, a mode, a span or a trace. One end too many is an error, which is
 * cleared. */
static void reset(olk_job *job) {
    for (int i = 0; i < 2; i++) {
        olk_scope_end(job);
        olk_no_grad_end(job);
        olk_inference_end(job);
        olk_span_end(job);
    }
    assert_int_equal(olk_recover(job, NULL), OLK_OK);
    assert_int_equal(olk_trace_stop(job), OLK_OK);
}

void fixtures_end(void) {
    reset(jobs[0]);
    reset(jobs[1]);
    while (owned_count > 0)
        if (owned[--owned_count].object)
            owned[owned_count].free_object(owned[owned_count].object);
    objects_forget();
    assert_null(jobs_error());
    empty_directory();
}

void fixtures_abandon(void) {
    jobs[0] = jobs[1] = NULL;
    owned_count = 0;
    objects_forget();
    empty_directory();
}

void fixtures_close(void) {
    for (int i = 0; i < COUNT_OF(jobs); i++)
        if (jobs[i])
            test_job_destroy(jobs[i]);
}

olk_job *the_job(void) {
    return jobs[0];
}

olk_job *other_job(void) {
    return jobs[1];
}

static void destroy_job(void *job) {
    test_job_destroy(job);
}

olk_job *spare_job(void) {
    olk_job_options options = job_options();
    return own(test_job_create(&options), destroy_job);
}

const MPI_Comm *world(void) {
    static MPI_Comm comm;
    assert_int_equal(olk_world_start(NULL, NULL, NULL), OLK_OK);
    comm = MPI_COMM_WORLD;
    return &comm;
}

const MPI_Comm *no_communicator(void) {
    static MPI_Comm comm;
    world();
    comm = MPI_COMM_NULL;
    return &comm;
}

const olk_error *jobs_error(void) {
    return olk_job_error(jobs[0]) ? olk_job_error(jobs[0]) : olk_job_error(jobs[1]);
}

olk_error *error_record(void) {
    return &record;
}

void *filled(int byte) {
    return (char *)memset(own(malloc(2 * BUFFER_BYTES), free), byte, 2 * BUFFER_BYTES) + BUFFER_BYTES;
}

void *pair(const void *first, const void *second) {
    const void *both[] = {first, second};
    return memcpy(own(malloc(sizeof both), free), both, sizeof both);
}

const char *text(const char *words) {
    return memcpy(filled(0), words, strlen(words) + 1);
}

const char *long_text(void) {
    return memset(filled(0), 'a', BUFFER_BYTES - 1);
}

olk_tensor *shaped(olk_dtype dtype, olk_shape shape) {
    olk_tensor *zeros = olk_tensor_from(the_job(), filled(0), dtype, shape, OLK_REPLICATED);
    return dtype == OLK_F32 || dtype == OLK_BF16 ? olk_track(zeros) : zeros;
}

olk_tensor *cube(olk_dtype dtype, int dims) {
    return shaped(dtype, (olk_shape){dims, {2, 2, 2, 2, 2, 2}});
}

olk_tensor *transposed(void) {
    return olk_transpose(cube(OLK_F32, 2), 0, 1);
}

olk_tensor *sharded(void) {
    return olk_redistribute(cube(OLK_F32, 2), OLK_AXIS_TENSOR, OLK_CUT(1));
}

olk_tensor *partial(void) {
    return olk_tensor_from(the_job(), filled(0), OLK_F32, OLK_SHAPE(2, 2), OLK_PARTIAL);
}

olk_tensor *local(void) {
    return olk_tensor_from(the_job(), filled(0), OLK_F32, OLK_SHAPE(2, 2), OLK_LOCAL);
}

olk_tensor *far_ids(void) {
    return olk_tensor_from(the_job(), (int32_t[]){INT32_MAX, INT32_MIN}, OLK_I32, OLK_SHAPE(2),
                           OLK_REPLICATED);
}

olk_tensor *loss(void) {
    if (running_output())
        return olk_lm_cross_entropy(running_output(), cube(OLK_I32, 2));
    olk_parameter *weight = parameter_of(built_model());
    olk_block *block = running_block();
    return olk_cross_entropy(block ? olk_block_parameter(block, weight) : olk_parameter_tensor(weight),
                             cube(OLK_I32, 1));
}

olk_tensor *failed_tensor(void) {
    return failed;
}

olk_tensor *released_tensor(void) {
    olk_tensor *tensor = cube(OLK_F32, 2);
    olk_release(tensor);
    return tensor;
}

olk_tensor *tensor_of_ended_job(void) {
    return of_ended_job;
}

olk_tensor *other_jobs_tensor(void) {
    return olk_zeros(other_job(), OLK_F32, OLK_SHAPE(2, 2));
}
