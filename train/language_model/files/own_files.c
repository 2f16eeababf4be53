#include "train/language_model/files/own_files.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "runtime/fs/path.h"
#include "util/files.h"
#include "util/run_files.h"

/* No wider than they must be, since the user's data may lie beside them, as when the output folder is "." */
// NOLINTBEGIN(bugprone-suspicious-missing-comma)
static const char *const in_out[] = {LOCK_FILE,
                                     RUN_FILE,
                                     METRICS_FILE,
                                     "events.out.tfevents.*",
                                     REPORT_FILE,
                                     ERROR_FILE,
                                     EARLIER_ERROR_FILE,
                                     "*.oarlock-*",
                                     MODEL_FOLDER,
                                     OLD_STAGED_MODEL_FOLDER,
                                     FINISHED_MODEL_PREFIX "+([0-9])",
                                     MODEL_FOLDER "-?(step-)+([0-9])",
                                     CHECKPOINTS_FOLDER "/*@(step|best)-+([0-9])*",
                                     PREVIOUS_PREFIX "+([0-9])",
                                     CACHE_FOLDER "/*.tokens",
                                     CACHE_FOLDER "/partial",
                                     NULL};
// NOLINTEND(bugprone-suspicious-missing-comma)
static const char *const in_cache[] = {"*.tokens", "partial", NULL};

static bool is_in_any(const char *const *patterns, const char *name) {
    return matches_any(patterns, name, FNM_PATHNAME | FNM_LEADING_DIR | FNM_EXTMATCH);
}

static bool holds_a_run(const char *folder) {
    return olk_path_exists(olk_path_in(folder, RUN_FILE).text) &&
           olk_path_exists(olk_path_in(folder, METRICS_FILE).text);
}

bool own_files_include(const own_places *places, const char *name) {
    for (const char *rest = name; *rest; rest += strcspn(rest, "/"), rest += strspn(rest, "/")) {
        bool suits_out = is_in_any(in_out, rest), suits_cache = is_in_any(in_cache, rest);
        if (!suits_out && !suits_cache)
            continue;
        olk_path folder;
        snprintf(folder.text, sizeof folder.text, "%.*s.", (int)(rest - name), name);
        if ((suits_out && (olk_paths_are_same_file(folder.text, places->out) || holds_a_run(folder.text))) ||
            (suits_cache && olk_paths_are_same_file(folder.text, places->cache)))
            return true;
    }
    return olk_paths_are_same_file(name, places->trace);
}
