/* One line of a file of records, as ids and targets. */
#ifndef OLK_IO_DATASET_RECORD_H
#define OLK_IO_DATASET_RECORD_H

#include "io/chat/example.h"
#include "io/dataset/read_stats.h"

#define OLK_MOST_RECORD_BYTES (64 << 20)

typedef enum olk_record_kind {
    OLK_RECORD_TEXT,
    OLK_RECORD_COMPLETION,
    OLK_RECORD_CONVERSATION
} olk_record_kind;

/* Starts with the first two set and the rest zero. */
typedef struct olk_record_reader {
    const olk_dataset_options *options;
    olk_encoder *encoder; /* NULL to read bytes */
    olk_record_kind kind; /* these five are of the line read last */
    olk_chat_findings found;
    olk_ids ids, labels;
    bool is_adjusted; /* by a key beside its form, or by special tokens of its own */
    olk_tally tally;  /* of all lines */
    olk_ids scratch;
} olk_record_reader;

/* There is at least one id. An error does not name the file or the line. */
olk_status olk_record_read(olk_record_reader *reader, const char *line, int64_t size, olk_error *error);
/* For a line that was refused, and the text from its start. If an object spans lines there and would be no
 * record on one, this replaces the error, whose advice is to join them. */
void olk_record_explain_document(const char *text, int64_t line_size, int64_t size, olk_error *error);
void olk_record_reader_free(olk_record_reader *reader);

/* The id that ends a record; -1 if there is none. */
int32_t olk_end_of_text(const olk_dataset_options *options);

#endif
