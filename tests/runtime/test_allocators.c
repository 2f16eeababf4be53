/* Checks the arena, the size cache and the guarded mode, on the device under test. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ops/kernels/launch.h"
#include "tests/support/support.h"

#define MIB ((int64_t)1 << 20)

/* AddressSanitizer would end the program at an overrun. */
#ifdef __SANITIZE_ADDRESS__
#define SANITIZED true
#else
#define SANITIZED false
#endif

static olk_job *create_job(const char *allocator, int64_t limit) {
    setenv("OARLOCK_ALLOCATOR", allocator, 1);
    olk_job_options options = test_job_options();
    options.memory_limit = limit;
    return test_job_create(&options);
}

static olk_storage *allocate(olk_job *job, int64_t bytes) {
    return olk_storage_create(&(olk_call){.job = job, .origin = {.op = "allocate"}}, bytes);
}

static void freed_memory_splits_and_merges(void **state) {
    (void)state;
    olk_job *job = create_job("arena", 0);
    olk_storage_release(job, allocate(job, 24 * MIB));
    const olk_memory_info warm = job->pool.usage;
    olk_storage *parts[6];
    for (int i = 0; i < COUNT_OF(parts); i++)
        parts[i] = allocate(job, 4 * MIB);
    for (int i = 0; i < COUNT_OF(parts); i++)
        olk_storage_release(job, parts[i * 5 % COUNT_OF(parts) ^ 1]);
    olk_storage_release(job, allocate(job, 23 * MIB));
    assert_int_equal(job->pool.usage.device_allocations, warm.device_allocations);
    assert_int_equal(job->pool.usage.reserved, warm.reserved);
    test_job_destroy(job);
}

static void holes_are_unmapped_to_make_room_under_the_limit(void **state) {
    (void)state;
    olk_job *job = create_job("arena", 32 * MIB);
    olk_storage *parts[8];
    for (int i = 0; i < COUNT_OF(parts); i++)
        parts[i] = allocate(job, 4 * MIB);
    for (int i = 0; i < COUNT_OF(parts); i += 2)
        olk_storage_release(job, parts[i]);
    parts[0] = allocate(job, 12 * MIB);
    assert_job_ok(job);
    assert_int_equal(job->pool.given_back, 12 * MIB);
    assert_int_equal(job->pool.usage.reserved, 32 * MIB);
    olk_storage_release(job, parts[0]);
    for (int i = 1; i < COUNT_OF(parts); i += 2)
        olk_storage_release(job, parts[i]);
    test_job_destroy(job);
}

static void holes_may_pass_the_default_limit_but_not_a_given_one(void **state) {
    (void)state;
    olk_job *job = create_job("arena", 0);
    assert_in_range(job->pool.most_reserved - job->pool.usage.limit, job->pool.usage.limit / 100,
                    job->pool.usage.limit / 32);
    test_job_destroy(job);
    job = create_job("arena", 32 * MIB);
    assert_int_equal(job->pool.most_reserved, 32 * MIB);
    test_job_destroy(job);
}

typedef struct filled {
    olk_storage *storage;
    int64_t bytes;
    uint8_t pattern;
} filled;

static void check_and_release(olk_job *job, filled *held) {
    uint8_t ends[2];
    olk_call call = {.job = job};
    olk_download(&call, &ends[0], held->storage->memory, 1);
    olk_download(&call, &ends[1], (char *)held->storage->memory + held->bytes - 1, 1);
    assert_job_ok(job);
    assert_true(ends[0] == held->pattern && ends[1] == held->pattern);
    olk_storage_release(job, held->storage);
    held->storage = NULL;
}

/* Whatever fits under the limit is allocated, however fragmented the memory is, and no two tensors share a
 * byte. */
static void run_random_sizes(const char *allocator) {
    const int64_t limit = 24 * MIB;
    olk_job *job = create_job(allocator, limit);
    filled held[24] = {0};
    uint64_t seed = 7;
    for (int round = 0; round < 600; round++) {
        filled *place = &held[test_random_below(&seed, COUNT_OF(held))];
        if (place->storage)
            check_and_release(job, place);
        int64_t bytes = 1 + test_random_below(&seed, (int64_t)8 << test_random_below(&seed, 21));
        bytes = round % 3 ? bytes : 1 + test_random_below(&seed, 8 * MIB);
        if (olk_round_to_class(bytes) > limit - job->pool.usage.in_use)
            continue;
        *place = (filled){allocate(job, bytes), bytes, (uint8_t)(round % 250)};
        assert_job_ok(job);
        assert_int_equal((uintptr_t)place->storage->memory % OLK_ALIGNMENT, 0);
        OLK_ENQUEUE(&(olk_call){.job = job}, fill, place->storage->memory, place->pattern, (size_t)bytes);
    }
    for (int i = 0; i < COUNT_OF(held); i++)
        if (held[i].storage)
            check_and_release(job, &held[i]);
    assert_true(job->pool.given_back > limit);
    assert_true(olk_pool_trim(&(olk_call){.job = job}));
    assert_int_equal(job->pool.usage.reserved, 0);
    test_job_destroy(job);
}

static void random_sizes_fit_the_limit_and_never_overlap(void **state) {
    (void)state;
    run_random_sizes("arena");
    run_random_sizes("cache");
    run_random_sizes("guarded");
    /* A simulated GPU that cannot map pages. */
    setenv("OARLOCK_SIM_WRONG", "paging", 1);
    run_random_sizes("arena");
    unsetenv("OARLOCK_SIM_WRONG");
}

static void guarded_memory_is_poison_even_when_reused(void **state) {
    (void)state;
    olk_job *job = create_job("guarded", 0);
    olk_release(olk_zeros(job, OLK_F32, OLK_SHAPE(7)));
    float values[7];
    olk_storage *storage = allocate(job, sizeof values);
    assert_int_equal(job->pool.usage.device_allocations, 1);
    assert_true(olk_download(&(olk_call){.job = job}, values, storage->memory, sizeof values));
    for (int i = 0; i < COUNT_OF(values); i++)
        assert_true(isnan(values[i]));
    olk_storage_release(job, storage);
    test_job_destroy(job);
}

static void an_unknown_allocator_is_refused(void **state) {
    (void)state;
    setenv("OARLOCK_ALLOCATOR", "buddy", 1);
    olk_job_options options = test_job_options();
    olk_error error;
    assert_null(olk_job_create(&options, &error));
    assert_error(&error, OLK_ERROR_ARGUMENT, "\"buddy\", but must be arena, cache or guarded");
}

static olk_status write_twice_as_much(olk_custom_call *call) {
    memset(call->outputs[0].data, 0, 2 * (size_t)call->outputs[0].count * sizeof(float));
    return OLK_OK;
}

static void a_custom_op_that_overruns_is_named_at_once(void **state) {
    (void)state;
    if (SANITIZED || test_job_options().device != OLK_DEVICE_CPU)
        skip();
    olk_job *job = create_job("guarded", 0);
    olk_custom_op op = OLK_CUSTOM_OP_INIT;
    op.name = "careless";
    op.dims = "... -> ...";
    op.cpu.forward = write_twice_as_much;
    olk_tensor *input = olk_zeros(job, OLK_F32, OLK_SHAPE(100));
    assert_true(olk_tensor_failed(olk_custom(&op, NULL, &input, 1)));
    assert_error(olk_job_error(job), OLK_ERROR_INTERNAL, "wrote past the end of 400 bytes");
    assert_string_equal(olk_job_error(job)->op, "careless");
    olk_job_destroy(job, NULL);
}

/* On the simulator the error is sticky, so this comes last. A real GPU needs compute-sanitizer. */
static void a_write_just_past_a_guarded_tensor_is_an_error(void **state) {
    (void)state;
    olk_job *job = create_job("guarded", 0);
    bool on_cpu = job->info.device == OLK_DEVICE_CPU;
    if (SANITIZED || !(on_cpu || strstr(job->info.device_name, "simulator"))) {
        test_job_destroy(job);
        skip();
    }
    olk_call call = {.job = job, .origin = {.op = "add"}};
    olk_value eight = olk_value_zeros(&call, OLK_F32, OLK_SHAPE(8));
    olk_storage *seven = allocate(job, 7 * sizeof(float));
    OLK_LAUNCH(&call, add, OLK_F32, seven->memory, olk_value_data(&eight), olk_value_data(&eight), 8, 8);
    olk_synchronise(&call);
    olk_storage_release(job, seven);
    olk_call_end(&call);
    olk_error error;
    olk_job_destroy(job, &error);
    if (on_cpu)
        assert_error(&error, OLK_ERROR_INTERNAL, "wrote past the end of 28 bytes");
    else
        assert_error(&error, OLK_ERROR_BACKEND, "illegal memory access");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(freed_memory_splits_and_merges),
        cmocka_unit_test(holes_are_unmapped_to_make_room_under_the_limit),
        cmocka_unit_test(holes_may_pass_the_default_limit_but_not_a_given_one),
        cmocka_unit_test(random_sizes_fit_the_limit_and_never_overlap),
        cmocka_unit_test(guarded_memory_is_poison_even_when_reused),
        cmocka_unit_test(an_unknown_allocator_is_refused),
        cmocka_unit_test(a_custom_op_that_overruns_is_named_at_once),
        cmocka_unit_test(a_write_just_past_a_guarded_tensor_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
