#include "io/dataset/record_keys.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "oarlock/ops.h"
#include "runtime/core/arithmetic.h"
#include "runtime/core/decimal.h"
#include "runtime/core/error.h"

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define ONLY_ANSWERS "only the assistant's messages can be trained on: remove it"

enum {
    IN_DIALOGUE = OLK_IN_COMPLETION | OLK_IN_CONVERSATION,
    IN_RECORD = OLK_IN_TEXT | IN_DIALOGUE,
    IN_MESSAGE = OLK_IN_ANSWER | OLK_IN_OTHER_MESSAGE
};

/* A key that has a value, and where its effects go. */
typedef struct entry {
    const olk_key_owner *owner;
    json_t *value;
    olk_key_effects *effects;
    const char *reason; /* why it is refused; a rule may replace the table's reason by a more exact one */
} entry;

typedef enum outcome {
    USED,
    UNUSED,
    REFUSED
} outcome;

/* Ignores case. Each of `words` must start with a lower-case letter. */
static bool is_among(const char *word, const char *const *words) {
    for (; word && *words; words++)
        if (tolower((unsigned char)*word) == **words && strcasecmp(word, *words) == 0)
            return true;
    return false;
}

static bool is_at(const entry *key, unsigned places) {
    return (key->owner->place & places) != 0;
}

static outcome refuse_because(entry *key, const char *reason) {
    key->reason = reason;
    return REFUSED;
}

/* Reads a boolean or a number, even as the string that a spreadsheet makes of it. Anything else gives NaN. */
static double number_of(const json_t *value) {
    const char *text = json_string_value(value);
    if (json_is_true(value) || is_among(text, WORDS("true", "yes")))
        return 1;
    if (json_is_false(value) || is_among(text, WORDS("false", "no")))
        return 0;
    if (!text)
        return json_is_number(value) ? json_number_value(value) : NAN;
    char *end;
    double number = olk_read_decimal(text, &end);
    return end > text && !*end ? number : NAN;
}

static bool is_truth_value(const json_t *value) {
    return json_is_boolean(value) || is_among(json_string_value(value), WORDS("true", "false"));
}

/* LLaMA-Factory writes a list of tools as a string. */
static bool is_empty(const json_t *value) {
    return (json_is_array(value) && json_array_size(value) == 0) ||
           (json_is_object(value) && json_object_size(value) == 0) ||
           is_among(json_string_value(value), WORDS("", "[]"));
}

/* Rules for the loss mask */

static outcome set_learned(entry *key, bool learned) {
    if (learned && is_at(key, OLK_IN_OTHER_MESSAGE))
        return refuse_because(key, ONLY_ANSWERS);
    if (!learned)
        key->effects->is_masked = true;
    return USED;
}

static outcome read_switch(entry *key, double when_learned) {
    double number = number_of(key->value);
    if (number == 0 || number == 1)
        return set_learned(key, number == when_learned);
    bool is_description = isnan(number) && !json_is_array(key->value) && is_at(key, IN_RECORD);
    return is_description ? UNUSED : REFUSED;
}

static outcome learn_if_set(entry *key) {
    return read_switch(key, 1);
}

static outcome learn_unless_set(entry *key) {
    return read_switch(key, 0);
}

/* NeMo names the roles to leave out. A number is refused, since some trainers learn where a mask is 1 and
 * others where it is 0. */
static outcome read_mask(entry *key) {
    if (is_among(json_string_value(key->value), WORDS("user", "human", "user,system", "system,user")))
        return USED;
    if (is_truth_value(key->value))
        return learn_unless_set(key);
    return is_at(key, OLK_IN_TEXT) && json_is_string(key->value) ? UNUSED : REFUSED;
}

/* A list is a set of classes, unless it marks tokens or steps as not to be learned. */
static outcome read_label_list(entry *key) {
    for (size_t i = 0; i < json_array_size(key->value); i++) {
        const json_t *label = json_array_get(key->value, i);
        if (json_number_value(label) == OLK_IGNORE || (json_is_false(label) && !is_at(key, OLK_IN_TEXT)))
            return refuse_because(key, "the loss mask cannot be set by token or by step: remove it");
    }
    return UNUSED;
}

/* A boolean accepts or rejects, as in KTO. Anything else is a class or a score. */
static outcome read_label(entry *key) {
    if (json_is_array(key->value))
        return read_label_list(key);
    if (is_at(key, OLK_IN_OTHER_MESSAGE) || (is_at(key, OLK_IN_TEXT) && !json_is_boolean(key->value)))
        return UNUSED;
    if (is_truth_value(key->value))
        return learn_if_set(key);
    double number = number_of(key->value);
    bool may_reject = number == 0 || number == -1 ||
                      is_among(json_string_value(key->value), WORDS("bad", "rejected", "undesirable"));
    return may_reject ? REFUSED : UNUSED;
}

static outcome learn_only_last(entry *key) {
    double number = number_of(key->value);
    key->effects->only_last = number == 1;
    return number == 0 || number == 1 ? USED : REFUSED;
}

/* Rules for text that is outside a record's usual keys */

static const json_t *last_of(const json_t *list) {
    return json_array_get(list, json_array_size(list) - 1);
}

static bool has_role(const json_t *message, const char *role) {
    const char *its = json_string_value(json_object_get(message, "role"));
    return its && strcmp(its, role) == 0;
}

/* The words of a string, of a message, or of a conversation's last message; or NULL. */
static const char *last_words(const json_t *value) {
    if (json_is_array(value))
        value = last_of(value);
    return json_string_value(json_is_object(value) ? json_object_get(value, "content") : value);
}

static const char *string_in(const entry *key, const char *name) {
    return json_string_value(json_object_get(key->owner->object, name));
}

static bool are_equal(const char *one, const char *other) {
    return one && other && strcmp(one, other) == 0;
}

static bool is_the_answer(const entry *key, const json_t *value) {
    const char *words = last_words(value);
    if (is_at(key, OLK_IN_TEXT))
        return words && strstr(string_in(key, "text"), words);
    const char *form = is_at(key, OLK_IN_COMPLETION) ? "completion" : "messages";
    return are_equal(words, last_words(json_object_get(key->owner->object, form)));
}

/* Preference datasets keep a copy of the chosen answer for supervised training. */
static outcome read_chosen(entry *key) {
    if (is_truth_value(key->value))
        return learn_if_set(key);
    return json_is_number(key->value) || is_the_answer(key, key->value) ? UNUSED : REFUSED;
}

static outcome read_rejected(entry *key) {
    if (is_truth_value(key->value))
        return learn_unless_set(key);
    const json_t *chosen = json_object_get(key->owner->object, "chosen");
    if (is_at(key, OLK_IN_TEXT) || !is_the_answer(key, key->value) || is_the_answer(key, chosen))
        return UNUSED;
    return set_learned(key, false);
}

static outcome read_answer_beside_messages(entry *key) {
    return has_role(last_of(json_object_get(key->owner->object, "messages")), "assistant") ? UNUSED : REFUSED;
}

/* A string, or Anthropic's and Bedrock's list with one block of text. NULL for anything else. */
static const char *text_of(const json_t *value) {
    if (json_array_size(value) == 1)
        value = json_object_get(json_array_get(value, 0), "text");
    const char *text = json_string_value(value);
    return text && strlen(text) == json_string_length(value) ? text : NULL;
}

static outcome set_once(entry *key, const char **effect, const char *text) {
    if (!text)
        return refuse_because(key, "it must be a string, with no \\u0000");
    if (*effect && strcmp(*effect, text) != 0)
        return REFUSED;
    *effect = text;
    return USED;
}

static outcome read_system(entry *key) {
    const char *text = text_of(key->value);
    const json_t *first = json_array_get(json_object_get(key->owner->object, "messages"), 0);
    if (has_role(first, "system"))
        return are_equal(text, last_words(first)) ? USED : REFUSED;
    return set_once(key, &key->effects->system, text);
}

/* Templates drop the white space around what they are given. */
static bool is_in_text_or_prompt(const entry *key, const char *words) {
    const char *whole = string_in(key, is_at(key, OLK_IN_TEXT) ? "text" : "prompt");
    while (isspace((unsigned char)*words))
        words++;
    size_t size = strlen(words);
    while (size > 0 && isspace((unsigned char)words[size - 1]))
        size--;
    return memmem(whole, strlen(whole), words, size) != NULL;
}

/* Datasets keep the parts from which a template wrote the text or the prompt. */
static outcome require_written(entry *key) {
    const char *words = text_of(key->value);
    return !words || is_in_text_or_prompt(key, words) ? UNUSED : REFUSED;
}

static outcome require_written_system(entry *key) {
    return is_at(key, OLK_IN_COMPLETION) && !text_of(key->value) ? REFUSED : require_written(key);
}

/* A chat template without reasoning ignores this key, as it does in transformers. */
static outcome read_reasoning(entry *key) {
    if (!key->owner->thinks || json_is_boolean(key->value))
        return UNUSED;
    return set_once(key, &key->effects->reasoning, text_of(key->value));
}

/* Rules for what is not supported */

static outcome refuse(entry *key) {
    (void)key;
    return REFUSED;
}

static outcome refuse_if_set(entry *key) {
    return number_of(key->value) == 0 ? UNUSED : REFUSED;
}

static outcome refuse_unless_set(entry *key) {
    return number_of(key->value) == 1 ? UNUSED : REFUSED;
}

/* A table's cell holds a list as a string. */
static outcome refuse_list(entry *key) {
    const char *text = json_string_value(key->value);
    return json_is_array(key->value) || (text && text[0] == '[') ? REFUSED : UNUSED;
}

/* The known templates read `enable_thinking` only for the generation prompt. */
static outcome read_template_arguments(entry *key) {
    const char *name;
    json_t *value;
    json_object_foreach(key->value, name, value) {
        if (!are_equal(name, "enable_thinking") && !json_is_null(value) && !is_empty(value))
            return REFUSED;
    }
    return json_is_object(key->value) ? UNUSED : REFUSED;
}

#define ALL_OR_NOTHING "only 1 or true (trained on) and 0 or false (masked) are supported"
#define NO_TOOLS "tool calls are not supported"
#define NO_SPANS "a part of a message or a text cannot be masked: mark whole answers with \"weight\": 0"
#define WHOLE_TURNS "every message ends its turn: join it to the next"

/* The first rule that matches a key and its place decides. Keys match in any case. The comments name the
 * tools that write them. */
static const struct rule {
    const char *keys[8];
    unsigned places;
    outcome (*apply)(entry *key);
    const char *reason;
} rules[] = {
    /* OpenAI, Mistral, Together and Axolotl; ms-swift; slime */
    {{"weight", "loss_weight", "sample_weight", "loss_scale", "loss_mask", "step_loss_mask"},
     IN_RECORD | IN_MESSAGE,
     learn_if_set,
     ALL_OR_NOTHING},
    /* Axolotl; LLaMA-Factory */
    {{"train", "training", "trainable", "learn", "kto_tag"},
     IN_RECORD | IN_MESSAGE,
     learn_if_set,
     ALL_OR_NOTHING},
    /* ms-swift */
    {{"loss", "has_loss", "compute_loss", "calculate_loss"}, IN_MESSAGE, learn_if_set, ALL_OR_NOTHING},
    /* torchtune */
    {{"masked"},
     IN_RECORD | IN_MESSAGE,
     learn_unless_set,
     "only true (masked) and false (trained on) are supported"},
    {{"mask"},
     IN_RECORD | IN_MESSAGE,
     read_mask,
     "trainers differ on what that means: mark what is not to be learned with \"weight\": 0"},
    /* TRL and ms-swift */
    {{"label", "labels", "loss", "desirable"},
     IN_RECORD | IN_MESSAGE,
     read_label,
     "that may be a class or a rejection: write false for a rejection, or give a class another key"},
    /* Mistral */
    {{"only_last"}, OLK_IN_CONVERSATION, learn_only_last, "only true and false are supported"},

    /* LLaMA-Factory, Anthropic and Bedrock; Mistral */
    {{"system", "system_prompt", "system_message", "system_instruction", "systemInstruction"},
     OLK_IN_CONVERSATION,
     read_system,
     "the conversation has another system text: keep one"},
    {{"system", "system_prompt", "system_message", "system_instruction", "systemInstruction"},
     OLK_IN_TEXT | OLK_IN_COMPLETION,
     require_written_system,
     "only a conversation has a place for it: write the record as \"messages\""},
    {{"reasoning_content", "reasoning", "thinking"},
     OLK_IN_ANSWER,
     read_reasoning,
     "the message has other reasoning too: keep one"},
    /* TRL and LLaMA-Factory; OpenAI and Together; ms-swift */
    {{"chosen", "preferred_output", "chosen_response"},
     IN_RECORD,
     read_chosen,
     "preference pairs are not supported: make the chosen answer the record's own"},
    {{"rejected", "non_preferred_output", "rejected_response", "rejected_messages"},
     IN_RECORD,
     read_rejected,
     NULL},
    {{"completion", "response", "output"},
     OLK_IN_CONVERSATION,
     read_answer_beside_messages,
     "an answer beside \"messages\" is not read: make it the last message"},
    {{"completion", "response"},
     OLK_IN_TEXT,
     require_written,
     "an answer beside \"text\" is not read: write the record as \"prompt\" and \"completion\""},
    /* Alpaca */
    {{"instruction", "input"},
     OLK_IN_COMPLETION,
     require_written,
     "the model would not see it: put it in \"prompt\", or remove it"},

    /* LLaMA-Factory and ms-swift */
    {{"history"}, IN_DIALOGUE, refuse_list, "earlier turns are read only from \"messages\": put them there"},
    {{"tools", "functions", "available_tools", "toolConfig"}, IN_DIALOGUE, refuse_if_set, NO_TOOLS},
    {{"tool_calls", "function_call", "function_calls", "tools", "functions", "ipython"},
     IN_MESSAGE,
     refuse_if_set,
     NO_TOOLS},
    {{"image", "images", "audio", "audios", "video", "videos"},
     IN_DIALOGUE | IN_MESSAGE,
     refuse_if_set,
     "only text can be trained on"},
    /* Axolotl; TRL */
    {{"train_detail", "training_detail", "train_details", "training_details"}, IN_MESSAGE, refuse, NO_SPANS},
    {{"completion_mask", "assistant_masks", "assistant_mask", "loss_masks", "label_mask", "weights"},
     IN_RECORD,
     refuse_list,
     NO_SPANS},
    {{"chat_template_kwargs"},
     OLK_IN_CONVERSATION,
     read_template_arguments,
     "the chat format is given only the messages: put what the model should see in them"},
    /* Axolotl and torchtune, whose settings these are */
    {{"train_on_input", "train_on_inputs", "roles_to_train"}, IN_DIALOGUE, refuse_if_set, ONLY_ANSWERS},
    /* Mistral and DeepSeek; torchtune */
    {{"prefix", "partial"}, OLK_IN_ANSWER, refuse_if_set, WHOLE_TURNS},
    {{"eot"}, IN_MESSAGE, refuse_unless_set, WHOLE_TURNS},
};

static const struct rule *rule_for(const char *name, olk_key_place place) {
    for (int i = 0; i < COUNT_OF(rules); i++)
        if ((rules[i].places & place) && is_among(name, rules[i].keys))
            return &rules[i];
    return NULL;
}

static bool belongs_to_form(const char *name, olk_key_place place) {
    if (place & IN_MESSAGE)
        return are_equal(name, "role") || are_equal(name, "content");
    if (place == OLK_IN_COMPLETION)
        return are_equal(name, "prompt") || are_equal(name, "completion");
    return are_equal(name, place == OLK_IN_TEXT ? "text" : "messages");
}

static olk_status report_refusal(const entry *key, const char *name, olk_error *error) {
    char subject[32] = "it", value[24] = "";
    if (is_at(key, IN_MESSAGE))
        snprintf(subject, sizeof subject, "message %zu", key->owner->number);
    if (json_is_number(key->value))
        snprintf(value, sizeof value, ": %g", json_number_value(key->value));
    else if (json_is_boolean(key->value))
        snprintf(value, sizeof value, ": %s", json_is_true(key->value) ? "true" : "false");
    return olk_error_set(error, OLK_ERROR_UNSUPPORTED, "%s has \"%s\"%s, and %s", subject, name, value,
                         key->reason);
}

olk_status olk_keys_read(olk_key_owner owner, olk_key_effects *effects, olk_read_stats *stats,
                         olk_error *error) {
    *effects = (olk_key_effects){0};
    const char *name;
    json_t *value;
    json_object_foreach(owner.object, name, value) {
        if (json_is_null(value) || belongs_to_form(name, owner.place))
            continue;
        bool skips_rules = owner.lenient && !are_equal(name, "reasoning_content");
        const struct rule *rule = NULL;
        if (!skips_rules && !is_empty(value))
            rule = rule_for(name, owner.place);
        entry key = {.owner = &owner, .value = value, .effects = effects};
        outcome result = UNUSED;
        if (rule) {
            key.reason = rule->reason;
            result = rule->apply(&key);
        }
        if (result == REFUSED)
            return report_refusal(&key, name, error);
        if (result == UNUSED)
            olk_read_stats_add_unused_key(stats, owner.place & IN_MESSAGE ? "messages[]." : "", name);
    }
    return OLK_OK;
}
