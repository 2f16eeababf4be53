#include "io/tokenizer/pattern.h"

#include <string.h>

#include "io/tokenizer/unicode.h"

enum {
    MAX_PATTERN = 4096
};

#define CONTRACTIONS "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEADER "[^\\r\\n\\p{L}\\p{N}]?"
#define SYMBOLS "| ?[^\\s\\p{L}\\p{N}]+"
#define SPACES "|\\s+(?!\\S)|\\s+"
#define LINES "|\\s*[\\r\\n]+"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"

const char olk_gpt2_pattern[] = "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+" SYMBOLS SPACES;
static const char llama3_pattern[] =
    CONTRACTIONS "|" LEADER "\\p{L}+|\\p{N}{1,3}" SYMBOLS "[\\r\\n]*" LINES SPACES;
static const char qwen_pattern[] = CONTRACTIONS "|" LEADER "\\p{L}+|\\p{N}" SYMBOLS "[\\r\\n]*" LINES SPACES;
static const char tekken_pattern[] =
    LEADER UPPER "*" LOWER "+|" LEADER UPPER "+" LOWER "*|\\p{N}" SYMBOLS "[\\r\\n/]*" LINES SPACES;

bool olk_pattern_is_qwens(const char *source) {
    return strcmp(source, qwen_pattern) == 0;
}

bool olk_pattern_splits_words(const char *source) {
    return strcmp(source, olk_gpt2_pattern) == 0 || strcmp(source, llama3_pattern) == 0 ||
           strcmp(source, qwen_pattern) == 0 || strcmp(source, tekken_pattern) == 0;
}

/* In those patterns, a match that has taken a letter or a number continues only with a letter, a number or a
 * combining mark. Any other character stops it just as the end of the text does, and nothing looks behind. */
bool olk_ends_word(int32_t before, int32_t after) {
    return strchr("LN", olk_major_category(before)) && !strchr("LNM", olk_major_category(after));
}

/* Each of these returns the size of the construct at `text`, or 0 unless both libraries read it alike. */

static size_t escape_size(const char *text) {
    if (text[1] != 'p' && text[1] != 'P')
        return text[1] && strchr("sSdDrntf !\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~", text[1]) ? 2 : 0;
    if (text[2] != '{' || !text[3] || !strchr("LMNPSZC", text[3]))
        return 0;
    size_t size = text[4] >= 'a' && text[4] <= 'z' ? 5 : 4;
    return text[size] == '}' ? size + 1 : 0;
}

static size_t class_size(const char *text) {
    size_t first = text[1] == '^' ? 2 : 1, size = first;
    while (text[size] != ']') {
        bool is_set_operation = text[size] == '[' || strncmp(text + size, "&&", 2) == 0;
        if (!text[size] || is_set_operation)
            return 0;
        size_t step = text[size] == '\\' ? escape_size(text + size) : 1;
        if (step == 0)
            return 0;
        size += step;
    }
    return size > first ? size + 1 : 0;
}

static size_t group_size(const char *text) {
    /* Oniguruma also folds case across several characters, as in "ss", which these two groups escape. */
    static const char *const openings[] = {
        "(?:", "(?=", "(?!", "(?<=", "(?<!", "(?>", CONTRACTIONS, "(?i:[sdmt]|ll|ve|re)"};
    for (int i = 0; i < COUNT_OF(openings); i++)
        if (strncmp(text, openings[i], strlen(openings[i])) == 0)
            return strlen(openings[i]);
    return text[1] == '?' || text[1] == '*' ? 0 : 1;
}

static size_t count_size(const char *text) {
    size_t size = 1 + strspn(text + 1, "0123456789,");
    if (text[1] == ',' || text[size] != '}')
        return 0;
    return text[size + 1] == '+' || text[size + 1] == '?' ? 0 : size + 1;
}

static size_t construct_size(const char *text) {
    switch (text[0]) {
    case '\\':
        return escape_size(text);
    case '[':
        return class_size(text);
    case '(':
        return group_size(text);
    case '{':
        return count_size(text);
    case '^':
    case '$':
        return 0;
    default:
        return 1;
    }
}

static bool check_syntax(olk_json_reader *reader, const char *source) {
    if (strlen(source) > MAX_PATTERN)
        return OLK_REFUSE(reader, "a Regex has %zu bytes, and the limit is %d", strlen(source), MAX_PATTERN);
    for (size_t offset = 0; source[offset];) {
        size_t size = construct_size(source + offset);
        if (size == 0)
            return OLK_REFUSE(reader, "the Regex %.300s is not supported from \"%.12s\" on", source,
                              source + offset);
        offset += size;
    }
    return true;
}

pcre2_code *olk_pattern_compile(olk_json_reader *reader, const char *source) {
    if (!check_syntax(reader, source))
        return NULL;
    int problem;
    PCRE2_SIZE offset;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)source, PCRE2_ZERO_TERMINATED, PCRE2_UTF | PCRE2_UCP,
                                     &problem, &offset, NULL);
    if (!code) {
        char reason[128];
        pcre2_get_error_message(problem, (PCRE2_UCHAR *)reason, sizeof reason);
        olk_reader_fail(reader, OLK_ERROR_PARSE, "the Regex %.300s is wrong at byte %zu: %s", source, offset,
                        reason);
        return NULL;
    }
    uint32_t matches_empty;
    pcre2_pattern_info(code, PCRE2_INFO_MATCHEMPTY, &matches_empty);
    if (matches_empty) {
        olk_reader_fail(reader, OLK_ERROR_UNSUPPORTED,
                        "the Regex %.300s is not supported, since it can match empty text", source);
        pcre2_code_free(code);
        return NULL;
    }
    /* Where this fails, pcre2_match interprets the pattern. */
    pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
    return code;
}
