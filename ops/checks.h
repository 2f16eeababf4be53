/* The checks that ops share, which see a sharded value's whole shape. Each returns false, or an absent value,
 * once the job fails. */
#ifndef OLK_OPS_CHECKS_H
#define OLK_OPS_CHECKS_H

#include "runtime/tensor/value.h"

/* An argument of arithmetic: f32 or bf16. It has the dtype of `like`, unless that is
 * NULL. */
olk_value olk_operand(const olk_call *call, olk_tensor *tensor, const char *name, const olk_value *like);

/* The same, but absent for a NULL tensor. */
olk_value olk_optional_operand(const olk_call *call, olk_tensor *tensor, const char *name,
                               const olk_value *like);

bool olk_check_arithmetic(const olk_call *call, const olk_value *value, const char *name,
                          const olk_value *like);

/* An argument of any integer dtype, as dense i32, whose elements are checked to lie in [lowest, end). */
olk_value olk_indexes(olk_call *call, olk_tensor *tensor, const char *name, int64_t lowest, int64_t end);

/* `meaning` names the dimensions, as "[rows, width]". */
bool olk_check_dims(const olk_call *call, const olk_value *value, const char *name, int min_dims,
                    int max_dims, const char *meaning);

/* Passes an absent value. `reason` names the argument whose shape decides the expected one. */
bool olk_check_same_shape(const olk_call *call, const olk_value *value, const char *name, olk_shape expected,
                          const olk_value *reason, const char *reason_name);

/* Turns an axis, perhaps negative, into an index of the value's dimensions. */
bool olk_check_axis(const olk_call *call, const olk_value *value, int *axis);

/* A new value for an op's result. */
olk_value olk_result_value(olk_call *call, olk_dtype dtype, olk_shape shape, olk_placements placements);

#endif
