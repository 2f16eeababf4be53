/* Guards and poison, which help to find a kernel that reads or writes memory which is not its own.
 *
 * With OARLOCK_ALLOCATOR=guarded, each tensor is an allocation of exactly its size, and starts as poison. On
 * cpu it also lies between guards, which are checked as it is released. On a GPU, the guards are those that
 * compute-sanitizer or the simulator puts around each allocation. In any mode, AddressSanitizer is told which
 * of a cpu extent's bytes are a tensor's. */
#ifndef OLK_RUNTIME_MEMORY_GUARDS_H
#define OLK_RUNTIME_MEMORY_GUARDS_H

#include "runtime/memory/pool.h"

/* The size of the extent for a tensor of `bytes`. */
int64_t olk_guarded_bytes(const olk_job *job, int64_t bytes);

/* Sets the `memory` of storage that has just been given its extent. */
void olk_guards_install(const olk_call *call, olk_storage *storage, int64_t bytes);

/* Checks every tensor's guards at once, and blames `writer`. That is too slow for the
 * library's own kernels. */
void olk_guards_check(const olk_call *call, const char *writer);

/* Before the extent goes back. A guard that was written to is the job's error. */
void olk_guards_remove(olk_job *job, const olk_storage *storage);

/* Before host memory goes back to the system. */
void olk_guards_forget(void *memory, size_t bytes);

#endif
