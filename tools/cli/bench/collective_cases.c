#include "tools/cli/bench/collective_cases.h"

#include "runtime/core/arithmetic.h"

/* Values repeat, so that the sums over all ranks are few. As a prime, the period divides no usual offset. */
#define PERIOD 4099
/* bf16 holds every whole number up to the product of these. */
#define MOST_TERMS 32
#define LARGEST_VALUE 8
#define PART_ALIGNMENT 16

collective_case case_within(collective kind, int64_t bytes, olk_dtype dtype, int rank, int ranks) {
    int64_t element = (int64_t)olk_dtype_size(dtype);
    bool in_parts = kind == ALL_GATHER || kind == REDUCE_SCATTER || kind == ALL_TO_ALL;
    int64_t count = in_parts ? bytes / ranks / PART_ALIGNMENT * PART_ALIGNMENT / element : bytes / element;
    int64_t total = in_parts ? count * ranks : count;
    return (collective_case){kind,
                             rank,
                             ranks,
                             count,
                             .inputs = kind == ALL_GATHER ? count : total,
                             .outputs = kind == REDUCE_SCATTER ? count : total,
                             .bytes = total * element};
}

bool case_sums(const collective_case *shape) {
    return shape->kind == ALL_REDUCE || shape->kind == REDUCE_SCATTER;
}

double case_bus_factor(const collective_case *shape) {
    if (shape->kind == BROADCAST || shape->kind == SEND_RECEIVE)
        return 1;
    return (shape->kind == ALL_REDUCE ? 2.0 : 1.0) * (shape->ranks - 1) / shape->ranks;
}

/* In a sum over many ranks, only a few contribute to each element, so that the sum stays exact. */
static int value_of(const collective_case *shape, int seed, int rank, int64_t index) {
    uint64_t place = (uint64_t)(index % PERIOD), stride = olk_divide_up(shape->ranks, MOST_TERMS);
    if (case_sums(shape) && (rank + place) % stride != 0)
        return 0;
    uint64_t mixed = (place + PERIOD * (rank + ((uint64_t)seed << 32))) * 0x9e3779b97f4a7c15;
    mixed = (mixed ^ mixed >> 32) * 0x9e3779b97f4a7c15;
    return 1 + (int)(mixed >> 40) % LARGEST_VALUE;
}

void case_fill(const collective_case *shape, int seed, int8_t *inputs) {
    for (int64_t i = 0; i < shape->inputs; i++)
        inputs[i] = (int8_t)(i < PERIOD ? value_of(shape, seed, shape->rank, i) : inputs[i - PERIOD]);
}

/* For an element among the first period of one part of the result. */
static int expected_at(const collective_case *shape, int seed, int part, int64_t index) {
    bool scatters = shape->kind == REDUCE_SCATTER || shape->kind == ALL_TO_ALL;
    int64_t source = index + (scatters ? shape->rank * shape->count : 0);
    if (!case_sums(shape)) {
        int previous = (shape->rank + shape->ranks - 1) % shape->ranks;
        return value_of(shape, seed, shape->kind == SEND_RECEIVE ? previous : part, source);
    }
    int sum = 0;
    for (int rank = 0; rank < shape->ranks; rank++)
        sum += value_of(shape, seed, rank, source);
    return sum;
}

int64_t case_count_wrong(const collective_case *shape, int seed, const float *outputs) {
    int64_t wrong = 0;
    float expected[PERIOD];
    for (int part = 0; part * shape->count < shape->outputs; part++)
        for (int64_t i = 0; i < shape->count; i++) {
            if (i < PERIOD)
                expected[i] = (float)expected_at(shape, seed, part, i);
            wrong += outputs[part * shape->count + i] != expected[i % PERIOD];
        }
    return wrong;
}
