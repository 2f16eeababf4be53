/* Tests DLPack import and export. A second job plays the other library; check_with_python.py tries real
 * ones. */
#include "ops/interop/dlpack.h"

#include <pthread.h>

#include "runtime/core/job.h"
#include "tests/ops/interop/suites.h"

static const float six[] = {0, 1, 2, 3, 4, 5};

typedef struct counted {
    struct DLManagedTensorVersioned managed;
    int64_t shape[2], strides[2];
    int deletions;
} counted;

static void count_deletion(struct DLManagedTensorVersioned *managed) {
    ((counted *)managed)->deletions++;
}

/* Floats on the host. */
static olk_dl_tensor *describe(counted *offered, const void *data, olk_shape shape, int64_t row_stride,
                               int64_t column_stride) {
    *offered = (counted){{1, 3, .deleter = count_deletion},
                         {shape.size[0], shape.size[1]},
                         .strides = {row_stride, column_stride}};
    offered->managed.dl_tensor = (olk_dl_tensor){
        (void *)data, OLK_DL_CPU, 0, 2, OLK_DL_FLOAT, 32, 1, offered->shape, .strides = offered->strides};
    return &offered->managed.dl_tensor;
}

static bool on_cpu(void) {
    return job->info.device == OLK_DEVICE_CPU;
}

static int note_stream(void *noted, void *stream) {
    *(void **)noted = stream;
    return 0;
}

static void *stream_of(olk_job *other) {
    void *stream = NULL;
    if (!on_cpu())
        other->devices->run_foreign(&other->device, note_stream, &stream);
    return stream;
}

static olk_tensor *take(counted *offered) {
    return olk_from_dlpack(job, &offered->managed, NULL, OLK_LOCAL);
}

static void host_memory_is_shared_where_it_can_be(void **state) {
    (void)state;
    counted offered;
    describe(&offered, six, OLK_SHAPE(2, 2), 1, 3)->byte_offset = sizeof(float);
    olk_scope_begin(job);
    olk_tensor *tensor = take(&offered), *view = olk_keep(olk_slice(tensor, 0, 1, 1));
    assert_values(tensor, 1, 4, 2, 5);
    assert_values(olk_matmul(tensor, tensor), 9, 24, 12, 33);
    olk_scope_end(job);
    assert_int_equal(offered.deletions, !on_cpu());
    assert_values(view, 2, 5);
    olk_release(view);
    assert_int_equal(offered.deletions, 1);

    describe(&offered, six + 3, OLK_SHAPE(2, 2), -3, 0);
    assert_values(take(&offered), 3, 3, 0, 0);
    assert_int_equal(offered.deletions, 1);
    olk_dl_tensor *shorts = describe(&offered, (int16_t[]){-1, 300}, OLK_SHAPE(1, 2), 0, 0);
    *shorts = (olk_dl_tensor){shorts->data, OLK_DL_CPU, 0, 2, OLK_DL_INT, 16, 1, .shape = offered.shape};
    assert_values(take(&offered), -1, 300);
    describe(&offered, NULL, OLK_SHAPE(0, 2), 2, 1);
    assert_int_equal(olk_tensor_shape(take(&offered)).size[1], 2);
    assert_int_equal(offered.deletions, 1);
}

/* The first term of a gradient is shared, and the second is added in place if nothing else holds that. */
static void imported_memory_is_never_written(void **state) {
    (void)state;
    counted offered;
    describe(&offered, six, OLK_SHAPE(1, 2), 2, 1);
    olk_scope_begin(job);
    olk_tensor *tracked = olk_track(olk_zeros(job, OLK_F32, OLK_SHAPE(1, 2))), *seed = take(&offered);
    olk_backward_from(tracked, seed);
    olk_release(seed);
    olk_backward_from(tracked, olk_tensor_from(job, six + 4, OLK_F32, OLK_SHAPE(1, 2), OLK_LOCAL));
    assert_values(olk_tensor_gradient(tracked), 4, 6);
    olk_scope_end(job);
}

#define REFUSES(change, kind, text)                                                                          \
    (tensor = describe(&offered, six, OLK_SHAPE(2, 3), 3, 1), (change), take(&offered),                      \
     assert_int_equal(offered.deletions, 1), assert_refused(kind, text))

static void what_is_refused_is_deleted_once(void **state) {
    (void)state;
    counted offered;
    olk_dl_tensor *tensor;
    REFUSES(offered.managed.major = 2, OLK_ERROR_UNSUPPORTED, "DLPack 2.3");
    REFUSES(tensor->code = OLK_DL_COMPLEX, OLK_ERROR_DTYPE, "complex");
    REFUSES(tensor->lanes = 4, OLK_ERROR_DTYPE, "4 lanes");
    REFUSES(tensor->ndim = -1, OLK_ERROR_SHAPE, "dimensions");
    REFUSES(tensor->shape = NULL, OLK_ERROR_ARGUMENT, "shape is NULL");
    REFUSES(tensor->data = NULL, OLK_ERROR_ARGUMENT, "is NULL");
    REFUSES(tensor->strides[0] = INT64_MAX, OLK_ERROR_OVERFLOW, "strides");
    REFUSES(tensor->device_type = 10, OLK_ERROR_DEVICE, "device type is 10");
    REFUSES((tensor->device_type = OLK_DL_CUDA, tensor->device_id = 99), OLK_ERROR_DEVICE, "GPU 99");
    describe(&offered, six, OLK_SHAPE(2, 3), 3, 1);
    assert_true(olk_tensor_failed(olk_from_dlpack(NULL, &offered.managed, NULL, OLK_LOCAL)));
    assert_int_equal(offered.deletions, 1);
}

static void *delete_elsewhere(void *argument) {
    struct DLManagedTensorVersioned *managed = argument;
    managed->deleter(managed);
    return NULL;
}

static void exported_memory_is_released_from_any_thread(void **state) {
    (void)state;
    olk_job *producer = test_job_create(NULL);
    olk_scope_begin(producer);
    olk_tensor *tensor = olk_tensor_from(producer, six, OLK_F32, OLK_SHAPE(2, 3), OLK_LOCAL);
    struct DLManagedTensorVersioned *exported = olk_to_dlpack(olk_transpose(tensor, 0, 1), stream_of(job));
    olk_scope_end(producer);
    assert_true(exported->major == 1 && exported->flags == OLK_DL_READ_ONLY &&
                exported->dl_tensor.strides[1] == 3);
    assert_int_equal(exported->dl_tensor.device_type, on_cpu() ? OLK_DL_CPU : OLK_DL_CUDA);
    olk_release(olk_zeros(producer, OLK_F32, OLK_SHAPE(6)));
    assert_int_not_equal(producer->pool.usage.in_use, 0);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, delete_elsewhere, exported), 0);
    pthread_join(thread, NULL);
    olk_release(olk_zeros(producer, OLK_F32, OLK_SHAPE(6)));
    assert_int_equal(producer->pool.usage.in_use, 0);
    test_job_destroy(producer);
}

static void exported_tensors_outlast_their_job(void **state) {
    (void)state;
    olk_job *producer = test_job_create(NULL);
    olk_tensor *tensor = olk_tensor_from(producer, six, OLK_F32, OLK_SHAPE(2, 3), OLK_LOCAL);
    void *stream = stream_of(job);
    olk_tensor *own = olk_from_dlpack(producer, olk_to_dlpack(tensor, stream), stream, OLK_LOCAL);
    olk_from_dlpack(producer, olk_to_dlpack(own, stream), stream, OLK_LOCAL);
    struct DLManagedTensor *columns = olk_to_dlpack_legacy(olk_slice(own, 1, 1, 2), stream);
    struct DLManagedTensorVersioned *reversed = olk_to_dlpack(tensor, stream);
    assert_ptr_equal(columns->dl_tensor.data, (float *)reversed->dl_tensor.data + 1);
    test_job_destroy(producer);

    reversed->dl_tensor.byte_offset = 2 * sizeof(float);
    reversed->dl_tensor.strides[1] = -1;
    assert_values(olk_from_dlpack(job, reversed, stream, OLK_LOCAL), 2, 1, 0, 5, 4, 3);
    assert_values(olk_from_dlpack_legacy(job, columns, stream, OLK_LOCAL), 1, 2, 4, 5);
}

/* Queues the doubling of six floats in the other job's memory, and lets go of them. */
static olk_tensor *double_theirs(counted *offered, const void *data, olk_job *other) {
    olk_dl_tensor *tensor = describe(offered, data, OLK_SHAPE(1, 6), 6, 1);
    tensor->device_type = on_cpu() ? OLK_DL_CPU : OLK_DL_CUDA;
    tensor->device_id = other->device.index;
    olk_tensor *borrowed = olk_from_dlpack(job, &offered->managed, stream_of(other), OLK_LOCAL);
    olk_tensor *doubled = olk_add(borrowed, borrowed);
    olk_release(borrowed);
    return doubled;
}

static void streams_are_waited_for(void **state) {
    (void)state;
    /* The other library's work is still queued when it hands over, and ours when we let go. */
    olk_job *other = test_job_create(NULL);
    olk_tensor *small = olk_tensor_from(other, six, OLK_F32, OLK_SHAPE(1, 6), OLK_LOCAL);
    olk_value sum = olk_input(&(olk_call){.job = other}, olk_add(small, small), "the sum");
    counted offered;
    olk_tensor *doubled = double_theirs(&offered, olk_value_data(&sum), other);
    assert_int_equal(offered.deletions, on_cpu());
    assert_values(doubled, 0, 4, 8, 12, 16, 20);
    assert_int_equal(offered.deletions, 1);

    /* The consumer calls the deleter with its work still queued, and the producer reuses the memory at
     * once. */
    struct DLManagedTensorVersioned *exported = olk_to_dlpack(small, stream_of(job));
    olk_release(small);
    doubled = double_theirs(&offered, exported->dl_tensor.data, other);
    exported->deleter(exported);
    assert_values(olk_zeros(other, OLK_F32, OLK_SHAPE(6)), 0, 0, 0, 0, 0, 0);
    assert_values(doubled, 0, 2, 4, 6, 8, 10);
    test_job_destroy(other);
}

int test_dlpack(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(host_memory_is_shared_where_it_can_be),
                                       cmocka_unit_test(imported_memory_is_never_written),
                                       cmocka_unit_test(what_is_refused_is_deleted_once),
                                       cmocka_unit_test(exported_memory_is_released_from_any_thread),
                                       cmocka_unit_test(exported_tensors_outlast_their_job),
                                       cmocka_unit_test(streams_are_waited_for)};
    return cmocka_run_group_tests_name("dlpack", tests, NULL, NULL);
}
