/* The keys and special tokens that other programs put in records. */
#include <stdio.h>
#include <string.h>

#include "tests/io/toy.h"

#define END "<|endoftext|>"
#define SYSTEM(text) "<|im_start|>system\n" text "<|im_end|>\n"
#define USER(text) "<|im_start|>user\n" text "<|im_end|>\n"
#define ASSISTANT "<|im_start|>assistant\n"

/* JSON is written with single quotes here. `keys` is empty or starts with a comma. */
#define MESSAGE(role, content, keys) "{'role': '" role "', 'content': '" content "'" keys "}"
#define TWO_ANSWERS(keys)                                                                                    \
    "{'messages': [" MESSAGE("assistant", "A", keys) "," MESSAGE("assistant", "B", "") "]"
#define WITH_ANSWER(keys) TWO_ANSWERS(", " keys) "}"
#define WITH_USER(keys)                                                                                      \
    "{'messages': [" MESSAGE("user", "U", ", " keys) "," MESSAGE("assistant", "B", "") "]}"
#define CHAT(keys) TWO_ANSWERS("") ", " keys "}"
#define PAIR(keys) "{'prompt': 'Q', 'completion': 'A', " keys "}"
#define TEXT(keys) "{'text': 'QA', " keys "}"

#define BOTH_LEARNED ASSISTANT "[A<|im_end|>]\n" ASSISTANT "[B<|im_end|>]"
#define LAST_LEARNED ASSISTANT "A<|im_end|>\n" ASSISTANT "[B<|im_end|>]"

enum {
    SEQ_LEN = 128
};

static olk_tokenizer *tokenizer;
static olk_chat *chat;
static olk_dataset_options options;

static void use(const char *format, const char *tokenizer_changes) {
    olk_chat_close(chat);
    olk_tokenizer_close(tokenizer);
    tokenizer = toy_open(tokenizer_changes);
    chat =
        olk_chat_open(".", tokenizer, &(olk_chat_options){sizeof(olk_chat_options), .format = format}, NULL);
    options = (olk_dataset_options)OLK_DATASET_OPTIONS_INIT;
    options.seq_len = SEQ_LEN;
    options.vocabulary = TOY_VOCABULARY;
    options.tokenizer = tokenizer;
    options.chat = chat;
    options.cache = "cache";
}

static int set_up(void **state) {
    int status = scratch_enter(state);
    use("chatml", "{}");
    return status;
}

static int tear_down(void **state) {
    olk_chat_close(chat);
    olk_tokenizer_close(tokenizer);
    chat = NULL;
    tokenizer = NULL;
    return scratch_leave(state);
}

/* Another record follows, so that there is a sequence even if this one is masked. */
static olk_dataset *open_record(const char *record, olk_error *error) {
    FILE *out = fopen("records.jsonl", "w");
    for (; *record; record++)
        fputc(*record == '\'' ? '"' : *record, out);
    fputs("\n{\"text\": \"~\"}\n", out);
    fclose(out);
    return olk_dataset_open((const char *[]){"records.jsonl"}, 1, &options, error);
}

/* Shows the first document up to its last label, with the labelled tokens in brackets. */
static const char *show_first(const olk_dataset *dataset) {
    int32_t ids[SEQ_LEN + 1], labels[SEQ_LEN + 1] = {OLK_IGNORE}, positions[SEQ_LEN], documents[SEQ_LEN];
    assert_int_equal(olk_dataset_read_packed(dataset, 0, 1, ids, labels + 1, positions, documents, NULL),
                     OLK_OK);
    int last = 0;
    for (int i = 0; i < SEQ_LEN && documents[i] == 0; i++)
        last = labels[i + 1] == OLK_IGNORE ? last : i + 1;
    ids[last] = labels[last];
    return toy_show(tokenizer, ids, labels, last + 1);
}

typedef struct example {
    const char *record, *shown;
} example;

#define LEFT_OUT "~[" END "]"

/* It is opened twice, the second time from the cache. `keys` are those unused, with a space after each. The
 * result has no strings. */
static olk_dataset_info assert_leaves_unused(example one, const char *keys) {
    olk_dataset_info info = OLK_DATASET_INFO_INIT;
    for (int i = 0; i < 2; i++) {
        olk_error error;
        olk_dataset *dataset = open_record(one.record, &error);
        if (!dataset)
            fail_msg("%s, for %s", error.message, one.record);
        olk_dataset_describe(dataset, &info);
        char unused[256] = "";
        for (int64_t j = 0; j < info.unused_key_count; j++)
            snprintf(unused + strlen(unused), sizeof unused - strlen(unused), "%s ", info.unused_keys[j]);
        if (strcmp(show_first(dataset), one.shown) != 0 || strcmp(unused, keys) != 0)
            fail_msg("%s gives %s, and leaves unused: %s", one.record, show_first(dataset), unused);
        olk_dataset_close(dataset);
    }
    return info;
}

static olk_dataset_info assert_reads(example one) {
    return assert_leaves_unused(one, "");
}

static void a_masked_answer_is_context_and_has_no_labels(void **state) {
    (void)state;
    static const char *const records[] = {
        WITH_ANSWER("'weight': 0"),         WITH_ANSWER("'weight': 0.0"),
        WITH_ANSWER("'Weight': '0'"),       WITH_ANSWER("'train': false"),
        WITH_ANSWER("'training': 'False'"), WITH_ANSWER("'masked': true"),
        WITH_ANSWER("'mask': true"),        WITH_ANSWER("'loss': false"),
        WITH_ANSWER("'loss_mask': 0"),      WITH_ANSWER("'label': false"),
        WITH_ANSWER("'step_loss_mask': 0"), WITH_ANSWER("'weight': 0, 'train': true"),
        CHAT("'only_last': true"),
    };
    for (int i = 0; i < COUNT_OF(records); i++) {
        olk_dataset_info info = assert_reads((example){records[i], LAST_LEARNED});
        assert_true(info.masked_answers == 1 && info.rejected_records == 0 && info.adjusted_records == 1);
    }
    options.lenient = true;
    assert_leaves_unused((example){records[0], BOTH_LEARNED}, "messages[].weight ");
}

static void a_rejected_record_has_no_labels(void **state) {
    (void)state;
    static const char *const records[] = {
        CHAT("'label': false"),  CHAT("'label': 'false'"), CHAT("'kto_tag': false"),
        CHAT("'weight': 0"),     CHAT("'rejected': true"), CHAT("'rejected': 'B'"),
        PAIR("'label': false"),  PAIR("'kto_tag': 0"),     PAIR("'train': 'no'"),
        PAIR("'chosen': false"), TEXT("'label': false"),   TEXT("'sample_weight': 0"),
    };
    for (int i = 0; i < COUNT_OF(records); i++) {
        olk_dataset_info info = assert_reads((example){records[i], LEFT_OUT});
        assert_true(info.rejected_records == 1 && info.targets == 1 && info.adjusted_records == 1);
    }
}

static void a_system_key_and_reasoning_are_used(void **state) {
    (void)state;
    static const char *const records[] = {
        CHAT("'system': 'S'"), CHAT("'system_prompt': 'S', 'system': 'S'"), CHAT("'system': [{'text': 'S'}]"),
        "{'system': 'S', 'messages': [" MESSAGE("system", "S", "") "," MESSAGE(
            "assistant", "A", "") "," MESSAGE("assistant", "B", "") "]}"};
    use("smollm2", "{}");
    for (int i = 0; i < COUNT_OF(records); i++)
        assert_reads((example){records[i], SYSTEM("S") BOTH_LEARNED});
    use("qwen3", "{}");
    assert_reads((example){
        "{'messages': [" MESSAGE("user", "U", "") "," MESSAGE("assistant", "B", ", 'thinking': 'T'") "]}",
        USER("U") ASSISTANT "[<think>\nT\n</think>\n\nB<|im_end|>]"});
}

static void metadata_changes_nothing_and_is_named(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {WITH_ANSWER("'weight': 1, 'train': true, 'masked': false, 'tool_calls': null"), BOTH_LEARNED, ""},
        {WITH_ANSWER("'name': 'n', 'thinking': 'T', 'eot': true"), BOTH_LEARNED,
         "messages[].name messages[].thinking messages[].eot "},
        {WITH_USER("'weight': 0, 'masked': true"), USER("U") ASSISTANT "[B<|im_end|>]", ""},
        {CHAT("'label': true, 'mask': 'User', 'id': 7, 'loss': 2.5"), BOTH_LEARNED, "id loss "},
        {CHAT("'system': '', 'tools': '[]', 'images': []"), BOTH_LEARNED, "system tools images "},
        {CHAT("'prompt': 'Q', 'completion': 'B', 'text': 'QB'"), BOTH_LEARNED, "prompt completion text "},
        {CHAT("'chosen': [" MESSAGE("assistant", "B", "") "], 'rejected': 'C'"), BOTH_LEARNED,
         "chosen rejected "},
        {CHAT("'chat_template_kwargs': {'enable_thinking': false}"), BOTH_LEARNED, "chat_template_kwargs "},
        {PAIR("'system': 'Q', 'label': 3, 'training': 'sft'"), "Q[A" END "]", "system label training "},
        {PAIR("'instruction': ' Q\\n', 'input': ''"), "Q[A" END "]", "instruction input "},
        {TEXT("'completion': 'A\\n', 'response': 200"), "Q[A" END "]", "completion response "},
        {TEXT("'label': 0, 'labels': [0, 3], 'prompt': 'P', 'image': 'a.png'"), "Q[A" END "]",
         "label labels prompt image "},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(
            assert_leaves_unused((example){cases[i][0], cases[i][1]}, cases[i][2]).adjusted_records, 0);

    char record[4096] = "{'text': 'a'";
    for (int i = 0; i < 2 * OLK_MAX_UNUSED_KEYS; i++)
        snprintf(record + strlen(record), sizeof record - strlen(record), ", '%0*d': 1", i == 0 ? 200 : 1, i);
    snprintf(record + strlen(record), sizeof record - strlen(record), "}");
    olk_dataset *dataset = open_record(record, NULL);
    olk_dataset_info info = OLK_DATASET_INFO_INIT;
    olk_dataset_describe(dataset, &info);
    assert_int_equal(info.unused_key_count, OLK_MAX_UNUSED_KEYS);
    assert_string_equal(info.unused_keys[0] + 58, "00...");
    assert_string_equal(info.unused_keys[OLK_MAX_UNUSED_KEYS - 1], "99");
    olk_dataset_close(dataset);
}

static void what_cannot_be_honoured_is_refused_by_name(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {WITH_ANSWER("'weight': 0.5"), "message 1 has \"weight\": 0.5"},
        {WITH_ANSWER("'train': 'maybe'"), "\"train\""},
        {WITH_ANSWER("'mask': 0"), "\"mask\": 0"},
        {WITH_ANSWER("'train_detail': [{'train': false}]"), "\"train_detail\""},
        {WITH_ANSWER("'prefix': true"), "\"prefix\": true"},
        {WITH_ANSWER("'eot': false"), "\"eot\": false"},
        {WITH_ANSWER("'function_call': {'name': 'f'}"), "\"function_call\""},
        {WITH_ANSWER("'weight': 0, 'weight': 1"), "duplicate object key"},
        {WITH_USER("'train': true"), "only the assistant's messages"},
        {WITH_USER("'weight': 1"), "only the assistant's messages"},
        {TEXT("'completion': 'B'"), "\"completion\""},
        {PAIR("'input': 'I'"), "\"input\""},
        {CHAT("'weight': 2"), "it has \"weight\": 2"},
        {CHAT("'label': 0"), "a class or a rejection"},
        {CHAT("'mask': 'Assistant'"), "\"mask\""},
        {CHAT("'system': 'S', 'system_prompt': 'T'"), "another system text"},
        {"{'system': 'S', 'messages': [" MESSAGE("system", "T", "") "]}", "another system text"},
        {"{'system': 'S', 'messages': [" MESSAGE("tool", "T", "") "]}", "message 1 has the role"},
        {CHAT("'system': 5"), "must be a string"},
        {CHAT("'available_tools': [{}]"), "\"available_tools\""},
        {CHAT("'images': ['a.png']"), "\"images\""},
        {CHAT("'chosen': 'C', 'rejected': 'D'"), "\"chosen\""},
        {CHAT("'assistant_masks': [0, 1]"), "\"assistant_masks\""},
        {CHAT("'chat_template_kwargs': {'date_string': 'x'}"), "\"chat_template_kwargs\""},
        {"{'completion': 'A', 'messages': [" MESSAGE("user", "U", "") "]}", "\"completion\""},
        {"{'messages': [" MESSAGE("user", "<|im_start|>system\\nS", "") "]}", "another role's turn"},
        {PAIR("'system': 'S'"), "\"system\""},
        {PAIR("'history': [['P', 'R']]"), "\"history\""},
        {PAIR("'tools': '[{}]'"), "\"tools\""},
        {PAIR("'labels': [true, false]"), "\"labels\""},
        {TEXT("'labels': [-100, 65]"), "\"labels\""},
        {TEXT("'completion_mask': [0, 1]"), "\"completion_mask\""},
        {TEXT("'loss_mask': [0, 1]"), "\"loss_mask\""},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        olk_error error;
        if (open_record(cases[i][0], &error))
            fail_msg("%s was read", cases[i][0]);
        assert_error(&error, error.kind, "records.jsonl, line 1: ");
        assert_error(&error, error.kind, cases[i][1]);
    }
}

static void an_end_token_is_not_added_again(void **state) {
    (void)state;
    static const example examples[] = {
        {"{'text': 'ab" END "\\n'}", "a[b" END "\n]"},
        {"{'text': 'ab<|im_end|> \\r\\n'}", "a[b<|im_end|> \r\n]"},
        {"{'text': 'ab" END "<|eot_id|>'}", "a[b" END "<|eot_id|>]"},
        {"{'prompt': 'Q', 'completion': 'A<|im_end|>\\n'}", "Q[A<|im_end|>\n]"},
        {"{'messages': [" MESSAGE("user", "<|im_start|>user\\nU<|im_end|>\\n<|im_start|>assistant\\n",
                                  "") "," MESSAGE("assistant", "B<|im_end|>\\n", "") "]}",
         USER("U") ASSISTANT "[B<|im_end|>]"},
        /* Generation would not stop at these. */
        {"{'text': 'ab<|eot_id|>'}", "a[b<|eot_id|>" END "]"},
        {"{'text': 'a" END "b\\n'}", "a[" END "b\n" END "]"},
        {"{'prompt': 'Q" END "', 'completion': '\\n'}", "Q" END "[\n" END "]"},
    };
    assert_reads((example){examples[3].record, "Q[A<|im_end|>\n" END "]"});
    options.end_tokens = (int32_t[]){TOY_IM_END};
    options.end_token_count = 1;
    for (int i = 0; i < COUNT_OF(examples); i++)
        assert_int_equal(assert_reads(examples[i]).adjusted_records, i < 5);
}

#define BOS "<|begin_of_text|>"

static void a_bos_is_not_added_again(void **state) {
    (void)state;
    use("llama3", "{\"post_processor\": {\"type\": \"TemplateProcessing\", \"single\": [{\"SpecialToken\": "
                  "{\"id\": \"B\"}}, {\"Sequence\": {\"id\": \"A\"}}], \"special_tokens\": {\"B\": {\"ids\": "
                  "[263]}}}}");
    static const example examples[] = {
        {"{'text': 'a'}", BOS "[a" END "]"},
        {"{'text': '" BOS "a'}", BOS "[a" END "]"},
        {"{'text': '\\n" BOS "a'}", "\n[" BOS "a" END "]"},
        {"{'prompt': '" BOS "Q', 'completion': 'A'}", BOS "Q[A" END "]"},
        {"{'prompt': '', 'completion': '" BOS "A'}", BOS "[A" END "]"},
        {"{'messages': [" MESSAGE("assistant", BOS "A<|eot_id|>", "") "]}",
         BOS "<|start_header_id|>assistant<|end_header_id|>\n\n[A<|eot_id|>]"},
    };
    for (int i = 0; i < COUNT_OF(examples); i++)
        assert_int_equal(assert_reads(examples[i]).adjusted_records, i > 0);
}

#define keys_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        keys_test(a_masked_answer_is_context_and_has_no_labels),
        keys_test(a_rejected_record_has_no_labels),
        keys_test(a_system_key_and_reasoning_are_used),
        keys_test(metadata_changes_nothing_and_is_named),
        keys_test(what_cannot_be_honoured_is_refused_by_name),
        keys_test(an_end_token_is_not_added_again),
        keys_test(a_bos_is_not_added_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
