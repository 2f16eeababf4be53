/* The argument checks that ops share. They check a sharded value's global shape. Once the job has failed,
 * each returns false or an absent value. */
#ifndef OLK_OPS_CHECKS_H
#define OLK_OPS_CHECKS_H

#include "runtime/tensor/value.h"

/* Reads an operand that must be f32 or bf16, and must have the dtype of `like` unless that is NULL. */
olk_value olk_operand(const olk_call *call, olk_tensor *tensor, const char *name, const olk_value *like);

/* Does the same, but returns an absent value for a NULL tensor. */
olk_value olk_optional_operand(const olk_call *call, olk_tensor *tensor, const char *name,
                               const olk_value *like);

bool olk_check_arithmetic(const olk_call *call, const olk_value *value, const char *name,
                          const olk_value *like);

/* Reads an operand of any integer dtype, checks that its elements are in [lowest, end), and returns it as
 * dense i32. */
olk_value olk_indexes(olk_call *call, olk_tensor *tensor, const char *name, int64_t lowest, int64_t end);

/* Checks the number of dimensions. `meaning` names them for the message, as in "[out, in]". */
bool olk_check_dims(const olk_call *call, const olk_value *value, const char *name, int min_dims,
                    int max_dims, const char *meaning);

/* Checks a value's shape, unless the value is absent. `reason` is the operand whose shape decides the
 * expected one. */
bool olk_check_same_shape(const olk_call *call, const olk_value *value, const char *name, olk_shape expected,
                          const olk_value *reason, const char *reason_name);

/* Checks an axis, and turns a negative one into an index of the value's dimensions. */
bool olk_check_axis(const olk_call *call, const olk_value *value, int *axis);

/* Allocates an op's result, with the placements that the sharding rule gave it. */
olk_value olk_result_value(olk_call *call, olk_dtype dtype, olk_shape shape, olk_placements placements);

#endif
