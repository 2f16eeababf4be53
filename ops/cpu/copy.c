/* The cpu kernel for strided copies and casts. */
#include "ops/cpu/floats.h"
#include "ops/kernels/maths_scalar.h"

static void copy_dense_floats(const olk_copy_args *args, int64_t to, int64_t from, int64_t count) {
    float source_buffer[SPAN], target_buffer[SPAN];
    for (int64_t done = 0; done < count; done += SPAN) {
        int64_t span = olk_min_i64(SPAN, count - done);
        const float *values = input_floats(source_buffer, args->from_dtype, args->from, from + done, span);
        if (args->accumulate) {
            const float *before = input_floats(target_buffer, args->to_dtype, args->to, to + done, span);
            float *sums = output_floats(target_buffer, args->to_dtype, args->to, to + done);
            add_floats(sums, before, values, span);
            values = sums;
        }
        store_floats(args->to_dtype, args->to, to + done, values, span);
    }
}

/* This is inlined with a constant `size`, so that each memcpy is one move. */
INLINE void move_elements(char *to, int64_t to_step, const char *from, int64_t from_step, int64_t count,
                          int64_t size) {
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * to_step * size, from + i * from_step * size, size);
}

/* Copies `count` elements along the last dimension. */
static void copy_run(const olk_copy_args *args, int64_t to, int64_t from, int64_t count) {
    int64_t to_step = args->to_stride[args->dims - 1], from_step = args->from_stride[args->dims - 1];
    bool dense = to_step == 1 && from_step == 1;
    if (args->to_dtype == args->from_dtype && !args->accumulate) {
        int64_t size = (int64_t)olk_dtype_size(args->to_dtype);
        char *target = (char *)args->to + to * size;
        const char *source = (const char *)args->from + from * size;
        if (dense)
            memcpy(target, source, count * size);
        else if (size == 4)
            move_elements(target, to_step, source, from_step, count, 4);
        else if (size == 2)
            move_elements(target, to_step, source, from_step, count, 2);
        else
            move_elements(target, to_step, source, from_step, count, size);
    } else if (dense && olk_is_arithmetic(args->to_dtype) && olk_is_arithmetic(args->from_dtype)) {
        copy_dense_floats(args, to, from, count);
    } else if (args->accumulate) {
        for (int64_t i = 0; i < count; i++, to += to_step, from += from_step)
            olk_store_real(args->to, args->to_dtype, to,
                           olk_load_real(args->to, args->to_dtype, to) +
                               olk_load_real(args->from, args->from_dtype, from));
    } else {
        for (int64_t i = 0; i < count; i++, to += to_step, from += from_step)
            olk_convert(args->to, args->to_dtype, to, args->from, args->from_dtype, from);
    }
}

static void copy_elements(const void *context, olk_share share) {
    const olk_copy_args *args = context;
    int64_t row_length = args->size[args->dims - 1];
    for (int64_t element = share.first; element < share.end;) {
        int64_t to = 0, from = 0, rest = element;
        for (int dim = args->dims - 1; dim >= 0; dim--) {
            to += rest % args->size[dim] * args->to_stride[dim];
            from += rest % args->size[dim] * args->from_stride[dim];
            rest /= args->size[dim];
        }
        int64_t count = olk_min_i64(row_length - element % row_length, share.end - element);
        copy_run(args, to, from, count);
        element += count;
    }
}

olk_result ISA(copy)(olk_device *device, const olk_copy_args *args, void *scratch) {
    int64_t count = 1;
    for (int dim = 0; dim < args->dims; dim++)
        count *= args->size[dim];
    olk_work_run(device, (olk_work){count, 1, 0}, copy_elements, args, scratch);
    return OLK_DONE;
}
