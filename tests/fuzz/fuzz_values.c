/* The numbers and sizes of the command line. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/arithmetic.h"
#include "tests/fuzz/harness.h"
#include "util/values.h"

void fuzz_make_seeds(void) {
    static const char *const seeds[] = {"0",    "-12",     "+7",    "9223372036854775807", "3e-4", "1.5GiB",
                                        "2 kb", ".25 TiB", "1e999", "8388607.9999999TiB",  "0x10", "nan"};
    for (size_t i = 0; i < COUNT_OF(seeds); i++)
        fuzz_seed_text(seeds[i]);
}

void fuzz_one(const uint8_t *data, size_t size) {
    char *text = strndup((const char *)data, size);
    int64_t integer, bytes;
    double real;
    bool is_integer = parse_integer(text, &integer), is_real = parse_real(text, &real),
         is_size = parse_size(text, &bytes);
    if (is_integer) {
        FUZZ_REQUIRE(is_real && real == (double)integer && is_size && bytes == integer);
        FUZZ_REQUIRE(strlen(format_counted(integer, "row").text) > strlen(format_count(integer).text));
    }
    if (is_real)
        FUZZ_REQUIRE(isfinite(real) && (real < 0 || strchr(format_duration(real).text, ':')));
    if (is_size)
        FUZZ_REQUIRE((is_integer || bytes >= 0) && strchr(format_size(bytes).text, 'B'));
    free(text);
}
