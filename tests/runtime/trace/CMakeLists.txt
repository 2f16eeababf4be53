oarlock_test_program(test_trace test_trace.c)
target_link_libraries(test_trace PRIVATE PkgConfig::jansson ${CMAKE_DL_LIBS})
oarlock_test(trace.library COMMAND test_trace DEVICES cpu sim-eager sim-late gpu RANKS 3)
oarlock_test_program(test_profile test_profile.c)
oarlock_test(trace.profile COMMAND test_profile DEVICES cpu sim-late gpu QUICK)

add_executable(read_events read_events.c)
set_target_properties(read_events PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

# observing_test(<case> [<oarlock_test's argument>...]) runs the function test_<case> of train/observing.sh.
function(observing_test case)
  oarlock_test(trace.${case} COMMAND ${PROJECT_SOURCE_DIR}/tests/tools/run.sh observing ${case}
               ENVIRONMENT OARLOCK=$<TARGET_FILE:oarlock_command> READ_EVENTS=$<TARGET_FILE:read_events>
                           FAULTY_LIBRARY=$<TARGET_FILE:faulty_disk> MPIEXEC=${MPIEXEC_EXECUTABLE}
                           ASAN_OPTIONS=exitcode=23 ${ARGN})
endfunction()

foreach(case observed_run killed_rank trace_and_disk report_states long_report)
  observing_test(${case})
endforeach()

# bench_ops_test(<case> [<oarlock_test's argument>...]) runs test_<case> of bench_ops.sh.
function(bench_ops_test case)
  oarlock_test(trace.bench_ops.${case} COMMAND ${PROJECT_SOURCE_DIR}/tests/tools/run.sh ../runtime/trace/bench_ops ${case} ${ARGN}
               ENVIRONMENT OARLOCK=$<TARGET_FILE:oarlock_command> MPIEXEC=${MPIEXEC_EXECUTABLE} ASAN_OPTIONS=exitcode=23)
endfunction()

bench_ops_test(rows DEVICES cpu sim-late gpu)
bench_ops_test(table)

if(TARGET oarlock_cuda_sim)
  add_library(nvtx_listener MODULE nvtx_listener.c)
  set_target_properties(nvtx_listener PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib)
  target_include_directories(nvtx_listener SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
endif()
observing_test(nvtx NVTX_LISTENER=$<TARGET_FILE:nvtx_listener> DEVICES sim-random)
