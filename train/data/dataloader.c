#include "tools/cli/common/batches.h"

#include <stdlib.h>

#include "tools/cli/command.h"
#include "tools/cli/data/reading.h"
#include "util/values.h"

int64_t batch_largest_share(const olk_job *job, int64_t rows) {
    int ranks = olk_job_ranks(job, OLK_AXIS_DATA);
    return (rows + ranks - 1) / ranks;
}

olk_batch batch_outline(const olk_dataset *data, int64_t rows, int64_t seq_len) {
    olk_batch batch = OLK_BATCH_INIT;
    batch.rows = rows;
    /* Attention is faster with no documents to keep apart. */
    int last = reading_describe(data).packed ? OLK_FIELD_DOCUMENTS : OLK_FIELD_LABELS;
    for (int i = 0; i <= last; i++)
        batch.fields[i] = (olk_field){NULL, OLK_I32, OLK_SHAPE(seq_len), true};
    return batch;
}

olk_status batch_reader_open(batch_reader *reader, olk_job *job, int64_t rows, int64_t micro_rows,
                             int64_t seq_len) {
    int64_t largest_share = batch_largest_share(job, rows);
    int64_t bytes = largest_share * seq_len * (int64_t)sizeof(int32_t);
    olk_job_info info = OLK_JOB_INFO_INIT;
    olk_job_describe(job, &info);
    *reader = (batch_reader){job,
                             rows,
                             micro_rows,
                             seq_len,
                             .largest_share = largest_share,
                             .reads_ahead = info.device == OLK_DEVICE_CUDA};
    bool allocated = true;
    for (int i = 0; i < COUNT_OF(reader->fields); i++)
        allocated &= (reader->fields[i] = malloc(bytes)) != NULL;
    if (allocated)
        return olk_job_status(job);
    olk_error error;
    olk_error_set(&error, OLK_ERROR_OUT_OF_MEMORY,
                  "the host has no room for a batch's ids, %s: lower --batch",
                  format_size(COUNT_OF(reader->fields) * bytes).text);
    return olk_raise(job, &error);
}

void batch_reader_close(batch_reader *reader) {
    for (int i = 0; i < COUNT_OF(reader->fields); i++)
        free(reader->fields[i]);
}

static int64_t rows_from(const batch_reader *reader, int64_t first, int64_t end) {
    return end - first < reader->rows ? end - first : reader->rows;
}

static olk_status fill_fields(batch_reader *reader, const olk_dataset *data, int64_t first, int64_t rows,
                              olk_error *error) {
    if (reader->held.data == data && reader->held.first == first && reader->held.rows == rows)
        return OLK_OK;
    reader->held.data = NULL;
    int64_t offset, count;
    olk_job_share(reader->job, rows, &offset, &count);
    /* A row at a time, since each may have to come from a slow disk. */
    for (int64_t i = 0; i < count; i++) {
        int32_t *const *fields = reader->fields;
        int64_t start = i * reader->seq_len;
        if (olk_dataset_read_packed(data, first + offset + i, 1, fields[OLK_FIELD_TOKENS] + start,
                                    fields[OLK_FIELD_LABELS] + start, fields[OLK_FIELD_POSITIONS] + start,
                                    fields[OLK_FIELD_DOCUMENTS] + start, error) != OLK_OK)
            return error->kind;
        olk_report_progress(reader->job);
    }
    reader->held.data = data;
    reader->held.first = first;
    reader->held.rows = rows;
    return OLK_OK;
}

olk_status batch_read(batch_reader *reader, const olk_dataset *data, int64_t first, int64_t end,
                      olk_batch *batch) {
    *batch = batch_outline(data, rows_from(reader, first, end), reader->seq_len);
    reader->largest_share = batch_largest_share(reader->job, batch->rows);
    batch->micro_rows = reader->micro_rows;
    for (int i = 0; i < COUNT_OF(reader->fields); i++)
        batch->fields[i].data = reader->fields[i];
    olk_error error;
    if (fill_fields(reader, data, first, batch->rows, &error) != OLK_OK)
        return olk_raise(reader->job, &error);
    return olk_job_status(reader->job);
}

void batch_read_ahead(batch_reader *reader, const olk_dataset *data, int64_t first, int64_t end) {
    if (!reader->reads_ahead || first >= end)
        return;
    olk_error ignored;
    olk_span_begin(reader->job, "next batch", OLK_PHASE_DATA);
    fill_fields(reader, data, first, rows_from(reader, first, end), &ignored);
    olk_span_end(reader->job);
}

bool batch_halve_micro_rows(batch_reader *reader) {
    int64_t in_use = reader->micro_rows < reader->largest_share ? reader->micro_rows : reader->largest_share;
    if (in_use <= 1)
        return false;
    reader->micro_rows = (in_use + 1) / 2;
    return true;
}

olk_status batch_add_loss(batch_reader *reader, olk_model *model, const olk_dataset *data, int64_t first,
                          int64_t end, double *sum, double *count) {
    olk_batch batch;
    double its_sum = 0, its_count = 0;
    batch_read(reader, data, first, end, &batch);
    olk_status status = olk_evaluate(model, &batch, &its_sum, &its_count);
    *sum += its_sum;
    *count += its_count;
    return status;
}
