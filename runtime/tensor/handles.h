/* Tensor handles and the scopes that own them.
 *
 * A handle packs a job's number, a slot and a serial number into the bits of a pointer. It is never
 * dereferenced, so a handle that was released, or whose job is gone, is always recognised, however its memory
 * has been reused. */
#ifndef OLK_RUNTIME_TENSOR_HANDLES_H
#define OLK_RUNTIME_TENSOR_HANDLES_H

#include "runtime/tensor/value.h"

typedef struct olk_slot {
    uint32_t serial; /* 0 if the slot is free */
    int next_free;
    bool kept;
    olk_value value; /* absent if recovery dropped it */
} olk_slot;

typedef struct olk_scoped {
    olk_tensor *tensor;
    int depth;
} olk_scoped;

typedef struct olk_handles {
    int job_number;
    olk_slot *slots; /* slot 0 stands for the failed tensor, and is not used */
    int slot_count, slot_capacity, first_free;
    olk_scoped *scoped; /* a stack, innermost scope last */
    int scoped_count, scoped_capacity;
    int depth;
    int library_depth; /* scopes up to this depth are the scheduler's, and callers may not end them */
} olk_handles;

/* Opening gives the job its number. Closing takes the number back, and releases every remaining tensor. */
bool olk_handles_open(const olk_call *call);
void olk_handles_close(olk_job *job);

/* Returns the job of the first tensor that has one, or else the job of this thread's open scope, or else
 * NULL. */
olk_job *olk_job_of(olk_tensor *const *tensors, int count);
#define OLK_JOB_OF(...)                                                                                      \
    olk_job_of((olk_tensor *[]){__VA_ARGS__},                                                                \
               (int)(sizeof((olk_tensor *[]){__VA_ARGS__}) / sizeof(olk_tensor *)))

/* Fails if `argument` is NULL. If that leaves the call without a job, the error goes to the job of the open
 * scope. */
bool olk_check_present(olk_call *call, const void *argument, const char *name);

/* Returns an argument's value, and first computes it if it was deferred. A bad handle raises the job's error
 * and gives an absent value. */
olk_value olk_input(const olk_call *call, olk_tensor *tensor, const char *name);
/* Does the same, but leaves a deferred value uncomputed. */
olk_value olk_input_lazy(const olk_call *call, olk_tensor *tensor, const char *name);

/* Works like olk_input_lazy, but keeps the gradient even under no_grad. It is for functions that are not
 * ops. */
olk_value olk_input_attached(const olk_call *call, olk_tensor *tensor, const char *name);

/* Ends the call. Returns a handle on `value` in the innermost scope, or the failed tensor. */
olk_tensor *olk_call_return(olk_call *call, olk_value value);

/* Turns every tensor that was computed since the last commit into a failed tensor. */
void olk_handles_drop_uncommitted(olk_job *job);

/* Ends scopes until `depth` are open. */
void olk_scopes_unwind(olk_job *job, int depth);

#endif
