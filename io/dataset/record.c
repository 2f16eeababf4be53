#include "io/dataset/record.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "io/dataset/record_keys.h"
#include "io/dataset/special_tokens.h"
#include "oarlock/ops.h"
#include "runtime/core/arithmetic.h"
#include "runtime/core/error.h"

#define WHAT_A_RECORD_HAS "a record has \"text\", or \"prompt\" and \"completion\", or \"messages\""

int32_t olk_end_of_text(const olk_dataset_options *options) {
    olk_tokenizer_info info = OLK_TOKENIZER_INFO_INIT;
    if (!options->tokenizer)
        return (int32_t)olk_max_i64(options->end_of_text, 0);
    olk_tokenizer_describe(options->tokenizer, &info);
    return info.end_of_text < 0 ? options->end_of_text : info.end_of_text;
}

/* Null counts as absent: tables that are saved as JSON have it in their empty cells. */
static json_t *member(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

static const char *type_name(const json_t *value) {
    static const char *const names[] = {
        [JSON_OBJECT] = "an object", [JSON_ARRAY] = "a list",  [JSON_STRING] = "a string",
        [JSON_INTEGER] = "a number", [JSON_REAL] = "a number", [JSON_TRUE] = "a boolean",
        [JSON_FALSE] = "a boolean",  [JSON_NULL] = "null"};
    return value ? names[json_typeof(value)] : "missing";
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

/* Some tokenizers put a space before a text, which a continuation must not get. It is therefore encoded after
 * a newline, whose ids are then dropped. If the newline merges with the text, the text is encoded alone. */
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
    both->count = 0;
    both->dropped_bytes = 0;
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

/* Makes sure that the ids start with one BOS and end with one EOS, and gives labels to those from
 * `first_label` on. */
static olk_status end_record(olk_record_reader *reader, int64_t first_label, olk_error *error) {
    olk_ids *ids = &reader->ids;
    int32_t end = olk_end_of_text(reader->options);
    if (end < 0)
        return olk_error_set(
            error, OLK_ERROR_UNSUPPORTED,
            "a record ends in the end-of-text token, and the model names none: set eos_token in "
            "its tokenizer_config.json");
    int64_t doubled = olk_drop_doubled_start(reader->options, ids);
    first_label -= doubled;
    bool has_end = olk_has_end_token(reader->options, end, ids, first_label);
    reader->is_adjusted = doubled > 0 || (has_end && ids->data[ids->count - 1] != end);
    olk_status status = has_end ? OLK_OK : olk_ids_append(ids, &end, 1, error);
    if (status == OLK_OK)
        status = olk_ids_append(&reader->labels, ids->data, ids->count, error);
    for (int64_t i = 0; i < first_label && status == OLK_OK; i++)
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
    int64_t first_label = reader->ids.count;
    if (status == OLK_OK && json_string_length(prompt) > 0)
        status = encode_continuation(reader, completion, error);
    else if (status == OLK_OK)
        status = encode(reader, completion, 0, error);
    const olk_dataset_options *options = reader->options;
    reader->found.empty_answers = olk_has_no_words(options, &reader->ids, first_label);
    reader->found.inner_ends =
        olk_has_inner_end(options, olk_end_of_text(options), &reader->ids, first_label);
    return status == OLK_OK ? end_record(reader, first_label, error) : status;
}

static olk_status read_keys(olk_record_reader *reader, json_t *object, olk_key_place place, size_t number,
                            olk_key_effects *effects, olk_error *error) {
    const olk_dataset_options *options = reader->options;
    olk_key_owner owner = {.object = object,
                           .place = place,
                           .number = number,
                           .thinks = options->chat && olk_chat_thinks(options->chat),
                           .lenient = options->lenient};
    return olk_keys_read(owner, effects, &reader->stats, error);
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

static bool is_answer(const olk_chat_message *message) {
    return strcmp(message->role, "assistant") == 0;
}

static olk_status read_message(olk_record_reader *reader, json_t *object, size_t number,
                               olk_chat_message *message, bool *is_masked, olk_error *error) {
    if (!json_is_object(object))
        return olk_error_set(error, OLK_ERROR_PARSE,
                             "message %zu is %s, where an object with \"role\" and \"content\" is needed",
                             number, type_name(object));
    olk_status status = read_field(object, number, "role", &message->role, error);
    if (status != OLK_OK)
        return status;
    /* The keys are read before the content, since a tool call has none and deserves its own message. */
    olk_key_effects effects;
    status = read_keys(reader, object, is_answer(message) ? OLK_IN_ANSWER : OLK_IN_OTHER_MESSAGE, number,
                       &effects, error);
    *is_masked = effects.is_masked;
    /* To a template, empty reasoning is not the same as none. */
    const char *usual = json_string_value(json_object_get(object, "reasoning_content"));
    message->reasoning = effects.reasoning ? effects.reasoning : usual;
    if (message->reasoning != usual)
        reader->is_adjusted = true;
    return status == OLK_OK ? read_field(object, number, "content", &message->content, error) : status;
}

static olk_status check_conversation(const olk_dataset_options *options, const json_t *list,
                                     olk_error *error) {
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

/* Also masks the answers that `only_last` leaves out, and counts all masked answers. */
static void mask_answers(olk_record_reader *reader, const olk_chat_message *messages, bool *is_masked,
                         int count, bool only_last) {
    bool has_later = false;
    for (int i = count - 1; i >= 0; i--) {
        if (!is_answer(&messages[i]))
            continue;
        if (only_last && has_later)
            is_masked[i] = true;
        has_later = true;
        if (is_masked[i]) {
            reader->stats.counts.masked_answers++;
            reader->is_adjusted = true;
        }
    }
}

/* The two arrays have room for a system message before those of the list. */
static olk_status encode_conversation(olk_record_reader *reader, const json_t *list, olk_key_effects effects,
                                      olk_chat_message *messages, bool *is_masked, olk_error *error) {
    int count = 0;
    if (effects.system)
        messages[count++] = (olk_chat_message){.role = "system", .content = effects.system};
    for (size_t i = 0; i < json_array_size(list); i++, count++) {
        olk_status status =
            read_message(reader, json_array_get(list, i), i + 1, &messages[count], &is_masked[count], error);
        if (status != OLK_OK)
            return status;
    }
    mask_answers(reader, messages, is_masked, count, effects.only_last);
    const olk_chat *chat = reader->options->chat;
    olk_chat_example example = {.messages = messages,
                                .is_masked = reader->options->lenient ? NULL : is_masked,
                                .count = count,
                                .added = effects.system ? 1 : 0};
    olk_status status = olk_chat_encode_example(chat, reader->encoder, example, &reader->ids, &reader->labels,
                                                &reader->found, error);
    if (reader->found.had_markers || effects.system)
        reader->is_adjusted = true;
    if (status == OLK_OK && reader->ids.count == 0)
        return olk_error_set(error, OLK_ERROR_UNSUPPORTED, "the tokenizer has no token for any of it");
    return status;
}

static olk_status read_conversation(olk_record_reader *reader, json_t *record, const json_t *list,
                                    olk_key_effects *effects, olk_error *error) {
    reader->kind = OLK_RECORD_CONVERSATION;
    olk_status status = check_conversation(reader->options, list, error);
    if (status == OLK_OK)
        status = read_keys(reader, record, OLK_IN_CONVERSATION, 0, effects, error);
    if (status != OLK_OK)
        return status;
    olk_chat_message *messages = calloc(json_array_size(list) + 1, sizeof *messages);
    bool *is_masked = calloc(json_array_size(list) + 1, sizeof *is_masked);
    if (messages && is_masked)
        status = encode_conversation(reader, list, *effects, messages, is_masked, error);
    else
        status = olk_error_no_host_memory(error);
    free(messages);
    free(is_masked);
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
    const char *advice =
        "rename the keys; or if the file is not a dataset, leave it out, or make it one record "
        "with `jq -cRs '{text: .}'`";
    if (member(record, "conversations") || member(record, "instruction"))
        advice = "docs/guides/data.md has jq commands that convert ShareGPT and Alpaca records";
    return olk_error_set(error, OLK_ERROR_PARSE, WHAT_A_RECORD_HAS ", and this has %s: %s",
                         keys[0] ? keys : "no keys", advice);
}

static bool has_form(const json_t *record) {
    return member(record, "messages") || member(record, "text") ||
           (member(record, "prompt") && member(record, "completion"));
}

/* Datasets often keep several forms side by side. The one that says most about the loss mask is used. */
static olk_status read_form(olk_record_reader *reader, json_t *record, olk_key_effects *effects,
                            olk_error *error) {
    json_t *messages = member(record, "messages"), *text = member(record, "text");
    json_t *prompt = member(record, "prompt"), *completion = member(record, "completion");
    if (messages)
        return read_conversation(reader, record, messages, effects, error);
    if (!has_form(record))
        return report_keys(record, error);
    bool is_completion = prompt && completion;
    olk_status status;
    if (is_completion)
        status = read_completion(reader, prompt, completion, error);
    else
        status = read_text(reader, text, error);
    if (status != OLK_OK)
        return status;
    return read_keys(reader, record, is_completion ? OLK_IN_COMPLETION : OLK_IN_TEXT, 0, effects, error);
}

static olk_status read_record(olk_record_reader *reader, json_t *record, olk_error *error) {
    if (!json_is_object(record))
        return olk_error_set(error, OLK_ERROR_PARSE,
                             "it is %s, where an object is needed: " WHAT_A_RECORD_HAS, type_name(record));
    olk_key_effects effects = {0};
    olk_status status = read_form(reader, record, &effects, error);
    olk_read_counts *counts = &reader->stats.counts;
    if (effects.is_masked) {
        for (int64_t i = 0; i < reader->labels.count; i++)
            reader->labels.data[i] = OLK_IGNORE;
        counts->rejected_records++;
    } else {
        counts->empty_answers += reader->found.empty_answers;
        counts->inner_ends += reader->found.inner_ends;
    }
    if (effects.is_masked || reader->is_adjusted)
        counts->adjusted_records++;
    return status;
}

static const char *advice_on(const json_error_t *problem, const char *line) {
    enum json_error_code code = json_error_code(problem);
    if (code == json_error_duplicate_key)
        return "programs differ on which of its values counts, so keep one";
    if (code == json_error_invalid_utf8)
        return "save the file as UTF-8";
    if (line[0] != '{' && line[0] != '[')
        return "each line must be one whole JSON object: split records with `split -l`, and do not name "
               "plain "
               "text .json or .jsonl";
    if (strstr(problem->text, "invalid Unicode"))
        return "that is half of a surrogate pair, as is left when a string is truncated within an emoji: "
               "remove it";
    if (strstr(problem->text, "near 'NaN'") || strstr(problem->text, "near 'Infinity'") ||
        strstr(problem->text, "near '-'") || code == json_error_numeric_overflow)
        return "JSON has no NaN and no infinite number: write null in its place";
    if (code != json_error_premature_end_of_input && code != json_error_end_of_input_expected)
        return "the line is not valid JSON there: fix or remove it";
    return "each line must be one whole JSON object: `jq -c .` fixes objects that span or share lines, but "
           "not one that was truncated";
}

void olk_record_explain_document(const char *text, int64_t line_size, int64_t size, olk_error *error) {
    json_error_t end;
    json_t *object = json_loadb(text, olk_min_i64(size, OLK_MAX_RECORD_BYTES), JSON_DISABLE_EOF_CHECK, &end);
    if (json_is_object(object) && end.position > line_size && !has_form(object))
        report_keys(object, error);
    json_decref(object);
}

olk_status olk_record_read(olk_record_reader *reader, const char *line, int64_t size, olk_error *error) {
    if (size > OLK_MAX_RECORD_BYTES)
        return olk_error_set(error, OLK_ERROR_PARSE, "it has more than the %d bytes that a record may have",
                             OLK_MAX_RECORD_BYTES);
    json_error_t problem;
    size_t flags = JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL;
    if (!reader->options->lenient)
        flags |= JSON_REJECT_DUPLICATES;
    json_t *record = json_loadb(line, size, flags, &problem);
    if (!record)
        return olk_error_set(error, OLK_ERROR_PARSE, "column %d: %s; %s", problem.column, problem.text,
                             advice_on(&problem, line));
    reader->ids.count = 0;
    reader->labels.count = 0;
    reader->is_adjusted = false;
    reader->found = (olk_chat_findings){0};
    olk_status status = read_record(reader, record, error);
    json_decref(record);
    return status;
}

void olk_record_reader_free(olk_record_reader *reader) {
    olk_ids_free(&reader->ids);
    olk_ids_free(&reader->labels);
    olk_ids_free(&reader->scratch);
}
