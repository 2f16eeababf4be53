/* Chat templates: conversations as token ids and labels, for supervised fine-tuning (SFT). The ids are
 * exactly those of transformers' `apply_chat_template`, for the templates that are known. No Jinja is run.
 * Everything here is local and needs no job, and threads may share a chat. */
#ifndef OARLOCK_CHAT_H
#define OARLOCK_CHAT_H

#include "oarlock/tokenizer.h"

typedef struct olk_chat olk_chat; /* A chat format, with a tokenizer. */

/* The formats' names, such as "chatml" and "llama3.1": a static list that ends in NULL. */
OLK_API const char *const *olk_chat_formats(void);

/* For olk_chat_open. */
typedef struct olk_chat_options {
    size_t size;
    const char *format; /* NULL for the format of the folder's own template */
    const char *date;   /* for a format that includes the date, as in "26 Jul 2024"; NULL for today */
    /* If the tokenizer has no token for the marker that ends a turn, a `format` that is not the folder's own
     * ends turns with the end-of-text token, at which generation can stop. Set this to write the marker as
     * plain text instead. */
    bool spells_end;
} olk_chat_options;
#define OLK_CHAT_OPTIONS_INIT OLK_INIT(olk_chat_options)

/* Recognises the template in a folder's chat_template.jinja, or else in its tokenizer_config.json. Without a
 * `format`, a template that is unknown or absent is an OLK_ERROR_UNSUPPORTED. NULL options mean the defaults.
 * Returns a chat that the caller closes before the tokenizer, or NULL, which may be closed. */
OLK_API olk_chat *olk_chat_open(const char *folder, const olk_tokenizer *tokenizer,
                                const olk_chat_options *options, olk_error *error);
OLK_API void olk_chat_close(olk_chat *chat);

/* Its strings belong to the chat. */
typedef struct olk_chat_info {
    size_t size;
    const char *format; /* one of olk_chat_formats */
    const char *date;   /* NULL unless the format includes the date */
    /* The Jinja that a model trained in this format must carry; NULL if the folder already has it. */
    const char *new_template;
    uint64_t fingerprint; /* a hash of everything that determines a conversation's text */
    int32_t end_of_turn;  /* the token's id; -1 if the marker takes several tokens */
    const char *end_text; /* what ends a turn, such as "<|im_end|>" */
} olk_chat_info;
#define OLK_CHAT_INFO_INIT OLK_INIT(olk_chat_info)

/* Fills a struct that was set with its initialiser. */
OLK_API olk_status olk_chat_describe(const olk_chat *chat, olk_chat_info *info);

/* One turn of a conversation. */
typedef struct olk_chat_message {
    const char *role;      /* "system", "user" or "assistant" */
    const char *content;   /* UTF-8 */
    const char *reasoning; /* the `reasoning_content` of reasoning formats; or NULL */
} olk_chat_message;

/* The most turns in one conversation. */
#define OLK_MAX_MESSAGES 4096

/* Appends the ids of a conversation and, with `generation_prompt`, of the start of the assistant's next turn.
 * `encoder` must belong to the chat's tokenizer. Unless `labels` is NULL, it gets one entry for each id,
 * which makes the loss mask: the id itself for the assistant's words and ends of turn, and OLK_IGNORE for the
 * rest. An error appends nothing. */
OLK_API olk_status olk_chat_encode(const olk_chat *chat, olk_encoder *encoder,
                                   const olk_chat_message *messages, int count, bool generation_prompt,
                                   olk_ids *ids, olk_ids *labels, olk_error *error);

#endif
