#include "tools/generate/hint.h"

#include <errno.h>
#include <limits.h>
#include <string.h>

#include "tools/console.h"
#include "tools/train/session.h"

#define PLAIN_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._+,:@%-"
#define QUOTED_QUOTE "'\\''"

typedef struct shell_word {
    char text[(sizeof QUOTED_QUOTE - 1) * PATH_MAX + 3];
} shell_word;

static const char *quote(const char *path, shell_word *word) {
    if (path[strspn(path, PLAIN_CHARACTERS)] == '\0')
        return path;
    char *end = stpcpy(word->text, "'");
    for (int i = 0; i < PATH_MAX && path[i]; i++)
        end = stpcpy(end, path[i] == '\'' ? QUOTED_QUOTE : (char[]){path[i], '\0'});
    stpcpy(end, "'");
    return word->text;
}

void print_generate_command(const train_plan *plan) {
    bool reads_bytes =
        !plan->model.has_tokenizer && (plan->model.vocabulary == 256 || session_trains_on_bytes(plan));
    if (!plan->text.tokenizer && !reads_bytes)
        return;
    shell_word program, out;
    console_result("try it: %s generate --model=%s/model %s", quote(program_invocation_name, &program),
                   quote(plan->options.out, &out),
                   reading_describe(plan->data).conversations > 0 ? "--chat --prompt Hello" : "--prompt The");
}
