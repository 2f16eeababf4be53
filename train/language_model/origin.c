#include "tools/cli/train/origin.h"

#include <unistd.h>

#include "tools/cli/train/position.h"
#include "tools/cli/train/shelf.h"
#include "util/json.h"

#define NOTE_FILE ".oarlock-step.json"

/* It ties a note to the weights that it was written for. The caller releases it. */
static json_t *checksum_of_weights(const char *model) {
    json_t *record = json_load_file(olk_path_in(model, ".oarlock-export.json").text, 0, NULL);
    json_t *checksum = json_incref(json_object_get(record, "model.safetensors"));
    json_decref(record);
    return checksum;
}

static olk_status write_note(FILE *file, void *note, olk_error *error) {
    (void)error;
    json_dumpf(note, file, JSON_COMPACT | JSON_SORT_KEYS);
    return OLK_OK;
}

void origin_record(const char *model, const olk_checkpoint *checkpoint, bool is_best) {
    int64_t step;
    json_t *state = position_state_of(checkpoint, &step), *note = NULL;
    if (!is_best && integer_in(state, "rows") < integer_in(state, "total_rows"))
        note = json_pack("{so sI so}", "run", position_identify_run(state), "step", (json_int_t)step,
                         "weights", checksum_of_weights(model));
    olk_path file = olk_path_in(model, NOTE_FILE);
    unlink(file.text);
    if (note)
        olk_file_replace(file.text, olk_path_in(model, "model.safetensors").text, write_note, note, NULL);
    json_decref(note);
    json_decref(state);
}

static bool is_last_copy_of_a_best(const json_t *state, int64_t step, const char *run) {
    olk_path found;
    run_scores scores;
    olk_error error;
    return scores_from_state(&scores, state, &(train_plan){0}, &error) != OLK_OK ||
           (scores_is_best(&scores, step) && !shelf_find_best(run, step, &found));
}

bool origin_is_superseded(const char *model, const olk_checkpoint *checkpoint, const char *run) {
    int64_t step;
    json_t *state = position_state_of(checkpoint, &step), *identity = position_identify_run(state);
    json_t *note = json_load_file(olk_path_in(model, NOTE_FILE).text, 0, NULL),
           *weights = checksum_of_weights(model);
    int64_t earlier = integer_in(note, "step");
    bool superseded = json_equal(json_object_get(note, "weights"), weights) &&
                      json_equal(json_object_get(note, "run"), identity) && earlier < step &&
                      !is_last_copy_of_a_best(state, earlier, run);
    json_decref(weights);
    json_decref(note);
    json_decref(identity);
    json_decref(state);
    return superseded;
}
