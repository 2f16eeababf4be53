/* How a model's data is opened by all ranks together. */
#ifndef OLK_TOOLS_CLI_DATA_READING_H
#define OLK_TOOLS_CLI_DATA_READING_H

#include "oarlock.h"
#include "tools/cli/common/option_parser.h"

/* A model's way from text to ids. What is missing is a fault only once some data needs it. */
typedef struct text_format {
    olk_tokenizer *tokenizer; /* either may be NULL */
    olk_chat *chat;
    olk_error why_no_tokenizer, why_no_chat;
    olk_lm_end_tokens ends; /* by the model's configs */
    int32_t end_of_text;    /* the first of them, or -1 */
} text_format;

/* Fills a zeroed `format`, which the caller closes even after a failure. It fails only if the chat format
 * that was asked for cannot be had. A run that `is_migrated` began under a version that read only
 * tokenizer.json, and keeps those ids. Local. */
olk_status text_format_open(text_format *format, const olk_lm_source *source, const olk_chat_options *chat,
                            bool is_migrated, olk_error *error);
void text_format_close(text_format *format);

/* Dataset options with which the ranks of the start-up meeting share the work. Each rank that fails to open
 * with them must tell the meeting. */
olk_dataset_options reading_options(olk_job *meeting);

/* For all commands that read text. */
option keep_line_ends_option(bool *flag);

/* Adds a format's part to them. */
void reading_use_format(olk_dataset_options *options, const text_format *format);

/* All zero for NULL. */
olk_dataset_info reading_describe(const olk_dataset *data);

/* `name` is the option or the file that gave the text. */
void reading_warn_of_dropped_bytes(const char *name, int64_t count);

/* Says what reading the data of the option or file `name` changed, masked and left unused. */
void reading_print_notes(const char *name, const olk_dataset_info *info);

#endif
