/* First-fit decreasing, over a window of consecutive pieces at a time: a row takes the longest piece that
 * still fits, until none does. The rows then go in the order of their earliest pieces. */
#include "io/dataset/packing.h"

#include <stdlib.h>

#include "oarlock/ops.h"
#include "runtime/error.h"
#include "runtime/progress.h"
#include "runtime/scalar.h"

enum {
    WINDOW = 1 << 16
};

typedef struct candidate {
    olk_piece piece;
    int32_t order;    /* in the window */
    int32_t row;      /* the `order` of its row's earliest piece */
    int32_t skip_to;  /* its own index while it is free; then one nearer to the next that is */
    int32_t same_row; /* the one that its row took before it, or -1 */
} candidate;

typedef struct packer {
    olk_packing *packing;
    olk_dataset_info *info;
    int64_t seq_len;
    int64_t piece_count; /* in finished rows */
    candidate *window;   /* with one more, which is always free */
    int32_t waiting;
} packer;

static int longest_first(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    return a->piece.places != b->piece.places ? b->piece.places - a->piece.places : a->order - b->order;
}

static int by_row(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    return a->row != b->row ? a->row - b->row : a->order - b->order;
}

/* The longest free candidate that fits in `room`; `count` if there is none. */
static int32_t find_fit(candidate *sorted, int32_t count, int64_t room) {
    int32_t low = 0, high = count;
    while (low < high) {
        int32_t middle = (low + high) / 2;
        if (sorted[middle].piece.places > room)
            low = middle + 1;
        else
            high = middle;
    }
    for (; sorted[low].skip_to != low; low = sorted[low].skip_to)
        sorted[low].skip_to = sorted[sorted[low].skip_to].skip_to;
    return low;
}

/* Returns false if no candidate was left. */
static bool fill_row(candidate *sorted, int32_t count, int64_t room) {
    int32_t last = -1, earliest = count;
    for (int32_t next; (next = find_fit(sorted, count, room)) < count; last = next) {
        sorted[next].skip_to = next + 1;
        sorted[next].same_row = last;
        room -= sorted[next].piece.places;
        if (sorted[next].order < earliest)
            earliest = sorted[next].order;
    }
    for (int32_t i = last; i >= 0; i = sorted[i].same_row)
        sorted[i].row = earliest;
    return last >= 0;
}

static void pack_window(packer *work) {
    candidate *window = work->window;
    int32_t count = work->waiting;
    qsort(window, count, sizeof *window, longest_first);
    for (int32_t i = 0; i <= count; i++)
        window[i].skip_to = i;
    while (fill_row(window, count, work->seq_len))
        continue;
    qsort(window, count, sizeof *window, by_row);
    olk_packing *packing = work->packing;
    for (int32_t i = 0; i < count; i++) {
        packing->pieces[work->piece_count++] = window[i].piece;
        if (i + 1 == count || window[i + 1].row != window[i].row)
            packing->row_ends[packing->rows++] = work->piece_count;
    }
    work->waiting = 0;
}

static void add_piece(packer *work, const uint32_t *words, int64_t places) {
    work->window[work->waiting] = (candidate){{words, (int32_t)places}, .order = work->waiting};
    work->info->inputs += places;
    if (++work->waiting == WINDOW)
        pack_window(work);
}

/* Returns how many of its targets the record keeps in one row. */
static int64_t cut_to_row(packer *work, const olk_shard_record *record, const uint32_t *words) {
    int64_t lost = 0;
    for (int64_t i = work->seq_len + 1; i < record->tokens; i++) {
        if (words[i] & OLK_TARGET_BIT) {
            lost++;
            work->info->longest_cut = olk_clamp(i, work->info->longest_cut, INT64_MAX);
        }
    }
    work->info->cut_records += lost > 0;
    work->info->lost_targets += lost;
    return record->targets - lost;
}

static void add_record(packer *work, const olk_shard_record *record, const uint32_t *words) {
    int64_t places = record->tokens - 1;
    int64_t targets = record->divisible ? record->targets : cut_to_row(work, record, words);
    work->info->idle_records += record->targets == 0;
    if (targets <= 0)
        return;
    work->info->targets += targets;
    if (!record->divisible)
        places = olk_clamp(places, 0, work->seq_len);
    for (int64_t first = 0; first < places; first += work->seq_len)
        add_piece(work, words + first, olk_clamp(places - first, 0, work->seq_len));
}

static void add_shard(packer *work, const olk_shard *shard) {
    const uint32_t *words = (const void *)(shard->file.map.bytes + shard->file.ids.offset);
    for (int64_t i = 0; i < shard->header.records; words += shard->records[i++].tokens)
        add_record(work, &shard->records[i], words);
    work->info->records += shard->header.records;
    work->info->conversations += shard->header.conversations;
    olk_mapping_release(&shard->file.map);
}

olk_status olk_pack_records(olk_packing *packing, const olk_corpus *corpus, olk_dataset_info *info,
                            olk_error *error) {
    int64_t seq_len = corpus->options.seq_len, most_pieces = 0;
    for (int64_t i = 0; i < corpus->chunk_count; i++) {
        const olk_shard_header *header = &corpus->chunks[i].shard.header;
        most_pieces += header->records > 0 ? header->records + header->tokens / seq_len : 0;
    }
    if (most_pieces == 0)
        return OLK_OK;
    packing->pieces = malloc(most_pieces * sizeof *packing->pieces);
    packing->row_ends = malloc(most_pieces * sizeof *packing->row_ends);
    packer work = {packing, info, seq_len,
                   .window = calloc(olk_clamp(most_pieces, 0, WINDOW) + 1, sizeof(candidate))};
    bool allocated = packing->pieces && packing->row_ends && work.window;
    for (int64_t i = 0; i < corpus->chunk_count && allocated; i++) {
        if (corpus->chunks[i].shard.header.records > 0)
            add_shard(&work, &corpus->chunks[i].shard);
        olk_progress_report(corpus->options.progress);
    }
    if (allocated)
        pack_window(&work);
    free(work.window);
    return allocated ? OLK_OK : olk_error_no_host_memory(error);
}

void olk_packing_free(olk_packing *packing) {
    free(packing->pieces);
    free(packing->row_ends);
}

void olk_packing_read(const olk_packing *packing, int64_t row, int64_t seq_len, olk_row to) {
    int64_t place = 0;
    int32_t document = 0;
    for (int64_t i = row > 0 ? packing->row_ends[row - 1] : 0; i < packing->row_ends[row]; i++, document++) {
        const uint32_t *words = packing->pieces[i].words;
        for (int32_t position = 0; position < packing->pieces[i].places; position++, place++) {
            uint32_t next = words[position + 1];
            to.tokens[place] = (int32_t)(words[position] & ~OLK_TARGET_BIT);
            to.labels[place] = next & OLK_TARGET_BIT ? (int32_t)(next & ~OLK_TARGET_BIT) : OLK_IGNORE;
            to.positions[place] = position;
            to.documents[place] = document;
        }
    }
    for (int32_t position = 0; place < seq_len; position++, place++) {
        to.tokens[place] = 0;
        to.labels[place] = OLK_IGNORE;
        to.positions[place] = position;
        to.documents[place] = document;
    }
}
