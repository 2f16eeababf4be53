#include "train/options/options.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/core/error.h"
#include "train/events.h"
#include "util/json.h"
#include "util/preflight.h"

/* These are far above any real run, and low enough that steps x batch and batch x seq_len fit in 64 bits. */
#define MAX_STEPS 1e10
#define MAX_BATCH 1e8
#define MAX_SEQ_LEN 1e8
#define MAX_EPOCHS 1e6
#define MAX_THREADS 4096
#define MAX_RANKS 1e6
#define MAX_GPUS_PER_HOST 1024

const char *const optimizer_names[] = {
    [OLK_ADAMW] = "adamw", [OLK_SGD] = "sgd", [OLK_ADAM] = "adam", [OLK_RMSPROP] = "rmsprop", NULL};
const char *const schedule_names[] = {[OLK_SCHEDULE_COSINE] = "cosine",
                                      [OLK_SCHEDULE_LINEAR] = "linear",
                                      [OLK_SCHEDULE_CONSTANT] = "constant",
                                      NULL};
const char *const export_dtype_names[] = {[OLK_F32] = "f32", [OLK_BF16] = "bf16", [OLK_F16] = "f16", NULL};
static const char *const layout_names[] = {[LAYOUT_AUTO] = "auto", NULL};
static const char *const progress_names[] = {"auto", "bar", "lines", NULL};

// NOLINTBEGIN(bugprone-macro-parentheses)
#define ROW(member, row_type, row_name, row_value_name, ...)                                                 \
    {.name = #row_name,                                                                                      \
     .group = GROUP,                                                                                         \
     .type = OLK_OPTION_##row_type,                                                                          \
     .offset = offsetof(train_options, member),                                                              \
     .size = sizeof(((train_options *)NULL)->member),                                                        \
     .value_name = row_value_name,                                                                           \
     .help = __VA_ARGS__},
// NOLINTEND(bugprone-macro-parentheses)
#define OPTION(type, name, ...) ROW(name, type, name, __VA_ARGS__)
#define PARALLEL(type, name, ...)                                                                            \
    ROW(parallel.name, type, name, __VA_ARGS__, .resume = RESUME_ALLOWS_CHANGE,                              \
        .also_for = OLK_ACTION_EVALUATE)

const option_row option_table[OPTION_COUNT] = {
#include "train/options/options.def"
};

const option_row *option_find(const char *name, size_t length) {
    for (const option_row *row = option_table; row < option_table + OPTION_COUNT; row++)
        if (strlen(row->name) == length && strncmp(row->name, name, length) == 0)
            return row;
    return NULL;
}

unsigned option_actions(const option_row *row) {
    if (row->only_for)
        return row->only_for;
    return OLK_ACTION_TRAIN | OLK_ACTION_VERIFY | OLK_ACTION_PLAN | row->also_for;
}

const char *const *option_choices(const option_row *row) {
    return row->list_choices ? row->list_choices() : row->choices;
}

/* Reading and writing one value. */

static void *member_of(const train_options *options, const option_row *row) {
    return (char *)options + row->offset;
}

/* Booleans, choices and integers are all whole numbers, but olk_parallel_config gives some another width. */
static int64_t load_whole(const train_options *options, const option_row *row) {
    const void *member = member_of(options, row);
    if (row->size == sizeof(bool))
        return *(const bool *)member;
    if (row->size == sizeof(int))
        return *(const int *)member;
    return *(const int64_t *)member;
}

static void store_whole(train_options *options, const option_row *row, int64_t value) {
    void *member = member_of(options, row);
    if (row->size == sizeof(bool))
        *(bool *)member = value == 1;
    else if (row->size == sizeof(int))
        *(int *)member = (int)value;
    else
        *(int64_t *)member = value;
}

static olk_status read_whole(const option_row *row, const char *name, const char *text, int64_t *value,
                             olk_error *error) {
    static const char *const booleans[] = {"false", "true", "0", "1", NULL};
    if (row->type == OLK_OPTION_INTEGER)
        return read_integer(name, text, row->range, value, error);
    if (row->type == OLK_OPTION_SIZE)
        return read_size(name, text, value, error);
    bool is_boolean = row->type == OLK_OPTION_BOOLEAN; /* Its odd names mean true. */
    int index = 0;
    olk_status status = read_choice(name, text, is_boolean ? booleans : option_choices(row), &index, error);
    *value = is_boolean ? index % 2 : index;
    return status;
}

/* A TEXT option borrows `text`. */
static olk_status parse_value(train_options *options, const option_row *row, const char *text,
                              olk_error *error) {
    void *member = member_of(options, row);
    short_text name = option_name(row->name);
    int64_t whole = 0;
    switch (row->type) {
    case OLK_OPTION_REAL:
        return read_real(name.text, text, row->range, member, error);
    case OLK_OPTION_DURATION:
        return read_duration(name.text, text, member, error);
    case OLK_OPTION_FILES:
        return path_list_add(member, text, error);
    case OLK_OPTION_TEXT:
        *(const char **)member = text[0] ? text : NULL;
        return OLK_OK;
    default:
        if (read_whole(row, name.text, text, &whole, error) != OLK_OK)
            return error->kind;
        store_whole(options, row, whole);
        return OLK_OK;
    }
}

static void set_default(train_options *options, const option_row *row) {
    void *member = member_of(options, row);
    olk_error unused;
    if (row->default_value)
        parse_value(options, row, row->default_value, &unused);
    else if (row->type == OLK_OPTION_REAL || row->type == OLK_OPTION_DURATION)
        *(double *)member = UNSET;
    else if (row->type == OLK_OPTION_TEXT || row->type == OLK_OPTION_FILES)
        memset(member, 0, row->size);
    else
        store_whole(options, row, UNSET);
}

train_options options_defaults(void) {
    train_options options = {0};
    for (int i = 0; i < OPTION_COUNT; i++)
        set_default(&options, &option_table[i]);
    return options;
}

/* What the caller has set. */

static void unset(given_options *given, const option_row *row) {
    if (row->type == OLK_OPTION_FILES)
        path_list_free(member_of(&given->values, row));
    set_default(&given->values, row);
    free(given->texts[row - option_table]);
    given->texts[row - option_table] = NULL;
}

olk_status options_set(given_options *given, const option_row *row, const char *text, olk_error *error) {
    if (!text) {
        unset(given, row);
        return OLK_OK;
    }
    char *copy = strdup(text);
    if (!copy)
        return olk_error_no_host_memory(error);
    if (parse_value(&given->values, row, copy, error) != OLK_OK) {
        free(copy);
        return error->kind;
    }
    free(given->texts[row - option_table]);
    given->texts[row - option_table] = copy;
    return OLK_OK;
}

void options_free(given_options *given) {
    for (int i = 0; i < OPTION_COUNT; i++)
        unset(given, &option_table[i]);
}

train_options options_for_action(const given_options *given, olk_action action) {
    train_options options = given->values;
    for (int i = 0; i < OPTION_COUNT; i++)
        if (!(option_actions(&option_table[i]) & action))
            set_default(&options, &option_table[i]);
    return options;
}

olk_status options_check_needs(const given_options *given, unsigned absent, olk_error *error) {
    for (int i = 0; i < OPTION_COUNT; i++) {
        unsigned lacking = option_table[i].needs & absent;
        if (given->texts[i] && lacking)
            return olk_error_set(
                error, OLK_ERROR_ARGUMENT, "%s does not apply to a %s of your own: leave it out",
                option_name(option_table[i].name).text, lacking & BUILT_IN_MODEL ? "model" : "batch source");
    }
    return OLK_OK;
}

/* As JSON. */

bool option_is_in_run_file(const option_row *row) {
    return option_actions(row) & OLK_ACTION_TRAIN && !row->unrecorded;
}

bool option_is_in_checkpoints(const option_row *row) {
    return option_is_in_run_file(row) && row->ranks != RANKS_MAY_DIFFER;
}

bool option_must_agree(const option_row *row) {
    return row->ranks == RANKS_MUST_AGREE;
}

static json_t *files_to_json(const path_list *files) {
    json_t *array = json_array();
    for (int i = 0; i < files->count; i++) {
        if (json_array_append_new(array, json_from_bytes(files->paths[i])) != 0) {
            json_decref(array);
            return NULL;
        }
    }
    return array;
}

static json_t *value_to_json(const train_options *options, const option_row *row) {
    const void *member = member_of(options, row);
    if (row->type == OLK_OPTION_TEXT)
        return json_from_bytes(*(const char *const *)member);
    if (row->type == OLK_OPTION_FILES)
        return files_to_json(member);
    if (row->type == OLK_OPTION_REAL || row->type == OLK_OPTION_DURATION) {
        double real = *(const double *)member;
        return real == UNSET ? json_null() : json_real(real);
    }
    int64_t whole = load_whole(options, row);
    if (row->type == OLK_OPTION_BOOLEAN)
        return json_boolean(whole == 1);
    if (whole == UNSET)
        return json_null();
    return row->type == OLK_OPTION_CHOICE ? json_string(option_choices(row)[whole]) : json_integer(whole);
}

json_t *options_to_json(const train_options *options, option_filter *is_wanted) {
    json_t *object = json_object();
    for (int i = 0; i < OPTION_COUNT; i++) {
        const option_row *row = &option_table[i];
        if (is_wanted(row) && json_object_set_new(object, row->name, value_to_json(options, row)) != 0) {
            json_decref(object);
            return NULL;
        }
    }
    return object;
}
