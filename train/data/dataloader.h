/* A dataset's rows as batches for a language model, and the loss over them. */
#ifndef OLK_TOOLS_CLI_COMMON_BATCHES_H
#define OLK_TOOLS_CLI_COMMON_BATCHES_H

#include "oarlock.h"

/* Host memory for this rank's share of one batch, which ranks of one data index all read. */
typedef struct batch_reader {
    olk_job *job;
    int64_t rows; /* in a full batch, over all ranks */
    int64_t micro_rows;
    int64_t seq_len;
    int32_t *fields[OLK_FIELD_DOCUMENTS + 1];
    int64_t largest_share; /* the most rows that a rank had of the batch read last */
    bool reads_ahead;      /* the device works while the host reads */
    struct {
        const olk_dataset *data; /* NULL if the fields hold nothing whole */
        int64_t first, rows;
    } held;
} batch_reader;

/* The most of a batch's `rows` that one rank has. Local. */
int64_t batch_largest_share(const olk_job *job, int64_t rows);

/* A batch of the data, which may be NULL for plain text, with its fields but none of their values. */
olk_batch batch_outline(const olk_dataset *data, int64_t rows, int64_t seq_len);

/* Those that return a status return the job's, and make their failure the job's. */

/* The caller closes the reader whatever the result. Local. */
olk_status batch_reader_open(batch_reader *reader, olk_job *job, int64_t rows, int64_t micro_rows,
                             int64_t seq_len);
void batch_reader_close(batch_reader *reader);

/* The batch that starts at row `first`: a full one, unless row `end` comes sooner. It is valid until the next
 * read. Local. */
olk_status batch_read(batch_reader *reader, const olk_dataset *data, int64_t first, int64_t end,
                      olk_batch *batch);

/* Reads what the next batch_read will ask for, if the host would otherwise only wait for the device. The
 * batch before is then invalid. A failure is left for that read to meet. Local. */
void batch_read_ahead(batch_reader *reader, const olk_dataset *data, int64_t first, int64_t end);

/* Halves the rows that a rank computed at once in the batch read last, or returns false if that was one.
 * Local. */
bool batch_halve_micro_rows(batch_reader *reader);

/* Adds to a loss's sum and count those of the batch that starts at row `first`. It succeeds on every rank or
 * on none. Collective. */
olk_status batch_add_loss(batch_reader *reader, olk_model *model, const olk_dataset *data, int64_t first,
                          int64_t end, double *sum, double *count);

#endif
