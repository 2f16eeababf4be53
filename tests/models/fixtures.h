/* The models that make_fixtures.py wrote, and altered copies of them. */
#ifndef OLK_TESTS_MODELS_FIXTURES_H
#define OLK_TESTS_MODELS_FIXTURES_H

#include <jansson.h>

#include "tests/io/scratch.h"

#define GPT2 FIXTURES "/gpt2"
#define LLAMA_TIED FIXTURES "/llama-tied"
#define LLAMA_UNTIED FIXTURES "/llama-untied"
#define FIXTURE_TOKENS FIXTURES "/tokens.npy"
extern const char *const all_fixtures[3];

enum {
    FIXTURE_BATCH = 7,
    FIXTURE_SEQ_LEN = 13
};

/* <folder>/<name>, valid until a few more calls. */
const char *path_in(const char *folder, const char *name);

/* These fail the test if they cannot do it. The caller releases, closes or frees the result. */
json_t *read_json(const char *folder, const char *name);
olk_lm_source *open_source(const char *folder);
olk_safetensors *open_tensors(const char *folder, const char *name);
float *read_tensor(const olk_safetensors *file, const char *name, int64_t *count);

double number_at(const json_t *object, const char *key);

/* Makes `folder` anew with only a config: the fixture's, or an empty one for NULL, with `changes` laid over
 * it. A change to null removes the key. The text is JSON with ' for ". */
void make_config(const char *folder, const char *fixture, const char *changes);
void make_config_from_json(const char *folder, const char *fixture, json_t *changes);

/* Writes a file of a fixture's weights, in f32. */
typedef struct weights_copy {
    const char *fixture;
    const char *strip;    /* a prefix to take off the names */
    const char *only;     /* a pattern of the names to keep */
    const char *except;   /* and of those to leave out */
    const char *extra;    /* one more tensor, */
    const char *extra_is; /* which is a copy of this one */
} weights_copy;
void copy_weights(const char *path, weights_copy copy);

/* make_config, with all of the fixture's weights. */
void copy_model(const char *folder, const char *fixture, const char *changes);

#endif
