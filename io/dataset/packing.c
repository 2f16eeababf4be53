/* First-fit decreasing bin packing, over one group of consecutive documents at a time. A sequence takes the
 * longest document that still fits, until none does. The sequences are then ordered by their earliest
 * documents. */
#include "io/dataset/packing.h"

#include <stdlib.h>

#include "oarlock/job.h"
#include "runtime/core/arithmetic.h"
#include "runtime/core/error.h"
#include "runtime/core/progress.h"

enum {
    GROUP_SIZE = 1 << 16,
    /* Attention is faster without a document mask, so remainders are packed only if that saves over 1%. */
    SEQUENCES_PER_SAVED_SEQUENCE = 100
};

typedef struct candidate {
    olk_document document;
    int32_t order;    /* its original index in the group */
    int32_t sequence; /* the `order` of its sequence's earliest document */
    int32_t skip_to;  /* its own index while it is free; afterwards, an index nearer to the next free one */
    int32_t previous; /* the candidate that its sequence took before it, or -1 */
} candidate;

typedef struct packer {
    olk_packing *packing;
    olk_dataset_info *info;
    int64_t seq_len;
    int64_t document_count; /* in finished sequences */
    candidate *group;       /* has one extra candidate at the end, which is always free */
    int32_t waiting;
} packer;

static int longest_first(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    if (a->document.length != b->document.length)
        return b->document.length - a->document.length;
    return a->order - b->order;
}

static int by_sequence(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    return a->sequence != b->sequence ? a->sequence - b->sequence : a->order - b->order;
}

/* The longest free candidate that fits in `room`; `count` if there is none. */
static int32_t find_fit(candidate *sorted, int32_t count, int64_t room) {
    int32_t low = 0, high = count;
    while (low < high) {
        int32_t middle = (low + high) / 2;
        if (sorted[middle].document.length > room)
            low = middle + 1;
        else
            high = middle;
    }
    /* Skip the candidates that are taken, and shorten the path for next time, as union-find does. */
    for (; sorted[low].skip_to != low; low = sorted[low].skip_to)
        sorted[low].skip_to = sorted[sorted[low].skip_to].skip_to;
    return low;
}

/* Returns false if no candidate was left. */
static bool fill_sequence(candidate *sorted, int32_t count, int64_t room) {
    int32_t last = -1, earliest = count;
    for (int32_t next = find_fit(sorted, count, room); next < count; next = find_fit(sorted, count, room)) {
        sorted[next].skip_to = next + 1;
        sorted[next].previous = last;
        room -= sorted[next].document.length;
        if (sorted[next].order < earliest)
            earliest = sorted[next].order;
        last = next;
    }
    for (int32_t i = last; i >= 0; i = sorted[i].previous)
        sorted[i].sequence = earliest;
    return last >= 0;
}

static void pack_group(packer *work) {
    candidate *group = work->group;
    int32_t count = work->waiting;
    qsort(group, count, sizeof *group, longest_first);
    for (int32_t i = 0; i <= count; i++)
        group[i].skip_to = i;
    while (fill_sequence(group, count, work->seq_len))
        continue;
    qsort(group, count, sizeof *group, by_sequence);
    olk_packing *packing = work->packing;
    for (int32_t i = 0; i < count; i++) {
        packing->documents[work->document_count++] = group[i].document;
        if (i + 1 == count || group[i + 1].sequence != group[i].sequence)
            packing->sequence_ends[packing->sequences++] = work->document_count;
    }
    work->waiting = 0;
}

static void add_document(packer *work, olk_document document) {
    work->group[work->waiting] = (candidate){document, .order = work->waiting};
    work->info->inputs += document.length;
    work->waiting++;
    if (work->waiting == GROUP_SIZE)
        pack_group(work);
}

/* Counts what is lost by truncating a record to one sequence, and returns how many labels it keeps. */
static int64_t truncate_record(packer *work, const olk_shard_record *record, const uint32_t *words) {
    int64_t lost = 0;
    for (int64_t i = work->seq_len + 1; i < record->tokens; i++) {
        if (words[i] & OLK_LOSS_MASK_BIT) {
            lost++;
            work->info->longest_cut = olk_max_i64(work->info->longest_cut, i);
        }
    }
    if (lost > 0)
        work->info->cut_records++;
    work->info->lost_targets += lost;
    return record->labels - lost;
}

/* `start` gives the record's source and first token. */
static void add_record(packer *work, const olk_shard_record *record, const uint32_t *words,
                       olk_document start) {
    int64_t length = record->tokens - 1;
    int64_t labels = record->labels;
    if (!record->divisible)
        labels = truncate_record(work, record, words);
    if (record->labels == 0)
        work->info->idle_records++;
    if (labels <= 0)
        return;
    work->info->targets += labels;
    if (!record->divisible)
        length = olk_min_i64(length, work->seq_len);
    for (int64_t first = 0; first < length; first += work->seq_len)
        add_document(work, (olk_document){.first = start.first + first,
                                          .source = start.source,
                                          .length = (int32_t)olk_min_i64(length - first, work->seq_len)});
}

static void add_chunk(packer *work, const olk_chunk *chunk, int32_t source) {
    const olk_shard *shard = &chunk->shard;
    const uint32_t *words = (const void *)(shard->file.map.bytes + shard->file.ids.offset);
    int ticket = olk_io_begin("read", shard->file.map.path, -1);
    for (int64_t i = 0, first = 0; i < shard->header.records; i++) {
        olk_document start = {.first = chunk->first_token + first, .source = source};
        add_record(work, &shard->records[i], words + first, start);
        first += shard->records[i].tokens;
    }
    olk_io_end(ticket);
    work->info->records += shard->header.records;
    work->info->conversations += shard->header.conversations;
    olk_mapping_release(&shard->file.map);
}

/* Returns false if memory has run out. */
static bool begin_packing(packer *work, int64_t max_documents) {
    olk_packing *packing = work->packing;
    packing->documents = malloc((max_documents + 1) * sizeof *packing->documents);
    packing->sequence_ends = malloc((max_documents + 1) * sizeof *packing->sequence_ends);
    if (packing->documents && packing->sequence_ends)
        work->group = calloc(olk_min_i64(max_documents, GROUP_SIZE) + 1, sizeof *work->group);
    return work->group != NULL;
}

static void finish_packing(packer *work) {
    pack_group(work);
    free(work->group);
}

olk_status olk_pack_records(olk_packing *packing, const olk_corpus *corpus, olk_dataset_info *info,
                            olk_error *error) {
    int64_t seq_len = corpus->options.seq_len, max_documents = 0;
    for (int64_t i = 0; i < corpus->chunk_count; i++) {
        const olk_shard_header *header = &corpus->chunks[i].shard.header;
        if (header->records > 0)
            max_documents += header->records + header->tokens / seq_len;
    }
    packer work = {.packing = packing, .info = info, .seq_len = seq_len};
    if (!begin_packing(&work, max_documents))
        return olk_error_no_host_memory(error);
    for (int64_t i = 0; i < corpus->chunk_count; i++) {
        const olk_chunk *chunk = &corpus->chunks[i];
        if (chunk->shard.header.records > 0 && !chunk->source->is_held_out)
            add_chunk(&work, chunk, (int32_t)(chunk->source - corpus->sources));
        olk_progress_report(corpus->options.progress);
    }
    finish_packing(&work);
    info->packed = info->records > 0;
    return OLK_OK;
}

olk_status olk_pack_remainders(olk_packing *packing, const olk_corpus *corpus, int64_t other_sequences,
                               olk_dataset_info *info, olk_error *error) {
    int64_t seq_len = corpus->options.seq_len;
    packer work = {.packing = packing, .info = info, .seq_len = seq_len};
    if (!begin_packing(&work, corpus->source_count))
        return olk_error_no_host_memory(error);
    for (int i = 0; i < corpus->source_count; i++) {
        int64_t labels = olk_stream_labels(&corpus->sources[i]), length = labels % seq_len;
        if (length > 0)
            add_document(&work,
                         (olk_document){.first = labels - length, .source = i, .length = (int32_t)length});
        info->targets += length;
    }
    finish_packing(&work);
    int64_t saved = work.document_count - packing->sequences;
    if (corpus->options.pack_remainders &&
        saved * SEQUENCES_PER_SAVED_SEQUENCE > other_sequences + packing->sequences)
        info->packed = true;
    if (!info->packed) {
        /* Each remainder gets a sequence of its own. */
        packing->sequences = work.document_count;
        for (int64_t i = 0; i < packing->sequences; i++)
            packing->sequence_ends[i] = i + 1;
    }
    info->remainder_rows = packing->sequences;
    return OLK_OK;
}

void olk_packing_free(olk_packing *packing) {
    free(packing->documents);
    free(packing->sequence_ends);
}

const olk_document *olk_packing_sequence(const olk_packing *packing, int64_t sequence, int64_t *count) {
    int64_t first = sequence > 0 ? packing->sequence_ends[sequence - 1] : 0;
    *count = packing->sequence_ends[sequence] - first;
    return packing->documents + first;
}
