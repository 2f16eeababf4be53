/* An event file is a run of TFRecords, each of which holds an `Event` in protobuf's wire format. The field
 * numbers are those of TensorBoard's event.proto and summary.proto. */
#include "train/metrics/tensorboard.h"

#include <dirent.h>
#include <endian.h>
#include <fnmatch.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/core/arithmetic.h"
#include "runtime/fs/path.h"
#include "util/clock.h"
#include "util/files.h"

/* TensorBoard reads a folder's files in the order of their names. These have the seconds and the
 * microseconds as two integers, since %f would follow the caller's locale. */
#define NAME_FORMAT "events.out.tfevents.%010lld.%06lld.oarlock"
#define NAME_PATTERN "events.out.tfevents.+([0-9]).+([0-9]).oarlock"

enum {
    EVENT_WALL_TIME = 1,
    EVENT_STEP = 2,
    EVENT_FILE_VERSION = 3,
    EVENT_SUMMARY = 5,
    EVENT_SESSION_LOG = 7,
    SESSION_LOG_STATUS = 1,
    SESSION_START = 1,
    SUMMARY_VALUE = 1,
    VALUE_TAG = 1,
    VALUE_SIMPLE = 2
};

typedef enum wire_type {
    WIRE_VARINT = 0,
    WIRE_64_BITS = 1,
    WIRE_BYTES = 2,
    WIRE_32_BITS = 5
} wire_type;

/* All tags are ours, and a line's come to under half of this. */
typedef struct message {
    size_t size;
    uint8_t bytes[1024];
} message;

static void put_raw(message *to, const void *bytes, size_t size) {
    memcpy(to->bytes + to->size, bytes, size);
    to->size += size;
}

static void put_varint(message *to, uint64_t number) {
    for (; number >= 0x80; number >>= 7)
        to->bytes[to->size++] = (uint8_t)(number | 0x80);
    to->bytes[to->size++] = (uint8_t)number;
}

/* For WIRE_BYTES the number is the length of what follows. */
static void put_field(message *to, int field, wire_type type, uint64_t number) {
    put_varint(to, (uint64_t)field << 3 | type);
    uint64_t little = htole64(number);
    if (type == WIRE_64_BITS || type == WIRE_32_BITS)
        put_raw(to, &little, type == WIRE_64_BITS ? 8 : 4);
    else
        put_varint(to, number);
}

static void put_bytes(message *to, int field, const void *bytes, size_t size) {
    put_field(to, field, WIRE_BYTES, size);
    put_raw(to, bytes, size);
}

/* CRC-32C, rotated and offset as TFRecord has it. */
static uint32_t masked_checksum(const void *bytes, size_t size) {
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < size; i++) {
        crc ^= ((const uint8_t *)bytes)[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
    }
    crc = ~crc;
    return htole32((crc >> 15 | crc << 17) + 0xa282ead8);
}

static void put_checked(message *to, const void *bytes, size_t size) {
    uint32_t checksum = masked_checksum(bytes, size);
    put_raw(to, bytes, size);
    put_raw(to, &checksum, sizeof checksum);
}

static void write_event(tensorboard *board, int64_t step, int field, const void *bytes, size_t size) {
    message event = {0};
    uint64_t time_bits;
    memcpy(&time_bits, &board->time, sizeof time_bits);
    put_field(&event, EVENT_WALL_TIME, WIRE_64_BITS, time_bits);
    put_field(&event, EVENT_STEP, WIRE_VARINT, (uint64_t)step);
    put_bytes(&event, field, bytes, size);
    uint64_t length = htole64(event.size);
    message record = {0};
    put_checked(&record, &length, sizeof length);
    put_checked(&record, event.bytes, event.size);
    log_file_add(board->file, record.bytes, record.size);
}

static int has_our_name(const struct dirent *entry) {
    return fnmatch(NAME_PATTERN, entry->d_name, FNM_EXTMATCH) == 0;
}

/* Every file starts with the length of the event that gives its version. */
bool tensorboard_is_ours(const char *folder, const char *name) {
    return fnmatch(NAME_PATTERN, name, FNM_EXTMATCH) == 0 &&
           file_begins_with(olk_path_in(folder, "%s", name).text, "\x1a");
}

/* TensorBoard's Python loader never gets past a file that has gone while it was reading, so the newest is
 * only emptied. */
static void retire_files(const char *folder) {
    struct dirent **found;
    int count = scandir(folder, &found, has_our_name, alphasort);
    for (int i = 0; i < count; i++) {
        olk_path name = olk_path_in(folder, "%s", found[i]->d_name);
        if (tensorboard_is_ours(folder, found[i]->d_name) && (i < count - 1 || truncate(name.text, 0) != 0))
            remove(name.text);
        free(found[i]);
    }
    if (count >= 0)
        free(found);
}

void tensorboard_open(tensorboard *board, const char *folder, const char *metrics) {
    retire_files(folder);
    board->time = calendar_seconds();
    lldiv_t time = lldiv(llround(board->time * 1e6), 1000000);
    olk_path name = olk_path_in(folder, NAME_FORMAT, time.quot, time.rem);
    board->file = log_file_open(name.text, LOG_OF_BYTES);
    if (is_regular_file(metrics))
        olk_copy_attributes(metrics, name.text, NULL);
    static const char version[] = "brain.Event:2";
    write_event(board, 0, EVENT_FILE_VERSION, version, strlen(version));
    /* A TensorBoard that is running forgets, at this, what it has read from the file before. */
    message start = {0};
    put_field(&start, SESSION_LOG_STATUS, WIRE_VARINT, SESSION_START);
    write_event(board, 0, EVENT_SESSION_LOG, start.bytes, start.size);
}

/* A metric that is null was not finite. */
static void put_scalar(message *summary, const char *group, const char *name, const json_t *metric) {
    if (!metric)
        return;
    char tag[32];
    snprintf(tag, sizeof tag, "%s/%s", group, name);
    float scalar = json_is_number(metric) ? (float)json_number_value(metric) : NAN;
    uint32_t bits;
    memcpy(&bits, &scalar, sizeof bits);
    message value = {0};
    put_bytes(&value, VALUE_TAG, tag, strlen(tag));
    put_field(&value, VALUE_SIMPLE, WIRE_32_BITS, bits);
    put_bytes(summary, SUMMARY_VALUE, value.bytes, value.size);
}

void tensorboard_add(tensorboard *board, const json_t *line) {
    static const char *const keys[] = {"loss", "val_loss", "grad_norm", "lr", "tokens_per_s", "peak_bytes"};
    message summary = {0};
    for (int i = 0; i < COUNT_OF(keys); i++)
        put_scalar(&summary, "run", keys[i], json_object_get(line, keys[i]));
    const json_t *seconds = json_object_get(line, "seconds"), *time = json_object_get(line, "time");
    for (olk_phase phase = 0; phase <= OLK_PHASE_SAVING; phase++)
        put_scalar(&summary, "seconds", olk_phase_name(phase),
                   json_object_get(seconds, olk_phase_name(phase)));
    if (json_is_number(time))
        board->time = json_number_value(time);
    if (summary.size > 0)
        write_event(board, json_integer_value(json_object_get(line, "step")), EVENT_SUMMARY, summary.bytes,
                    summary.size);
}
