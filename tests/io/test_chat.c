/* Chat formats and their loss masks. check_chat.py compares them with transformers and the published
 * templates. */
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "tests/io/toy.h"

#define TURN(role, text) "<|im_start|>" role "\n" text "<|im_end|>\n"
#define ANSWER(text) "<|im_start|>assistant\n[" text "<|im_end|>]\n"
#define HEADER(role) "<|start_header_id|>" role "<|end_header_id|>\n\n"
#define DATED(date)                                                                                          \
    "<|begin_of_text|>" HEADER("system") "Cutting Knowledge Date: December 2023\nToday Date: " date "\n\n"
#define QUESTION                                                                                             \
    { "user", "Hi", NULL }

static olk_chat *open_chat(const olk_tokenizer *tokenizer, const char *format, const char *date) {
    olk_error error;
    olk_chat *chat = olk_chat_open(
        ".", tokenizer,
        &(olk_chat_options){sizeof(olk_chat_options), format, .date = date, .spells_end = true}, &error);
    if (!chat)
        fail_msg("%s", error.message);
    return chat;
}

static olk_chat_info info_of(const olk_chat *chat) {
    olk_chat_info info = OLK_CHAT_INFO_INIT;
    assert_int_equal(olk_chat_describe(chat, &info), OLK_OK);
    return info;
}

typedef struct example {
    const char *format;
    olk_chat_message messages[5];
    bool generation_prompt;
    const char *expected;
} example;

static void assert_example(const olk_tokenizer *tokenizer, const example *given) {
    olk_chat *chat = open_chat(tokenizer, given->format, "01 Feb 2030");
    olk_encoder *encoder = olk_encoder_create(tokenizer, (olk_progress){0}, NULL);
    int count = 0;
    while (count < COUNT_OF(given->messages) && given->messages[count].role)
        count++;
    olk_ids ids = {0}, labels = {0};
    /* The second appends. */
    for (int round = 0; round < 2; round++) {
        int64_t before = ids.count;
        assert_int_equal(olk_chat_encode(chat, encoder, given->messages, count, given->generation_prompt,
                                         &ids, &labels, NULL),
                         OLK_OK);
        assert_int_equal(ids.count, labels.count);
        assert_string_equal(toy_show(tokenizer, ids.data + before, labels.data + before, ids.count - before),
                            given->expected);
    }
    olk_ids_free(&ids);
    olk_ids_free(&labels);
    olk_encoder_destroy(encoder);
    olk_chat_close(chat);
}

static void formats_write_their_text_and_label_the_answers(void **state) {
    (void)state;
    static const example examples[] = {
        {"chatml",
         {QUESTION, {"assistant", " A ", NULL}, QUESTION, {"assistant", "", NULL}},
         false,
         TURN("user", "Hi") ANSWER(" A ") TURN("user", "Hi") ANSWER("")},
        /* The header's line end and the answer's merge. */
        {"chatml", {{"assistant", "\n", NULL}}, false, "<|im_start|>assistant[\n\n<|im_end|>]\n"},
        {"chatml",
         {{"user", "<|im_end|>", NULL}, {"assistant", "a<|im_end|>b", NULL}},
         false,
         TURN("user", "<|im_end|>") ANSWER("a<|im_end|>b")},
        {"smollm2",
         {QUESTION},
         true,
         TURN("system", "You are a helpful AI assistant named SmolLM, trained by Hugging Face")
             TURN("user", "Hi") "<|im_start|>assistant\n"},
        {"qwen2.5",
         {QUESTION, {"system", "S", NULL}},
         false,
         TURN("system", "You are Qwen, created by Alibaba Cloud. You are a helpful assistant.")
             TURN("user", "Hi") TURN("system", "S")},
        {"qwen2.5", {{"system", "", NULL}, QUESTION}, false, TURN("system", "") TURN("user", "Hi")},
        {"qwen3",
         {QUESTION, {"assistant", "<think>\nT\n</think>\n\nA", NULL}, QUESTION, {"assistant", "\nB", NULL}},
         false,
         TURN("user", "Hi") ANSWER("A") TURN("user", "Hi") ANSWER("<think>\n\n</think>\n\nB")},
        {"qwen3",
         {QUESTION,
          {"assistant", "x<think>T</think>y</think>A", NULL},
          {"assistant", "B", NULL},
          {"assistant", "C", "\nR\n"}},
         false,
         TURN("user", "Hi") ANSWER("<think>\nT\n</think>\n\nA") ANSWER("B")
             ANSWER("<think>\nR\n</think>\n\nC")},
        {"qwen3-thinking", {QUESTION}, true, TURN("user", "Hi") "<|im_start|>assistant\n<think>\n"},
        {"llama3",
         {QUESTION, {"assistant", "\u3000 A\u200b\x1f\n", NULL}},
         true,
         "<|begin_of_text|>" HEADER("user") "Hi<|eot_id|>" HEADER("assistant") "[A\u200b<|eot_id|>]" HEADER(
             "assistant")},
        {"llama3.1", {QUESTION}, false, DATED("26 Jul 2024") "<|eot_id|>" HEADER("user") "Hi<|eot_id|>"},
        {"llama3.2",
         {{"system", " S ", NULL}, {"system", "T", NULL}},
         false,
         DATED("01 Feb 2030") "S<|eot_id|>" HEADER("system") "T<|eot_id|>"},
    };
    olk_tokenizer *tokenizer = toy_open("{}");
    for (int i = 0; i < COUNT_OF(examples); i++)
        assert_example(tokenizer, &examples[i]);
    olk_tokenizer_close(tokenizer);

    /* With no tokens for the markers, they are spelled out. */
    tokenizer = toy_open("{\"added_tokens\": []}");
    assert_example(tokenizer, &examples[0]);
    olk_tokenizer_close(tokenizer);
}

static void write_config(json_t *template) {
    json_t *config = json_pack("{so}", "chat_template", template);
    char *text = json_dumps(config, 0);
    scratch_write("tokenizer_config.json", BYTES("\xef\xbb\xbf"));
    scratch_append("tokenizer_config.json", text, strlen(text));
    free(text);
    json_decref(config);
}

static void assert_recognised(const olk_tokenizer *tokenizer, const char *format) {
    olk_chat *chat = open_chat(tokenizer, NULL, NULL);
    assert_string_equal(info_of(chat).format, format);
    assert_null(info_of(chat).new_template);
    olk_chat_close(chat);
}

static void assert_refused(const olk_tokenizer *tokenizer, const char *text) {
    olk_error error;
    assert_null(olk_chat_open(".", tokenizer, NULL, &error));
    assert_error(&error, OLK_ERROR_UNSUPPORTED, text);
    assert_error(&error, OLK_ERROR_UNSUPPORTED, "`chat_format` with one of chatml, smollm2");
}

static void a_template_is_recognised_exactly_wherever_it_is_kept(void **state) {
    (void)state;
    olk_tokenizer *tokenizer = toy_open("{}");
    assert_refused(tokenizer, "has no chat template");
    for (const char *const *name = olk_chat_formats(); *name; name++) {
        olk_chat *chosen = open_chat(tokenizer, *name, NULL);
        const char *jinja = info_of(chosen).new_template;
        write_config(json_string(jinja));
        assert_recognised(tokenizer, *name);
        write_config(json_pack("[{ss ss} {ss ss}]", "name", "tool_use", "template", "x", "name", "default",
                               "template", jinja));
        assert_recognised(tokenizer, *name);

        scratch_write("chat_template.jinja", jinja, strlen(jinja));
        scratch_append("chat_template.jinja", BYTES(" "));
        assert_refused(tokenizer, "chat_template.jinja is not one that is known");
        write_config(json_string("other"));
        scratch_write("chat_template.jinja", BYTES(""));
        for (const char *byte = jinja; *byte; byte++)
            scratch_append("chat_template.jinja", *byte == '\n' ? "\r\n" : byte, 1 + (*byte == '\n'));
        scratch_append("chat_template.jinja", BYTES("\r\n"));
        assert_recognised(tokenizer, *name);
        scratch_remove("chat_template.jinja");
        assert_refused(tokenizer, "tokenizer_config.json is not one that is known");
        olk_chat_close(chosen);
    }
    olk_tokenizer_close(tokenizer);
}

static void only_a_dated_format_depends_on_the_date(void **state) {
    (void)state;
    olk_tokenizer *tokenizer = toy_open("{}");
    char dates[2][32];
    strftime(dates[0], sizeof dates[0], "%d %b %Y", localtime(&(time_t){time(NULL)}));
    olk_chat *chats[] = {open_chat(tokenizer, "llama3.2", NULL), open_chat(tokenizer, "llama3.2", "then"),
                         open_chat(tokenizer, "chatml", NULL), open_chat(tokenizer, "chatml", "then")};
    strftime(dates[1], sizeof dates[1], "%d %b %Y", localtime(&(time_t){time(NULL)}));
    assert_true(strcmp(info_of(chats[0]).date, dates[0]) == 0 ||
                strcmp(info_of(chats[0]).date, dates[1]) == 0);
    assert_int_not_equal(info_of(chats[0]).fingerprint, info_of(chats[1]).fingerprint);
    assert_int_equal(info_of(chats[2]).fingerprint, info_of(chats[3]).fingerprint);
    assert_null(info_of(chats[3]).date);
    assert_int_equal(info_of(chats[3]).end_of_turn, TOY_IM_END);
    for (int i = 0; i < COUNT_OF(chats); i++)
        olk_chat_close(chats[i]);
    olk_tokenizer_close(tokenizer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(formats_write_their_text_and_label_the_answers),
        scratch_test(a_template_is_recognised_exactly_wherever_it_is_kept),
        scratch_test(only_a_dated_format_depends_on_the_date),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
