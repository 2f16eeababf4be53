/* What the files beside a tokenizer.json add to it: tokenizer_config.json, and the older
 * special_tokens_map.json and added_tokens.json. */
#ifndef OLK_IO_TOKENIZER_SETTINGS_H
#define OLK_IO_TOKENIZER_SETTINGS_H

#include "io/tokenizer/tokenizer.h"

typedef struct olk_settings {
    const char *folder; /* NULL for a tokenizer.json on its own */
    bool only_names;    /* The files only name tokens, and may not change any id. */
    json_t *config;     /* tokenizer_config.json, with the names from special_tokens_map.json */
    json_t *declared;   /* the added tokens to which these files give an "id", sorted by it */
    const char *declaring_file;
} olk_settings;

/* The caller sets `folder` and `only_names`, zeroes the rest, and frees `settings` even after a failure. */
bool olk_settings_read(olk_json_reader *reader, olk_settings *settings);
void olk_settings_free(olk_settings *settings);

/* Appends to the "added_tokens" of tokenizer.json those that only the settings have. */
bool olk_settings_add_tokens(const olk_settings *settings, json_t *root);

/* Refuses settings that contradict the tokenizer that was loaded from `root`. */
bool olk_settings_check(olk_json_reader *reader, const olk_settings *settings, const json_t *root,
                        const olk_tokenizer *tokenizer);

/* The text of a token that is given as a string, or as an object with its flags; or NULL. */
const char *olk_token_content(const json_t *token);

/* Returns the text for olk_tokenizer_info's `config`, which the caller frees, or NULL if memory has run out.
 */
char *olk_export_config(const olk_settings *settings, const olk_tokenizer *tokenizer);

/* Finds the BOS and EOS tokens. */
void olk_special_tokens_find(const olk_settings *settings, olk_tokenizer *tokenizer);

#endif
