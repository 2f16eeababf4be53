/* A list of paths. */
#ifndef OLK_UTIL_PATH_LIST_H
#define OLK_UTIL_PATH_LIST_H

#include "oarlock.h"

/* Empty when zeroed. It owns its paths. */
typedef struct path_list {
    char **paths;
    int count;
} path_list;

/* Adds a copy. */
olk_status path_list_add(path_list *list, const char *name, olk_error *error);
void path_list_free(path_list *list);

/* Moves to the end of `to` the paths for whose indexes `is_moved` is true. Both lists keep their order. */
olk_status path_list_move_if(path_list *from, path_list *to, bool (*is_moved)(const void *context, int index),
                             const void *context, olk_error *error);

#endif
