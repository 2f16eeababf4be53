/* Prints a TensorBoard event file as JSON lines, and fails at any wrong checksum, length or field. It shares
 * no code with the writer. */
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition) require(condition, #condition)

static void require(bool holds, const char *condition) {
    if (holds)
        return;
    fprintf(stderr, "not true: %s\n", condition);
    exit(1);
}

typedef struct bytes {
    const uint8_t *at, *end;
} bytes;

static uint32_t crc32c(const void *data, size_t size) {
    uint32_t crc = UINT32_MAX;
    for (size_t bit = 0; bit < 8 * size; bit++)
        crc = crc >> 1 ^ ((crc ^ ((const uint8_t *)data)[bit / 8] >> bit % 8) & 1 ? 0x82f63b78 : 0);
    return ~crc;
}

static bool read_checked(void *data, size_t size) {
    uint32_t masked;
    size_t found = fread(data, 1, size, stdin);
    if (found == 0)
        return false;
    REQUIRE(found == size && fread(&masked, 4, 1, stdin) == 1);
    uint32_t rotated = masked - 0xa282ead8;
    REQUIRE((rotated << 15 | rotated >> 17) == crc32c(data, size));
    return true;
}

static uint64_t varint(bytes *from) {
    uint64_t number = 0;
    for (int shift = 0;; shift += 7) {
        REQUIRE(from->at < from->end && shift < 64);
        number |= (uint64_t)(*from->at & 0x7f) << shift;
        if (*from->at++ < 0x80)
            return number;
    }
}

/* Reads the next field, which must have this first byte. A size of 0 means that the field gives its own
 * length. */
static bytes field(bytes *from, uint64_t key, size_t size) {
    REQUIRE(varint(from) == key);
    size = size ? size : varint(from);
    REQUIRE(size <= (size_t)(from->end - from->at));
    from->at += size;
    return (bytes){from->at - size, from->at};
}

static void print_event(bytes event) {
    double time;
    memcpy(&time, field(&event, 0x09, 8).at, 8);
    REQUIRE(varint(&event) == 0x10);
    printf("{\"time\": %.3f, \"step\": %llu", time, (unsigned long long)varint(&event));
    REQUIRE(event.at < event.end);
    uint8_t key = *event.at;
    bytes body = field(&event, key, 0);
    if (key == 0x1a)
        printf(", \"version\": \"%.*s\"", (int)(body.end - body.at), body.at);
    else if (key == 0x3a)
        printf(", \"starts\": %s",
               body.end - body.at == 2 && memcmp(body.at, "\x08\x01", 2) == 0 ? "true" : "false");
    else
        REQUIRE(key == 0x2a);
    while (key == 0x2a && body.at < body.end) {
        bytes value = field(&body, 0x0a, 0), tag = field(&value, 0x0a, 0);
        float scalar;
        memcpy(&scalar, field(&value, 0x15, 4).at, 4);
        printf(", \"%.*s\": %.9g", (int)(tag.end - tag.at), tag.at, scalar);
    }
    REQUIRE(event.at == event.end);
    puts("}");
}

int main(void) {
    REQUIRE(crc32c("123456789", 9) == 0xe3069283);
    uint8_t record[4096];
    for (uint64_t size; read_checked(&size, sizeof size);) {
        REQUIRE(size <= sizeof record && read_checked(record, size));
        print_event((bytes){record, record + size});
    }
    return 0;
}
