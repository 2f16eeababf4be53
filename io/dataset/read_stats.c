#include "io/dataset/read_stats.h"

#include <stdio.h>
#include <string.h>

#include "io/tokenizer/text.h"

enum {
    LONGEST_KEY = 60
};

static void list_once(olk_tally *tally, const olk_key_name *name) {
    int64_t *count = &tally->counts.unused_keys;
    if (*count == OLK_MAX_UNUSED_KEYS)
        return;
    for (int64_t i = 0; i < *count; i++)
        if (strcmp(tally->unused_keys[i].text, name->text) == 0)
            return;
    tally->unused_keys[(*count)++] = *name;
}

void olk_tally_unused_key(olk_tally *tally, const char *prefix, const char *key) {
    int size = (int)strnlen(key, LONGEST_KEY);
    while (size > 0 && olk_utf8_is_continuation(key[size]))
        size--;
    olk_key_name name = {""};
    snprintf(name.text, sizeof name.text, "%s%.*s%s", prefix, size, key, key[size] ? "..." : "");
    list_once(tally, &name);
}

void olk_tally_add(olk_tally *tally, const olk_tally_counts *counts, const olk_key_name *unused_keys) {
    tally->counts.changed_line_ends += counts->changed_line_ends;
    tally->counts.masked_answers += counts->masked_answers;
    tally->counts.rejected_records += counts->rejected_records;
    tally->counts.adjusted_records += counts->adjusted_records;
    tally->counts.empty_answers += counts->empty_answers;
    tally->counts.inner_ends += counts->inner_ends;
    for (int64_t i = 0; i < counts->unused_keys; i++)
        list_once(tally, &unused_keys[i]);
}
