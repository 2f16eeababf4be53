oarlock_test_program(test_tensors test_tensors.c)
oarlock_test(tensors COMMAND test_tensors DEVICES cpu sim-late sim-newest gpu QUICK)

oarlock_test_program(test_cgroup INTERNAL test_cgroup.c ../io/scratch.c)
oarlock_test(cgroup COMMAND test_cgroup QUICK)

oarlock_test_program(test_warm_steps test_warm_steps.c)
target_link_libraries(test_warm_steps PRIVATE test_scratch)
oarlock_test(memory.warm_steps COMMAND test_warm_steps)

oarlock_test_program(test_allocators INTERNAL test_allocators.c)
oarlock_test(memory.allocators COMMAND test_allocators DEVICES cpu sim-late gpu QUICK)

oarlock_test_program(test_watches INTERNAL test_watches.c)
oarlock_test(watches COMMAND test_watches)
oarlock_test(watches.file_calls COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/file_calls.sh $<TARGET_FILE:oarlock>
                                        $<TARGET_FILE:oarlock_command> UNSANITIZED)
