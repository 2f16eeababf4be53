#include "tools/cli/common/option_parser.h"

#include <popt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tools/cli/common/console.h"
#include "util/values.h"

#define DEFAULT_TIMEOUT 60
/* Below this, a busy host alone would make ranks miss their heartbeats. */
#define SHORTEST_TIMEOUT 0.1

option timeout_option(double *seconds) {
    *seconds = DEFAULT_TIMEOUT;
    return (option){"timeout", "SECONDS", "how long ranks wait for one that is silent (default: 60)",
                    .real = seconds, .least = SHORTEST_TIMEOUT};
}

option gpu_option(char **value) {
    return (option){"gpu", "NAME|FILE",
                    "a GPU's data sheet: a name such as h100 or rtx4090, or a JSON file (default: by the "
                    "device's name)",
                    .path = value};
}

static olk_status no_memory(olk_error *error) {
    return olk_error_set(error, OLK_ERROR_OUT_OF_MEMORY, "the host has no memory left for the options");
}

static olk_status set_string(char **to, const char *word, olk_error *error) {
    free(*to);
    *to = strdup(word);
    return *to ? OLK_OK : no_memory(error);
}

static olk_status set_option(const option *row, const char *word, olk_error *error) {
    if (row->flag) {
        *row->flag = true;
        return OLK_OK;
    }
    if (row->text && word)
        return set_string(row->text, word, error);
    /* popt takes whatever comes next as the value, even another option. */
    if (!word || word[0] == '\0' || strncmp(word, "--", 2) == 0)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "--%s needs a value (%s), but '%s' follows it",
                             row->name, row->value_name, word ? word : "");
    if (row->files)
        return path_list_add(row->files, word, error);
    if (row->path)
        return set_string(row->path, word, error);
    short_text flag;
    snprintf(flag.text, sizeof flag.text, "--%s", row->name);
    value_range range = {.least = row->least,
                         .most = row->most,
                         .excludes_least = row->excludes_least,
                         .excludes_most = row->excludes_most};
    if (row->choice)
        return read_choice(flag.text, word, row->choices, row->choice, error);
    if (row->integer)
        return read_integer(flag.text, word, range, row->integer, error);
    if (row->seconds)
        return read_duration(flag.text, word, row->seconds, error);
    if (row->real)
        return read_real(flag.text, word, range, row->real, error);
    return read_size(flag.text, word, row->bytes, error);
}

/* popt's code for table[i] is FIRST_OPTION + i. */
enum {
    BARE_WORD = 0,
    HELP = 1,
    FIRST_OPTION = 2
};

static olk_status read_words(poptContext context, const option *table, const char *subcommand, bool *helped,
                             olk_error *error) {
    const option *row = NULL;
    int code;
    while ((code = poptGetNextOpt(context)) >= 0) {
        if (code == HELP) {
            *helped = true;
            return OLK_OK;
        }
        if (code != BARE_WORD)
            row = &table[code - FIRST_OPTION];
        char *word = poptGetOptArg(context);
        bool is_first_bare = code == BARE_WORD && table[0].takes_bare_word && !*table[0].path;
        if (is_first_bare)
            row = &table[0];
        olk_status status = code != BARE_WORD || is_first_bare || (row && row->files)
                                ? set_option(row, word, error)
                                : olk_error_set(error, OLK_ERROR_ARGUMENT,
                                                "'%s' belongs to no option; 'oarlock %s --help' lists them",
                                                word, subcommand);
        free(word);
        if (status != OLK_OK)
            return status;
    }
    if (code == -1)
        return OLK_OK;
    return olk_error_set(error, OLK_ERROR_ARGUMENT, "%s: %s; 'oarlock %s --help' lists the options",
                         poptBadOption(context, POPT_BADOPTION_NOALIAS), poptStrerror(code), subcommand);
}

olk_status options_parse(const option *table, int options, const char *usage, int count, const char **words,
                         bool *helped, olk_error *error) {
    struct poptOption *rows = calloc(options + 2, sizeof *rows); /* then --help, and zeros to end it */
    if (!rows)
        return no_memory(error);
    for (int i = 0; i < options; i++)
        rows[i] = (struct poptOption){.longName = table[i].name,
                                      .argInfo = table[i].flag ? POPT_ARG_NONE : POPT_ARG_STRING,
                                      .val = FIRST_OPTION + i,
                                      .descrip = table[i].help,
                                      .argDescrip = table[i].value_name};
    rows[options] = (struct poptOption){"help", 'h', POPT_ARG_NONE, NULL, HELP, "show this help", NULL};

    /* With KEEP_FIRST popt expects no program name, and leaves the whole usage line to us. */
    poptContext context =
        poptGetContext(NULL, count - 1, words + 1, rows, POPT_CONTEXT_ARG_OPTS | POPT_CONTEXT_KEEP_FIRST);
    olk_status status = context ? read_words(context, table, words[0], helped, error) : no_memory(error);
    if (*helped && console_prints()) {
        poptSetOtherOptionHelp(context, usage);
        poptPrintHelp(context, stdout, 0);
    }
    poptFreeContext(context);
    free(rows);
    return status;
}
