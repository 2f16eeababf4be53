#include "tools/cli/common/startup.h"

#include "tools/cli/common/console.h"
#include "util/failure.h"

olk_job *startup_begin(double timeout, olk_error *error) {
    return startup_begin_with_threads(timeout, 1, error);
}

olk_job *startup_begin_with_threads(double timeout, int64_t threads, olk_error *error) {
    olk_job_options options = preflight_job_options(timeout, threads);
    return olk_job_create(&options, error);
}

exit_status startup_agree(olk_job *preflight, const startup_findings *findings, olk_error *error) {
    if (!findings->failure && findings->settings)
        preflight_compare(preflight, findings->settings, NULL);
    preflight_verdict verdict = preflight_end(preflight, findings->failure, error);
    if (verdict == PREFLIGHT_AGREED)
        return STATUS_DONE;
    if (verdict == PREFLIGHT_FAILED)
        return STATUS_JOB_FAILED;
    failure_spell_advice_as_flags(error);
    console_note("oarlock: %s", error->message);
    return STATUS_BAD_INPUT;
}
