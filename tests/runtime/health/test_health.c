/* Checks inspections of fake hosts, which are made of files, the mock NVML and, where it is built, the CUDA
 * simulator. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "tests/runtime/health/fake_host.h"
#include "tests/sim/probe.h"

#define NIC "0000:40:00.0"
#define INFINIBAND(file) "sys/class/infiniband/mlx5_0/ports/1/" file
#define ETHERNET(file) "sys/class/net/eth0/" file

static const olk_sim_probe *simulator;

static void need_simulator(void) {
    if (!simulator)
        skip();
}

static void a_healthy_host_passes(void **state) {
    (void)state;
    fake_host(2);
    inspect("links=ssss;links=ssss");
    assert_int_equal(count_findings(NULL, OLK_HEALTH_FAULT), 0);
    assert_int_equal(count_findings(NULL, OLK_HEALTH_PASSED), simulator ? 8 : 6);
    expect("pcie", GPU1, PASSED, "x16");
    expect("nvlink", GPU1, PASSED, "all of its 4 links");
    expect("ecc", GPU1, PASSED, "no uncorrected error");
    if (simulator)
        assert_int_equal(simulator->live_resources(), 0);
    else
        expect("gpu", GPU1, NOT_CHECKED, "cannot load the cuda plug-in");
}

static void gpus_are_counted(void **state) {
    (void)state;
    fake_host(0);
    inspect("init=9");
    expect("gpu", "", SKIPPED, "no NVIDIA GPU");
    assert_int_equal(count_findings(NULL, OLK_HEALTH_PASSED) + count_findings(NULL, OLK_HEALTH_FAULT), 0);
    inspection_options.expected_gpus = 2;
    inspect("init=9");
    expect("gpu", "", FAULT, "0, of 2");

    fake_host(2);
    inspection_options.expected_gpus = 2;
    inspect(" ; ");
    expect("gpu", "", PASSED, "2, of 2");
    scratch_remove("sys");
    inspect("errors=1;handle=15");
    expect("gpu", "", NOT_CHECKED, "cannot be listed");
    expect("ecc", GPU0, FAULT, ": 1");
    expect("gpu", "GPU 1 of NVML", FAULT, "fallen off the bus");
}

static void the_driver_reports_broken_gpus(void **state) {
    (void)state;
    fake_host(4);
    inspect("handle=15;handle=16;handle=8; ");
    expect("gpu", GPU0, FAULT, "fallen off the bus");
    expect("gpu", GPU1, FAULT, "needs a reset");
    expect("gpu", GPU2, FAULT, "power cables");
    expect("ecc", GPU0, NOT_CHECKED, "fallen off the bus");
    assert_int_equal(count_findings(NULL, OLK_HEALTH_FAULT), 3);

    setenv("OARLOCK_SIM_DEVICES", "0", 1);
    fake_link(PCI(GPU1 "/driver"), "sys/bus/pci/drivers/nouveau");
    scratch_remove(PCI(GPU2 "/driver"));
    fake_link(PCI(GPU3 "/driver"), "sys/bus/pci/drivers/vfio-pci");
    inspect("handle=6;handle=6;handle=6;handle=6");
    expect("gpu", GPU1, FAULT, "its driver is nouveau");
    expect("gpu", GPU2, FAULT, "its driver is none");
    expect("gpu", GPU3, SKIPPED, "virtual machine");
    inspect("init=18");
    expect("gpu", GPU0, FAULT, "differ in version");
    expect("gpu", GPU3, SKIPPED, "virtual machine");
}

static void hidden_gpus_are_not_broken(void **state) {
    (void)state;
    need_simulator();
    fake_host(3);
    setenv("OARLOCK_SIM_DEVICES", "1", 1);
    inspect(" ; ;handle=6");
    expect("gpu", GPU0, PASSED, "CUDA opened it");
    expect("gpu", GPU1, FAULT, "CUDA does not list it");
    expect("gpu", GPU2, FAULT, "CUDA does not list it");

    scratch_remove("dev/nvidia6");
    scratch_remove("proc/driver/nvidia/gpus/" GPU2);
    inspect(" ;handle=4;handle=6");
    expect("gpu", GPU1, NOT_CHECKED, "withheld");
    expect("gpu", GPU2, NOT_CHECKED, "withheld");
    expect("ecc", GPU1, NOT_CHECKED, "refuses");
    expect("pcie", GPU1, PASSED, "x16");
    assert_int_equal(count_findings(NULL, OLK_HEALTH_FAULT), 0);

    inspect("mig=1; ; ");
    expect("gpu", GPU1, NOT_CHECKED, "MIG");
    setenv("CUDA_VISIBLE_DEVICES", "0", 1);
    inspect(" ; ;errors=2");
    expect("gpu", GPU1, NOT_CHECKED, "CUDA_VISIBLE_DEVICES is '0'");
    expect("ecc", GPU2, FAULT, ": 2");
}

static void cuda_may_fail(void **state) {
    (void)state;
    need_simulator();
    fake_host(2);
    simulator->fail_call("cudaGetDeviceCount", 1);
    inspect(" ; ");
    expect("gpu", GPU0, FAULT, "cudaGetDeviceCount");
    simulator->fail_call("cudaStreamCreateWithPriority", 4);
    inspect(" ; ");
    expect("gpu", GPU0, PASSED, "");
    expect("gpu", GPU1, FAULT, "cudaStreamCreateWithPriority");
    simulator->fail_call("cudaMalloc", 1);
    inspect(" ; ");
    expect("gpu", GPU0, NOT_CHECKED, "another process");
    assert_int_equal(simulator->live_resources(), 0);

    inspect("init=18");
    expect("gpu", GPU0, PASSED, "");
    expect("ecc", GPU0, NOT_CHECKED, "differ in version");
    expect("nvlink", GPU0, NOT_CHECKED, "differ in version");
}

static void narrowed_links_are_found(void **state) {
    (void)state;
    fake_host(3);
    inspect("width=8;width=8 full=8;width=-3");
    expect("pcie", GPU0, FAULT, "x8 of x16");
    expect("pcie", GPU1, PASSED, "x8");
    expect("pcie", GPU2, PASSED, "x16");

    fake_file(PCI(GPU0 "/current_link_width"), "4");
    fake_file(PCI(GPU1 "/current_link_width"), "63");
    inspect("init=4");
    expect("pcie", GPU0, FAULT, "x4 of x16");
    expect("pcie", GPU1, NOT_CHECKED, "width");
    fake_file(PCI(SLOT_OF_GPU0 "/max_link_width"), "4");
    inspect("init=4");
    expect("pcie", GPU0, PASSED, "x4");

    fake_file(PCI(SWITCH_OF_GPU0 "/current_link_width"), "8");
    inspect(" ; ; ");
    expect("pcie", GPU0, FAULT, "the switch at " SWITCH_OF_GPU0 " above it runs at x8 of x16");
    assert_int_equal(count_findings(NULL, OLK_HEALTH_FAULT), 1);
}

/* NVML's full width is the GPU's own. A port that is narrower than the link itself is an emulated one. */
static void a_gpu_in_a_narrow_slot_is_healthy(void **state) {
    (void)state;
    fake_host(1);
    fake_file(PCI(SLOT_OF_GPU0 "/max_link_width"), "8");
    inspect("width=8");
    expect("pcie", GPU0, PASSED, "x8");
    inspect("width=4");
    expect("pcie", GPU0, FAULT, "x4 of x8");
    fake_file(PCI(SLOT_OF_GPU0 "/max_link_width"), "1");
    inspect("width=8");
    expect("pcie", GPU0, FAULT, "x8 of x16");
}

static void sleeping_nvlinks_are_up(void **state) {
    (void)state;
    fake_host(4);
    inspect("links=ssss;links=zzsz;links=sxss;links=ssss fields=-3");
    expect("nvlink", GPU1, PASSED, "all of its 4 links");
    expect("nvlink", GPU2, FAULT, "3, where a GPU like it has 4");
    expect("nvlink", GPU3, PASSED, "all of its 4 links");
    /* Not knowing where a sleeping link leads does not make a bridge a board. */
    inspect("links=1z;links=0z;links=..;links=..");
    expect("nvlink", GPU2, SKIPPED, "0 of 2");
}

static void nvlinks_are_compared_with_their_peers(void **state) {
    (void)state;
    fake_host(4);
    inspect("links=ssss;links=ss.s;links=....;links=ss!s");
    expect("nvlink", GPU0, PASSED, "4 links");
    expect("nvlink", GPU1, FAULT, "3, where a GPU like it has 4");
    expect("nvlink", GPU2, FAULT, "0, where");
    expect("nvlink", GPU3, NOT_CHECKED, "error 999");
    inspect("links=12.;links=02.;links=01.;links=...");
    expect("nvlink", GPU3, FAULT, "0, where");

    /* Two of three GPUs share a bridge, and the fourth is another model. */
    inspect("links=11..;links=00..;links=....;name=Display");
    expect("nvlink", GPU0, SKIPPED, "2 of 4");
    expect("nvlink", GPU2, SKIPPED, "0 of 4");
    expect("nvlink", GPU3, SKIPPED, "no NVLink");
    inspect("links=ssss;links=.... mig=1;links=sss. name=Other;handle=4");
    expect("nvlink", GPU1, SKIPPED, "MIG");
    expect("nvlink", GPU2, NOT_CHECKED, "to compare with");

    fake_pci_device(NULL, "0000:c0:00.0", "0x10de", "0x068000");
    inspect("links=....;links=....;links=....;links=....");
    assert_int_equal(count_findings("nvlink", OLK_HEALTH_FAULT), 4);
}

static void memory_errors_are_found(void **state) {
    (void)state;
    fake_host(4);
    inspect("errors=3 ever=3;ever=5;pending=1;failed=1");
    expect("ecc", GPU0, FAULT, "loaded: 3");
    expect("ecc", GPU1, PASSED, "5 before");
    expect("ecc", GPU2, FAULT, "awaits a reset");
    expect("ecc", GPU3, FAULT, "could not be remapped");
    inspect("ecc=0;ecc=-3;errors=-3;pending=-3");
    expect("ecc", GPU0, NOT_CHECKED, "ECC is off");
    expect("ecc", GPU1, SKIPPED, "no ECC");
    expect("ecc", GPU2, NOT_CHECKED, "does not report it");
    expect("ecc", GPU3, PASSED, "");
}

static void infiniband_ports_are_checked(void **state) {
    (void)state;
    static const struct {
        const char *state, *physical, *downed;
        olk_health_outcome outcome;
        const char *text;
    } ports[] = {{"1: DOWN", "2: Polling", "0", OLK_HEALTH_SKIPPED, "no sign"},
                 {"1: DOWN", "2: Polling", "1", OLK_HEALTH_FAULT, "has been up"},
                 {"1: DOWN", "3: Disabled", "1", OLK_HEALTH_SKIPPED, "turned off"},
                 {"2: INIT", "5: LinkUp", "0", OLK_HEALTH_FAULT, "subnet manager"},
                 {"", "", "", OLK_HEALTH_NOT_CHECKED, "cannot be read"},
                 {"4: ACTIVE", "5: LinkUp", "2", OLK_HEALTH_PASSED, "up"}};
    fake_host(0);
    fake_pci_device(NULL, NIC, "0x15b3", "0x020700");
    fake_file(PCI(NIC "/current_link_width"), "8");
    fake_link("sys/class/infiniband/mlx5_0/device", PCI(NIC));
    fake_file(INFINIBAND("link_layer"), "InfiniBand");
    for (int i = 0; i < COUNT_OF(ports); i++) {
        fake_file(INFINIBAND("state"), ports[i].state);
        fake_file(INFINIBAND("phys_state"), ports[i].physical);
        fake_file(INFINIBAND("counters/link_downed"), ports[i].downed);
        inspect("");
        expect_finding("port", "mlx5_0:1", ports[i].outcome, ports[i].text, __FILE__, __LINE__);
        assert_int_equal(count_findings("pcie", OLK_HEALTH_FAULT), ports[i].outcome == OLK_HEALTH_PASSED);
    }
    inspection_options.expected_ports = 2;
    inspect("");
    expect("port", "", FAULT, "1, of 2");
}

static void ethernet_ports_are_checked(void **state) {
    (void)state;
    fake_host(0);
    fake_file(ETHERNET("type"), "1");
    fake_file(ETHERNET("flags"), "0x1003");
    fake_file(ETHERNET("carrier"), "0");
    fake_file(ETHERNET("carrier_up_count"), "0");
    inspect("");
    expect("port", "", NOT_CHECKED, "container");

    fake_pci_device(NULL, NIC, "0x15b3", "0x020000");
    fake_link(ETHERNET("device"), PCI(NIC));
    inspect("");
    expect("port", "eth0", SKIPPED, "no sign");
    fake_file(ETHERNET("carrier_up_count"), "1");
    inspect("");
    expect("port", "eth0", FAULT, "has been up");
    fake_link(ETHERNET("master"), "sys/class/net/bond0");
    inspect("");
    expect("port", "eth0", FAULT, "bond0");
    fake_file(ETHERNET("flags"), "0x1002");
    fake_file(ETHERNET("carrier"), "");
    inspect("");
    expect("port", "eth0", SKIPPED, "turned off");

    /* RoCE's port is the same one. */
    fake_file(INFINIBAND("link_layer"), "Ethernet");
    fake_file(INFINIBAND("state"), "4: ACTIVE");
    fake_file(ETHERNET("flags"), "0x1003");
    fake_file(ETHERNET("carrier"), "1");
    inspect("");
    expect("pcie", NIC, PASSED, "x16");
    assert_int_equal(count_findings("port", OLK_HEALTH_PASSED), 1);
}

static void bad_calls_are_errors(void **state) {
    (void)state;
    olk_job_options options = OLK_JOB_OPTIONS_INIT;
    options.device = OLK_DEVICE_META;
    olk_health_options negative = OLK_HEALTH_OPTIONS_INIT;
    negative.expected_gpus = -1;
    for (int i = 0; i < 2; i++) {
        olk_job *job = test_job_create(&options);
        assert_null(olk_health_inspect(job, i ? &negative : NULL));
        assert_error(olk_job_error(job), i ? OLK_ERROR_ARGUMENT : OLK_ERROR_DEVICE, i ? "negative" : "meta");
        olk_job_destroy(job, NULL);
    }
    assert_null(olk_health_get(NULL, 0));
    olk_health_destroy(NULL);
}

int main(void) {
    if (test_job_options().device == OLK_DEVICE_CUDA)
        simulator = dlsym(dlopen(getenv("OARLOCK_CUDA_PLUGIN"), RTLD_NOW), OLK_SIM_PROBE);
    else
        setenv("OARLOCK_CUDA_PLUGIN", "./absent.so", 1);
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_healthy_host_passes),
                                       cmocka_unit_test(gpus_are_counted),
                                       cmocka_unit_test(the_driver_reports_broken_gpus),
                                       cmocka_unit_test(hidden_gpus_are_not_broken),
                                       cmocka_unit_test(cuda_may_fail),
                                       cmocka_unit_test(narrowed_links_are_found),
                                       cmocka_unit_test(a_gpu_in_a_narrow_slot_is_healthy),
                                       cmocka_unit_test(sleeping_nvlinks_are_up),
                                       cmocka_unit_test(nvlinks_are_compared_with_their_peers),
                                       cmocka_unit_test(memory_errors_are_found),
                                       cmocka_unit_test(infiniband_ports_are_checked),
                                       cmocka_unit_test(ethernet_ports_are_checked),
                                       cmocka_unit_test(bad_calls_are_errors)};
    return cmocka_run_group_tests(tests, inspections_begin, inspections_end);
}
