oarlock_test_program(test_optimizers main.c gradients.c network.c parity.c settings.c)
target_link_libraries(test_optimizers PRIVATE test_layout test_scratch)
target_compile_definitions(test_optimizers PRIVATE FIXTURE="${CMAKE_CURRENT_SOURCE_DIR}/pytorch.npz")

oarlock_test(optimizers COMMAND test_optimizers RANKS 1 2 QUICK)
oarlock_test(optimizers COMMAND test_optimizers RANKS 3)
oarlock_test(optimizers COMMAND test_optimizers DEVICES sim-random RANKS 2 TIMEOUT 300)
# Real GPUs take seconds to start NCCL, so they get a sample: see docs/contributing/gpu-check.md.
string(JOIN , cases optimizers_match* state_resumes* recovery_finishes*)
oarlock_test(optimizers COMMAND test_optimizers DEVICES gpu RANKS 2 TIMEOUT 300
             ENVIRONMENT OARLOCK_TEST_CASES=${cases})
