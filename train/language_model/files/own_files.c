#include "tools/cli/data/own_files.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "tools/cli/train/lock.h"

/* No wider than they must be, since the user's data may lie beside them, as with --out . */
static const char *const in_out[] = {".lock",
                                     "run.json",
                                     "metrics.jsonl",
                                     "events.out.tfevents.*",
                                     "report.html",
                                     "error.json",
                                     "earlier-error.json",
                                     "*.oarlock-*",
                                     "model",
                                     "model.new",
                                     "finished-step-+([0-9])",
                                     "model-?(step-)+([0-9])",
                                     "checkpoints/*@(step|best)-+([0-9])*",
                                     "previous-+([0-9])",
                                     "cache/*.tokens",
                                     "cache/partial",
                                     NULL};
static const char *const in_cache[] = {"*.tokens", "partial", NULL};

static bool is_in_any(const char *const *patterns, const char *name) {
    return matches_any(patterns, name, FNM_PATHNAME | FNM_LEADING_DIR | FNM_EXTMATCH);
}

static bool holds_a_run(const char *folder) {
    return olk_path_exists(olk_path_in(folder, "run.json").text) &&
           olk_path_exists(olk_path_in(folder, "metrics.jsonl").text);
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
