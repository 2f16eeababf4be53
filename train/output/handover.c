#include "tools/cli/train/handover.h"

#include <math.h>
#include <unistd.h>

#include "tools/cli/train/outcome.h"
#include "tools/cli/train/results.h"
#include "util/json.h"

static olk_path note_path(const train_plan *plan) {
    return olk_path_in(plan->options.out, ".oarlock-handover.json");
}

static olk_status write_note(FILE *file, void *note, olk_error *error) {
    (void)error;
    json_dumpf(note, file, JSON_COMPACT);
    return OLK_OK;
}

/* If the disk cannot take it, the export will say so. */
void handover_begin(const train_plan *plan, const run_position *end) {
    if (!results_are_the_source(plan))
        return;
    olk_error ruin = {.kind = OLK_OK};
    outcome_judge(plan, end, &ruin);
    json_t *note = json_pack("{so sI so so}", "run", plan_to_json(plan), "source",
                             (json_int_t)plan->model.fingerprint, "loss", json_from_real(end->loss), "ruin",
                             json_from_bytes(ruin.kind == OLK_OK ? NULL : ruin.message));
    olk_file_replace(note_path(plan).text, NULL, write_note, note, NULL);
    json_decref(note);
}

void handover_forget(const train_plan *plan) {
    unlink(note_path(plan).text);
}

bool handover_is_done(const train_plan *plan, double *loss, olk_error *ruin) {
    json_t *note = json_load_file(note_path(plan).text, 0, NULL), *now = note ? plan_to_json(plan) : NULL;
    bool done = json_equal(json_object_get(note, "run"), now) &&
                json_integer_value(json_object_get(note, "source")) != (json_int_t)plan->model.fingerprint &&
                olk_lm_check_export(plan->source, plan->options.model, NULL) == OLK_OK;
    const json_t *last = json_object_get(note, "loss");
    const char *message = json_string_value(json_object_get(note, "ruin"));
    *loss = json_is_number(last) ? json_number_value(last) : NAN;
    ruin->kind = message ? olk_error_set(ruin, OLK_ERROR_USER, "%s", message) : OLK_OK;
    json_decref(now);
    json_decref(note);
    return done;
}
