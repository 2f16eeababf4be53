/* An input that starts with a brace is one record, whose size chooses the chat format. Any other is a file,
 * which is read as bytes, as that is much quicker. */
#include "io/dataset/record.h"
#include "oarlock/ops.h"
#include "tests/fuzz/data.h"

#define THOUGHTS                                                                                             \
    "{\"messages\": [{\"role\": \"system\", \"content\": \"\"}, {\"role\": \"assistant\", \"content\": "     \
    "\"<think>\\na\\n</think>\\n b\\u3000\"}, {\"role\": \"user\", \"content\": "                            \
    "\"<tool_response></tool_response>\"}, "                                                                 \
    "{\"role\": \"assistant\", \"content\": \"\\n<|im_end|>\", \"reasoning_content\": \"r\", "               \
    "\"tool_calls\": []}], "                                                                                 \
    "\"tools\": null}"

void fuzz_make_seeds(void) {
    fuzz_seed_text(
        "\xef\xbb\xbf{\"text\": \"a text that is longer than a sequence\"}\r\n\n {\"text\": \"\\u0000\"}");
    fuzz_seed_text("{\"prompt\": \"Q\", \"completion\": \"\\n\\nthe A<|endoftext|>\", \"id\": 1e3}");
    fuzz_seed_text(
        "\n{\"prompt\": \"a prompt of twenty bytes\", \"completion\": \"is cut\"}\r{\"text\": \"\"}");
    fuzz_seed_text(THOUGHTS);
    fuzz_seed_text(THOUGHTS "\n");
    fuzz_seed_text(THOUGHTS "\r\n");
}

static void read_one(const olk_dataset_options *options, const uint8_t *data, size_t size) {
    static olk_encoder *encoder;
    if (!encoder)
        encoder = olk_encoder_create(options->tokenizer, (olk_progress){0}, NULL);
    olk_record_reader reader = {.options = options, .encoder = encoder};
    if (olk_record_read(&reader, (const char *)data, (int64_t)size, NULL) == OLK_OK) {
        FUZZ_REQUIRE(reader.ids.count > 0 && reader.labels.count == reader.ids.count);
        for (int64_t i = 0; i < reader.ids.count; i++)
            FUZZ_REQUIRE(reader.labels.data[i] == OLK_IGNORE || reader.labels.data[i] == reader.ids.data[i]);
    }
    olk_record_reader_free(&reader);
}

void fuzz_one(const uint8_t *data, size_t size) {
    olk_dataset_options options = fuzz_data_options((unsigned)size);
    if (size > 0 && data[0] == '{') {
        read_one(&options, data, size);
        return;
    }
    options.tokenizer = NULL;
    options.text_as_bytes = true;
    fuzz_read_dataset(fuzz_write("records.jsonl", data, size), options);
}
