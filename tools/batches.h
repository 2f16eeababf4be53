/* A dataset's rows as batches for a language model, and the loss over them. */
#ifndef OLK_TOOLS_BATCHES_H
#define OLK_TOOLS_BATCHES_H

#include "oarlock.h"

/* Host memory for this rank's share of one batch. */
typedef struct batch_reader {
    olk_job *job;
    int64_t rows; /* in a full batch, over all ranks */
    int64_t micro_rows;
    int64_t seq_len;
    int32_t *tokens;
    int32_t *labels;
} batch_reader;

/* All of these return the job's status, and make their failure the job's. */

/* The caller closes the reader whatever the result. Local. */
olk_status batch_reader_open(batch_reader *reader, olk_job *job, int64_t rows, int64_t micro_rows,
                             int64_t seq_len);
void batch_reader_close(batch_reader *reader);

/* The batch that starts at row `first`: a full one, unless row `end` comes sooner. It is valid until the next
 * read. Local. */
olk_status batch_read(batch_reader *reader, const olk_dataset *data, int64_t first, int64_t end,
                      olk_batch *batch);

/* The mean loss over the first `rows` rows, each counted once. Collective. */
olk_status batch_mean_loss(batch_reader *reader, olk_model *model, const olk_dataset *data, int64_t rows,
                           double *loss);

#endif
