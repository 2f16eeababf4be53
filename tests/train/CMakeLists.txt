find_program(JQ_EXECUTABLE jq)
if(NOT JQ_EXECUTABLE)
  message(STATUS "Left out: the tests of the command, since jq was not found")
  return()
endif()

# A sanitizer's report must not pass for the command's own status 1.
set(asan_options exitcode=23)

# command_test(<file> <case> [<oarlock_test's argument>...]) runs the function test_<case> of <file>.sh.
function(command_test file case)
  oarlock_test(train.${case} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run.sh ${file} ${case} ${ARGN}
               ENVIRONMENT OARLOCK=$<TARGET_FILE:oarlock_command> SPIRALS=$<TARGET_FILE:spirals>
                           MPIEXEC=${MPIEXEC_EXECUTABLE} ASAN_OPTIONS=${asan_options})
endfunction()

command_test(training two_ranks DEVICES cpu sim-random gpu QUICK)
foreach(case built_in_model same_bits any_layout schedules uneven_data passes defaults example)
  command_test(training ${case})
endforeach()
foreach(case rerun odd_paths)
  command_test(outputs ${case} QUICK)
endforeach()
foreach(case help patterns progress binding)
  command_test(outputs ${case})
endforeach()
foreach(case one_rank_sees_it out_of_memory)
  command_test(failures ${case} QUICK)
endforeach()
foreach(case bad_options bad_data bad_models bad_out wrong_launcher divergence full_disk)
  command_test(failures ${case})
endforeach()
