/* Finds and loads liboarlock-cuda.so, and explains why a rank has no GPU. */
#include "job/plugin.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/job.h"

#define PLUGIN_NAME "liboarlock-cuda.so"

static bool gpus_are_hidden(void) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    return visible && (visible[0] == '\0' || visible[0] == '-' || strcmp(visible, "NoDevFiles") == 0);
}

/* The kernel's driver creates a device file for each GPU, and a container is given only its own. */
static bool has_gpu_nodes(void) {
    glob_t found;
    bool any = glob("/dev/nvidia[0-9]*", GLOB_NOSORT, NULL, &found) == 0;
    globfree(&found);
    return any;
}

static void path_beside_library(char *path, size_t size) {
    static const char anchor = 0;
    Dl_info library = {0};
    const char *slash = dladdr(&anchor, &library) ? strrchr(library.dli_fname, '/') : NULL;
    if (slash)
        snprintf(path, size, "%.*s/" PLUGIN_NAME, (int)(slash - library.dli_fname), library.dli_fname);
    else
        snprintf(path, size, PLUGIN_NAME);
}

static const char *chosen_plugin(void) {
    const char *path = getenv("OARLOCK_CUDA_PLUGIN");
    return path && path[0] ? path : NULL;
}

/* The plug-in is never unloaded, because CUDA's libraries leave threads and exit handlers behind. */
const olk_backend *olk_load_plugin(olk_error *error) {
    char beside[PATH_MAX];
    path_beside_library(beside, sizeof beside);
    const char *path = chosen_plugin() ? chosen_plugin() : beside;
    void *plugin = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    olk_plugin_entry *entry = plugin ? (olk_plugin_entry *)dlsym(plugin, OLK_PLUGIN_ENTRY) : NULL;
    const olk_backend *backend = entry ? entry(OLK_PLUGIN_VERSION) : NULL;
    if (backend)
        return backend;
    if (entry)
        olk_error_set(error, OLK_ERROR_NO_BACKEND, "%.900s is from another version of Oarlock", path);
    else
        olk_error_set(error, OLK_ERROR_NO_BACKEND,
                      "cannot load the cuda plug-in, which is built where CMake finds CUDA and NCCL: %s",
                      dlerror());
    error->stage = OLK_STAGE_LOAD;
    return NULL;
}

const olk_backend *olk_find_gpus(const olk_call *call, int *gpus, olk_error *absence) {
    const char *chosen = chosen_plugin();
    *gpus = 0;
    if (gpus_are_hidden()) {
        olk_error_set(absence, OLK_ERROR_NO_BACKEND,
                      "no GPU is visible: CUDA_VISIBLE_DEVICES hides them all");
        return NULL;
    }
    /* If there is no sign of a GPU, this saves the time and memory that loading cuBLASLt takes. */
    bool has_nodes = has_gpu_nodes();
    if (!chosen && !has_nodes && !dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL)) {
        olk_error_set(absence, OLK_ERROR_NO_BACKEND, "no GPU is visible: this host has no NVIDIA driver");
        return NULL;
    }

    const olk_backend *backend = olk_load_plugin(absence);
    if (!backend) {
        if (chosen || has_nodes)
            olk_fail_with(call, absence);
        return NULL;
    }
    olk_device *device = &call->job->device;
    if (olk_check(call, backend->device->count(device, gpus)) && *gpus > 0)
        return backend;
    olk_error_set(absence, OLK_ERROR_NO_BACKEND, "no GPU is visible: %s", device->error.text);
    if (has_nodes && !chosen && !dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL))
        olk_fail(call, OLK_ERROR_NO_BACKEND, "this host has a GPU, but not the driver's library: %s",
                 dlerror());
    return NULL;
}
