/* Gives each pass of attention to the fastest path that supports it and has passed its self-test: cuDNN, then
 * mma, then plain. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "ops/cuda/attention_paths.h"

#define SETTING "OARLOCK_ATTENTION"
#define LOG_SETTING "OARLOCK_ATTENTION_LOG"

typedef enum setting {
    AUTO,
    CUDNN,
    MMA,
    PLAIN,
    UNKNOWN
} setting;

static const char *const names[] = {"auto", "cudnn", "mma", "plain"};

/* The setting is not stored in the device, because the planner asks for scratch sizes with no device open. */
static setting read_setting(void) {
    const char *text = getenv(SETTING);
    if (!text || !*text)
        return AUTO;
    setting found = AUTO;
    while (found < UNKNOWN && strcasecmp(text, names[found]) != 0)
        found++;
    return found;
}

olk_result olk_cuda_attention_open(olk_device *device) {
    if (read_setting() == UNKNOWN)
        return olk_cuda_fail(device, OLK_ERROR_UNSUPPORTED, OLK_STAGE_INITIALISE, 0,
                             SETTING " is \"%.100s\", but must be auto, cudnn, mma or plain",
                             getenv(SETTING));
    olk_cuda_state *state = device->state;
    state->attention = olk_cuda_host_memory(device, sizeof *state->attention);
    if (!state->attention)
        return OLK_FAILED;
    return OLK_DONE;
}

void olk_cuda_attention_close(olk_device *device) {
    olk_cuda_state *state = device->state;
    if (!state->attention)
        return;
    olk_cudnn_close(device);
    free(state->attention);
    state->attention = NULL;
}

/* Returns a small problem that runs the same code as a real pass. It has grouped heads in two splits,
 * strides, and keys before the first query. It also has two blocks of queries and three tiles of keys, the
 * last of each only partly full. */
static olk_attention_pass self_test_problem(const olk_attention_pass *pass) {
    const int64_t queries = 133, keys = 140, heads = pass->backward ? 4 : 2, window = 70,
                  head_dim = pass->args.forward.head_dim;
    int64_t stride = (heads + 2) * head_dim;
    olk_heads slice = {.batch_stride = keys * stride, .token_stride = stride};
    olk_attention_args args = {.dtype = OLK_BF16,
                               .query = slice,
                               .key = slice,
                               .value = slice,
                               .documents = pass->args.forward.documents,
                               .document_count = pass->args.forward.document_count ? 3 : 0,
                               .batch_size = 1,
                               .queries = queries,
                               .keys = keys,
                               .heads = heads,
                               .kv_heads = 1,
                               .head_dim = head_dim,
                               .window = pass->args.forward.window ? window : 0};
    return (olk_attention_pass){
        {args, .d_query = slice, .d_key = slice, .d_value = slice}, pass->backward, .key_splits = 2};
}

/* The mma kernels mask documents in one of three ways, each of which gets its own self-test. */
static int kind_of_documents(const olk_attention_args *args) {
    enum {
        NONE,
        ANY_IDS,
        CONTIGUOUS
    };
    if (!args->documents)
        return NONE;
    return args->document_count > 0 ? CONTIGUOUS : ANY_IDS;
}

static olk_result choose_mma(olk_device *device, const olk_attention_pass *pass, bool forced, bool *chosen) {
    struct olk_cuda_attention_state *state = olk_attention_state(device);
    const olk_attention_args *args = &pass->args.forward;
    *chosen = !state->mma_disabled && olk_mma_takes(pass);
    if (!*chosen || forced)
        return OLK_DONE;
    bool *passed =
        &state->mma_passed[pass->backward][args->head_dim / 8][kind_of_documents(args)][args->window != 0];
    if (*passed)
        return OLK_DONE;
    if (!device->idle)
        return OLK_PENDING;
    olk_attention_pass problem = self_test_problem(pass);
    const char *differing;
    OLK_CUDA_TRY(olk_self_test_attention_path(device, olk_attend_by_mma, &problem, NULL, 0, &differing));
    *passed = differing == NULL;
    *chosen = *passed;
    state->mma_disabled = !*passed;
    if (differing)
        olk_cuda_warn(device,
                      "the mma attention kernels differ from the plain ones in %s, for a head dim of %" PRId64
                      "; falling back to the plain ones, which are many times slower",
                      differing, args->head_dim);
    return OLK_DONE;
}

static void log_first_use(olk_device *device, const olk_attention_pass *pass, setting path) {
    unsigned *used = &olk_attention_state(device)->paths_used[pass->backward];
    if (*used & 1u << path)
        return;
    *used |= 1u << path;
    const char *name = getenv(LOG_SETTING);
    if (!name || !*name)
        return;
    FILE *log = fopen(name, "ae");
    if (log)
        fprintf(log, "%s %s\n", pass->backward ? "backward" : "forward", names[path]);
    if (!log || fclose(log) != 0)
        olk_cuda_warn(device, "cannot write " LOG_SETTING ", %.200s: %s", name, strerror(errno));
}

static olk_result attend(olk_device *device, const olk_attention_pass *pass, void *scratch) {
    setting asked = read_setting();
    bool by_cudnn = false, by_mma = false;
    if (asked <= CUDNN)
        OLK_CUDA_TRY(olk_cudnn_choose(device, pass, scratch, asked == CUDNN, &by_cudnn));
    /* Since a later micro-batch may have too many documents for cuDNN, mma's self-test runs now, and not in
     * the middle of training. */
    if (asked <= MMA && (!by_cudnn || pass->args.forward.documents))
        OLK_CUDA_TRY(choose_mma(device, pass, asked == MMA, &by_mma));
    if (by_cudnn) {
        log_first_use(device, pass, CUDNN);
        return olk_attend_by_cudnn(device, pass, scratch);
    }
    if (by_mma) {
        log_first_use(device, pass, MMA);
        return olk_attend_by_mma(device, pass, scratch);
    }
    log_first_use(device, pass, PLAIN);
    return olk_attend_by_plain(device, pass, scratch);
}

static size_t scratch_bytes(const olk_device *device, const olk_attention_pass *pass) {
    size_t own = olk_own_attention_scratch(pass);
    size_t cudnn = read_setting() <= CUDNN ? olk_cudnn_scratch(device, pass) : 0;
    return olk_max_size(own, cudnn);
}

olk_result olk_cuda_attention(olk_device *device, const olk_attention_args *args, void *scratch) {
    return attend(device, &(olk_attention_pass){.args.forward = *args}, scratch);
}

size_t olk_cuda_attention_scratch(const olk_device *device, const olk_attention_args *args) {
    return scratch_bytes(device, &(olk_attention_pass){.args.forward = *args});
}

static olk_attention_pass backward_pass(const olk_attention_backward_args *args) {
    return (olk_attention_pass){*args, .backward = true, .key_splits = olk_mma_key_splits(&args->forward)};
}

olk_result olk_cuda_attention_backward(olk_device *device, const olk_attention_backward_args *args,
                                       void *scratch) {
    olk_attention_pass pass = backward_pass(args);
    return attend(device, &pass, scratch);
}

size_t olk_cuda_attention_backward_scratch(const olk_device *device,
                                           const olk_attention_backward_args *args) {
    olk_attention_pass pass = backward_pass(args);
    return scratch_bytes(device, &pass);
}
