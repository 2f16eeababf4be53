/* The table of options.def, as a struct of values and as rows to loop over. */
#ifndef OLK_TRAIN_OPTIONS_OPTIONS_H
#define OLK_TRAIN_OPTIONS_OPTIONS_H

#include <jansson.h>

#include "oarlock.h"
#include "scheduler/planner/parallel_config.h"
#include "util/option_values.h"
#include "util/path_list.h"

/* A number or a choice that was not given and has no fixed default. config.c resolves most of them. */
#define UNSET OLK_PLAN_ANY

/* The choice of the option `layout`. */
enum {
    LAYOUT_AUTO
};

#define MAX_VERIFY_STEPS 100

/* The C type of each olk_option_type. A choice is its index, which is the value of the enum that it names. */
typedef bool option_BOOLEAN;
typedef int64_t option_INTEGER, option_SIZE;
typedef double option_REAL, option_DURATION;
typedef int option_CHOICE;
typedef const char *option_TEXT;
typedef path_list option_FILES;

/* A value for each option. It borrows its texts and files, and may be copied. */
typedef struct train_options {
#define OPTION(type, name, ...) option_##type name;
#define PARALLEL(...)
#include "train/options/options.def"
#undef OPTION
#undef PARALLEL
    olk_parallel_config parallel;
} train_options;

/* Each row's index, as in OPTION_min_lr. */
typedef enum option_index {
#define OPTION(type, name, ...) OPTION_##name,
#define PARALLEL OPTION
#include "train/options/options.def"
#undef OPTION
#undef PARALLEL
    OPTION_COUNT
} option_index;

/* What the resume check does with an option that differs from the checkpoint's. */
typedef enum resume_rule {
    RESUME_REFUSES_CHANGE,
    RESUME_ALLOWS_CHANGE,
    RESUME_ALLOWS_GROWTH,   /* the run's total of samples is compared instead */
    RESUME_COMPARES_CONTENT /* the fingerprint of the model or the data is compared instead */
} resume_rule;

/* What start-up does with an option that differs between ranks. */
typedef enum ranks_rule {
    RANKS_MUST_AGREE,
    RANKS_COMPARE_CONTENT, /* each rank may have its own copy of the files */
    RANKS_MAY_DIFFER       /* run.json has rank 0's value, and checkpoints have none */
} ranks_rule;

/* Bits for an option that means nothing with the caller's own model or batch source. */
enum {
    BUILT_IN_MODEL = 1,
    BUILT_IN_DATA = 2
};

typedef struct option_row {
    const char *name, *group, *value_name, *help;
    olk_option_type type;
    size_t offset, size;       /* of its member of train_options */
    const char *default_value; /* without one, the option starts as UNSET, NULL or no files */
    value_range range;
    const char *const *choices;
    const char *const *(*list_choices)(void); /* for choices that another layer owns */
    resume_rule resume;
    ranks_rule ranks;
    unsigned needs;
    unsigned also_for; /* the actions that use it besides training, verifying and planning */
    unsigned only_for; /* if not 0, the only actions that use it */
    bool unrecorded;   /* it is left out of run.json and checkpoints */
} option_row;

extern const option_row option_table[OPTION_COUNT];
extern const char *const optimizer_names[], *const schedule_names[], *const export_dtype_names[];

/* The row whose name is the first `length` bytes of `name`, or NULL. */
const option_row *option_find(const char *name, size_t length);

unsigned option_actions(const option_row *row);
const char *const *option_choices(const option_row *row);

train_options options_defaults(void);

/* What the caller has set. */
typedef struct given_options {
    train_options values;
    char *texts[OPTION_COUNT]; /* NULL for an option that has not been set */
} given_options;

/* A NULL `text` restores the default. A failure changes nothing. */
olk_status options_set(given_options *given, const option_row *row, const char *text, olk_error *error);
void options_free(given_options *given);

/* The given values of the options that an action uses, and the defaults of the rest. */
train_options options_for_action(const given_options *given, olk_action action);

/* Fails, naming the option, if one that is set `needs` any of the `absent` bits. */
olk_status options_check_needs(const given_options *given, unsigned absent, olk_error *error);

/* Choices of rows, for options_to_json. */
typedef bool option_filter(const option_row *row);
bool option_is_in_run_file(const option_row *row);
bool option_is_in_checkpoints(const option_row *row);
bool option_must_agree(const option_row *row);

/* A new object with the options that pass the filter, or NULL if memory has run out. */
json_t *options_to_json(const train_options *options, option_filter *is_wanted);

#endif
