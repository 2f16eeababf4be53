/* Operations on sets of CPUs, which are bitmaps. */
#include "runtime/hardware/affinity/cpu_set.h"

#include <stdio.h>
#include <string.h>

enum {
    WORDS = OLK_MAX_CPUS / 64
};

int olk_cpu_set_next(const olk_cpu_set *set, int previous) {
    if (!set || previous >= OLK_MAX_CPUS)
        return -1;
    for (int cpu = previous < 0 ? 0 : previous + 1; cpu < OLK_MAX_CPUS; cpu += 64 - cpu % 64) {
        uint64_t rest = set->words[cpu / 64] >> cpu % 64;
        if (rest)
            return cpu + __builtin_ctzll(rest);
    }
    return -1;
}

int olk_cpu_set_format(const olk_cpu_set *set, char *text, size_t size) {
    size_t length = 0;
    if (text && size > 0)
        text[0] = '\0';
    OLK_EACH_MEMBER(cpu, set) {
        int first = cpu;
        while (olk_cpu_set_next(set, cpu) == cpu + 1)
            cpu++;
        bool has_room = text && length < size;
        length += (size_t)snprintf(has_room ? text + length : NULL, has_room ? size - length : 0,
                                   cpu > first ? "%s%d-%d" : "%s%d", length ? "," : "", first, cpu);
    }
    return (int)length;
}

void olk_cpu_set_add(olk_cpu_set *set, int cpu) {
    set->words[cpu / 64] |= (uint64_t)1 << cpu % 64;
}

int olk_cpu_set_count(const olk_cpu_set *set) {
    int count = 0;
    for (int i = 0; i < WORDS; i++)
        count += __builtin_popcountll(set->words[i]);
    return count;
}

bool olk_cpu_sets_equal(const olk_cpu_set *a, const olk_cpu_set *b) {
    return memcmp(a, b, sizeof *a) == 0;
}

bool olk_cpu_sets_meet(const olk_cpu_set *a, const olk_cpu_set *b) {
    uint64_t common = 0;
    for (int i = 0; i < WORDS; i++)
        common |= a->words[i] & b->words[i];
    return common != 0;
}

void olk_cpu_set_include(olk_cpu_set *set, const olk_cpu_set *more) {
    for (int i = 0; i < WORDS; i++)
        set->words[i] |= more->words[i];
}

void olk_cpu_set_restrict(olk_cpu_set *set, const olk_cpu_set *kept) {
    for (int i = 0; i < WORDS; i++)
        set->words[i] &= kept->words[i];
}
