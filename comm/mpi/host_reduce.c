/* Reduces arrays of any dtype on the host, one tile at a time. */
#include "comm/mpi/host_reduce.h"

#include "runtime/core/arithmetic.h"
#include "runtime/tensor/scalar.h"

#define TILE 1024
#define AS_IS(value) (value)

/* Integers add as `sum_type`, which is unsigned, so that overflow is defined. */
#define DEFINE_REDUCE(name, stored, wide, sum_type, load, store)                                             \
    static void name(void *out, const void *const *parts, int part_count, int64_t first, int count,          \
                     olk_reduction reduction) {                                                              \
        wide tile[TILE];                                                                                     \
        for (int i = 0; i < count; i++)                                                                      \
            tile[i] = load(((const stored *)parts[0])[first + i]);                                           \
        for (int p = 1; p < part_count; p++) {                                                               \
            const stored *part = (const stored *)parts[p] + first;                                           \
            for (int i = 0; reduction == OLK_SUM && i < count; i++)                                          \
                tile[i] = (wide)((sum_type)tile[i] + (sum_type)load(part[i]));                               \
            for (int i = 0; reduction != OLK_SUM && i < count; i++) {                                        \
                wide value = load(part[i]);                                                                  \
                if (isnan((double)value) || (reduction == OLK_MAX ? value > tile[i] : value < tile[i]))      \
                    tile[i] = value;                                                                         \
            }                                                                                                \
        }                                                                                                    \
        for (int i = 0; i < count; i++)                                                                      \
            ((stored *)out)[first + i] = store(tile[i]);                                                     \
    }

DEFINE_REDUCE(reduce_f32, float, float, float, AS_IS, AS_IS)
DEFINE_REDUCE(reduce_bf16, uint16_t, float, float, olk_from_bf16, olk_to_bf16)
DEFINE_REDUCE(reduce_f16, uint16_t, float, float, olk_from_f16, olk_to_f16)
DEFINE_REDUCE(reduce_f64, double, double, double, AS_IS, AS_IS)
DEFINE_REDUCE(reduce_i8, int8_t, int8_t, uint8_t, AS_IS, AS_IS)
DEFINE_REDUCE(reduce_u8, uint8_t, uint8_t, uint8_t, AS_IS, AS_IS)
DEFINE_REDUCE(reduce_i32, int32_t, int32_t, uint32_t, AS_IS, AS_IS)
DEFINE_REDUCE(reduce_i64, int64_t, int64_t, uint64_t, AS_IS, AS_IS)

void olk_reduce_parts(void *out, const void *const *parts, int part_count, int64_t count, olk_dtype dtype,
                      olk_reduction reduction) {
    static void (*const reducers[])(void *, const void *const *, int, int64_t, int, olk_reduction) = {
        [OLK_F32] = reduce_f32, [OLK_BF16] = reduce_bf16, [OLK_F16] = reduce_f16, [OLK_F64] = reduce_f64,
        [OLK_I8] = reduce_i8,   [OLK_U8] = reduce_u8,     [OLK_I32] = reduce_i32, [OLK_I64] = reduce_i64,
    };
    for (int64_t first = 0; first < count; first += TILE)
        reducers[dtype](out, parts, part_count, first, (int)olk_min_i64(count - first, TILE), reduction);
}
