/* Stores an op's operands in the way that an `arrival` asks for, runs the op, and reads back its results. */
#include "tests/ops/arrival.h"

#include <math.h>

/* Padding is one element before the view and two after. */
enum {
    PADDING_BEFORE = 1,
    PADDING = 3,
    MAX_WATCHED = 2 * MAX_OPERANDS + 2
};

typedef struct array_storage {
    storage_kind storage;
    olk_shape shape, stored_shape;
    int axis; /* that is padded, or swapped with the next */
} array_storage;

typedef struct op_run {
    olk_job *job;
    const op_problem *problem;
    olk_dtype dtype;
    const arrival *how;
    olk_parameter *parameters[MAX_OPERANDS];
    struct {
        olk_tensor *tensor;
        array values;
    } watched[MAX_WATCHED];
    int watched_count;
} op_run;

static bool is_swapped(storage_kind storage) {
    return storage == LAST_AXES_SWAPPED || storage == FIRST_AXES_SWAPPED;
}

static array_storage storage_of(storage_kind storage, olk_shape shape) {
    if (storage != DENSE && shape.dims < 2)
        storage = MISALIGNED;
    array_storage stored_as = {storage, shape, storage == MISALIGNED ? OLK_SHAPE(shape_count(shape)) : shape,
                               0};
    if (storage == PADDED_COLUMNS)
        stored_as.axis = shape.dims - 1;
    else if (storage == PADDED_ROWS || storage == LAST_AXES_SWAPPED)
        stored_as.axis = shape.dims - 2;
    if (is_swapped(storage))
        stored_as.stored_shape = swapped_shape(shape, stored_as.axis, stored_as.axis + 1);
    else if (storage != DENSE)
        stored_as.stored_shape.size[stored_as.axis] += PADDING;
    return stored_as;
}

static int64_t stored_index(const array_storage *stored_as, int64_t index) {
    if (stored_as->storage == DENSE)
        return index;
    if (is_swapped(stored_as->storage))
        return swapped_index(stored_as->shape, stored_as->axis, stored_as->axis + 1, index);
    int64_t inner = stored_as->storage == PADDED_ROWS ? stored_as->shape.size[stored_as->axis + 1] : 1;
    int64_t span = (stored_as->stored_shape.size[stored_as->axis] - PADDING) * inner;
    return index + (index / span * PADDING + PADDING_BEFORE) * inner;
}

static array stored_values(storage_kind storage, array values, double padding) {
    array_storage stored_as = storage_of(storage, values.shape);
    array stored = array_new(stored_as.stored_shape);
    for (int64_t i = 0; i < stored.count; i++)
        stored.at[i] = padding;
    for (int64_t i = 0; i < values.count; i++)
        stored.at[stored_index(&stored_as, i)] = values.at[i];
    return stored;
}

static olk_tensor *view_of(storage_kind storage, olk_tensor *stored, olk_shape shape) {
    array_storage stored_as = storage_of(storage, shape);
    if (storage == DENSE)
        return stored;
    if (is_swapped(stored_as.storage))
        return olk_transpose(stored, stored_as.axis, stored_as.axis + 1);
    int64_t count = stored_as.stored_shape.size[stored_as.axis] - PADDING;
    olk_tensor *slice = olk_slice(stored, stored_as.axis, PADDING_BEFORE, count);
    return stored_as.storage == MISALIGNED ? olk_reshape(slice, shape) : slice;
}

static olk_tensor *watch(op_run *run, olk_tensor *tensor, array values) {
    run->watched[run->watched_count].tensor = tensor;
    run->watched[run->watched_count++].values = values;
    return tensor;
}

static array global_values(const op_run *run, olk_tensor *tensor) {
    return run->how->placed ? array_gather(run->job, tensor) : array_download(run->job, tensor);
}

static void check_inputs_unchanged(const op_run *run) {
    for (int w = 0; w < run->watched_count; w++) {
        array before = run->watched[w].values, after = global_values(run, run->watched[w].tensor);
        for (int64_t i = 0; i < before.count; i++)
            if (after.at[i] != before.at[i] && !(isnan(after.at[i]) && isnan(before.at[i])))
                fail_msg("%s: element %lld of an input went from %g to %g", run->how->name, (long long)i,
                         before.at[i], after.at[i]);
    }
}

static olk_tensor *constant_view(op_run *run, array values, olk_dtype dtype, double padding, bool local) {
    array stored = stored_values(run->how->storage, values, padding);
    olk_tensor *tensor = array_upload(run->job, stored, dtype, local ? OLK_LOCAL : OLK_REPLICATED);
    return view_of(run->how->storage, watch(run, tensor, stored), values.shape);
}

/* Two ranks each get half of a partial sum. Halving rounds nothing, and it exposes an op that mistakes one
 * rank's term for the sum. */
static olk_tensor *spread_terms(olk_job *job, olk_tensor *partial, array values) {
    int rank = olk_job_rank(job, OLK_AXIS_TENSOR), last = olk_job_ranks(job, OLK_AXIS_TENSOR) - 1;
    double share = 0.5 * (rank == last) - 0.5 * (rank == 0);
    array moved = array_new(values.shape);
    for (int64_t i = 0; i < values.count; i++)
        moved.at[i] = isfinite(values.at[i]) ? share * values.at[i] : 0;
    olk_tensor *term = array_upload(job, moved, olk_tensor_dtype(partial), OLK_REPLICATED);
    return olk_add(partial, olk_from_shard(term, OLK_AXIS_TENSOR, OLK_PLACED(OLK_PARTIAL), 0));
}

olk_tensor *redistribute_to(olk_job *job, olk_tensor *tensor, array values, tensor_placement placement) {
    tensor = olk_redistribute(tensor, OLK_AXIS_TENSOR, placement.along[OLK_AXIS_TENSOR]);
    if (placement.along[OLK_AXIS_TENSOR].placement == OLK_PARTIAL)
        tensor = spread_terms(job, tensor, values);
    tensor = olk_redistribute(tensor, OLK_AXIS_DATA, placement.along[OLK_AXIS_DATA]);
    for (olk_axis axis = 0; axis < PLACED_AXES && olk_job_status(job) == OLK_OK; axis++)
        assert_int_equal(olk_tensor_placement(tensor, axis), placement.along[axis].placement);
    return tensor;
}

static olk_dtype smallest_dtype(array indexes) {
    double least = 0, most = 0;
    for (int64_t i = 0; i < indexes.count; i++) {
        least = fmin(least, indexes.at[i]);
        most = fmax(most, indexes.at[i]);
    }
    if (least < 0)
        return most <= INT8_MAX ? OLK_I8 : OLK_I32;
    return most <= UINT8_MAX ? OLK_U8 : OLK_I32;
}

static bool is_operand(const op_run *run, int index) {
    return run->problem->params->operands[index].present;
}

/* Padding is NaN, so that a kernel that reads past its view spoils its result. */
static array stored_operand(const op_run *run, int index) {
    return stored_values(run->how->storage, run->problem->operands[index], NAN);
}

static olk_model *make_parameters(op_run *run) {
    olk_model *model = olk_model_create(run->job, run->dtype);
    for (int i = 0; i < MAX_OPERANDS; i++) {
        if (!is_operand(run, i) || run->how->constant >> i & 1)
            continue;
        olk_parameter_options options = OLK_PARAMETER_OPTIONS_INIT;
        options.frozen = run->how->frozen >> i & 1;
        const op_placements *placed = run->how->placed;
        if (placed && placed->parameters_are_sharded &&
            placed->operands[i].along[OLK_AXIS_TENSOR].placement == OLK_SHARDED)
            options.sharding = placed->operands[i].along[OLK_AXIS_TENSOR];
        olk_shape shape = storage_of(run->how->storage, run->problem->operands[i].shape).stored_shape;
        run->parameters[i] = olk_model_add_parameter(model, (char[]){(char)('a' + i), 0}, shape, &options);
    }
    olk_model_build(model, OLK_WEIGHTS_ZERO);
    for (int i = 0; i < MAX_OPERANDS; i++)
        if (run->parameters[i])
            array_write(run->parameters[i], stored_operand(run, i));
    assert_job_ok(run->job);
    return model;
}

static olk_tensor *operand_tensor(op_run *run, int index) {
    array values = run->problem->operands[index];
    if (!run->parameters[index])
        return constant_view(run, values, run->dtype, NAN, run->how->local && index == 0);
    array stored = stored_operand(run, index);
    olk_tensor *tensor = watch(run, olk_parameter_tensor(run->parameters[index]), stored);
    if (run->how->intermediate)
        tensor = watch(run, olk_add(tensor, olk_zeros(run->job, run->dtype, stored.shape)), stored);
    return view_of(run->how->storage, tensor, values.shape);
}

static olk_tensor *placed_operand(op_run *run, int index) {
    olk_tensor *tensor = operand_tensor(run, index);
    if (!run->how->placed)
        return tensor;
    array values = run->problem->operands[index];
    return redistribute_to(run->job, tensor, values, run->how->placed->operands[index]);
}

static olk_tensor *forward(op_run *run) {
    const op_case *params = run->problem->params;
    array indexes = run->problem->indexes;
    op_inputs in = {.params = params, .job = run->job};
    for (int i = 0; i < MAX_OPERANDS; i++)
        if (is_operand(run, i))
            in.operands[i] = placed_operand(run, i);
    for (int i = 1; i < params->uses; i++)
        in.operands[i] = in.operands[0];
    if (indexes.at) {
        olk_dtype dtype = run->how->wide_indexes ? OLK_I64 : smallest_dtype(indexes);
        in.indexes = constant_view(run, indexes, dtype, 0, run->how->local);
        if (run->how->placed)
            in.indexes = redistribute_to(run->job, in.indexes, indexes, run->how->placed->indexes);
    }
    olk_tensor *output = params->op->call(&in);
    if (run->how->twice && !params->op->integer_result)
        output = olk_add(output, params->op->call(&in));

    assert_job_ok(run->job);
    bool local = run->how->local && (in.indexes || !run->parameters[0]);
    olk_placement placement = OLK_REPLICATED;
    if (local)
        placement = params->op->is_loss ? OLK_PARTIAL : OLK_LOCAL;
    if (!run->how->placed)
        assert_int_equal(olk_tensor_placement(output, OLK_AXIS_DATA), placement);
    olk_dtype dtype = params->op->is_loss || params->op->f32_result ? OLK_F32 : run->dtype;
    assert_int_equal(olk_tensor_dtype(output),
                     params->op->integer_result ? params->op->integer_result : dtype);
    return output;
}

static bool is_trained(const op_run *run, int index) {
    return run->parameters[index] && !(run->how->frozen >> index & 1) &&
           !run->problem->params->op->integer_result;
}

static void backward(op_run *run, olk_tensor *output) {
    bool any_trained = false;
    for (int i = 0; i < MAX_OPERANDS; i++)
        any_trained |= is_trained(run, i);
    if (!any_trained)
        return;
    /* Each data-parallel rank has its own gradients. They add up to the global gradient if the output's
     * gradients do. */
    if (run->how->placed && olk_job_ranks(run->job, OLK_AXIS_DATA) > 1)
        output = olk_redistribute(output, OLK_AXIS_DATA, OLK_PLACED(OLK_PARTIAL));
    if (run->how->as_loss) {
        olk_backward(output);
        return;
    }
    array values = run->problem->output_gradient;
    olk_tensor *gradient = constant_view(run, values, olk_tensor_dtype(output), NAN, false);
    if (run->how->placed)
        gradient =
            redistribute_to(run->job, gradient, values,
                            (tensor_placement){.along[OLK_AXIS_TENSOR] = run->how->placed->output_gradient});
    olk_backward_from(output, gradient);
}

static array read_gradient(const op_run *run, int index) {
    array gradient = array_new(run->problem->operands[index].shape);
    array_storage stored_as = storage_of(run->how->storage, gradient.shape);
    array all = array_read_gradient(run->job, run->parameters[index]);
    double *stored = all.at;
    for (int64_t i = 0; i < gradient.count; i++) {
        gradient.at[i] = stored[stored_index(&stored_as, i)];
        stored[stored_index(&stored_as, i)] = 0;
    }
    for (int64_t i = 0; i < all.count; i++)
        if (stored[i] != 0)
            fail_msg("%s: operand %d has a gradient of %g outside its view", run->how->name, index,
                     stored[i]);
    return gradient;
}

static int64_t bytes_in_use(const olk_job *job) {
    olk_memory_info memory = OLK_MEMORY_INFO_INIT;
    assert_int_equal(olk_job_memory(job, &memory), OLK_OK);
    return memory.in_use;
}

op_outcome run_op(olk_job *job, const op_problem *problem, olk_dtype dtype, const arrival *how) {
    op_run run = {.job = job, .problem = problem, .dtype = dtype, .how = how};
    op_outcome outcome = {0};
    int64_t bytes_before = bytes_in_use(job);
    olk_model *model = make_parameters(&run);
    olk_scope_begin(job);
    olk_tensor *output = forward(&run);
    if (how->read_first)
        outcome.output = global_values(&run, output);
    backward(&run, output);
    if (!how->read_first)
        outcome.output = global_values(&run, output);
    for (int i = 0; i < MAX_OPERANDS; i++)
        if (is_trained(&run, i))
            outcome.gradients[i] = read_gradient(&run, i);
    check_inputs_unchanged(&run);
    olk_scope_end(job);
    olk_model_destroy(model);
    assert_job_ok(job);
    /* After olk_backward the job still holds the step's loss. */
    if (!how->as_loss)
        assert_int_equal(bytes_in_use(job), bytes_before);
    return outcome;
}
