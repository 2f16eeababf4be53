/* Turns values into tensor handles and back, and releases the handles of a scope when it ends. */
#include "runtime/tensor/handles.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "runtime/core/job.h"

_Static_assert(sizeof(uintptr_t) == 8, "handles need 64-bit pointers");

#define MAX_JOBS 256
#define MAX_SLOTS (1 << 24)

static _Atomic(olk_job *) jobs[MAX_JOBS]; /* number 0 means no job */
static atomic_uint last_serial;
static _Thread_local int scope_job_number;

static olk_tensor *pack(int job_number, int slot, uint32_t serial) {
    uintptr_t bits = (uintptr_t)job_number << 56 | (uintptr_t)slot << 32 | serial;
    return (olk_tensor *)bits; // NOLINT(performance-no-int-to-ptr)
}

static olk_job *job_in(const olk_tensor *tensor) {
    return jobs[(uintptr_t)tensor >> 56];
}

static int index_in(const olk_tensor *tensor) {
    return (int)((uintptr_t)tensor >> 32) & (MAX_SLOTS - 1);
}

static olk_tensor *failed_tensor(const olk_job *job) {
    return pack(job ? job->handles.job_number : 0, 0, 1);
}

static olk_slot *live_slot(const olk_tensor *tensor) {
    olk_job *job = job_in(tensor);
    int index = index_in(tensor);
    if (!job || index == 0 || index >= job->handles.slot_count)
        return NULL;
    olk_slot *slot = &job->handles.slots[index];
    return slot->serial && slot->serial == (uint32_t)(uintptr_t)tensor ? slot : NULL;
}

static void free_slot(olk_job *job, olk_slot *slot) {
    olk_value_release(job, &slot->value);
    slot->serial = 0;
    slot->next_free = job->handles.first_free;
    job->handles.first_free = (int)(slot - job->handles.slots);
}

bool olk_handles_open(const olk_call *call) {
    for (int number = 1; number < MAX_JOBS; number++) {
        olk_job *none = NULL;
        if (atomic_compare_exchange_strong(&jobs[number], &none, call->job)) {
            call->job->handles = (olk_handles){.job_number = number, .slot_count = 1};
            return true;
        }
    }
    return olk_fail(call, OLK_ERROR_UNSUPPORTED, "a process can have %d jobs at a time", MAX_JOBS - 1);
}

void olk_handles_close(olk_job *job) {
    olk_handles *handles = &job->handles;
    for (int i = 1; i < handles->slot_count; i++)
        olk_value_release(job, &handles->slots[i].value);
    free(handles->slots);
    free(handles->scoped);
    if (scope_job_number == handles->job_number)
        scope_job_number = 0;
    jobs[handles->job_number] = NULL;
    *handles = (olk_handles){0};
}

void olk_handles_drop_uncommitted(olk_job *job) {
    for (int i = 1; i < job->handles.slot_count; i++) {
        olk_value *value = &job->handles.slots[i].value;
        if (value->gradient && value->gradient->role == OLK_GRADIENT_OF_TRACKED) {
            value->gradient->written = false;
            olk_gradient_end_write(value->gradient);
        }
        if (value->storage && value->storage->contents.made_in == job->commits)
            olk_value_release(job, value);
    }
}

olk_job *olk_job_of(olk_tensor *const *tensors, int count) {
    for (int i = 0; i < count; i++)
        if (job_in(tensors[i]))
            return job_in(tensors[i]);
    return jobs[scope_job_number];
}

bool olk_check_present(olk_call *call, const void *argument, const char *name) {
    if (argument)
        return olk_ok(call);
    if (!call->job)
        call->job = olk_job_of(NULL, 0);
    return olk_fail(call, OLK_ERROR_ARGUMENT, "%s is NULL", name);
}

static olk_slot *argument_slot(const olk_call *call, olk_tensor *tensor, const char *name) {
    /* Another job's slots are not read, since another thread may be changing them. */
    const olk_job *owner = job_in(tensor);
    olk_slot *slot = owner == call->job ? live_slot(tensor) : NULL;
    if (slot)
        return slot;
    if (!tensor)
        olk_fail(call, OLK_ERROR_ARGUMENT, "%s is NULL", name);
    else if (index_in(tensor) == 0)
        olk_fail(call, OLK_ERROR_ARGUMENT, "%s is a failed tensor", name);
    else if (owner && owner != call->job)
        olk_fail(call, OLK_ERROR_DEVICE,
                 "%s belongs to another job; olk_tensor_read and olk_tensor_from take values across", name);
    else
        olk_fail(call, OLK_ERROR_ARGUMENT, "%s was released, or its scope has ended; olk_keep makes one last",
                 name);
    return NULL;
}

/* Under ZeRO 3 a parameter has memory only while its block runs. Meta reads no data, so there a stage may run
 * other stages' blocks. */
static bool is_out_of_reach(const olk_job *job, const olk_value *value) {
    return olk_is_placeholder(value) && !olk_placeholder_is_bound(value) && olk_value_bytes(value) > 0 &&
           !job->device_info.shapes_only;
}

static const olk_value *input_value(const olk_call *call, olk_tensor *tensor, const char *name) {
    static const olk_value absent;
    const olk_slot *slot = argument_slot(call, tensor, name);
    if (slot && !slot->value.storage)
        olk_fail(call, OLK_ERROR_ARGUMENT,
                 "%s is a failed tensor: olk_recover dropped the step that computed it", name);
    else if (slot && is_out_of_reach(call->job, &slot->value))
        olk_fail(call, OLK_ERROR_ARGUMENT,
                 "%s is a parameter that ZeRO 3 has released: it is valid only while its block runs", name);
    return slot && olk_ok(call) ? &slot->value : &absent;
}

/* A tensor that was kept from an earlier step is a constant in this one, as if it had been detached. */
static olk_gradient *attached_gradient(const olk_job *job, const olk_value *value) {
    olk_gradient *gradient = value->gradient;
    if (!gradient)
        return NULL;
    if (olk_is_parameter_gradient(gradient))
        return gradient->role == OLK_GRADIENT_OF_FROZEN_PARAMETER ? NULL : gradient;
    return gradient->step == job->step.index ? gradient : NULL;
}

static olk_gradient *wanted_gradient(const olk_job *job, const olk_value *value) {
    if (!value->gradient || job->tape.modes.no_grad || job->tape.modes.inference)
        return NULL;
    return attached_gradient(job, value);
}

static olk_value with_gradient(const olk_value *value, olk_gradient *gradient) {
    olk_value copy = *value;
    copy.gradient = gradient;
    return copy;
}

olk_value olk_input_attached(const olk_call *call, olk_tensor *tensor, const char *name) {
    const olk_value *value = input_value(call, tensor, name);
    return with_gradient(value, attached_gradient(call->job, value));
}

olk_value olk_input_lazy(const olk_call *call, olk_tensor *tensor, const char *name) {
    const olk_value *value = input_value(call, tensor, name);
    return with_gradient(value, wanted_gradient(call->job, value));
}

olk_value olk_input(const olk_call *call, olk_tensor *tensor, const char *name) {
    const olk_value *value = input_value(call, tensor, name);
    olk_gradient *gradient = wanted_gradient(call->job, value);
    if (value->storage && value->storage->contents.deferred)
        olk_node_compute(call->job, value->storage->contents.deferred);
    /* The usual case avoids with_gradient, because reading a whole struct just after writing a part of it
     * stalls the processor. */
    return gradient == value->gradient ? *value : with_gradient(value, gradient);
}

static int take_slot(const olk_call *call) {
    olk_handles *handles = &call->job->handles;
    int index = handles->first_free;
    if (index) {
        handles->first_free = handles->slots[index].next_free;
        return index;
    }
    if (handles->slot_count == MAX_SLOTS)
        olk_fail(call, OLK_ERROR_OVERFLOW, "%d tensors exist, which is the limit; scopes release them",
                 MAX_SLOTS - 1);
    if (!olk_host_grow(call, &handles->slots, &handles->slot_capacity, handles->slot_count, sizeof(olk_slot)))
        return 0;
    return handles->slot_count++;
}

static olk_tensor *make_handle(const olk_call *call, const olk_value *value) {
    if (!olk_ok(call))
        return failed_tensor(call->job);
    olk_handles *handles = &call->job->handles;
    bool has_room = olk_host_grow(call, &handles->scoped, &handles->scoped_capacity, handles->scoped_count,
                                  sizeof(olk_scoped));
    int index = has_room ? take_slot(call) : 0;
    if (index == 0)
        return failed_tensor(call->job);

    uint32_t serial = atomic_fetch_add_explicit(&last_serial, 2, memory_order_relaxed) | 1u;
    olk_slot *slot = &handles->slots[index];
    slot->serial = serial;
    slot->kept = false;
    slot->value = olk_value_retain(*value);
    olk_tensor *tensor = pack(handles->job_number, index, serial);
    if (handles->depth > 0)
        handles->scoped[handles->scoped_count++] = (olk_scoped){tensor, handles->depth};
    return tensor;
}

olk_tensor *olk_call_return(olk_call *call, olk_value value) {
    olk_tensor *tensor = make_handle(call, &value);
    olk_call_end(call);
    return tensor;
}

void olk_scope_begin(olk_job *job) {
    if (!job)
        return;
    job->handles.depth++;
    scope_job_number = job->handles.job_number;
}

void olk_scopes_unwind(olk_job *job, int depth) {
    olk_handles *handles = &job->handles;
    while (handles->scoped_count > 0 && handles->scoped[handles->scoped_count - 1].depth > depth) {
        olk_slot *slot = live_slot(handles->scoped[--handles->scoped_count].tensor);
        if (slot && !slot->kept)
            free_slot(job, slot);
    }
    handles->depth = depth;
    if (depth > 0)
        return;
    olk_tape_drop(job, 0);
    if (scope_job_number == handles->job_number)
        scope_job_number = 0;
}

void olk_scope_end_at(OLK_SITE, olk_job *job) {
    if (job && job->handles.depth > job->handles.library_depth)
        olk_scopes_unwind(job, job->handles.depth - 1);
    else
        olk_fail(&OLK_CALL(job, "olk_scope_end"), OLK_ERROR_ARGUMENT, "there is no olk_scope_begin to match");
}

olk_tensor *olk_keep_at(OLK_SITE, olk_tensor *tensor) {
    olk_call call = OLK_CALL(OLK_JOB_OF(tensor), "olk_keep");
    olk_slot *slot = argument_slot(&call, tensor, "the tensor");
    if (!slot)
        return failed_tensor(call.job);
    slot->kept = true;
    return tensor;
}

void olk_release_at(OLK_SITE, olk_tensor *tensor) {
    if (index_in(tensor) == 0)
        return;
    olk_call call = OLK_CALL(OLK_JOB_OF(tensor), "olk_release");
    olk_slot *slot = argument_slot(&call, tensor, "the tensor");
    if (slot)
        free_slot(call.job, slot);
}

bool olk_tensor_failed(const olk_tensor *tensor) {
    const olk_slot *slot = live_slot(tensor);
    return !slot || !slot->value.storage;
}

olk_shape olk_tensor_shape(const olk_tensor *tensor) {
    const olk_slot *slot = live_slot(tensor);
    return slot ? olk_global_shape(&slot->value) : (olk_shape){0};
}

olk_dtype olk_tensor_dtype(const olk_tensor *tensor) {
    const olk_slot *slot = live_slot(tensor);
    return slot ? slot->value.dtype : OLK_F32;
}

olk_sharding olk_tensor_sharding(const olk_tensor *tensor, olk_axis axis) {
    const olk_slot *slot = live_slot(tensor);
    if (!slot || (unsigned)axis >= OLK_MESH_AXES)
        return OLK_PLACED(OLK_REPLICATED);
    const olk_axis_placement *along = &slot->value.placements.along[axis];
    return (olk_sharding){.placement = along->placement, .dim = along->dim, .unit = along->unit};
}

olk_placement olk_tensor_placement(const olk_tensor *tensor, olk_axis axis) {
    return olk_tensor_sharding(tensor, axis).placement;
}
