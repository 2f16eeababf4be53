oarlock_test_program(test_sharding main.c harness.c bad_calls.c in_step.c moves.c random.c rules.c vocabulary.c)
target_link_libraries(test_sharding PRIVATE test_arrays)
oarlock_test(sharding COMMAND test_sharding RANKS 1 3 QUICK)
oarlock_test(sharding COMMAND test_sharding RANKS 4 ENVIRONMENT OARLOCK_CPU_ISA=baseline)
oarlock_test(sharding COMMAND test_sharding RANKS 2 DEVICES sim-newest gpu TIMEOUT 500)

oarlock_test(sharding.example COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/example.sh ${MPIEXEC_EXECUTABLE} $<TARGET_FILE:sharded>)
