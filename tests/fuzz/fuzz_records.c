/* The input's size chooses the chat format. */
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
        "\xef\xbb\xbf{\"text\": \"a text that is longer than the row is\"}\r\n\n {\"text\": \"\\u0000\"}");
    fuzz_seed_text(
        "{\"prompt\": \"Q\", \"completion\": \"\\n\\nthe A<|endoftext|>\", \"id\": 1e3}\r{\"text\": \"\"}");
    fuzz_seed_text(THOUGHTS);
    fuzz_seed_text(THOUGHTS "\n");
    fuzz_seed_text(THOUGHTS "\r\n");
}

void fuzz_one(const uint8_t *data, size_t size) {
    fuzz_read_dataset(fuzz_write("records.jsonl", data, size), fuzz_data_options((unsigned)size));
}
