#include "tests/fuzz/data.h"

#include "oarlock/ops.h"

enum {
    SEQ_LEN = 24,
    VOCABULARY = 70000,
    FORMATS = 3
};

olk_dataset_options fuzz_data_options(unsigned variant) {
    static const char *const formats[FORMATS] = {"smollm2", "qwen3", "llama3.1"};
    static olk_tokenizer *tokenizer;
    static olk_chat *chats[FORMATS];
    if (!tokenizer)
        tokenizer = olk_tokenizer_open(TOY_FOLDER, NULL);
    olk_chat **chat = &chats[variant % FORMATS];
    if (!*chat)
        *chat = olk_chat_open(
            TOY_FOLDER, tokenizer,
            &(olk_chat_options){sizeof(olk_chat_options), .format = formats[variant % FORMATS]}, NULL);
    FUZZ_REQUIRE(*chat);
    olk_dataset_options options = OLK_DATASET_OPTIONS_INIT;
    options.seq_len = SEQ_LEN;
    options.vocabulary = VOCABULARY;
    options.shuffle = options.truncate = true;
    options.tokenizer = tokenizer;
    options.chat = *chat;
    return options;
}

void fuzz_read_dataset(const char *path, olk_dataset_options options) {
    olk_error error = {0};
    olk_dataset *dataset = olk_dataset_open(&path, 1, &options, &error);
    FUZZ_REQUIRE(dataset || (error.kind != OLK_OK && error.message[0]));
    int64_t labelled = 0;
    for (int64_t sequence = 0; sequence < olk_dataset_rows(dataset); sequence++) {
        int32_t tokens[SEQ_LEN], labels[SEQ_LEN], positions[SEQ_LEN], documents[SEQ_LEN];
        FUZZ_REQUIRE(olk_dataset_read_packed(dataset, sequence, 1, tokens, labels, positions, documents,
                                             NULL) == OLK_OK);
        for (int i = 0; i < SEQ_LEN; i++) {
            bool continues = i > 0 && documents[i] == documents[i - 1];
            FUZZ_REQUIRE(tokens[i] >= 0 && tokens[i] < VOCABULARY && labels[i] < VOCABULARY);
            FUZZ_REQUIRE(positions[i] == (continues ? positions[i - 1] + 1 : 0));
            FUZZ_REQUIRE(!continues || labels[i - 1] == OLK_IGNORE || labels[i - 1] == tokens[i]);
            if (labels[i] != OLK_IGNORE)
                labelled++;
        }
    }
    olk_dataset_info info = OLK_DATASET_INFO_INIT;
    olk_dataset_describe(dataset, &info);
    FUZZ_REQUIRE(labelled == info.targets);
    olk_dataset_close(dataset);
}
