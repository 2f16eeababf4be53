/* Loads tensors from files and saves them to files, which joins io/formats/ to the tensors of a job. */
#include <stdlib.h>

#include "io/formats/tensor_file.h"
#include "ops/interop/tensor.h"
#include "ops/op.h"

static olk_value read_value(olk_call *call, olk_tensor_file *tensors, const char *name) {
    olk_error error;
    olk_tensor_file_entry entry = OLK_TENSOR_FILE_ENTRY_INIT;
    int index = olk_tensor_file_choose(tensors, name, &error);
    if (index < 0 || olk_tensor_file_describe(tensors, index, &entry, &error) != OLK_OK)
        olk_fail_with(call, &error);
    olk_value value = olk_value_create(call, entry.dtype, entry.shape);
    void *elements = olk_filling_begin(call, &value);
    if (elements && olk_tensor_file_fill(tensors, index, elements, value.dtype, olk_shape_count(value.shape),
                                         olk_job_progress(call->job), &error) != OLK_OK)
        olk_fail_with(call, &error);
    olk_filling_end(call, &value, elements);
    return value;
}

olk_tensor *olk_tensor_from_file_at(OLK_SITE, olk_job *job, olk_tensor_file *tensors, const char *name,
                                    olk_placement placement) {
    olk_call call = OLK_CALL(job, "olk_tensor_from_file");
    olk_value value = OLK_NO_VALUE;
    if (olk_check_present(&call, job, "the job") && olk_check_present(&call, tensors, "the file") &&
        olk_check_host_placement(&call, placement))
        value = read_value(&call, tensors, name);
    return olk_return_made(&call, value, placement);
}

olk_tensor *olk_tensor_load_at(OLK_SITE, olk_job *job, const char *path, const char *name,
                               olk_placement placement) {
    olk_call call = OLK_CALL(job, "olk_tensor_load");
    if (!olk_check_present(&call, job, "the job") || !olk_check_host_placement(&call, placement))
        return olk_call_return(&call, OLK_NO_VALUE);
    olk_error error;
    olk_tensor_file *tensors = olk_tensor_file_open(path, &error);
    if (!tensors)
        olk_fail_with(&call, &error);
    olk_value value = tensors ? read_value(&call, tensors, name) : OLK_NO_VALUE;
    olk_tensor_file_close(tensors);
    return olk_return_made(&call, value, placement);
}

/* The state of a save. Only the tensor that is being written has a contiguous copy. */
typedef struct saving {
    olk_call call; /* owns that copy, as a temporary */
    const olk_named_tensor *tensors;
    olk_value flat;
} saving;

static bool fetch(void *context, int index, int64_t first, int64_t count, void *data, olk_dtype dtype) {
    saving *save = context;
    if (first == 0) {
        olk_call_end(&save->call);
        olk_value value = olk_input(&save->call, save->tensors[index].tensor, "a tensor");
        save->flat = olk_value_flat(olk_dense(&save->call, value));
    }
    olk_report_progress(save->call.job);
    return olk_value_to_host(&save->call, olk_value_sliced(save->flat, 0, first, count), data, dtype);
}

static olk_array_description describe(const olk_call *call, const olk_named_tensor *named) {
    const char *name = named->name ? named->name : "the tensor";
    olk_value value = olk_input(call, named->tensor, name);
    for (int axis = 0; axis < OLK_MESH_AXES; axis++) {
        olk_placement placement = value.placements.along[axis].placement;
        if (placement == OLK_SHARDED || placement == OLK_PARTIAL)
            olk_fail(call, OLK_ERROR_PLACEMENT,
                     "%.200s is %s on the %s axis; save olk_replicate of it, or olk_local_shard for this "
                     "rank's shard",
                     name, olk_placement_name(placement), olk_axis_name(axis));
    }
    return (olk_array_description){named->name, value.dtype, value.shape};
}

static olk_status save(olk_call *call, const char *path, const olk_named_tensor *tensors, int count,
                       olk_tensor_format format) {
    olk_check_present(call, path, "path");
    if (count < 1 || !tensors)
        olk_fail(call, OLK_ERROR_ARGUMENT,
                 "there is nothing to save: the count is %d, and the tensors are%s NULL", count,
                 tensors ? " not" : "");
    if (olk_ok(call) && call->job->device_info.shapes_only)
        olk_fail(call, OLK_ERROR_DEVICE, "the meta device has no values to save");
    olk_array_description *arrays = olk_host_allocate(call, (size_t)count, sizeof *arrays);
    for (int i = 0; arrays && tensors && i < count && olk_ok(call); i++)
        arrays[i] = describe(call, &tensors[i]);
    saving context = {olk_call_nested(call), .tensors = tensors};
    olk_error error;
    /* libzip's own file calls do not pass through the I/O watch, so the whole write is watched as one. */
    int ticket = olk_io_begin("write", path, -1);
    if (olk_ok(call) &&
        olk_tensor_file_write(path, format, &(olk_array_source){arrays, count, fetch, &context}, &error) !=
            OLK_OK)
        olk_fail_with(call, &error);
    olk_io_end(ticket);
    olk_call_end(&context.call);
    free(arrays);
    return olk_call_status(call);
}

olk_status olk_tensors_save_at(OLK_SITE, olk_job *job, const char *path, const olk_named_tensor *tensors,
                               int count, olk_tensor_format format) {
    olk_call call = OLK_CALL(job, "olk_tensors_save");
    olk_check_present(&call, job, "the job");
    return save(&call, path, tensors, count, format);
}

olk_status olk_tensor_save_at(OLK_SITE, olk_tensor *tensor, const char *path) {
    olk_call call = OLK_CALL(OLK_JOB_OF(tensor), "olk_tensor_save");
    olk_input(&call, tensor, "the tensor");
    return save(&call, path, &(olk_named_tensor){"arr_0", tensor}, 1, OLK_FORMAT_BY_NAME);
}
