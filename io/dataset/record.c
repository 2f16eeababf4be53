#include "io/dataset/record.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "oarlock/ops.h"
#include "runtime/error.h"

#define WHAT_A_RECORD_HAS "a record has \"text\", or \"prompt\" and \"completion\", or \"messages\""

int32_t olk_end_of_text(const olk_dataset_options *options) {
    olk_tokenizer_info info = OLK_TOKENIZER_INFO_INIT;
    if (!options->tokenizer)
        return options->end_of_text < 0 ? 0 : options->end_of_text;
    olk_tokenizer_describe(options->tokenizer, &info);
    return info.end_of_text < 0 ? options->end_of_text : info.end_of_text;
}

/* Null counts as absent: tables that are saved as JSON have it in their empty cells. */
static json_t *member(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

static const char *type_name(const json_t *value) {
    return !value                  ? "missing"
           : json_is_object(value) ? "an object"
           : json_is_array(value)  ? "a list"
           : json_is_string(value) ? "a string"
           : json_is_number(value) ? "a number"
           : json_is_null(value)   ? "null"
                                   : "a boolean";
}

static olk_status require_string(const json_t *value, const char *key, olk_error *error) {
    if (json_is_string(value))
        return OLK_OK;
    return olk_error_set(error, OLK_ERROR_PARSE, "\"%s\" is %s, where a string is needed%s", key,
                         type_name(value),
                         json_is_array(value) ? "; a conversation goes in \"messages\"" : "");
}

static olk_status encode(olk_record_reader *reader, const json_t *string, unsigned flags, olk_error *error) {
    const char *text = json_string_value(string);
    int64_t size = (int64_t)json_string_length(string);
    if (reader->encoder)
        return olk_encode(reader->encoder, text, size, flags, &reader->ids, error);
    olk_status status = OLK_OK;
    for (int64_t i = 0; i < size && status == OLK_OK; i++)
        status = olk_ids_append(&reader->ids, &(int32_t){(unsigned char)text[i]}, 1, error);
    return status;
}

/* Some tokenizers put a space before a text, which a continuation must not get. So it is encoded after a line
 * end, whose ids are then dropped; or alone, if the two merge. */
static olk_status encode_continuation(olk_record_reader *reader, const json_t *string, olk_error *error) {
    if (!reader->encoder)
        return encode(reader, string, 0, error);
    int64_t size = (int64_t)json_string_length(string);
    char *text = malloc(size + 1);
    if (!text)
        return olk_error_no_host_memory(error);
    text[0] = '\n';
    memcpy(text + 1, json_string_value(string), size);
    olk_ids *both = &reader->scratch;
    both->count = both->dropped_bytes = 0;
    olk_status status = olk_encode(reader->encoder, text, 1, 0, both, error);
    int64_t lead = both->count, dropped_by_lead = both->dropped_bytes;
    if (status == OLK_OK)
        status = olk_encode(reader->encoder, text, size + 1, 0, both, error);
    free(text);
    if (status != OLK_OK)
        return status;
    if (lead == 0 || both->count < 2 * lead ||
        memcmp(both->data, both->data + lead, lead * sizeof *both->data) != 0)
        return encode(reader, string, 0, error);
    reader->ids.dropped_bytes += both->dropped_bytes - 2 * dropped_by_lead;
    return olk_ids_append(&reader->ids, both->data + 2 * lead, both->count - 2 * lead, error);
}

/* Adds the end-of-text token unless the text spelled it out, and makes targets of the ids from
 * `first_target`. */
static olk_status end_record(olk_record_reader *reader, int64_t first_target, olk_error *error) {
    olk_ids *ids = &reader->ids;
    int32_t end = olk_end_of_text(reader->options);
    if (end < 0)
        return olk_error_set(
            error, OLK_ERROR_UNSUPPORTED,
            "a record ends in the end-of-text token, and the model names none: set eos_token in "
            "its tokenizer_config.json");
    olk_status status = OLK_OK;
    if (ids->count == first_target || ids->data[ids->count - 1] != end)
        status = olk_ids_append(ids, &end, 1, error);
    if (status == OLK_OK)
        status = olk_ids_append(&reader->labels, ids->data, ids->count, error);
    for (int64_t i = 0; i < first_target && status == OLK_OK; i++)
        reader->labels.data[i] = OLK_IGNORE;
    return status;
}

static olk_status read_text(olk_record_reader *reader, const json_t *text, olk_error *error) {
    reader->kind = OLK_RECORD_TEXT;
    olk_status status = require_string(text, "text", error);
    if (status == OLK_OK)
        status = encode(reader, text, OLK_ENCODE_ADD_BEFORE, error);
    return status == OLK_OK ? end_record(reader, 0, error) : status;
}

static olk_status read_completion(olk_record_reader *reader, const json_t *prompt, const json_t *completion,
                                  olk_error *error) {
    reader->kind = OLK_RECORD_COMPLETION;
    olk_status status = require_string(prompt, "prompt", error);
    if (status == OLK_OK)
        status = require_string(completion, "completion", error);
    if (status == OLK_OK)
        status = encode(reader, prompt, OLK_ENCODE_ADD_BEFORE, error);
    int64_t first_target = reader->ids.count;
    if (status == OLK_OK)
        status = json_string_length(prompt) > 0 ? encode_continuation(reader, completion, error)
                                                : encode(reader, completion, 0, error);
    return status == OLK_OK ? end_record(reader, first_target, error) : status;
}

/* The first of `keys` that has a value other than an empty one, or NULL. */
static const char *key_in_use(const json_t *object, const char *const *keys) {
    for (; *keys; keys++) {
        json_t *value = member(object, *keys);
        if (json_array_size(value) > 0 || json_object_size(value) > 0 || json_string_length(value) > 0)
            return *keys;
    }
    return NULL;
}

static olk_status read_field(const json_t *message, size_t number, const char *key, const char **text,
                             olk_error *error) {
    json_t *value = member(message, key);
    *text = json_string_value(value);
    if (!*text)
        return olk_error_set(error, OLK_ERROR_PARSE, "\"%s\" of message %zu is %s, where a string is needed",
                             key, number, type_name(value));
    if (strlen(*text) != json_string_length(value))
        return olk_error_set(error, OLK_ERROR_PARSE, "\"%s\" of message %zu has \\u0000 in it: remove that",
                             key, number);
    return OLK_OK;
}

static olk_status read_message(const json_t *object, size_t number, olk_chat_message *message,
                               olk_error *error) {
    if (!json_is_object(object))
        return olk_error_set(error, OLK_ERROR_PARSE,
                             "message %zu is %s, where an object with \"role\" and \"content\" is needed",
                             number, type_name(object));
    const char *calls = key_in_use(object, (const char *const[]){"tool_calls", "function_call", NULL});
    if (calls)
        return olk_error_set(error, OLK_ERROR_UNSUPPORTED,
                             "message %zu has \"%s\", and tool calls are not supported", number, calls);
    olk_status status = read_field(object, number, "role", &message->role, error);
    if (status == OLK_OK && member(object, "reasoning_content"))
        status = read_field(object, number, "reasoning_content", &message->reasoning, error);
    return status == OLK_OK ? read_field(object, number, "content", &message->content, error) : status;
}

static olk_status check_conversation(const olk_dataset_options *options, const json_t *record,
                                     const json_t *list, olk_error *error) {
    const char *tools = key_in_use(record, (const char *const[]){"tools", "functions", NULL});
    if (tools)
        return olk_error_set(error, OLK_ERROR_UNSUPPORTED, "it has \"%s\", and tool calls are not supported",
                             tools);
    if (!json_is_array(list))
        return olk_error_set(error, OLK_ERROR_PARSE, "\"messages\" is %s, where a list is needed",
                             type_name(list));
    if (json_array_size(list) < 1 || json_array_size(list) > OLK_MAX_MESSAGES)
        return olk_error_set(error, OLK_ERROR_PARSE,
                             "\"messages\" has %zu entries, and may have from 1 to %d", json_array_size(list),
                             OLK_MAX_MESSAGES);
    if (!options->chat || !options->tokenizer)
        return olk_error_set(error, OLK_ERROR_UNSUPPORTED, "\"messages\" needs a chat format; %s",
                             options->why_no_chat ? options->why_no_chat : "none was given");
    return OLK_OK;
}

static olk_status read_conversation(olk_record_reader *reader, const json_t *record, const json_t *list,
                                    olk_error *error) {
    reader->kind = OLK_RECORD_CONVERSATION;
    olk_status status = check_conversation(reader->options, record, list, error);
    if (status != OLK_OK)
        return status;
    size_t count = json_array_size(list);
    olk_chat_message *messages = calloc(count, sizeof *messages);
    if (!messages)
        return olk_error_no_host_memory(error);
    for (size_t i = 0; i < count && status == OLK_OK; i++)
        status = read_message(json_array_get(list, i), i + 1, &messages[i], error);
    if (status == OLK_OK)
        status = olk_chat_encode(reader->options->chat, reader->encoder, messages, (int)count, false,
                                 &reader->ids, &reader->labels, error);
    free(messages);
    if (status == OLK_OK && reader->ids.count == 0)
        return olk_error_set(error, OLK_ERROR_UNSUPPORTED, "the tokenizer has no token for any of it");
    return status;
}

static olk_status report_keys(json_t *record, olk_error *error) {
    char keys[200] = "";
    const char *key;
    json_t *value;
    json_object_foreach(record, key, value) {
        size_t used = strlen(keys);
        snprintf(keys + used, sizeof keys - used, "%s\"%.40s\"%s", used ? ", " : "", key,
                 json_is_null(value) ? " (null)" : "");
    }
    return olk_error_set(error, OLK_ERROR_PARSE, WHAT_A_RECORD_HAS ", and this has %s",
                         keys[0] ? keys : "no keys");
}

/* Data sets often keep several forms side by side. The one that says most about the targets is taken. */
static olk_status read_record(olk_record_reader *reader, json_t *record, olk_error *error) {
    if (!json_is_object(record))
        return olk_error_set(error, OLK_ERROR_PARSE,
                             "it is %s, where an object is needed: " WHAT_A_RECORD_HAS, type_name(record));
    json_t *messages = member(record, "messages"), *text = member(record, "text");
    json_t *prompt = member(record, "prompt"), *completion = member(record, "completion");
    if (messages)
        return read_conversation(reader, record, messages, error);
    if (prompt && completion)
        return read_completion(reader, prompt, completion, error);
    return text ? read_text(reader, text, error) : report_keys(record, error);
}

olk_status olk_record_read(olk_record_reader *reader, const char *line, int64_t size, olk_error *error) {
    if (size > OLK_MOST_RECORD_BYTES)
        return olk_error_set(error, OLK_ERROR_PARSE, "it has more than the %d bytes that a record may have",
                             OLK_MOST_RECORD_BYTES);
    json_error_t problem;
    json_t *record =
        json_loadb(line, size, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &problem);
    if (!record)
        return olk_error_set(error, OLK_ERROR_PARSE,
                             "column %d: %s; each line must be one whole JSON object, in UTF-8",
                             problem.column, problem.text);
    reader->ids.count = reader->labels.count = 0;
    olk_status status = read_record(reader, record, error);
    json_decref(record);
    return status;
}

void olk_record_reader_free(olk_record_reader *reader) {
    olk_ids_free(&reader->ids);
    olk_ids_free(&reader->labels);
    olk_ids_free(&reader->scratch);
}
