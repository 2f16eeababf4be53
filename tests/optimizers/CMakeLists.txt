oarlock_test_program(test_optimizers main.c gradients.c network.c parity.c settings.c)
target_link_libraries(test_optimizers PRIVATE test_layout test_scratch)
target_compile_definitions(test_optimizers PRIVATE FIXTURE="${CMAKE_CURRENT_SOURCE_DIR}/pytorch.npz")

oarlock_test(optimizers COMMAND test_optimizers RANKS 1 2 QUICK)
oarlock_test(optimizers COMMAND test_optimizers RANKS 3)
oarlock_test(optimizers COMMAND test_optimizers DEVICES sim-random gpu RANKS 2 TIMEOUT 300)
