/* Checks which GPU, cores and NIC each rank gets, and the warnings that go with them. */
#include "runtime/hardware/affinity/assignment.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/runtime/topology/suites.h"

#define MOST_RANKS 24

/* Ranks as a launcher starts them. A mask of 0 leaves a rank unbound, and a NULL list shows it every GPU. */
typedef struct launch {
    int ranks, tensor_ranks, threads;
    bool on_cpu, keeps_binding;
    uint64_t cpus[MOST_RANKS];
    const char *visible[MOST_RANKS];
} launch;

static olk_topology *machine;
static olk_seating *seating;

static int leave(void **state) {
    olk_topology_close(machine);
    olk_seating_destroy(seating);
    machine = NULL;
    seating = NULL;
    return scratch_leave(state);
}

static void start(launch job) {
    static olk_affinity_request requests[MOST_RANKS];
    static olk_seen_gpu gpus[MOST_RANKS][OLK_MAX_GPUS];
    olk_seating_destroy(seating);
    seating = calloc(1, olk_seating_bytes(job.ranks));
    for (int rank = 0; rank < job.ranks; rank++)
        requests[rank] = (olk_affinity_request){
            .rank = rank,
            .tensor_group = rank / (job.tensor_ranks ? job.tensor_ranks : 1),
            .threads = job.threads,
            .keeps_binding = job.keeps_binding,
            .cpus = {{job.cpus[rank]}},
            .gpu_count =
                job.on_cpu ? 0 : olk_list_visible_gpus(machine, job.visible[rank], gpus[rank], seating),
            .gpus = gpus[rank],
        };
    assert_true(olk_assign_affinities(machine, requests, job.ranks, seating));
}

static void start_seeing(int ranks, int tensor_ranks, const char *visible) {
    olk_seating_options options = OLK_SEATING_OPTIONS_INIT;
    options.ranks = ranks;
    options.tensor_ranks = tensor_ranks;
    options.visible_gpus = visible;
    olk_seating_destroy(seating);
    assert_non_null(seating = olk_seating_create(machine, &options, NULL));
}

typedef enum column {
    GPUS,
    NICS,
    CPUS,
    THREADS
} column;

static const char *listed(column which) {
    static char text[1024];
    text[0] = '\0';
    const olk_seat *seat;
    for (int i = 0, used = 0; (seat = olk_seating_seat(seating, i)); i++) {
        if (which == CPUS) {
            used += snprintf(text + used, sizeof text - used, " %s", text_of(&seat->cpus));
            continue;
        }
        int number = seat->threads;
        if (which != THREADS)
            number = olk_topology_find(machine, which == GPUS ? seat->gpu : seat->nic);
        used += snprintf(text + used, sizeof text - used, " %d", number);
    }
    return text + 1;
}

/* Asserts that there is one warning and that it contains this text, or with NULL that there is none. */
#define assert_warning(text) check_warning(text, __LINE__)
static void check_warning(const char *text, int line) {
    const char *first = olk_seating_warning(seating, 0), *second = olk_seating_warning(seating, 1);
    if (second || !text != !first || (text && !strstr(first, text)))
        fail_msg("line %d: the warnings are: %s; %s", line, first ? first : "none", second ? second : "");
}

static void assert_own_whole_cores_near_own_gpus(void) {
    olk_cpu_set used = {0}, gpus = {0};
    const olk_seat *seat;
    for (int i = 0; (seat = olk_seating_seat(seating, i)); i++) {
        int gpu = olk_topology_find(machine, seat->gpu);
        assert_true(gpu >= 0);
        int gpus_before = olk_cpu_set_count(&gpus);
        olk_cpu_set_add(&gpus, gpu);
        assert_int_equal(olk_cpu_set_count(&gpus), gpus_before + 1);
        olk_cpu_set cores = olk_cores_of(machine, &seat->cpus), whole = {0};
        OLK_EACH_MEMBER(core, &cores) {
            olk_cpu_set_include(&whole, &machine->cores[core].cpus);
        }
        olk_cpu_set_restrict(&whole, &olk_topology_device(machine, gpu)->cpus);
        assert_true(seat->own_cores && seat->cores > 0 && olk_cpu_sets_equal(&whole, &seat->cpus));
        assert_false(olk_cpu_sets_meet(&used, &seat->cpus));
        olk_cpu_set_include(&used, &seat->cpus);
    }
}

static void each_rank_gets_a_gpu_cores_and_a_nic(void **state) {
    (void)state;
    machine = open_machine(&test_server);
    start((launch){.ranks = 8});
    assert_own_whole_cores_near_own_gpus();
    assert_string_equal(listed(GPUS), "0 1 2 3 4 5 6 7");
    assert_string_equal(listed(CPUS), "0,16 1,17 2,18 3,19 4-7,20-23 8-9,24-25 10-11,26-27 12-15,28-31");
    /* Ethernet, and a NIC that is down, lose to a NIC that is farther away. */
    assert_string_equal(listed(NICS), "8 8 8 8 8 11 11 11");
    assert_warning(NULL);
    start_seeing(8, 1, NULL);
    assert_warning("rank 7 has a <script>&? and rank 0 a V100");
}

static void nccls_variables_choose_among_the_nics(void **state) {
    (void)state;
    machine = open_machine(&test_server);
    machine->is_this_host = true;
    const char *const cases[][3] = {{"NCCL_IB_HCA", "mlx5_1:1", "11"},
                                    {"NCCL_IB_HCA", "=mlx5_1", "9"},
                                    {"NCCL_IB_HCA", "^=mlx5_0,x", "11"},
                                    {"NCCL_IB_HCA", "x,mlx5", "8"},
                                    {"NCCL_IB_DISABLE", "1", "9"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        setenv(cases[i][0], cases[i][1], 1);
        start((launch){.ranks = 1});
        unsetenv(cases[i][0]);
        assert_string_equal(listed(NICS), cases[i][2]);
    }
}

static void tensor_groups_get_the_fastest_links(void **state) {
    (void)state;
    machine = open_machine(&test_server);
    start_seeing(2, 2, "2,3,4,5,1,0");
    assert_string_equal(listed(GPUS), "5 0");
    start_seeing(4, 2, "0,1,5,6");
    for (int rank = 0; rank < 4; rank += 2)
        assert_int_equal(
            olk_topology_link(machine, olk_topology_find(machine, seating->assignments[rank].seat.gpu),
                              olk_topology_find(machine, seating->assignments[rank + 1].seat.gpu))
                .kind,
            OLK_LINK_NVLINK);
    assert_own_whole_cores_near_own_gpus();
}

static void check_device_lists(const char *uuids) {
    int gpus = machine->info.gpus;
    launch one_each = {.ranks = 3, .visible = {"3", "0", "2"}};
    start((launch){.ranks = gpus});
    assert_own_whole_cores_near_own_gpus();
    start(one_each);
    assert_string_equal(listed(GPUS), "3 0 2");
    assert_own_whole_cores_near_own_gpus();
    assert_warning("--gpus-per-node, not --gpus-per-task");
    start_seeing(4, 1, "3, 1,0,2");
    assert_string_equal(listed(GPUS), "3 1 0 2");
    assert_own_whole_cores_near_own_gpus();
    start_seeing(2, 1, uuids);
    assert_string_equal(listed(GPUS), "3 1");
    start_seeing(2, 1, "");
    assert_string_equal(listed(GPUS), "-1 -1");
    assert_warning("hides every GPU");
    start_seeing(3, 1, "2,3");
    assert_string_equal(listed(GPUS), "2 3 2");
    assert_warning("2 ranks, such as rank 0, share the GPU");
}

static void cuda_visible_devices_is_respected(void **state) {
    (void)state;
    machine = open_machine(&test_server);
    check_device_lists("GPU-cc33,GPU-aa1");
    start_seeing(1, 1, "4,GPU-aa,5");
    assert_warning("only up to 'GPU-aa', which names no GPU");
    start_seeing(1, 1, "4,4");
    assert_warning("names twice");
    /* The first rank must give way, as the second has no choice. */
    start((launch){.ranks = 2, .visible = {"2,3", "2"}});
    assert_string_equal(listed(GPUS), "3 2");
}

static void cuda_visible_devices_is_respected_on_recorded_machines(void **state) {
    (void)state;
    const char *const names[] = {"g4dnmetal.xml", "coral-lassen.xml"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        machine = open_recorded(names[i]);
        char uuids[160];
        snprintf(uuids, sizeof uuids, "%s,%.12s", olk_topology_device(machine, 3)->uuid,
                 olk_topology_device(machine, 1)->uuid);
        check_device_lists(uuids);
        olk_topology_close(machine);
        machine = NULL;
    }
}

static void a_launchers_binding_is_respected(void **state) {
    (void)state;
    machine = open_machine(&test_server);
    const uint64_t first = 0x00ff00ff, second = 0xff00ff00;
    /* Open MPI maps ranks to the sockets round-robin. */
    start((launch){4, .cpus = {first, second, first, second},
                   .visible = {"2,3,6,7", "2,3,6,7", "2,3,6,7", "2,3,6,7"}});
    assert_string_equal(listed(GPUS), "2 6 3 7");
    assert_own_whole_cores_near_own_gpus();
    assert_warning(NULL);
    start((launch){1, .cpus = {second}, .visible = {"0"}});
    assert_string_equal(listed(CPUS), "8-15,24-31");
    assert_warning("far from its GPU at 0000:04:00.0; give mpirun --bind-to none");
}

static void a_far_core_is_better_than_a_shared_one(void **state) {
    (void)state;
    test_machine narrowed = test_server;
    narrowed.disallowed = 0xff0eff0e; /* all but core 0 and node 1 */
    machine = open_machine(&narrowed);
    start_seeing(2, 1, "0,1");
    assert_string_equal(listed(CPUS), "0,16 4-7,20-23");
    assert_warning("--gres-flags=enforce-binding");
    start_seeing(2, 1, "0,1,4");
    assert_own_whole_cores_near_own_gpus();
}

static void threads_follow_the_allowed_cores(void **state) {
    (void)state;
    machine = open_machine(&test_server);
    start((launch){1, .on_cpu = true, .cpus = {0x00010001}});
    assert_string_equal(listed(THREADS), "1");
    assert_warning("bound to one core, while 15 of its host's 16 are idle; give mpirun --bind-to none");
    start((launch){1, .on_cpu = true, .cpus = {0x00010001}, .threads = 1});
    assert_warning(NULL);
    start((launch){1, .on_cpu = true});
    assert_string_equal(listed(THREADS), "16");
    start((launch){1, .on_cpu = true, .cpus = {0x00100038}});
    assert_string_equal(listed(CPUS), "3-5,20");
    assert_string_equal(listed(THREADS), "3");
    assert_warning(NULL);
    /* No core is left out, so that two small jobs do not both crowd on the first few. */
    start((launch){3, .on_cpu = true, .threads = 1});
    assert_string_equal(listed(CPUS), "0-4,16-20 5-9,21-25 10-15,26-31");
    start((launch){3, .on_cpu = true});
    assert_string_equal(listed(THREADS), "5 5 5");
    start((launch){3, .on_cpu = true, .keeps_binding = true});
    assert_string_equal(listed(CPUS), "0-31 0-31 0-31");
    assert_string_equal(listed(THREADS), "5 5 5");
    assert_warning(NULL);
}

static void a_recorded_cpuset_is_respected(void **state) {
    (void)state;
    machine = open_recorded("16amd64-8n2c-cpusets.xml");
    assert_int_equal(olk_topology_numa_node(machine, 0)->package, 1);
    start_seeing(1, 1, NULL);
    assert_string_equal(listed(THREADS), "10");
    start_seeing(5, 1, NULL);
    assert_string_equal(listed(CPUS), "0-1 2-3 5-6 12-13 14-15");
}

static void ranks_that_cannot_have_their_own_cores_stay_unbound(void **state) {
    (void)state;
    machine = open_machine(&(test_machine){1, 1, 2, 2, .host = "small"});
    start((launch){.ranks = 3});
    assert_string_equal(listed(CPUS), "0-3 0-3 0-3");
    assert_warning("3 ranks, such as rank 0, share 2 cores");
    start((launch){2, .threads = 2});
    assert_string_equal(listed(CPUS), "0-3 0-3");
    assert_warning("set the job's threads or OMP_NUM_THREADS to 1");
    start((launch){2, .threads = 1, .cpus = {0x1, 0x4}});
    assert_string_equal(listed(CPUS), "0 2");
    assert_warning("bound to the same 1 core of their host's 2");
}

static void any_launch_gives_valid_affinities(void **state) {
    (void)state;
    machine = open_machine(&test_server);
    uint64_t seed = 7;
    for (int attempt = 0; attempt < 300; attempt++) {
        launch job = {.ranks = 1 + (int)test_random_below(&seed, attempt % 2 ? 8 : MOST_RANKS),
                      .tensor_ranks = 1 + attempt % 4};
        for (int rank = 0; rank < job.ranks && attempt % 3; rank++)
            job.cpus[rank] = (uint64_t)test_random_below(&seed, attempt % 3 == 1 ? (int64_t)1 << 32 : 64);
        start(job);
        for (int rank = 0; rank < job.ranks; rank++) {
            const olk_assignment *assignment = &seating->assignments[rank];
            uint64_t cpus = assignment->seat.cpus.words[0];
            assert_true(cpus != 0 && (job.cpus[rank] == 0 || (cpus & ~job.cpus[rank]) == 0));
            assert_in_range(assignment->gpu_users, 1, (job.ranks + 7) / 8);
            assert_true(assignment->seat.own_cores || attempt % 3 || job.ranks > 16);
            olk_cpu_set mine = olk_cores_of(machine, &assignment->seat.cpus);
            for (int other = 0; other < job.ranks && assignment->seat.own_cores; other++) {
                olk_cpu_set theirs = olk_cores_of(machine, &seating->assignments[other].seat.cpus);
                assert_int_equal(olk_cpu_sets_meet(&mine, &theirs), other == rank);
            }
        }
    }
}

#define affinity_test(test) cmocka_unit_test_setup_teardown(test, scratch_enter, leave)

int run_affinity(void) {
    const struct CMUnitTest tests[] = {
        affinity_test(each_rank_gets_a_gpu_cores_and_a_nic),
        affinity_test(nccls_variables_choose_among_the_nics),
        affinity_test(tensor_groups_get_the_fastest_links),
        affinity_test(cuda_visible_devices_is_respected),
        affinity_test(cuda_visible_devices_is_respected_on_recorded_machines),
        affinity_test(a_launchers_binding_is_respected),
        affinity_test(a_far_core_is_better_than_a_shared_one),
        affinity_test(threads_follow_the_allowed_cores),
        affinity_test(a_recorded_cpuset_is_respected),
        affinity_test(ranks_that_cannot_have_their_own_cores_stay_unbound),
        affinity_test(any_launch_gives_valid_affinities),
    };
    return cmocka_run_group_tests_name("affinity", tests, NULL, NULL);
}
