/* Options as people type them: their flags, and reading a value with an error that says what the option
 * takes. */
#ifndef OLK_UTIL_OPTION_VALUES_H
#define OLK_UTIL_OPTION_VALUES_H

#include "oarlock.h"
#include "util/values.h"

/* The names of enum values, by value. Each list ends in NULL. */
extern const char *const device_names[], *const dtype_names[];

/* For the message about an unknown option, which is often another trainer's. */
#define OTHER_NAMES_HINT "docs/reference/names.md translates those of TRL and Megatron-LM"

/* The flag for an option's name: --min-lr for min_lr. */
short_text flag_of(const char *name);

/* Bounds on a number. */
typedef struct value_range {
    double least;
    double most;         /* 0 means no bound */
    bool excludes_least; /* these two apply only to reals */
    bool excludes_most;
} value_range;

/* `option` is the option's name as the error is to spell it. A failure leaves the value as it was. */

olk_status read_integer(const char *option, const char *text, value_range range, int64_t *value,
                        olk_error *error);
olk_status read_real(const char *option, const char *text, value_range range, double *value,
                     olk_error *error);
olk_status read_size(const char *option, const char *text, int64_t *bytes, olk_error *error);
olk_status read_duration(const char *option, const char *text, double *seconds, olk_error *error);

/* Gives the index of `text` among the `choices`, which end in NULL. */
olk_status read_choice(const char *option, const char *text, const char *const *choices, int *index,
                       olk_error *error);

#endif
