/* Writes a fake host's sysfs and procfs files in the working directory, and checks what an inspection makes
 * of them. */
#ifndef OLK_TESTS_RUNTIME_HEALTH_FAKE_HOST_H
#define OLK_TESTS_RUNTIME_HEALTH_FAKE_HOST_H

#include "tests/io/scratch.h"

/* GPU g is at 0000:1a:00.0 plus g buses, as in the simulator and the mock NVML. Each has a PCIe switch to
 * itself. */
#define GPU0 "0000:1a:00.0"
#define GPU1 "0000:1b:00.0"
#define GPU2 "0000:1c:00.0"
#define GPU3 "0000:1d:00.0"
#define SWITCH_OF_GPU0 "0000:5a:00.0"
#define SLOT_OF_GPU0 "0000:6a:00.0"
#define PCI(address) "sys/bus/pci/devices/" address

/* Each makes the folders on the way, and replaces what was there. */
void fake_file(const char *path, const char *text);
void fake_link(const char *path, const char *target);

/* Starts again, with healthy GPUs and no port. */
void fake_host(int gpus);

/* Adds a device with a link of 16 lanes, under `parent` or else the host bridge. */
void fake_pci_device(const char *parent, const char *address, const char *vendor, const char *class);

/* Inspects the host, with this for $MOCK_NVML. The findings last until the next call. */
void inspect(const char *nvml);
extern olk_health_options inspection_options;

/* Fails unless the check has just one finding, with this outcome, and `text` in its detail. */
#define expect(check, subject, outcome, text)                                                                \
    expect_finding(check, subject, OLK_HEALTH_##outcome, text, __FILE__, __LINE__)
void expect_finding(const char *check, const char *subject, olk_health_outcome outcome, const char *text,
                    const char *file, int line);
int count_findings(const char *check, olk_health_outcome outcome);

int inspections_begin(void **state);
int inspections_end(void **state);

#endif
