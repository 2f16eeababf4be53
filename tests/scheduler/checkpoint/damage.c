/* Whatever happens to a checkpoint's files, it gives the saved values or names the file. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/checkpoint/format.h"
#include "tests/scheduler/checkpoint/fixture.h"

static const float saved[] = {1, 2, 3, 4, 5, 6};

static olk_status add_notes(const char *folder, void *context, olk_error *error) {
    (void)context;
    (void)error;
    assert_int_equal(mkdir(olk_path_in(folder, "more").text, 0777), 0);
    scratch_write(olk_path_in(folder, "more/notes").text, BYTES("mine"));
    return OLK_OK;
}

static void save_small(const char *folder) {
    olk_job *job = test_job_create(NULL);
    olk_named_tensor named = {"small", olk_tensor_from(job, saved, OLK_F32, OLK_SHAPE(2, 3), OLK_REPLICATED)};
    olk_checkpoint_contents contents = {sizeof contents, .tensors = &named, .tensor_count = 1,
                                        .add_files = add_notes, .copy_limit = 1};
    assert_int_equal(olk_checkpoint_save(job, folder, &contents), OLK_OK);
    test_job_destroy(job);
}

static olk_status read_small(const char *folder, olk_error *error) {
    float values[COUNT_OF(saved)];
    olk_checkpoint *checkpoint = olk_checkpoint_open(folder, error);
    olk_status status = checkpoint ? olk_checkpoint_read(checkpoint, "small", OLK_SHAPE(2, 3), 0,
                                                         COUNT_OF(saved), values, error)
                                   : error->kind;
    olk_checkpoint_close(checkpoint);
    if (status == OLK_OK)
        assert_memory_equal(values, saved, sizeof saved);
    return status;
}

static void flip(const char *path, off_t offset, uint8_t bits) {
    uint8_t byte;
    int file = open(path, O_RDWR);
    assert_int_equal(pread(file, &byte, 1, offset), 1);
    byte ^= bits;
    assert_int_equal(pwrite(file, &byte, 1, offset), 1);
    close(file);
}

static void each_byte_of_each_file(void **state) {
    (void)state;
    static const char *const names[][2] = {{"manifest.json", "manifest.json"},
                                           {"manifest.xxh3", "manifest."},
                                           {"more/notes", "more/notes"},
                                           {"shard-00000.safetensors", "shard-00000.safetensors"}};
    save_small("flipped");
    olk_error error;
    for (int i = 0; i < COUNT_OF(names); i++) {
        olk_path path = olk_path_in("flipped", "%s", names[i][0]);
        int64_t size = scratch_size(path.text), unnoticed = 0;
        for (off_t offset = 0; offset < size; offset++) {
            flip(path.text, offset, 1 << offset % 8);
            if (read_small("flipped", &error) == OLK_OK)
                unnoticed++;
            else
                assert_error(&error, OLK_ERROR_PARSE, names[i][1]);
            flip(path.text, offset, 1 << offset % 8);
        }
        /* Only the shard's metadata, which nothing reads, has no checksum. */
        assert_true(unnoticed <= (strstr(path.text, "shard") ? (int64_t)strlen("formatpt") : 0));

        assert_int_equal(rename(path.text, "aside"), 0);
        assert_int_equal(read_small("flipped", &error), OLK_ERROR_PARSE);
        assert_error(&error, OLK_ERROR_PARSE, names[i][0]);
        scratch_write(path.text, "", 0);
        assert_int_equal(read_small("flipped", &error), OLK_ERROR_PARSE);
        assert_int_equal(rename("aside", path.text), 0);
    }
    assert_int_equal(read_small("flipped", &error), OLK_OK);
}

static void a_newer_version_is_not_damage(void **state) {
    (void)state;
    static const char manifest[] = "{\"format\":\"oarlock-checkpoint\",\"version\":2}";
    olk_error error;
    assert_int_equal(mkdir("newer", 0777), 0);
    scratch_write("newer/manifest.json", BYTES(manifest));
    scratch_write("newer/manifest.xxh3", olk_checksum(BYTES(manifest)).text, 16);
    assert_null(olk_checkpoint_open("newer", &error));
    assert_error(&error, OLK_ERROR_UNSUPPORTED, "version 2");
    assert_int_equal(truncate("newer/manifest.json", OLK_MAX_MANIFEST_BYTES + 1), 0);
    assert_null(olk_checkpoint_open("newer", &error));
    assert_error(&error, OLK_ERROR_PARSE, "the limit is");
    assert_null(olk_checkpoint_open("absent", &error));
    assert_error(&error, OLK_ERROR_IO, "No such file");
}

static void only_checkpoints_are_removed(void **state) {
    (void)state;
    olk_error error;
    assert_int_equal(mkdir("kept.partial", 0777), 0);
    scratch_write("kept.partial/shard-00000.safetensors", BYTES("left by a kill"));
    save_small("kept");
    save_small("linked");
    assert_int_equal(symlink("../../linked", "kept/more/link"), 0);
    assert_int_equal(symlink("kept", "link"), 0);
    assert_int_equal(olk_checkpoint_remove("link", (olk_progress){0}, &error), OLK_ERROR_ARGUMENT);
    assert_int_equal(olk_checkpoint_remove(".", (olk_progress){0}, &error), OLK_ERROR_ARGUMENT);
    assert_int_equal(read_small("kept", &error), OLK_OK);
    assert_int_equal(olk_checkpoint_remove("kept", (olk_progress){0}, &error), OLK_OK);
    assert_true(scratch_exists("kept/more/link"));
    assert_false(olk_is_checkpoint("kept") || scratch_exists("kept.partial"));
    assert_int_equal(read_small("linked", &error), OLK_OK);
}

int test_damage(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_byte_of_each_file),
        cmocka_unit_test(a_newer_version_is_not_damage),
        cmocka_unit_test(only_checkpoints_are_removed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
