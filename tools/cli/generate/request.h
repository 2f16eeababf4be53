/* What `oarlock generate` is asked: its options, the model's files, and the prompt as ids. */
#ifndef OLK_TOOLS_CLI_GENERATE_REQUEST_H
#define OLK_TOOLS_CLI_GENERATE_REQUEST_H

#include <jansson.h>

#include "oarlock.h"
#include "tools/cli/command.h"

typedef struct generate_options {
    char *model, *prompt, *system, *chat_format;
    bool chat, json;
    int64_t tokens; /* 0 until it is resolved, if it was not given */
    double temperature, top_p;
    int64_t top_k, seed;
    int device, dtype; /* the dtype is negative if it was not given */
    int64_t tp, memory_limit, threads;
    double timeout;
} generate_options;

typedef struct generate_request {
    generate_options options;
    olk_lm_source *source;
    olk_lm_info model;
    olk_tokenizer *tokenizer; /* NULL if the model reads bytes */
    olk_ids prompt;
    olk_lm_end_tokens ends;
    int32_t end_of_turn; /* -1 for none */
    char stop_text[32];  /* the marker that ends a turn if no one token does; or "" */
} generate_request;

/* The caller closes the request even if parsing or opening fails. Opening is collective. */
olk_status request_parse(generate_request *request, int count, const char **words, bool *helped,
                         olk_error *error);
olk_status request_open(generate_request *request, world place, olk_job *preflight, olk_error *error);
void request_close(generate_request *request);

/* All that the ranks must agree on; NULL if memory has run out. */
json_t *request_to_json(const generate_request *request);

json_t *json_from_ids(const olk_ids *ids);

#endif
