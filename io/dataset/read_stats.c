#include "io/dataset/read_stats.h"

#include <stdio.h>
#include <string.h>

#include "io/tokenizer/text.h"

enum {
    MAX_KEY_BYTES = 60
};

static void list_once(olk_read_stats *stats, const olk_key_name *name) {
    int64_t *count = &stats->counts.unused_keys;
    if (*count == OLK_MAX_UNUSED_KEYS)
        return;
    for (int64_t i = 0; i < *count; i++)
        if (strcmp(stats->unused_keys[i].text, name->text) == 0)
            return;
    stats->unused_keys[*count] = *name;
    *count += 1;
}

void olk_read_stats_add_unused_key(olk_read_stats *stats, const char *prefix, const char *key) {
    int size = (int)strnlen(key, MAX_KEY_BYTES);
    while (size > 0 && olk_utf8_is_continuation(key[size]))
        size--;
    olk_key_name name = {""};
    snprintf(name.text, sizeof name.text, "%s%.*s%s", prefix, size, key, key[size] ? "..." : "");
    list_once(stats, &name);
}

void olk_read_stats_merge(olk_read_stats *stats, const olk_read_counts *counts,
                          const olk_key_name *unused_keys) {
    stats->counts.changed_line_ends += counts->changed_line_ends;
    stats->counts.masked_answers += counts->masked_answers;
    stats->counts.rejected_records += counts->rejected_records;
    stats->counts.adjusted_records += counts->adjusted_records;
    stats->counts.empty_answers += counts->empty_answers;
    stats->counts.inner_ends += counts->inner_ends;
    for (int64_t i = 0; i < counts->unused_keys; i++)
        list_once(stats, &unused_keys[i]);
}
