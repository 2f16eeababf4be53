# A test puts $<TARGET_FILE_DIR:mock_nvml> on LD_LIBRARY_PATH, and describes the GPUs in MOCK_NVML.
add_library(mock_nvml MODULE mock_nvml.c)
set_target_properties(mock_nvml PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1 C_VISIBILITY_PRESET default
                                           LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib/nvml)
set(with_mock_nvml ${CMAKE_CURRENT_SOURCE_DIR}/with-library.sh $<TARGET_FILE_DIR:mock_nvml>)

oarlock_test_program(test_health test_health.c fake_host.c ${PROJECT_SOURCE_DIR}/tests/io/scratch.c)
target_link_libraries(test_health PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(test_health mock_nvml)
oarlock_test(health COMMAND ${with_mock_nvml} $<TARGET_FILE:test_health> DEVICES cpu sim-late QUICK)

set(judging_sources common/console.c topo/measure_judge.c topo/measure_report.c
                    topo/measure_rounds.c)
list(TRANSFORM judging_sources PREPEND ${PROJECT_SOURCE_DIR}/tools/cli/)
oarlock_test_program(test_measure test_measure.c ${judging_sources} ${OARLOCK_UTIL_SOURCES})
target_link_libraries(test_measure PRIVATE PkgConfig::jansson)
oarlock_test(health.judging COMMAND test_measure QUICK)

oarlock_test_program(test_collective_cases test_collective_cases.c ${PROJECT_SOURCE_DIR}/tools/cli/bench/collective_cases.c)
oarlock_test(health.collective_cases COMMAND test_collective_cases QUICK)

add_library(wrong_value MODULE wrong_value.c)
set_target_properties(wrong_value PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib)
target_include_directories(wrong_value PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(wrong_value PRIVATE ${CMAKE_DL_LIBS})

# health_command_test(<case> <prefix> [<oarlock_test's argument>...]) runs test_<case> of command.sh.
function(health_command_test case prefix)
  oarlock_test(health.command.${case} COMMAND ${prefix} ${PROJECT_SOURCE_DIR}/tests/tools/run.sh ../runtime/health/command ${case}
               ${ARGN} ENVIRONMENT OARLOCK=$<TARGET_FILE:oarlock_command> WRONG_VALUE=$<TARGET_FILE:wrong_value>
                                   MPIEXEC=${MPIEXEC_EXECUTABLE} ASAN_OPTIONS=exitcode=23)
endfunction()

health_command_test(verdicts "${with_mock_nvml}")
health_command_test(ranks_combine_their_findings "${with_mock_nvml}" DEVICES sim-late)
health_command_test(measure "" DEVICES sim-late gpu)
health_command_test(collectives "" DEVICES cpu sim-random gpu)
health_command_test(wrong_values "")
