#include "io/dataset/shard.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "io/fs/file.h"
#include "oarlock/ops.h"
#include "runtime/core/arithmetic.h"
#include "runtime/core/error.h"
#include "runtime/core/progress.h"
#include "runtime/fs/folder.h"

#define SIGNATURE "OLKSHARD"

enum {
    BUFFER_BYTES = 1 << 20,
    KEY_DIGITS = 16
};

struct olk_shard_writer {
    const char *cache;
    olk_shard_header header;
    XXH3_state_t *checksum;
    FILE *table; /* of records, in memory */
    char *table_bytes;
    size_t table_size;
    char path[PATH_MAX];
    int descriptor;  /* -1 until the file is created */
    bool is_partial; /* it is in the cache, under a name that no reader looks for */
    int64_t offset;  /* of the buffer in the file */
    int64_t buffered;
    unsigned char buffer[BUFFER_BYTES];
};

static olk_status name_file(char path[PATH_MAX], const char *cache, const char *folder, uint64_t key,
                            const char *ending, olk_error *error) {
    if (snprintf(path, PATH_MAX, "%s/%s%0*" PRIx64 "%s", cache, folder, KEY_DIGITS, key, ending) < PATH_MAX)
        return OLK_OK;
    errno = ENAMETOOLONG;
    return olk_error_from_errno(error, "use", cache);
}

/* The counts come last, since the writer knows them last. */
static uint64_t finish_checksum(XXH3_state_t *state, const olk_shard_header *header) {
    size_t first = offsetof(olk_shard_header, width);
    XXH3_64bits_update(state, (const char *)header + first, sizeof *header - first);
    return XXH3_64bits_digest(state);
}

static uint64_t checksum_of_stats(const olk_shard_header *header, const olk_key_name *unused_keys) {
    return XXH3_64bits_withSeed(unused_keys, header->stats.unused_keys * sizeof *unused_keys,
                                XXH3_64bits(&header->stats, sizeof header->stats));
}

/* Where the ids and the records end. */
static int64_t keys_offset(const olk_shard *shard) {
    return shard->file.map.size - shard->header.stats.unused_keys * (int64_t)sizeof(olk_key_name);
}

static bool has_valid_sizes(const olk_shard *shard) {
    const olk_shard_header *header = &shard->header;
    if (header->stats.unused_keys < 0 || header->stats.unused_keys > OLK_MAX_UNUSED_KEYS)
        return false;
    int64_t body = keys_offset(shard) - (int64_t)sizeof *header;
    bool has_valid_width = header->width == 4 || (header->width == 2 && header->records == 0);
    if (!has_valid_width || header->tokens < 0 || header->tokens > body / header->width)
        return false;
    if (header->records < 0 || header->records > header->tokens)
        return false;
    return header->tokens * header->width + header->records * (int64_t)sizeof(olk_shard_record) == body &&
           header->conversations >= 0 && header->conversations <= header->records &&
           header->dropped_bytes >= 0;
}

static bool records_tile_the_ids(const olk_shard *shard) {
    int64_t left = shard->header.tokens;
    for (int64_t i = 0; i < shard->header.records && left >= 0; i++) {
        if (shard->records[i].labels >= shard->records[i].tokens)
            return false;
        left -= shard->records[i].tokens;
    }
    return left == 0 || shard->header.records == 0;
}

static bool parse(olk_shard *shard, uint64_t key) {
    const olk_mapping *map = &shard->file.map;
    olk_shard_header *header = &shard->header;
    if (map->size < (int64_t)sizeof *header || !olk_mapping_has(map, 0, OLK_SIGNATURE(SIGNATURE)))
        return false;
    memcpy(header, map->bytes, sizeof *header);
    if (header->key != key || !has_valid_sizes(shard))
        return false;
    shard->file.ids =
        (olk_id_array){.offset = sizeof *header, .count = header->tokens, .width = (int)header->width};
    shard->records =
        header->records ? (const void *)(map->bytes + sizeof *header + 4 * header->tokens) : NULL;
    shard->unused_keys = (const void *)(map->bytes + keys_offset(shard));
    return records_tile_the_ids(shard) &&
           checksum_of_stats(header, shard->unused_keys) == header->stats_checksum;
}

olk_status olk_shard_parse(olk_shard *shard, uint64_t key, olk_error *error) {
    if (parse(shard, key))
        return OLK_OK;
    return olk_error_set(error, OLK_ERROR_IO, "%s, of the token cache, is damaged: delete it",
                         shard->file.map.path);
}

olk_status olk_shard_open(olk_shard *shard, const char *cache, uint64_t key, olk_error *error) {
    char path[PATH_MAX];
    olk_status status = name_file(path, cache, "", key, ".tokens", error);
    if (status == OLK_OK && access(path, F_OK) != 0 && errno == ENOENT)
        return olk_error_set(
            error, OLK_ERROR_IO,
            "%s, which another rank wrote, is not there; put the token cache on a file system "
            "that all ranks share",
            path);
    if (status == OLK_OK)
        status = olk_mapping_open(&shard->file.map, path, error);
    return status == OLK_OK ? olk_shard_parse(shard, key, error) : status;
}

bool olk_shard_is_intact(const olk_shard *shard, olk_progress progress) {
    const olk_mapping *map = &shard->file.map;
    XXH3_state_t *state = XXH3_createState();
    if (!state)
        return false;
    XXH3_64bits_reset(state);
    int64_t end = keys_offset(shard);
    for (int64_t done = sizeof shard->header; done < end; done += BUFFER_BYTES) {
        XXH3_64bits_update(state, map->bytes + done, olk_min_i64(end - done, BUFFER_BYTES));
        olk_mapping_release(map);
        olk_progress_report(progress);
    }
    bool intact = finish_checksum(state, &shard->header) == shard->header.checksum;
    XXH3_freeState(state);
    return intact;
}

static olk_status create_partial(olk_shard_writer *writer, olk_error *error) {
    olk_status status =
        name_file(writer->path, writer->cache, "partial/", writer->header.key, "-XXXXXX", error);
    if (status != OLK_OK)
        return status;
    writer->descriptor = mkostemp(writer->path, O_CLOEXEC);
    writer->is_partial = writer->descriptor >= 0;
    return writer->is_partial ? OLK_OK : olk_error_from_errno(error, "create", writer->path);
}

static olk_status create_file(olk_shard_writer *writer, olk_error *error) {
    if (!writer->cache)
        return olk_anonymous_file_create(writer->path, &writer->descriptor, error);
    /* Only the first of many shards finds no folder. */
    if (create_partial(writer, NULL) == OLK_OK)
        return OLK_OK;
    /* If the folder cannot be created, the second attempt reports it. */
    olk_folder_create(olk_path_parent(writer->path).text, NULL);
    return create_partial(writer, error);
}

static olk_status write_body(olk_shard_writer *writer, const void *bytes, int64_t size, olk_error *error) {
    olk_status status = writer->descriptor < 0 ? create_file(writer, error) : OLK_OK;
    if (status == OLK_OK)
        status = olk_file_write(writer->descriptor, writer->path, writer->offset, bytes, size, error);
    XXH3_64bits_update(writer->checksum, bytes, size);
    writer->offset += size;
    return status;
}

static olk_status flush(olk_shard_writer *writer, olk_error *error) {
    int64_t size = writer->buffered;
    writer->buffered = 0;
    return write_body(writer, writer->buffer, size, error);
}

static inline olk_status add_word(olk_shard_writer *writer, uint32_t word, olk_error *error) {
    if (writer->header.width == 2)
        memcpy(writer->buffer + writer->buffered, &(uint16_t){word}, 2);
    else
        memcpy(writer->buffer + writer->buffered, &word, 4);
    writer->buffered += writer->header.width;
    writer->header.tokens++;
    return writer->buffered == BUFFER_BYTES ? flush(writer, error) : OLK_OK;
}

olk_shard_writer *olk_shard_writer_create(const char *cache, uint64_t key, int width, olk_error *error) {
    olk_shard_writer *writer = malloc(sizeof *writer);
    if (writer) {
        memset(writer, 0, offsetof(olk_shard_writer, buffer));
        writer->cache = cache;
        writer->header = (olk_shard_header){.signature = SIGNATURE, .key = key, .width = width};
        writer->descriptor = -1;
        writer->offset = sizeof writer->header;
        writer->checksum = XXH3_createState();
        writer->table = open_memstream(&writer->table_bytes, &writer->table_size);
        if (writer->checksum && writer->table && XXH3_64bits_reset(writer->checksum) == XXH_OK)
            return writer;
    }
    olk_shard_writer_destroy(writer);
    olk_error_no_host_memory(error);
    return NULL;
}

void olk_shard_writer_destroy(olk_shard_writer *writer) {
    if (!writer)
        return;
    if (writer->descriptor >= 0)
        close(writer->descriptor);
    if (writer->is_partial)
        unlink(writer->path);
    if (writer->table)
        fclose(writer->table);
    free(writer->table_bytes);
    XXH3_freeState(writer->checksum);
    free(writer);
}

olk_status olk_shard_add_ids(olk_shard_writer *writer, const int32_t *ids, int64_t count, olk_error *error) {
    olk_status status = OLK_OK;
    for (int64_t i = 0; i < count && status == OLK_OK; i++)
        status = add_word(writer, ids[i], error);
    return status;
}

olk_status olk_shard_add_record(olk_shard_writer *writer, const int32_t *ids, const int32_t *labels,
                                int64_t count, bool divisible, olk_error *error) {
    olk_shard_record record = {.tokens = (uint32_t)count, .divisible = divisible};
    olk_status status = OLK_OK;
    for (int64_t i = 0; i < count && status == OLK_OK; i++) {
        bool has_label = i > 0 && labels[i] != OLK_IGNORE;
        uint32_t word = ids[i];
        if (has_label) {
            record.labels++;
            word |= OLK_LOSS_MASK_BIT;
        }
        status = add_word(writer, word, error);
    }
    writer->header.records++;
    if (status == OLK_OK && fwrite(&record, sizeof record, 1, writer->table) != 1)
        return olk_error_no_host_memory(error);
    return status;
}

/* Once a shard is in the cache, other temporary files with its key belong to writers that were killed or
 * slower. */
static void remove_other_attempts(const char *partial_path) {
    DIR *folder = opendir(olk_path_parent(partial_path).text);
    if (!folder)
        return;
    for (const struct dirent *entry = readdir(folder); entry; entry = readdir(folder))
        if (strncmp(entry->d_name, olk_path_name(partial_path), KEY_DIGITS) == 0)
            unlinkat(dirfd(folder), entry->d_name, 0);
    closedir(folder);
}

/* This is deliberately not an atomic write of runtime/fs/atomic_write.h. Syncing a thousand shards would slow
 * start-up, and after a crash the checksum reveals a shard that did not reach the disk. */
static olk_status move_into_cache(olk_shard_writer *writer, olk_shard *shard, olk_error *error) {
    int closed = close(writer->descriptor);
    writer->descriptor = -1;
    if (closed != 0)
        return olk_error_from_errno(error, "close", writer->path);
    char path[PATH_MAX];
    olk_status status = name_file(path, writer->cache, "", writer->header.key, ".tokens", error);
    if (status != OLK_OK)
        return status;
    /* A quicker writer of the same shard may have removed ours. */
    if (rename(writer->path, path) != 0 && errno != ENOENT)
        return olk_error_from_errno(error, "rename", writer->path);
    writer->is_partial = false;
    remove_other_attempts(writer->path);
    return olk_shard_open(shard, writer->cache, writer->header.key, error);
}

olk_status olk_shard_writer_finish(olk_shard_writer *writer, int64_t conversations, int64_t dropped_bytes,
                                   const olk_read_stats *stats, olk_shard *shard, olk_error *error) {
    olk_shard_header *header = &writer->header;
    olk_status status = fflush(writer->table) == 0 ? flush(writer, error) : olk_error_no_host_memory(error);
    if (status == OLK_OK)
        status = write_body(writer, writer->table_bytes, (int64_t)writer->table_size, error);
    header->conversations = conversations;
    header->dropped_bytes = dropped_bytes;
    header->checksum = finish_checksum(writer->checksum, header);
    header->stats = stats->counts;
    header->stats_checksum = checksum_of_stats(header, stats->unused_keys);
    if (status == OLK_OK)
        status = write_body(writer, stats->unused_keys,
                            header->stats.unused_keys * (int64_t)sizeof(olk_key_name), error);
    if (status == OLK_OK)
        status = olk_file_write(writer->descriptor, writer->path, 0, header, sizeof *header, error);
    if (status != OLK_OK)
        return status;
    if (writer->cache)
        return move_into_cache(writer, shard, error);
    status = olk_mapping_from_descriptor(&shard->file.map, writer->descriptor, writer->offset, writer->path,
                                         error);
    return status == OLK_OK ? olk_shard_parse(shard, header->key, error) : status;
}
