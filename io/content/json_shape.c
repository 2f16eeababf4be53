/* Telling JSON from prose. A parser cannot do it, since truncated or malformed records must not be mistaken
 * for prose. But no JSON string spans lines, so each line shows by itself whether it has words outside
 * quotes. */
#include "io/content/content.h"
#include "runtime/core/arithmetic.h"

enum {
    SAMPLE_BYTES = 1 << 16, /* The lines that start in this many bytes are examined. */
    MIN_LINES = 4,          /* So are this many, however long, since the first may be the end of a record. */
    MAX_LINES = 100,
    MAX_BYTES = 1 << 22
};

typedef struct line {
    int64_t size;     /* 0 if it is blank */
    char first, last; /* outside strings, whose opening quotes count */
    bool has_words;   /* outside quotes, other than JSON's own; the rest of such a line is not read */
    bool has_key;
    bool ends_in_string, ends_in_brace;
    bool is_quoted_object; /* as one that was encoded twice is, or put in a table's cell */
} line;

typedef struct line_counts {
    line first;
    int64_t lines, bytes;
    int64_t objects;    /* lines that are one */
    int64_t json_bytes; /* of lines with no words */
    bool has_key;
} line_counts;

static bool is_letter(char byte) {
    return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z');
}

/* Besides JSON's own words, this accepts an exponent's "e" and what Python prints. */
static bool is_literal(const char *word, size_t size) {
    static const char *const literals[] = {"true", "false", "null", "e", "None", "NaN", "Infinity"};
    for (int i = 0; i < COUNT_OF(literals); i++)
        if (strlen(literals[i]) == size && strncasecmp(word, literals[i], size) == 0)
            return true;
    return false;
}

/* Moves from an opening quote to the closing one, or to `end`. */
static const char *skip_string(const char *at, const char *end) {
    char quote = *at++;
    while (at < end && *at != quote)
        at += *at == '\\' && at + 1 < end ? 2 : 1;
    return at;
}

static line read_line(const char *at, const char *end) {
    line found = {.ends_in_brace = at < end && end[-1] == '}'};
    found.is_quoted_object = end - at > 4 && (memcmp(at, "\"{\\\"", 4) == 0 || memcmp(at, "\"{\"\"", 4) == 0);
    const char *begin = at;
    for (; at < end && !found.has_words; at++) {
        if (*at == ' ' || *at == '\t' || *at == '\x1e') /* RFC 7464 puts the last before each value */
            continue;
        found.size = end - begin;
        if (*at == ':' && (found.last == '"' || found.last == '\''))
            found.has_key = true;
        found.last = *at;
        if (!found.first)
            found.first = *at;
        if (*at == '"' || *at == '\'') {
            at = skip_string(at, end);
            found.ends_in_string = at == end;
            if (found.ends_in_string)
                break;
        } else if (is_letter(*at)) {
            const char *word = at;
            while (at + 1 < end && is_letter(at[1]))
                at++;
            found.has_words = !is_literal(word, at + 1 - word);
        } else if (!strchr("{}[],:+-.0123456789", *at)) {
            found.has_words = true;
        }
    }
    return found;
}

/* `split -b` leaves the end of a record first, and the start of another last. */
static void count_line(line_counts *sum, line one, bool is_complete) {
    bool is_first = sum->bytes == 0;
    bool is_object = one.first == '{' && one.has_key && !one.has_words && (one.last == '}' || !is_complete);
    if (one.is_quoted_object && !one.has_words)
        is_object = true;
    bool may_be_truncated = (is_first && one.ends_in_brace) || (!is_complete && one.first == '{');
    if (is_first)
        sum->first = one;
    if (is_object || !may_be_truncated)
        sum->lines++;
    if (is_object)
        sum->objects++;
    sum->bytes += one.size;
    if (!one.has_words) {
        sum->json_bytes += one.size;
        sum->has_key = sum->has_key || one.has_key;
    }
}

static bool needs_more(const line_counts *sum, int64_t offset) {
    return sum->lines < (offset < SAMPLE_BYTES ? MAX_LINES : MIN_LINES);
}

olk_json_shape olk_json_shape_of(const char *text, int64_t size) {
    line_counts sum = {0};
    int64_t limit = olk_min_i64(size, MAX_BYTES);
    for (int64_t begin = 0, end; begin < limit && needs_more(&sum, begin); begin = end + 1) {
        if (size - begin >= 3 && memcmp(text + begin, OLK_BYTE_ORDER_MARK, 3) == 0)
            begin += 3;
        for (end = begin; end < limit && !olk_ends_line(text[end]);)
            end++;
        line one = read_line(text + begin, text + end);
        if (one.size > 0)
            count_line(&sum, one, end < limit);
    }
    line first = sum.first;
    bool opens_as_json = !first.has_words && (first.first == '{' || first.first == '[' || first.has_key);
    bool has_broken_string = opens_as_json && first.first == '{' && first.has_key && first.ends_in_string;
    bool is_mostly_json = opens_as_json && 4 * sum.json_bytes > 3 * sum.bytes;
    if (is_mostly_json && first.first == '[')
        return OLK_JSON_ARRAY;
    bool is_mostly_objects = sum.objects > 0 && 2 * sum.objects >= sum.lines;
    if (is_mostly_objects || (is_mostly_json && sum.has_key) || has_broken_string)
        return OLK_JSON_OBJECTS;
    return OLK_NOT_JSON;
}
