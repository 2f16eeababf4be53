/* The cpu kernel for elementwise functions. Operands that are strided, broadcast or not f32 are gathered into
 * buffers one span at a time. Each function then needs only one loop, over plain floats. */
#include "ops/cpu/floats.h"
#include "ops/kernels/maths_scalar.h"

#define LIBM_COST 8

static void gather_run(float *buffer, const olk_map_operand *operand, int64_t at, int64_t step,
                       int64_t count) {
    if (step == 1 && olk_is_arithmetic(operand->dtype)) {
        load_floats(buffer, operand->dtype, operand->data, at, count);
    } else if (step == 0) {
        float repeated = (float)olk_load_real(operand->data, operand->dtype, at);
        for (int64_t i = 0; i < count; i++)
            buffer[i] = repeated;
    } else if (step == 1 && operand->dtype == OLK_U8) {
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            buffer[i] = ((const uint8_t *)operand->data)[at + i];
    } else if (operand->dtype == OLK_F32) {
        for (int64_t i = 0; i < count; i++)
            buffer[i] = ((const float *)operand->data)[at + i * step];
    } else {
        for (int64_t i = 0; i < count; i++)
            buffer[i] = (float)olk_load_real(operand->data, operand->dtype, at + i * step);
    }
}

/* Returns an operand's values for out[first] onward: in place if they are contiguous f32, and otherwise in
 * `buffer`. */
static const float *gather(float *buffer, const olk_map_args *args, const olk_map_operand *operand,
                           int64_t first, int64_t count) {
    int last = args->dims - 1;
    int64_t position[OLK_MAX_DIMS], at = 0;
    for (int dim = last; dim >= 0; dim--) {
        position[dim] = dim > 0 ? first % args->size[dim] : first;
        first = dim > 0 ? first / args->size[dim] : 0;
        at += position[dim] * operand->stride[dim];
    }
    if (operand->dtype == OLK_F32 && operand->stride[last] == 1 && position[last] + count <= args->size[last])
        return (const float *)operand->data + at;
    for (int64_t done = 0; done < count;) {
        int64_t run = olk_min_i64(count - done, args->size[last] - position[last]);
        gather_run(buffer + done, operand, at, operand->stride[last], run);
        done += run;
        position[last] += run;
        at += run * operand->stride[last];
        for (int dim = last; dim > 0 && position[dim] == args->size[dim]; dim--) {
            at += operand->stride[dim - 1] - position[dim] * operand->stride[dim];
            position[dim] = 0;
            position[dim - 1]++;
        }
    }
    return buffer;
}

#define READ_OPERANDS(i) __attribute__((unused)) const float x = xs[i], y = ys[i], z = zs[i]

#define FAST_LOOP(name, value)                                                                               \
    case OLK_MAP_##name:                                                                                     \
        _Pragma("omp simd") for (int i = 0; i < count; i++) {                                                \
            READ_OPERANDS(i);                                                                                \
            out[i] = (value);                                                                                \
        }                                                                                                    \
        break;

static void apply_fast(const olk_map_args *args, float *out, const float *xs, const float *ys,
                       const float *zs, int count) {
    const float first = args->first, second = args->second;
    const bool fast = true;
    switch (args->function) {
        // NOLINTBEGIN(bugprone-branch-clone): it does not look inside OpenMP loops.
        OLK_PLAIN_MAPS(FAST_LOOP)
        OLK_LIBM_MAPS(FAST_LOOP)
        // NOLINTEND(bugprone-branch-clone)
    default:
        break;
    }
}

#define LIBM_CASE(name, value)                                                                               \
    case OLK_MAP_##name:                                                                                     \
        out[i] = (value);                                                                                    \
        break;

/* The fast forms return NaN for arguments that they cannot handle, and libm computes those elements again. */
static void redo_nans(int function, float *out, const float *xs, const float *ys, const float *zs,
                      int count) {
    const bool fast = false;
    int nans = 0;
#pragma omp simd reduction(+ : nans)
    for (int i = 0; i < count; i++)
        nans += out[i] != out[i];
    for (int i = 0; nans > 0 && i < count; i++) {
        if (out[i] == out[i])
            continue;
        READ_OPERANDS(i);
        switch (function) {
            OLK_LIBM_MAPS(LIBM_CASE)
        default:
            break;
        }
    }
}

static bool uses_libm(const olk_map_args *args) {
    return args->function >= OLK_MAP_EXP;
}

static void map_floats(const void *context, olk_share share) {
    const olk_map_args *args = context;
    float buffers[OLK_MAP_OPERANDS][SPAN], results[SPAN];
    for (int64_t at = share.first; at < share.end; at += SPAN) {
        int span = (int)olk_min_i64(SPAN, share.end - at);
        const float *in[OLK_MAP_OPERANDS];
        for (int i = 0; i < OLK_MAP_OPERANDS; i++)
            in[i] = i == 0 || args->operands[i].data ? gather(buffers[i], args, &args->operands[i], at, span)
                                                     : in[0];
        float *out = output_floats(results, args->dtype, args->out, at);
        apply_fast(args, out, in[0], in[1], in[2], span);
        if (uses_libm(args))
            redo_nans(args->function, out, in[0], in[1], in[2], span);
        if (args->dtype != OLK_U8) {
            store_floats(args->dtype, args->out, at, out, span);
            continue;
        }
        uint8_t *truths = (uint8_t *)args->out + at;
#pragma omp simd
        for (int i = 0; i < span; i++)
            truths[i] = out[i] != 0;
    }
}

static void map_exactly(const void *context, olk_share share) {
    for (int64_t i = share.first; i < share.end; i++)
        olk_map_exactly(context, i);
}

olk_result ISA(map)(olk_device *device, const olk_map_args *args, void *scratch) {
    bool exact = olk_map_is_exact(args);
    olk_work work = {args->count, exact || uses_libm(args) ? LIBM_COST : 1, 0};
    if (exact)
        olk_work_run(device, work, map_exactly, args, scratch);
    else
        olk_work_run(device, work, map_floats, args, scratch);
    return OLK_DONE;
}
