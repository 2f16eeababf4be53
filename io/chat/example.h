/* A conversation as an example for supervised fine-tuning (SFT). */
#ifndef OLK_IO_CHAT_EXAMPLE_H
#define OLK_IO_CHAT_EXAMPLE_H

#include "oarlock/chat.h"

typedef struct olk_chat_example {
    const olk_chat_message *messages;
    /* For each message, whether it is an answer that is only context, and is left out of the loss. If this is
     * NULL, no answer is masked and each content is written exactly as it is. */
    const bool *is_masked;
    int count;
    int added; /* This many leading messages are not in the user's data, and errors do not count them. */
    bool generation_prompt; /* The text ends by opening the assistant's turn. */
} olk_chat_example;

typedef struct olk_chat_findings {
    bool had_markers;  /* A content already had markers around it, which were not written twice. */
    int empty_answers; /* among the answers that are not masked */
    int inner_ends;    /* messages that go on after an end of turn */
} olk_chat_findings;

/* As olk_chat_encode, but markers that a message's content already has around it are not written again. */
olk_status olk_chat_encode_example(const olk_chat *chat, olk_encoder *encoder, olk_chat_example example,
                                   olk_ids *ids, olk_ids *labels, olk_chat_findings *found, olk_error *error);

/* Whether the format writes an answer's `reasoning`. */
bool olk_chat_thinks(const olk_chat *chat);

#endif
