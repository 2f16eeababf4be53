/* Public structs start with their size, so that a program built against an older header keeps working. */
#ifndef OLK_RUNTIME_CORE_SIZED_H
#define OLK_RUNTIME_CORE_SIZED_H

#include "oarlock/error.h"

/* Copies the caller's struct, unless it is NULL, over `ours`. Members that the caller's version lacks keep
 * the defaults from the initialiser of `ours`. */
olk_status olk_sized_read(void *ours, const void *callers, olk_error *error);

/* Copies as much of `ours` as fits in the caller's struct. Both must have been set with their initialiser. */
olk_status olk_sized_write(void *callers, const void *ours);

#endif
