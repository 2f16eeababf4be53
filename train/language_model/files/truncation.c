#include "train/language_model/files/truncation.h"

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

static struct sigaction earlier;
static uintptr_t page_bytes;
static volatile sig_atomic_t any_was_truncated;

/* The access is repeated once this returns. */
static void supply_zeros(int number, siginfo_t *fault, void *context) {
    (void)context;
    char *page = (char *)fault->si_addr - (uintptr_t)fault->si_addr % page_bytes;
    any_was_truncated = true;
    if (fault->si_code != BUS_ADRERR ||
        mmap(page, page_bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED) {
        sigaction(number, &earlier, NULL);
        raise(number);
    }
}

void truncation_watch(const train_run *run) {
    if (!run->trainer->setup.owns_process)
        return;
    page_bytes = sysconf(_SC_PAGESIZE);
    any_was_truncated = false;
    sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = supply_zeros, .sa_flags = SA_SIGINFO}, &earlier);
}

olk_status truncation_check(const train_run *run, olk_status status, olk_error *error) {
    if (!run->trainer->setup.owns_process)
        return status;
    sigaction(SIGBUS, &earlier, NULL);
    if (status != OLK_OK || !any_was_truncated)
        return status;
    return olk_error_set(
        error, OLK_ERROR_IO,
        "a file of the data or of the token cache was truncated while it was being read: run again once "
        "nothing writes to them");
}
