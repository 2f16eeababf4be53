#include "util/path_list.h"

#include <stdlib.h>
#include <string.h>

olk_status path_list_add(path_list *list, const char *name, olk_error *error) {
    char **grown = list->paths;
    if ((list->count & (list->count - 1)) == 0) /* its room is a power of two */
        grown = realloc(list->paths, (list->count ? 2 * (size_t)list->count : 1) * sizeof *grown);
    if (grown) {
        list->paths = grown;
        grown[list->count] = strdup(name);
    }
    if (!grown || !grown[list->count])
        return olk_error_set(error, OLK_ERROR_OUT_OF_MEMORY,
                             "the host has no memory left for the files' names");
    list->count++;
    return OLK_OK;
}

void path_list_free(path_list *list) {
    for (int i = 0; i < list->count; i++)
        free(list->paths[i]);
    free(list->paths);
    *list = (path_list){0};
}

olk_status path_list_move_if(path_list *from, path_list *to, bool (*is_moved)(const void *context, int index),
                             const void *context, olk_error *error) {
    olk_status status = OLK_OK;
    int kept = 0;
    for (int i = 0; i < from->count; i++) {
        bool moves = status == OLK_OK && is_moved(context, i);
        if (moves)
            status = path_list_add(to, from->paths[i], error);
        if (moves && status == OLK_OK)
            free(from->paths[i]);
        else
            from->paths[kept++] = from->paths[i];
    }
    from->count = kept;
    return status;
}
