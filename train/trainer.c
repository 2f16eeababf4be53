/* The public functions of oarlock/trainer.h. This is where an action gets its model provider and its data
 * provider; nothing after that asks which ones they are. */
#include "train/trainer.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/error.h"
#include "runtime/core/sized.h"
#include "train/actions/actions.h"
#include "train/data/custom_data.h"
#include "train/events.h"
#include "train/language_model/language_model.h"
#include "train/loop/stop.h"
#include "train/options/config.h"
#include "train/run.h"
#include "util/clock.h"

static const olk_trainer_info no_result = {.size = sizeof no_result, .loss = NAN, .val_loss = NAN};

olk_trainer *olk_trainer_create(const olk_trainer_setup *setup, olk_error *error) {
    olk_trainer_setup own = OLK_TRAINER_SETUP_INIT;
    if (olk_sized_read(&own, setup, error) != OLK_OK)
        return NULL;
    olk_trainer *trainer = calloc(1, sizeof *trainer);
    train_run *run = calloc(1, sizeof *run);
    language_inputs *language = calloc(1, sizeof *language);
    if (!trainer || !run || !language) {
        free(language);
        free(run);
        free(trainer);
        olk_error_no_host_memory(error);
        return NULL;
    }
    trainer->run = run;
    trainer->language = language;
    trainer->setup = own;
    trainer->options.values = options_defaults();
    trainer->lm_options = (olk_lm_options)OLK_LM_OPTIONS_INIT;
    trainer->result = no_result;
    return trainer;
}

static void forget_result(olk_trainer *trainer) {
    free((char *)trainer->result.json);
    trainer->result = no_result;
    trainer->error.kind = OLK_OK;
}

void olk_trainer_destroy(olk_trainer *trainer) {
    /* After a fatal error a thread may still be writing a checkpoint of the trainer's run. */
    if (!trainer || trainer->is_running || trainer->error.fatal)
        return;
    forget_result(trainer);
    options_free(&trainer->options);
    free(trainer->language);
    free(trainer->run);
    free(trainer);
}

olk_status olk_trainer_raise(olk_trainer *trainer, const olk_error *error) {
    if (!trainer)
        return OLK_ERROR_ARGUMENT;
    olk_error misuse;
    if (!error || error->kind == OLK_OK) {
        olk_error_set(&misuse, OLK_ERROR_ARGUMENT, "the error to raise is NULL, or has the kind OLK_OK");
        error = &misuse;
    }
    if (trainer->raised.kind == OLK_OK)
        trainer->raised = *error;
    return error->kind;
}

void olk_trainer_stop(olk_trainer *trainer) {
    if (trainer)
        trainer->stop_requests++;
}

const olk_error *olk_trainer_error(const olk_trainer *trainer) {
    static const olk_error no_trainer = {
        .kind = OLK_ERROR_ARGUMENT, .rank = -1, .message = "the trainer is NULL"};
    if (!trainer)
        return &no_trainer;
    if (trainer->raised.kind != OLK_OK && !trainer->error.fatal)
        return &trainer->raised;
    return trainer->error.kind != OLK_OK ? &trainer->error : NULL;
}

olk_status olk_trainer_describe(const olk_trainer *trainer, olk_trainer_info *info) {
    return trainer ? olk_sized_write(info, &trainer->result) : OLK_ERROR_ARGUMENT;
}

olk_status trainer_keep_details(olk_trainer *trainer, json_t *details, olk_error *error) {
    free((char *)trainer->result.json);
    trainer->result.json = json_dumps(details, 0);
    json_decref(details);
    return trainer->result.json ? OLK_OK : olk_error_no_host_memory(error);
}

/* Setters. */

static olk_status refuse(olk_trainer *trainer, const char *message) {
    olk_error error;
    olk_error_set(&error, OLK_ERROR_ARGUMENT, "%s", message);
    return olk_trainer_raise(trainer, &error);
}

/* An action borrows from the trainer, so nothing may change under it. After a fatal error it never gives
 * that back. */
static olk_status check_idle(olk_trainer *trainer) {
    if (trainer && trainer->error.fatal)
        return OLK_ERROR_ARGUMENT;
    if (!trainer || trainer->is_running)
        return refuse(trainer, "a callback cannot change its trainer, nor start another action with it");
    return OLK_OK;
}

static const option_row *row_named(const char *name) {
    return name ? option_find(name, strlen(name)) : NULL;
}

/* Suggests the option that is meant, if `name` is its flag with or without the leading dashes. */
static void describe_unknown_option(const char *name, olk_error *error) {
    short_text flag = flag_of(name + strspn(name, "-"));
    for (const option_row *row = option_table; row < option_table + OPTION_COUNT; row++) {
        if (strcmp(flag_of(row->name).text, flag.text) == 0) {
            olk_error_set(error, OLK_ERROR_ARGUMENT, "'%.200s' is not an option: did you mean %s?", name,
                          row->name);
            return;
        }
    }
    olk_error_set(error, OLK_ERROR_ARGUMENT,
                  "'%.200s' is not an option: olk_trainer_option lists the names, and " OTHER_NAMES_HINT,
                  name);
}

olk_status olk_trainer_set(olk_trainer *trainer, const char *name, const char *value) {
    if (check_idle(trainer) != OLK_OK)
        return OLK_ERROR_ARGUMENT;
    const option_row *row = row_named(name);
    olk_error error;
    if (!row) {
        describe_unknown_option(name ? name : "(NULL)", &error);
        return olk_trainer_raise(trainer, &error);
    }
    olk_trainer *outer = events_route_to(trainer);
    olk_status status = options_set(&trainer->options, row, value, &error);
    events_route_to(outer);
    return status == OLK_OK ? OLK_OK : olk_trainer_raise(trainer, &error);
}

/* Text that reads back as the same number. Unlike printf, jansson writes a decimal point in any locale. */
static short_text number_to_text(double value) {
    short_text number = {""};
    if (!isfinite(value) || (value == trunc(value) && fabs(value) < 0x1p63)) {
        snprintf(number.text, sizeof number.text, "%.0f", value);
    } else {
        json_t *real = json_real(value);
        json_dumpb(real, number.text, sizeof number.text - 1, JSON_ENCODE_ANY);
        json_decref(real);
    }
    return number;
}

olk_status olk_trainer_set_number(olk_trainer *trainer, const char *name, double value) {
    const option_row *row = row_named(name);
    long_text text = {""};
    text_append(&text, "%s%s", number_to_text(value).text,
                row && row->type == OLK_OPTION_DURATION ? "s" : "");
    return olk_trainer_set(trainer, name, text.text);
}

const char *olk_trainer_get(const olk_trainer *trainer, const char *name) {
    const option_row *row = row_named(name);
    if (!trainer || !row)
        return NULL;
    const char *text = trainer->options.texts[row - option_table];
    return text ? text : row->default_value;
}

olk_status olk_trainer_option(int index, olk_option_info *info) {
    if (index < 0 || index >= OPTION_COUNT)
        return OLK_ERROR_INDEX;
    const option_row *row = &option_table[index];
    const olk_option_info own = {.size = sizeof own,
                                 .name = row->name,
                                 .group = row->group,
                                 .value_name = row->value_name,
                                 .help = row->help,
                                 .default_value = row->default_value,
                                 .choices = option_choices(row),
                                 .type = row->type,
                                 .actions = option_actions(row)};
    return olk_sized_write(info, &own);
}

/* Lays the caller's struct over `own`, which its initialiser has filled. */
static olk_status read_struct(olk_trainer *trainer, void *own, const void *callers) {
    olk_error error;
    if (check_idle(trainer) != OLK_OK)
        return OLK_ERROR_ARGUMENT;
    return olk_sized_read(own, callers, &error) == OLK_OK ? OLK_OK : olk_trainer_raise(trainer, &error);
}

olk_status olk_trainer_set_model(olk_trainer *trainer, const olk_model_source *source) {
    olk_model_source own = OLK_MODEL_SOURCE_INIT;
    if (read_struct(trainer, &own, source) != OLK_OK)
        return OLK_ERROR_ARGUMENT;
    if (source && !own.make)
        return refuse(trainer, "a model source needs a `make` function");
    if (own.dtype != OLK_F32 && own.dtype != OLK_BF16)
        return refuse(trainer, "a model source's dtype must be f32 or bf16");
    snprintf(trainer->model_name.text, sizeof trainer->model_name.text, "%s", own.name ? own.name : "custom");
    own.name = trainer->model_name.text;
    trainer->model = own;
    return OLK_OK;
}

olk_status olk_trainer_set_lm_options(olk_trainer *trainer, const olk_lm_options *options) {
    olk_lm_options own = OLK_LM_OPTIONS_INIT;
    if (read_struct(trainer, &own, options) != OLK_OK)
        return OLK_ERROR_ARGUMENT;
    trainer->lm_options = own;
    return OLK_OK;
}

static olk_status read_batch_source(olk_trainer *trainer, olk_batch_source *to,
                                    const olk_batch_source *source) {
    olk_batch_source own = OLK_BATCH_SOURCE_INIT;
    olk_error error;
    if (read_struct(trainer, &own, source) != OLK_OK)
        return OLK_ERROR_ARGUMENT;
    if (source && custom_data_check(&own, &error) != OLK_OK)
        return olk_trainer_raise(trainer, &error);
    *to = own;
    return OLK_OK;
}

olk_status olk_trainer_set_data(olk_trainer *trainer, const olk_batch_source *source) {
    return trainer ? read_batch_source(trainer, &trainer->data, source) : OLK_ERROR_ARGUMENT;
}

olk_status olk_trainer_set_val_data(olk_trainer *trainer, const olk_batch_source *source) {
    return trainer ? read_batch_source(trainer, &trainer->val_data, source) : OLK_ERROR_ARGUMENT;
}

olk_status olk_trainer_set_callback(olk_trainer *trainer, olk_trainer_callback *callback, void *context) {
    if (check_idle(trainer) != OLK_OK)
        return OLK_ERROR_ARGUMENT;
    trainer->callback = callback;
    trainer->callback_context = context;
    return OLK_OK;
}

/* Actions. */

static void choose_providers(train_run *run) {
    const olk_trainer *trainer = run->trainer;
    unsigned absent = 0;
    run->model_provider = &language_model_provider;
    run->data_provider = &token_data_provider;
    if (trainer->model.make) {
        run->model_provider = &custom_model_provider;
        absent |= BUILT_IN_MODEL;
    }
    if (trainer->data.read) {
        run->data_provider = &custom_data_provider;
        custom_data_attach(run);
        absent |= BUILT_IN_DATA;
    }

    if (run->bad_options.kind != OLK_OK)
        return;
    if (trainer->val_data.read && !trainer->data.read)
        olk_error_set(&run->bad_options, OLK_ERROR_ARGUMENT,
                      "a batch source for validation needs one for training: call olk_trainer_set_data too");
    else if (trainer->model.make && trainer->lm_options.head)
        olk_error_set(
            &run->bad_options, OLK_ERROR_ARGUMENT,
            "the head of olk_trainer_set_lm_options does not apply to a model of your own: leave it "
            "out");
    else
        options_check_needs(&trainer->options, absent, &run->bad_options);
}

/* Such a run would take all of its steps, and export the weights that it began with. */
static void refuse_untrainable_model(train_run *run) {
    const olk_trainer *trainer = run->trainer;
    bool is_all_frozen =
        !trainer->model.make && trainer->lm_options.frozen && !trainer->lm_options.head_setup;
    if (is_all_frozen && run->bad_options.kind == OLK_OK)
        olk_error_set(&run->bad_options, OLK_ERROR_ARGUMENT,
                      "there is nothing to train: the model is `frozen`, and has no `head_setup` that adds "
                      "parameters");
}

static olk_run_outcome run_with_providers(olk_trainer *trainer, olk_action action,
                                          olk_run_outcome (*perform)(train_run *run)) {
    train_run *run = trainer->run;
    *trainer->language = (language_inputs){0};
    *run = (train_run){.trainer = trainer,
                       .given = options_for_action(&trainer->options, action),
                       .bad_options = trainer->raised,
                       .lm = trainer->language};
    trainer->raised.kind = OLK_OK;
    run->config = config_from(&run->given);
    choose_providers(run);
    if (action == OLK_ACTION_TRAIN || action == OLK_ACTION_VERIFY)
        refuse_untrainable_model(run);
    olk_run_outcome outcome = perform(run);
    /* After a fatal error the disk may be what has hung. */
    if (!trainer->error.fatal)
        language_inputs_close(trainer->language);
    return outcome;
}

static olk_status run_action(olk_trainer *trainer, olk_action action,
                             olk_run_outcome (*perform)(train_run *run)) {
    if (trainer && trainer->error.fatal)
        return trainer->error.kind;
    if (check_idle(trainer) != OLK_OK)
        return OLK_ERROR_ARGUMENT;
    forget_result(trainer);
    trainer->is_running = true;
    trainer->rank = 0;
    trainer->ranks = 1;
    trainer->started = trainer->setup.owns_process ? stop_process_start() : clock_seconds();
    olk_trainer *outer = events_route_to(trainer);
    trainer->result.outcome = run_with_providers(trainer, action, perform);
    events_route_to(outer);
    trainer->raised.kind = OLK_OK;
    trainer->is_running = false;
    return trainer->error.kind;
}

olk_status olk_trainer_train(olk_trainer *trainer) {
    return run_action(trainer, OLK_ACTION_TRAIN, action_train);
}

olk_status olk_trainer_evaluate(olk_trainer *trainer) {
    return run_action(trainer, OLK_ACTION_EVALUATE, action_evaluate);
}

olk_status olk_trainer_verify(olk_trainer *trainer) {
    return run_action(trainer, OLK_ACTION_VERIFY, action_verify);
}

olk_status olk_trainer_plan(olk_trainer *trainer) {
    return run_action(trainer, OLK_ACTION_PLAN, action_plan);
}

olk_status olk_trainer_export(olk_trainer *trainer) {
    return run_action(trainer, OLK_ACTION_EXPORT, action_export);
}

olk_status olk_trainer_tokenize(olk_trainer *trainer) {
    return run_action(trainer, OLK_ACTION_TOKENIZE, action_tokenize);
}
