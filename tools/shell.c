#include "tools/shell.h"

#include <string.h>

#define PLAIN_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._+,:@%-"

const char *shell_quote(const char *text, shell_word *word) {
    if (text[0] && text[strspn(text, PLAIN_CHARACTERS)] == '\0')
        return text;
    char *end = stpcpy(word->text, "'");
    for (int i = 0; i < PATH_MAX && text[i]; i++)
        end = stpcpy(end, text[i] == '\'' ? "'\\''" : (char[]){text[i], '\0'});
    stpcpy(end, "'");
    return word->text;
}
