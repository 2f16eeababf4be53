/* Atomic writes keep the old contents, and leave nothing behind, whichever step fails. */
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <string.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "io/fs/file.h"
#include "runtime/fs/atomic_write.h"
#include "runtime/fs/folder.h"
#include "tests/io/scratch.h"

/* The calls so far, a letter each: `f` synced a file, `d` synced a folder, and `r` renamed. */
static char calls[16];
/* The call of this index fails with `failure`. */
static size_t failing_call;
static int failure;

static void inject(size_t call, int code) {
    memset(calls, 0, sizeof calls);
    failing_call = call;
    failure = code;
}

static void inject_nothing(void) {
    inject(SIZE_MAX, 0);
}

static bool record_and_fail(char letter) {
    size_t index = strlen(calls);
    assert_true(index + 1 < sizeof calls);
    calls[index] = letter;
    errno = failure;
    return index == failing_call;
}

/* The library's wrappers call these two in place of libc's. */
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
int fsync(int descriptor) {
    struct stat about;
    assert_int_equal(fstat(descriptor, &about), 0);
    return record_and_fail(S_ISDIR(about.st_mode) ? 'd' : 'f') ? -1 : 0;
}

int rename(const char *from, const char *to) {
    return record_and_fail('r') ? -1 : (int)syscall(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, 0);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

static size_t count_temporary_folders(void) {
    glob_t found = {0};
    glob(OLK_OWN_PREFIX "*", 0, NULL, &found);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static mode_t mode_of(const char *path) {
    struct stat about;
    assert_int_equal(stat(path, &about), 0);
    return about.st_mode & ALLPERMS;
}

static void a_file_is_synced_then_renamed_then_its_folder_is_synced(void **state) {
    (void)state;
    inject_nothing();
    assert_int_equal(olk_atomic_write_bytes("file", NULL, BYTES("new"), NULL), OLK_OK);
    assert_string_equal(calls, "frd");
    scratch_assert_holds("file", "new");
    assert_int_equal(olk_atomic_write_bytes("file", NULL, NULL, 0, NULL), OLK_OK);
    scratch_assert_holds("file", "");
    assert_int_equal(count_temporary_folders(), 0);
}

static void each_failed_step_is_reported_and_leaves_a_complete_file(void **state) {
    (void)state;
    const struct {
        const char *message, *contents;
    } steps[] = {{"cannot sync file", "old"}, {"cannot replace file", "old"}, {"cannot sync .", "new"}};
    olk_error error;
    for (int step = 0; step < COUNT_OF(steps); step++) {
        scratch_write("file", BYTES("old"));
        inject(step, EIO);
        assert_int_equal(olk_atomic_write_bytes("file", NULL, BYTES("new"), &error), OLK_ERROR_IO);
        assert_error(&error, OLK_ERROR_IO, steps[step].message);
        assert_int_equal(error.code, EIO);
        scratch_assert_holds("file", steps[step].contents);
        assert_int_equal(count_temporary_folders(), 0);
    }
    /* Some file systems cannot sync a folder, which is not a failure. */
    inject(2, EINVAL);
    assert_int_equal(olk_atomic_write_bytes("file", NULL, BYTES("new"), &error), OLK_OK);
}

static void a_full_disk_keeps_the_old_file(void **state) {
    (void)state;
    olk_error error;
    scratch_write("file", BYTES("old"));
    inject_nothing();
    scratch_limit_file_size(4);
    olk_status status = olk_atomic_write_bytes("file", NULL, BYTES("much longer"), &error);
    scratch_limit_file_size(-1);
    assert_int_equal(status, OLK_ERROR_IO);
    assert_error(&error, OLK_ERROR_IO, "cannot write file");
    assert_string_equal(calls, "");
    scratch_assert_holds("file", "old");
    assert_int_equal(count_temporary_folders(), 0);
}

static void links_and_permissions_are_kept(void **state) {
    (void)state;
    scratch_write("file", BYTES("old"));
    assert_int_equal(chmod("file", 0664), 0);
    assert_int_equal(symlink("file", "link"), 0);
    inject_nothing();
    assert_int_equal(olk_atomic_write_bytes("link", NULL, BYTES("new"), NULL), OLK_OK);
    scratch_assert_holds("file", "new");
    assert_int_equal(mode_of("file"), 0664);

    scratch_write("private", BYTES("secret"));
    assert_int_equal(chmod("private", 0600), 0);
    assert_int_equal(olk_atomic_write_bytes("link", "private", BYTES("copy"), NULL), OLK_OK);
    assert_int_equal(mode_of("file"), 0600);
}

static void only_a_killed_writers_file_is_cleaned_up(void **state) {
    (void)state;
    olk_atomic_write killed, alive;
    assert_int_equal(olk_atomic_write_begin(&killed, "file", NULL), OLK_OK);
    assert_int_equal(olk_atomic_write_begin(&alive, "file", NULL), OLK_OK);
    scratch_write(killed.temporary_file, BYTES("half"));
    scratch_write(alive.temporary_file, BYTES("last"));
    int lock = open(alive.temporary_file, O_RDONLY | O_CLOEXEC);
    assert_int_equal(flock(lock, LOCK_EX), 0);
    inject_nothing();
    assert_int_equal(olk_atomic_write_bytes("file", NULL, BYTES("first"), NULL), OLK_OK);
    assert_false(scratch_exists(killed.temporary_folder));
    assert_int_equal(olk_atomic_write_end(&alive, OLK_OK, NULL), OLK_OK);
    close(lock);
    scratch_assert_holds("file", "last");
}

static void only_indented_json_ends_with_a_newline(void **state) {
    (void)state;
    json_t *value = json_pack("[i]", 1);
    inject_nothing();
    assert_int_equal(olk_atomic_write_json("file", NULL, value, JSON_COMPACT, NULL), OLK_OK);
    scratch_assert_holds("file", "[1]");
    assert_int_equal(olk_atomic_write_json("file", NULL, value, JSON_INDENT(2), NULL), OLK_OK);
    assert_int_equal(olk_atomic_write_json("file", NULL, NULL, 0, NULL), OLK_ERROR_OUT_OF_MEMORY);
    scratch_assert_holds("file", "[\n  1\n]\n");
    json_decref(value);
}

static void a_folder_appears_only_after_it_is_synced(void **state) {
    (void)state;
    const olk_progress none = {0};
    assert_int_equal(olk_folder_create("runs/new.partial", NULL), OLK_OK);
    inject(0, ENOSPC);
    assert_int_equal(olk_file_create("runs/new.partial/lost", BYTES("data"), NULL), OLK_ERROR_IO);
    for (int step = 0; step < 2; step++) {
        inject(step, EIO);
        assert_int_equal(olk_folder_commit("runs/new.partial", "runs/new", none, NULL), OLK_ERROR_IO);
        assert_false(scratch_exists("runs/new"));
    }
    inject_nothing();
    assert_int_equal(olk_file_create("runs/new.partial/file", BYTES("data"), NULL), OLK_OK);
    assert_int_equal(olk_folder_commit("runs/new.partial", "runs/new", none, NULL), OLK_OK);
    assert_string_equal(calls, "fdrd");
    scratch_assert_holds("runs/new/file", "data");
}

static void the_first_free_name_skips_dangling_links(void **state) {
    (void)state;
    scratch_write("kept-1.txt", BYTES(""));
    assert_int_equal(symlink("nowhere", "kept-2.txt"), 0);
    assert_string_equal(olk_path_first_free("kept-", ".txt").text, "kept-3.txt");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_file_is_synced_then_renamed_then_its_folder_is_synced),
        scratch_test(each_failed_step_is_reported_and_leaves_a_complete_file),
        scratch_test(a_full_disk_keeps_the_old_file),
        scratch_test(links_and_permissions_are_kept),
        scratch_test(only_a_killed_writers_file_is_cleaned_up),
        scratch_test(only_indented_json_ends_with_a_newline),
        scratch_test(a_folder_appears_only_after_it_is_synced),
        scratch_test(the_first_free_name_skips_dangling_links),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
