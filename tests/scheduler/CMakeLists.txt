oarlock_test_program(test_scheduler main.c misuse.c models.c optimizers.c rematerialize.c same_answer.c step_memory.c tiny.c)
target_sources(test_scheduler PRIVATE joining.c)
target_link_libraries(test_scheduler PRIVATE test_layout)
# Rows of the tables leave out what is zero.
target_compile_options(test_scheduler PRIVATE -Wno-missing-field-initializers)

oarlock_test(scheduler COMMAND test_scheduler RANKS 1 2 QUICK)
oarlock_test(scheduler COMMAND test_scheduler RANKS 3 4)
oarlock_test(scheduler COMMAND test_scheduler DEVICES sim-random RANKS 1)
oarlock_test(scheduler COMMAND test_scheduler DEVICES sim-late RANKS 2)
oarlock_test(scheduler COMMAND test_scheduler DEVICES gpu RANKS 1 TIMEOUT 500)
# Real GPUs take seconds to start NCCL, so they get a sample: see docs/contributing/gpu-check.md.
string(JOIN , cases parameters_used* samples_need_not* ranks_and_steps* non_finite* dropout_ignores* bf16_matches*
       repeated_run* steady_step*)
oarlock_test(scheduler COMMAND test_scheduler DEVICES gpu RANKS 2 TIMEOUT 500
             ENVIRONMENT OARLOCK_TEST_CASES=${cases})
