/* The tokens that have been generated, and their way to standard output. Every rank may call these, and only
 * one prints. */
#ifndef OLK_TOOLS_CLI_GENERATE_ANSWER_H
#define OLK_TOOLS_CLI_GENERATE_ANSWER_H

#include "tools/cli/generate/request.h"
#include "tools/cli/generate/text_stream.h"

typedef struct answer {
    const generate_request *request;
    olk_ids ids;
    /* It leads to standard output or, with --json, to `text`. Its file is NULL on a rank that does
     * not print. */
    text_stream stream;
    char *text;
    size_t text_size;
    char *token_bytes; /* room for one token's bytes */
    int64_t token_capacity;
    size_t held; /* bytes of the stop text that the answer ends in, which have not been written */
    bool ended;  /* by an end token or the stop text */
} answer;

/* The caller closes the answer after a failure too. */
olk_status answer_open(answer *out, const generate_request *request, olk_error *error);
void answer_close(answer *out);

/* An end token is added to the ids, but is not printed. Neither is the stop text. */
olk_status answer_add(answer *out, int32_t token, olk_error *error);

/* `stop` names what ended it. */
olk_status answer_finish(answer *out, const char *stop, olk_error *error);

#endif
