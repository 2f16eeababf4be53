#include "train/language_model/export_source.h"

#include <fnmatch.h>
#include <string.h>

#include "runtime/core/arithmetic.h"
#include "train/checkpoints/checkpoint_store.h"
#include "train/checkpoints/trainer_state.h"
#include "train/events.h"
#include "train/language_model/identity.h"
#include "train/language_model/language_model.h"
#include "train/language_model/text_format.h"

/* transformers 5 gives every qwen2 model Qwen's pre-tokenizer, whatever its files say. */
static olk_status check_tokenizer_suits(const train_run *run, olk_error *error) {
    olk_tokenizer_info tokenizer = OLK_TOKENIZER_INFO_INIT;
    if (strcmp(run->lm->info.family, "qwen2") != 0 || !run->lm->info.random_weights ||
        olk_tokenizer_describe(run->lm->text.tokenizer, &tokenizer) != OLK_OK || tokenizer.splits_as_qwen2 ||
        run->lm->info.resumes)
        return OLK_OK;
    return olk_error_set(
        error, OLK_ERROR_UNSUPPORTED,
        "%.500s: transformers 5 would split text as Qwen2 does, and not as this tokenizer.json "
        "does, because model_type is qwen2: use Qwen2's tokenizer, or the model_type qwen3 or llama",
        run->lm->info.folder);
}

/* What a run's data had that teaches a model to stop. */
typedef struct record_kinds {
    bool documents; /* records of text, or of a prompt and a completion */
    bool conversations;
} record_kinds;

/* Conversations have no such token. Plain text and token files may spell a tokenizer's out. */
static int32_t taught_end_of_text(const text_format *text, record_kinds taught) {
    olk_tokenizer_info tokenizer = OLK_TOKENIZER_INFO_INIT;
    if (olk_tokenizer_describe(text->tokenizer, &tokenizer) == OLK_OK && tokenizer.end_of_text >= 0)
        return taught.documents || !taught.conversations ? tokenizer.end_of_text : -1;
    if (!taught.documents)
        return -1;
    return (int32_t)olk_max_i64(0, text->end_of_text);
}

static olk_status set_format(olk_lm_source *source, const text_format *text, record_kinds taught,
                             olk_error *error) {
    olk_lm_text_format format = OLK_LM_TEXT_FORMAT_INIT;
    format.tokenizer = text->tokenizer;
    format.end_of_text = taught_end_of_text(text, taught);
    olk_chat_info chat = OLK_CHAT_INFO_INIT;
    if (taught.conversations && olk_chat_describe(text->chat, &chat) == OLK_OK) {
        format.end_of_turn = chat.end_of_turn;
        format.stop_text = chat.end_of_turn < 0 ? chat.end_text : NULL;
    }
    return olk_lm_source_set_text_format(source, &format, error);
}

bool checkpoint_spells_end_of_turn(const train_run *run) {
    olk_error ignored;
    int64_t step;
    olk_chat_info info = OLK_CHAT_INFO_INIT;
    if (!run->lm->info.resumes || store_latest(run->config.out, INT64_MAX, &step, &ignored) != OLK_OK)
        return false;
    olk_chat *saved =
        olk_chat_open(store_path(run->config.out, step).text, run->lm->text.tokenizer, NULL, NULL);
    bool spells = olk_chat_describe(saved, &info) == OLK_OK && info.end_of_turn < 0;
    olk_chat_close(saved);
    return spells;
}

/* How the finished model can be prompted, or NULL if it cannot read text. */
static const char *prompt_kind(const train_run *run) {
    const language_inputs *lm = run->lm;
    bool reads_bytes = !lm->info.has_tokenizer && (lm->info.vocabulary == 256 || trains_on_bytes(run));
    if (!lm->text.tokenizer && !reads_bytes)
        return NULL;
    return dataset_info(lm->data).conversations > 0 ? "chat" : "text";
}

olk_status export_source_prepare(train_run *run, olk_error *error) {
    if (olk_lm_source_check_range(run->lm->source, run->config.export_dtype, error) != OLK_OK)
        return option_error(error, error->kind, "{export_dtype}: %s", error->message);
    run->model.prompt_kind = prompt_kind(run);
    /* What the caller's own batches teach about the end of a text is not known. */
    if (!run->lm->data)
        return OLK_OK;
    if (check_tokenizer_suits(run, error) != OLK_OK)
        return error->kind;
    olk_dataset_info data = dataset_info(run->lm->data);
    record_kinds taught = {.documents = data.records > data.conversations,
                           .conversations = data.conversations > 0};
    return set_format(run->lm->source, &run->lm->text, taught, error);
}

/* The versions that saved such checkpoints knew records by the names of their files. */
static record_kinds recall_record_kinds(const json_t *settings) {
    record_kinds taught = {.conversations = json_is_string(json_object_get(settings, "chat_format"))};
    const json_t *files = json_object_get(settings, "data");
    for (size_t i = 0; i < json_array_size(files) && !taught.conversations; i++) {
        const char *name = json_string_value(json_array_get(files, i));
        taught.documents |= name && fnmatch("*.jsonl", name, FNM_CASEFOLD) == 0;
    }
    return taught;
}

static olk_status restore_format(olk_lm_source *source, const olk_checkpoint *checkpoint, olk_error *error) {
    json_t *state = checkpoint_state(checkpoint, NULL), *settings = json_object_get(state, "run");
    text_format text = {0};
    olk_status status = OLK_OK;
    if (settings && !identity_is_recorded(state)) {
        status = text_format_open(&text, source, &(olk_chat_options)OLK_CHAT_OPTIONS_INIT,
                                  TOKENIZER_FILE_ALONE, error);
        if (status == OLK_OK)
            status = set_format(source, &text, recall_record_kinds(settings), error);
    }
    text_format_close(&text);
    json_decref(state);
    return status;
}

olk_lm_source *export_source_open(const char *folder, const olk_checkpoint *checkpoint, olk_error *error) {
    olk_lm_source_options options = OLK_LM_SOURCE_OPTIONS_INIT;
    options.from_scratch = options.resumes = true;
    olk_lm_source *source = olk_lm_source_open(folder, &options, error);
    if (!source || restore_format(source, checkpoint, error) == OLK_OK)
        return source;
    olk_lm_source_close(source);
    return NULL;
}
