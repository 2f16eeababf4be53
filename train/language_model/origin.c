#include "train/language_model/origin.h"

#include <unistd.h>

#include "runtime/fs/atomic_write.h"
#include "runtime/fs/path.h"
#include "train/checkpoints/checkpoint_store.h"
#include "train/checkpoints/loss_history.h"
#include "train/checkpoints/resume_check.h"
#include "train/checkpoints/trainer_state.h"
#include "train/run.h"
#include "util/json.h"

#define NOTE_FILE OLK_OWN_PREFIX "step.json"

/* It ties a note to the weights that it was written for. The caller releases it. */
static json_t *checksum_of_weights(const char *model) {
    json_t *record = json_load_file(olk_path_in(model, ".oarlock-export.json").text, 0, NULL);
    json_t *checksum = json_incref(json_object_get(record, "model.safetensors"));
    json_decref(record);
    return checksum;
}

void origin_record(const char *model, const olk_checkpoint *checkpoint, bool is_best) {
    int64_t step;
    json_t *state = checkpoint_state(checkpoint, &step), *note = NULL;
    if (!is_best && integer_in(state, "rows") < integer_in(state, "total_rows"))
        note = json_pack("{so sI so}", "run", resume_identify_run(state), "step", (json_int_t)step, "weights",
                         checksum_of_weights(model));
    olk_path file = olk_path_in(model, NOTE_FILE);
    unlink(file.text);
    if (note)
        olk_atomic_write_json(file.text, olk_path_in(model, "model.safetensors").text, note,
                              JSON_COMPACT | JSON_SORT_KEYS, NULL);
    json_decref(note);
    json_decref(state);
}

static bool is_last_copy_of_a_best(const json_t *state, int64_t step, const char *run_folder) {
    olk_path found;
    loss_history history;
    olk_error error;
    return history_from_state(&history, state, &(train_run){0}, &error) != OLK_OK ||
           (history_is_best(&history, step) && !store_find_best(run_folder, step, &found));
}

bool origin_is_superseded(const char *model, const olk_checkpoint *checkpoint, const char *run_folder) {
    int64_t step;
    json_t *state = checkpoint_state(checkpoint, &step), *identity = resume_identify_run(state);
    json_t *note = json_load_file(olk_path_in(model, NOTE_FILE).text, 0, NULL),
           *weights = checksum_of_weights(model);
    int64_t earlier = integer_in(note, "step");
    bool superseded = json_equal(json_object_get(note, "weights"), weights) &&
                      json_equal(json_object_get(note, "run"), identity) && earlier < step &&
                      !is_last_copy_of_a_best(state, earlier, run_folder);
    json_decref(weights);
    json_decref(note);
    json_decref(identity);
    json_decref(state);
    return superseded;
}
