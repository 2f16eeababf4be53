#include "tools/batches.h"

#include <math.h>
#include <stdlib.h>

#include "tools/values.h"

olk_status batch_reader_open(batch_reader *reader, olk_job *job, int64_t rows, int64_t micro_rows,
                             int64_t seq_len) {
    int ranks = olk_job_ranks(job, OLK_AXIS_DATA);
    int64_t largest_share = (rows + ranks - 1) / ranks;
    int64_t bytes = largest_share * seq_len * (int64_t)sizeof(int32_t);
    *reader = (batch_reader){job, rows, micro_rows, seq_len, malloc(bytes), malloc(bytes)};
    if (reader->tokens && reader->labels)
        return olk_job_status(job);
    olk_error error;
    olk_error_set(&error, OLK_ERROR_OUT_OF_MEMORY,
                  "the host has no room for a batch's ids, %s: lower --batch", format_size(2 * bytes).text);
    return olk_raise(job, &error);
}

void batch_reader_close(batch_reader *reader) {
    free(reader->tokens);
    free(reader->labels);
}

olk_status batch_read(batch_reader *reader, const olk_dataset *data, int64_t first, int64_t end,
                      olk_batch *batch) {
    *batch = (olk_batch)OLK_BATCH_INIT;
    batch->rows = end - first < reader->rows ? end - first : reader->rows;
    batch->micro_rows = reader->micro_rows;
    olk_shape row = OLK_SHAPE(reader->seq_len);
    batch->fields[OLK_FIELD_TOKENS] = (olk_field){reader->tokens, OLK_I32, row, true};
    batch->fields[OLK_FIELD_LABELS] = (olk_field){reader->labels, OLK_I32, row, true};

    int64_t offset, count;
    olk_job_share(reader->job, batch->rows, &offset, &count);
    olk_error error;
    if (olk_dataset_read(data, first + offset, count, reader->tokens, reader->labels, &error) != OLK_OK)
        return olk_raise(reader->job, &error);
    return olk_job_status(reader->job);
}

olk_status batch_mean_loss(batch_reader *reader, olk_model *model, const olk_dataset *data, int64_t rows,
                           double *loss) {
    double total = 0, targets = 0;
    for (int64_t first = 0; first < rows; first += reader->rows) {
        olk_batch batch;
        double sum, count;
        if (batch_read(reader, data, first, rows, &batch) != OLK_OK ||
            olk_evaluate(model, &batch, &sum, &count) != OLK_OK)
            break;
        total += sum;
        targets += count;
    }
    *loss = targets > 0 ? total / targets : NAN;
    return olk_job_status(reader->job);
}
