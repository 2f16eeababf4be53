/* OARLOCK_FAULT, read by rank 1 of a job of four that has nothing else in it. */
#include <stdlib.h>
#include <string.h>

#include "runtime/core/job.h"
#include "tests/fuzz/harness.h"

void fuzz_make_seeds(void) {
    fuzz_seed_text("rank=1,step=3,at=backward,kind=launch");
    fuzz_seed_text(" rank = 1 , at = init , kind = oom ;rank=3,at=save,kind=io;\r\n");
    fuzz_seed_text(
        "kind=mismatch,at=collective,skip=9223372036854775807,rank=1;rank=1,at=optimizer,kind=sticky");
    fuzz_seed_text("rank=1,at=forward,kind=nan;rank=1,at=forward,kind=stall;rank=4,at=save,kind=kill");
}

static void tell_nobody(olk_job *job, const olk_error *error) {
    (void)job, (void)error;
}

void fuzz_one(const uint8_t *data, size_t size) {
    /* setenv would keep every value for good. */
    static char variable[1 << 16] = "OARLOCK_FAULT=";
    char *value = strchr(variable, '=') + 1;
    if (size >= sizeof variable - (value - variable))
        return;
    *(char *)mempcpy(value, data, size) = '\0';
    putenv(variable);

    static const olk_peer_hooks peers = {.announce = tell_nobody};
    olk_job job = {.peers = &peers, .rank[OLK_AXIS_WORLD] = 1, .ranks[OLK_AXIS_WORLD] = 4};
    if (!olk_faults_read(&(olk_call){.job = &job, .origin.op = "fuzz"}))
        FUZZ_REQUIRE(job.error.kind == OLK_ERROR_ARGUMENT && strstr(job.error.message, "OARLOCK_FAULT"));
    for (int i = 0; i < job.faults.count; i++) {
        const olk_fault *fault = &job.faults.pending[i];
        FUZZ_REQUIRE(fault->rank == 1 && fault->step >= 0 && fault->skip >= 0);
        FUZZ_REQUIRE(fault->place > OLK_AT_NOTHING && fault->place <= OLK_AT_SAVE &&
                     __builtin_popcount(fault->kind) == 1);
    }
    free(job.faults.pending);
}
