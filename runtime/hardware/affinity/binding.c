/* Binds the process's threads to CPUs with sched_setaffinity, and undoes that when a job ends. */
#include "runtime/hardware/affinity/binding.h"

#include <dirent.h>
#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/arithmetic.h"

#define MAX_THREADS 1024

struct olk_binding {
    olk_cpu_set cpus;
    olk_binding *older;
};

/* CPU affinity belongs to the process, so all of its jobs share this stack of bindings. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static olk_binding *newest;
static olk_cpu_set given; /* the affinity before the first binding; valid while there is one */

/* The kernel's masks have the same format as an olk_cpu_set. Thread 0 is the caller. On a failure the set is
 * empty. */
static olk_cpu_set affinity_of(pid_t thread) {
    olk_cpu_set cpus = {0};
    sched_getaffinity(thread, sizeof cpus, (cpu_set_t *)cpus.words);
    return cpus;
}

static bool openmp_places_threads(void) {
    return omp_get_proc_bind() != omp_proc_bind_false && omp_get_num_places() > 0;
}

/* If OpenMP places threads, it has bound the main thread to a single place before main, so its other places
 * are added. */
olk_cpu_set olk_current_cpus(void) {
    olk_cpu_set cpus = affinity_of(0);
    for (int place = 0; openmp_places_threads() && place < omp_get_num_places(); place++) {
        int members[OLK_MAX_CPUS], count = omp_get_place_num_procs(place);
        if (count > OLK_MAX_CPUS)
            continue;
        omp_get_place_proc_ids(place, members);
        for (int i = 0; i < count; i++)
            if (members[i] < OLK_MAX_CPUS)
                olk_cpu_set_add(&cpus, members[i]);
    }
    return cpus;
}

olk_cpu_set olk_given_cpus(void) {
    olk_cpu_set cpus = olk_current_cpus();
    pthread_mutex_lock(&lock);
    if (newest && olk_cpu_sets_equal(&cpus, &newest->cpus))
        cpus = given;
    pthread_mutex_unlock(&lock);
    return cpus;
}

bool olk_user_keeps_binding(void) {
    const char *setting = getenv("OARLOCK_BIND");
    return (setting && strcmp(setting, "0") == 0) || openmp_places_threads();
}

int olk_threads_asked_for(int threads) {
    const char *text = getenv("OMP_NUM_THREADS");
    long asked = threads;
    if (asked == 0 && text)
        asked = strtol(text, NULL, 10);
    return (int)olk_clamp(asked, 0, MAX_THREADS);
}

static int first_sibling(int cpu) {
    char path[96], list[16];
    snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu);
    FILE *file = fopen(path, "re");
    if (!file)
        return cpu;
    long first = fgets(list, sizeof list, file) ? strtol(list, NULL, 10) : cpu;
    fclose(file);
    return first >= 0 && first < cpu ? (int)first : cpu;
}

int olk_count_cores(const olk_cpu_set *cpus) {
    olk_cpu_set firsts = {0};
    OLK_EACH_MEMBER(cpu, cpus) {
        olk_cpu_set_add(&firsts, first_sibling(cpu));
    }
    return olk_cpu_set_count(&firsts);
}

/* Binding only speeds things up, so it is no error if the thread has ended or the system refuses. */
static void move_thread(pid_t thread, const olk_cpu_set *from, const olk_cpu_set *to) {
    olk_cpu_set now = affinity_of(thread);
    if (olk_cpu_sets_equal(&now, from))
        sched_setaffinity(thread, sizeof *to, (const cpu_set_t *)to->words);
}

static void move_threads(const olk_cpu_set *from, const olk_cpu_set *to) {
    if (olk_cpu_sets_equal(from, to))
        return;
    move_thread(0, from, to);
    DIR *threads = opendir("/proc/self/task");
    if (!threads)
        return;
    for (const struct dirent *entry; (entry = readdir(threads));)
        move_thread((pid_t)strtol(entry->d_name, NULL, 10), from, to);
    closedir(threads);
}

olk_binding *olk_bind(const olk_cpu_set *cpus) {
    olk_binding *binding = malloc(sizeof *binding);
    if (!binding)
        return NULL;
    pthread_mutex_lock(&lock);
    olk_cpu_set before = affinity_of(0);
    if (!newest)
        given = before;
    *binding = (olk_binding){.cpus = *cpus, .older = newest};
    newest = binding;
    move_threads(&before, cpus);
    pthread_mutex_unlock(&lock);
    return binding;
}

void olk_unbind(olk_binding *binding) {
    if (!binding)
        return;
    pthread_mutex_lock(&lock);
    if (binding == newest)
        move_threads(&binding->cpus, binding->older ? &binding->older->cpus : &given);
    olk_binding **link = &newest;
    while (*link != binding)
        link = &(*link)->older;
    *link = binding->older;
    pthread_mutex_unlock(&lock);
    free(binding);
}
