/* Reads a subcommand's words into the places that a table of options names. */
#ifndef OLK_TOOLS_CLI_COMMON_OPTION_PARSER_H
#define OLK_TOOLS_CLI_COMMON_OPTION_PARSER_H

#include "util/option_values.h"
#include "util/path_list.h"

/* One row of the table. Exactly one destination is set, and it keeps its value if the option is not given.
 * When an option is repeated the last value wins, except that files add up. */
typedef struct option {
    const char *name;       /* without the dashes */
    const char *value_name; /* for the help; NULL for a flag */
    const char *help;

    const char *group; /* a heading in the help, shared with the rows next to it; or NULL */

    bool *flag;
    char **path;      /* the caller frees it */
    char **text;      /* the same, but it may be empty or start with dashes */
    path_list *files; /* one word or several, as they were typed */
    int64_t *integer;
    int64_t *bytes;
    double *real;
    double *seconds; /* as in 90s, 4h or 1:30:00 */
    int *choice;     /* an index into `choices` */
    /* One of a trainer's options, which checks the value itself. */
    struct {
        olk_trainer *of;
        const char *name;
        const char *flag_value; /* what a flag with no value sets it to */
        bool is_list;           /* it takes several words, as `files` does */
    } trainer;

    const char *const *choices; /* ends in NULL */
    double least;               /* bounds on a number; a `most` of 0 means none */
    double most;
    bool excludes_least; /* these two apply to reals */
    bool excludes_most;
    bool takes_bare_word; /* for the first row, a path: a word that follows no option is its value */
} option;

/* The row of --timeout. Sets `seconds` to its default. */
option timeout_option(double *seconds);

/* The row of --gpu. The caller frees `value`. */
option gpu_option(char **value);

/* words[0] is the subcommand's name. On --help this prints `usage` and the table, sets `helped` and reads no
 * further. The caller frees the destinations after a failure too. */
olk_status options_parse(const option *table, int options, const char *usage, int count, const char **words,
                         bool *helped, olk_error *error);

#endif
