/* Trains each fixture with the oarlock command, and compares the result with PyTorch's in float64.
 *
 * Usage: test_lm_parity DTYPE MICRO_BATCH LAUNCHER... OARLOCK */
#include <math.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/models/fixtures.h"

#define OUT "out"

enum {
    MAX_LAUNCHER_WORDS = 16
};

static const char *dtype, *micro_batch;
static char **launcher;

/* The worst relative error of any step; for weights, the distance from PyTorch's over the
 * distance trained. */
typedef struct errors {
    double loss, grad_norm, weights;
} errors;

/* Rounding in bf16 has no one right result, so the measure is PyTorch's own error in bf16, the largest over
 * the fixtures. Twice that allows for another order of rounding. */
static errors tolerances(void) {
    if (strcmp(dtype, "f32") == 0)
        return (errors){3e-5, 2e-4, 1e-3};
    errors most = {0};
    for (int i = 0; i < COUNT_OF(all_fixtures); i++) {
        json_t *expected = read_json(all_fixtures[i], "expected.json");
        const json_t *theirs = json_object_get(expected, "pytorch_bf16_errors");
        most.loss = fmax(most.loss, 2 * number_at(theirs, "loss"));
        most.grad_norm = fmax(most.grad_norm, 2 * number_at(theirs, "grad_norm"));
        most.weights = fmax(most.weights, 2 * number_at(theirs, "weights"));
        json_decref(expected);
    }
    return most;
}

static void train(const char *fixture) {
    const char *device = test_job_options().device == OLK_DEVICE_CUDA ? "cuda" : "cpu",
               *data = FIXTURE_TOKENS;
    /* clang-format off */
    const char *const options[] = {
        "train", "--model", fixture, "--data", data, "--out", OUT,
        "--device", device, "--dtype", dtype, "--micro-batch", micro_batch,
        "--steps", "6", "--batch", "7", "--seq-len", "13", "--no-shuffle",
        "--lr", "3e-3", "--weight-decay", "0.5", "--clip", "1", "--schedule", "constant", "--warmup", "0", NULL};
    /* clang-format on */
    const char *words[MAX_LAUNCHER_WORDS + COUNT_OF(options)];
    int count = 0;
    for (; launcher[count]; count++)
        words[count] = launcher[count];
    memcpy(words + count, options, sizeof options);
    pid_t child;
    int status;
    assert_int_equal(posix_spawnp(&child, words[0], NULL, NULL, (char *const *)words, environ), 0);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

static void compare_steps(const char *fixture, errors *found) {
    json_t *expected = read_json(fixture, "expected.json"), *steps = json_object_get(expected, "steps");
    FILE *metrics = fopen(OUT "/metrics.jsonl", "r");
    assert_non_null(metrics);
    size_t count = 0;
    for (json_t *line; (line = json_loadf(metrics, JSON_DISABLE_EOF_CHECK, NULL)); json_decref(line)) {
        if (json_object_get(line, "event"))
            continue;
        const json_t *step = json_array_get(steps, count++);
        assert_near(number_at(line, "step"), count, 0);
        found->loss = fmax(found->loss, fabs(number_at(line, "loss") / number_at(step, "loss") - 1));
        found->grad_norm =
            fmax(found->grad_norm, fabs(number_at(line, "grad_norm") / number_at(step, "grad_norm") - 1));
    }
    assert_int_equal(count, json_array_size(steps));
    fclose(metrics);
    json_decref(expected);
}

/* Softmax ignores GPT-2's key bias, so its gradient is only rounding, which Adam magnifies: it is
 * left out. */
static double distance_from_trained(const char *fixture, const char *folder) {
    olk_safetensors *trained = open_tensors(fixture, "trained.safetensors");
    olk_safetensors *other = open_tensors(folder, "model.safetensors");
    assert_int_equal(olk_safetensors_count(other), olk_safetensors_count(trained));
    double squares = 0;
    for (int i = 0; i < olk_safetensors_count(trained); i++) {
        olk_safetensors_entry entry = OLK_SAFETENSORS_ENTRY_INIT;
        olk_safetensors_describe(trained, i, &entry);
        int64_t count, other_count;
        float *expected = read_tensor(trained, entry.name, &count);
        float *values = read_tensor(other, entry.name, &other_count);
        assert_int_equal(other_count, count);
        bool has_key_bias = strstr(entry.name, "c_attn.bias");
        for (int64_t j = 0; j < count; j++)
            if (!has_key_bias || 3 * j / count != 1)
                squares += pow(values[j] - expected[j], 2);
        free(expected);
        free(values);
    }
    olk_safetensors_close(trained);
    olk_safetensors_close(other);
    return sqrt(squares);
}

static void training_follows_pytorch(void **state) {
    (void)state;
    errors allowed = tolerances();
    for (int i = 0; i < COUNT_OF(all_fixtures); i++) {
        const char *fixture = all_fixtures[i];
        train(fixture);
        errors found = {.weights = distance_from_trained(fixture, OUT "/model") /
                                   distance_from_trained(fixture, fixture)};
        compare_steps(fixture, &found);
        print_message("%s: errors of %.1e in loss, %.1e in grad_norm, %.1e in weights\n", basename(fixture),
                      found.loss, found.grad_norm, found.weights);
        assert_near(found.loss, 0, allowed.loss);
        assert_near(found.grad_norm, 0, allowed.grad_norm);
        assert_near(found.weights, 0, allowed.weights);
        scratch_remove(OUT);
    }
}

int main(int count, char **words) {
    if (count < 4 || count > 3 + MAX_LAUNCHER_WORDS)
        return 2;
    dtype = words[1];
    micro_batch = words[2];
    launcher = words + 3;
    const struct CMUnitTest tests[] = {scratch_test(training_follows_pytorch)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
