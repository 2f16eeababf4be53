#include "tools/cli/train/options.h"
#include "tools/cli/data/reading.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "tools/cli/command.h"
#include "tools/cli/common/progress.h"
#include "tools/cli/train/defaults.h"
#include "util/gpu.h"
#include "util/values.h"

const char *const optimizer_names[] = {
    [OLK_ADAMW] = "adamw", [OLK_SGD] = "sgd", [OLK_ADAM] = "adam", [OLK_RMSPROP] = "rmsprop", NULL};
const char *const schedule_names[] = {[OLK_SCHEDULE_COSINE] = "cosine",
                                      [OLK_SCHEDULE_LINEAR] = "linear",
                                      [OLK_SCHEDULE_CONSTANT] = "constant",
                                      NULL};
const char *const export_dtype_names[] = {[OLK_F32] = "f32", [OLK_BF16] = "bf16", [OLK_F16] = "f16", NULL};
static const char *const layout_names[] = {[LAYOUT_AUTO] = "auto", NULL};
static const char *const progress_names[] = {
    [PROGRESS_AUTO] = "auto", [PROGRESS_BAR] = "bar", [PROGRESS_LINES] = "lines", NULL};

/* Far above any real run, and low enough that steps x rows and rows x tokens fit in 64 bits. */
#define MOST_STEPS 1e10
#define MOST_ROWS 1e8
#define MOST_TOKENS_A_ROW 1e8
#define MOST_EPOCHS 1e6
#define MOST_THREADS 4096
#define MOST_RANKS 1e6
/* Leaves room for the names of the files inside. */
#define LONGEST_OUT (PATH_MAX - 512)

static const train_options defaults = {
    .chat_format = UNSET,
    .steps = UNSET,
    .epochs = UNSET,
    .seq_len = UNSET,
    .batch = UNSET,
    .micro_batch = UNSET,
    .optimizer = OLK_ADAMW,
    .weight_decay = UNSET,
    .clip = 1.0,
    .lr = UNSET,
    .schedule = OLK_SCHEDULE_COSINE,
    .warmup = UNSET,
    .zero = UNSET,
    .tp = UNSET,
    .pp = UNSET,
    .layout = UNSET,
    .device = OLK_DEVICE_AUTO,
    .dtype = UNSET,
    .export_dtype = OLK_F32,
    .eval_every = UNSET,
    .eval_tokens = UNSET,
    .progress = PROGRESS_AUTO,
    .save_every = UNSET,
    .keep = CHECKPOINTS_KEPT,
};

static bool is_among(const char *name, const char *const *names) {
    while (*names && strcmp(name, *names) != 0)
        names++;
    return *names != NULL;
}

static olk_status read_options(train_options *to, const char *const *names, const option *extra, int extras,
                               int count, const char **words, bool *helped, olk_error *error) {
    const option table[] = {
        {"model", "DIR", "a Hugging Face folder (default: a small built-in Llama over bytes)",
         .path = &to->model},
        {"from-scratch", NULL, "start from random weights, whatever the folder holds",
         .flag = &to->from_scratch},
        {"data", "FILE...",
         "text, records in JSON lines, or token ids in .npy, .bin or .idx; quoted patterns are expanded",
         .files = &to->data},
        {"val-data", "FILE...", "the same, held out for validation", .files = &to->val_data},
        {"truncate", NULL, "accept that cutting records to a row loses over 5% of the targets",
         .flag = &to->truncate},
        keep_line_ends_option(&to->keep_line_ends),
        {"chat-format", "NAME", "for messages, such as chatml or llama3.1 (default: the model's template)",
         .choice = &to->chat_format, .choices = olk_chat_formats()},
        {"chat-date", "TEXT",
         "for a format that says the date, as in '26 Jul 2024' (default: the run's first day)",
         .path = &to->chat_date},
        {"cache", "DIR",
         "keeps tokenized text; all ranks must see it (default: in --out, if the run writes there)",
         .path = &to->cache},
        {"out", "DIR", "for the metrics, checkpoints and model; all ranks must see it (default: out)",
         .path = &to->out},
        {"steps", "N", "steps to take (default: one pass; about a minute's for the built-in model)",
         .integer = &to->steps, .least = 1, .most = MOST_STEPS},
        {"epochs", "E", "passes over the data, instead of --steps", .real = &to->epochs,
         .excludes_least = true, .most = MOST_EPOCHS},
        {"seq-len", "T", "tokens in a row (default: the model's context, at most 2048)",
         .integer = &to->seq_len, .least = 1, .most = MOST_TOKENS_A_ROW},
        {"batch", "N",
         "rows a step over all ranks (default: about 65536 tokens, fewer for small models or data)",
         .integer = &to->batch, .least = 1, .most = MOST_ROWS},
        {"micro-batch", "N",
         "rows that a rank computes at once; changes only speed and memory (default: the fastest that fits)",
         .integer = &to->micro_batch, .least = 1, .most = MOST_ROWS},
        {"no-shuffle", NULL, "take the rows in order", .flag = &to->no_shuffle},
        {"optimizer", "NAME", "adamw (default), adam, sgd or rmsprop", .choice = &to->optimizer,
         .choices = optimizer_names},
        {"momentum", "X", "for sgd and rmsprop, below 1 (default: 0)", .real = &to->momentum, .most = 1,
         .excludes_most = true},
        {"weight-decay", "X",
         "on tensors of two or more dimensions (default: 0.1, or 0 with adam and rmsprop)",
         .real = &to->weight_decay},
        {"clip", "X", "the largest gradient norm, or 0 for no limit (default: 1)", .real = &to->clip},
        {"lr", "X",
         "the peak learning rate (default: 2e-5 from loaded weights, by model size from random ones)",
         .real = &to->lr},
        {"schedule", "NAME", "cosine (default), linear or constant", .choice = &to->schedule,
         .choices = schedule_names},
        {"warmup", "N", "steps over which the rate rises (default: 3% of the steps)", .integer = &to->warmup,
         .most = MOST_STEPS},
        {"min-lr", "X", "the rate that the schedule decays to (default: 0)", .real = &to->min_lr},
        {"dropout", "P", "on embeddings and residual branches (default: 0)", .real = &to->dropout, .most = 1,
         .excludes_most = true},
        {"seed", "N", "of random weights, the rows' order and dropout (default: 0)", .integer = &to->seed},
        {"deterministic", NULL, "the same bits on every run on cuda, as cpu always gives",
         .flag = &to->deterministic},
        {"zero", "STAGE",
         "what the data ranks share out: 0 nothing, 1 the optimizer's state (default), 2 gradients too, 3 "
         "weights too",
         .integer = &to->zero, .most = 3},
        {"tp", "N", "tensor ranks, which split each layer (default: 1)", .integer = &to->tp, .least = 1,
         .most = MOST_RANKS},
        {"pp", "N", "pipeline stages, which take some layers each (default: 1)", .integer = &to->pp,
         .least = 1, .most = MOST_RANKS},
        {"recompute", NULL, "keep only each layer's input, and run the layer again in backward",
         .flag = &to->recompute},
        {"layout", "auto", "take the planner's first choice, holding fixed what is given of the layout",
         .choice = &to->layout, .choices = layout_names},
        {"device", "NAME", "auto (default), cpu or cuda", .choice = &to->device, .choices = device_names},
        gpu_option(&to->gpu),
        {"dtype", "NAME", "f32 or bf16 (default: bf16 where the hardware has it)", .choice = &to->dtype,
         .choices = dtype_names},
        {"export-dtype", "NAME", "of the saved weights: f32 (default), bf16 or f16",
         .choice = &to->export_dtype, .choices = export_dtype_names},
        {"memory-limit", "SIZE",
         "tensor memory of a rank, as in 512MiB or 80GB (default: what is free, less a margin)",
         .bytes = &to->memory_limit},
        {"threads", "N", "cpu threads of a rank (default: its share of the cores)", .integer = &to->threads,
         .least = 1, .most = MOST_THREADS},
        timeout_option(&to->timeout),
        {"eval-every", "N",
         "steps between validations, or 0 for only the first and last (default: a tenth of the run)",
         .integer = &to->eval_every, .most = MOST_STEPS},
        {"eval-tokens", "N", "the most tokens in a validation (default: 10 million)",
         .integer = &to->eval_tokens, .least = 1},
        {"save-every", "N",
         "steps between checkpoints, or 0 for one only if the run stops early (default: 30 minutes, and the "
         "last step)",
         .integer = &to->save_every, .most = MOST_STEPS},
        {"keep", "N", "checkpoints to keep, besides the best by validation (default: 2)",
         .integer = &to->keep, .least = 1, .most = MOST_STEPS},
        {"max-time", "TIME",
         "save and stop within this, as in 90s, 4h or 1:30:00 (default: Slurm's time left)",
         .seconds = &to->max_time},
        {"restart", NULL, "move the run that is in --out aside, and start again", .flag = &to->restart},
        {"dry-run", NULL, "check all that the run would, show it and its first row, and stop",
         .flag = &to->dry_run},
        {"trace", "FILE", "write a timeline of all ranks for Perfetto; all ranks must see it",
         .path = &to->trace},
        {"progress", "STYLE", "auto (default), bar or lines", .choice = &to->progress,
         .choices = progress_names},
    };
    option rows[COUNT_OF(table) + MOST_EXTRA_OPTIONS];
    int used = 0;
    for (int i = 0; i < extras; i++)
        rows[used++] = extra[i];
    for (int i = 0; i < COUNT_OF(table); i++)
        if (!names || is_among(table[i].name, names))
            rows[used++] = table[i];
    long_text usage = {""};
    if (to->only_plans)
        text_append(&usage, "oarlock %s --model DIR --ranks N [OPTION...]", words[0]);
    else
        text_append(&usage, "[mpirun -np RANKS] oarlock %s --data FILE... [OPTION...]", words[0]);
    return options_parse(rows, used, usage.text, count, words, helped, error);
}

/* What is wrong with these options together, or NULL. An option that could have no effect is wrong too. */
static const char *find_conflict(const train_options *options) {
    if (options->data.count == 0 && !options->only_plans)
        return "--data is missing: name the files of text, records or token ids";
    if (options->steps != UNSET && options->epochs != UNSET)
        return "--steps and --epochs both set the run's length: give one of them";
    if (options->val_data.count == 0 && (options->eval_every != UNSET || options->eval_tokens != UNSET))
        return "--eval-every and --eval-tokens need --val-data";
    if (options->schedule == OLK_SCHEDULE_CONSTANT && options->min_lr > 0)
        return "--min-lr needs a schedule that decays: cosine or linear";
    if (options->momentum > 0 && options->optimizer != OLK_SGD && options->optimizer != OLK_RMSPROP)
        return "--momentum needs --optimizer sgd or rmsprop";
    if (options->gpu && options->device == OLK_DEVICE_CPU)
        return "--gpu names a GPU, and --device is cpu: give one of them";
    if (strlen(options->out) > LONGEST_OUT)
        return "--out is too long a path for the system";
    return NULL;
}

static void default_layout(train_options *options) {
    options->given.micro_batch = options->micro_batch;
    options->given.zero = options->zero;
    options->given.tp = options->tp;
    options->given.pp = options->pp;
    options->zero = options->zero == UNSET ? 1 : options->zero;
    options->tp = options->tp == UNSET ? 1 : options->tp;
    options->pp = options->pp == UNSET ? 1 : options->pp;
}

olk_status train_options_parse_some(train_options *options, const char *const *names, const option *extra,
                                    int extras, int count, const char **words, bool *helped,
                                    olk_error *error) {
    bool only_plans = options->only_plans;
    *options = defaults;
    options->only_plans = only_plans;
    options->out = strdup("out");
    if (!options->out)
        return olk_error_set(error, OLK_ERROR_OUT_OF_MEMORY, "the host has no memory left for the options");
    olk_status status = read_options(options, names, extra, extras, count, words, helped, error);
    if (status != OLK_OK || *helped)
        return status;
    default_layout(options);
    if (options->gpu && options->device == OLK_DEVICE_AUTO)
        options->device = OLK_DEVICE_CUDA;
    /* These two add the decay to the gradient before they normalise it, where 0.1 would drown that. */
    if (options->weight_decay == UNSET)
        options->weight_decay = options->optimizer == OLK_ADAM || options->optimizer == OLK_RMSPROP ? 0 : 0.1;
    const char *conflict = find_conflict(options);
    return conflict ? olk_error_set(error, OLK_ERROR_ARGUMENT, "%s", conflict) : OLK_OK;
}

olk_status train_options_parse(train_options *options, const option *extra, int extras, int count,
                               const char **words, bool *helped, olk_error *error) {
    return train_options_parse_some(options, NULL, extra, extras, count, words, helped, error);
}

void train_options_free(train_options *options) {
    free(options->chat_date);
    free(options->cache);
    free(options->gpu);
    free(options->model);
    free(options->out);
    free(options->trace);
    path_list_free(&options->data);
    path_list_free(&options->val_data);
}

static json_t *json_from_paths(const path_list *list) {
    json_t *array = json_array();
    for (int i = 0; i < list->count; i++) {
        if (json_array_append_new(array, json_from_bytes(list->paths[i])) != 0) {
            json_decref(array);
            return NULL;
        }
    }
    return array;
}

static json_t *json_from_integer(int64_t value) {
    return value == UNSET ? json_null() : json_integer(value);
}

json_t *train_options_to_json(const train_options *options) {
    const struct {
        const char *name;
        json_t *value;
    } fields[] = {
        {"model", json_from_bytes(options->model)},
        {"from_scratch", json_boolean(options->from_scratch)},
        {"data", json_from_paths(&options->data)},
        {"val_data", json_from_paths(&options->val_data)},
        {"truncate", json_boolean(options->truncate)},
        {"keep_line_ends", json_boolean(options->keep_line_ends)},
        {"chat_format",
         json_from_bytes(options->chat_format == UNSET ? NULL : olk_chat_formats()[options->chat_format])},
        {"chat_date", json_from_bytes(options->chat_date)},
        {"cache", json_from_bytes(options->cache)},
        {"out", json_from_bytes(options->out)},
        {"seq_len", json_from_integer(options->seq_len)},
        {"batch", json_from_integer(options->batch)},
        {"micro_batch", json_from_integer(options->micro_batch)},
        {"epochs", options->epochs == UNSET ? json_null() : json_real(options->epochs)},
        {"steps", json_from_integer(options->steps)},
        {"shuffle", json_boolean(!options->no_shuffle)},
        {"optimizer", json_string(optimizer_names[options->optimizer])},
        {"momentum", json_real(options->momentum)},
        {"weight_decay", json_real(options->weight_decay)},
        {"clip", json_real(options->clip)},
        {"lr", json_real(options->lr)},
        {"schedule", json_string(schedule_names[options->schedule])},
        {"warmup", json_from_integer(options->warmup)},
        {"min_lr", json_real(options->min_lr)},
        {"dropout", json_real(options->dropout)},
        {"seed", json_integer(options->seed)},
        {"deterministic", json_boolean(options->deterministic)},
        {"zero", json_integer(options->zero)},
        {"tp", json_integer(options->tp)},
        {"pp", json_integer(options->pp)},
        {"recompute", json_boolean(options->recompute)},
        {"layout", json_from_bytes(options->layout == UNSET ? NULL : layout_names[options->layout])},
        {"device", json_string(device_names[options->device])},
        {"gpu", json_from_bytes(options->gpu)},
        {"dtype", options->dtype == UNSET ? json_null() : json_string(dtype_names[options->dtype])},
        {"export_dtype", json_string(export_dtype_names[options->export_dtype])},
        {"timeout", json_real(options->timeout)},
        {"eval_every", json_from_integer(options->eval_every)},
        {"eval_tokens", json_from_integer(options->eval_tokens)},
        {"save_every", json_from_integer(options->save_every)},
        {"keep", json_integer(options->keep)},
        {"max_time", options->max_time > 0 ? json_real(options->max_time) : json_null()},
        {"restart", json_boolean(options->restart)},
        {"trace", json_from_bytes(options->trace)},
        {"progress", json_string(progress_names[options->progress])},
    };
    json_t *object = json_object();
    bool complete = true;
    for (int i = 0; i < COUNT_OF(fields); i++)
        complete &= json_object_set_new(object, fields[i].name, fields[i].value) == 0;
    if (complete)
        return object;
    json_decref(object);
    return NULL;
}
