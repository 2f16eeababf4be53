oarlock_test_program(test_collectives test_collectives.c)
oarlock_test(collectives COMMAND test_collectives RANKS 1 2 3 QUICK)
oarlock_test(collectives COMMAND test_collectives RANKS 7 8)
oarlock_test(collectives COMMAND test_collectives DEVICES sim-late sim-newest RANKS 3)
oarlock_test(collectives COMMAND test_collectives DEVICES sim-random gpu RANKS 4)

oarlock_test_program(test_shared_errors test_shared_errors.c)
oarlock_test(shared_errors COMMAND test_shared_errors DEVICES cpu sim-random gpu RANKS 3 QUICK)

oarlock_test_program(test_monitor INTERNAL test_monitor.c)
oarlock_test(monitor COMMAND test_monitor QUICK)

oarlock_test_program(test_tree test_tree.c)
target_link_libraries(test_tree PRIVATE MPI::MPI_C)
oarlock_test(tree COMMAND test_tree RANKS 4)

oarlock_test_program(test_mig INTERNAL test_mig.c)
oarlock_test(mig COMMAND test_mig RANKS 2 QUICK)

oarlock_test_program(test_thread_level test_thread_level.c)
target_link_libraries(test_thread_level PRIVATE MPI::MPI_C)
oarlock_test(thread_level COMMAND test_thread_level RANKS 1 QUICK)

add_library(traffic MODULE traffic.c)
set_target_properties(traffic PROPERTIES C_VISIBILITY_PRESET default
                                         LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib)
target_include_directories(traffic PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(traffic PRIVATE oarlock MPI::MPI_C ${CMAKE_DL_LIBS})

find_program(JQ_EXECUTABLE jq)

# scaling_test(<case> [<oarlock_test's argument>...]) runs test_<case> of scaling.sh.
function(scaling_test case)
  oarlock_test(scaling.${case} COMMAND ${PROJECT_SOURCE_DIR}/tests/tools/run.sh ../comm/scaling ${case} ${ARGN}
               NEEDS JQ_EXECUTABLE
               ENVIRONMENT OARLOCK=$<TARGET_FILE:oarlock_command> MPIEXEC=${MPIEXEC_EXECUTABLE}
                           TRAFFIC_LIBRARY=$<TARGET_FILE:traffic> ASAN_OPTIONS=exitcode=23:verify_asan_link_order=0)
endfunction()

scaling_test(export_bytes)
scaling_test(open_files)
scaling_test(control_messages DEVICES sim-late)
scaling_test(control_messages_on_64 DEVICES sim-late TIMEOUT 400 UNSANITIZED)
