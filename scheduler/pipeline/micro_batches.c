#include "scheduler/pipeline/micro_batches.h"

#include "ops/op.h"
#include "runtime/core/arithmetic.h"
#include "runtime/tensor/scalar.h"

static olk_shape field_shape(const olk_field *field, int64_t samples) {
    olk_shape shape = {.dims = field->row_shape.dims + 1, .size = {samples}};
    for (int i = 0; i < field->row_shape.dims; i++)
        shape.size[i + 1] = field->row_shape.size[i];
    return shape;
}

static void check_field_shape(const olk_call *call, const olk_field *field, int index, int64_t samples) {
    if (field->row_shape.dims < 0 || field->row_shape.dims >= OLK_MAX_DIMS)
        olk_fail(call, OLK_ERROR_SHAPE, "a sample of field %d has %d dimensions, but may have 0 to %d", index,
                 field->row_shape.dims, OLK_MAX_DIMS - 1);
    else
        olk_check_shape(call, field->dtype, field_shape(field, samples));
}

static int64_t count_micro_batches(const olk_job *job, const olk_batch *batch) {
    int64_t largest_share = olk_divide_up(batch->rows, job->ranks[OLK_AXIS_DATA]);
    if (batch->micro_rows == 0 || largest_share == 0)
        return 1;
    return olk_divide_up(largest_share, batch->micro_rows);
}

bool olk_batch_split(olk_call *call, const olk_model *model, const olk_batch *batch, olk_local_batch *local) {
    *local = (olk_local_batch){.batch = OLK_BATCH_INIT};
    if (!olk_check_built(call, model) || !olk_check_present(call, batch, "the batch"))
        return false;
    if (!olk_read_options(call, &local->batch, batch))
        return false;
    if (olk_in_block(call->job))
        return olk_fail(call, OLK_ERROR_ARGUMENT, "a block cannot run a batch");
    if (model->block_count == 0)
        return olk_fail(call, OLK_ERROR_ARGUMENT, "the model has no blocks");
    if (local->batch.rows < 0 || local->batch.micro_rows < 0)
        return olk_fail(call, OLK_ERROR_ARGUMENT,
                        "rows (%" PRId64 ") and micro_rows (%" PRId64 ") cannot be negative",
                        local->batch.rows, local->batch.micro_rows);
    olk_job_share(call->job, local->batch.rows, &local->samples.first, &local->samples.count);
    local->micro_batches = count_micro_batches(call->job, &local->batch);
    for (int i = 0; i < OLK_MAX_FIELDS; i++)
        if (local->batch.fields[i].present)
            check_field_shape(call, &local->batch.fields[i], i, local->samples.count);
    return olk_ok(call);
}

bool olk_batch_check_data(const olk_call *call, const olk_local_batch *local) {
    for (int i = 0; i < OLK_MAX_FIELDS; i++) {
        const olk_field *field = &local->batch.fields[i];
        if (field->present && !field->data && olk_shape_count(field_shape(field, local->samples.count)) > 0)
            olk_fail(call, OLK_ERROR_ARGUMENT, "field %d has no data for this rank's %" PRId64 " samples", i,
                     local->samples.count);
    }
    return olk_ok(call);
}

/* A micro-batch's samples, counted from the start of this rank's share. */
static olk_range samples_of(const olk_local_batch *local, int64_t index) {
    int64_t full_size = local->batch.micro_rows ? local->batch.micro_rows : local->samples.count;
    int64_t first = index * full_size, left = local->samples.count - first;
    return (olk_range){.first = first, .count = olk_min_i64(left, full_size)};
}

int64_t olk_micro_batch_size(const olk_local_batch *local, int64_t index) {
    return samples_of(local, index).count;
}

/* A field with no data has no elements, or belongs to the planner's dry run, in which it counts as zeros. */
static olk_value upload_field(olk_call *call, const olk_field *field, olk_range samples) {
    olk_shape shape = field_shape(field, samples.count);
    if (field->data) {
        int64_t skipped =
            olk_shape_count(field_shape(field, samples.first)) * (int64_t)olk_dtype_size(field->dtype);
        return olk_value_from_host(call, (const char *)field->data + skipped, field->dtype, shape);
    }
    olk_value value = olk_value_create(call, field->dtype, shape);
    if (olk_ok(call) && olk_is_integer(field->dtype))
        olk_take_bounds(&value, NULL, 0);
    return value;
}

olk_micro_batch olk_micro_batch_upload(const olk_call *call, const olk_local_batch *local, int64_t index) {
    olk_range samples = samples_of(local, index);
    olk_micro_batch micro_batch = {.first_sample = local->samples.first + samples.first};
    olk_call uploading = olk_call_nested(call);
    for (int i = 0; i < OLK_MAX_FIELDS; i++) {
        if (!local->batch.fields[i].present)
            continue;
        micro_batch.fields[i] = olk_value_retain(upload_field(&uploading, &local->batch.fields[i], samples));
        micro_batch.fields[i].placements.along[OLK_AXIS_DATA] = OLK_UNSHARDED(OLK_LOCAL);
    }
    olk_call_end(&uploading);
    return micro_batch;
}

void olk_micro_batch_release(olk_job *job, olk_micro_batch *micro_batch) {
    for (int i = 0; i < OLK_MAX_FIELDS; i++)
        olk_value_release(job, &micro_batch->fields[i]);
}
