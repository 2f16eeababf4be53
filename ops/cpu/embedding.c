/* The cpu kernels for the embedding lookup and its gradient. */
#include "ops/cpu/floats.h"
#include "ops/kernels/indexing.h"

static void look_up_rows(const void *context, olk_share share) {
    const olk_embedding_args *args = context;
    int64_t row_bytes = args->hidden_size * (int64_t)olk_dtype_size(args->dtype);
    for (int64_t i = share.first; i < share.end; i++) {
        int64_t entry = olk_index_among(args->ids[i], args->first_id, args->entries);
        if (entry < 0)
            memset((char *)args->out + i * row_bytes, 0, row_bytes);
        else
            memcpy((char *)args->out + i * row_bytes, (const char *)args->table + entry * row_bytes,
                   row_bytes);
    }
}

olk_result ISA(embedding)(olk_device *device, const olk_embedding_args *args, void *scratch) {
    olk_work_run(device, (olk_work){args->count, args->hidden_size, 0}, look_up_rows, args, scratch);
    return OLK_DONE;
}

/* Each worker takes a range of columns, so that the gradients of a repeated id add up in a fixed order with
 * no atomics. */
static void scatter_columns(const void *context, olk_share share) {
    const olk_embedding_backward_args *args = context;
    float buffer[SPAN];
    for (int64_t i = 0; i < args->count; i++) {
        int64_t index = olk_embedding_gradient_row(args, i);
        if (index < 0)
            continue;
        float *entry = args->d_table + index * args->hidden_size;
        for (int64_t column = share.first; column < share.end; column += SPAN) {
            int64_t span = olk_min_i64(SPAN, share.end - column);
            add_floats(entry + column, entry + column,
                       input_floats(buffer, args->dtype, args->d_out, i * args->hidden_size + column, span),
                       span);
        }
    }
}

olk_result ISA(embedding_backward)(olk_device *device, const olk_embedding_backward_args *args,
                                   void *scratch) {
    olk_work_run(device, (olk_work){args->hidden_size, args->count, 0}, scatter_columns, args, scratch);
    return OLK_DONE;
}
