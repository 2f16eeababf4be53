/* A model's tokenizer and chat template, and the dataset options with which all ranks read text together. */
#ifndef OLK_TRAIN_LANGUAGE_MODEL_TEXT_FORMAT_H
#define OLK_TRAIN_LANGUAGE_MODEL_TEXT_FORMAT_H

#include "oarlock.h"

/* A model's way from text to ids. What is missing is a fault only once some data needs it. */
typedef struct text_format {
    olk_tokenizer *tokenizer; /* either may be NULL */
    olk_chat *chat;
    olk_error why_no_tokenizer, why_no_chat;
    olk_lm_end_tokens ends; /* by the model's configs */
    int32_t end_of_text;    /* the first of them, or -1 */
} text_format;

typedef enum tokenizer_reading {
    WHOLE_TOKENIZER,
    TOKENIZER_FILE_ALONE /* as the version did under which a migrated run began, which keeps those ids */
} tokenizer_reading;

/* Fills a zeroed `format`, which the caller closes even after a failure. It fails only if the chat format
 * that was asked for cannot be had. Local. */
olk_status text_format_open(text_format *format, const olk_lm_source *source, const olk_chat_options *chat,
                            tokenizer_reading reading, olk_error *error);
void text_format_close(text_format *format);

/* How long the data has been read for, which a note explains if it is long. It starts zeroed. */
typedef struct reading_progress {
    olk_job *job;
    double started;
    bool has_told;
} reading_progress;

/* Dataset options with which the ranks of the preflight job share the work. Each rank that fails to open
 * with them must raise its error in that job. The options point to `progress`. */
olk_dataset_options dataset_options_for(olk_job *preflight, reading_progress *progress);

/* Adds a format's part to them. */
void text_format_apply(olk_dataset_options *options, const text_format *format);

/* All zero for NULL. */
olk_dataset_info dataset_info(const olk_dataset *data);

#endif
