/* `oarlock report` writes one HTML page about the run in a folder, and changes nothing else there. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/cli/command.h"
#include "tools/cli/common/console.h"
#include "tools/cli/common/option_parser.h"
#include "tools/cli/report/page.h"
#include "util/files.h"
#include "util/gpu.h"
#include "util/run_files.h"

static olk_status write_page(FILE *page, void *run, olk_error *error) {
    (void)error;
    page_write(page, run);
    return OLK_OK;
}

/* The write is atomic, so a browser that reloads finds the old page or the new one. A new page is as private
 * as its run's folder. */
static exit_status save_page(const char *name, const char *folder, history *run, olk_error *error) {
    if (access(name, F_OK) == 0 && !file_begins_with(name, REPORT_SIGNATURE)) {
        refuse_to_replace(name, "a report", error);
        return STATUS_BAD_INPUT;
    }
    const char *source = is_regular_file(name) ? NULL : folder;
    return olk_file_replace(name, source, write_page, run, error) == OLK_OK ? STATUS_DONE : STATUS_JOB_FAILED;
}

static exit_status report(const char *folder, const char *out, const char *gpu, double peak_teraflops) {
    olk_error error;
    given_peak given = {1e12 * peak_teraflops, OLK_HARDWARE_INIT};
    bool has_peak = !gpu || gpu_look_up("--gpu", gpu, &given.gpu, &error) == OLK_OK;
    olk_path usual = olk_path_in(folder, REPORT_FILE);
    const char *name = out ? out : usual.text;
    history *run = has_peak ? history_read(folder, &given, &error) : NULL;
    exit_status status = run ? save_page(name, folder, run, &error) : STATUS_BAD_INPUT;
    if (status == STATUS_DONE)
        console_result("report %s", name);
    else
        console_note("oarlock: %s%s", error.message, run && !out ? "; --out names another place" : "");
    history_free(run);
    return status;
}

static bool names_a_page(const char *name) {
    const char *dot = strrchr(name, '.');
    return dot && (strcasecmp(dot, ".html") == 0 || strcasecmp(dot, ".htm") == 0);
}

exit_status report_command(world place, int count, const char **words) {
    char *folder = NULL, *out = NULL, *gpu = NULL;
    double peak_teraflops = 0;
    const option table[] = {
        {"run", "DIR", "the run's folder, which was train's --out; --run may be left out", .path = &folder,
         .takes_bare_word = true},
        {"out", "FILE.html", "the page to write (default: DIR/" REPORT_FILE ")", .path = &out},
        gpu_option(&gpu),
        {"peak-tflops", "X",
         "peak TFLOP/s per rank, for model FLOPs utilization, MFU (default: the GPU's, if it is known)",
         .real = &peak_teraflops, .excludes_least = true, .most = 1e9},
    };
    olk_error error;
    bool helped = false;
    exit_status status = STATUS_BAD_INPUT;
    if (options_parse(table, COUNT_OF(table), "oarlock report DIR [OPTION...]", count, words, &helped,
                      &error) != OLK_OK)
        console_note("oarlock: %s", error.message);
    else if (!helped && !folder)
        console_note("oarlock: report needs a run's folder, as in: oarlock report out");
    else if (!helped && out && !names_a_page(out))
        console_note("oarlock: --out is %s, but must name a file that ends in .html", out);
    else if (!helped && gpu && peak_teraflops > 0)
        console_note("oarlock: --gpu and --peak-tflops both set the peak: give one of them");
    else if (helped || place.rank != 0)
        status = STATUS_DONE;
    else
        status = report(folder, out, gpu, peak_teraflops);
    free(folder);
    free(out);
    free(gpu);
    return status;
}
