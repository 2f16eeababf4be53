/* The self-test of a fast attention path against the plain path. It makes its own inputs, because a model's
 * may be zero or NaN, or may cancel so closely that rounding looks like a fault. */
#include <algorithm>
#include <sched.h>

#include "ops/cuda/grid.cuh"
/* This comes after the device language, which the simulator must define before CUDA's headers do. */
#include "ops/cuda/attention_paths.h"

namespace {

constexpr int GARBAGE = 0xff;        /* as bytes of bf16 or f32, NaN */
constexpr int INPUT_SPACING = 8;     /* the four inputs are views of one array, this many elements apart */
constexpr int RECURRING_TOKENS = 53; /* so that documents end inside tiles */
constexpr int MAX_RESULTS = 3;

/* The names of the forward pass's results, and of the backward pass's. */
constexpr const char *RESULT_NAMES[2][MAX_RESULTS] = {
    {"the output", "the log-sum-exp"},
    {"the query's gradient", "the key's gradient", "the value's gradient"}};

/* How far a head's vector may be from the plain path's: a fraction of its norm, plus an amount for each
 * element. */
struct tolerance {
    float relative, absolute;
};

/* Rounding to bf16 moves a vector by about 2^-8 of its norm, and a wrong tile moves it by a large part of its
 * norm. */
constexpr tolerance OF_VECTORS = {0x1p-5f, 0x1p-12f}, OF_LSE = {0, 0x1p-8f};

/* One result of [batch_size, tokens, heads, head_dim], as each of the two paths wrote it. */
struct result {
    olk_dtype dtype;
    int64_t batch_size, tokens, heads, head_dim;
    olk_heads plain, fast;

    __host__ __device__ int64_t vectors() const {
        return batch_size * tokens * heads;
    }
    __host__ __device__ int64_t start_of(int64_t vector, olk_heads side) const {
        int64_t token = vector / heads;
        return token / tokens * side.batch_stride + token % tokens * side.token_stride +
               vector % heads * head_dim;
    }
    size_t bytes(olk_heads side) const {
        return (size_t)(start_of(vectors() - 1, side) + head_dim) * olk_cuda_element_bytes(dtype);
    }
};

/* Device memory that starts as garbage, and is freed when the self-test ends. */
class test_memory {
  public:
    explicit test_memory(olk_device *owner) : device(owner) {}
    test_memory(const test_memory &) = delete;
    ~test_memory() {
        while (count > 0)
            cudaFree(held[--count]);
        if (verdicts)
            cudaFreeHost(verdicts);
    }

    olk_result fill_with_garbage(void *memory, size_t bytes) const {
        return OLK_CUDA_CALL(device, OLK_STAGE_LAUNCH, cudaMemsetAsync, memory, GARBAGE, bytes,
                             olk_cuda_stream(device, OLK_STREAM_COMPUTE));
    }

    template <class T>
    olk_result take(T *&memory, size_t bytes) {
        OLK_CUDA_TRY(OLK_CUDA_CALL(device, OLK_STAGE_ALLOCATE, cudaMalloc, &held[count], bytes));
        memory = static_cast<T *>(held[count++]);
        return fill_with_garbage(memory, bytes);
    }

    void *verdicts = nullptr; /* pinned */

  private:
    olk_device *device;
    void *held[6 + 2 * MAX_RESULTS];
    int count = 0;
};

} // namespace

/* Each sequence gets nearly the same number of documents, whose lengths grow steeply from one token. If the
 * count is unknown, two ids alternate. */
static __device__ int32_t document_of(const olk_attention_args &args, int64_t sequence, int64_t token) {
    if (args.document_count == 0)
        return (int32_t)(token / RECURRING_TOKENS % 2);
    int64_t last = (args.document_count + sequence) / args.batch_size - 1, spare = args.keys - last - 1,
            id = 0;
    while (id < last && id + 1 + spare * id / last * id / last * id / last <= token)
        id++;
    return (int32_t)id;
}

static __global__ void make_inputs_kernel(uint16_t *numbers, int64_t count, int32_t *documents,
                                          olk_attention_args args) {
    for (int64_t i = thread_index(); i < count; i += thread_count())
        numbers[i] = olk_to_bf16(olk_normal(1, (uint64_t)i));
    for (int64_t i = thread_index(); i < args.batch_size * args.keys; i += thread_count())
        documents[i] = document_of(args, i / args.keys, i % args.keys);
}

static __device__ float element(olk_dtype dtype, const void *array, int64_t index) {
    return dtype == OLK_BF16 ? olk_from_bf16(static_cast<const uint16_t *>(array)[index])
                             : static_cast<const float *>(array)[index];
}

/* Sets `verdict` to 1 if any vector differs. */
static __global__ void compare_kernel(result each, tolerance allowed, int32_t *verdict) {
    for (int64_t n = thread_index(); n < each.vectors(); n += thread_count()) {
        int64_t plain = each.start_of(n, each.plain), fast = each.start_of(n, each.fast);
        float squares = 0, errors = 0;
        for (int64_t i = 0; i < each.head_dim; i++) {
            float expected = element(each.dtype, each.plain.data, plain + i);
            float error = element(each.dtype, each.fast.data, fast + i) - expected;
            squares += expected * expected;
            errors += error * error;
        }
        if (!(sqrtf(errors) <=
              allowed.relative * sqrtf(squares) + allowed.absolute * sqrtf((float)each.head_dim)))
            *verdict = 1;
    }
}

static int64_t extent(const olk_attention_args &args, olk_heads array, int64_t tokens, int64_t heads) {
    return (args.batch_size - 1) * array.batch_stride + (tokens - 1) * array.token_stride +
           heads * args.head_dim;
}

static olk_result make_inputs(olk_device *device, test_memory &memory,
                              olk_attention_backward_args &backward) {
    olk_attention_args &args = backward.forward;
    int64_t count =
        3 * INPUT_SPACING + std::max({extent(args, args.query, args.queries, args.heads),
                                      extent(args, args.key, args.keys, args.kv_heads),
                                      extent(args, args.value, args.keys, args.kv_heads),
                                      args.batch_size * args.queries * args.heads * args.head_dim});
    int64_t tokens = args.batch_size * args.keys;
    uint16_t *numbers;
    int32_t *documents;
    OLK_CUDA_TRY(memory.take(numbers, count * sizeof *numbers));
    OLK_CUDA_TRY(memory.take(documents, tokens * sizeof *documents));
    args.query.data = numbers;
    args.key.data = numbers + INPUT_SPACING;
    args.value.data = numbers + 2 * INPUT_SPACING;
    backward.d_out = numbers + 3 * INPUT_SPACING;
    args.documents = args.documents ? documents : nullptr;
    args.scale = 1 / sqrtf((float)args.head_dim);
    return run<make_inputs_kernel>(device, thread_each(count), numbers, count, documents, args);
}

static result dense_result(olk_dtype dtype, int64_t batch_size, int64_t tokens, int64_t heads,
                           int64_t head_dim) {
    olk_heads dense = {nullptr, tokens * heads * head_dim, heads * head_dim};
    return {dtype, batch_size, tokens, heads, head_dim, dense, dense};
}

/* Lists the results of a pass, and returns their count. Only the fast path is given the gradients' real
 * strides. */
static int list_results(const olk_attention_pass &pass, result (&results)[MAX_RESULTS]) {
    const olk_attention_args &args = pass.args.forward;
    results[0] = dense_result(OLK_BF16, args.batch_size, args.queries, args.heads, args.head_dim);
    if (!pass.backward) {
        results[1] = dense_result(OLK_F32, args.batch_size, args.heads, args.queries, 1);
        return 2;
    }
    results[1] = results[2] =
        dense_result(OLK_BF16, args.batch_size, args.keys, args.kv_heads, args.head_dim);
    results[0].fast = pass.args.d_query;
    results[1].fast = pass.args.d_key;
    results[2].fast = pass.args.d_value;
    return 3;
}

/* Returns whether the three gradients can be slices of one array, as they are after a fused QKV
 * projection. */
static bool fit_side_by_side(const result (&results)[MAX_RESULTS], olk_heads result::*side) {
    olk_heads first = results[0].*side;
    int64_t elements = 0;
    for (const result &each : results) {
        if ((each.*side).batch_stride != first.batch_stride ||
            (each.*side).token_stride != first.token_stride)
            return false;
        elements += each.heads * each.head_dim;
    }
    return elements <= first.token_stride && results[1].tokens * first.token_stride <= first.batch_stride;
}

static olk_result take_results(test_memory &memory, result (&results)[MAX_RESULTS], olk_heads result::*side) {
    if (!fit_side_by_side(results, side)) {
        for (result &each : results)
            if (each.vectors() > 0)
                OLK_CUDA_TRY(memory.take((each.*side).data, each.bytes(each.*side)));
        return OLK_DONE;
    }
    uint16_t *slice;
    OLK_CUDA_TRY(memory.take(slice, results[0].batch_size * (results[0].*side).batch_stride * sizeof *slice));
    for (result &each : results) {
        (each.*side).data = slice;
        slice += each.heads * each.head_dim;
    }
    return OLK_DONE;
}

/* Runs a path into new memory, which becomes one `side` of the results. */
static olk_result run_path(olk_device *device, test_memory &memory, olk_attention_path *path,
                           olk_attention_pass &pass, void *scratch, result (&results)[MAX_RESULTS],
                           olk_heads result::*side) {
    OLK_CUDA_TRY(take_results(memory, results, side));
    if (pass.backward) {
        pass.args.d_query = results[0].*side;
        pass.args.d_key = results[1].*side;
        pass.args.d_value = results[2].*side;
    } else {
        pass.args.forward.out = (results[0].*side).data;
        pass.args.forward.lse = static_cast<float *>((results[1].*side).data);
    }
    return path(device, &pass, scratch);
}

/* Gives a backward pass the output and log-sum-exp of a plain forward pass. */
static olk_result run_forward(olk_device *device, test_memory &memory, olk_attention_pass &pass) {
    olk_attention_pass forward = {pass.args, /*backward=*/false, /*key_splits=*/1};
    result results[MAX_RESULTS] = {};
    list_results(forward, results);
    OLK_CUDA_TRY(run_path(device, memory, olk_attend_by_plain, forward, nullptr, results, &result::plain));
    pass.args.forward = forward.args.forward;
    return OLK_DONE;
}

static olk_result compare(olk_device *device, test_memory &memory, const result *results,
                          const char *const *names, int count, const char **differing) {
    cudaStream_t stream = olk_cuda_stream(device, OLK_STREAM_COMPUTE);
    size_t bytes = count * sizeof(int32_t);
    int32_t *verdicts;
    OLK_CUDA_TRY(memory.take(verdicts, bytes));
    for (int i = 0; i < count; i++) {
        const result &each = results[i];
        OLK_CUDA_TRY(run<compare_kernel>(device, thread_each(each.vectors()), each,
                                         each.dtype == OLK_BF16 ? OF_VECTORS : OF_LSE, verdicts + i));
    }
    OLK_CUDA_TRY(OLK_CUDA_CALL(device, OLK_STAGE_ALLOCATE, cudaMallocHost, &memory.verdicts, bytes));
    OLK_CUDA_TRY(OLK_CUDA_CALL(device, OLK_STAGE_COPY_OUT, cudaMemcpyAsync, memory.verdicts, verdicts, bytes,
                               cudaMemcpyDeviceToHost, stream));
    cudaError_t code = cudaStreamQuery(stream);
    while (code == cudaErrorNotReady) {
        sched_yield();
        code = cudaStreamQuery(stream);
    }
    OLK_CUDA_TRY(olk_cuda_check(device, OLK_STAGE_SYNCHRONISE, "cudaStreamQuery", code));
    *differing = nullptr;
    for (int i = 0; i < count && !*differing; i++)
        if (static_cast<const int32_t *>(memory.verdicts)[i] == 1)
            *differing = names[i];
    return OLK_DONE;
}

olk_result olk_self_test_attention_path(olk_device *device, olk_attention_path *path,
                                        const olk_attention_pass *like, void *scratch, size_t scratch_bytes,
                                        const char **differing) {
    test_memory memory(device);
    olk_attention_pass pass = *like;
    void *own_scratch = nullptr;
    OLK_CUDA_TRY(make_inputs(device, memory, pass.args));
    if (pass.backward) {
        OLK_CUDA_TRY(run_forward(device, memory, pass));
        OLK_CUDA_TRY(memory.take(own_scratch, olk_own_attention_scratch(&pass)));
    }
    if (scratch)
        OLK_CUDA_TRY(memory.fill_with_garbage(scratch, scratch_bytes));
    result results[MAX_RESULTS] = {};
    int count = list_results(pass, results);
    OLK_CUDA_TRY(
        run_path(device, memory, path, pass, scratch ? scratch : own_scratch, results, &result::fast));
    OLK_CUDA_TRY(run_path(device, memory, olk_attend_by_plain, pass, own_scratch, results, &result::plain));
    return compare(device, memory, results, RESULT_NAMES[pass.backward], count, differing);
}
