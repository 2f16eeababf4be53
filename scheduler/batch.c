/* Running a batch through a model's blocks, a micro-batch at a time. */
#include <stdlib.h>

#include "comm/comm.h"
#include "ops/backward.h"
#include "ops/op.h"
#include "scheduler/block.h"

typedef struct batch_run {
    olk_model *model;
    olk_batch batch;
    int64_t first_row, rows; /* this rank's share */
    int64_t micro_batches;   /* the same on every rank */
    int64_t *tape_lengths;   /* before each block; NULL for forward only */
    olk_value *totals;
} batch_run;

static olk_shape field_shape(const olk_field *field, int64_t rows) {
    olk_shape shape = {.dims = field->row_shape.dims + 1, .size = {rows}};
    for (int i = 0; i < field->row_shape.dims; i++)
        shape.size[i + 1] = field->row_shape.size[i];
    return shape;
}

static void check_field(const olk_call *call, const olk_field *field, int index, int64_t rows) {
    if (field->row_shape.dims < 0 || field->row_shape.dims >= OLK_MAX_DIMS)
        olk_fail(call, OLK_ERROR_SHAPE, "a row of field %d has %d dimensions, but may have 0 to %d", index,
                 field->row_shape.dims, OLK_MAX_DIMS - 1);
    else if (olk_check_shape(call, field->dtype, field_shape(field, rows)) && !field->data &&
             olk_shape_count(field_shape(field, rows)) > 0)
        olk_fail(call, OLK_ERROR_ARGUMENT, "field %d has no data for this rank's %" PRId64 " rows", index,
                 rows);
}

static int64_t divide_up(int64_t total, int64_t each) {
    return total / each + (total % each != 0);
}

static bool plan_run(olk_call *call, olk_model *model, const olk_batch *batch, batch_run *run) {
    *run = (batch_run){.model = model, .batch = OLK_BATCH_INIT};
    if (!olk_check_built(call, model) || !olk_check_present(call, batch, "the batch") ||
        !olk_read_options(call, &run->batch, batch))
        return false;
    if (call->job->block)
        return olk_fail(call, OLK_ERROR_ARGUMENT, "a block cannot run a batch");
    if (model->block_count == 0)
        return olk_fail(call, OLK_ERROR_ARGUMENT, "the model has no blocks");
    if (run->batch.rows < 0 || run->batch.micro_rows < 0)
        return olk_fail(call, OLK_ERROR_ARGUMENT,
                        "rows (%" PRId64 ") and micro_rows (%" PRId64 ") cannot be negative", run->batch.rows,
                        run->batch.micro_rows);
    olk_job_share(call->job, run->batch.rows, &run->first_row, &run->rows);
    for (int i = 0; i < OLK_MAX_FIELDS; i++)
        if (run->batch.fields[i].present)
            check_field(call, &run->batch.fields[i], i, run->rows);

    int64_t largest_share = divide_up(run->batch.rows, call->job->ranks[OLK_AXIS_DATA]);
    bool splits = run->batch.micro_rows > 0 && largest_share > 0;
    run->micro_batches = splits ? divide_up(largest_share, run->batch.micro_rows) : 1;
    return olk_ok(call);
}

static void upload_fields(olk_call *call, const olk_batch *batch, int64_t first, int64_t rows,
                          olk_value *fields) {
    for (int i = 0; i < OLK_MAX_FIELDS; i++) {
        const olk_field *field = &batch->fields[i];
        fields[i] = OLK_NO_VALUE;
        if (!field->present)
            continue;
        int64_t skipped = olk_shape_count(field_shape(field, first)) * (int64_t)olk_dtype_size(field->dtype);
        const char *data = field->data ? (const char *)field->data + skipped : NULL;
        fields[i] = olk_value_from_host(call, data, field->dtype, field_shape(field, rows));
        fields[i].layout.along[OLK_AXIS_DATA] = OLK_UNCUT(OLK_LOCAL);
    }
}

static bool check_result(const olk_model *model, const olk_activations *result) {
    olk_call last = {.job = model->job, .origin = model->blocks[model->block_count - 1].origin};
    if (result->count != 1)
        return olk_fail(&last, OLK_ERROR_ARGUMENT,
                        "the last block must return one loss, but returned %d tensors", result->count);
    return olk_check_loss(&last, &result->values[0], "the last block's result");
}

/* In the last micro-batch a block's gradients are whole as soon as backward leaves it, and go off at once. */
static void run_backward(const olk_call *call, const batch_run *run, const olk_value *loss, bool is_last) {
    olk_seed_loss(call, loss);
    for (int block = run->model->block_count - 1; block >= 0; block--) {
        olk_backward_to(call, run->tape_lengths[block]);
        if (is_last)
            olk_buckets_send(call, run->model, block);
    }
}

static void run_micro_batch(const olk_call *whole, const batch_run *run, int64_t index) {
    olk_call call = olk_call_nested(whole);
    olk_job *job = call.job;
    int64_t micro_rows = run->batch.micro_rows ? run->batch.micro_rows : run->rows,
            first = index * micro_rows;
    int64_t rows = run->rows - first < micro_rows ? run->rows - first : micro_rows;
    olk_value fields[OLK_MAX_FIELDS];
    upload_fields(&call, &run->batch, first, rows, fields);
    job->first_row = run->first_row + first;

    olk_activations activations = {.count = 0};
    for (int block = 0; block < run->model->block_count && olk_ok(&call); block++) {
        if (run->tape_lengths)
            run->tape_lengths[block] = job->tape.length;
        olk_block_run(run->model, block, fields, &activations);
    }
    if (check_result(run->model, &activations)) {
        if (run->tape_lengths)
            run_backward(&call, run, &activations.values[0], index == run->micro_batches - 1);
        olk_add_to_totals(&call, run->totals, &activations.values[0]);
    }
    olk_activations_release(job, &activations);
    olk_call_end(&call);
}

static void run_batch(const olk_call *call, const batch_run *run) {
    olk_job *job = call->job;
    int64_t first_row = job->first_row, tape_length = job->tape.length;
    int depth = job->handles.depth;
    /* The tape must outlast each block's scope, as it does inside any other. */
    olk_scope_begin(job);
    for (int64_t i = 0; i < run->micro_batches && olk_ok(call); i++)
        run_micro_batch(call, run, i);
    olk_tape_drop(job, tape_length);
    olk_scopes_unwind(job, depth);
    job->first_row = first_row;
}

olk_status olk_forward_backward_at(OLK_SITE, olk_model *model, const olk_batch *batch) {
    olk_call call = OLK_MODEL_CALL(model, "olk_forward_backward");
    batch_run run;
    if (!plan_run(&call, model, batch, &run))
        return olk_call_status(&call);
    call.job->stepping = true;
    if (model->buckets_sent > 0)
        olk_fail(
            &call, OLK_ERROR_ARGUMENT,
            "this step has had its batch: call olk_optimizer_step first, and accumulate with micro_rows");
    run.totals = &call.job->totals;
    run.tape_lengths = olk_host_allocate(&call, (size_t)model->block_count, sizeof *run.tape_lengths);
    run_batch(&call, &run);
    free(run.tape_lengths);
    olk_buckets_finish(&call, model);
    return olk_call_status(&call);
}

olk_status olk_evaluate_at(OLK_SITE, olk_model *model, const olk_batch *batch, double *sum, double *count) {
    olk_call call = OLK_MODEL_CALL(model, "olk_evaluate");
    batch_run run;
    if (!plan_run(&call, model, batch, &run) || !olk_check_present(&call, sum, "sum") ||
        !olk_check_present(&call, count, "count"))
        return olk_call_status(&call);
    olk_value totals = OLK_NO_VALUE;
    run.totals = &totals;
    call.job->evaluating = true;
    run_batch(&call, &run);
    call.job->evaluating = false;

    double figures[OLK_TOTALS];
    bool passed = olk_value_to_host(&call, totals, figures, OLK_F64) &&
                  olk_host_reduce(&call, OLK_AXIS_DATA, figures, OLK_F64, OLK_TOTALS, OLK_SUM);
    if (passed) {
        *sum = figures[OLK_TOTAL_LOSS];
        *count = figures[OLK_TOTAL_COUNT];
    }
    olk_value_release(call.job, &totals);
    return olk_vote_status(&call, passed);
}
