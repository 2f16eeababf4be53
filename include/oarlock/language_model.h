/* Language models (GPT-2, Llama, Mistral and Qwen): loading and saving Hugging Face folders, training with
 * cross-entropy or a head of your own, and generating. */
#ifndef OARLOCK_LANGUAGE_MODEL_H
#define OARLOCK_LANGUAGE_MODEL_H

#include "oarlock/checkpoint.h"
#include "oarlock/tokenizer.h"

typedef struct olk_lm_source olk_lm_source;     /* A model's config, and where its weights are. */
typedef struct olk_lm olk_lm;                   /* A model that has been built on a job. */
typedef struct olk_lm_sequence olk_lm_sequence; /* A KV cache and the next logits, for generating. */
typedef struct olk_lm_output olk_lm_output;     /* The model's output for a micro-batch, while a head runs. */

/* Its strings belong to the source. */
typedef struct olk_lm_info {
    size_t size;
    const char *family;    /* the config's model_type */
    int64_t parameters;    /* how many weights there are */
    int64_t vocabulary;    /* the vocabulary size */
    int64_t context;       /* the longest sequence that the config allows */
    int64_t layers;        /* the number of decoder layers */
    int64_t width;         /* the hidden size */
    int64_t heads;         /* the number of query heads */
    int64_t kv_heads;      /* the number of key and value heads */
    bool context_is_limit; /* positions are learned, so no sequence can be longer than the context */
    bool tied;             /* the output layer is the embedding */
    bool random_weights;   /* they will be drawn, not loaded */
    bool reads_bytes;      /* text may be read as bytes, one token each */
    bool has_tokenizer;    /* the folder has a tokenizer, which olk_tokenizer_open reads or refuses */
    bool config_dropout;   /* the config has dropout rates, which are not used */
    const char *folder;    /* as olk_lm_find_folder gives it; NULL for the built-in model */
    uint64_t fingerprint;  /* of the weights' values, after olk_lm_source_agree; 0 if they are random */
    bool resumes;          /* as in the options that it was opened with */
} olk_lm_info;
#define OLK_LM_INFO_INIT OLK_INIT(olk_lm_info)

/* For olk_lm_source_open. */
typedef struct olk_lm_source_options {
    size_t size;
    bool from_scratch;     /* draw random weights, even if the folder has some */
    olk_progress progress; /* used only while opening */
    bool resumes; /* a checkpoint has the weights, so the folder is not refused for what lies beside them */
} olk_lm_source_options;
#define OLK_LM_SOURCE_OPTIONS_INIT OLK_INIT(olk_lm_source_options)

/* Sets `folder`, of `capacity` bytes, to where a model's files are. That is `given` itself, unless it is a
 * `models--org--name` folder of the hub's cache: then it is the one snapshot there, and several are an error
 * that says which to give. olk_lm_source_open does this itself. Local. */
OLK_API olk_status olk_lm_find_folder(const char *given, char *folder, size_t capacity, olk_error *error);

/* Reads a folder's config.json and checks its weights' names and shapes, without loading them. A NULL folder
 * means the built-in Llama over bytes. Weights are random with `from_scratch`, or if the folder has only a
 * config. A folder that is not the model that it seems, such as a partial download or one with an adapter, is
 * refused. NULL options mean the defaults. Returns a source that the caller closes, or NULL. These three are
 * local. */
OLK_API olk_lm_source *olk_lm_source_open(const char *folder, const olk_lm_source_options *options,
                                          olk_error *error);
OLK_API void olk_lm_source_close(olk_lm_source *source);
OLK_API olk_status olk_lm_source_describe(const olk_lm_source *source, olk_lm_info *info);

/* Checks that every rank has the same config, tokenizer, chat template and weights, under any path, and that
 * every weight is finite. Ranks that share a copy divide the reading. A failure names the file, and is the
 * job's error on every rank. olk_lm_create does this itself, unless it has been done in this job or another.
 * Collective. */
#define olk_lm_source_agree(...) olk_lm_source_agree_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_lm_source_agree_at(OLK_SITE, olk_job *job, olk_lm_source *source);

/* After olk_lm_source_agree, fails with OLK_ERROR_ARGUMENT if a weight is too large for `dtype`. Local. */
OLK_API olk_status olk_lm_source_check_range(const olk_lm_source *source, olk_dtype dtype, olk_error *error);

/* Gives the source this Jinja as its only chat template, in every file that holds one, in whatever is written
 * from now on. The folder that it came from does not change. Local. */
OLK_API olk_status olk_lm_source_set_chat_template(olk_lm_source *source, const char *jinja,
                                                   olk_error *error);

/* How a model was taught to read text, and to end it. */
typedef struct olk_lm_text_format {
    size_t size;
    const olk_tokenizer *tokenizer; /* opened from the source's folder; NULL for none */
    int32_t end_of_text;            /* the token that ends its documents and completions; or -1 */
    int32_t end_of_turn;            /* the token that ends its answers in a chat; or -1 */
    const char *stop_text;          /* what ends those if no one token does; or NULL */
} olk_lm_text_format;
#define OLK_LM_TEXT_FORMAT_INIT                                                                              \
    OLK_INIT_WITH(olk_lm_text_format, OLK_DEFAULT(end_of_text, -1) OLK_DEFAULT(end_of_turn, -1))

/* Makes whatever is written from now on tokenize and stop in this way, in transformers and for llama.cpp's
 * converter. Both tokens join the `eos_token_id`, and the first of them becomes the tokenizer's `eos_token`.
 * The source keeps nothing of `format`, and the folder that it came from does not change. Local. */
OLK_API olk_status olk_lm_source_set_text_format(olk_lm_source *source, const olk_lm_text_format *format,
                                                 olk_error *error);

/* Creates and syncs the source's config.json and its tokenizer and generation files (some perhaps in a folder
 * of their own), with no weights, in a folder that exists and has none of them; the folder itself is not
 * synced. olk_lm_source_open with `from_scratch` reads them back. `trained_on_bytes` is as in olk_lm_options.
 * Local, and safe on any thread. */
OLK_API olk_status olk_lm_source_write(const olk_lm_source *source, const char *folder, bool trained_on_bytes,
                                       olk_progress progress, olk_error *error);

/* Fails with OLK_ERROR_ARGUMENT unless two sources have the same config, and names a key that differs, with
 * both values. It ignores the end tokens, and how the weights are stored. Local. */
OLK_API olk_status olk_lm_source_compare(const olk_lm_source *before, const olk_lm_source *now,
                                         olk_error *error);

/* Fails with OLK_ERROR_ARGUMENT unless the source's weights are an export of the checkpoint's. Local. */
OLK_API olk_status olk_lm_source_compare_weights(const olk_lm_source *source, olk_checkpoint *checkpoint,
                                                 olk_progress progress, olk_error *error);

/* Heads. The model ends in hidden states, and its head makes a loss of them. The default head is
 * olk_lm_cross_entropy; docs/guides/custom-loss.md shows how to write another. */

/* Returns a micro-batch's loss, as olk_loss_from makes one. It runs inside the model's last block, so the
 * rules of olk_block_function apply, and olk_block_field and olk_block_parameter give it the batch's fields
 * and its own parameters. `output` is valid during the call. */
typedef olk_tensor *olk_lm_head_function(olk_block *block, olk_lm_output *output, void *context);

/* Adds a head's own parameters with olk_model_add_parameter, during olk_lm_create. They are drawn as their
 * options say, trained, and saved in checkpoints, but are no part of a Hugging Face export. A trainer or a
 * planner may create several models, one after another, and each calls this again. */
typedef void olk_lm_head_setup_function(olk_model *model, void *context);

/* These four are for use inside a head. Their results are differentiable, belong to the innermost open scope,
 * and cover the micro-batch's sequences, of which there may be none. A NULL `output` gives a failed tensor.
 * Each is collective over the tensor-parallel ranks. */

/* The hidden states after the final norm, [sequences, tokens, hidden size], sharded by token along the tensor
 * axis. */
#define olk_lm_hidden_states(...) olk_lm_hidden_states_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_lm_hidden_states_at(OLK_SITE, olk_lm_output *output);

/* The logits, [sequences, tokens, vocabulary], sharded by vocabulary along the tensor axis. Each call
 * computes them all, which takes far more memory than the next two do. */
#define olk_lm_logits(...) olk_lm_logits_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_lm_logits_at(OLK_SITE, olk_lm_output *output);

/* The log-probability of each of `labels` [sequences, tokens], as f32 of that shape, replicated along the
 * tensor axis. It is 0 where a label is OLK_IGNORE. Only a chunk of the logits exists at a time, in backward
 * too. */
#define olk_lm_log_probs(...) olk_lm_log_probs_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_lm_log_probs_at(OLK_SITE, olk_lm_output *output, olk_tensor *labels);

/* The cross-entropy loss of `labels`, fused with the output layer as in olk_linear_cross_entropy. */
#define olk_lm_cross_entropy(...) olk_lm_cross_entropy_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_lm_cross_entropy_at(OLK_SITE, olk_lm_output *output, olk_tensor *labels);

/* For olk_lm_create. */
typedef struct olk_lm_options {
    size_t size;
    olk_dtype dtype;                        /* to compute in: f32 or bf16 */
    double dropout;                         /* on embeddings and residual branches */
    bool trained_on_bytes;                  /* recorded in the export, so that it reads text as bytes again */
    const olk_model_options *model;         /* NULL for the defaults; used only while creating */
    bool frozen;                            /* to evaluate and generate: no gradients and no master weights */
    bool zero_weights;                      /* neither drawn nor loaded, for a checkpoint to fill */
    olk_lm_head_function *head;             /* NULL for the cross-entropy of OLK_FIELD_LABELS */
    olk_lm_head_setup_function *head_setup; /* NULL if the head has no parameters */
    void *head_context; /* given to both; it stays the caller's, and must outlast the model */
} olk_lm_options;
#define OLK_LM_OPTIONS_INIT OLK_INIT(olk_lm_options)

/* Builds the model and loads or draws this rank's shard of its weights; NULL with the job's error. The caller
 * destroys it, before the source and the job. Creating is collective, destroying local. */
#define olk_lm_create(...) olk_lm_create_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_lm *olk_lm_create_at(OLK_SITE, olk_job *job, const olk_lm_source *source,
                                 const olk_lm_options *options);
OLK_API void olk_lm_destroy(olk_lm *lm);

/* The model to train, which `lm` owns. Its batches have OLK_FIELD_TOKENS and, for the default head,
 * OLK_FIELD_LABELS. Its blocks take no argument from olk_forward but NULL. Local. */
OLK_API olk_model *olk_lm_model(const olk_lm *lm);

/* What olk_lm_read gives for each token. */
typedef enum olk_lm_quantity {
    OLK_LM_LOG_PROBS = 0,     /* one value: the log-probability of its label, or 0 for OLK_IGNORE */
    OLK_LM_HIDDEN_STATES = 1, /* as many values as the hidden size */
    OLK_LM_LOGITS = 2         /* as many values as the vocabulary */
} olk_lm_quantity;

/* Runs a batch forward without dropout, gradients or the model's head, and copies a quantity to the caller's
 * `values`, in host memory. Each rank gets it for its own sequences, those of olk_job_share, and `count` must
 * be their number of values. `values` may be NULL if that is 0. Only log-probabilities need labels. It
 * succeeds on every rank or on none. Collective. */
#define olk_lm_read(...) olk_lm_read_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_lm_read_at(OLK_SITE, olk_lm *lm, const olk_batch *batch, olk_lm_quantity quantity,
                                  float *values, int64_t count);

/* Writes a Hugging Face folder with weights in f32, bf16 or f16. The model appears whole or not at all, and
 * one that was there goes only once the new one is on disk; model_folders.h says which may be replaced. It
 * starts with olk_save_begin and olk_model_check_replicas, reports its progress, and returns OLK_OK on every
 * rank or the job's error on every rank. Collective. */
#define olk_lm_save(...) olk_lm_save_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_lm_save_at(OLK_SITE, olk_lm *lm, const char *folder, olk_dtype dtype);

/* Generating. A sequence holds the KV cache: the keys and values that a model has computed for some tokens,
 * so that one more token costs time and memory linear in their number, or in the sliding window of a layer
 * that has one. It works in any layout, on a model that is frozen or between the steps of one that trains;
 * the first data-parallel rank does the work. A sequence stays as it was computed if the weights change.
 *
 *     olk_lm_sequence_append(sequence, prompt, count);
 *     while (olk_lm_sequence_sample(sequence, &sampling, &token) == OLK_OK &&
 *            !olk_lm_is_end_token(&ends, token))
 *         olk_lm_sequence_append(sequence, &token, 1);
 *
 * Errors are the job's, and a sequence does not outlast one: after olk_recover, make another. */

/* An empty sequence, or NULL with the job's error. The caller destroys it, before `lm`. Both are local. */
#define olk_lm_sequence_create(...) olk_lm_sequence_create_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_lm_sequence *olk_lm_sequence_create_at(OLK_SITE, olk_lm *lm);
OLK_API void olk_lm_sequence_destroy(olk_lm_sequence *sequence);

/* Runs the model on `count` more tokens, the same on every rank, a few hundred at a time. Where positions are
 * learned, a sequence cannot be longer than the context. Collective. */
#define olk_lm_sequence_append(...) olk_lm_sequence_append_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_lm_sequence_append_at(OLK_SITE, olk_lm_sequence *sequence, const int32_t *tokens,
                                             int64_t count);

/* Gives every rank the logits of the token that comes next, one for each in the vocabulary. The sequence must
 * not be empty. Collective. */
#define olk_lm_sequence_logits(...) olk_lm_sequence_logits_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_lm_sequence_logits_at(OLK_SITE, olk_lm_sequence *sequence, float *logits);

/* The steps apply in this order, as in transformers. Of equal logits, the lower id counts as the likelier. */
typedef struct olk_sampling {
    size_t size;
    double temperature; /* divides the logits; 0 takes the likeliest token */
    int64_t top_k;      /* keeps this many of the likeliest; 0 keeps all */
    double top_p;       /* keeps the fewest of those that have this share of their probability, in (0, 1] */
    uint64_t seed;      /* a draw depends only on this and the sequence's length */
} olk_sampling;
#define OLK_SAMPLING_INIT OLK_INIT_WITH(olk_sampling, OLK_DEFAULT(temperature, 1) OLK_DEFAULT(top_p, 1))

/* Draws the token that comes next, the same on every rank, and does not append it. NULL `sampling` means the
 * defaults. A logit of NaN or infinity is an OLK_ERROR_NON_FINITE. Collective. */
#define olk_lm_sequence_sample(...) olk_lm_sequence_sample_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_lm_sequence_sample_at(OLK_SITE, olk_lm_sequence *sequence,
                                             const olk_sampling *sampling, int32_t *token);

/* The tokens that end a generated text, and the most that there can be. */
#define OLK_LM_MAX_END_TOKENS 64
typedef struct olk_lm_end_tokens {
    int count;                          /* how many there are */
    int32_t ids[OLK_LM_MAX_END_TOKENS]; /* in the order read */
} olk_lm_end_tokens;

/* Reads every `eos_token_id` of config.json, and then of generation_config.json. Both are local. */
OLK_API olk_status olk_lm_source_end_tokens(const olk_lm_source *source, olk_lm_end_tokens *ends,
                                            olk_error *error);
OLK_API bool olk_lm_is_end_token(const olk_lm_end_tokens *ends, int32_t token);

/* Writes a Hugging Face folder from a checkpoint of the model that `source` describes, a slice of a tensor at
 * a time. Local, and needs no job. */
OLK_API olk_status olk_lm_export(const olk_lm_source *source, olk_checkpoint *checkpoint, const char *folder,
                                 olk_dtype dtype, olk_progress progress, olk_error *error);

#endif
