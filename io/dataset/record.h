/* Turning one line of a JSON-lines file into ids and labels. */
#ifndef OLK_IO_DATASET_RECORD_H
#define OLK_IO_DATASET_RECORD_H

#include "io/chat/example.h"
#include "io/dataset/read_stats.h"

#define OLK_MAX_RECORD_BYTES (64 << 20)

typedef enum olk_record_kind {
    OLK_RECORD_TEXT,
    OLK_RECORD_COMPLETION,
    OLK_RECORD_CONVERSATION
} olk_record_kind;

/* The caller sets `options` and `encoder`, and zeroes the rest. */
typedef struct olk_record_reader {
    const olk_dataset_options *options;
    olk_encoder *encoder; /* NULL if each byte is a token */
    olk_record_kind kind; /* This and the next four members describe the last line read. */
    olk_chat_findings found;
    olk_ids ids, labels;
    bool is_adjusted;     /* An extra key, or a special token in its text, changed its ids or labels. */
    olk_read_stats stats; /* over all lines */
    olk_ids scratch;
} olk_record_reader;

/* On success there is at least one id. An error names neither the file nor the line. */
olk_status olk_record_read(olk_record_reader *reader, const char *line, int64_t size, olk_error *error);
/* Improves the error of a refused line, given the text from that line's start. The usual advice is to join an
 * object that spans lines, which would not help if the object is not a record at all. */
void olk_record_explain_document(const char *text, int64_t line_size, int64_t size, olk_error *error);
void olk_record_reader_free(olk_record_reader *reader);

/* The id that ends a record; -1 if there is none. */
int32_t olk_end_of_text(const olk_dataset_options *options);

#endif
