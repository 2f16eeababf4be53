oarlock_test_program(test_checkpoints INTERNAL main.c damage.c fixture.c round_trips.c writing.c ${PROJECT_SOURCE_DIR}/tests/io/scratch.c)
# Rows of the tables leave out what is zero.
target_compile_options(test_checkpoints PRIVATE -Wno-missing-field-initializers)

oarlock_test(checkpoints COMMAND test_checkpoints RANKS 1 QUICK)
oarlock_test(checkpoints COMMAND test_checkpoints RANKS 4)
oarlock_test(checkpoints COMMAND test_checkpoints DEVICES sim-late RANKS 2 TIMEOUT 300)
# Real GPUs take seconds to start NCCL, so they get a sample: see docs/contributing/gpu-check.md.
string(JOIN , cases any_layout* the_same_layout* tensors_state* small_updates* training_goes_on*)
oarlock_test(checkpoints COMMAND test_checkpoints DEVICES gpu RANKS 2 TIMEOUT 300
             ENVIRONMENT OARLOCK_TEST_CASES=${cases})
