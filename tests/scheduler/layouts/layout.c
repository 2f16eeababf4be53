#include "tests/scheduler/layouts/layout.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_TESTS = 1024
};

typedef struct added_test {
    char name[160];
    CMUnitTestFunction function;
    const void *argument;
    layout chosen;
} added_test;

static added_test added[MAX_TESTS];
static int added_count;

layout tested_layout = {.tensor = 1, .pipeline = 1};

int launched_ranks(void) {
    int ranks;
    assert_int_equal(olk_world_start(NULL, &ranks, NULL), OLK_OK);
    return ranks;
}

static bool read_number(const char *word, const char *prefix, int *number) {
    if (strncmp(word, prefix, strlen(prefix)) != 0)
        return false;
    char *end;
    *number = (int)strtol(word + strlen(prefix), &end, 10);
    return *end == '\0';
}

layout layout_parse(const char *text) {
    layout parsed = ONE_RANK;
    char words[128];
    snprintf(words, sizeof words, "%s", text);
    for (char *rest, *word = strtok_r(words, " ", &rest); word; word = strtok_r(NULL, " ", &rest)) {
        if (strcmp(word, "any") == 0)
            parsed.data = launched_ranks();
        else if (strcmp(word, "recompute") == 0)
            parsed.recompute = true;
        else if (!read_number(word, "dp", &parsed.data) && !read_number(word, "tp", &parsed.tensor) &&
                 !read_number(word, "pp", &parsed.pipeline) && !read_number(word, "zero", &parsed.zero) &&
                 !read_number(word, "micro", &parsed.micro_batch))
            fail_msg("\"%s\" is no part of a layout", word);
    }
    return parsed;
}

int layout_ranks(layout chosen) {
    return chosen.data * chosen.tensor * chosen.pipeline;
}

olk_job_options layout_job_options(layout chosen) {
    olk_job_options options = test_job_options();
    options.tensor_ranks = chosen.tensor;
    options.pipeline_ranks = chosen.pipeline;
    return options;
}

olk_job_options layout_meta_options(layout chosen, int rank) {
    olk_job_options options = layout_job_options(chosen);
    options.device = OLK_DEVICE_META;
    options.meta_rank = rank;
    options.meta_ranks = layout_ranks(chosen);
    return options;
}

olk_job_options reference_job_options(void) {
    olk_job_options options = OLK_JOB_OPTIONS_INIT;
    options.device = OLK_DEVICE_CPU;
    options.threads = 1;
    options.alone = true;
    return options;
}

olk_model_options layout_model_options(layout chosen) {
    olk_model_options options = OLK_MODEL_OPTIONS_INIT;
    options.zero = chosen.zero;
    options.recompute = chosen.recompute;
    return options;
}

void add_in_layout(const char *name, CMUnitTestFunction test, const void *argument, layout chosen) {
    if (layout_ranks(chosen) != launched_ranks())
        return;
    assert_in_range(added_count, 0, MAX_TESTS - 1);
    added_test *entry = &added[added_count++];
    *entry = (added_test){.function = test, .argument = argument, .chosen = chosen};
    snprintf(entry->name, sizeof entry->name, "%s in dp%d tp%d pp%d zero%d micro%d%s", name, chosen.data,
             chosen.tensor, chosen.pipeline, chosen.zero, chosen.micro_batch,
             chosen.recompute ? " recompute" : "");
}

static void add_in_each(const char *name, CMUnitTestFunction test, const char *list) {
    char texts[1024];
    assert_in_range(snprintf(texts, sizeof texts, "%s", list), 0, sizeof texts - 1);
    for (char *rest, *text = strtok_r(texts, ",", &rest); text; text = strtok_r(NULL, ",", &rest))
        add_in_layout(name, test, NULL, layout_parse(text));
}

void add_in_layouts(const char *name, CMUnitTestFunction test, const char *on_all_devices,
                    const char *on_cpu) {
    add_in_each(name, test, on_all_devices);
    if (test_job_options().device == OLK_DEVICE_CPU)
        add_in_each(name, test, on_cpu);
}

static void run_one(void **state) {
    const added_test *entry = *state;
    void *argument = (void *)entry->argument;
    tested_layout = entry->chosen;
    entry->function(&argument);
}

int run_added_tests(const char *group) {
    static struct CMUnitTest tests[MAX_TESTS];
    int count = added_count;
    for (int i = 0; i < count; i++)
        tests[i] =
            (struct CMUnitTest){.name = added[i].name, .test_func = run_one, .initial_state = &added[i]};
    layout usual = tested_layout;
    int failed = count ? _cmocka_run_group_tests(group, tests, (size_t)count, NULL, NULL) : 0;
    tested_layout = usual;
    added_count = 0;
    return failed;
}
