/* What a file is read as, whatever its name and whichever program saved it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/io/toy.h"

#define FIRST "{\"prompt\": \"Q\", \"completion\": \"A\"}"
#define SECOND "{\"text\": \"b\u00e9\"}"
#define RECORDS FIRST "\n" SECOND "\n"
#define MARK "\xef\xbb\xbf"

static olk_dataset_options options_for(const olk_tokenizer *tokenizer) {
    olk_dataset_options options = OLK_DATASET_OPTIONS_INIT;
    options.seq_len = 64;
    options.vocabulary = TOY_VOCABULARY;
    options.tokenizer = tokenizer;
    options.text_as_bytes = true;
    return options;
}

/* What a run would learn from a file. */
typedef struct reading {
    olk_dataset_info info; /* without its strings */
    uint64_t rows_hash;
} reading;

static reading read_file(const char *path, olk_dataset_options options, const void *bytes, size_t size) {
    scratch_write(path, bytes, size);
    olk_error error;
    olk_dataset *dataset = olk_dataset_open(&path, 1, &options, &error);
    if (!dataset)
        fail_msg("%s, for: %.200s", error.message, (const char *)bytes);
    reading found = {OLK_DATASET_INFO_INIT, 0};
    olk_dataset_describe(dataset, &found.info);
    for (int64_t sequence = 0; sequence < olk_dataset_rows(dataset); sequence++) {
        int32_t fields[4][64];
        assert_int_equal(
            olk_dataset_read_packed(dataset, sequence, 1, fields[0], fields[1], fields[2], fields[3], NULL),
            OLK_OK);
        for (int i = 0; i < 4 * 64; i++)
            found.rows_hash = found.rows_hash * 1000003 + (uint32_t)fields[i / 64][i % 64];
    }
    olk_dataset_close(dataset);
    return found;
}

static reading read_text(const char *path, const char *text) {
    return read_file(path, options_for(NULL), text, strlen(text));
}

static void assert_refused(const char *path, olk_dataset_options options, const void *bytes, size_t size,
                           const char *cause) {
    scratch_write(path, bytes, size);
    olk_error error;
    if (olk_dataset_open(&path, 1, &options, &error))
        fail_msg("%s was read: %.200s", path, (const char *)bytes);
    assert_error(&error, error.kind, cause);
    assert_error(&error, error.kind, path);
}

static void json_lines_are_records_under_any_name(void **state) {
    (void)state;
    static const char *const names[] = {"m.jsonl.txt", "m.jl",  "m.jsonl.1", "xaa",  "M.JSONL",
                                        "m.json",      "m.csv", "m.gz",      "m.bin"};
    static const char *const texts[] = {RECORDS, "\n \n" FIRST "\n\n" SECOND, MARK FIRST "\r\n" MARK SECOND,
                                        "  " FIRST "\r" SECOND "\r"};
    reading clean = read_text("m.jsonl", RECORDS);
    assert_true(clean.info.records == 2 && clean.info.targets == 5);
    for (int i = 0; i < COUNT_OF(names); i++)
        for (int j = 0; j < COUNT_OF(texts); j++)
            assert_int_equal(read_text(names[i], texts[j]).rows_hash, clean.rows_hash);

    enum {
        LONG = 300000
    };
    static char long_first[LONG + 64];
    snprintf(long_first, sizeof long_first, "{\"text\": \"%0*d\"}\n" SECOND, LONG, 0);
    assert_int_equal(read_text("xaa", long_first).info.records, 2);
    assert_refused("xab", options_for(NULL), long_first + 12, strlen(long_first + 12), "line 1");
}

static void records_in_other_shapes_are_refused_with_the_cause(void **state) {
    (void)state;
    static const struct {
        const char *path, *text, *cause;
    } cases[] = {
        {"xaa", RECORDS "{\"prompt\": \"Q\", \"comp", "line 3"},
        {"xab", "the answer\"}\n" RECORDS "{\"pro", "split -l"},
        {"xab", "the answer\"}\n" FIRST "\n{\"pro", "split -l"},
        {"a.txt", "# exported on Monday\n" RECORDS, "line 1"},
        {"a.txt", "{\"text\": oops}\n" RECORDS, "line 1"},
        {"a.txt", "{\"text\": \"a raw\nline end, and many\nmore words after it\"}\n", "line 1"},
        {"a.txt", "{'text': 'as Python prints', 'good': True}\n", "line 1"},
        {"a.txt", "{\"instruction\": \"Q\", \"output\": \"A\"}\n", "this has \"instruction\", \"output\""},
        {"a.txt", "{\n  \"prompt\": \"Q\",\n  \"completion\": \"A\"\n}\n{\n  \"text\": \"b\"\n}\n",
         "jq -c ."},
        {"xab", "  \"completion\": \"A\"\n}\n{\n  \"text\": \"b\"\n}\n", "line 1"},
        {"a.txt", FIRST SECOND, "jq -c ."},
        {"a.txt", FIRST ",\n" SECOND ",\n", "line 1"},
        {"a.txt", "[" FIRST ", " SECOND "]", "a JSON array"},
        {"a.json", MARK "[\r\n  {\r\n    \"text\": \"a\",\r\n    \"n\": 1e3\r\n  }\r\n]", "a JSON array"},
        {"a.jsonl", "[\n" FIRST ",\n" SECOND "\n]\n", "a JSON array"},
        {"a.txt", "[\"one text\", \"and another\"]", "a JSON array"},
        {"a.txt", "\"{\\\"text\\\": \\\"encoded twice\\\"}\"\n", "it is a string"},
        {"a.jsonl", "Once upon a time,\nthere was prose.\n", "do not name plain text"},
        {"a.csv", "prompt,completion\nQ,A\n", "commas"},
        {"a.txt", MARK "\"Prompt\",\"Completion\"\r\n\"Q, \"\"R\"\"\",\"A\nB\"\r\n", "commas"},
        {"a.txt", "prompt, completion\nWho, me?, Yes, you\n", "commas"},
        {"a.txt", ",text\n0,a\n1,b\n", "commas"},
        {"a.txt", "Unnamed: 0,id,text\n0,7,a\n", "commas"},
        {"a", "id\ttext\n1\tHello, world\n", "tabs"},
        {"a.txt", "sep=;\nMy export\n\nquestion;answer\nQ;A\n", "semicolons"},
        {"a.txt", "prompt|completion\nQ|A\n", "bars"},
        {"a.txt", "Frage;Antwort\nA?;B.\nC?;D.\nE?;F.\nG?;H.\n", "semicolons"},
        {"a.CSV", "Who are you?,A model.\nWhy?,Because.\n", "commas"},
        {"a.txt", "prompt,completion,source\nQ,A\nR,B\nS\n", "commas"},
        {"a", "id\ttext\n1\tAn unquoted\ncell that goes\non and\non\n", "tabs"},
        {"a.md", "Question, Answer\nQ\nR\nS, A\n", "commas"},
        {"a.txt", "My export\nprompt;completion\nQ;A\nR\nS;B;C\nT;D\nU\n", "semicolons"},
        {"a.jsonl", "{\"text\": \"a\", \"score\": NaN}\n", "write null"},
        {"a.jsonl", "{\"text\": \"a\", \"score\": -Infinity}\n", "write null"},
        {"a.jsonl", "{\"text\": \"a\\ud83d\"}\n", "surrogate"},
        {"a.jsonl", "{\"text\": \"a\\q\"}\n", "not valid JSON there"},
        {"a.jsonl", "{\"prompt\":\"Translate\",\"input\":\"Bonjour\",\"completion\":\"Hello\"}\n",
         "\"input\""},
        {"a.jsonl", "{\"text\":\"Q\",\"completion\":\"4\"}\n", "\"completion\""},
        {"a.csv", "text\nOne line.\n", "table"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_refused(cases[i].path, options_for(NULL), cases[i].text, strlen(cases[i].text),
                       cases[i].cause);

    static char long_cell[100000];
    snprintf(long_cell, sizeof long_cell, "text,label\n\"%0*d\",1\n", 90000, 0);
    assert_refused("a.txt", options_for(NULL), long_cell, strlen(long_cell), "commas");

    olk_dataset_options lenient = options_for(NULL);
    lenient.lenient = true;
    assert_int_equal(read_file("a.csv", lenient, BYTES("prompt,completion\nQ,A\n")).info.tokens, 22);
}

static void prose_and_code_stay_text(void **state) {
    (void)state;
    static const char *const texts[] = {
        "[Enter Hamlet]\nTo be, or not to be.\n",
        "[1] A. Author, A Title.\n[2] B. Author, Another.\n",
        "[2024-01-01 10:00:00] started\n[2024-01-01 10:00:01] stopped\n",
        "[section]\nkey = \"value\"\n",
        "{{Infobox\n| name = Peru\n}}\nPeru is a country.\n",
        "{\n    int x = 1;\n    return x;\n}\n",
        "{\"name\": value} is how an object is written.\n",
        "{\"title\": \"Notes\"}\nThe page starts after its front matter.\nIt goes on, and on.\n",
        "A record is written so:\n\n{\"text\": \"a\"}\n\nand a file has many.\nThat is all.\n",
        "cases = [\n    {\"a\": 1},\n    {\"a\": 2},\n    {\"a\": 3},\n]\n",
        "\"Yes,\"\n\"No,\"\n\"Perhaps.\"\n",
        "Hello, world\nGoodbye, world\nRed, green\nUp, down\nLeft, right\nIn, out\n",
        "We read the\ntext, and then\nwe sat, and\nwe slept, at last\n",
        "| prompt | completion |\n|---|---|\n| Q | A |\n",
        "Write this header:\nprompt,completion\nThen, add rows.\nSave it, and, at last, train.\n",
        "a{top:0}input,label,text,b{top:1}\n",
        "import a,b\nimport c\nprint(a,b,c)\n",
        "int a;\nint b;\nint c;\nint d;\nint e;\nint f;\n",
        "\tinput\n\toutput\n\tand\n\tso\n\ton\n\tforth\n",
        "input, output, and error\nare the three streams\nof a process.\n",
        "1 2 3\n4 5 6\n",
        "\033[31mred\033[0m\n",
    };
    for (int i = 0; i < COUNT_OF(texts); i++) {
        olk_dataset_info info = read_text("a.txt", texts[i]).info;
        assert_true(info.records == 0 && info.tokens == (int64_t)strlen(texts[i]));
    }
    assert_int_equal(read_text("unpacked.gz", "plain words").info.tokens, 11);
    assert_int_equal(read_text("prose.csv", "One, two, three.\nFour.\nFive, six.\n").info.records, 0);
}

static void binary_files_are_refused_under_any_name(void **state) {
    (void)state;
    olk_dataset_options options = options_for(NULL);
    unsigned char bytes[2048];
    uint64_t random = 1;
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = test_random_below(&random, 256);
    assert_refused("noise.txt", options, bytes, sizeof bytes, "binary");
    assert_refused("noise.pkl", options, bytes, sizeof bytes, "a pickle");
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = i % 2 ? 0 : 'a';
    assert_refused("ids.dat", options, bytes, sizeof bytes, "UTF-16 with no byte-order mark");
    memset(bytes, 'a', sizeof bytes);
    memcpy(bytes + 256, BYTES("\0ustar"));
    assert_refused("all", options, bytes, sizeof bytes, "a tar archive");
    assert_refused("a.jsonl", options, BYTES("BZh91AY&SY"), "bzip2");
    assert_refused("a.txt", options, BYTES("{\\rtf1\\ansi words}"), "RTF");
}

static void utf16_with_a_byte_order_mark_reads_as_utf8(void **state) {
    (void)state;
    olk_dataset_options options = options_for(NULL);
    uint64_t clean = read_text("a.txt", "\u00e9\n\U0001F600").rows_hash;
    assert_int_equal(read_file("a.txt", options, BYTES("\xff\xfe\xe9\0\r\0\n\0\x3d\xd8\0\xde")).rows_hash,
                     clean);
    assert_int_equal(read_file("a.txt", options, BYTES("\xfe\xff\0\xe9\0\n\xd8\x3d\xde\0")).rows_hash, clean);
    assert_int_equal(read_file("a.txt", options, BYTES("\xff\xfe\0\0\xe9\0\0\0\n\0\0\0\0\xf6\1\0")).rows_hash,
                     clean);
    assert_refused("a.txt", options, BYTES("\xff\xfe\xe9\0\x3d\xd8"), "no whole character at offset 4");

    static const uint16_t records[] = u"\ufeff" FIRST "\r\n" SECOND "\r\n";
    assert_int_equal(read_file("a.txt", options, records, sizeof records - 2).rows_hash,
                     read_text("a.jsonl", RECORDS).rows_hash);
}

enum {
    CHUNK = 256 << 10,
    LONG_TEXT = 5 * CHUNK
};

/* Fills both texts, and returns how many of the second's line ends are not LF. Its first chunk ends within a
 * CRLF and its second with a lone CR, and no token may start in a long stretch around the end of its third.
 */
static int64_t write_line_ends(char *clean, char *saved) {
    static const char *const line_ends[] = {"\r\n", "\r", "\n"};
    uint64_t random = 1;
    int64_t changed = 0;
    for (char *at = saved; at < saved + LONG_TEXT;) {
        int64_t place = at - saved;
        bool is_due = place == CHUNK - 1 || place == 2 * CHUNK - 1;
        bool is_plain = (place + 8) % CHUNK < 16 || llabs(place - 3 * CHUNK) < 30000;
        if (!is_due && (is_plain || test_random_below(&random, 4) > 0)) {
            *clean++ = *at++ = "the "[test_random_below(&random, is_plain ? 3 : 4)];
            continue;
        }
        bool follows_cr = place > 0 && at[-1] == '\r';
        const char *end = line_ends[is_due ? place / CHUNK : test_random_below(&random, 3 - follows_cr)];
        at = stpcpy(at, end);
        *clean++ = '\n';
        changed += end[0] == '\r';
    }
    return changed;
}

static void line_ends_change_no_id(void **state) {
    (void)state;
    static char clean[LONG_TEXT + 3], saved[LONG_TEXT + 3];
    int64_t changed = write_line_ends(clean, saved);
    olk_tokenizer *tokenizer = toy_open("{}");
    for (int as_bytes = 0; as_bytes < 2; as_bytes++) {
        olk_dataset_options options = options_for(as_bytes ? NULL : tokenizer);
        options.cache = "cache";
        options.keep_line_ends = true;
        reading expected = read_file("clean.txt", options, clean, strlen(clean));
        reading kept = read_file("saved.txt", options, saved, strlen(saved));
        assert_true(kept.info.tokens > expected.info.tokens && kept.info.changed_line_ends == 0);
        options.keep_line_ends = false;
        /* The second time from the cache, and as one of several ranks that have no sum to share their work.
         */
        for (options.check_parts = 1; options.check_parts <= 7; options.check_parts += 6) {
            reading converted = read_file("saved.txt", options, saved, strlen(saved));
            assert_int_equal(converted.rows_hash, expected.rows_hash);
            assert_int_equal(converted.info.changed_line_ends, changed);
        }
    }
    saved[CHUNK + 1000] = '\xff';
    assert_refused("saved.txt", options_for(tokenizer), saved, strlen(saved), "0xFF at offset 263144 ");
    olk_tokenizer_close(tokenizer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(json_lines_are_records_under_any_name),
        scratch_test(records_in_other_shapes_are_refused_with_the_cause),
        scratch_test(prose_and_code_stay_text),
        scratch_test(binary_files_are_refused_under_any_name),
        scratch_test(utf16_with_a_byte_order_mark_reads_as_utf8),
        scratch_test(line_ends_change_no_id),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
