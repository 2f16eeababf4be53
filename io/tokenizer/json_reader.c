#include "io/tokenizer/json_reader.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "io/fs/file.h"
#include "runtime/core/error.h"
#include "runtime/core/json.h"

enum {
    MAX_FILE_MIB = 128
};

bool olk_reader_fail(olk_json_reader *reader, olk_status kind, const char *format, ...) {
    if (!olk_reader_ok(reader))
        return false;
    olk_error detail;
    va_list arguments;
    va_start(arguments, format);
    olk_error_set_list(&detail, kind, format, arguments);
    va_end(arguments);
    olk_error_set(&reader->error, kind, "%s: %s", reader->path, detail.message);
    return false;
}

static json_t *parse(olk_json_reader *reader, olk_text_span text) {
    json_error_t problem;
    json_t *root = olk_json_parse(text.text, text.size, &problem);
    if (json_is_object(root))
        return root;
    if (root)
        olk_reader_fail(reader, OLK_ERROR_PARSE, "it holds a JSON list, where an object is needed");
    else if (olk_span_starts_with(text, olk_span_of("version https://git-lfs")))
        olk_reader_fail(reader, OLK_ERROR_PARSE, "it is a Git LFS pointer; `git lfs pull` fetches the file");
    else if (olk_span_starts_with(text, olk_span_of("\xFF\xFE")) ||
             olk_span_starts_with(text, olk_span_of("\xFE\xFF")))
        olk_reader_fail(reader, OLK_ERROR_PARSE, "it is UTF-16; save it as UTF-8");
    else
        olk_reader_fail(reader, OLK_ERROR_PARSE, "bad JSON at line %d, column %d: %s", problem.line,
                        problem.column, problem.text);
    json_decref(root);
    return NULL;
}

static json_t *read_and_parse(olk_json_reader *reader, int file, int64_t size) {
    char *text = malloc(size + 1);
    json_t *root = NULL;
    if (!text)
        olk_error_no_host_memory(&reader->error);
    else if (olk_file_read(file, reader->path, 0, text, size, &reader->error) == OLK_OK)
        root = parse(reader, (olk_text_span){text, size});
    free(text);
    return root;
}
json_t *olk_reader_load(olk_json_reader *reader) {
    int file;
    int64_t size;
    if (olk_file_open(reader->path, &file, &size, &reader->error) != OLK_OK)
        return NULL;
    json_t *root = NULL;
    if (size > (int64_t)MAX_FILE_MIB << 20)
        olk_reader_fail(reader, OLK_ERROR_UNSUPPORTED, "it has %" PRId64 " bytes, and the limit is %d MiB",
                        size, MAX_FILE_MIB);
    else
        root = read_and_parse(reader, file, size);
    close(file);
    return root;
}

static bool is_absent(const json_t *value) {
    return !value || json_is_null(value);
}

bool olk_read_flag(olk_json_reader *reader, const json_t *object, const char *key, bool otherwise) {
    const json_t *value = json_object_get(object, key);
    if (is_absent(value))
        return otherwise;
    if (!json_is_boolean(value))
        return OLK_MALFORMED(reader, "\"%s\" must be true or false", key);
    return json_is_true(value);
}

const char *olk_read_string(olk_json_reader *reader, const json_t *object, const char *key,
                            const char *otherwise) {
    const json_t *value = json_object_get(object, key);
    const char *text = is_absent(value) ? otherwise : json_string_value(value);
    if (!text)
        olk_reader_fail(reader, OLK_ERROR_PARSE, "\"%s\" %s", key, value ? "must be a string" : "is missing");
    return text ? text : "";
}

int olk_read_choice(olk_json_reader *reader, const json_t *object, const char *key, const char *otherwise,
                    const char *const *names) {
    const char *name = olk_read_string(reader, object, key, otherwise);
    for (int i = 0; names[i]; i++)
        if (strcmp(name, names[i]) == 0)
            return i;
    olk_reader_fail(reader, OLK_ERROR_UNSUPPORTED, "the %s \"%.100s\" is not supported", key, name);
    return 0;
}

bool olk_read_stages(olk_json_reader *reader, const json_t *node, const char *list_key,
                     olk_stage_reader *read, void *context) {
    if (is_absent(node))
        return true;
    const char *type = olk_read_string(reader, node, "type", NULL);
    if (strcmp(type, "Sequence") != 0)
        return olk_reader_ok(reader) && read(reader, node, type, context) && olk_reader_ok(reader);
    const json_t *list = json_object_get(node, list_key);
    if (!json_is_array(list))
        return OLK_MALFORMED(reader, "a Sequence needs a list of \"%s\"", list_key);
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!olk_read_stages(reader, json_array_get(list, i), list_key, read, context))
            return false;
    return true;
}

olk_phrase olk_read_phrase(olk_json_reader *reader, const json_t *object, const char *key) {
    olk_text_span text = olk_span_of(olk_read_string(reader, object, key, NULL));
    olk_phrase phrase = {0};
    if (text.size > OLK_MAX_PHRASE) {
        olk_reader_fail(reader, OLK_ERROR_UNSUPPORTED, "\"%s\" has %zu bytes, and the limit is %d", key,
                        text.size, OLK_MAX_PHRASE);
        return phrase;
    }
    memcpy(phrase.text, text.text, text.size);
    phrase.size = text.size;
    return phrase;
}

olk_phrase olk_read_character(olk_json_reader *reader, const json_t *object, const char *key) {
    olk_phrase phrase = olk_read_phrase(reader, object, key);
    if (!olk_utf8_is_one_character(olk_phrase_span(&phrase)))
        olk_reader_fail(reader, OLK_ERROR_PARSE, "\"%s\" must be one character", key);
    return phrase;
}

olk_phrase olk_read_literal(olk_json_reader *reader, const json_t *node) {
    const json_t *pattern = json_object_get(node, "pattern");
    if (json_object_get(pattern, "Regex"))
        olk_reader_fail(reader, OLK_ERROR_UNSUPPORTED,
                        "Replace with a Regex is not supported, only with a String");
    olk_phrase phrase = olk_read_phrase(reader, pattern, "String");
    if (phrase.size == 0)
        olk_reader_fail(reader, OLK_ERROR_UNSUPPORTED, "an empty pattern is not supported");
    return phrase;
}

olk_prepend_scheme olk_read_prepend_scheme(olk_json_reader *reader, const json_t *node) {
    static const char *const names[] = {"never", "first", "always", NULL};
    olk_prepend_scheme scheme = olk_read_choice(reader, node, "prepend_scheme", "always", names);
    return olk_read_flag(reader, node, "add_prefix_space", true) ? scheme : OLK_PREPEND_NEVER;
}
