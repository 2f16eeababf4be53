/* Counts the runs of equal ids in a matrix on the host. See id_runs.h for why. */
#include "ops/nn/id_runs.h"

#include "runtime/tensor/scalar.h"

/* Returns the number of runs, or 0 if an id may recur. An id is certainly new if it is outside the range of
 * the row's earlier ids. That holds for ids that rise or fall, and for a lower id that marks padding. Because
 * tokens and labels fail the test within a few elements, they cost almost nothing. */
static int64_t runs_in_row(const void *data, olk_dtype dtype, int64_t first, int64_t end) {
    int64_t previous = olk_load_integer(data, dtype, first), lowest = previous, highest = previous, runs = 1;
    for (int64_t i = first + 1; i < end; i++) {
        int64_t id = olk_load_integer(data, dtype, i);
        if (id == previous)
            continue;
        if (id < lowest)
            lowest = id;
        else if (id > highest)
            highest = id;
        else
            return 0;
        previous = id;
        runs++;
    }
    return runs;
}

void olk_note_id_runs(const olk_value *value, const void *data) {
    if (!data || value->shape.dims != 2 || value->shape.size[1] == 0)
        return;
    struct olk_id_runs runs = {value->shape.size[0], value->shape.size[1], 0};
    for (int64_t row = 0; row < runs.rows; row++) {
        int64_t count = runs_in_row(data, value->dtype, row * runs.row_length, (row + 1) * runs.row_length);
        if (count == 0)
            return;
        runs.count += count;
    }
    value->storage->contents.ids.runs = runs;
}

void olk_take_id_runs(const olk_value *copy, const olk_value *source) {
    const olk_storage *from = source->storage;
    bool fits = copy->dtype == OLK_I64 || (copy->dtype == OLK_I32 && from->contents.ids.lowest >= INT32_MIN &&
                                           from->contents.ids.highest <= INT32_MAX);
    if (fits && olk_count_id_runs(source) > 0)
        copy->storage->contents.ids.runs = from->contents.ids.runs;
}

int64_t olk_count_id_runs(const olk_value *ids) {
    if (!ids->storage || !ids->storage->contents.ids.known)
        return 0;
    const struct olk_id_runs *runs = &ids->storage->contents.ids.runs;
    bool is_entire_upload = ids->offset == 0 && olk_value_is_dense(ids) && ids->shape.dims == 2 &&
                            ids->shape.size[0] == runs->rows && ids->shape.size[1] == runs->row_length;
    return is_entire_upload ? runs->count : 0;
}
