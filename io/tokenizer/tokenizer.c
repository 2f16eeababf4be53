#include "io/tokenizer/tokenizer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "io/tokenizer/settings.h"
#include "runtime/core/error.h"
#include "runtime/core/sized.h"
#include "runtime/fs/folder.h"

static void mix(uint64_t *hash, const void *data, size_t size) {
    *hash = XXH3_64bits_withSeed(data, size, *hash);
}

#define MIX_NUMBERS(hash, ...) mix(hash, (int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}))

static void mix_vocabulary(uint64_t *hash, const olk_vocabulary *vocabulary) {
    for (int32_t id = 0; id < vocabulary->id_end; id++) {
        if (vocabulary->names[id].text) {
            MIX_NUMBERS(hash, id);
            mix(hash, vocabulary->names[id].text, vocabulary->names[id].size);
        }
    }
    mix(hash, vocabulary->merges, sizeof *vocabulary->merges << vocabulary->merge_bits);
    mix(hash, vocabulary->byte_ids, sizeof vocabulary->byte_ids);
    MIX_NUMBERS(hash, vocabulary->unknown, vocabulary->fuse_unknown, vocabulary->ignore_merges);
}

static void mix_step(uint64_t *hash, const olk_step *step) {
    MIX_NUMBERS(hash, step->kind, step->unless_present, step->only_first, step->behavior, step->invert,
                step->regex_hash);
    mix(hash, step->sought.text, step->sought.size);
    mix(hash, step->inserted.text, step->inserted.size);
    for (int32_t i = 0; step->added && i < step->added->count; i++) {
        const olk_added_token *token = step->added->tokens[i];
        MIX_NUMBERS(hash, token->id, token->single_word, token->lstrip, token->rstrip);
        mix(hash, token->pattern.data, token->pattern.size);
    }
}

static uint64_t fingerprint(const olk_tokenizer *tokenizer) {
    uint64_t hash = 0;
    mix_vocabulary(&hash, &tokenizer->vocabulary);
    for (int i = 0; i < tokenizer->step_count; i++)
        mix_step(&hash, &tokenizer->steps[i]);
    mix(&hash, &tokenizer->before, sizeof tokenizer->before);
    mix(&hash, &tokenizer->after, sizeof tokenizer->after);
    MIX_NUMBERS(&hash, tokenizer->info.bos, tokenizer->info.end_of_text);
    return hash;
}

static bool read_stages(olk_json_reader *reader, const json_t *root, olk_tokenizer *tokenizer) {
    olk_read_choice(reader, root, "version", "1.0", (const char *const[]){"1.0", NULL});
    if (!olk_vocabulary_read(reader, json_object_get(root, "model"), &tokenizer->vocabulary))
        return false;
    if (!olk_steps_read(reader, root, tokenizer))
        return false;
    if (!olk_added_read(reader, json_object_get(root, "added_tokens"), tokenizer))
        return false;
    if (!olk_post_processor_read(reader, json_object_get(root, "post_processor"), tokenizer))
        return false;
    return olk_decoder_read(reader, json_object_get(root, "decoder"), tokenizer);
}

/* Says what to do about a folder whose tokenizer is only in a form that transformers converts. */
static bool refuse_other_forms(olk_json_reader *reader, const char *folder) {
    static const char *const names[] = {"vocab.json", "merges.txt", "tokenizer.model", "tekken.json"};
    if (!folder || olk_path_exists(reader->path))
        return true;
    for (int i = 0; i < COUNT_OF(names); i++) {
        if (olk_folder_has(folder, names[i]))
            return OLK_REFUSE(reader,
                              "there is no such file, and %s is not read in its place: load the folder with "
                              "transformers' AutoTokenizer, and call save_pretrained",
                              names[i]);
    }
    return true;
}

static bool read_tokenizer(olk_json_reader *reader, olk_settings *settings, json_t *root,
                           olk_tokenizer *tokenizer) {
    if (!olk_settings_read(reader, settings) || !olk_settings_add_tokens(settings, root))
        return false;
    if (!read_stages(reader, root, tokenizer) || !olk_settings_check(reader, settings, root, tokenizer))
        return false;
    olk_special_tokens_find(settings, tokenizer);
    tokenizer->info.fingerprint = fingerprint(tokenizer);
    tokenizer->info.splits_as_qwen2 = olk_steps_are_qwen2s(tokenizer);
    tokenizer->config = olk_export_config(settings, tokenizer);
    tokenizer->info.config = tokenizer->config;
    return tokenizer->config != NULL;
}

static bool load(olk_json_reader *reader, olk_settings settings, olk_tokenizer *tokenizer) {
    tokenizer->info = (olk_tokenizer_info)OLK_TOKENIZER_INFO_INIT;
    if (!refuse_other_forms(reader, settings.folder))
        return false;
    json_t *root = olk_reader_load(reader);
    bool ok = root && read_tokenizer(reader, &settings, root, tokenizer);
    olk_settings_free(&settings);
    json_decref(root);
    return ok;
}

static olk_tokenizer *open_path(const char *path, olk_settings settings, olk_error *error) {
    if (!path) {
        olk_error_set(error, OLK_ERROR_ARGUMENT, "the tokenizer's path is NULL");
        return NULL;
    }
    struct stat about;
    if (stat(path, &about) == 0 && S_ISDIR(about.st_mode))
        settings.folder = path;
    char *file;
    if (asprintf(&file, "%s%s", path, settings.folder ? "/tokenizer.json" : "") < 0) {
        olk_error_no_host_memory(error);
        return NULL;
    }
    olk_json_reader reader = {.path = file};
    olk_tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
    if (!tokenizer || !load(&reader, settings, tokenizer)) {
        if (olk_reader_ok(&reader))
            olk_error_no_host_memory(error);
        else if (error)
            *error = reader.error;
        olk_tokenizer_close(tokenizer);
        tokenizer = NULL;
    }
    free(file);
    return tokenizer;
}

olk_tokenizer *olk_tokenizer_open(const char *path, olk_error *error) {
    return open_path(path, (olk_settings){.only_names = false}, error);
}

olk_tokenizer *olk_tokenizer_open_leniently(const char *path, olk_error *error) {
    return open_path(path, (olk_settings){.only_names = true}, error);
}

void olk_tokenizer_close(olk_tokenizer *tokenizer) {
    if (!tokenizer)
        return;
    for (int i = 0; i < tokenizer->step_count; i++)
        pcre2_code_free(tokenizer->steps[i].regex);
    olk_added_free(tokenizer);
    olk_vocabulary_free(&tokenizer->vocabulary);
    free(tokenizer->config);
    free(tokenizer->decoded);
    free(tokenizer->decoded_text.data);
    free(tokenizer);
}

olk_status olk_tokenizer_describe(const olk_tokenizer *tokenizer, olk_tokenizer_info *info) {
    return tokenizer ? olk_sized_write(info, &tokenizer->info) : OLK_ERROR_ARGUMENT;
}

int32_t olk_tokenizer_find(const olk_tokenizer *tokenizer, const char *token) {
    if (!tokenizer || !token)
        return -1;
    const olk_added_token *added = olk_added_named(tokenizer, token);
    return added ? added->id : olk_vocabulary_find(&tokenizer->vocabulary, olk_span_of(token));
}
