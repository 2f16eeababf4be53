/* Parses the options of `oarlock generate`, opens the model's files, and tokenizes the prompt. */
#include "tools/cli/generate/request.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "tools/cli/common/option_parser.h"
#include "tools/cli/common/startup.h"
#include "util/values.h"

#define DEFAULT_TOKENS 256
#define MOST_TOKENS 1e9
#define MOST_THREADS 4096

olk_status request_parse(generate_request *request, int count, const char **words, bool *helped,
                         olk_error *error) {
    generate_options *to = &request->options;
    *to = (generate_options){.temperature = 1, .top_p = 1, .dtype = -1, .tp = 1};
    const option table[] = {
        {"model", "DIR", "a Hugging Face folder", .path = &to->model},
        {"prompt", "TEXT", "the text to continue, or with --chat the user's message (default: none)",
         .text = &to->prompt},
        {"tokens", "N", "the most tokens to add (default: 256, or as many as fill the model's context)",
         .integer = &to->tokens, .least = 1, .most = MOST_TOKENS},
        {"temperature", "X", "divides the logits; 0 takes the likeliest token (default: 1)",
         .real = &to->temperature},
        {"top-k", "N", "top-k sampling: keep only this many of the likeliest tokens (default: 0, for all)",
         .integer = &to->top_k},
        {"top-p", "P",
         "nucleus sampling: keep the likeliest tokens that have this share of the probability (default: 1)",
         .real = &to->top_p, .excludes_least = true, .most = 1},
        {"seed", "N", "the seed for sampling (default: 0)", .integer = &to->seed},
        {"chat", NULL, "answer the prompt, in the model's chat template", .flag = &to->chat},
        {"system", "TEXT", "with --chat, a system message (default: the template's)", .text = &to->system},
        {"chat-format", "NAME", "with --chat, a template in place of the model's", .path = &to->chat_format},
        {"json", NULL, "print one object at the end, with the new text and ids", .flag = &to->json},
        {"device", "NAME", "auto (default), cpu or cuda", .choice = &to->device, .choices = device_names},
        {"dtype", "NAME", "f32 or bf16 (default: bf16 where the hardware has it)", .choice = &to->dtype,
         .choices = dtype_names},
        {"tp", "N", "tensor-parallel size; the remaining ranks become pipeline stages (default: 1)",
         .integer = &to->tp, .least = 1, .most = INT_MAX},
        {"memory-limit", "SIZE", "tensor memory of a rank (default: what is free, less a margin)",
         .bytes = &to->memory_limit},
        {"threads", "N", "cpu threads of a rank (default: its share of the cores)", .integer = &to->threads,
         .least = 1, .most = MOST_THREADS},
        timeout_option(&to->timeout),
    };
    const char *usage = "[mpirun -np RANKS] oarlock generate --model DIR --prompt TEXT [OPTION...]";
    return options_parse(table, COUNT_OF(table), usage, count, words, helped, error);
}

static olk_status check_options(const generate_options *options, world place, olk_error *error) {
    if (!options->model)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "--model is missing: name a Hugging Face folder");
    if (!options->chat && (options->system || options->chat_format))
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "--system and --chat-format need --chat");
    if (options->chat && !options->prompt)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "--chat needs a --prompt to answer");
    if (place.ranks % options->tp != 0)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "--tp %" PRId64 " does not divide the %s",
                             options->tp, format_counted(place.ranks, "rank").text);
    return OLK_OK;
}

/* With no prompt, the model starts a line. */
static olk_status encode_bytes(generate_request *request, olk_error *error) {
    const generate_options *options = &request->options;
    if (!request->model.reads_bytes || options->chat)
        return olk_error_set(error, OLK_ERROR_IO, "%s has no tokenizer.json, %s", request->model.folder,
                             options->chat
                                 ? "which --chat needs"
                                 : "and was not trained on bytes: copy in the one that it was trained with");
    olk_status status = OLK_OK;
    const char *text = options->prompt && options->prompt[0] ? options->prompt : "\n";
    for (; *text && status == OLK_OK; text++)
        status = olk_ids_append(&request->prompt, &(int32_t){(unsigned char)*text}, 1, error);
    return status;
}

/* With no prompt, the model starts a document. */
static olk_status encode_text(generate_request *request, olk_encoder *encoder, olk_error *error) {
    const char *text = request->options.prompt ? request->options.prompt : "";
    olk_tokenizer_info info = OLK_TOKENIZER_INFO_INIT;
    olk_tokenizer_describe(request->tokenizer, &info);
    olk_ids *ids = &request->prompt;
    olk_status status = olk_encode(encoder, text, (int64_t)strlen(text), 0, ids, error);
    /* A prompt that a template wrote has its BOS already. */
    if (status == OLK_OK && (ids->count == 0 || ids->data[0] != info.bos)) {
        ids->count = 0;
        ids->dropped_bytes = 0;
        status = olk_encode(encoder, text, (int64_t)strlen(text), OLK_ENCODE_ADD_BEFORE, ids, error);
    }
    if (status != OLK_OK)
        return olk_error_set(error, status, "--prompt: %s", error->message);
    if (request->prompt.count > 0)
        return OLK_OK;
    /* A chat model's eos_token ends a turn, and not a document. */
    const int32_t starts[] = {info.bos, olk_tokenizer_find(request->tokenizer, "<|endoftext|>"),
                              info.end_of_text, request->ends.count > 0 ? request->ends.ids[0] : -1};
    int32_t start = -1;
    for (int i = 0; i < COUNT_OF(starts) && start < 0; i++)
        start = starts[i];
    if (start < 0)
        return olk_error_set(
            error, OLK_ERROR_ARGUMENT,
            "the prompt has no tokens, and the model has none that starts a text: give a --prompt");
    return olk_ids_append(&request->prompt, &start, 1, error);
}

static olk_status encode_chat(generate_request *request, olk_encoder *encoder, olk_error *error) {
    const generate_options *options = &request->options;
    olk_chat_options settings = OLK_CHAT_OPTIONS_INIT;
    settings.format = options->chat_format;
    olk_chat *chat = olk_chat_open(request->model.folder, request->tokenizer, &settings, error);
    if (!chat)
        return error->kind;
    olk_chat_info info = OLK_CHAT_INFO_INIT;
    olk_chat_describe(chat, &info);
    request->end_of_turn = info.end_of_turn;
    if (info.end_of_turn < 0)
        snprintf(request->stop_text, sizeof request->stop_text, "%s", info.end_text);
    const olk_chat_message messages[] = {{"system", options->system, NULL}, {"user", options->prompt, NULL}};
    int first = options->system ? 0 : 1;
    olk_status status = olk_chat_encode(chat, encoder, messages + first, COUNT_OF(messages) - first,
                                        /*generation_prompt=*/true, &request->prompt, NULL, error);
    olk_chat_close(chat);
    return status;
}

static olk_status encode_prompt(generate_request *request, olk_progress progress, olk_error *error) {
    if (!request->model.has_tokenizer)
        return encode_bytes(request, error);
    request->tokenizer = olk_tokenizer_open(request->model.folder, error);
    olk_encoder *encoder =
        request->tokenizer ? olk_encoder_create(request->tokenizer, progress, error) : NULL;
    if (!encoder)
        return error->kind;
    olk_status status;
    if (request->options.chat)
        status = encode_chat(request, encoder, error);
    else
        status = encode_text(request, encoder, error);
    olk_encoder_destroy(encoder);
    return status;
}

static olk_status check_prompt(const generate_request *request, olk_error *error) {
    const olk_lm_info *model = &request->model;
    if (model->context_is_limit && request->prompt.count > model->context)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "the prompt has %s, and the model has learned only %s: shorten it",
                             format_counted(request->prompt.count, "token").text,
                             format_counted(model->context, "position").text);
    for (int64_t i = 0; i < request->prompt.count; i++)
        if (request->prompt.data[i] >= model->vocabulary)
            return olk_error_set(error, OLK_ERROR_INDEX,
                                 "the prompt has %s %" PRId32 ", and the model's vocabulary is only %" PRId64,
                                 request->tokenizer ? "token" : "byte", request->prompt.data[i],
                                 model->vocabulary);
    return OLK_OK;
}

olk_status request_open(generate_request *request, world place, olk_job *preflight, olk_error *error) {
    generate_options *options = &request->options;
    olk_progress progress = olk_job_progress(preflight);
    olk_lm_source_options opening = OLK_LM_SOURCE_OPTIONS_INIT;
    opening.progress = progress;
    if (check_options(options, place, error) != OLK_OK)
        return error->kind;
    request->source = olk_lm_source_open(options->model, &opening, error);
    request->model = (olk_lm_info)OLK_LM_INFO_INIT;
    request->end_of_turn = -1;
    if (!request->source)
        return error->kind;
    if (olk_lm_source_agree(preflight, request->source) != OLK_OK)
        return preflight_failed_elsewhere(preflight, error);
    olk_lm_source_describe(request->source, &request->model);
    if (olk_lm_source_end_tokens(request->source, &request->ends, error) != OLK_OK)
        return error->kind;
    if (encode_prompt(request, progress, error) != OLK_OK)
        return error->kind;
    int64_t room = request->model.context - request->prompt.count;
    if (options->tokens == 0)
        options->tokens = room > 0 && room < DEFAULT_TOKENS ? room : DEFAULT_TOKENS;
    return check_prompt(request, error);
}

void request_close(generate_request *request) {
    olk_ids_free(&request->prompt);
    olk_tokenizer_close(request->tokenizer);
    olk_lm_source_close(request->source);
    free(request->options.model);
    free(request->options.prompt);
    free(request->options.system);
    free(request->options.chat_format);
}

json_t *json_from_ids(const olk_ids *ids) {
    json_t *list = json_array();
    for (int64_t i = 0; i < ids->count; i++) {
        if (json_array_append_new(list, json_integer(ids->data[i])) != 0) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

json_t *request_to_json(const generate_request *request) {
    const generate_options *options = &request->options;
    return json_pack("{s:o, s:i, s:I, s:f, s:I, s:f, s:I, s:i, s:i, s:I}", "the prompt",
                     json_from_ids(&request->prompt), "the end of a turn", request->end_of_turn, "--tokens",
                     (json_int_t)options->tokens, "--temperature", options->temperature, "--top-k",
                     (json_int_t)options->top_k, "--top-p", options->top_p, "--seed",
                     (json_int_t)options->seed, "--device", options->device, "--dtype", options->dtype,
                     "--tp", (json_int_t)options->tp);
}
