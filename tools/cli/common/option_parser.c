#include "tools/cli/common/option_parser.h"

#include <popt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/error.h"
#include "tools/cli/common/console.h"
#include "util/preflight.h"
#include "util/values.h"

/* One of the trainer's options, for a subcommand that shares it without a trainer. */
static olk_option_info trainer_option(const char *name) {
    olk_option_info info = OLK_OPTION_INFO_INIT;
    for (int i = 0; olk_trainer_option(i, &info) == OLK_OK && strcmp(info.name, name) != 0; i++)
        continue;
    return info;
}

option timeout_option(double *seconds) {
    olk_option_info info = trainer_option("timeout");
    parse_real(info.default_value, seconds);
    return (option){info.name, info.value_name, info.help, .real = seconds, .least = MIN_TIMEOUT};
}

option gpu_option(char **value) {
    olk_option_info info = trainer_option("gpu");
    return (option){info.name, info.value_name, info.help, .path = value};
}

static olk_status set_string(char **to, const char *word, olk_error *error) {
    free(*to);
    *to = strdup(word);
    return *to ? OLK_OK : olk_error_no_host_memory(error);
}

static olk_status set_in_trainer(const option *row, const char *value, olk_error *error) {
    if (olk_trainer_set(row->trainer.of, row->trainer.name, value) == OLK_OK)
        return OLK_OK;
    *error = *olk_trainer_error(row->trainer.of);
    return error->kind;
}

static olk_status set_option(const option *row, const char *word, olk_error *error) {
    if (row->trainer.flag_value)
        return set_in_trainer(row, row->trainer.flag_value, error);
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
    if (row->trainer.of)
        return set_in_trainer(row, word, error);
    if (row->files)
        return path_list_add(row->files, word, error);
    if (row->path)
        return set_string(row->path, word, error);
    short_text flag = flag_of(row->name);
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

/* Says what is wrong with a word that popt has refused with `code`, and where to look. */
static olk_status refuse_word(const char *word, int code, const option *table, int options,
                              const char *subcommand, olk_error *error) {
    bool is_unknown_flag = code == POPT_ERROR_BADOPT && strncmp(word, "--", 2) == 0;
    bool has_trainer = false;
    for (int i = 0; is_unknown_flag && i < options; i++) {
        short_text meant = flag_of(word + 2);
        meant.text[strcspn(meant.text, "=")] = '\0';
        if (strcmp(meant.text + 2, table[i].name) == 0)
            return olk_error_set(error, OLK_ERROR_ARGUMENT, "%s: %s; did you mean %s?", word,
                                 poptStrerror(code), meant.text);
        if (table[i].trainer.of)
            has_trainer = true;
    }
    return olk_error_set(error, OLK_ERROR_ARGUMENT, "%s: %s; 'oarlock %s --help' lists the options%s", word,
                         poptStrerror(code), subcommand, has_trainer ? ", and " OTHER_NAMES_HINT : "");
}

static olk_status read_words(poptContext context, const option *table, int options, const char *subcommand,
                             bool *helped, olk_error *error) {
    const option *row = NULL;
    int code;
    while ((code = poptGetNextOpt(context)) >= 0) {
        if (code == HELP) {
            *helped = true;
            return OLK_OK;
        }
        bool has_option = true;
        if (code != BARE_WORD)
            row = &table[code - FIRST_OPTION];
        else if (table[0].takes_bare_word && !*table[0].path)
            row = &table[0];
        else
            has_option = row && (row->files || row->trainer.is_list);
        char *word = poptGetOptArg(context);
        olk_status status;
        if (has_option)
            status = set_option(row, word, error);
        else
            status =
                olk_error_set(error, OLK_ERROR_ARGUMENT,
                              "'%s' belongs to no option; 'oarlock %s --help' lists them", word, subcommand);
        free(word);
        if (status != OLK_OK)
            return status;
    }
    if (code == -1)
        return OLK_OK;
    return refuse_word(poptBadOption(context, POPT_BADOPTION_NOALIAS), code, table, options, subcommand,
                       error);
}

static struct poptOption popt_row(const option *table, int index) {
    const option *row = &table[index];
    return (struct poptOption){.longName = row->name,
                               .argInfo =
                                   row->flag || row->trainer.flag_value ? POPT_ARG_NONE : POPT_ARG_STRING,
                               .val = FIRST_OPTION + index,
                               .descrip = row->help,
                               .argDescrip = row->value_name};
}

/* popt shows a heading over a table that another includes. The main table comes first in the result, which
 * the caller frees, and then one table for each group. Each ends in a row of zeros. */
static struct poptOption *popt_tables(const option *table, int options) {
    struct poptOption *rows = calloc(3 * options + 2, sizeof *rows);
    if (!rows)
        return NULL;
    struct poptOption *in_main = rows, *in_group = rows + options + 1;
    for (int i = 0; i < options; i++) {
        const char *group = table[i].group, *last_group = i > 0 ? table[i - 1].group : NULL;
        if (!group) {
            *in_main++ = popt_row(table, i);
            continue;
        }
        if (!last_group || strcmp(group, last_group) != 0) {
            in_group++;
            *in_main++ =
                (struct poptOption){.argInfo = POPT_ARG_INCLUDE_TABLE, .arg = in_group, .descrip = group};
        }
        *in_group++ = popt_row(table, i);
    }
    *in_main =
        (struct poptOption){.longName = "help", .shortName = 'h', .val = HELP, .descrip = "show this help"};
    return rows;
}

olk_status options_parse(const option *table, int options, const char *usage, int count, const char **words,
                         bool *helped, olk_error *error) {
    struct poptOption *rows = popt_tables(table, options);
    if (!rows)
        return olk_error_no_host_memory(error);

    /* With KEEP_FIRST popt expects no program name, and leaves the whole usage line to us. */
    poptContext context =
        poptGetContext(NULL, count - 1, words + 1, rows, POPT_CONTEXT_ARG_OPTS | POPT_CONTEXT_KEEP_FIRST);
    olk_status status = context ? read_words(context, table, options, words[0], helped, error)
                                : olk_error_no_host_memory(error);
    if (*helped && console_prints()) {
        poptSetOtherOptionHelp(context, usage);
        poptPrintHelp(context, stdout, 0);
    }
    poptFreeContext(context);
    free(rows);
    return status;
}
