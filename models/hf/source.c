/* Opens a source: reads its config, matches its weights to the tensor map, and loads its sidecar files. */
#include "models/hf/source.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "models/export/model_files.h"
#include "models/export/swap.h"
#include "models/hf/templates.h"
#include "models/hf/vetting.h"
#include "runtime/core/error.h"
#include "runtime/core/sized.h"

/* No byte begins or ends a text, so the ids that Llama would give those roles are unset. */
static const char built_in_config[] = "{\"model_type\": \"llama\","
                                      " \"vocab_size\": 256,"
                                      " \"hidden_size\": 128,"
                                      " \"intermediate_size\": 384,"
                                      " \"num_hidden_layers\": 4,"
                                      " \"num_attention_heads\": 4,"
                                      " \"max_position_embeddings\": 128,"
                                      " \"tie_word_embeddings\": true,"
                                      " \"bos_token_id\": null,"
                                      " \"eos_token_id\": null}";

static bool read_config(olk_lm_source *source, const char *path, olk_error *error) {
    olk_config_reader reader = {source->json, path, error};
    olk_lm_config_read(&reader, &source->config);
    source->trained_on_bytes = olk_config_flag(&reader, OLK_TRAINED_ON_BYTES_KEY, false);
    if (error->kind != OLK_OK || olk_lm_declare_parameters(&source->config, &source->tables, error) != OLK_OK)
        return false;
    return olk_lm_tensor_map_make(&source->config, &source->tables, &source->tensor_map, error) == OLK_OK;
}

static void open_built_in(olk_lm_source *source, olk_error *error) {
    source->random_weights = true;
    source->json = json_loads(built_in_config, 0, NULL);
    if (source->json)
        read_config(source, "the built-in model", error);
    else
        olk_error_no_host_memory(error);
}

static bool check_is_folder(const char *folder, olk_error *error) {
    struct stat about;
    if (stat(folder, &about) != 0)
        olk_error_from_errno(error, "open the model's folder", folder);
    else if (!S_ISDIR(about.st_mode))
        olk_error_set(error, OLK_ERROR_IO, "%s is a file: give the folder that holds " OLK_CONFIG_FILE,
                      folder);
    return error->kind == OLK_OK;
}

/* Whether text is meant to go through a tokenizer, even one that cannot be read. */
static bool has_tokenizer(const olk_lm_source *source) {
    static const char *const vocabularies[] = {
        "vocab.json",   "vocab.txt",  "merges.txt",  "tokenizer.model*",
        "spiece.model", "*.tiktoken", "tekken.json", NULL};
    char name[NAME_MAX + 1];
    if (olk_sidecars_find(&source->sidecars, OLK_TOKENIZER_FILE))
        return true;
    if (source->trained_on_bytes || source->resumes)
        return false;
    return olk_folder_find(source->folder, vocabularies, name) ||
           (source->random_weights && olk_sidecars_find(&source->sidecars, OLK_TOKENIZER_CONFIG_FILE));
}

static void vet(olk_lm_source *source, olk_error *error) {
    olk_error objection = {.kind = OLK_OK};
    source->unvetted = olk_lm_source_vet(source, &objection) != OLK_OK;
    if (source->unvetted && !source->resumes)
        *error = objection;
}

/* An export that was killed is finished or undone first, since it may have left the folder without
 * its files. */
static olk_status locate_folder(const char *given, char *folder, olk_error *error) {
    if (olk_swap_recover(given, error) != OLK_OK)
        return error->kind;
    if (!check_is_folder(given, error))
        return error->kind;
    return olk_lm_find_folder(given, folder, PATH_MAX, error);
}

/* A folder without weights is accepted only if it looks meant for random ones. */
static void open_weights(olk_lm_source *source, const olk_lm_source_options *options, olk_error *error) {
    const char *folder = source->folder;
    bool has_weights = olk_folder_has(folder, OLK_WEIGHTS_FILE) || olk_folder_has(folder, OLK_INDEX_FILE);
    source->random_weights = options->from_scratch || !has_weights;
    if (options->from_scratch)
        return;
    if (has_weights) {
        olk_lm_weights_open(&source->weights, folder, &source->config, &source->tensor_map, options->progress,
                            error);
        return;
    }
    if (olk_refuse_adapter(folder, error) == OLK_OK)
        olk_folder_require_only_config(folder, error);
    if (error->kind == OLK_OK && !options->resumes)
        olk_refuse_hub_config(folder, error);
}

static void open_folder(olk_lm_source *source, const char *given, const olk_lm_source_options *options,
                        olk_error *error) {
    char *folder = source->folder;
    source->resumes = options->resumes;
    if (locate_folder(given, folder, error) != OLK_OK)
        return;
    source->readers = olk_model_readers(folder);
    if (!olk_folder_has(folder, OLK_CONFIG_FILE) && olk_refuse_adapter(folder, error) != OLK_OK)
        return;
    char path[PATH_MAX];
    source->json = olk_folder_read_json(path, folder, OLK_CONFIG_FILE, error);
    if (!source->json || !read_config(source, path, error))
        return;

    open_weights(source, options, error);
    if (error->kind == OLK_OK)
        olk_sidecars_open(&source->sidecars, folder, options->progress, error);
    if (error->kind == OLK_OK)
        olk_templates_unify(&source->sidecars, error);
    if (error->kind != OLK_OK)
        return;
    source->has_tokenizer = has_tokenizer(source);
    vet(source, error);
}

olk_lm_source *olk_lm_source_open(const char *folder, const olk_lm_source_options *options,
                                  olk_error *error) {
    olk_lm_source_options ours = OLK_LM_SOURCE_OPTIONS_INIT;
    if (olk_sized_read(&ours, options, error) != OLK_OK)
        return NULL;
    olk_error problem = {.kind = OLK_OK};
    olk_lm_source *source = calloc(1, sizeof *source);
    if (!source)
        olk_error_no_host_memory(&problem);
    else if (folder)
        open_folder(source, folder, &ours, &problem);
    else
        open_built_in(source, &problem);
    if (problem.kind == OLK_OK)
        return source;
    if (error)
        *error = problem;
    olk_lm_source_close(source);
    return NULL;
}

void olk_lm_source_close(olk_lm_source *source) {
    if (!source)
        return;
    olk_sidecars_close(&source->sidecars);
    olk_lm_weights_close(&source->weights);
    free(source->digests);
    free(source->tensor_map.tensors);
    free(source->config.settings);
    json_decref(source->json);
    free(source);
}

olk_status olk_lm_source_describe(const olk_lm_source *source, olk_lm_info *info) {
    if (!source)
        return OLK_ERROR_ARGUMENT;
    const olk_lm_config *config = &source->config;
    olk_lm_info ours = {
        .size = sizeof ours,
        .family = config->family->model_type,
        .vocabulary = config->vocabulary,
        .context = config->context,
        .layers = config->layers,
        .width = config->hidden_size,
        .heads = config->heads,
        .kv_heads = config->kv_heads,
        .context_is_limit = !config->uses_rope,
        .tied = config->tied,
        .random_weights = source->random_weights,
        .has_tokenizer = source->has_tokenizer,
        .config_dropout = config->has_dropout,
        .folder = source->folder[0] ? source->folder : NULL,
        .resumes = source->resumes,
        .fingerprint =
            olk_lm_digests_fingerprint(source->digests, source->tensor_map.count, source->unvetted),
    };
    ours.reads_bytes = !ours.has_tokenizer &&
                       (source->random_weights || config->vocabulary == 256 || source->trained_on_bytes);
    for (int i = 0; i < source->tensor_map.count; i++)
        ours.parameters +=
            source->tensor_map.tensors[i].parts * olk_lm_parameter_elements(&source->tensor_map.tensors[i]);
    return olk_sized_write(info, &ours);
}
