#include "tools/cli/train/serving.h"

#include <fnmatch.h>
#include <string.h>

#include "tools/cli/train/identity.h"
#include "tools/cli/train/shelf.h"

/* transformers 5 gives every qwen2 model Qwen's pre-tokenizer, whatever its files say. */
static olk_status check_tokenizer_suits(const train_plan *plan, olk_error *error) {
    olk_tokenizer_info tokenizer = OLK_TOKENIZER_INFO_INIT;
    if (strcmp(plan->model.family, "qwen2") != 0 || !plan->model.random_weights ||
        olk_tokenizer_describe(plan->text.tokenizer, &tokenizer) != OLK_OK || tokenizer.splits_as_qwen2 ||
        plan->model.resumes)
        return OLK_OK;
    return olk_error_set(
        error, OLK_ERROR_UNSUPPORTED,
        "%.500s: transformers 5 would split text as Qwen2 does, and not as this tokenizer.json "
        "does, because model_type is qwen2: use Qwen2's tokenizer, or the model_type qwen3 or llama",
        plan->model.folder);
}

/* What a run's data had that teaches a model to stop. */
typedef struct lessons {
    bool documents; /* records of text, or of a prompt and a completion */
    bool conversations;
} lessons;

/* Conversations have no such token. Plain text and token files may spell a tokenizer's out. */
static int32_t taught_end_of_text(const text_format *text, lessons taught) {
    olk_tokenizer_info tokenizer = OLK_TOKENIZER_INFO_INIT;
    if (olk_tokenizer_describe(text->tokenizer, &tokenizer) == OLK_OK && tokenizer.end_of_text >= 0)
        return taught.documents || !taught.conversations ? tokenizer.end_of_text : -1;
    if (!taught.documents)
        return -1;
    return text->end_of_text < 0 ? 0 : text->end_of_text;
}

static olk_status set_format(olk_lm_source *source, const text_format *text, lessons taught,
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

bool serving_spells_end(const train_plan *plan) {
    olk_error ignored;
    int64_t step;
    olk_chat_info info = OLK_CHAT_INFO_INIT;
    if (!plan->model.resumes || shelf_latest(plan->options.out, INT64_MAX, &step, &ignored) != OLK_OK)
        return false;
    olk_chat *saved =
        olk_chat_open(shelf_path(plan->options.out, step).text, plan->text.tokenizer, NULL, NULL);
    bool spells = olk_chat_describe(saved, &info) == OLK_OK && info.end_of_turn < 0;
    olk_chat_close(saved);
    return spells;
}

olk_status serving_prepare(const train_plan *plan, olk_error *error) {
    if (olk_lm_source_check_range(plan->source, plan->options.export_dtype, error) != OLK_OK)
        return olk_error_set(error, error->kind, "--export-dtype: %s", error->message);
    if (check_tokenizer_suits(plan, error) != OLK_OK)
        return error->kind;
    olk_dataset_info data = reading_describe(plan->data);
    lessons taught = {.documents = data.records > data.conversations,
                      .conversations = data.conversations > 0};
    return set_format(plan->source, &plan->text, taught, error);
}

/* The versions that saved such checkpoints knew records by the names of their files. */
static lessons recall_lessons(const json_t *run) {
    lessons taught = {.conversations = json_is_string(json_object_get(run, "chat_format"))};
    const json_t *files = json_object_get(run, "data");
    for (size_t i = 0; i < json_array_size(files) && !taught.conversations; i++) {
        const char *name = json_string_value(json_array_get(files, i));
        taught.documents |= name && fnmatch("*.jsonl", name, FNM_CASEFOLD) == 0;
    }
    return taught;
}

static olk_status restore_format(olk_lm_source *source, const olk_checkpoint *checkpoint, olk_error *error) {
    olk_checkpoint_info info = OLK_CHECKPOINT_INFO_INIT;
    olk_checkpoint_describe(checkpoint, &info);
    json_t *state = json_loads(info.state, 0, NULL), *run = json_object_get(state, "run");
    text_format text = {0};
    olk_status status = OLK_OK;
    if (run && !identity_is_recorded(state)) {
        status = text_format_open(&text, source, &(olk_chat_options)OLK_CHAT_OPTIONS_INIT, true, error);
        if (status == OLK_OK)
            status = set_format(source, &text, recall_lessons(run), error);
    }
    text_format_close(&text);
    json_decref(state);
    return status;
}

olk_lm_source *serving_open_checkpoint(const char *folder, const olk_checkpoint *checkpoint,
                                       olk_error *error) {
    olk_lm_source_options options = OLK_LM_SOURCE_OPTIONS_INIT;
    options.from_scratch = options.resumes = true;
    olk_lm_source *source = olk_lm_source_open(folder, &options, error);
    if (!source || restore_format(source, checkpoint, error) == OLK_OK)
        return source;
    olk_lm_source_close(source);
    return NULL;
}
