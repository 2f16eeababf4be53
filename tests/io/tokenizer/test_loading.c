/* What a tokenizer's files may say, and what is refused. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/io/scratch.h"
#include "tests/io/tokenizer/checks.h"

#define TOKENS "'a':0,'b':1,'c':2,'ab':3,'abc':4,'?':5"
#define MODEL(more) "'model':{'vocab':{" TOKENS "},'merges':['a b']" more "}"
#define ADDED "'added_tokens':[{'content':'<s>','special':true},{'content':'</s>'},{'content':'<e>'}]"
#define TEMPLATE(single, id)                                                                                 \
    "'post_processor':{'type':'TemplateProcessing','single':[" single "],'special_tokens':{'s':{'ids':[" id  \
    "]}}}"
#define SPECIAL "{'SpecialToken':{'id':'s'}}"
#define TEXT "{'Sequence':{'id':'A'}}"
#define SPLIT(regex) "'pre_tokenizer':{'type':'Split','behavior':'Isolated','pattern':{'Regex':'" regex "'}}"
#define REPLACE(from, to) "{'type':'Replace','pattern':{'String':'" from "'},'content':'" to "'}"
#define NORMALIZERS(list) "'normalizer':{'type':'Sequence','normalizers':[" list "]}"
#define FOUR(text) text "," text "," text "," text

/* Writes JSON that is spelled with single quotes. */
static void write_json(const char *path, const char *text) {
    char *copy = strdup(text);
    for (char *quote = copy; (quote = strchr(quote, '\''));)
        *quote = '"';
    scratch_write(path, copy, strlen(copy));
    free(copy);
}

/* A later field replaces an earlier one, so `fields` may bring their own model. */
static void write_tokenizer(const char *fields) {
    char text[4096];
    snprintf(text, sizeof text, "{" MODEL("") "%s%s}", fields[0] ? "," : "", fields);
    write_json("tokenizer.json", text);
}

static olk_tokenizer_info describe_path(const char *path) {
    olk_tokenizer *tokenizer = must_open(path);
    olk_tokenizer_info info = must_describe(tokenizer);
    olk_tokenizer_close(tokenizer);
    return info;
}

static void assert_refused(const char *path, olk_status kind, const char *message) {
    olk_error error = {0};
    olk_tokenizer_close(olk_tokenizer_open(path, &error));
    assert_error(&error, kind, message);
}

static void test_small_models(void **state) {
    (void)state;
    static const struct {
        const char *fields, *text, *ids;
        int dropped;
    } cases[] = {
        {"", "abc", "32", 0},
        {MODEL(",'ignore_merges':true"), "abc", "4", 0},
        {MODEL(",'ignore_merges':true"), "abcc", "322", 0},
        {MODEL(",'merges':[['a','b'],['ab','c']]"), "abc", "4", 0},
        {MODEL(",'merges':['#version: 0.2','a b']"), "ab", "3", 0},
        {"", "a\xC3\xA9xb", "3", 3},
        {MODEL(",'unk_token':'?'"), "axyb", "0551", 0},
        {MODEL(",'unk_token':'?','fuse_unk':true"), "axyb", "051", 0},
        {"'truncation':{'max_length':1},'padding':{'strategy':{'Fixed':9}}", "cc", "22", 0},
        {ADDED "," TEMPLATE(SPECIAL "," TEXT "," SPECIAL, "6,8"), "c</s>", "682768", 0},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        write_tokenizer(cases[i].fields);
        olk_tokenizer *tokenizer = must_open(".");
        olk_encoder *encoder = must_create_encoder(tokenizer);
        olk_ids ids = must_encode(encoder, cases[i].text, strlen(cases[i].text), OLK_ENCODE_ADD_SPECIAL);
        char digits[16] = "";
        for (int j = 0; j < ids.count; j++)
            digits[j] = (char)('0' + ids.data[j]);
        assert_string_equal(digits, cases[i].ids);
        assert_int_equal(ids.dropped_bytes, cases[i].dropped);
        olk_ids_free(&ids);
        olk_encoder_destroy(encoder);
        olk_tokenizer_close(tokenizer);
    }
}

static void test_what_is_not_implemented_is_refused_by_name(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {MODEL(",'type':'WordPiece'"), "model WordPiece"},
        {"'model':{'vocab':[['a',0.5]]}", "model Unigram"},
        {MODEL(",'dropout':0.1"), "dropout"},
        {MODEL(",'end_of_word_suffix':'</w>'"), "end_of_word_suffix"},
        {MODEL(",'continuing_subword_prefix':'##'"), "continuing_subword_prefix"},
        {"'version':'2.0'", "version \"2.0\""},
        {NORMALIZERS("{'type':'NFC'},{'type':'NFKC'}"), "normalizer NFKC"},
        {NORMALIZERS("{'type':'Replace','pattern':{'Regex':' +'},'content':' '}"), "Replace with a Regex"},
        {NORMALIZERS(REPLACE("", "a")), "empty pattern"},
        {NORMALIZERS(FOUR(REPLACE("a", "aaaa"))), "256 times longer"},
        {NORMALIZERS(FOUR(FOUR("{'type':'NFC'},{'type':'NFC'}"))), "over 32 steps"},
        {NORMALIZERS(REPLACE("a", "")) ",'added_tokens':[{'content':'aa'}]", "leaves nothing"},
        {NORMALIZERS(REPLACE(
             "a", "")) ",'pre_tokenizer':{'type':'Metaspace','replacement':'_','prepend_scheme':'first'}",
         "\"first\""},
        {"'pre_tokenizer':{'type':'Whitespace'}", "pre-tokenizer Whitespace"},
        {"'pre_tokenizer':{'type':'Punctuation','behavior':'Apart'}", "behavior \"Apart\""},
        {SPLIT("a|\\\\w+"), "from \"\\w+\""},
        {SPLIT("a$"), "from \"$\""},
        {SPLIT("[a-z&&[^b]]"), "from \"[a-z&&"},
        {SPLIT("a{1,3}+"), "from \"{1,3}+\""},
        {SPLIT("(?i:ss)"), "from \"(?i:"},
        {SPLIT("\\\\p{Han}"), "from \"\\p{Han}\""},
        {SPLIT("a*"), "can match empty text"},
        {"'post_processor':{'type':'RobertaProcessing'}", "post-processor RobertaProcessing"},
        {TEMPLATE(TEXT "," TEXT, "0"), "the text 2 times"},
        {TEMPLATE(SPECIAL "," TEXT, FOUR(FOUR("0,0"))), "over 16 tokens"},
        {"'decoder':{'type':'CTC'}", "decoder CTC"},
        {"'decoder':{'type':'Sequence','decoders':[{'type':'Fuse'}," REPLACE("ab", "c") "]}",
         "decoder Replace"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        write_tokenizer(cases[i][0]);
        assert_refused(".", OLK_ERROR_UNSUPPORTED, cases[i][1]);
    }
}

static void test_malformed_files_are_explained(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"'model':null", "no \"model\""},
        {"\n\n'model'", "line 3"},
        {MODEL(",'vocab':{'a':2097152}"), "from 0 to 2097151"},
        {MODEL(",'vocab':{'a':0,'b':0}"), "\"b\" has the id 0"},
        {MODEL(",'merges':['a b','b c']"), "merge 2 needs the token \"bc\""},
        {MODEL(",'merges':['a b c']"), "merge 1 is neither"},
        {MODEL(",'fuse_unk':1"), "\"fuse_unk\" must be true or false"},
        {"'added_tokens':[{'id':6}]", "\"content\" is missing"},
        {"'pre_tokenizer':{'type':'Metaspace','replacement':'ab'}", "one character"},
        {SPLIT("(a"), "missing closing parenthesis"},
        {TEMPLATE(SPECIAL "," TEXT, "6"), "from 0 to 5"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        write_tokenizer(cases[i][0]);
        assert_refused(".", OLK_ERROR_PARSE, cases[i][1]);
    }
    scratch_write("tokenizer.json", BYTES("version https://git-lfs.github.com/spec/v1\n"));
    assert_refused(".", OLK_ERROR_PARSE, "./tokenizer.json: it is a Git LFS pointer");
    scratch_write("tokenizer.json", BYTES("\xFF\xFE{\0}\0"));
    assert_refused(".", OLK_ERROR_PARSE, "UTF-16");
    assert_int_equal(truncate("tokenizer.json", (128 << 20) + 1), 0);
    assert_refused(".", OLK_ERROR_UNSUPPORTED, "the limit is 128 MiB");
    scratch_remove("tokenizer.json");
    assert_refused(".", OLK_ERROR_IO, "./tokenizer.json");
}

static void test_a_regex_that_backtracks_without_end_is_an_error(void **state) {
    (void)state;
    write_tokenizer(SPLIT("(?:a+a+)+[bc]"));
    olk_tokenizer *tokenizer = must_open(".");
    olk_encoder *encoder = must_create_encoder(tokenizer);
    olk_ids ids = {0};
    olk_error error;
    olk_encode(encoder, BYTES("aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"), 0, &ids, &error);
    assert_error(&error, OLK_ERROR_UNSUPPORTED, "too much work");
    olk_ids_free(&ids);
    olk_encoder_destroy(encoder);
    olk_tokenizer_close(tokenizer);
}

static void assert_ends(const char *path, int32_t bos, int32_t end_of_text) {
    olk_tokenizer_info info = describe_path(path);
    assert_int_equal(info.bos, bos);
    assert_int_equal(info.end_of_text, end_of_text);
}

static void test_the_first_and_last_tokens_come_from_the_best_source(void **state) {
    (void)state;
    write_tokenizer("");
    assert_ends(".", -1, -1);
    write_tokenizer(ADDED "," TEMPLATE(SPECIAL "," TEXT, "6"));
    assert_ends(".", 6, 7);
    olk_tokenizer_info info = describe_path(".");
    assert_true(info.vocabulary == 9 && info.added_before == 1 && info.added_after == 0 &&
                info.longest_token == 5);
    write_json("special_tokens_map.json", "{'bos_token':'c','eos_token':{'content':'<s>'}}");
    assert_ends(".", 2, 6);
    write_json("tokenizer_config.json", "\xEF\xBB\xBF{'bos_token':null,\r\n'eos_token':'<e>'}");
    assert_ends(".", 2, 8);
    assert_ends("tokenizer.json", 6, 7);
    write_json("tokenizer_config.json", "{'eos_token':");
    assert_refused(".", OLK_ERROR_PARSE, "tokenizer_config.json");
}

static uint64_t fingerprint_of(const char *fields) {
    write_tokenizer(fields);
    return describe_path(".").fingerprint;
}

static void test_the_fingerprint_follows_the_ids(void **state) {
    (void)state;
    static const char *const different[] = {
        "",
        MODEL(",'merges':[]"),
        MODEL(",'vocab':{" TOKENS ",'?':6}"),
        MODEL(",'ignore_merges':true"),
        MODEL(",'unk_token':'?'"),
        "'added_tokens':[{'content':'c'}]",
        "'added_tokens':[{'content':'c','lstrip':true}]",
        NORMALIZERS(REPLACE("a", "b")),
        NORMALIZERS(REPLACE("a", "c")),
        SPLIT("a"),
        SPLIT("b"),
        TEMPLATE(TEXT "," SPECIAL, "0"),
    };
    uint64_t seen[COUNT_OF(different)];
    for (int i = 0; i < COUNT_OF(different); i++) {
        seen[i] = fingerprint_of(different[i]);
        for (int j = 0; j < i; j++)
            assert_int_not_equal(seen[i], seen[j]);
    }
    assert_int_equal(
        fingerprint_of(MODEL(",'merges':[['a','b']]") ",'decoder':{'type':'Fuse'}," NORMALIZERS("")),
        seen[0]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(test_small_models),
        scratch_test(test_what_is_not_implemented_is_refused_by_name),
        scratch_test(test_malformed_files_are_explained),
        scratch_test(test_a_regex_that_backtracks_without_end_is_an_error),
        scratch_test(test_the_first_and_last_tokens_come_from_the_best_source),
        scratch_test(test_the_fingerprint_follows_the_ids),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
