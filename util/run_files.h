/* The names of the files in a run's output folder, which the trainer writes and `oarlock report` reads. */
#ifndef OLK_UTIL_RUN_FILES_H
#define OLK_UTIL_RUN_FILES_H

#include <stdbool.h>

#define RUN_FILE "run.json"
#define METRICS_FILE "metrics.jsonl"
#define ERROR_FILE "error.json"
#define EARLIER_ERROR_FILE "earlier-error.json"
#define REPORT_FILE "report.html"
#define LOCK_FILE ".lock"
#define CHECKPOINTS_FOLDER "checkpoints"
#define CACHE_FOLDER "cache"
#define MODEL_FOLDER "model"
/* Where earlier versions saved a model that was to replace its source. */
#define OLD_STAGED_MODEL_FOLDER "model.new"
/* With a step: where the finished model goes when its run is extended. */
#define FINISHED_MODEL_PREFIX "finished-step-"
/* With a number: where a whole earlier run is kept. */
#define PREVIOUS_PREFIX "previous-"

/* How every report begins. */
#define REPORT_SIGNATURE                                                                                     \
    "<!doctype html>\n<html lang=en><meta charset=utf-8>\n"                                                  \
    "<meta name=viewport content='width=device-width,initial-scale=1'>\n"                                    \
    "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'; "

/* Whether a job holds the lock that keeps a second job out of the folder. */
bool folder_is_locked(const char *folder);

#endif
