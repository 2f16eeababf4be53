/* Checks what is read from a machine's XML. */
#include <stdio.h>
#include <string.h>

#include "runtime/hardware/affinity/cpu_set.h"
#include "tests/runtime/topology/suites.h"

static olk_topology_info info_of(const olk_topology *topology) {
    olk_topology_info info = OLK_TOPOLOGY_INFO_INIT;
    assert_int_equal(olk_topology_describe(topology, &info), OLK_OK);
    return info;
}

static void assert_links_from(const olk_topology *topology, int device, const char *expected) {
    char row[256] = "";
    for (int other = 0; olk_topology_device(topology, other); other++) {
        olk_link link = olk_topology_link(topology, device, other);
        assert_int_equal(link.kind, olk_topology_link(topology, other, device).kind);
        snprintf(row + strlen(row), sizeof row - strlen(row), "%s%s", other ? " " : "", link.name);
    }
    assert_string_equal(row, expected);
}

static void sets_are_written_as_ranges(void **state) {
    (void)state;
    olk_cpu_set set = {0};
    assert_string_equal(text_of(&set), "");
    const int members[] = {0, 62, 63, 64, 200, OLK_MAX_CPUS - 1};
    for (int i = 0; i < COUNT_OF(members); i++)
        olk_cpu_set_add(&set, members[i]);
    assert_string_equal(text_of(&set), "0,62-64,200,8191");
    char truncated[5];
    assert_int_equal(olk_cpu_set_format(&set, truncated, sizeof truncated), 16);
    assert_string_equal(truncated, "0,62");
}

/* Neither a management chip nor a virtual function with no interface is among the devices. */
static void both_versions_give_the_parts_and_their_places(void **state) {
    (void)state;
    for (int version = 1; version <= 2; version++) {
        test_machine machine = test_server;
        machine.version = version;
        machine.matrix = NULL;
        olk_topology *topology = open_machine(&machine);
        olk_topology_info info = info_of(topology);
        int counts[] = {info.packages, info.numa_nodes, info.cores, info.gpus, info.cuda_gpus, info.nics};
        assert_memory_equal(counts, ((int[]){2, 4, 16, 8, 8, 4}), sizeof counts);
        assert_int_equal(info.memory_bytes, (int64_t)4 << 30);
        assert_false(info.nvlinks_are_known);
        assert_string_equal(text_of(&olk_topology_package(topology, 1)->cpus), "8-15,24-31");
        assert_int_equal(olk_topology_numa_node(topology, 2)->package, 1);
        assert_string_equal(text_of(&olk_topology_core(topology, 5)->cpus), "5,21");
        assert_null(olk_topology_core(topology, 16));

        assert_int_equal(olk_topology_find(topology, "0000:04:00.0"), 0);
        assert_int_equal(olk_topology_find(topology, "0035:04:00.0"), 7);
        const olk_pci_device *last = olk_topology_device(topology, 7);
        assert_string_equal(text_of(&last->cpus), "12-15,28-31");
        assert_true(last->package == 1 && last->numa_node == 3);
        assert_string_equal(last->name, "<script>&?");
        assert_string_equal(olk_topology_device(topology, 8)->interface, "mlx5_0");
        assert_true(olk_topology_device(topology, 10)->down && !olk_topology_device(topology, 9)->rdma);
        assert_links_from(topology, 0, "X PIX PXB PHB SYS SYS SYS SYS PIX NODE SYS SYS");
        assert_int_equal(olk_topology_link(topology, 0, 4).kind, OLK_LINK_NUMA_NODES);
        assert_int_equal(olk_topology_link(topology, 0, 5).kind, OLK_LINK_PACKAGES);
        assert_int_equal(olk_topology_link(topology, 0, 12).kind, OLK_LINK_NONE);
        olk_topology_close(topology);
    }
}

static void offline_and_disallowed_cpus_are_left_out(void **state) {
    (void)state;
    test_machine machine = test_server;
    machine.offline = 0x00030001;    /* core 0, and one thread of core 1 */
    machine.disallowed = 0xf000f004; /* node 3, and one thread of core 2 */
    olk_topology *topology = open_machine(&machine);
    assert_int_equal(info_of(topology).cores, 11);
    assert_string_equal(text_of(&olk_topology_device(topology, 0)->cpus), "1,3,18-19");
    assert_string_equal(text_of(&olk_topology_device(topology, 7)->cpus), "");
    olk_topology_close(topology);

    machine.disallowed = 0xff00ff00;
    topology = open_machine(&machine);
    assert_int_equal(olk_topology_package(topology, 1)->cores, 0);
    assert_int_equal(olk_topology_device(topology, 7)->package, 1);
    olk_topology_close(topology);
}

static void links_between_gpus_are_counted(void **state) {
    (void)state;
    const test_wire direct[] = {{0, 1, 100000}, {0}};
    const test_wire switched[] = {{0, 2, 75000}, {0, 3, 75000}, {1, 2, 75000}, {1, 3, 50000}, {0}};
    const struct {
        const char *type, *matrix, *row;
        const test_wire *wires;
        olk_link_kind kind;
        double rate;
    } cases[] = {
        {TEST_V100, "NVLinkBandwidth", "X NV4", direct, OLK_LINK_NVLINK, 100e9},
        {"0302 [10de:15f9]", "NVLinkBandwidth", "X NV5", direct, OLK_LINK_NVLINK, 100e9},
        {TEST_V100, "NVLinkBandwidth", "X NV5", switched, OLK_LINK_NVSWITCH, 125e9},
        {"0380 [1002:7408]", "XGMIBandwidth", "X XGMI", direct, OLK_LINK_XGMI, 100e9},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const test_part parts[] = {{0, "aa", "0000:01:00.0", cases[i].type, NULL},
                                   {1, "aa", "0000:81:00.0", cases[i].type, NULL},
                                   {1, "ba", "0000:c1:00.0", "0680 [10de:1ac2]", NULL},
                                   {1, "bb", "0000:c2:00.0", "0680 [10de:1ac2]", NULL},
                                   {0}};
        olk_topology *topology = open_machine(
            &(test_machine){2, 1, 1, 1, .parts = parts, .matrix = cases[i].matrix, .wires = cases[i].wires});
        assert_links_from(topology, 0, cases[i].row);
        assert_int_equal(olk_topology_link(topology, 0, 1).kind, cases[i].kind);
        assert_near(olk_topology_link(topology, 0, 1).bytes_per_second, cases[i].rate, 0);
        olk_topology_info info = info_of(topology);
        assert_int_equal(info.nvlink, cases[i].kind != OLK_LINK_XGMI);
        assert_int_equal(info.nvswitches, cases[i].wires == switched ? 2 : 0);
        olk_topology_close(topology);
    }
    olk_topology *topology = open_machine(&test_server);
    assert_links_from(topology, 5, "NV2 SYS SYS SYS SYS X PIX SYS SYS SYS PIX NODE");
    assert_true(info_of(topology).nvlinks_are_known && !info_of(topology).nvlink);
    olk_topology_close(topology);
}

static void assert_refused(const char *path, olk_status kind, const char *text) {
    olk_error error;
    assert_null(olk_topology_open(path, &error));
    assert_error(&error, kind, text);
}

static void a_file_that_cannot_be_read_says_why(void **state) {
    (void)state;
    static const struct {
        const char *bytes;
        size_t size;
        const char *text;
    } files[] = {
        {BYTES(" \n"), "is empty"},
        {BYTES("\x1f\x8b\x08\0"), "gzip"},
        {BYTES("\xff\xfe<\0?\0"), "UTF-16"},
        {BYTES("Machine (24GB total)\n"), "lstopo --of xml"},
        {BYTES("<system version=\"1\"></system>"), "NCCL's"},
        {BYTES("<topologydiff></topologydiff>"), "hwloc-patch"},
        {BYTES("<topology version=\"2.0\"><object"), "is truncated"},
        {BYTES("<topology version=\"2.0\"><object</topology>"), "damaged"},
    };
    for (int i = 0; i < COUNT_OF(files); i++) {
        scratch_write("bad.xml", files[i].bytes, files[i].size);
        assert_refused("bad.xml", OLK_ERROR_PARSE, files[i].text);
    }
    assert_refused("absent.xml", OLK_ERROR_IO, "absent.xml");
    assert_refused(".", OLK_ERROR_IO, "directory");
    test_machine_write(&(test_machine){1, 1, 1, 1, .version = 9}, "newer.xml");
    assert_refused("newer.xml", OLK_ERROR_UNSUPPORTED, "version 9 of hwloc's XML");
}

static void text_before_the_xml_is_ignored(void **state) {
    (void)state;
    test_machine_write(&(test_machine){1, 1, 3, 1, .host = "small"}, "plain.xml");
    char text[8192];
    FILE *file = fopen("plain.xml", "r");
    size_t size = fread(text, 1, sizeof text, file);
    fclose(file);
    scratch_write("marked.xml", BYTES("\xef\xbb\xbfWelcome to node07\r\n"));
    scratch_append("marked.xml", text, size);
    olk_topology *topology = olk_topology_open("marked.xml", NULL);
    assert_int_equal(info_of(topology).cores, 3);
    olk_topology_close(topology);
}

int run_reading(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sets_are_written_as_ranges),
        scratch_test(both_versions_give_the_parts_and_their_places),
        scratch_test(offline_and_disallowed_cpus_are_left_out),
        scratch_test(links_between_gpus_are_counted),
        scratch_test(a_file_that_cannot_be_read_says_why),
        scratch_test(text_before_the_xml_is_ignored),
    };
    return cmocka_run_group_tests_name("reading", tests, NULL, NULL);
}
