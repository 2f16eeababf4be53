/* Tokenizing text as if each CRLF and each lone CR were LF, one part of the text at a time. */
#ifndef OLK_IO_DATASET_LINE_ENDS_H
#define OLK_IO_DATASET_LINE_ENDS_H

#include "oarlock/dataset.h"

typedef struct olk_text_part {
    const char *text; /* all of the file's text */
    int64_t size;
    int64_t begin, end;
} olk_text_part;

/* Counts the line ends that start in the part and are not LF. */
int64_t olk_count_carriage_returns(olk_text_part part);

/* Does what olk_encode_part would do on the converted text: parts that tile the file give exactly the ids of
 * the whole converted text. With a NULL `encoder`, each byte is a token. */
olk_status olk_encode_with_line_feeds(const olk_dataset_options *options, olk_encoder *encoder,
                                      olk_text_part part, olk_ids *ids, olk_error *error);

#endif
