#include "tests/models/fixtures.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

const char *const all_fixtures[3] = {GPT2, LLAMA_TIED, LLAMA_UNTIED};

const char *path_in(const char *folder, const char *name) {
    static char paths[4][PATH_MAX];
    static unsigned next;
    char *path = paths[next++ % COUNT_OF(paths)];
    snprintf(path, PATH_MAX, "%s/%s", folder, name);
    return path;
}

json_t *read_json(const char *folder, const char *name) {
    json_error_t error;
    json_t *root = json_load_file(path_in(folder, name), 0, &error);
    if (!root)
        fail_msg("%s", error.text);
    return root;
}

olk_lm_source *open_source(const char *folder) {
    olk_error error;
    olk_lm_source *source = olk_lm_source_open(folder, NULL, &error);
    if (!source)
        fail_msg("%s", error.message);
    return source;
}

olk_safetensors *open_tensors(const char *folder, const char *name) {
    olk_error error;
    olk_safetensors *file = olk_safetensors_open(path_in(folder, name), &error);
    if (!file)
        fail_msg("%s", error.message);
    return file;
}

static olk_safetensors_entry find_entry(const olk_safetensors *file, const char *name) {
    olk_safetensors_entry entry = OLK_SAFETENSORS_ENTRY_INIT;
    if (olk_safetensors_describe(file, olk_safetensors_find(file, name), &entry) != OLK_OK)
        fail_msg("there is no tensor %s", name);
    return entry;
}

float *read_tensor(const olk_safetensors *file, const char *name, int64_t *count) {
    olk_shape shape = find_entry(file, name).shape;
    *count = 1;
    for (int i = 0; i < shape.dims; i++)
        *count *= shape.size[i];
    float *values = malloc(*count * sizeof *values);
    assert_int_equal(olk_safetensors_read(file, olk_safetensors_find(file, name), 0, *count, values, NULL),
                     OLK_OK);
    return values;
}

double number_at(const json_t *object, const char *key) {
    if (!json_is_number(json_object_get(object, key)))
        fail_msg("%s is no number", key);
    return json_number_value(json_object_get(object, key));
}

void make_config_from_json(const char *folder, const char *fixture, json_t *changes) {
    json_t *config = fixture ? read_json(fixture, "config.json") : json_object(), *value;
    const char *key;
    json_object_foreach(changes, key, value) {
        if (json_is_null(value))
            json_object_del(config, key);
        else
            json_object_set(config, key, value);
    }
    scratch_remove(folder);
    assert_int_equal(mkdir(folder, 0700), 0);
    assert_int_equal(json_dump_file(config, path_in(folder, "config.json"), 0), 0);
    json_decref(config);
}

void make_config(const char *folder, const char *fixture, const char *changes) {
    char text[512];
    snprintf(text, sizeof text, "{%s}", changes);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    json_t *parsed = json_loads(text, 0, NULL);
    assert_non_null(parsed);
    make_config_from_json(folder, fixture, parsed);
    json_decref(parsed);
}

void copy_weights(const char *path, weights_copy copy) {
    olk_safetensors *from = open_tensors(copy.fixture, "model.safetensors");
    olk_safetensors_writer *writer = olk_safetensors_writer_create(path, OLK_F32, NULL);
    const char *sources[64];
    int count = 0;
    for (int i = 0; i < olk_safetensors_count(from); i++) {
        olk_safetensors_entry entry = OLK_SAFETENSORS_ENTRY_INIT;
        olk_safetensors_describe(from, i, &entry);
        if ((copy.only && fnmatch(copy.only, entry.name, 0) != 0) ||
            (copy.except && fnmatch(copy.except, entry.name, 0) == 0))
            continue;
        sources[count++] = entry.name;
        const char *name = entry.name + (copy.strip ? strlen(copy.strip) : 0);
        assert_int_equal(olk_safetensors_writer_add(writer, name, entry.shape, NULL), OLK_OK);
    }
    if (copy.extra) {
        sources[count++] = copy.extra_is;
        olk_shape shape = find_entry(from, copy.extra_is).shape;
        assert_int_equal(olk_safetensors_writer_add(writer, copy.extra, shape, NULL), OLK_OK);
    }
    for (int i = 0; i < count; i++) {
        int64_t elements;
        float *values = read_tensor(from, sources[i], &elements);
        assert_int_equal(olk_safetensors_writer_write(writer, i, 0, elements, values, NULL), OLK_OK);
        free(values);
    }
    assert_int_equal(olk_safetensors_writer_finish(writer, NULL), OLK_OK);
    olk_safetensors_writer_destroy(writer);
    olk_safetensors_close(from);
}

void copy_model(const char *folder, const char *fixture, const char *changes) {
    make_config(folder, fixture, changes);
    copy_weights(path_in(folder, "model.safetensors"), (weights_copy){.fixture = fixture});
}
