/* The checks that refuse a partial download, an adapter, or a config whose maths is not implemented. */
#include "models/hf/vetting.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/arithmetic.h"
#include "runtime/core/error.h"

olk_status olk_refuse_adapter(const char *folder, olk_error *error) {
    static const char *const patterns[] = {"adapter_config.json", "adapter_model.*", "adapters.safetensors",
                                           NULL};
    char name[NAME_MAX + 1];
    if (!olk_folder_find(folder, patterns, name))
        return OLK_OK;
    return olk_error_set(error, OLK_ERROR_UNSUPPORTED,
                         "%s has %s, and adapters are not applied: merge it with PEFT's merge_and_unload and "
                         "save the result, or move the adapter away to use the base model",
                         folder, name);
}

/* Leaves out the config, and what editors and file managers drop beside it. */
static int is_other_file(const struct dirent *entry) {
    static const char *const harmless[] = {
        ".",   "..",        OLK_CONFIG_FILE, "config.json~", ".config.json.sw?",
        "._*", ".DS_Store", "Thumbs.db",     "desktop.ini",  ".ipynb_checkpoints",
        NULL};
    return !olk_matches_any(entry->d_name, harmless);
}

static olk_status explain_missing_weights(const char *folder, struct dirent *const *entries, int count,
                                          olk_error *error) {
    static const char *const other_formats[] = {"pytorch_model*.bin*", "*.pt",      "*.pth",  "*.ckpt",
                                                "tf_model*.h5*",       "*.msgpack", "*.gguf", NULL};
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (olk_matches_any(name, other_formats))
            return olk_error_set(error, OLK_ERROR_UNSUPPORTED,
                                 "%s has its weights in %s, and only safetensors is read, never a pickle: "
                                 "load the model in transformers and call save_pretrained",
                                 folder, name);
        if (strcmp(name, OLK_CHECKPOINT_MARK) == 0)
            return olk_error_set(error, OLK_ERROR_ARGUMENT,
                                 "%s is a checkpoint: `oarlock export` makes a model of it", folder);
        if (fnmatch("*.safetensors*", name, 0) == 0)
            return olk_error_set(error, OLK_ERROR_IO,
                                 "%s has %s, but neither " OLK_WEIGHTS_FILE " nor " OLK_INDEX_FILE
                                 ": download the whole model again",
                                 folder, name);
    }
    return olk_error_set(error, OLK_ERROR_IO,
                         "%s has no " OLK_WEIGHTS_FILE ", yet has %s beside its config, as a broken download "
                         "would: download the model again, or give `from_scratch` for random weights",
                         folder, entries[count - 1]->d_name);
}

/* The hub's cache keeps a file in models--org--name/blobs or, with no links, in its snapshots. */
olk_status olk_refuse_hub_config(const char *folder, olk_error *error) {
    static const char *const cached[] = {"*/models--*/blobs/*", "*/models--*/snapshots/*", NULL};
    char path[PATH_MAX], real[PATH_MAX];
    if (olk_folder_path(path, folder, OLK_CONFIG_FILE, NULL) != OLK_OK || !realpath(path, real) ||
        !olk_matches_any(real, cached))
        return OLK_OK;
    return olk_error_set(error, OLK_ERROR_IO,
                         "%s is a download that has only " OLK_CONFIG_FILE
                         ": download the whole model, or give `from_scratch` for random weights",
                         folder);
}

olk_status olk_folder_require_only_config(const char *folder, olk_error *error) {
    struct dirent **entries;
    int count = scandir(folder, &entries, is_other_file, alphasort);
    if (count < 0)
        return olk_error_from_errno(error, "list", folder);
    olk_status status = count > 0 ? explain_missing_weights(folder, entries, count, error) : OLK_OK;
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free(entries);
    return status;
}

static bool has_file(const char *folder, const char *prefix, const char *name, const char *ending) {
    char full_name[PATH_MAX];
    snprintf(full_name, sizeof full_name, "%s%s%s", prefix, name, ending);
    return olk_folder_has(folder, full_name);
}

/* huggingface_hub locks a file of a local_dir before it fetches it, and writes its metadata after. */
static bool was_being_fetched(const char *folder, const char *name) {
    const char *notes = ".cache/huggingface/download/";
    return (has_file(folder, notes, name, ".lock") && !has_file(folder, notes, name, ".metadata")) ||
           has_file(folder, "", name, ".incomplete") || has_file(folder, "", name, ".part") ||
           has_file(folder, "", name, ".crdownload");
}

/* A file that is being downloaded is named by its hash, so this can tell only that some file
 * is unfinished. */
static bool has_unfinished_blob(const char *folder) {
    static const char *const places[] = {".cache/huggingface/download", "../../blobs"};
    char path[PATH_MAX], name[NAME_MAX + 1];
    for (int i = 0; i < COUNT_OF(places); i++)
        if (olk_folder_path(path, folder, places[i], NULL) == OLK_OK &&
            olk_folder_find(path, (const char *const[]){"*.incomplete", NULL}, name))
            return true;
    return false;
}

/* Every published tokenizer has a config. */
static bool is_expected(const olk_lm_source *source, const char *name) {
    return was_being_fetched(source->folder, name) ||
           (strcmp(name, OLK_TOKENIZER_CONFIG_FILE) == 0 && source->has_tokenizer &&
            has_unfinished_blob(source->folder));
}

/* Without one of its sidecars a model would load, but tokenize or stop differently. */
static olk_status refuse_partial_download(const olk_lm_source *source, olk_error *error) {
    for (const char *const *name = olk_sidecar_patterns; *name; name++)
        if (!olk_sidecars_find(&source->sidecars, *name) && is_expected(source, *name))
            return olk_error_set(error, OLK_ERROR_IO,
                                 "%s lacks %s, whose download did not finish: download the model again",
                                 source->folder, *name);
    /* aria2 gives a file its name and size at once, and zeros where data has yet to come. */
    char note[NAME_MAX + 1];
    if (!source->random_weights &&
        olk_folder_find(source->folder, (const char *const[]){"model*.safetensors.aria2", NULL}, note))
        return olk_error_set(error, OLK_ERROR_IO,
                             "%s has %s, so the download of the weights did not finish: resume it, or remove "
                             "that file if it is stale",
                             source->folder, note);
    const char pointer[] = "version https://git-lfs";
    for (int i = 0; i < source->sidecars.count; i++)
        if (strncmp(source->sidecars.all[i].content.bytes, pointer, strlen(pointer)) == 0)
            return olk_error_set(error, OLK_ERROR_PARSE, "%s: %s is a Git LFS pointer: run `git lfs pull`",
                                 source->folder, source->sidecars.all[i].name);
    return OLK_OK;
}

/* Saving a model in shards over one file, or the reverse, can leave both. transformers then reads the one
 * file and llama.cpp the shards, and either may be the stale ones. */
static olk_status refuse_two_sets_of_weights(const char *folder, olk_error *error) {
    char shard[NAME_MAX + 1];
    if (!olk_folder_has(folder, OLK_WEIGHTS_FILE) || !olk_folder_has(folder, OLK_INDEX_FILE) ||
        !olk_folder_find(folder, (const char *const[]){"*-of-[0-9]*.safetensors", NULL}, shard))
        return OLK_OK;
    return olk_error_set(error, OLK_ERROR_UNSUPPORTED,
                         "%s has two sets of weights, " OLK_WEIGHTS_FILE " and " OLK_INDEX_FILE
                         " with shards such as %s: remove the stale set",
                         folder, shard);
}

static void refuse_other_weights_file(const olk_config_reader *reader, const char *folder) {
    const char *named = json_string_value(json_object_get(reader->object, OLK_WEIGHTS_KEY));
    if (named &&
        strcmp(named, olk_folder_has(folder, OLK_WEIGHTS_FILE) ? OLK_WEIGHTS_FILE : OLK_INDEX_FILE) != 0)
        olk_config_refuse_key(reader, OLK_ERROR_UNSUPPORTED, OLK_WEIGHTS_KEY,
                              "rename that file to " OLK_WEIGHTS_FILE ", and remove the key");
}

/* A model that was saved without its output layer is sound, as long as that is tied. */
static void refuse_other_heads(const olk_config_reader *reader) {
    static const char *const causal[] = {"*ForCausalLM", "*LMHeadModel", NULL};
    const char *name = json_string_value(json_array_get(json_object_get(reader->object, "architectures"), 0));
    if (name && !olk_matches_any(name, causal) && !olk_lm_is_base_architecture(name))
        olk_config_refuse_key(reader, OLK_ERROR_UNSUPPORTED, "architectures",
                              "only causal language models are supported");
}

static void refuse_custom_code(const olk_config_reader *reader) {
    const json_t *classes = json_object_get(reader->object, "auto_map");
    if (json_object_get(classes, "AutoModelForCausalLM") || json_object_get(classes, "AutoModel"))
        olk_config_refuse_key(reader, OLK_ERROR_UNSUPPORTED, "auto_map",
                              "a model's own code is not run: remove the key if the model computes what its "
                              "model_type does");
}

/* Relatives of these families are published with such keys. Each does nothing if it is null, false, or the
 * number here. */
static void refuse_other_maths(const olk_config_reader *reader, const olk_lm_family *family) {
    static const struct {
        const char *key;
        double neutral;
    } keys[] = {{"alibi", 0},
                {"attn_logit_softcapping", 0},
                {"clip_qkv", 0},
                {"embedding_multiplier", 1},
                {"final_logit_softcapping", 0},
                {"logit_scale", 1},
                {"logits_scaling", 1},
                {"per_layer_config", 0},
                {"residual_multiplier", 1},
                {"rope_interleaved", 0},
                {"rope_traditional", 0},
                {"rotary_pct", 1},
                {"scale_emb", 1},
                {"use_bidirectional_attention", 0}};
    for (int i = 0; i < COUNT_OF(keys); i++) {
        if (family->implemented_keys && olk_matches_any(keys[i].key, family->implemented_keys))
            continue;
        const json_t *value = json_object_get(reader->object, keys[i].key);
        if (json_is_true(value) || json_object_size(value) > 0 ||
            (json_is_number(value) && json_number_value(value) != keys[i].neutral))
            olk_config_refuse_key(reader, OLK_ERROR_UNSUPPORTED, keys[i].key,
                                  "that is not implemented: remove the key if the model does not need it");
    }
}

olk_status olk_lm_source_vet(const olk_lm_source *source, olk_error *error) {
    char path[PATH_MAX];
    olk_folder_path(path, source->folder, OLK_CONFIG_FILE, error);
    olk_config_reader reader = {source->json, path, error};
    refuse_custom_code(&reader);
    refuse_other_maths(&reader, source->config.family);
    if (!source->random_weights) {
        refuse_other_heads(&reader);
        refuse_other_weights_file(&reader, source->folder);
        if (error->kind == OLK_OK && olk_refuse_adapter(source->folder, error) == OLK_OK)
            refuse_two_sets_of_weights(source->folder, error);
    }
    return error->kind == OLK_OK ? refuse_partial_download(source, error) : error->kind;
}
