/* JSON-lines records: their loss masks, truncation, packing and errors. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "io/dataset/record.h"
#include "tests/io/datasets.h"
#include "tests/io/toy.h"

#define RECORDS "records.jsonl"
#define END "<|endoftext|>"
#define MESSAGE(role, content) "{\"role\": \"" role "\", \"content\": \"" content "\"}"
#define CHAT(messages) "{\"messages\": [" messages "]}"

enum {
    MAX_SEQ_LEN = 128
};

static olk_tokenizer *tokenizer;
static olk_chat *chat;

static int set_up(void **state) {
    int status = scratch_enter(state);
    tokenizer = toy_open("{}");
    chat = olk_chat_open(".", tokenizer, &(olk_chat_options){sizeof(olk_chat_options), .format = "chatml"},
                         NULL);
    return status;
}

static int tear_down(void **state) {
    olk_chat_close(chat);
    olk_tokenizer_close(tokenizer);
    return scratch_leave(state);
}

static olk_dataset_options options_for(int64_t seq_len) {
    olk_dataset_options options = OLK_DATASET_OPTIONS_INIT;
    options.seq_len = seq_len;
    options.vocabulary = TOY_VOCABULARY;
    options.tokenizer = tokenizer;
    options.chat = chat;
    return options;
}

static olk_dataset *open_records(olk_dataset_options options) {
    return must_open_dataset((const char *[]){RECORDS}, 1, options);
}

typedef struct sequence {
    int32_t tokens[MAX_SEQ_LEN], labels[MAX_SEQ_LEN], positions[MAX_SEQ_LEN], documents[MAX_SEQ_LEN];
} sequence;

static sequence read_sequence(const olk_dataset *dataset, int64_t index) {
    sequence one;
    assert_int_equal(olk_dataset_read_packed(dataset, index, 1, one.tokens, one.labels, one.positions,
                                             one.documents, NULL),
                     OLK_OK);
    return one;
}

/* Writes its documents with | between them, and a dot for each position of padding. */
static void show_sequence(FILE *out, const sequence *one, int64_t seq_len) {
    for (int64_t begin = 0, end = 0; begin < seq_len; begin = end) {
        int32_t ids[MAX_SEQ_LEN + 1], labels[MAX_SEQ_LEN + 1] = {OLK_IGNORE};
        int labelled = 0;
        for (; end < seq_len && one->documents[end] == one->documents[begin]; end++) {
            assert_int_equal(one->positions[end], end - begin);
            ids[end - begin] = one->tokens[end];
            ids[end - begin + 1] = one->labels[end];
            labels[end - begin + 1] = one->labels[end];
            if (one->labels[end] != OLK_IGNORE)
                labelled++;
        }
        fputs(begin > 0 ? "|" : "", out);
        for (int64_t i = begin; i < end && labelled == 0; i++)
            fputc('.', out);
        if (labelled > 0)
            fputs(toy_show(tokenizer, ids, labels, end - begin + (one->labels[end - 1] != OLK_IGNORE)), out);
    }
}

/* `expected` has a line for each sequence. */
static olk_dataset_info assert_sequences(olk_dataset_options options, const char *records,
                                         const char *expected) {
    scratch_write(RECORDS, records, strlen(records));
    olk_dataset *dataset = open_records(options);
    char shown[2048] = "";
    FILE *out = fmemopen(shown, sizeof shown, "w");
    for (int64_t i = 0; i < olk_dataset_rows(dataset); i++) {
        sequence one = read_sequence(dataset, i);
        fputs(i > 0 ? "\n" : "", out);
        show_sequence(out, &one, options.seq_len);
    }
    fclose(out);
    assert_string_equal(shown, expected);
    olk_dataset_info info = info_of(dataset);
    olk_dataset_close(dataset);
    return info;
}

static void assert_refused(olk_dataset_options options, olk_status kind, const char *text) {
    olk_error error;
    assert_null(olk_dataset_open((const char *[]){RECORDS}, 1, &options, &error));
    assert_error(&error, kind, text);
}

static void each_kind_of_record_has_its_loss_mask(void **state) {
    (void)state;
    olk_dataset_info info = assert_sequences(
        options_for(40),
        "{\"text\": \"in the\"}\n{\"prompt\": \"Q:\", \"completion\": \" A\", \"text\": \"unused\"}\n"
        "{\"text\": \"\"}\n{\"text\": \"ab" END "\"}\n{\"prompt\": \"P\", \"completion\": \"\"}\n" CHAT(
            MESSAGE("user", "no answer")) "\n" CHAT(MESSAGE("user", "U") "," MESSAGE("assistant", "A")),
        "i[n the" END "]|Q:[ A" END "]|a[b" END "]|P[" END "]|"
        "<|im_start|>user\nU<|im_end|>\n<|im_start|>assistant\n[A<|im_end|>]|........");
    assert_true(info.records == 7 && info.conversations == 2 && info.idle_records == 2 &&
                info.cut_records == 0);
    assert_true(info.targets == 11 && info.inputs == 32);

    olk_dataset *dataset = open_records(options_for(40));
    sequence one;
    assert_int_equal(olk_dataset_read(dataset, 0, 1, one.tokens, one.labels, NULL), OLK_ERROR_ARGUMENT);
    olk_dataset_close(dataset);
}

static void a_record_starts_as_it_is_served_and_a_completion_gains_no_space(void **state) {
    (void)state;
    olk_tokenizer_close(tokenizer);
    tokenizer = toy_open(
        "{\"normalizer\": {\"type\": \"Prepend\", \"prepend\": \"_\"}, \"post_processor\": {\"type\": "
        "\"TemplateProcessing\","
        " \"single\": [{\"SpecialToken\": {\"id\": \"B\", \"type_id\": 0}}, {\"Sequence\": {\"id\": \"A\", "
        "\"type_id\": 0}}],"
        " \"pair\": [], \"special_tokens\": {\"B\": {\"id\": \"B\", \"ids\": [66], \"tokens\": [\"B\"]}}}}");
    assert_sequences(options_for(9), "{\"text\": \"ab\"}\n{\"prompt\": \"q\", \"completion\": \"rs\"}",
                     "B[_ab" END "]|B_q[rs" END "]");
}

static void bytes_end_a_record_with_zero_or_the_models_token(void **state) {
    (void)state;
    olk_dataset_options options = options_for(2);
    options.tokenizer = NULL;
    options.text_as_bytes = true;
    scratch_write(RECORDS, BYTES("{\"prompt\": \"a\", \"completion\": \"b\"}"));
    for (options.end_of_text = -1; options.end_of_text < 3; options.end_of_text += 3) {
        olk_dataset *dataset = open_records(options);
        sequence one = read_sequence(dataset, 0);
        assert_memory_equal(one.labels, ((int32_t[]){'b', options.end_of_text < 0 ? 0 : 2}),
                            2 * sizeof(int32_t));
        assert_true(olk_dataset_has_text(dataset));
        olk_dataset_close(dataset);
    }
}

static void text_continues_in_another_sequence_and_other_records_are_truncated(void **state) {
    (void)state;
    olk_dataset_options options = options_for(4);
    assert_sequences(
        options,
        "{\"text\": \"abcdefgijk\"}\n{\"prompt\": \"12\", \"completion\": \"34\"}\n{\"text\": \"x\"}",
        "a[bcde]\ne[fgij]\nj[k" END "]|x[" END "]|.\n12[34" END "]");
    options.truncate = true;
    olk_dataset_info info = assert_sequences(
        options,
        "{\"prompt\": \"12\", \"completion\": \"3456\"}\n{\"prompt\": \"12345\", \"completion\": \"6\"}",
        "12[345]");
    assert_true(info.cut_records == 2 && info.lost_targets == 4 && info.targets == 3 &&
                info.longest_cut == 6);
    options.seq_len = 1;
    assert_refused(options, OLK_ERROR_ARGUMENT,
                   "has a target within the sequence length of 1; all would fit in 6");

    /* Only the line end after the answer is beyond the sequence. */
    info = assert_sequences(options_for(12), CHAT(MESSAGE("assistant", "A")),
                            "<|im_start|>assistant\n[A<|im_end|>]");
    assert_int_equal(info.cut_records, 0);
}

static void losing_over_5_percent_needs_truncate(void **state) {
    (void)state;
    scratch_write(RECORDS, BYTES("{\"prompt\": \"p\", \"completion\": \"1234567890123456789\"}"));
    olk_dataset_close(open_records(options_for(19)));
    scratch_write(RECORDS, BYTES("{\"prompt\": \"pp\", \"completion\": \"123456789012345678\"}"));
    assert_refused(options_for(19), OLK_ERROR_ARGUMENT,
                   "truncates 1 of the 1 records, which loses 1 of the 19 targets (5.3%, over 5%): raise "
                   "`seq_len` (all fit in 20), or give `truncate`");
}

static void files_as_people_save_them_read_like_clean_ones(void **state) {
    (void)state;
    static const char *const variants[] = {
        "{\"text\": \"ab\"}\n{\"text\": \"c\u00e9\"}\n",
        "\xef\xbb\xbf{\"text\": \"ab\"}\r\n\r\n \t\r\n\xef\xbb\xbf {\"text\":\"c\\u00e9\"} ",
        "\n{\"id\": 123456789012345678901234567890, \"text\": \"ab\", \"messages\": null}\r"
        "{\"prompt\": \"unused\", \"meta\": {\"a\": [\"\\u0000\"]}, \"text\": \"c\u00e9\"}\r",
    };
    for (int i = 0; i < COUNT_OF(variants); i++)
        assert_sequences(options_for(5), variants[i], "a[b" END "]|c[\u00e9" END "]");
    assert_sequences(options_for(12),
                     "{\"tools\": [], \"messages\": [{\"role\": \"assistant\", \"content\": \"A\", "
                     "\"tool_calls\": null, \"name\": \"n\"}]}",
                     "<|im_start|>assistant\n[A<|im_end|>]");
}

static void a_bad_line_is_named(void **state) {
    (void)state;
    static const struct {
        const char *line;
        olk_status kind;
        const char *text;
    } cases[] = {
        {"{\"text\": \"a\"", OLK_ERROR_PARSE, "column 12"},
        {"{\"text\": \"caf\xe9\"}", OLK_ERROR_PARSE, "UTF-8"},
        {"[{\"text\": \"a\"}]", OLK_ERROR_PARSE, "it is a list"},
        {"{\"prompt\": \"a\", \"response\": \"b\", \"text\": null}", OLK_ERROR_PARSE,
         "this has \"prompt\", \"response\", \"text\" (null)"},
        {"{\"text\": 5}", OLK_ERROR_PARSE, "\"text\" is a number"},
        {"{\"prompt\": [], \"completion\": []}", OLK_ERROR_PARSE, "a conversation goes in \"messages\""},
        {"{\"messages\": \"hi\"}", OLK_ERROR_PARSE, "\"messages\" is a string"},
        {CHAT(""), OLK_ERROR_PARSE, "has 0 entries"},
        {CHAT("\"hi\""), OLK_ERROR_PARSE, "message 1 is a string"},
        {CHAT(MESSAGE("user", "a") "," MESSAGE("tool", "b")), OLK_ERROR_UNSUPPORTED,
         "message 2 has the role \"tool\""},
        {CHAT("{\"from\": \"human\"}"), OLK_ERROR_PARSE, "\"role\" of message 1 is missing"},
        {CHAT("{\"role\": \"user\", \"content\": [{}]}"), OLK_ERROR_PARSE,
         "\"content\" of message 1 is a list"},
        {CHAT(MESSAGE("user", "a\\u0000b")), OLK_ERROR_PARSE, "\\u0000"},
        {CHAT("{\"role\": \"assistant\", \"tool_calls\": [{}]}"), OLK_ERROR_UNSUPPORTED,
         "has \"tool_calls\""},
        {"{\"tools\": [{}], \"messages\": [" MESSAGE("user", "a") "]}", OLK_ERROR_UNSUPPORTED,
         "has \"tools\""},
    };
    olk_dataset_options options = options_for(8);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        scratch_write(RECORDS, BYTES("{\"text\": \"a\"}\r\n\n"));
        scratch_append(RECORDS, cases[i].line, strlen(cases[i].line));
        assert_refused(options, cases[i].kind, RECORDS ", line 3: ");
        assert_refused(options, cases[i].kind, cases[i].text);
    }
    scratch_write(RECORDS, BYTES(CHAT(MESSAGE("user", "a"))));
    assert_refused(options, OLK_ERROR_ARGUMENT, "has no records with a token to train on");
    options.vocabulary = TOY_IM_END;
    assert_refused(options, OLK_ERROR_INDEX, "line 1: it gives token id 262");
    options.chat = NULL;
    options.why_no_chat = "the reason";
    assert_refused(options, OLK_ERROR_UNSUPPORTED, "needs a chat format; the reason");
    char blanks[1 << 14];
    scratch_append(RECORDS, memset(blanks, ' ', sizeof blanks), sizeof blanks);
    assert_int_equal(truncate(RECORDS, OLK_MAX_RECORD_BYTES + 1), 0);
    assert_refused(options, OLK_ERROR_PARSE, "line 1: it has more than the 67108864 bytes");
    scratch_write(RECORDS, BYTES("\n\n"));
    assert_refused(options, OLK_ERROR_ARGUMENT, RECORDS " has no records");
}

/* Record i's text starts with its number. */
static void write_numbered(int count, const char *line_end) {
    FILE *out = fopen(RECORDS, "w");
    uint64_t random = 1;
    for (int i = 0; i < count; i++)
        fprintf(out, "{\"text\": \"%05d%*s\"}%s", i, (int)test_random_below(&random, 90), "", line_end);
    fclose(out);
}

static void packing_holds_each_record_once_and_wastes_little(void **state) {
    (void)state;
    enum {
        COUNT = 70000
    }; /* more than are packed at once, in several chunks */
    write_numbered(COUNT, "\n");
    olk_dataset *dataset = open_records(options_for(MAX_SEQ_LEN));
    scratch_remove(RECORDS);
    write_numbered(COUNT, "\r\n\r\n");
    olk_dataset *other = open_records(options_for(MAX_SEQ_LEN));
    static bool seen[COUNT];
    int64_t records = 0, labelled = 0, sequences = olk_dataset_rows(dataset);
    for (int64_t i = 0; i < sequences; i++) {
        sequence one = read_sequence(dataset, i), again = read_sequence(other, i);
        assert_memory_equal(&one, &again, sizeof one);
        for (int position = 0; position < MAX_SEQ_LEN; position++) {
            if (one.labels[position] != OLK_IGNORE)
                labelled++;
            if (one.positions[position] > 0 || one.labels[position] == OLK_IGNORE)
                continue;
            int number = 0;
            for (int digit = 0; digit < 5; digit++)
                number = 10 * number + one.tokens[position + digit] - '0';
            assert_true(!seen[number] && (records > 0 || number == 0));
            seen[number] = true;
            records++;
        }
    }
    assert_int_equal(records, COUNT);
    assert_int_equal(labelled, info_of(dataset).targets);
    assert_true(labelled > 0.99 * sequences * MAX_SEQ_LEN);
    olk_dataset_close(dataset);
    olk_dataset_close(other);
}

#define records_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        records_test(each_kind_of_record_has_its_loss_mask),
        records_test(a_record_starts_as_it_is_served_and_a_completion_gains_no_space),
        records_test(bytes_end_a_record_with_zero_or_the_models_token),
        records_test(text_continues_in_another_sequence_and_other_records_are_truncated),
        records_test(losing_over_5_percent_needs_truncate),
        records_test(files_as_people_save_them_read_like_clean_ones),
        records_test(a_bad_line_is_named),
        records_test(packing_holds_each_record_once_and_wastes_little),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
