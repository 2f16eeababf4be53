/* After a fatal error an action returns without waiting for the thread that writes a checkpoint. This holds
 * that thread in a slow disk until the action's stack has been overwritten, and then lets it finish. It reads
 * text.txt, and writes to out. */
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "oarlock.h"

static atomic_bool is_in_disk, has_returned, has_synced_a_sidecar;

static void await(const atomic_bool *flag) {
    while (!*flag)
        usleep(1000);
}

static bool is_config_file(int descriptor) {
    char link[64], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/config.json");
}

/* The library calls this in place of libc's. The thread syncs its shard, and then the sidecar files. */
__attribute__((visibility("default"))) int fsync(int fd) {
    if (gettid() != getpid()) {
        is_in_disk = true;
        await(&has_returned);
        if (is_config_file(fd))
            has_synced_a_sidecar = true;
    }
    return (int)syscall(SYS_fsync, fd);
}

static void fail_during_the_save(const olk_event *event, void *context) {
    (void)context;
    if (event->kind != OLK_EVENT_STEP || event->step != 2)
        return;
    await(&is_in_disk);
    olk_error error;
    olk_error_set(&error, OLK_ERROR_DEVICE, "the device is lost");
    error.fatal = true;
    olk_trainer_raise(event->trainer, &error);
}

__attribute__((noinline)) static void overwrite_the_stack(void) {
    volatile unsigned char junk[1 << 20];
    for (size_t i = 0; i < sizeof junk; i++)
        junk[i] = 0xa5;
}

int main(void) {
    olk_trainer *trainer = olk_trainer_create(NULL, NULL);
    olk_trainer_set(trainer, "data", "text.txt");
    olk_trainer_set(trainer, "device", "cpu");
    olk_trainer_set(trainer, "batch", "1");
    olk_trainer_set(trainer, "save_every", "1");
    olk_trainer_set_callback(trainer, fail_during_the_save, NULL);
    bool failed = olk_trainer_train(trainer) == OLK_ERROR_DEVICE;
    bool keeps_options = olk_trainer_set(trainer, "out", NULL) != OLK_OK;
    bool stays_failed = olk_trainer_train(trainer) == OLK_ERROR_DEVICE;
    olk_trainer_destroy(trainer);

    overwrite_the_stack();
    has_returned = true;
    await(&has_synced_a_sidecar);
    _exit(failed && keeps_options && stays_failed ? EXIT_SUCCESS : EXIT_FAILURE);
}
