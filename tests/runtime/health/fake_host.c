/* Builds a fake host out of files and links, and runs inspections on it. */
#include "tests/runtime/health/fake_host.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

olk_health_options inspection_options = OLK_HEALTH_OPTIONS_INIT;
static olk_job *job;
static olk_health *health;

typedef struct formatted {
    char text[PATH_MAX];
} formatted;

__attribute__((format(printf, 1, 2))) static formatted format(const char *pattern, ...) {
    formatted result;
    va_list arguments;
    va_start(arguments, pattern);
    vsnprintf(result.text, sizeof result.text, pattern, arguments);
    va_end(arguments);
    return result;
}

static void make_room_for(const char *path) {
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/'))
        mkdir(format("%.*s", (int)(slash - path), path).text, 0777);
    unlink(path);
}

void fake_file(const char *path, const char *text) {
    make_room_for(path);
    scratch_write(path, format("%s\n", text).text, strlen(text) + 1);
}

void fake_link(const char *path, const char *target) {
    char whole[PATH_MAX];
    make_room_for(path);
    make_room_for(format("%s/", target).text);
    assert_non_null(realpath(target, whole));
    assert_int_equal(symlink(whole, path), 0);
}

void fake_pci_device(const char *parent, const char *address, const char *vendor, const char *class) {
    formatted folder =
        parent ? format(PCI("%s/%s"), parent, address) : format("sys/devices/pci0000:00/%s", address);
    fake_file(format("%s/vendor", folder.text).text, vendor);
    fake_file(format("%s/class", folder.text).text, class);
    fake_file(format("%s/current_link_width", folder.text).text, "16");
    fake_file(format("%s/max_link_width", folder.text).text, "16");
    /* As when it is idle. */
    fake_file(format("%s/current_link_speed", folder.text).text, "2.5 GT/s PCIe");
    fake_file(format("%s/max_link_speed", folder.text).text, "32.0 GT/s PCIe");
    fake_link(format(PCI("%s"), address).text, folder.text);
}

static void fake_gpu(int number) {
    formatted root = format("0000:00:%02x.0", 1 + number), upper = format("0000:%02x:00.0", 0x5a + number),
              lower = format("0000:%02x:00.0", 0x6a + number), gpu = format("0000:%02x:00.0", 0x1a + number);
    fake_pci_device(NULL, root.text, "0x8086", "0x060400");
    fake_pci_device(root.text, upper.text, "0x1000", "0x060400");
    fake_pci_device(upper.text, lower.text, "0x1000", "0x060400");
    fake_pci_device(lower.text, gpu.text, "0x10de", "0x030200");
    fake_link(format(PCI("%s/driver"), gpu.text).text, "sys/bus/pci/drivers/nvidia");
    /* The files' numbers need not follow the addresses. */
    fake_file(format("proc/driver/nvidia/gpus/%s/information", gpu.text).text,
              format("Model: \t\t Mock\nDevice Minor: \t %d\nGPU Excluded:\t No", 7 - number).text);
    fake_file(format("dev/nvidia%d", 7 - number).text, "");
}

void fake_host(int gpus) {
    scratch_remove("sys");
    scratch_remove("proc");
    scratch_remove("dev");
    /* Neither a management chip's display nor a GPU's audio function counts as a GPU. */
    fake_pci_device(NULL, "0000:02:00.0", "0x1a03", "0x030000");
    fake_pci_device(NULL, "0000:03:00.1", "0x10de", "0x040300");
    for (int number = 0; number < gpus; number++)
        fake_gpu(number);
    setenv("OARLOCK_SIM_DEVICES", format("%d", gpus).text, 1);
    unsetenv("CUDA_VISIBLE_DEVICES");
    inspection_options = (olk_health_options)OLK_HEALTH_OPTIONS_INIT;
    inspection_options.root = ".";
}

void inspect(const char *nvml) {
    setenv("MOCK_NVML", nvml, 1);
    olk_health_destroy(health);
    health = olk_health_inspect(job, &inspection_options);
    assert_job_ok(job);
}

void expect_finding(const char *check, const char *subject, olk_health_outcome outcome, const char *text,
                    const char *file, int line) {
    int found = 0, right = 0;
    const olk_health_finding *each;
    for (int i = 0; (each = olk_health_get(health, i)); i++)
        if (strcmp(each->check, check) == 0 && strcmp(each->subject, subject) == 0) {
            found++;
            right += each->outcome == outcome && strstr(each->detail, text);
        }
    if (found == 1 && right == 1)
        return;
    for (int i = 0; (each = olk_health_get(health, i)); i++)
        print_error("outcome %d, %s '%s': %s\n", each->outcome, each->check, each->subject, each->detail);
    print_error("expected outcome %d, %s '%s': %s\n", outcome, check, subject, text);
    _fail(file, line);
}

int count_findings(const char *check, olk_health_outcome outcome) {
    int count = 0;
    const olk_health_finding *each;
    for (int i = 0; (each = olk_health_get(health, i)); i++)
        count += each->outcome == outcome && (!check || strcmp(each->check, check) == 0);
    return count;
}

int inspections_begin(void **state) {
    olk_job_options options = OLK_JOB_OPTIONS_INIT;
    options.device = OLK_DEVICE_CPU;
    options.threads = 1;
    job = test_job_create(&options);
    return scratch_enter(state);
}

int inspections_end(void **state) {
    test_job_destroy(job);
    olk_health_destroy(health);
    return scratch_leave(state);
}
