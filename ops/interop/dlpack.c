/* Imports and exports tensors through DLPack, without a copy where possible. runtime/memory/external.h keeps
 * the shared memory alive. */
#include "ops/interop/dlpack.h"

#include <stdlib.h>

#include "oarlock/exchange.h"
#include "ops/interop/tensor.h"
#include "ops/op.h"

static const uint8_t codes[] = {[OLK_KIND_FLOAT] = OLK_DL_FLOAT,
                                [OLK_KIND_BFLOAT] = OLK_DL_BFLOAT,
                                [OLK_KIND_SIGNED] = OLK_DL_INT,
                                [OLK_KIND_UNSIGNED] = OLK_DL_UINT,
                                [OLK_KIND_BOOL] = OLK_DL_BOOL};

/* A tensor that another library has handed over. */
typedef struct imported_tensor {
    const olk_dl_tensor *tensor;
    void (*deleter)(void *managed);
    /* NULL once a storage has taken ownership. */
    void *managed;
    void *stream;
    /* The fields below are set as the tensor is checked. */
    olk_element_type type;
    olk_dtype dtype;
    olk_shape shape;
    char *data;
    bool on_host;
} imported_tensor;

static void read_type(const olk_call *call, imported_tensor *imported) {
    const olk_dl_tensor *tensor = imported->tensor;
    imported->type = (olk_element_type){.width = tensor->bits / 8};
    for (int kind = OLK_KIND_FLOAT; kind <= OLK_KIND_BOOL; kind++)
        if (codes[kind] == tensor->code)
            imported->type.kind = kind;
    if (tensor->lanes != 1 || tensor->bits % 8 != 0 || !olk_element_dtype(imported->type, &imported->dtype))
        olk_fail(
            call, OLK_ERROR_DTYPE,
            "the DLPack tensor has type code %d%s of %d bits and %d lanes; floats of 16 to 64 bits, integers "
            "and bools can be taken, in one lane",
            tensor->code, tensor->code == OLK_DL_COMPLEX ? " (complex)" : "", tensor->bits, tensor->lanes);
}

static void read_shape(const olk_call *call, imported_tensor *imported) {
    const olk_dl_tensor *tensor = imported->tensor;
    imported->shape.dims = tensor->ndim;
    if (tensor->ndim > 0 && !tensor->shape)
        olk_fail(call, OLK_ERROR_ARGUMENT, "the DLPack tensor's shape is NULL");
    for (int i = 0; tensor->shape && i < tensor->ndim && i < OLK_MAX_DIMS; i++)
        imported->shape.size[i] = tensor->shape[i];
    olk_check_shape(call, imported->dtype, imported->shape);
    if (tensor->byte_offset > OLK_MAX_BYTES)
        olk_fail(call, OLK_ERROR_OVERFLOW, "the DLPack tensor's byte_offset is %" PRIu64 ", beyond 2^56",
                 tensor->byte_offset);
    else if (tensor->data)
        imported->data = (char *)tensor->data + tensor->byte_offset;
}

static void read_device(const olk_call *call, imported_tensor *imported) {
    const olk_job *job = call->job;
    int type = imported->tensor->device_type, id = imported->tensor->device_id;
    imported->on_host = type == OLK_DL_CPU || type == OLK_DL_CUDA_HOST;
    if (imported->on_host)
        return;
    if (type != OLK_DL_CUDA && type != OLK_DL_CUDA_MANAGED)
        olk_fail(call, OLK_ERROR_DEVICE,
                 "the DLPack tensor's device type is %d; move it to the cpu or to cuda", type);
    else if (job->info.device != OLK_DEVICE_CUDA)
        olk_fail(call, OLK_ERROR_DEVICE,
                 "the DLPack tensor is on GPU %d, but the job is not on cuda; move it to the cpu", id);
    else if (type == OLK_DL_CUDA && id != job->device.index)
        olk_fail(call, OLK_ERROR_DEVICE, "the DLPack tensor is on GPU %d, but this rank has GPU %d", id,
                 job->device.index);
}

/* Returns whether all strides are positive and no two elements overlap, as ops expect of a view. */
static bool is_plain_view(const olk_strides *strides) {
    for (int i = 0; i < strides->dims; i++) {
        int64_t reach = 0;
        for (int j = 0; j < strides->dims; j++)
            if (j != i && strides->step[j] <= strides->step[i])
                reach += strides->step[j] * (strides->size[j] - 1);
        if (strides->step[i] <= 0 || strides->step[i] <= reach)
            return false;
    }
    return true;
}

/* Returns a view of the other library's memory, which the caller releases. */
static olk_value borrow(const olk_call *call, imported_tensor *imported) {
    olk_value value = olk_value_reshaped((olk_value){.dtype = imported->dtype}, imported->shape);
    for (int i = 0; imported->tensor->strides && i < value.shape.dims; i++)
        if (value.shape.size[i] > 1)
            value.stride[i] = imported->tensor->strides[i];
    olk_follow_stream(call, imported->stream);
    value.storage = olk_storage_import(call, imported->data, imported->deleter, imported->managed);
    if (value.storage)
        imported->managed = NULL;
    return value;
}

static olk_tensor *import_checked(olk_call *call, imported_tensor *imported, olk_placement placement) {
    const int64_t *steps = imported->tensor->strides;
    olk_strides strides;
    if (!olk_check_strided(call, imported->data, imported->type, imported->shape, steps, &strides))
        return olk_call_return(call, OLK_NO_VALUE);
    bool empty = olk_shape_count(imported->shape) == 0;
    bool as_it_is = imported->type.width == (int)olk_dtype_size(imported->dtype) &&
                    !(imported->type.kind == OLK_KIND_UNSIGNED && imported->dtype == OLK_I64) &&
                    ((uintptr_t)imported->data & (uintptr_t)(imported->type.width - 1)) == 0;
    bool shares = !empty && as_it_is && is_plain_view(&strides);
    bool shares_host_memory = shares && call->job->info.device == OLK_DEVICE_CPU;
    if (empty || (imported->on_host && !shares_host_memory))
        return olk_return_made(call,
                               olk_value_gathered(call, imported->data, imported->type, imported->shape,
                                                  &strides, imported->dtype),
                               placement);
    if (!as_it_is)
        olk_fail(call, OLK_ERROR_DTYPE,
                 "the DLPack tensor is on a GPU, and is unaligned, or has integers that are no dtype; copy "
                 "it as %s",
                 olk_dtype_name(imported->dtype));
    olk_value borrowed = borrow(call, imported);
    olk_tensor *tensor =
        olk_return_made(call, shares ? borrowed : olk_duplicate(call, borrowed, borrowed.dtype), placement);
    olk_value_release(call->job, &borrowed);
    return tensor;
}

static olk_tensor *import_tensor(olk_call *call, imported_tensor imported, olk_placement placement) {
    olk_check_present(call, call->job, "the job");
    olk_check_host_placement(call, placement);
    if (olk_check_present(call, imported.managed, "the DLPack tensor") && imported.tensor) {
        read_type(call, &imported);
        read_shape(call, &imported);
        read_device(call, &imported);
    }
    olk_tensor *tensor = olk_ok(call) && imported.tensor ? import_checked(call, &imported, placement)
                                                         : olk_call_return(call, OLK_NO_VALUE);
    if (imported.managed)
        imported.deleter(imported.managed);
    return tensor;
}

static void delete_theirs(void *lender) {
    struct DLManagedTensorVersioned *managed = lender;
    if (managed->deleter)
        managed->deleter(managed);
}

static void delete_their_legacy(void *lender) {
    struct DLManagedTensor *managed = lender;
    if (managed->deleter)
        managed->deleter(managed);
}

olk_tensor *olk_from_dlpack_at(OLK_SITE, olk_job *job, struct DLManagedTensorVersioned *managed, void *stream,
                               olk_placement placement) {
    olk_call call = OLK_CALL(job, "olk_from_dlpack");
    if (managed && managed->major != OLK_DL_MAJOR)
        olk_fail(&call, OLK_ERROR_UNSUPPORTED,
                 "the tensor is of DLPack %" PRIu32 ".%" PRIu32 "; ask its library for version 1",
                 managed->major, managed->minor);
    return import_tensor(
        &call,
        (imported_tensor){managed ? &managed->dl_tensor : NULL, delete_theirs, managed, .stream = stream},
        placement);
}

olk_tensor *olk_from_dlpack_legacy_at(OLK_SITE, olk_job *job, struct DLManagedTensor *managed, void *stream,
                                      olk_placement placement) {
    return import_tensor(&OLK_CALL(job, "olk_from_dlpack_legacy"),
                         (imported_tensor){managed ? &managed->dl_tensor : NULL, delete_their_legacy, managed,
                                           .stream = stream},
                         placement);
}

/* An exported tensor, in both of DLPack's forms. */
typedef struct exported_tensor {
    struct DLManagedTensorVersioned versioned;
    struct DLManagedTensor legacy;
    olk_value value;
    olk_exported *reference;
} exported_tensor;

static void end_export(exported_tensor *exported) {
    olk_exported_end(exported->reference);
    free(exported);
}

static void delete_ours(struct DLManagedTensorVersioned *managed) {
    end_export(managed->manager_ctx);
}

static void delete_our_legacy(struct DLManagedTensor *managed) {
    end_export(managed->manager_ctx);
}

static void describe(exported_tensor *exported, const olk_job *job, uint64_t flags) {
    olk_value *value = &exported->value;
    olk_element_type type = olk_element_type_of(value->dtype);
    bool on_gpu = job->info.device == OLK_DEVICE_CUDA;
    olk_dl_tensor tensor = {.data = olk_value_data(value),
                            .device_type = on_gpu ? OLK_DL_CUDA : OLK_DL_CPU,
                            .device_id = on_gpu ? job->device.index : 0,
                            .ndim = value->shape.dims,
                            .code = codes[type.kind],
                            .bits = (uint8_t)(8 * type.width),
                            .lanes = 1,
                            .shape = value->shape.size,
                            .strides = value->stride};
    exported->versioned = (struct DLManagedTensorVersioned){.major = OLK_DL_MAJOR,
                                                            .manager_ctx = exported,
                                                            .deleter = delete_ours,
                                                            .flags = flags,
                                                            .dl_tensor = tensor};
    exported->legacy = (struct DLManagedTensor){tensor, exported, delete_our_legacy};
}

static exported_tensor *export_tensor(olk_call *call, olk_tensor *tensor, void *stream) {
    olk_value value = olk_input(call, tensor, "the tensor");
    if (olk_ok(call) && call->job->device_info.shapes_only)
        olk_fail(call, OLK_ERROR_DEVICE, "the meta device has no values to lend");
    if (olk_ok(call))
        olk_external_collect(call);
    /* Since a ZeRO 3 weight has memory only while its block runs, it is exported as a copy. */
    bool copies = olk_ok(call) && olk_is_placeholder(&value);
    if (copies)
        value = olk_duplicate(call, value, value.dtype);
    olk_synchronise(call);
    exported_tensor *exported = olk_host_allocate(call, 1, sizeof *exported);
    if (exported)
        *exported =
            (exported_tensor){.value = value, .reference = olk_exported_begin(call, value.storage, stream)};
    if (exported && exported->reference) {
        /* Because some consumers ignore the read-only flag, the integer bounds can no longer be trusted. */
        value.storage->contents.ids.known = false;
        describe(exported, call->job, copies ? OLK_DL_IS_COPIED : OLK_DL_READ_ONLY);
        olk_call_end(call);
        return exported;
    }
    free(exported);
    olk_call_status(call);
    return NULL;
}

struct DLManagedTensorVersioned *olk_to_dlpack_at(OLK_SITE, olk_tensor *tensor, void *stream) {
    exported_tensor *exported = export_tensor(&OLK_CALL(OLK_JOB_OF(tensor), "olk_to_dlpack"), tensor, stream);
    return exported ? &exported->versioned : NULL;
}

struct DLManagedTensor *olk_to_dlpack_legacy_at(OLK_SITE, olk_tensor *tensor, void *stream) {
    exported_tensor *exported =
        export_tensor(&OLK_CALL(OLK_JOB_OF(tensor), "olk_to_dlpack_legacy"), tensor, stream);
    return exported ? &exported->legacy : NULL;
}
