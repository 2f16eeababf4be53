/* Table lookups and their gradient. */
#include "ops/cpu/floats.h"

static void look_up_rows(const void *context, olk_share share) {
    const olk_embedding_args *args = context;
    int64_t row_bytes = args->width * (int64_t)olk_dtype_size(args->dtype);
    for (int64_t i = share.first; i < share.end; i++)
        memcpy((char *)args->out + i * row_bytes, (const char *)args->table + args->ids[i] * row_bytes,
               row_bytes);
}

olk_result ISA(embedding)(olk_device *device, const olk_embedding_args *args, void *scratch) {
    olk_work_run(device, (olk_work){args->count, args->width, 0}, look_up_rows, args, scratch);
    return OLK_DONE;
}

/* Workers share out the columns, so that repeated ids add up in order. */
static void scatter_columns(const void *context, olk_share share) {
    const olk_embedding_backward_args *args = context;
    float buffer[SPAN];
    for (int64_t i = 0; i < args->count; i++) {
        if (args->ids[i] == args->padding_id)
            continue;
        float *entry = args->d_table + args->ids[i] * args->width;
        for (int64_t column = share.first; column < share.end; column += SPAN) {
            int64_t span = olk_least(SPAN, share.end - column);
            add_floats(entry + column, entry + column,
                       input_floats(buffer, args->dtype, args->d_out, i * args->width + column, span), span);
        }
    }
}

olk_result ISA(embedding_backward)(olk_device *device, const olk_embedding_backward_args *args,
                                   void *scratch) {
    olk_work_run(device, (olk_work){args->width, args->count, 0}, scatter_columns, args, scratch);
    return OLK_DONE;
}
