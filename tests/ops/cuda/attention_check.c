/* Runs attention on cuda and on cpu with the same inputs, and compares the results. */
#include "tests/ops/cuda/attention_check.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime/tensor/scalar.h"

enum {
    ARENA_BYTES = 36 << 20,
    CPU_SCRATCH_BYTES = 32 << 20,
    GARBAGE = 0xff /* as bytes of bf16 or f32, NaN */
};

const char *const array_names[] = {"query", "key", "value", "d_out", "out", "d_query", "d_key", "d_value"};

/* Where an array of [batch, tokens, heads, head_dim] lies in the arena, in elements. */
typedef struct array {
    int64_t start, tokens, heads, batch_stride, token_stride;
} array;

/* One map serves both cuda's arena of bf16 and cpu's of f32. The log-sum-exps and the document ids follow the
 * arrays. */
typedef struct arena_map {
    array arrays[ARRAYS];
    int64_t elements, lse, documents;
} arena_map;

static uint16_t *staged; /* pinned: cuda's arena, on its way in or out */

static char log_name[] = "/tmp/oarlock-attention-XXXXXX";
static int log_file;
static char paths_taken[128];

/* Makes it a slice of an array of queries, keys and values, after the `previous` one if there is any. */
static void join(const problem *p, array *slice, const array *previous) {
    slice->token_stride = (p->heads + 2 * p->kv_heads) * p->head_dim;
    slice->batch_stride = p->keys * slice->token_stride;
    if (previous)
        slice->start = previous->start + previous->heads * p->head_dim;
}

static arena_map map_arena(const problem *p) {
    arena_map map = {.lse = (int64_t)p->batch_size * p->heads * p->queries,
                     .documents = (int64_t)p->batch_size * p->keys};
    for (int a = 0; a < ARRAYS; a++) {
        bool of_keys = a == KEY || a == VALUE || a == D_KEY || a == D_VALUE;
        int padding = a == OUT || a == D_OUT ? 0 : p->padding;
        array *each = &map.arrays[a];
        each->start = map.elements + (a == p->shifted ? p->shift : 0);
        each->tokens = of_keys ? p->keys : p->queries;
        each->heads = of_keys ? p->kv_heads : p->heads;
        each->token_stride = each->heads * p->head_dim + padding;
        each->batch_stride = each->tokens * each->token_stride + 3 * padding;
        if (p->joined && a != OUT && a != D_OUT)
            join(p, each, a == QUERY || a == D_QUERY ? NULL : each - 1);
        map.elements = (each->start + p->batch_size * each->batch_stride + 64) / 8 * 8;
    }
    return map;
}

static size_t arena_bytes(const arena_map *map, olk_dtype dtype) {
    return (size_t)map->elements * olk_dtype_size(dtype) + (size_t)(map->lse + map->documents) * 4;
}

/* The n-th vector of `head_dim` elements. */
static int64_t vector_start(const problem *p, const array *a, int64_t n) {
    int64_t token = n / a->heads;
    return a->start + token / a->tokens * a->batch_stride + token % a->tokens * a->token_stride +
           n % a->heads * p->head_dim;
}

static int64_t vector_count(const problem *p, const array *a) {
    return p->batch_size * a->tokens * a->heads;
}

/* Writes the document ids unless `ids` is NULL, and returns the number of documents in all sequences. */
static int64_t make_ids(const problem *p, int32_t *ids) {
    static const int32_t recurring[] = {INT32_MAX, INT32_MIN, -1};
    uint64_t seed = 1;
    int64_t runs = 0;
    for (int64_t i = 0, left = 0, number = 0; i < (int64_t)p->batch_size * p->keys; i++, left--) {
        runs += left == 0 || i % p->keys == 0;
        if (left == 0) {
            left = 1 + test_random_below(&seed, p->run ? p->run : p->keys);
            number++;
        }
        if (ids)
            ids[i] = p->documents == RECURRING ? recurring[number % 3] : (int32_t)number;
    }
    return runs;
}

static olk_attention_backward_args arguments(const problem *p, const arena_map *map, void *arena,
                                             olk_dtype dtype) {
    char *at[ARRAYS];
    olk_heads heads[ARRAYS];
    for (int a = 0; a < ARRAYS; a++) {
        at[a] = (char *)arena + map->arrays[a].start * (int64_t)olk_dtype_size(dtype);
        heads[a] = (olk_heads){at[a], map->arrays[a].batch_stride, map->arrays[a].token_stride};
    }
    float *lse = (float *)((char *)arena + map->elements * (int64_t)olk_dtype_size(dtype));
    olk_attention_args forward = {.dtype = dtype,
                                  .out = at[OUT],
                                  .lse = lse,
                                  .query = heads[QUERY],
                                  .key = heads[KEY],
                                  .value = heads[VALUE],
                                  .documents = p->documents ? (int32_t *)(lse + map->lse) : NULL,
                                  .batch_size = p->batch_size,
                                  .queries = p->queries,
                                  .keys = p->keys,
                                  .heads = p->heads,
                                  .kv_heads = p->kv_heads,
                                  .head_dim = p->head_dim,
                                  .window = p->window,
                                  .scale = (p->sharpness != 0 ? p->sharpness : 1) / sqrtf((float)p->head_dim),
                                  .document_count = p->documents == PACKED ? make_ids(p, NULL) : 0};
    return (olk_attention_backward_args){forward, heads[D_QUERY], heads[D_KEY], heads[D_VALUE], at[D_OUT]};
}

/* Everything but the inputs is NaN, which exposes a read between them or a result left unwritten. */
static void fill_inputs(const problem *p, const arena_map *map) {
    uint64_t seed = 1;
    memset(staged, GARBAGE, arena_bytes(map, OLK_BF16));
    for (const array *a = map->arrays; a <= &map->arrays[D_OUT]; a++)
        for (int64_t n = 0; n < vector_count(p, a); n++)
            for (int k = 0; k < p->head_dim; k++)
                staged[vector_start(p, a, n) + k] = olk_to_bf16(2 * (float)test_random_real(&seed));
    if (p->documents)
        make_ids(p, (int32_t *)(staged + map->elements) + map->lse);
}

void wait_for_cuda(void) {
    const olk_device_table *table = cuda.table;
    olk_device_event *finished;
    check_done(&cuda, table->event_create(&cuda.device, &finished));
    olk_result result = table->event_record(&cuda.device, finished, OLK_STREAM_COMPUTE);
    check_done(&cuda, result);
    do
        result = table->event_query(&cuda.device, finished);
    while (result == OLK_PENDING);
    table->event_destroy(&cuda.device, finished);
    check_done(&cuda, result);
}

static void run_on_cuda(const problem *p, const arena_map *map) {
    const olk_device_table *table = cuda.table;
    size_t bytes = arena_bytes(map, OLK_BF16);
    assert_true(bytes <= ARENA_BYTES);
    fill_inputs(p, map);
    check_done(&cuda, table->copy_in(&cuda.device, cuda.memory, staged, bytes));
    olk_attention_backward_args args = arguments(p, map, cuda.memory, OLK_BF16);
    RUN(&cuda, attention, &args.forward);
    if (p->between_passes) {
        wait_for_cuda();
        p->between_passes();
    }
    RUN(&cuda, attention_backward, &args);
    check_done(&cuda, table->copy_out(&cuda.device, staged, cuda.memory, bytes));
    wait_for_cuda();
}

/* The probabilities are rounded to bf16, and then the results: each by up to 2^-8, and by under 2^-9 on
 * average. Where terms cancel, the error is still that of the terms, which the array's typical vector stands
 * for. One key too many among 100 moves a vector by a tenth. */
static void compare_vectors(const problem *p, const array *a, const char *name, const float *expected) {
    double all_squares = 0;
    for (int64_t n = 0; n < vector_count(p, a); n++)
        for (int64_t start = vector_start(p, a, n), i = start; i < start + p->head_dim; i++)
            all_squares += (double)expected[i] * expected[i];
    double typical = sqrt(all_squares / (double)vector_count(p, a));
    for (int64_t n = 0; n < vector_count(p, a); n++) {
        double squares = 0, errors = 0;
        for (int64_t start = vector_start(p, a, n), i = start; i < start + p->head_dim; i++) {
            squares += (double)expected[i] * expected[i];
            errors += pow(olk_from_bf16(staged[i]) - expected[i], 2);
        }
        if (!(sqrt(errors) <= 0x1p-7 * (sqrt(squares) + typical / 8)))
            fail_msg("%s, head dim %d: token %d, head %d of %s is off by %g, and %g long", p->name,
                     p->head_dim, (int)(n / a->heads), (int)(n % a->heads), name, sqrt(errors),
                     sqrt(squares));
    }
}

/* cpu starts from all that cuda left, and overwrites one pass's results at a time. */
static void compare_with_cpu(const problem *p, const arena_map *map, float *arena) {
    olk_attention_backward_args args = arguments(p, map, arena, OLK_F32);
    const float *lse = (const float *)(staged + map->elements);
    for (int64_t i = 0; i < map->elements; i++)
        arena[i] = olk_from_bf16(staged[i]);
    memcpy(args.forward.lse, lse, (size_t)(map->lse + map->documents) * 4);
    void *scratch = aligned_alloc(OLK_ALIGNMENT, CPU_SCRATCH_BYTES);
    assert_true(cpu.kernels->attention_backward_scratch(&cpu.device, &args) <= CPU_SCRATCH_BYTES);
    assert_true(cpu.kernels->attention_scratch(&cpu.device, &args.forward) <= CPU_SCRATCH_BYTES);
    check_done(&cpu, cpu.kernels->attention_backward(&cpu.device, &args, scratch));
    check_done(&cpu, cpu.kernels->attention(&cpu.device, &args.forward, scratch));
    free(scratch);
    for (int64_t i = 0; i < map->lse; i++)
        assert_near(lse[i], args.forward.lse[i], 1e-5 * fmaxf(1, fabsf(lse[i])));
    for (int a = OUT; a < ARRAYS; a++)
        compare_vectors(p, &map->arrays[a], array_names[a], arena);
}

static void check_only_results_changed(const problem *p, const arena_map *map, uint16_t *after) {
    memcpy(after, staged, arena_bytes(map, OLK_BF16));
    for (const array *a = &map->arrays[OUT]; a < map->arrays + ARRAYS; a++)
        for (int64_t n = 0; n < vector_count(p, a); n++)
            memset(after + vector_start(p, a, n), GARBAGE, (size_t)p->head_dim * sizeof *after);
    memset(after + map->elements, GARBAGE, (size_t)map->lse * sizeof(float));
    fill_inputs(p, map);
    assert_true(memcmp(after, staged, arena_bytes(map, OLK_BF16)) == 0);
}

void check(problem p) {
    arena_map map = map_arena(&p);
    void *arena = test_malloc(arena_bytes(&map, OLK_F32));
    run_on_cuda(&p, &map);
    compare_with_cpu(&p, &map, arena);
    check_only_results_changed(&p, &map, arena);
    test_free(arena);
}

bool takes_paths(problem p, const char *forward, const char *backward) {
    reopen_kernels();
    check(p);
    if (cuda.device.warning_count > 0) {
        const char *warning = cuda.device.warnings[0];
        if (!strstr(warning, "cuDNN was asked for, but"))
            fail_msg("%s: %s", p.name, warning);
        print_message("%s: %s\n", p.name, warning);
        skip();
    }
    char expected[sizeof paths_taken];
    snprintf(expected, sizeof expected, "forward %s\nbackward %s\n", forward, backward);
    memset(paths_taken, 0, sizeof paths_taken);
    assert_true(pread(log_file, paths_taken, sizeof paths_taken - 1, 0) > 0);
    return strcmp(paths_taken, expected) == 0;
}

void check_paths(problem p, const char *forward, const char *backward) {
    if (!takes_paths(p, forward, backward))
        fail_msg("%s: expected %s and %s, but the passes took\n%s", p.name, forward, backward, paths_taken);
}

void check_head_dims(const problem *problems, int count) {
    for (int i = 0; i < 2 * count; i++) {
        problem p = problems[i / 2];
        p.head_dim = (i % 2 ? 128 : 64) - p.narrower;
        check_paths(p, "mma", "mma");
    }
}

void check_repeats(problem p) {
    arena_map map = map_arena(&p);
    size_t bytes = arena_bytes(&map, OLK_BF16);
    void *first = test_malloc(bytes);
    run_on_cuda(&p, &map);
    memcpy(first, staged, bytes);
    run_on_cuda(&p, &map);
    assert_true(memcmp(first, staged, bytes) == 0);
    test_free(first);
}

int set_up(void **state) {
    log_file = mkstemp(log_name);
    assert_true(log_file >= 0);
    setenv("OARLOCK_ATTENTION_LOG", log_name, 1);
    open_twins(state);
    check_done(&cuda, cuda.table->allocate_pinned(&cuda.device, ARENA_BYTES, (void **)&staged));
    return 0;
}

void use_path(const char *name) {
    setenv("OARLOCK_ATTENTION", name, 1);
}

olk_result start_forward(problem p) {
    arena_map map = map_arena(&p);
    olk_attention_args args = arguments(&p, &map, cuda.memory, OLK_BF16).forward;
    return cuda.kernels->attention(&cuda.device, &args,
                                   scratch_of(&cuda, cuda.kernels->attention_scratch(&cuda.device, &args)));
}

olk_result start_backward(problem p) {
    arena_map map = map_arena(&p);
    olk_attention_backward_args args = arguments(&p, &map, cuda.memory, OLK_BF16);
    return cuda.kernels->attention_backward(
        &cuda.device, &args,
        scratch_of(&cuda, cuda.kernels->attention_backward_scratch(&cuda.device, &args)));
}

void reopen_kernels(void) {
    wait_for_cuda();
    cuda.kernels->close(&cuda.device);
    cuda.device.warning_count = 0;
    assert_int_equal(ftruncate(log_file, 0), 0);
    check_done(&cuda, cuda.kernels->open(&cuda.device));
}

void simulate_gpu(const char *name) {
    wait_for_cuda();
    cuda.table->release_pinned(&cuda.device, staged);
    close_twins(NULL);
    setenv("OARLOCK_SIM_GPU", name, 1);
    open_twins(NULL);
    check_done(&cuda, cuda.table->allocate_pinned(&cuda.device, ARENA_BYTES, (void **)&staged));
}

void skip_without_cudnn(void) {
    use_path("cudnn");
    olk_result result = start_forward((problem){"any", SIZES(1, 128, 128, 1, 1), .head_dim = 32});
    const char *why = cuda.device.error.text;
    if (result == OLK_FAILED && (strstr(why, "cannot load cuDNN") || strstr(why, "built without cuDNN"))) {
        print_message("%s\n", why);
        skip();
    }
    check_done(&cuda, result);
    reopen_kernels();
}

int tear_down(void **state) {
    close(log_file);
    unlink(log_name);
    cuda.table->release_pinned(&cuda.device, staged);
    return close_twins(state);
}
