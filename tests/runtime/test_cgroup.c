/* Checks the memory that a job may still allocate, against fake cgroup files. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "runtime/hardware/cgroup.h"
#include "tests/io/scratch.h"

static void put(const char *path, const char *text) {
    char folder[128];
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++) {
        snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
        mkdir(folder, 0777);
    }
    scratch_write(path, text, strlen(text));
}

static void version_2_counts_what_the_whole_job_uses(void **state) {
    (void)state;
    put("proc/meminfo", "MemTotal: 200 kB\nMemAvailable: 100 kB\n");
    put("proc/self/cgroup", "0::/job/task\n");
    put("sys/fs/cgroup/job/task/memory.max", "max\n");
    put("sys/fs/cgroup/job/task/memory.stat", "anon 100\n");
    assert_int_equal(olk_memory_available_under("."), 102400);
    put("sys/fs/cgroup/job/memory.max", "64000\n");
    put("sys/fs/cgroup/job/memory.stat", "anon 50000\nfile 13000\nshmem 1000\nanon_thp 2000\n");
    assert_int_equal(olk_memory_available_under("."), 13000);
    put("sys/fs/cgroup/job/memory.max", "4000\n");
    assert_int_equal(olk_memory_available_under("."), 0);
}

static void version_1_counts_what_the_whole_job_uses(void **state) {
    (void)state;
    put("proc/self/cgroup", "12:cpuset:/other\n10:memory:/job/task\n0::/\n");
    put("sys/fs/cgroup/memory/job/task/memory.limit_in_bytes", "9223372036854771712\n");
    put("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "64000\n");
    put("sys/fs/cgroup/memory/job/memory.stat",
        "rss 0\ntotal_cache 13000\ntotal_rss 50000\ntotal_rss_huge 2000\ntotal_shmem 1000\n");
    assert_int_equal(olk_memory_available_under("."), 13000);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(version_2_counts_what_the_whole_job_uses),
        scratch_test(version_1_counts_what_the_whole_job_uses),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
