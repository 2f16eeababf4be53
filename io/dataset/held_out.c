#include "io/dataset/held_out.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/core/arithmetic.h"
#include "runtime/core/error.h"
#include "runtime/core/progress.h"

enum {
    IDS_AT_ONCE = 1 << 16,
    SAMPLE_IDS = 1024
};

/* Sources with equal ids have equal sketches, and others seldom do. */
typedef struct sketched {
    uint64_t sketch;
    const olk_source *source;
} sketched;

typedef struct search {
    olk_progress progress;
    olk_copier copier;
    int32_t ids[2][IDS_AT_ONCE];
    int count;
    sketched held_out[]; /* sorted */
} search;

static olk_status read_ids(search *work, const olk_source *source, int64_t first, int64_t count, int32_t *ids,
                           olk_error *error) {
    olk_progress_report(work->progress);
    return olk_source_read(&work->copier, source, first, count, INT32_MAX, ids, error);
}

/* A sketch hashes a source's length and its middle, since many files may start and end alike. */
static olk_status sketch(search *work, const olk_source *source, sketched *result, olk_error *error) {
    int64_t count = olk_min_i64(source->tokens, SAMPLE_IDS);
    olk_status status = read_ids(work, source, (source->tokens - count) / 2, count, work->ids[0], error);
    if (status == OLK_OK)
        *result =
            (sketched){XXH3_64bits_withSeed(work->ids[0], count * sizeof(int32_t), source->tokens), source};
    return status;
}

static int by_sketch(const void *left, const void *right) {
    const sketched *a = left, *b = right;
    return (a->sketch > b->sketch) - (a->sketch < b->sketch);
}

static olk_status compare_ids(search *work, const olk_source *ours, const olk_source *theirs, bool *same,
                              olk_error *error) {
    *same = ours->tokens == theirs->tokens;
    if (olk_mapping_is_same_file(&ours->file.map, &theirs->file.map))
        return OLK_OK;
    for (int64_t first = 0; first < ours->tokens && *same; first += IDS_AT_ONCE) {
        int64_t count = olk_min_i64(ours->tokens - first, IDS_AT_ONCE);
        if (read_ids(work, ours, first, count, work->ids[0], error) != OLK_OK ||
            read_ids(work, theirs, first, count, work->ids[1], error) != OLK_OK)
            return error->kind;
        *same = memcmp(work->ids[0], work->ids[1], count * sizeof(int32_t)) == 0;
    }
    olk_mapping_release(&ours->file.map);
    olk_mapping_release(&theirs->file.map);
    return OLK_OK;
}

static olk_status look_for(search *work, olk_source *source, olk_error *error) {
    sketched ours;
    olk_status status = sketch(work, source, &ours, error);
    if (status != OLK_OK)
        return status;
    const sketched *match = bsearch(&ours, work->held_out, work->count, sizeof ours, by_sketch);
    if (!match)
        return OLK_OK;
    while (match > work->held_out && match[-1].sketch == ours.sketch)
        match--;
    const sketched *end = work->held_out + work->count;
    for (; match < end && match->sketch == ours.sketch && !source->is_held_out && status == OLK_OK; match++)
        status = compare_ids(work, source, match->source, &source->is_held_out, error);
    return status;
}

static olk_status mark_sources(search *work, olk_corpus *corpus, olk_error *error) {
    for (int i = 0; i < work->count; i++)
        if (sketch(work, &corpus->held_out->sources[i], &work->held_out[i], error) != OLK_OK)
            return error->kind;
    qsort(work->held_out, work->count, sizeof *work->held_out, by_sketch);
    bool any_is_left = false;
    for (int i = 0; i < corpus->source_count; i++) {
        olk_source *source = &corpus->sources[i];
        if (source->tokens < 2)
            continue;
        if (look_for(work, source, error) != OLK_OK)
            return error->kind;
        if (!source->is_held_out)
            any_is_left = true;
    }
    corpus->is_all_held_out = !any_is_left;
    for (int i = 0; i < corpus->source_count && !any_is_left; i++)
        corpus->sources[i].is_held_out = false;
    return OLK_OK;
}

olk_status olk_corpus_hold_out(olk_corpus *corpus, olk_error *error) {
    if (!corpus->held_out)
        return OLK_OK;
    int count = corpus->held_out->source_count;
    search *work = calloc(1, sizeof *work + count * sizeof *work->held_out);
    if (!work)
        return olk_error_no_host_memory(error);
    work->progress = corpus->options.progress;
    work->count = count;
    olk_status status = mark_sources(work, corpus, error);
    olk_copier_close(&work->copier);
    free(work);
    return status;
}
