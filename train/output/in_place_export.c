#include "train/output/in_place_export.h"

#include <math.h>
#include <unistd.h>

#include "runtime/fs/atomic_write.h"
#include "runtime/fs/path.h"
#include "train/options/config.h"
#include "train/output/outcome.h"
#include "train/output/ownership.h"
#include "util/json.h"

static olk_path note_path(const train_run *run) {
    return olk_path_in(run->config.out, OLK_OWN_PREFIX "handover.json");
}

/* If the disk cannot take it, the export will say so. */
void in_place_export_begin(const train_run *run, const trainer_state *end) {
    if (!trains_own_output(run))
        return;
    olk_error verdict = {.kind = OLK_OK};
    outcome_judge(run, end, &verdict);
    json_t *note = json_pack("{so sI so so}", "run", config_to_json(run, option_is_in_checkpoints), "source",
                             (json_int_t)run->model.fingerprint, "loss", json_from_real(end->loss), "ruin",
                             json_from_bytes(verdict.kind == OLK_OK ? NULL : verdict.message));
    olk_atomic_write_json(note_path(run).text, NULL, note, JSON_COMPACT, NULL);
    json_decref(note);
}

void in_place_export_forget(const train_run *run) {
    unlink(note_path(run).text);
}

bool in_place_export_is_done(const train_run *run, double *loss, olk_error *verdict) {
    json_t *note = json_load_file(note_path(run).text, 0, NULL),
           *now = note ? config_to_json(run, option_is_in_checkpoints) : NULL;
    bool done = json_equal(json_object_get(note, "run"), now) &&
                json_integer_value(json_object_get(note, "source")) != (json_int_t)run->model.fingerprint &&
                run->model_provider->check_export(run, run->config.model, NULL) == OLK_OK;
    const json_t *last = json_object_get(note, "loss");
    const char *message = json_string_value(json_object_get(note, "ruin"));
    *loss = json_is_number(last) ? json_number_value(last) : NAN;
    verdict->kind = message ? olk_error_set(verdict, OLK_ERROR_USER, "%s", message) : OLK_OK;
    json_decref(now);
    json_decref(note);
    return done;
}
