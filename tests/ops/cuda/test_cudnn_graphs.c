/* The real cuDNN is asked for engines for the plug-in's graphs, on GPUs that are only described to it. That
 * shows that it knows their patterns, and how much workspace it wants. A few are compiled, and none is run.
 * Usage: test_cudnn_graphs STUB_OF_THE_DRIVER */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "ops/cuda/cudnn/attention_shapes.h"
#include "tests/support/support.h"

static olk_cudnn cudnn;

typedef struct gpu {
    const char *name;
    int capability, multiprocessors, shared_bytes, cache_bytes, clock_khz, memory_khz;
    cudnnBackendDescriptor_t descriptor;
} gpu;

static gpu gpus[] = {{"NVIDIA H100 80GB HBM3", 900, 132, 227 << 10, 50 << 20, 1980000, 2619000, NULL},
                     {"NVIDIA A100-SXM4-80GB", 800, 108, 163 << 10, 40 << 20, 1410000, 1593000, NULL},
                     {"NVIDIA GeForce RTX 4090", 890, 128, 99 << 10, 72 << 20, 2520000, 10501000, NULL},
                     {"NVIDIA B200", 1000, 148, 227 << 10, 126 << 20, 1965000, 3996000, NULL},
                     {"NVIDIA GeForce RTX 5090", 1200, 170, 99 << 10, 96 << 20, 2407000, 14001000, NULL}};

typedef struct model {
    const char *name;
    int batch_size, tokens, heads, kv_heads, head_dim, window;
} model;

static const model models[] = {
    {"GPT-2 124M", 32, 1024, 12, 12, 64, 0},   {"Qwen2.5-0.5B", 16, 1024, 14, 2, 64, 0},
    {"Qwen2.5-1.5B", 8, 1024, 12, 2, 128, 0},  {"Llama 3.1 8B", 1, 8192, 32, 8, 128, 0},
    {"Mistral 7B", 1, 8192, 32, 8, 128, 4096}, {"Phi-3 mini", 2, 4096, 32, 32, 96, 2047},
    {"Gemma 2B", 4, 1024, 8, 1, 256, 0},       {"a short window", 4, 512, 8, 2, 80, 100},
    {"the smallest", 1, 128, 1, 1, 32, 0},     {"SmolLM2-135M", 2, 1024, 9, 3, 64, 0},
    {"an odd length", 3, 333, 9, 3, 64, 0},
};

typedef struct form {
    const char *name;
    bool backward, deterministic, packed;
} form;

static const form forms[] = {{"forward", false, false, false},
                             {"backward", true, false, false},
                             {"deterministic backward", true, true, false},
                             {"packed forward", false, false, true},
                             {"packed backward", true, false, true}};

/* With `joined`, the query, key and value are slices of one array, and so are their gradients. */
static olk_attention_pass pass_of(const model *m, const form *how, bool joined) {
    static const int32_t ids[1];
    int64_t query = (joined ? m->heads + 2 * m->kv_heads : m->heads) * m->head_dim;
    int64_t key = joined ? query : m->kv_heads * m->head_dim;
    olk_heads of_queries = {NULL, m->tokens * query, query}, of_keys = {NULL, m->tokens * key, key};
    olk_attention_args args = {OLK_BF16,
                               .query = of_queries,
                               .key = of_keys,
                               .value = of_keys,
                               .documents = how->packed ? ids : NULL,
                               .batch_size = m->batch_size,
                               .queries = m->tokens,
                               .keys = m->tokens,
                               .heads = m->heads,
                               .kv_heads = m->kv_heads,
                               .head_dim = m->head_dim,
                               .window = m->window,
                               .scale = 1,
                               .document_count = how->packed ? m->batch_size : 0};
    if (!how->backward)
        return (olk_attention_pass){.args.forward = args};
    return (olk_attention_pass){{args, of_queries, of_keys, of_keys, NULL}, .backward = true};
}

static olk_cudnn_attention shape_of(const model *m, const form *how, const gpu *target) {
    olk_attention_pass pass = pass_of(m, how, false);
    return olk_cudnn_shape_of(&(olk_device){0}, &pass, target->capability / 100);
}

/* The workspace of the best engine, or -1 if there is none. */
static int64_t best_workspace(const olk_cudnn *library, const olk_cudnn_attention *shape, const gpu *target) {
    olk_cudnn_graph graph = {.cudnn = library};
    olk_cudnn_describe_attention(&graph, shape);
    assert_string_equal(graph.failure, "");
    cudnnBackendDescriptor_t engines[OLK_CUDNN_MAX_ENGINES];
    int64_t count, bytes = -1;
    if (olk_cudnn_find_engines(&graph, NULL, target->descriptor, engines) > 0)
        assert_int_equal(cudnn.cudnnBackendGetAttribute(engines[0], CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE,
                                                        CUDNN_TYPE_INT64, 1, &count, &bytes),
                         CUDNN_STATUS_SUCCESS);
    /* A run adds its own descriptor to the plan's. */
    assert_true(graph.descriptor_count + 2 <= OLK_CUDNN_MAX_DESCRIPTORS);
    assert_true(graph.operation_count <= OLK_CUDNN_MAX_OPERATIONS &&
                graph.bound_count <= OLK_CUDNN_MAX_BOUND);
    olk_cudnn_graph_clear(&graph);
    return bytes;
}

/* Checks each plan that the plug-in would make for the pass, and returns their count. */
static int check_plans(const model *m, const form *how, bool joined, const gpu *target) {
    olk_device device = {.deterministic = how->deterministic};
    olk_attention_pass pass = pass_of(m, how, joined), buckets[OLK_CUDNN_MAX_BUCKETS];
    int major = target->capability / 100,
        count = olk_cudnn_takes(&device, &pass) ? olk_cudnn_buckets(&pass, major, buckets) : 0;
    for (int i = 0; i < count; i++) {
        olk_cudnn_attention shape = olk_cudnn_shape_of(&device, &buckets[i], major);
        if (olk_cudnn_unsupported_reason(&shape, major, cudnn.cudnnGetVersion()))
            return 0;
        int64_t allowed[OLK_CUDNN_SLOTS], wanted = best_workspace(&cudnn, &shape, target);
        assert_true(olk_cudnn_scratch_parts(&shape, &pass, allowed) <= olk_cudnn_scratch(&device, &pass));
        if (wanted < 0 || wanted > allowed[OLK_CUDNN_WORKSPACE])
            fail_msg("%s, %s, on %s: cuDNN wants %lld bytes (-1: no engine), and has %lld", m->name,
                     how->name, target->name, (long long)wanted, (long long)allowed[OLK_CUDNN_WORKSPACE]);
    }
    return count;
}

static bool has_ragged_attention(void) {
    return cudnn.cudnnGetVersion() >= 91801;
}

/* The first two GPUs must take every packed form. */
static void real_models_have_engines_within_the_workspace(void **state) {
    (void)state;
    for (const gpu *target = gpus; target < gpus + COUNT_OF(gpus); target++)
        for (const model *m = models; m < models + COUNT_OF(models); m++)
            for (int i = 0; i < 2 * COUNT_OF(forms); i++) {
                int plans = check_plans(m, &forms[i / 2], i % 2, target);
                if (target < gpus + 2 && forms[i / 2].packed && m->head_dim <= 128 && has_ragged_attention())
                    assert_in_range(plans, 1, 3);
            }
}

/* The stub of the driver refuses to load code, which is the step after compiling it. */
static void expect_to_compile(const olk_cudnn_attention *shape, const gpu *target) {
    olk_cudnn_graph graph = {.cudnn = &cudnn};
    olk_cudnn_describe_attention(&graph, shape);
    cudnnBackendDescriptor_t engines[OLK_CUDNN_MAX_ENGINES], plan;
    assert_true(olk_cudnn_find_engines(&graph, NULL, target->descriptor, engines) > 0);
    assert_int_equal(cudnn.cudnnBackendCreateDescriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, &plan), 0);
    assert_int_equal(cudnn.cudnnBackendSetAttribute(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG,
                                                    CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, engines),
                     0);
    assert_int_equal(cudnn.cudnnBackendSetAttribute(plan, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP,
                                                    CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &target->descriptor),
                     0);
    char reason[4096] = "";
    bool loaded = cudnn.cudnnBackendFinalize(plan) == CUDNN_STATUS_SUCCESS;
    cudnn.cudnnGetLastErrorString(reason, sizeof reason);
    cudnn.cudnnBackendDestroyDescriptor(plan);
    olk_cudnn_graph_clear(&graph);
    if (!loaded && !strstr(reason, "cuLibraryLoadData"))
        fail_msg("on %s: %s", target->name, reason);
}

static void packed_graphs_compile(void **state) {
    (void)state;
    if (!has_ragged_attention())
        skip();
    for (const gpu *target = gpus; target < gpus + 2; target++)
        for (const form *how = forms; how < forms + COUNT_OF(forms); how++) {
            olk_attention_pass pass = pass_of(&models[1], how, true);
            olk_cudnn_attention shape = olk_cudnn_shape_of(&(olk_device){0}, &pass, target->capability / 100);
            if (how->packed)
                expect_to_compile(&shape, target);
        }
}

static cudnnPointwiseMode_t replaced, replacement;

static cudnnStatus_t set_wrongly(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                                 cudnnBackendAttributeType_t type, int64_t count, const void *values) {
    bool matches = name == CUDNN_ATTR_POINTWISE_MODE && *(const cudnnPointwiseMode_t *)values == replaced;
    return cudnn.cudnnBackendSetAttribute(descriptor, name, type, count, matches ? &replacement : values);
}

static void wrong_graphs_have_no_engine(void **state) {
    (void)state;
    olk_cudnn saboteur = cudnn;
    saboteur.cudnnBackendSetAttribute = set_wrongly;
    replaced = CUDNN_POINTWISE_EXP;
    replacement = CUDNN_POINTWISE_SIN;
    for (const gpu *target = gpus; target < gpus + 2; target++)
        for (const form *how = forms; how < forms + COUNT_OF(forms); how++) {
            olk_cudnn_attention sound = shape_of(&models[0], how, target);
            olk_cudnn_attention odd =
                shape_of(&(model){"an odd head dim", 2, 1024, 12, 12, 20, 0}, how, target);
            assert_int_equal(best_workspace(&saboteur, &sound, target), -1);
            assert_int_equal(best_workspace(&cudnn, &odd, target), -1);
        }
}

static void describe_gpu(gpu *target) {
    char json[1024];
    int length = snprintf(
        json, sizeof json,
        "{\"deviceName\":\"%s\",\"deviceVer\":%d,\"multiProcessorCount\":%d,\"maxSharedMemoryPerBlockOptin\":"
        "%d,"
        "\"l2CacheSize\":%d,\"smClockRateKHz\":%d,\"memClockRateKHz\":%d,\"driverVer\":%d,"
        "\"totalGlobalMem\":85000000000,\"cudaDeviceId\":0,\"pciDeviceId\":0,\"isTccDriver\":0,\"warpSize\":"
        "32,"
        "\"maxGridSize\":[2147483647,65535,65535],\"maxBlockSize\":[1024,1024,64],\"maxThreadsPerBlock\":"
        "1024,"
        "\"maxThreadsPerSM\":2048,\"maxCtasPerSM\":32,\"regsPerBlock\":65536,\"maxRegistersPerSM\":65536,"
        "\"maxSharedMemoryPerBlock\":49152,\"reservedSharedMemoryPerBlock\":1024,\"supportCoopLaunch\":1}",
        target->name, target->capability, target->multiprocessors, target->shared_bytes, target->cache_bytes,
        target->clock_khz, target->memory_khz, CUDART_VERSION);
    assert_int_equal(
        cudnn.cudnnBackendCreateDescriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &target->descriptor), 0);
    assert_int_equal(cudnn.cudnnBackendSetAttribute(target->descriptor,
                                                    CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                                    CUDNN_TYPE_CHAR, length, json),
                     0);
    assert_int_equal(cudnn.cudnnBackendFinalize(target->descriptor), 0);
}

static int describe_gpus(void **state) {
    (void)state;
    for (int i = 0; i < COUNT_OF(gpus); i++)
        describe_gpu(&gpus[i]);
    return 0;
}

static int forget_gpus(void **state) {
    (void)state;
    for (int i = 0; i < COUNT_OF(gpus); i++)
        cudnn.cudnnBackendDestroyDescriptor(gpus[i].descriptor);
    return 0;
}

int main(int argc, char **argv) {
    /* Since the stub's own name is the driver's, cuDNN's search for that will find it loaded. */
    const char *absence =
        argc == 2 && dlopen(argv[1], RTLD_NOW) ? olk_cudnn_load(&cudnn) : "no stub of the driver";
    if (absence) {
        printf("skipped: %s\n", absence);
        return 77;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(real_models_have_engines_within_the_workspace),
        cmocka_unit_test(packed_graphs_compile),
        cmocka_unit_test(wrong_graphs_have_no_engine),
    };
    return cmocka_run_group_tests(tests, describe_gpus, forget_gpus);
}
