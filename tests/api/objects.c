/* The sweep's files, models and other objects. Files are made afresh, since a call may overwrite any. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "tests/api/fixtures.h"
#include "tests/io/scratch.h"

/* Defines `name`, which has fixtures_end free an object that must have been made. */
// NOLINTBEGIN(bugprone-macro-parentheses)
#define OWNER(name, type, free_function)                                                                     \
    static void name##_free(void *object) {                                                                  \
        free_function(object);                                                                               \
    }                                                                                                        \
    static type *name(type *object) {                                                                        \
        assert_non_null(object);                                                                             \
        return own(object, name##_free);                                                                     \
    }
// NOLINTEND(bugprone-macro-parentheses)

OWNER(own_model, olk_model, olk_model_destroy)
OWNER(own_optimizer, olk_optimizer, olk_optimizer_destroy)
OWNER(own_plan, olk_plan, olk_plan_destroy)
OWNER(own_trainer, olk_trainer, olk_trainer_destroy)
OWNER(own_checkpoint, olk_checkpoint, olk_checkpoint_close)
OWNER(own_checkpoint_writer, olk_checkpoint_writer, olk_checkpoint_writer_destroy)
OWNER(own_safetensors, olk_safetensors, olk_safetensors_close)
OWNER(own_safetensors_writer, olk_safetensors_writer, olk_safetensors_writer_destroy)
OWNER(own_tokenizer, olk_tokenizer, olk_tokenizer_close)
OWNER(own_encoder, olk_encoder, olk_encoder_destroy)
OWNER(own_ids, olk_ids, olk_ids_free)
OWNER(own_chat, olk_chat, olk_chat_close)
OWNER(own_dataset, olk_dataset, olk_dataset_close)
OWNER(own_source, olk_lm_source, olk_lm_source_close)
OWNER(own_lm, olk_lm, olk_lm_destroy)
OWNER(own_sequence, olk_lm_sequence, olk_lm_sequence_destroy)

/* What a call's arguments share. */
static struct {
    olk_model *model, *unbuilt;
    olk_optimizer *optimizer;
    olk_tokenizer *tokenizer;
    olk_block *block;
    olk_lm_output *output;
    void (*block_body)(void);
    void *stream;
    int paths;
} shared;

void objects_forget(void) {
    memset(&shared, 0, sizeof shared);
}

static const char *new_path(const char *ending) {
    char name[64];
    snprintf(name, sizeof name, "%d%s", shared.paths++, ending);
    return text(name);
}

static const char *file_of(const char *path, const char *words) {
    scratch_write(path, words, strlen(words));
    return path;
}

const char *empty_folder(void) {
    const char *folder = new_path("");
    assert_int_equal(mkdir(folder, 0777), 0);
    return folder;
}

const char *empty_file(void) {
    return file_of(new_path(".npy"), "");
}

const char *text_file(void) {
    return file_of(new_path(".txt"), "row, row, row your boat");
}

const char *weights_file(void) {
    const char *path = new_path(".safetensors");
    scratch_write_safetensors(
        path, "{\"weight\":{\"dtype\":\"F32\",\"shape\":[2,2],\"data_offsets\":[0,16]}}", filled(0), 16);
    return path;
}

const char *model_folder(void) {
    const char *folder = empty_folder();
    char path[128];
    snprintf(path, sizeof path, "%s/config.json", folder);
    file_of(path,
            "{\"model_type\": \"llama\", \"vocab_size\": 8, \"hidden_size\": 8, \"intermediate_size\": 8,"
            "\"num_hidden_layers\": 1, \"num_attention_heads\": 1, \"max_position_embeddings\": 8}");
    return folder;
}

const char *tokenizer_file(void) {
    return file_of(new_path(".json"),
                   "{\"model\": {\"type\": \"BPE\", \"vocab\": {\"w\": 0, \"e\": 1}, \"merges\": []}}");
}

#define SETS "os_index=\"0\" cpuset=\"0x1\" complete_cpuset=\"0x1\" nodeset=\"0x1\" complete_nodeset=\"0x1\""
#define GPU(bus)                                                                                             \
    "<object type=\"PCIDev\" pci_busid=\"0000:" bus ":00.0\" pci_type=\"0302 [10de:2330] [0000:0000] "       \
    "a1\"/>\n"

const char *gpu_file(void) {
    return file_of(new_path(".json"),
                   "{\"name\": \"card\", \"memory_mib\": 8192, \"bf16_tflops\": 100, \"f32_tflops\": 20, "
                   "\"memory_gb_per_s\": 500, \"link_gb_per_s\": 16}");
}

const char *topology_file(void) {
    return file_of(new_path(".xml"),
                   "<?xml version=\"1.0\"?>\n<topology version=\"2.0\">\n<object type=\"Machine\" " SETS ">\n"
                   "<object type=\"NUMANode\" " SETS "/>\n<object type=\"Core\" " SETS ">\n"
                   "<object type=\"PU\" " SETS "/>\n</object>\n" GPU("01")
                       GPU("02") "</object>\n</topology>\n");
}

static const char *saved(olk_model *model) {
    const char *folder = new_path("");
    olk_checkpoint_contents contents = contents_of(model);
    olk_checkpoint_save(the_job(), folder, &contents);
    assert_job_ok(the_job());
    return folder;
}

const char *saved_model(void) {
    return saved(built_model());
}

static void first_block(olk_block *block, void *weight) {
    olk_block_return(block, olk_linear(olk_block_field(block, 0), olk_block_parameter(block, weight), NULL));
}

static void last_block(olk_block *block, void *context) {
    (void)context;
    shared.block = block;
    if (shared.block_body)
        shared.block_body();
    olk_block_return(block, olk_cross_entropy(olk_block_input(block, 0), olk_block_field(block, 1)));
}

olk_status write_nothing(FILE *stream, void *context, olk_error *error) {
    (void)stream, (void)context, (void)error;
    return OLK_OK;
}

void ignore_launch(const olk_launch_info *launch, void *context) {
    (void)launch;
    (void)context;
}

void empty_block(olk_block *block, void *context) {
    (void)block, (void)context;
}

static olk_model *described(olk_model *model) {
    olk_parameter *weight = olk_model_add_parameter(model, "weight", OLK_SHAPE(2, 2), NULL);
    olk_model_add_block(model, first_block, weight, &weight, 1);
    olk_model_add_block(model, last_block, NULL, &weight, 1);
    return model;
}

static olk_model *described_model(olk_job *job) {
    return described(own_model(olk_model_create(job, OLK_F32)));
}

static olk_model *built(olk_model *model) {
    assert_int_equal(olk_model_build(model, OLK_WEIGHTS_ZERO), OLK_OK);
    return model;
}

olk_model *unbuilt_model(void) {
    return shared.unbuilt ? shared.unbuilt : (shared.unbuilt = described_model(the_job()));
}

olk_model *built_model(void) {
    return shared.model ? shared.model : (shared.model = built(described_model(the_job())));
}

olk_model *other_jobs_model(void) {
    return built(described_model(other_job()));
}

olk_parameter *parameter_of(olk_model *model) {
    return olk_model_parameter(model, 0);
}

olk_optimizer *optimizer_of(olk_model *model) {
    if (model == shared.model && shared.optimizer)
        return shared.optimizer;
    olk_optimizer *optimizer = own_optimizer(olk_optimizer_create(model, NULL));
    return model == shared.model ? shared.optimizer = optimizer : optimizer;
}

olk_batch batch(void) {
    olk_batch rows = OLK_BATCH_INIT;
    rows.rows = 2;
    rows.fields[0] = (olk_field){filled(0), OLK_F32, OLK_SHAPE(2), .present = true};
    rows.fields[1] = (olk_field){filled(0), OLK_I32, .present = true};
    return rows;
}

void run_in_block(void (*body)(void)) {
    olk_batch rows = batch();
    shared.block_body = body;
    olk_forward_backward(built_model(), &rows);
    assert_non_null(shared.block);
}

olk_block *running_block(void) {
    return shared.block;
}

static olk_model *make_model(olk_job *job, const olk_model_options *options, void *context) {
    (void)context;
    olk_model *model = olk_model_create(job, OLK_F32);
    olk_model_configure(model, options);
    if (olk_model_build(described(model), OLK_WEIGHTS_ZERO) == OLK_OK)
        return model;
    olk_model_destroy(model);
    return NULL;
}

static void unmake_model(olk_model *model, void *context) {
    (void)context;
    olk_model_destroy(model);
}

olk_plan_options plan_options(void) {
    static olk_hardware hardware = OLK_HARDWARE_INIT;
    static olk_batch rows;
    rows = batch();
    assert_int_equal(olk_job_hardware(the_job(), &hardware), OLK_OK);
    olk_plan_options options = OLK_PLAN_OPTIONS_INIT;
    options.make = make_model;
    options.unmake = unmake_model;
    options.batch = &rows;
    options.hardware = &hardware;
    return options;
}

olk_plan *plan(void) {
    olk_plan_options options = plan_options();
    return own_plan(olk_plan_create(&options, NULL));
}

static olk_trainer *trainer_for(const char *model, const char *data, const char *out) {
    olk_trainer *made = own_trainer(olk_trainer_create(NULL, NULL));
    const char *const options[][2] = {{"model", model}, {"data", data},    {"out", out},
                                      {"steps", "1"},   {"device", "cpu"}, {"threads", "1"}};
    for (int i = 0; i < COUNT_OF(options); i++)
        assert_int_equal(olk_trainer_set(made, options[i][0], options[i][1]), OLK_OK);
    return made;
}

olk_trainer *trainer(void) {
    const char *folder = empty_folder();
    char config[128];
    snprintf(config, sizeof config, "%s/config.json", folder);
    file_of(config,
            "{\"model_type\": \"llama\", \"vocab_size\": 256, \"hidden_size\": 8, \"intermediate_size\": 8,"
            "\"num_hidden_layers\": 1, \"num_attention_heads\": 1, \"max_position_embeddings\": 8}");
    return trainer_for(folder, text_file(), new_path(""));
}

olk_trainer *exporter(void) {
    olk_trainer *made = trainer();
    assert_int_equal(olk_trainer_train(made), OLK_OK);
    olk_trainer_set(made, "checkpoint", olk_trainer_get(made, "out"));
    olk_trainer_set(made, "out", new_path(""));
    return made;
}

olk_trainer *tokenizing_trainer(void) {
    return trainer_for(tokenizer_file(), file_of(new_path(".txt"), "wewe"), new_path(".npy"));
}

olk_model_source model_source(void) {
    olk_model_source source = OLK_MODEL_SOURCE_INIT;
    source.make = plan_options().make;
    return source;
}

static olk_status read_nothing(int64_t first, int64_t count, void *const *fields, void *context,
                               olk_error *error) {
    (void)first, (void)count, (void)fields, (void)context, (void)error;
    return OLK_OK;
}

olk_batch_source batch_source(void) {
    olk_batch_source source = OLK_BATCH_SOURCE_INIT;
    source.samples = 2;
    source.fields[0].present = true;
    source.read = read_nothing;
    return source;
}

void ignore_event(const olk_event *event, void *context) {
    (void)event, (void)context;
}

olk_status zeroing_kernel(olk_custom_call *call) {
    const olk_custom_tensor *output = &call->outputs[0];
    shared.stream = call->stream;
    if (call->device == OLK_DEVICE_CPU && output->data)
        memset(output->data, 0, (size_t)output->count * olk_dtype_size(output->dtype));
    return OLK_OK;
}

olk_custom_op custom_op(void) {
    olk_custom_op op = OLK_CUSTOM_OP_INIT;
    op.name = "zeroing";
    op.dims = "...k, ...k -> ...k";
    op.cpu.forward = op.cuda.forward = zeroing_kernel;
    op.settings_bytes = 8;
    return op;
}

void *a_stream(void) {
    olk_custom_op op = custom_op();
    olk_custom(&op, filled(0), pair(cube(OLK_F32, 2), cube(OLK_F32, 2)), 2);
    return shared.stream;
}

olk_custom_call *custom_call(void) {
    olk_custom_call *call = filled(0);
    call->error = error_record();
    return call;
}

olk_checkpoint_contents contents_of(olk_model *model) {
    olk_checkpoint_contents contents = OLK_CHECKPOINT_CONTENTS_INIT;
    contents.model = model;
    contents.optimizer = optimizer_of(model);
    return contents;
}

olk_checkpoint *checkpoint_of(olk_model *model) {
    return own_checkpoint(olk_checkpoint_open(saved(model), NULL));
}

olk_checkpoint_writer *checkpoint_writer(void) {
    olk_checkpoint_contents contents = contents_of(built_model());
    return own_checkpoint_writer(olk_checkpoint_begin(the_job(), new_path(""), &contents));
}

olk_safetensors *safetensors(void) {
    return own_safetensors(olk_safetensors_open(weights_file(), NULL));
}

olk_safetensors_writer *safetensors_writer(bool written) {
    olk_safetensors_writer *writer =
        own_safetensors_writer(olk_safetensors_writer_create(new_path(""), OLK_F32, NULL));
    assert_int_equal(olk_safetensors_writer_add(writer, "weight", OLK_SHAPE(2, 2), NULL), OLK_OK);
    if (written)
        assert_int_equal(olk_safetensors_writer_write(writer, 0, 0, 4, filled(0), NULL), OLK_OK);
    return writer;
}

olk_tokenizer *tokenizer(void) {
    if (!shared.tokenizer)
        shared.tokenizer = own_tokenizer(olk_tokenizer_open(tokenizer_file(), NULL));
    return shared.tokenizer;
}

olk_encoder *encoder(void) {
    return own_encoder(olk_encoder_create(tokenizer(), (olk_progress){0}, NULL));
}

olk_ids *empty_ids(void) {
    return own_ids(filled(0));
}

olk_chat_options chat_options(void) {
    olk_chat_options options = OLK_CHAT_OPTIONS_INIT;
    options.format = "chatml";
    return options;
}

olk_chat *chat(void) {
    olk_chat_options options = chat_options();
    return own_chat(olk_chat_open(empty_folder(), tokenizer(), &options, NULL));
}

olk_dataset_options dataset_options(void) {
    olk_dataset_options options = OLK_DATASET_OPTIONS_INIT;
    options.seq_len = 2;
    options.vocabulary = 256;
    options.text_as_bytes = true;
    return options;
}

olk_dataset *dataset(void) {
    olk_dataset_options options = dataset_options();
    return own_dataset(olk_dataset_open((const char *[]){text_file()}, 1, &options, NULL));
}

olk_lm_source *lm_source(void) {
    return own_source(olk_lm_source_open(model_folder(), NULL, NULL));
}

olk_lm *language_model(void) {
    return own_lm(olk_lm_create(the_job(), lm_source(), NULL));
}

olk_tensor *cross_entropy_head(olk_block *block, olk_lm_output *output, void *context) {
    (void)context;
    shared.output = output;
    if (shared.block_body)
        shared.block_body();
    return olk_lm_cross_entropy(output, olk_block_field(block, OLK_FIELD_LABELS));
}

void add_head_parameter(olk_model *model, void *context) {
    (void)context;
    olk_model_add_parameter(model, "head", OLK_SHAPE(2), NULL);
}

const olk_batch *token_batch(void) {
    static olk_batch tokens = OLK_BATCH_INIT;
    tokens.rows = 2;
    tokens.fields[OLK_FIELD_TOKENS] = (olk_field){filled(0), OLK_I32, OLK_SHAPE(2), .present = true};
    tokens.fields[OLK_FIELD_LABELS] = tokens.fields[OLK_FIELD_TOKENS];
    return &tokens;
}

void run_in_head(void (*body)(void)) {
    olk_lm_options options = OLK_LM_OPTIONS_INIT;
    options.head = cross_entropy_head;
    shared.block_body = body;
    olk_forward_backward(olk_lm_model(own_lm(olk_lm_create(the_job(), lm_source(), &options))),
                         token_batch());
    assert_non_null(shared.output);
}

olk_lm_output *running_output(void) {
    return shared.output;
}

const char *exported_model(void) {
    const char *folder = new_path("");
    olk_lm_save(language_model(), folder, OLK_F32);
    return folder;
}

olk_lm_source *exported_source(void) {
    return own_source(olk_lm_source_open(exported_model(), NULL, NULL));
}

olk_lm_sequence *sequence(int tokens) {
    olk_lm_sequence *made = own_sequence(olk_lm_sequence_create(language_model()));
    if (tokens > 0)
        olk_lm_sequence_append(made, filled(0), tokens);
    return made;
}
